//! The text of one module: registers, instructions, labels and parameters.

use std::fmt::{self, Display, Formatter, Write};

use super::{Parameter, PtxModule};
use crate::lower::loops::Class;
use crate::runtime::device::Architecture;

/// Every driver takes 4 KiB of parameters.
const MAX_PARAMETERS: usize = 512;

/// The size of the table whose address a kernel takes in place of too many `parameters`, or else 0.
pub(crate) fn table_bytes(parameters: &[Parameter]) -> usize {
    if parameters.len() > MAX_PARAMETERS { 8 * parameters.len() } else { 0 }
}

/// The type of a register, which prints as PTX names it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RegKind {
    Pred,
    B16,
    B32,
    B64,
    F32,
    F64,
}

/// An operand of an instruction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    Reg(RegKind, u32),
    Int(i64),
}

#[derive(Clone, Copy)]
pub(super) struct Label(u32);

pub(super) struct Writer {
    pub architecture: Architecture,
    /// What the module declares beside its kernel.
    declarations: Vec<String>,
    parameters: Vec<(Parameter, Value)>,
    /// Instructions that come before all others, so that what they set holds everywhere.
    prologue: String,
    body: String,
    registers: [u32; RegKind::ALL.len()],
    labels: u32,
}

/// Appends a formatted instruction.
macro_rules! emit {
    ($writer:expr, $($text:tt)*) => { $writer.instruction(format_args!($($text)*)) };
}

pub(super) use emit;

impl RegKind {
    const ALL: [RegKind; 6] =
        [RegKind::Pred, RegKind::B16, RegKind::B32, RegKind::B64, RegKind::F32, RegKind::F64];

    /// The kind that holds `class` in memory. In a register, a bool may also be a predicate.
    pub fn of(class: Class) -> RegKind {
        match class {
            Class::Bool | Class::I32 => RegKind::B32,
            Class::I64 => RegKind::B64,
            Class::F32 => RegKind::F32,
            Class::F64 => RegKind::F64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, RegKind::F32 | RegKind::F64)
    }

    pub fn bits(self) -> u32 {
        match self {
            RegKind::Pred => 1,
            RegKind::B16 => 16,
            RegKind::B32 | RegKind::F32 => 32,
            RegKind::B64 | RegKind::F64 => 64,
        }
    }

    /// The type suffix for arithmetic on this kind, in which integers are signed.
    pub fn arithmetic(self) -> &'static str {
        ["pred", "s16", "s32", "s64", "f32", "f64"][self as usize]
    }

    fn prefix(self) -> &'static str {
        ["%p", "%h", "%r", "%rd", "%f", "%fd"][self as usize]
    }
}

impl Value {
    pub fn kind(self) -> RegKind {
        if let Value::Reg(kind, _) = self { kind } else { RegKind::B64 }
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Value {
        Value::Int(number.into())
    }
}

impl Writer {
    pub fn new(architecture: Architecture) -> Writer {
        let (declarations, parameters, prologue, body, registers) = Default::default();
        Writer { architecture, declarations, parameters, prologue, body, registers, labels: 0 }
    }

    pub fn instruction(&mut self, text: fmt::Arguments) {
        let _ = writeln!(self.body, "    {text};");
    }

    pub fn register(&mut self, kind: RegKind) -> Value {
        self.registers[kind as usize] += 1;
        Value::Reg(kind, self.registers[kind as usize] - 1)
    }

    /// Applies an instruction, into a new register.
    pub fn op(&mut self, kind: RegKind, name: impl Display, operands: &[Value]) -> Value {
        let result = self.register(kind);
        emit!(self, "{name} {result}, {}", List(operands));
        result
    }

    /// An instruction such as `add`, on 64-bit integers.
    pub fn int(&mut self, name: &str, a: Value, b: impl Into<Value>) -> Value {
        let b = b.into();
        let ty = match (name, b) {
            ("add" | "shl" | "shr", Value::Int(0)) | ("mul.lo", Value::Int(1)) => return a,
            ("and" | "or" | "xor" | "shl", _) => "b64",
            _ => "s64",
        };
        self.op(RegKind::B64, format_args!("{name}.{ty}"), &[a, b])
    }

    /// The `len` bits of `bits` from bit `first` on, as an unsigned 64-bit integer.
    pub fn field(&mut self, bits: Value, first: u32, len: u32) -> Value {
        self.op(RegKind::B64, "bfe.u64", &[bits, first.into(), len.into()])
    }

    /// `a * factor + addend`, on 64-bit integers.
    pub fn scaled(&mut self, a: Value, factor: i64, addend: Value) -> Value {
        match (a, factor, addend) {
            (Value::Int(0), ..) => addend,
            (_, _, Value::Int(0)) => self.int("mul.lo", a, Value::Int(factor)),
            (_, 1, _) => self.int("add", a, addend),
            _ => self.op(RegKind::B64, "mad.lo.s64", &[a, Value::Int(factor), addend]),
        }
    }

    /// Compares two values, of which the first is a register or has 64 bits.
    pub fn test(&mut self, comparison: &str, a: Value, b: impl Into<Value>) -> Value {
        let ty = a.kind().arithmetic();
        self.op(RegKind::Pred, format_args!("setp.{comparison}.{ty}"), &[a, b.into()])
    }

    /// The predicate that both predicates hold.
    pub fn both(&mut self, a: Value, b: Value) -> Value {
        self.op(RegKind::Pred, "and.pred", &[a, b])
    }

    pub fn choose(&mut self, kind: RegKind, condition: Value, [a, b]: [Value; 2]) -> Value {
        self.op(kind, format_args!("selp.{kind}"), &[a, b, condition])
    }

    /// A new register, which may be assigned again.
    pub fn copy(&mut self, kind: RegKind, value: Value) -> Value {
        self.op(kind, format_args!("mov.{kind}"), &[value])
    }

    pub fn assign(&mut self, target: Value, value: Value) {
        emit!(self, "mov.{} {target}, {value}", target.kind());
    }

    /// A new register that holds these bits.
    pub fn constant(&mut self, kind: RegKind, bits: u64) -> Value {
        let result = self.register(kind);
        match kind {
            RegKind::F32 => emit!(self, "mov.f32 {result}, 0f{:08X}", bits as u32),
            RegKind::F64 => emit!(self, "mov.f64 {result}, 0d{bits:016X}"),
            RegKind::B64 => emit!(self, "mov.b64 {result}, {bits:#x}"),
            _ => emit!(self, "mov.{kind} {result}, {}", bits as i32),
        }
        result
    }

    pub fn float(&mut self, kind: RegKind, value: f64) -> Value {
        let bits =
            if kind == RegKind::F32 { (value as f32).to_bits().into() } else { value.to_bits() };
        self.constant(kind, bits)
    }

    /// A special register such as `%tid.x`, in 64 bits.
    pub fn special(&mut self, name: &str) -> Value {
        let word = self.register(RegKind::B32);
        emit!(self, "mov.u32 {word}, {name}");
        self.op(RegKind::B64, "cvt.u64.u32", &[word])
    }

    /// The address of the module's variable `name`, which has this `declaration`.
    pub fn variable(&mut self, name: &str, declaration: String) -> Value {
        if !self.declarations.contains(&declaration) {
            self.declarations.push(declaration);
        }
        let address = self.register(RegKind::B64);
        emit!(self, "mov.u64 {address}, {name}");
        address
    }

    /// The address of the block's dynamic shared memory.
    pub fn shared(&mut self) -> Value {
        self.variable("memory", ".extern .shared .align 16 .b8 memory[];".into())
    }

    pub fn parameter(&mut self, parameter: Parameter) -> Value {
        if let Some((_, value)) = self.parameters.iter().find(|(own, _)| *own == parameter) {
            return *value;
        }
        let value = self.register(RegKind::B64);
        self.parameters.push((parameter, value));
        value
    }

    pub fn in_prologue<R>(&mut self, write: impl FnOnce(&mut Writer) -> R) -> R {
        std::mem::swap(&mut self.body, &mut self.prologue);
        let result = write(self);
        std::mem::swap(&mut self.body, &mut self.prologue);
        result
    }

    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        std::array::from_fn(|_| {
            self.labels += 1;
            Label(self.labels)
        })
    }

    pub fn put_label(&mut self, label: Label) {
        let _ = writeln!(self.body, "{label}:");
    }

    /// The module, whose kernel has no more than so many `threads` in a block.
    pub fn finish(mut self, name: &'static str, threads: u32) -> PtxModule {
        let (parameters, values): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.parameters).into_iter().unzip();
        let code = std::mem::take(&mut self.prologue) + &std::mem::take(&mut self.body);
        let has_table = table_bytes(&parameters) > 0;
        if has_table {
            let table = self.register(RegKind::B64);
            emit!(self, "ld.param.u64 {table}, [p0]");
            for (number, value) in values.iter().enumerate() {
                emit!(self, "ld.global.nc.u64 {value}, [{table}+{}]", 8 * number);
            }
        } else {
            for (number, value) in values.iter().enumerate() {
                emit!(self, "ld.param.u64 {value}, [p{number}]");
            }
        }

        // The oldest version that has all that is used, so that old drivers take it.
        let version = match self.architecture {
            Architecture::Sm75 | Architecture::Sm80 => "7.0",
            Architecture::Sm89 if [&self.body, &code].iter().any(|own| own.contains("e4m3x2")) => {
                "8.1"
            }
            Architecture::Sm89 | Architecture::Sm90 => "7.8",
        };
        let target = self.architecture;
        let mut text = format!(".version {version}\n.target {target}\n.address_size 64\n\n");
        self.declarations.iter().for_each(|line| text += &format!("{line}\n\n"));
        let passed = if has_table { 1 } else { values.len() };
        let declared: Vec<_> = (0..passed).map(|n| format!(".param .u64 p{n}")).collect();
        text += &format!(".visible .entry {name}({})\n", List(&declared));
        // With no least number of blocks, the assembler would spill registers to fit more of them.
        text += &format!(".maxntid {threads}, 1, 1\n.minnctapersm 1\n{{\n");
        for (kind, count) in RegKind::ALL.into_iter().zip(self.registers).filter(|used| used.1 > 0)
        {
            text += &format!("    .reg .{kind} {}<{count}>;\n", kind.prefix());
        }
        PtxModule { name, text: text + &self.body + &code + "    ret;\n}\n", parameters }
    }
}

/// Prints its items with commas between them.
pub(super) struct List<'a, T>(pub &'a [T]);

/// The start of an instruction that runs only where a predicate holds, if there is one.
#[derive(Clone, Copy, Default)]
pub(super) struct Guard(pub Option<Value>);

impl Guard {
    /// Where `condition` holds as well.
    pub fn and(self, w: &mut Writer, condition: Value) -> Guard {
        Guard(Some(self.0.map_or(condition, |own| w.both(own, condition))))
    }
}

impl Display for Guard {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |condition| write!(f, "@{condition} "))
    }
}

impl<T: Display> Display for List<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let separators = [""].into_iter().chain(std::iter::repeat(", "));
        self.0.iter().zip(separators).try_for_each(|(item, before)| write!(f, "{before}{item}"))
    }
}

impl Display for RegKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(["pred", "b16", "b32", "b64", "f32", "f64"][*self as usize])
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Value::Reg(kind, number) => write!(f, "{}{number}", kind.prefix()),
            Value::Int(number) => number.fmt(f),
        }
    }
}

impl Display for Label {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "L{}", self.0)
    }
}

//! Loads, stores and atomics, of up to 16 bytes at a time.

use std::fmt::{self, Display, Formatter};

use cranegrad_ir::DType;
use smallvec::{SmallVec, smallvec};

use super::writer::{Guard, List, RegKind, Value, emit};
use super::{Binding, Emitter, Parameter, Usage, VECTOR_BYTES};
use crate::lower::loops::{Class, Memory};
use crate::lower::plan::BufferId;

/// An instruction holds a displacement of 24 bits.
const MAX_DISPLACEMENT: i64 = 1 << 20;

/// The values of consecutive elements, or of consecutive iterations.
pub(super) type Values = SmallVec<[Value; 8]>;

/// The typed address of an element.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub space: StateSpace,
    pub address: Address,
    pub dtype: DType,
}

/// A register, plus a number of bytes that fits in an instruction. It prints as an operand.
#[derive(Clone, Copy)]
pub(super) struct Address(Value, i32);

impl Pointer {
    pub fn new(space: StateSpace, address: Value, dtype: DType) -> Pointer {
        Pointer { space, address: Address(address, 0), dtype }
    }

    pub fn cast(self, dtype: DType) -> Pointer {
        Pointer { dtype, ..self }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Address(base, 0) => write!(f, "[{base}]"),
            Address(base, bytes) => write!(f, "[{base}+{bytes}]"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StateSpace {
    Global,
    /// Global memory that nothing writes while the kernel runs.
    ReadOnly,
    Shared,
    /// There is one element, and it is in this register.
    Register(Value),
}

impl StateSpace {
    fn name(self) -> &'static str {
        match self {
            StateSpace::Global => "global",
            StateSpace::ReadOnly => "global.nc",
            StateSpace::Shared => "shared",
            StateSpace::Register(_) => unreachable!("a register has no address"),
        }
    }
}

/// The type that moves one element, and extends it as its class wants.
fn element_type(dtype: DType) -> &'static str {
    match dtype {
        DType::I8 => "s8",
        DType::I16 => "s16",
        DType::F32 => "f32",
        DType::F64 => "f64",
        _ => ["u8", "u16", "u32", "u64"][dtype.bytes().ilog2() as usize],
    }
}

impl Emitter {
    /// Has `memory` stand for the buffer of `binding`.
    pub(super) fn bind_buffer(&mut self, memory: Memory, binding: Binding, is_written: bool) {
        let Binding { buffer, dtype, usage } = binding;
        let address = self.w.parameter(Parameter::Buffer(buffer));
        let space = match usage {
            Usage::Unaliased if !is_written => StateSpace::ReadOnly,
            Usage::Unaliased | Usage::Aliased => StateSpace::Global,
            Usage::Scalar => {
                let kind = RegKind::of(Class::of(dtype));
                let mut bits = self.w.parameter(Parameter::Bits(buffer));
                if kind.bits() == 32 {
                    bits = self.w.op(RegKind::B32, "cvt.u32.u64", &[bits]);
                }
                let value = self.bitcast(bits, kind);
                let is_stored = self.w.test("ne", address, 0);
                let ty = element_type(dtype);
                emit!(self.w, "@{is_stored} ld.global.nc.{ty} {value}, [{address}]");
                StateSpace::Register(value)
            }
        };
        self.pointers.insert(memory, Pointer::new(space, address, dtype));
    }

    /// Has the memory of each plan's buffer in `bindings` stand for it.
    pub(super) fn bind_plan(
        &mut self,
        bindings: &[Binding],
        is_written: impl Fn(BufferId) -> bool,
    ) {
        for &binding in bindings {
            self.bind_buffer(Memory::Buffer(binding.buffer), binding, is_written(binding.buffer));
        }
    }

    /// The start of the step's scratch in global memory.
    pub(super) fn global_scratch(&mut self, dtype: DType) -> Pointer {
        Pointer::new(StateSpace::Global, self.w.parameter(Parameter::Scratch), dtype)
    }

    /// The element that is `offset` further on than `pointer`.
    pub(super) fn advance(&mut self, pointer: Pointer, offset: impl Into<Value>) -> Pointer {
        let Address(base, bytes) = pointer.address;
        let size = pointer.dtype.bytes() as i64;
        let fits = |near: i64| (0..MAX_DISPLACEMENT).contains(&near.saturating_add(bytes.into()));
        let address = match offset.into() {
            Value::Int(near @ 0..) if fits(near) => Address(base, bytes + (near * size) as i32),
            offset => Address(self.w.scaled(offset, size, base), bytes),
        };
        Pointer { address, ..pointer }
    }

    /// The address of `pointer`, as a number.
    pub(super) fn address(&mut self, pointer: Pointer) -> Value {
        let Address(base, bytes) = pointer.address;
        self.w.int("add", base, Value::Int(bytes.into()))
    }

    /// Loads `count` elements, which must be aligned to their total size, or to 16 bytes if that is more.
    /// Where the guard fails, they are zero.
    pub(super) fn load(&mut self, pointer: Pointer, count: usize, guard: Guard) -> Values {
        let Pointer { space, address, dtype } = pointer;
        if let StateSpace::Register(value) = space {
            return smallvec![value; count];
        }
        if let Some(per_word) = packing(dtype, count) {
            let bits = 32 / per_word as u32;
            let name = if matches!(dtype, DType::I8 | DType::I16) { "bfe.s32" } else { "bfe.u32" };
            let mut values = Values::new();
            for word in self.load(pointer.cast(DType::I32), count / per_word, guard) {
                for at in (0..32).step_by(bits as usize) {
                    values.push(self.w.op(RegKind::B32, name, &[word, at.into(), bits.into()]));
                }
            }
            return values;
        }
        let kind = RegKind::of(Class::of(dtype));
        let mut fresh =
            || if guard.0.is_some() { self.w.constant(kind, 0) } else { self.w.register(kind) };
        let values: Values = (0..count).map(|_| fresh()).collect();
        for (address, ty, piece) in pieces(address, dtype, &values) {
            emit!(self.w, "{guard}ld.{}.{ty} {piece}, {address}", space.name());
        }
        values
    }

    /// Stores `values` where the guard holds. They must be aligned as for [`Emitter::load`].
    pub(super) fn store(&mut self, pointer: Pointer, values: &[Value], guard: Guard) {
        let Pointer { space, address, dtype } = pointer;
        let values: Values = values.iter().map(|&value| self.word(value)).collect();
        if let Some(per_word) = packing(dtype, values.len()) {
            let bits = 32 / per_word as u32;
            let pack = |fields: &[Value]| {
                let mut word = fields[0];
                for (&field, number) in fields[1..].iter().zip(1..) {
                    let operands = [field, word, (number * bits).into(), bits.into()];
                    word = self.w.op(RegKind::B32, "bfi.b32", &operands);
                }
                word
            };
            let words: Values = values.chunks(per_word).map(pack).collect();
            return self.store(pointer.cast(DType::I32), &words, guard);
        }
        for (address, ty, piece) in pieces(address, dtype, &values) {
            emit!(self.w, "{guard}st.{}.{ty} {address}, {piece}", space.name());
        }
    }

    /// Stores in a slab the `values` of `count` elements of `dtype`, which were loaded [as they move](as_moved).
    pub(super) fn store_moved(
        &mut self,
        to: Pointer,
        dtype: DType,
        count: u32,
        mut values: Values,
        guard: Guard,
    ) {
        if dtype != to.dtype {
            values = values.into_iter().map(|bits| self.decode(dtype, bits)).collect();
        }
        self.store(as_moved(to, count, to.dtype).0, &values, guard);
    }

    /// Starts to copy 4, 8 or 16 `bytes` from global memory to shared memory, or zeros unless the source `exists`.
    pub(super) fn copy_async(&mut self, to: Pointer, from: Pointer, bytes: u32, exists: Value) {
        let taken = self.w.choose(RegKind::B32, exists, [bytes.into(), 0.into()]);
        // Only whole vectors can bypass the nearest cache.
        let cache = if bytes as usize == VECTOR_BYTES { "cg" } else { "ca" };
        let (to, from) = (to.address, from.address);
        emit!(self.w, "cp.async.{cache}.shared.global {to}, {from}, {bytes}, {taken}");
    }

    /// Adds to an element of at least 32 bits, whatever other lanes add to it.
    pub(super) fn add_atomically(&mut self, pointer: Pointer, value: Value, guard: Guard) {
        let Pointer { space, address, dtype } = pointer;
        assert!(dtype.bytes() >= 4, "narrow scatters have been widened");
        emit!(self.w, "{guard}red.{}.add.{} {address}, {value}", space.name(), element_type(dtype));
    }

    /// Raises an element of at least 32 bits to `value`, whatever other lanes raise it to. A NaN must be
    /// positive.
    pub(super) fn raise_atomically(&mut self, pointer: Pointer, value: Value, guard: Guard) {
        let Pointer { space, address, dtype } = pointer;
        let (space, width) = (space.name(), 8 * dtype.bytes());
        if !dtype.is_float() {
            return emit!(self.w, "{guard}red.{space}.max.s{width} {address}, {value}");
        }
        // Positive floats are ordered as their bits are, and negative ones the other way round.
        let kind = if width == 32 { RegKind::B32 } else { RegKind::B64 };
        let bits = self.w.op(kind, format_args!("mov.b{width}"), &[value]);
        let [positive, negative] = ["ge", "lt"].map(|test| {
            let has_sign = self.w.test(test, bits, 0);
            guard.and(&mut self.w, has_sign)
        });
        emit!(self.w, "{positive}red.{space}.max.s{width} {address}, {bits}");
        emit!(self.w, "{negative}red.{space}.min.u{width} {address}, {bits}");
    }
}

/// The distance between lines of `len` elements in shared memory, so that each starts in other banks.
pub(super) fn padded(len: u32, dtype: DType) -> u32 {
    len + (VECTOR_BYTES / dtype.bytes()) as u32
}

/// `count` elements from `pointer` on, as they move to or from a slab of the dtype `slab`. Tensor cores take the
/// bits as they are, so pairs move as words.
pub(super) fn as_moved(pointer: Pointer, count: u32, slab: DType) -> (Pointer, usize) {
    match slab.bytes() == 2 && count > 1 {
        true => (pointer.cast(DType::I32), count as usize / 2),
        false => (pointer, count as usize),
    }
}

/// How many of `count` elements go in each word, if they are narrow and fill words.
fn packing(dtype: DType, count: usize) -> Option<usize> {
    (dtype.bytes() < 4 && count * dtype.bytes() >= 4).then(|| 4 / dtype.bytes())
}

/// The address, the type and the operand of each instruction that moves `values`.
fn pieces(first: Address, dtype: DType, values: &[Value]) -> Vec<(Address, String, String)> {
    let ty = element_type(dtype);
    let addresses = (first.1..).step_by(VECTOR_BYTES).map(|bytes| Address(first.0, bytes));
    let instruction = |(piece, address): (&[Value], _)| match piece {
        [only] => (address, ty.into(), only.to_string()),
        _ => (address, format!("v{}.{ty}", piece.len()), format!("{{{}}}", List(piece))),
    };
    values.chunks(VECTOR_BYTES / dtype.bytes().max(4)).zip(addresses).map(instruction).collect()
}

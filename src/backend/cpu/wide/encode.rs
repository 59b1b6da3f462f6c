//! x86-64 instructions as bytes: the VEX and EVEX forms, and the few scalar ones that a loop needs.
//!
//! A displacement always takes 32 bits, which spares EVEX's scaling of short ones.

/// A general register.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Gpr(pub u8);

/// A vector register.
pub(super) type VectorReg = u8;

/// What the `r/m` field of an instruction names.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rm {
    Register(u8),
    /// `base + index * scale + displacement`. The index is not `rsp`.
    Memory {
        base: Gpr,
        index: Option<(Gpr, usize)>,
        displacement: i32,
    },
    /// At this many bytes into the constants that follow the code.
    Constant(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prefix {
    None,
    X66,
    XF3,
    XF2,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OpcodeMap {
    X0F = 1,
    X0F38,
    X0F3A,
}

/// A vector instruction, as the manuals' tables give it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Opcode {
    pub prefix: Prefix,
    pub map: OpcodeMap,
    pub code: u8,
    /// The `W` bit under VEX, and under EVEX.
    pub w: [bool; 2],
    pub immediate: Option<u8>,
}

/// What EVEX does with the lanes that `k1` leaves out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Masking {
    None,
    Merge,
    Zero,
}

/// The operands of a vector instruction.
#[derive(Clone, Copy)]
pub(super) struct Fields {
    pub reg: VectorReg,
    /// 0 if the instruction has no such operand.
    pub vvvv: VectorReg,
    pub rm: Rm,
    /// The vector length: 16, 32 or 64.
    pub bytes: usize,
    pub masking: Masking,
}

/// Conditions, by the low bits of their jumps.
#[derive(Clone, Copy)]
pub(super) enum ConditionCode {
    Equal = 0x4,
    Less = 0xc,
    AtLeast = 0xd,
    AtMost = 0xe,
    Greater = 0xf,
}

pub(super) struct Encoder {
    bytes: Vec<u8>,
    is_evex: bool,
    /// Where each displacement is that counts from the end of its instruction to a constant.
    references: Vec<usize>,
}

impl Encoder {
    pub fn new(is_evex: bool) -> Encoder {
        Encoder { bytes: Vec::new(), is_evex, references: Vec::new() }
    }

    pub fn vector(&mut self, opcode: Opcode, Fields { reg, vvvv, rm, bytes, masking }: Fields) {
        let ((x, b), length) = (rm.extensions(), bytes.ilog2() as u8 - 4);
        // The high bits of register numbers are stored inverted.
        let first = !(reg << 4 & 0x80 | x << 6 | b << 5) & 0xe0 | opcode.map as u8;
        let w = u8::from(opcode.w[usize::from(self.is_evex)]);
        let second = w << 7 | (!vvvv & 15) << 3 | opcode.prefix as u8;
        if self.is_evex {
            let (zeroes, k) = (u8::from(masking == Masking::Zero), masking != Masking::None);
            let third = zeroes << 7 | length << 5 | (!vvvv & 16) >> 1 | u8::from(k);
            self.bytes.extend([0x62, first | !reg & 16, second | 4, third]);
        } else {
            self.bytes.extend([0xc4, first, second | length << 2]);
        }
        self.bytes.push(opcode.code);
        self.operands(reg, rm, opcode.immediate.as_slice());
    }

    /// An instruction with a REX prefix, on operands of `bytes` bytes.
    fn scalar(&mut self, bytes: usize, code: &[u8], Gpr(reg): Gpr, rm: Rm, immediate: &[u8]) {
        let (x, b) = rm.extensions();
        self.bytes.extend((bytes == 2).then_some(0x66));
        self.bytes.push(0x40 | u8::from(bytes == 8) << 3 | reg >> 3 << 2 | x << 1 | b);
        self.bytes.extend(code);
        self.operands(reg, rm, immediate);
    }

    pub fn load(&mut self, bytes: usize, to: Gpr, from: Rm) {
        self.scalar(bytes, &[if bytes == 1 { 0x8a } else { 0x8b }], to, from, &[]);
    }

    pub fn store(&mut self, bytes: usize, to: Rm, from: Gpr) {
        self.scalar(bytes, &[if bytes == 1 { 0x88 } else { 0x89 }], from, to, &[]);
    }

    pub fn load_address(&mut self, to: Gpr, of: Rm) {
        self.scalar(8, &[0x8d], to, of, &[]);
    }

    pub fn clear(&mut self, reg: Gpr) {
        self.scalar(4, &[0x33], reg, Rm::Register(reg.0), &[]);
    }

    pub fn add(&mut self, reg: Gpr, amount: i32) {
        self.scalar(8, &[0x81], Gpr(0), Rm::Register(reg.0), &amount.to_le_bytes());
    }

    pub fn compare(&mut self, reg: Gpr, with: Rm) {
        self.scalar(8, &[0x3b], reg, with, &[]);
    }

    pub fn compare_with(&mut self, rm: Rm, value: i32) {
        self.scalar(8, &[0x81], Gpr(7), rm, &value.to_le_bytes());
    }

    /// Prefetches a cache line into every level of the cache.
    pub fn prefetch(&mut self, line: Rm) {
        self.scalar(4, &[0x0f, 0x18], Gpr(1), line, &[]);
    }

    pub fn position(&self) -> usize {
        self.bytes.len()
    }

    pub fn jump_back(&mut self, condition: ConditionCode, target: usize) {
        let jump = self.jump(condition);
        self.adjust(jump - 4, target as i32 - jump as i32);
    }

    /// A jump to wherever [`Encoder::land`] is then called with the result.
    pub fn jump(&mut self, condition: ConditionCode) -> usize {
        self.bytes.extend([0x0f, 0x80 | condition as u8, 0, 0, 0, 0]);
        self.position()
    }

    pub fn land(&mut self, jump: usize) {
        self.adjust(jump - 4, (self.position() - jump) as i32);
    }

    /// Ends the function, and puts `constants` on the next cache line.
    pub fn finish(mut self, constants: &[u8]) -> Vec<u8> {
        const ZERO_UPPER_AND_RETURN: [u8; 4] = [0xc5, 0xf8, 0x77, 0xc3];
        const TRAP: u8 = 0xcc;
        self.bytes.extend(ZERO_UPPER_AND_RETURN);
        self.bytes.resize(self.position().next_multiple_of(64), TRAP);
        for reference in std::mem::take(&mut self.references) {
            self.adjust(reference, self.position() as i32);
        }
        self.bytes.extend(constants);
        self.bytes
    }

    fn adjust(&mut self, position: usize, amount: i32) {
        let field = self.bytes[position..].first_chunk_mut().expect("a displacement");
        *field = (i32::from_le_bytes(*field) + amount).to_le_bytes();
    }

    /// Emits all that follows the opcode.
    fn operands(&mut self, reg: u8, rm: Rm, immediate: &[u8]) {
        let reg = (reg & 7) << 3;
        match rm {
            Rm::Register(number) => self.bytes.push(0xc0 | reg | number & 7),
            Rm::Memory { base: Gpr(base), index, displacement } => {
                match index {
                    // The low bits of `rsp` and `r12` say that a SIB byte follows. This one has no index.
                    None if base & 7 == 4 => self.bytes.extend([0x84 | reg, 0x24]),
                    None => self.bytes.push(0x80 | reg | base & 7),
                    Some((Gpr(index), scale)) => {
                        let scale = scale.ilog2() as u8;
                        self.bytes.extend([0x84 | reg, scale << 6 | (index & 7) << 3 | base & 7]);
                    }
                }
                self.bytes.extend(displacement.to_le_bytes());
            }
            Rm::Constant(offset) => {
                self.bytes.push(0x05 | reg);
                self.references.push(self.position());
                let end = self.position() + 4 + immediate.len();
                self.bytes.extend((offset as i32 - end as i32).to_le_bytes());
            }
        }
        self.bytes.extend(immediate);
    }
}

impl Rm {
    /// The bits `X` and `B` of a prefix.
    fn extensions(self) -> (u8, u8) {
        match self {
            Rm::Register(number) => (number >> 4, number >> 3 & 1),
            Rm::Memory { base, index, .. } => (index.map_or(0, |(Gpr(n), _)| n >> 3), base.0 >> 3),
            Rm::Constant(_) => (0, 0),
        }
    }
}

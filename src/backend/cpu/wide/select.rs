//! Choosing instructions for arithmetic. Each gives the same bits as Cranelift's code for it.

use cranegrad_ir::{BinaryOp, CompareOp, UnaryOp};
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::encode::Opcode;
use super::inst::{InstKind, Persistent, VReg, VectorInst};
use super::{Width, opcodes};
use crate::lower::loops::{Class, Shift};

/// One element for each 32-bit lane of a vector. A bool is such a lane of all ones or all zeros.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Lanes {
    pub class: Class,
    /// The lower and the upper elements of a 64-bit class. Otherwise one vector, twice.
    pub halves: [VReg; 2],
}

/// A comparison that a machine has: the instruction, its operands, and whether to invert it.
#[derive(Clone, Copy)]
pub(super) struct Comparison(Opcode, [Lanes; 2], bool);

pub(super) struct Selector {
    pub width: Width,
    /// Whether a lane is a byte, in place of 32 bits: see [`has_byte_lanes`](super::has_byte_lanes).
    pub has_byte_lanes: bool,
    pub persistent: IndexSet<Persistent>,
    pub insts: Vec<VectorInst>,
    pub locals: usize,
}

impl Lanes {
    pub fn of(class: Class, vector: VReg) -> Lanes {
        Lanes { class, halves: [vector; 2] }
    }

    fn is_persistent(self) -> bool {
        matches!(self.halves[0], VReg::Persistent(_))
    }
}

impl Selector {
    /// How many iterations a vector does.
    pub fn lanes(&self) -> usize {
        if self.has_byte_lanes { self.width.bytes() } else { self.width.lanes() }
    }

    pub fn push(&mut self, kind: InstKind, operands: &[VReg]) -> VReg {
        self.insts.push(VectorInst { kind, operands: operands.into(), result: Some(self.locals) });
        self.locals += 1;
        VReg::Local(self.locals - 1)
    }

    pub fn effect(&mut self, kind: InstKind, operands: &[VReg]) {
        self.insts.push(VectorInst { kind, operands: operands.into(), result: None });
    }

    pub fn plain(&mut self, opcode: Opcode, operands: &[VReg]) -> VReg {
        self.push(InstKind::Plain(opcode), operands)
    }

    pub fn persistent(&mut self, persistent: Persistent) -> VReg {
        VReg::Persistent(self.persistent.insert_full(persistent).0)
    }

    /// The vector whose elements of `bytes` bytes `element` gives.
    pub fn table(&mut self, bytes: usize, element: impl Fn(usize) -> u64) -> VReg {
        let byte = |at: usize| element(at / bytes).to_le_bytes()[at % bytes];
        self.persistent(Persistent::Constant((0..self.width.bytes()).map(byte).collect()))
    }

    pub fn constant(&mut self, class: Class, bits: u64) -> Lanes {
        let bits = if class == Class::Bool { bits.wrapping_neg() } else { bits };
        let bytes = if self.has_byte_lanes { 1 } else { class.dtype().bytes().max(4) };
        Lanes::of(class, self.table(bytes, |_| bits))
    }

    /// The lanes whose halves `half` gives. Only a 64-bit class calls it for the upper half.
    pub fn by_halves(
        &mut self,
        class: Class,
        mut half: impl FnMut(&mut Self, usize) -> VReg,
    ) -> Lanes {
        let low = half(self, 0);
        Lanes { class, halves: [low, if class.is_wide() { half(self, 1) } else { low }] }
    }

    /// Applies `kind` to the lower halves of `operands`, and to the upper ones if they are wide.
    fn each(&mut self, kind: InstKind, operands: &[Lanes]) -> Lanes {
        self.by_halves(operands[operands.len() - 1].class, |this, half| {
            let halves: SmallVec<[_; 4]> = operands.iter().map(|x| x.halves[half]).collect();
            this.push(kind, &halves)
        })
    }

    fn with_bits(&mut self, opcode: Opcode, x: Lanes, bits: u64) -> Lanes {
        let bits = self.constant(x.class, bits);
        self.each(InstKind::Plain(opcode), &[x, bits])
    }

    pub fn unary(&mut self, op: UnaryOp, x: Lanes) -> Lanes {
        let (is_float, is_wide) = (x.class.dtype().is_float(), x.class.is_wide());
        let sign = 1_u64 << if is_wide { 63 } else { 31 };
        let opcode = match op {
            UnaryOp::Neg if is_float => return self.with_bits(opcodes::XOR, x, sign),
            UnaryOp::Abs if is_float => return self.with_bits(opcodes::AND, x, sign - 1),
            UnaryOp::Not if x.class == Class::Bool => return self.with_bits(opcodes::XOR, x, 1),
            UnaryOp::Not => return self.with_bits(opcodes::XOR, x, u64::MAX),
            UnaryOp::Neg => {
                let zero = self.constant(x.class, 0);
                return self.binary(BinaryOp::Sub, zero, x);
            }
            UnaryOp::Abs => {
                let negated = self.unary(UnaryOp::Neg, x);
                return self.binary(BinaryOp::Max, x, negated);
            }
            UnaryOp::Sqrt => opcodes::sqrt(is_wide),
            UnaryOp::Round => opcodes::round(0, is_wide),
            UnaryOp::Floor => opcodes::round(1, is_wide),
            UnaryOp::Ceil => opcodes::round(2, is_wide),
            UnaryOp::Trunc => opcodes::round(3, is_wide),
            _ => unreachable!("{op} is a call"),
        };
        self.each(InstKind::Plain(opcode), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, a: Lanes, b: Lanes) -> Lanes {
        use BinaryOp::{Add, And, Max, Min, Mul, Or, Sub, Xor};
        let (is_float, is_wide) = (a.class.dtype().is_float(), a.class.is_wide());
        let opcode = match (op, a.class) {
            (Max | Min, _) if is_float => {
                let extreme = self.beating(op, b, a);
                let nan = self.constant(a.class, u64::MAX);
                let has_nan = Comparison(opcodes::either_is_nan(is_wide), [a, b], false);
                return self.choose(has_nan, nan, extreme);
            }
            _ if is_float => opcodes::float_binary(op, is_wide),
            (Add | Sub | Min | Max, Class::I32) if self.has_byte_lanes => opcodes::byte_binary(op),
            (Add, _) => opcodes::int_add(is_wide),
            (Sub, _) => opcodes::int_sub(is_wide),
            (And, _) | (Min, Class::Bool) => opcodes::AND,
            (Or, _) | (Max, Class::Bool) => opcodes::OR,
            (Xor, _) => opcodes::XOR,
            (Mul, Class::I32) => opcodes::INT_MUL,
            (Max, Class::I32) => opcodes::INT_MAX,
            (Min, Class::I32) => opcodes::INT_MIN,
            (Max, _) => return self.choose(Comparison::of(CompareOp::Lt, a, b), b, a),
            (Min, _) => return self.choose(Comparison::of(CompareOp::Lt, b, a), b, a),
            _ => unreachable!("{op} has no vector instruction"),
        };
        // Only the last operand can be read from memory.
        let swaps =
            matches!(op, Add | Mul | And | Or | Xor) && a.is_persistent() && !b.is_persistent();
        self.each(InstKind::Plain(opcode), &if swaps { [b, a] } else { [a, b] })
    }

    /// The machine's float `Max` or `Min`: `a` where it is strictly greater or less than `b`, and otherwise `b`.
    pub fn beating(&mut self, op: BinaryOp, a: Lanes, b: Lanes) -> Lanes {
        self.each(InstKind::Plain(opcodes::float_binary(op, a.class.is_wide())), &[a, b])
    }

    pub fn mul_add(&mut self, [a, b, c]: [Lanes; 3]) -> Lanes {
        let operands = if a.is_persistent() { [b, a, c] } else { [a, b, c] };
        self.each(InstKind::MulAdd { is_wide: a.class.is_wide() }, &operands)
    }

    pub fn shift(&mut self, shift: Shift, x: Lanes, amount: u32) -> Lanes {
        let (opcode, kind) = opcodes::shift(shift, amount, x.class.is_wide());
        self.each(InstKind::Shift(opcode, kind), &[x])
    }

    pub fn compare(&mut self, Comparison(opcode, operands, is_inverted): Comparison) -> Lanes {
        let masks = self.each(InstKind::Test(opcode), &operands);
        let holds = if masks.class.is_wide() { self.low_words(masks) } else { masks.halves[0] };
        let holds = Lanes::of(Class::Bool, holds);
        if is_inverted { self.unary(UnaryOp::Not, holds) } else { holds }
    }

    /// `a` where `test` holds, and otherwise `b`.
    pub fn choose(&mut self, test: Comparison, a: Lanes, b: Lanes) -> Lanes {
        let Comparison(opcode, [p, q], is_inverted) = test;
        let [if_false, if_true] = if is_inverted { [a, b] } else { [b, a] };
        if p.class.is_wide() != a.class.is_wide() {
            let holds = self.compare(test);
            self.select(holds, a, b)
        } else if self.width == Width::Avx512 {
            self.each(InstKind::TestAndBlend(opcode), &[p, q, if_false, if_true])
        } else {
            let masks = self.each(InstKind::Test(opcode), &[p, q]);
            self.each(InstKind::Blend, &[masks, if_false, if_true])
        }
    }

    pub fn select(&mut self, condition: Lanes, a: Lanes, b: Lanes) -> Lanes {
        let masks = self.masks_for(a.class, condition);
        self.each(InstKind::Blend, &[masks, b, a])
    }

    /// `condition`, with lanes as wide as those of `class`.
    pub fn masks_for(&mut self, class: Class, condition: Lanes) -> Lanes {
        if class.is_wide() {
            self.widened(opcodes::EXTEND_INTS, condition, class)
        } else {
            condition
        }
    }

    pub fn convert(&mut self, x: Lanes, to: Class) -> Lanes {
        let narrow = match (x.class, to) {
            (Class::I32, Class::I64) => return self.widened(opcodes::EXTEND_INTS, x, to),
            (Class::F32, Class::F64) => return self.widened(opcodes::SINGLE_TO_DOUBLE, x, to),
            (Class::I64, Class::F64) => return self.nearest_doubles(x),
            (Class::I64, Class::F32) => {
                let short = self.with_53_bits(x);
                let exact = self.nearest_doubles(short);
                return self.convert(exact, to);
            }
            (Class::I32, Class::F32) => self.plain(opcodes::INT_TO_SINGLE, &x.halves[..1]),
            (Class::I64, Class::I32) => self.low_words(x),
            (Class::F64, Class::F32) => {
                let halves = self.each(InstKind::Plain(opcodes::DOUBLE_TO_SINGLE), &[x]).halves;
                let lower_halves = match self.width {
                    Width::Avx2 => opcodes::PICK_HALVES.with(0x20),
                    Width::Avx512 => opcodes::PICK_QUARTERS.with(0x44),
                };
                self.plain(lower_halves, &halves)
            }
            _ => unreachable!("there is no vector instruction for this conversion"),
        };
        Lanes::of(to, narrow)
    }

    /// AVX2 cannot convert an `i64`. Each half becomes the fraction of a power of two, and their sum rounds once.
    fn nearest_doubles(&mut self, x: Lanes) -> Lanes {
        let [low_base, sign, high_base] = [52, 63, 84].map(|exponent| 2_f64.powi(exponent));
        let low = self.with_bits(opcodes::AND, x, u32::MAX.into());
        let low = self.with_bits(opcodes::OR, low, low_base.to_bits());
        let high = self.shift(Shift::Right, x, 32);
        let high = self.with_bits(opcodes::XOR, high, (high_base + sign).to_bits());
        let bases = self.constant(Class::F64, (high_base + sign + low_base).to_bits());
        let high = self.binary(BinaryOp::Sub, Lanes { class: Class::F64, ..high }, bases);
        self.binary(BinaryOp::Add, high, Lanes { class: Class::F64, ..low })
    }

    /// The `i64`s `x`, with one sticky bit for those that an `f64` would lose. They round to the same `f32`s.
    fn with_53_bits(&mut self, x: Lanes) -> Lanes {
        const LOST: u64 = (1 << 11) - 1;
        let (lost, all) = (self.with_bits(opcodes::AND, x, LOST), self.constant(x.class, LOST));
        let carry = self.binary(BinaryOp::Add, lost, all);
        let sticky = self.binary(BinaryOp::Or, x, carry);
        let short = self.with_bits(opcodes::AND, sticky, !LOST);
        let (limit, zero) = (self.constant(x.class, 1 << 53), self.constant(x.class, 0));
        let raised = self.binary(BinaryOp::Add, x, limit);
        let excess = self.shift(Shift::Right, raised, 54);
        self.choose(Comparison::of(CompareOp::Eq, excess, zero), x, short)
    }

    /// Combines all the lanes of `x`, into the first.
    pub fn fold(&mut self, op: BinaryOp, x: Lanes) -> VReg {
        let [mut total, upper] = x.halves.map(|half| Lanes::of(x.class, half));
        if x.class.is_wide() {
            total = Lanes::of(x.class, self.binary(op, total, upper).halves[0]);
        }
        let (element_bytes, mut bytes) =
            (if x.class.is_wide() { 8 } else { 4 }, self.width.bytes() / 2);
        while bytes >= element_bytes {
            let other = Lanes::of(x.class, self.swapped(total.halves[0], bytes));
            total = Lanes::of(x.class, self.binary(op, total, other).halves[0]);
            bytes /= 2;
        }
        if self.has_byte_lanes {
            for amount in [16, 8] {
                let upper = self.shift(Shift::Right, total, amount);
                total = self.binary(op, total, upper);
            }
            let highest = self.shift(Shift::Left, total, 24);
            let extension = if x.class == Class::Bool { Shift::RightSigned } else { Shift::Right };
            total = self.shift(extension, highest, 24);
        }
        total.halves[0]
    }

    /// The low `bytes` bytes of each 32-bit lane, side by side at the start of a vector.
    pub fn packed(&mut self, x: VReg, bytes: usize) -> VReg {
        let low_bytes = self.table(1, |at| (at % 16 / bytes % 4 * 4 + at % bytes) as u64);
        let words = self.table(4, |at| (at / bytes * 4 + at % bytes) as u64);
        let gathered = self.plain(opcodes::SHUFFLE_BYTES, &[x, low_bytes]);
        self.plain(opcodes::PERMUTE, &[words, gathered])
    }

    /// `x`, with each group of `bytes` bytes in the place of its neighbour.
    fn swapped(&mut self, x: VReg, bytes: usize) -> VReg {
        let opcode = match (bytes, self.width) {
            (16, Width::Avx2) => opcodes::PICK_HALVES.with(0x01),
            (32, _) => opcodes::PICK_QUARTERS.with(0x4e),
            (16, _) => opcodes::PICK_QUARTERS.with(0xb1),
            (8, _) => opcodes::SHUFFLE_LANES.with(0x4e),
            _ => opcodes::SHUFFLE_LANES.with(0xb1),
        };
        self.plain(opcode, &[x, x])
    }

    /// Applies `opcode`, which doubles the width of elements, to each half of `x`.
    fn widened(&mut self, opcode: Opcode, x: Lanes, to: Class) -> Lanes {
        let halves = [x.halves[0], self.swapped(x.halves[0], self.width.bytes() / 2)];
        self.by_halves(to, |this, half| this.plain(opcode, &[halves[half]]))
    }

    /// The low 32 bits of each 64-bit lane.
    fn low_words(&mut self, x: Lanes) -> VReg {
        // The shuffle leaves two of the lower half, and then two of the upper, in each 128 bits.
        let half = self.width.lanes() / 2;
        let order = self.table(4, |at| (at % half / 2 * 4 + at / half * 2 + at % 2) as u64);
        let mixed = self.plain(opcodes::SHUFFLE_LANES.with(0x88), &x.halves);
        self.plain(opcodes::PERMUTE, &[order, mixed])
    }
}

impl Comparison {
    pub fn of(op: CompareOp, a: Lanes, b: Lanes) -> Comparison {
        let is_wide = a.class.is_wide();
        if a.class.dtype().is_float() {
            return Comparison(opcodes::float_test(op, is_wide), [a, b], false);
        }
        // True is -1, so bools sort the other way round.
        let [a, b] = if a.class == Class::Bool { [b, a] } else { [a, b] };
        match op {
            CompareOp::Lt => Comparison(opcodes::int_greater(is_wide), [b, a], false),
            CompareOp::Le => Comparison(opcodes::int_greater(is_wide), [a, b], true),
            _ => Comparison(opcodes::int_equal(is_wide), [a, b], op == CompareOp::Ne),
        }
    }
}

//! Arithmetic on elements, four lanes at a time.
//!
//! There is no scalar arithmetic. Code for a single iteration holds its element in every lane, so
//! the body of a loop and its tail are the same instructions, and give the same bits.

use cranegrad_ir::{BinaryOp, CompareOp, UnaryOp};
use cranelift::codegen::ir::{ConstantData, Endianness, InstructionData, Opcode};
use cranelift::prelude::types::{F32X4, F64X2, I8X16, I32X4, I64X2};
use cranelift::prelude::{FloatCC, FunctionBuilder, InstBuilder, IntCC, MemFlagsData, Type, Value};

use super::{Emitter, integer};
use crate::lower::loops::{Class, Reg, Shift};

pub(super) const LANES: usize = 4;

/// Four elements. A bool is a 32-bit lane of all ones or all zeros.
#[derive(Clone, Copy)]
pub(super) struct Pack {
    pub class: Class,
    /// Lanes 0 and 1, and lanes 2 and 3, of a 64-bit class. Otherwise one vector, twice.
    pub halves: [Value; 2],
}

pub(super) fn vector_type(class: Class) -> Type {
    match class {
        Class::Bool | Class::I32 => I32X4,
        Class::I64 => I64X2,
        Class::F32 => F32X4,
        Class::F64 => F64X2,
    }
}

impl Pack {
    pub fn of(class: Class, vector: Value) -> Pack {
        Pack { class, halves: [vector; 2] }
    }
}

impl Emitter<'_> {
    pub(super) fn reg(&self, reg: Reg) -> Pack {
        self.regs[reg.index()].expect("registers are set before use")
    }

    /// The pack whose halves `half` gives. `half` is asked for the second only if that differs.
    pub(super) fn by_halves(
        &mut self,
        class: Class,
        mut half: impl FnMut(&mut Self, usize) -> Value,
    ) -> Pack {
        let low = half(self, 0);
        let high = if class.is_wide() && !self.is_uniform { half(self, 1) } else { low };
        Pack { class, halves: [low, high] }
    }

    /// The pack whose scalars `lane` gives.
    pub(super) fn by_lanes(
        &mut self,
        class: Class,
        mut lane: impl FnMut(&mut Self, usize) -> Value,
    ) -> Pack {
        let ty = vector_type(class);
        let count = ty.lane_count() as usize;
        self.by_halves(class, |this, half| {
            let first = lane(this, half * count);
            let splat = this.b.ins().splat(ty, first);
            (1..if this.is_uniform { 1 } else { count }).fold(splat, |vector, position| {
                let scalar = lane(this, half * count + position);
                this.b.ins().insertlane(vector, scalar, position as u8)
            })
        })
    }

    pub(super) fn lane(&mut self, pack: Pack, lane: usize) -> Value {
        let count = vector_type(pack.class).lane_count() as usize;
        let (vector, dfg) = (pack.halves[lane / count], &self.b.func.dfg);
        // Cranelift would move an index from data into a vector register and back.
        match dfg.value_def(vector).inst().map(|inst| dfg.insts[inst]) {
            Some(InstructionData::Unary { opcode: Opcode::Splat, arg }) => arg,
            _ => self.b.ins().extractlane(vector, (lane % count) as u8),
        }
    }

    pub(super) fn constant(&mut self, class: Class, bits: u64) -> Pack {
        let bits = if class == Class::Bool { bits.wrapping_neg() } else { bits };
        let lane = &bits.to_le_bytes()[..if class.is_wide() { 8 } else { 4 }];
        let handle =
            self.b.func.dfg.constants.insert(lane.iter().copied().cycle().take(16).collect());
        Pack::of(class, self.b.ins().vconst(vector_type(class), handle))
    }

    pub(super) fn unary(&mut self, op: UnaryOp, x: Pack) -> Pack {
        let is_float = x.class.dtype().is_float();
        self.by_halves(x.class, |this, half| {
            let (ins, x) = (this.b.ins(), x.halves[half]);
            match op {
                UnaryOp::Neg if is_float => ins.fneg(x),
                UnaryOp::Neg => ins.ineg(x),
                UnaryOp::Abs if is_float => ins.fabs(x),
                UnaryOp::Abs => ins.iabs(x),
                UnaryOp::Not => ins.bnot(x),
                UnaryOp::Sqrt => ins.sqrt(x),
                UnaryOp::Floor => ins.floor(x),
                UnaryOp::Ceil => ins.ceil(x),
                UnaryOp::Round => ins.nearest(x),
                UnaryOp::Trunc => ins.trunc(x),
                _ => unreachable!("{op} is a call"),
            }
        })
    }

    pub(super) fn binary(&mut self, op: BinaryOp, a: Pack, b: Pack) -> Pack {
        let (class, is_float) = (a.class, a.class.dtype().is_float());
        if matches!(op, BinaryOp::Quot | BinaryOp::Rem | BinaryOp::Shl | BinaryOp::Shr) {
            return self.by_lanes(class, |this, lane| {
                let operands = [this.lane(a, lane), this.lane(b, lane)];
                integer::binary(&mut this.b, op, operands)
            });
        }
        self.by_halves(class, |this, half| {
            let (ins, a, b) = (this.b.ins(), a.halves[half], b.halves[half]);
            match (op, class) {
                (BinaryOp::Add, _) if is_float => ins.fadd(a, b),
                (BinaryOp::Add, _) => ins.iadd(a, b),
                (BinaryOp::Sub, _) if is_float => ins.fsub(a, b),
                (BinaryOp::Sub, _) => ins.isub(a, b),
                (BinaryOp::Mul, _) if is_float => ins.fmul(a, b),
                (BinaryOp::Mul, _) => ins.imul(a, b),
                (BinaryOp::Div, _) => ins.fdiv(a, b),
                (BinaryOp::And, _) | (BinaryOp::Min, Class::Bool) => ins.band(a, b),
                (BinaryOp::Or, _) | (BinaryOp::Max, Class::Bool) => ins.bor(a, b),
                (BinaryOp::Xor, _) => ins.bxor(a, b),
                (BinaryOp::Max, _) if is_float => float_extreme(&mut this.b, [a, b], [a, b]),
                (BinaryOp::Max, _) => ins.smax(a, b),
                (BinaryOp::Min, _) if is_float => float_extreme(&mut this.b, [a, b], [b, a]),
                (BinaryOp::Min, _) => ins.smin(a, b),
                _ => unreachable!("{op} is a call"),
            }
        })
    }

    pub(super) fn mul_add(&mut self, [a, b, c]: [Pack; 3]) -> Pack {
        self.by_halves(a.class, |this, h| this.b.ins().fma(a.halves[h], b.halves[h], c.halves[h]))
    }

    pub(super) fn compare(&mut self, op: CompareOp, a: Pack, b: Pack) -> Pack {
        let (float, int) = match op {
            CompareOp::Eq => (FloatCC::Equal, IntCC::Equal),
            CompareOp::Ne => (FloatCC::NotEqual, IntCC::NotEqual),
            CompareOp::Lt => (FloatCC::LessThan, IntCC::SignedLessThan),
            CompareOp::Le => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
            _ => unreachable!("{op} is unknown"),
        };
        let masks = self.by_halves(a.class, |this, half| {
            let (ins, x, y) = (this.b.ins(), a.halves[half], b.halves[half]);
            match a.class {
                Class::F32 | Class::F64 => ins.fcmp(float, x, y),
                // True is -1, so bools sort the other way round.
                Class::Bool => ins.icmp(int, y, x),
                Class::I32 | Class::I64 => ins.icmp(int, x, y),
            }
        });
        if !a.class.is_wide() {
            return Pack::of(Class::Bool, masks.halves[0]);
        }
        let narrowed = self.low_words(masks);
        self.wide_masks.insert(narrowed, masks.halves);
        Pack::of(Class::Bool, narrowed)
    }

    pub(super) fn select(&mut self, [condition, a, b]: [Pack; 3]) -> Pack {
        self.by_halves(a.class, |this, half| {
            let mask = match this.wide_masks.get(&condition.halves[0]) {
                _ if !a.class.is_wide() => condition.halves[0],
                Some(masks) => masks[half],
                None => this.widen(condition, half),
            };
            let mask = reinterpret(&mut this.b, mask, vector_type(a.class));
            this.b.ins().bitselect(mask, a.halves[half], b.halves[half])
        })
    }

    pub(super) fn shift(&mut self, shift: Shift, x: Pack, amount: u32) -> Pack {
        self.by_halves(x.class, |this, half| {
            let (ins, x, amount) = (this.b.ins(), x.halves[half], i64::from(amount));
            match shift {
                Shift::Left => ins.ishl_imm_s(x, amount),
                Shift::Right => ins.ushr_imm_s(x, amount),
                Shift::RightSigned => ins.sshr_imm_s(x, amount),
            }
        })
    }

    pub(super) fn convert(&mut self, x: Pack, to: Class) -> Pack {
        let lane_type = vector_type(to).lane_type();
        match (x.class, to) {
            (Class::I32, Class::F32) => {
                Pack::of(to, self.b.ins().fcvt_from_sint(F32X4, x.halves[0]))
            }
            (Class::I32, Class::I64) => self.by_halves(to, |this, half| this.widen(x, half)),
            (Class::I64, Class::I32) => Pack::of(to, self.low_words(x)),
            (Class::F32, Class::F64) => self.by_halves(to, |this, half| {
                let low = if half == 0 {
                    x.halves[0]
                } else {
                    this.shuffle_words(x.halves, [2, 3, 2, 3], F32X4)
                };
                this.b.ins().fvpromote_low(low)
            }),
            (Class::F64, Class::F32) => {
                let narrow =
                    self.by_halves(x.class, |this, half| this.b.ins().fvdemote(x.halves[half]));
                Pack::of(to, self.shuffle_words(narrow.halves, [0, 1, 4, 5], F32X4))
            }
            // Most machines have these for scalars only.
            _ => self.by_lanes(to, |this, lane| {
                let scalar = this.lane(x, lane);
                match to {
                    Class::I64 => this.b.ins().fcvt_to_sint_sat(lane_type, scalar),
                    _ => this.b.ins().fcvt_from_sint(lane_type, scalar),
                }
            }),
        }
    }

    /// Combines the four lanes of `x`, into every lane.
    pub(super) fn fold_lanes(&mut self, op: BinaryOp, x: Pack) -> Pack {
        let (class, ty) = (x.class, vector_type(x.class));
        let other = if class.is_wide() {
            x.halves[1]
        } else {
            self.shuffle_words(x.halves, [1, 0, 3, 2], ty)
        };
        let pairs = self.binary(op, Pack::of(class, x.halves[0]), Pack::of(class, other));
        let other = self.shuffle_words(pairs.halves, [2, 3, 0, 1], ty);
        self.binary(op, pairs, Pack::of(class, other))
    }

    /// One half of the 32-bit lanes of `x`, sign-extended.
    fn widen(&mut self, x: Pack, half: usize) -> Value {
        if half == 0 {
            self.b.ins().swiden_low(x.halves[0])
        } else {
            self.b.ins().swiden_high(x.halves[0])
        }
    }

    /// The low 32 bits of each 64-bit lane.
    fn low_words(&mut self, x: Pack) -> Value {
        self.shuffle_words(x.halves, [0, 2, 4, 6], I32X4)
    }

    /// The chosen ones of the eight 32-bit words of two vectors, as a vector of type `ty`.
    pub(super) fn shuffle_words(&mut self, vectors: [Value; 2], words: [u8; 4], ty: Type) -> Value {
        self.shuffle_bytes(vectors, |byte| 4 * words[byte / 4] + byte as u8 % 4, ty)
    }

    pub(super) fn shuffle_bytes(
        &mut self,
        vectors: [Value; 2],
        source: impl Fn(usize) -> u8,
        ty: Type,
    ) -> Value {
        let [a, b] = vectors.map(|vector| reinterpret(&mut self.b, vector, I8X16));
        let mask = self.b.func.dfg.immediates.push((0..16).map(source).collect::<ConstantData>());
        let shuffled = self.b.ins().shuffle(a, b, mask);
        reinterpret(&mut self.b, shuffled, ty)
    }
}

pub(super) fn reinterpret(b: &mut FunctionBuilder, vector: Value, ty: Type) -> Value {
    match b.func.dfg.value_type(vector) == ty {
        true => vector,
        false => {
            b.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), vector)
        }
    }
}

/// `second` if `low < high`, otherwise `first`; NaN if either is. Cranelift's own `fmax` also orders
/// signed zeros, and takes three times the instructions.
fn float_extreme(
    b: &mut FunctionBuilder,
    [first, second]: [Value; 2],
    [low, high]: [Value; 2],
) -> Value {
    let ty = b.func.dfg.value_type(first);
    let [prefers_second, has_nan] = [FloatCC::LessThan, FloatCC::Unordered].map(|condition| {
        let mask = b.ins().fcmp(condition, low, high);
        reinterpret(b, mask, ty)
    });
    let chosen = b.ins().bitselect(prefers_second, second, first);
    b.ins().bor(chosen, has_nan)
}

//! Elementwise primitives of any dtype, in terms of the five register classes.
//!
//! A narrow integer is held extended to 32 bits, and wrapped after each operation. A narrow float
//! is held as its bits, and decoded for each operation.

use cranegrad_ir::BinaryOp::{self, Add, And, Max, Min, Mul, Or, Sub};
use cranegrad_ir::{CompareOp, DType, FloatFormat, Op, Scalar, UnaryOp};
use smallvec::SmallVec;

use crate::lower::loops::{Body, Class, Expr, Reg, Shift};
use crate::lower::math::MathFunction;

/// The maths function that `op` is on floats, if it is one.
pub(super) fn function(op: &Op) -> Option<MathFunction> {
    Some(match op {
        Op::Unary(UnaryOp::Exp) => MathFunction::Exp,
        Op::Unary(UnaryOp::Expm1) => MathFunction::Expm1,
        Op::Unary(UnaryOp::Log) => MathFunction::Log,
        Op::Unary(UnaryOp::Log1p) => MathFunction::Log1p,
        Op::Unary(UnaryOp::Sin) => MathFunction::Sin,
        Op::Unary(UnaryOp::Cos) => MathFunction::Cos,
        Op::Unary(UnaryOp::Tanh) => MathFunction::Tanh,
        Op::Unary(UnaryOp::Sigmoid) => MathFunction::Sigmoid,
        Op::Unary(UnaryOp::Erf) => MathFunction::Erf,
        Op::Binary(BinaryOp::Pow) => MathFunction::Pow,
        Op::Binary(BinaryOp::Rem) => MathFunction::Rem,
        _ => return None,
    })
}

impl Body {
    pub(super) fn constant(&mut self, value: Scalar, dtype: DType) -> Reg {
        let class = Class::of(dtype);
        let bits = match dtype.is_int() {
            true => value.convert(dtype).to_bits(class.dtype()),
            false => value.to_bits(dtype),
        };
        self.push(class, Expr::Const(bits))
    }

    /// The elementwise `op` of `operands`, the last of which has the dtype `dtype`. It is no conversion,
    /// so it has no narrow floats: the pipeline has widened all their other uses.
    pub(super) fn elementwise(&mut self, op: &Op, operands: &[Reg], dtype: DType) -> Reg {
        let class = Class::of(dtype);
        if let Some(function) = function(op).filter(|_| dtype.is_float()) {
            return self.push(class, Expr::Call(function, SmallVec::from(operands)));
        }
        let unwrapped = match (op, operands) {
            (&Op::Unary(op), &[x]) => self.push(class, Expr::Unary(op, x)),
            (Op::Binary(BinaryOp::Threefry), &[key, counter]) => self.threefry(key, counter),
            (&Op::Binary(op @ (BinaryOp::Shl | BinaryOp::Shr)), &[x, count]) => {
                self.shifted(op, x, count, dtype)
            }
            (&Op::Binary(op), &[a, b]) => self.binary(op, a, b),
            (&Op::Compare(op), &[a, b]) => return self.compare(op, a, b),
            (Op::Select, &[condition, a, b]) => return self.select(condition, a, b),
            (Op::Copy, &[x]) => return x,
            _ => unreachable!("{} is not elementwise", op.name()),
        };
        self.wrap(unwrapped, dtype)
    }

    /// What [`Scalar::convert`] does.
    pub(super) fn convert(&mut self, x: Reg, from: DType, to: DType) -> Reg {
        self.convert_by(x, from, to, &[])
    }

    /// Converts `x`, with the target's own instructions for the `native` narrow floats.
    pub(super) fn convert_by(&mut self, x: Reg, from: DType, to: DType, native: &[DType]) -> Reg {
        if from == to {
            return x;
        }
        if let Some(format) = from.narrow_format() {
            let wide = match native.contains(&from) {
                true => self.push(Class::F32, Expr::Decode(from, x)),
                false => self.decode(x, format),
            };
            return self.convert_by(wide, DType::F32, to, native);
        }
        if let Some(format) = to.narrow_format() {
            let wide = self.convert(x, from, DType::F32);
            return match native.contains(&to) {
                true => self.push(Class::I32, Expr::Encode(to, wide)),
                false => self.encode(wide, format),
            };
        }
        let converted = match (Class::of(from), Class::of(to)) {
            (Class::Bool, _) => {
                let [one, zero] = [1, 0].map(|value| self.constant(Scalar::Int(value), to));
                return self.select(x, one, zero);
            }
            (_, Class::Bool) => {
                let zero = self.constant(Scalar::Int(0), from);
                return self.compare(CompareOp::Ne, x, zero);
            }
            (Class::I32, Class::I32) => x,
            (Class::F32 | Class::F64, class @ Class::I32) | (Class::I32, class @ Class::F64) => {
                let long = self.push(Class::I64, Expr::Convert(x));
                self.push(class, Expr::Convert(long))
            }
            (_, class) => self.push(class, Expr::Convert(x)),
        };
        self.wrap(converted, to)
    }

    /// The `f32` that `x` becomes on a trip through the narrow float `dtype`. For all but `f8e4m3`,
    /// this takes fewer instructions than encoding and decoding do.
    pub(super) fn round_to(&mut self, x: Reg, dtype: DType) -> Reg {
        let format = dtype.narrow_format().expect("only a narrow float rounds an `f32`");
        if format.exponent_bits == 8 {
            self.round_fraction(x, format)
        } else if format.has_infinity {
            self.round_by_adding(x, format)
        } else {
            let bits = self.encode(x, format);
            self.decode(bits, format)
        }
    }

    /// Rounds `x` to a format that has the exponents of `f32`.
    fn round_fraction(&mut self, x: Reg, format: FloatFormat) -> Reg {
        let bits = self.bitcast(x);
        let nudged = self.nudged(bits, format);
        let kept = self.with_int(And, nudged, u32::MAX << (23 - format.fraction_bits));
        let rounded = self.bitcast(kept);
        let is_nan = self.compare(CompareOp::Ne, x, x);
        self.select(is_nan, x, rounded)
    }

    /// Rounds `x` to a format that has fewer exponents than `f32`, and infinities.
    fn round_by_adding(&mut self, x: Reg, format: FloatFormat) -> Reg {
        let power_of_two = |exponent: i32| ((127 + exponent) as u32) << 23;
        let bits = self.bitcast(x);
        let power = self.with_int(And, bits, f32::INFINITY.to_bits());
        let power = self.with_int(Max, power, power_of_two(1 - format.bias()));
        let power = self.with_int(Min, power, power_of_two(format.bias()));

        // The pivot's ulp is the format's spacing at `x`, so the hardware does the rounding. It is 1.5
        // times a power of two, so that a negative `x` leaves the sum that ulp too.
        let pivot = self.with_int(Add, power, ((23 - format.fraction_bits) << 23) | (1 << 22));
        let pivot = self.bitcast(pivot);
        let sum = self.binary(Add, x, pivot);
        let rounded = self.binary(Sub, sum, pivot);

        // Scaled to the top of the range of `f32`, what the format cannot hold overflows.
        let headroom = 127 - format.bias();
        let up = self.float(f32::from_bits(power_of_two(headroom)));
        let down = self.float(f32::from_bits(power_of_two(-headroom)));
        let scaled = self.binary(Mul, rounded, up);
        let bounded = self.binary(Mul, scaled, down);

        // The subtraction has lost the sign of a zero.
        let sign = self.with_int(And, bits, 1 << 31);
        let bounded = self.bitcast(bounded);
        let signed = self.binary(Or, bounded, sign);
        self.bitcast(signed)
    }

    /// Brings `x` back into the range of `dtype`, if that is a narrow integer.
    fn wrap(&mut self, x: Reg, dtype: DType) -> Reg {
        match dtype {
            DType::U8 => self.with_int(And, x, 0xff),
            DType::I8 | DType::I16 => {
                let spare = 32 - 8 * dtype.bytes() as u32;
                let high = self.shift(Shift::Left, x, spare);
                self.shift(Shift::RightSigned, high, spare)
            }
            _ => x,
        }
    }

    /// What [`FloatFormat::decode`] does.
    fn decode(&mut self, bits: Reg, format: FloatFormat) -> Reg {
        let dropped = 23 - format.fraction_bits;
        if format.exponent_bits == 8 {
            let high = self.shift(Shift::Left, bits, dropped);
            return self.bitcast(high);
        }
        let magnitude = self.with_int(And, bits, format.nan_bits());
        let aligned = self.shift(Shift::Left, magnitude, dropped);
        let mut wide = self.with_int(Add, aligned, rebias(format));

        let steps = self.push(Class::F32, Expr::Convert(magnitude));
        let step = self.float(format.decode(1));
        let subnormal = self.binary(Mul, steps, step);
        let subnormal = self.bitcast(subnormal);
        let is_normal = self.exceeds(magnitude, (1 << format.fraction_bits) - 1);
        wide = self.select(is_normal, wide, subnormal);

        let limits = [(format.largest_bits(), f32::INFINITY), (format.overflow_bits(), f32::NAN)];
        for (limit, special) in limits {
            let is_special = self.exceeds(magnitude, limit);
            let special = self.int(special.to_bits());
            wide = self.select(is_special, special, wide);
        }
        let sign = self.with_int(And, bits, format.sign_mask());
        let sign = self.shift(Shift::Left, sign, format.sign_mask().leading_zeros());
        let signed = self.binary(Or, wide, sign);
        self.bitcast(signed)
    }

    /// What [`FloatFormat::encode`] does.
    fn encode(&mut self, x: Reg, format: FloatFormat) -> Reg {
        let bits = self.bitcast(x);
        let encoded = if format.exponent_bits == 8 {
            self.round_off(bits, format)
        } else {
            let magnitude = self.with_int(And, bits, i32::MAX as u32);
            let rebiased = self.with_int(Sub, magnitude, rebias(format));
            let normal = self.round_off(rebiased, format);
            let normal = self.with_int(Min, normal, format.overflow_bits());

            // Adding a number whose ulp is the smallest subnormal has the hardware do the rounding.
            let pivot = format.decode(1) * (1 << 23) as f32;
            let (absolute, addend) = (self.bitcast(magnitude), self.float(pivot));
            let sum = self.binary(Add, absolute, addend);
            let sum = self.bitcast(sum);
            let subnormal = self.with_int(Sub, sum, pivot.to_bits());

            let is_normal = self.exceeds(magnitude, rebias(format) + (1 << 23) - 1);
            let unsigned = self.select(is_normal, normal, subnormal);
            let sign = self.shift(Shift::Right, bits, format.sign_mask().leading_zeros());
            let sign = self.with_int(And, sign, format.sign_mask());
            self.binary(Or, unsigned, sign)
        };
        let (is_nan, nan) = (self.compare(CompareOp::Ne, x, x), self.int(format.nan_bits()));
        self.select(is_nan, nan, encoded)
    }

    /// Drops the fraction bits that `format` lacks, rounding to nearest with ties to even.
    fn round_off(&mut self, bits: Reg, format: FloatFormat) -> Reg {
        let nudged = self.nudged(bits, format);
        self.shift(Shift::Right, nudged, 23 - format.fraction_bits)
    }

    /// `bits`, with a carry into the fraction bits that `format` has wherever they round up.
    fn nudged(&mut self, bits: Reg, format: FloatFormat) -> Reg {
        let dropped = 23 - format.fraction_bits;
        let kept = self.shift(Shift::Right, bits, dropped);
        let odd = self.with_int(And, kept, 1);
        let nudged = self.with_int(Add, bits, (1 << (dropped - 1)) - 1);
        self.binary(Add, nudged, odd)
    }

    fn int(&mut self, bits: u32) -> Reg {
        self.push(Class::I32, Expr::Const(bits.into()))
    }

    fn float(&mut self, value: f32) -> Reg {
        self.push(Class::F32, Expr::Const(value.to_bits().into()))
    }

    fn with_int(&mut self, op: BinaryOp, x: Reg, constant: u32) -> Reg {
        let constant = self.int(constant);
        self.binary(op, x, constant)
    }

    fn exceeds(&mut self, x: Reg, limit: u32) -> Reg {
        let limit = self.int(limit);
        self.compare(CompareOp::Lt, limit, x)
    }

    fn binary(&mut self, op: BinaryOp, a: Reg, b: Reg) -> Reg {
        self.push(self.class(a), Expr::Binary(op, [a, b]))
    }

    fn compare(&mut self, op: CompareOp, a: Reg, b: Reg) -> Reg {
        self.push(Class::Bool, Expr::Compare(op, [a, b]))
    }

    fn select(&mut self, condition: Reg, a: Reg, b: Reg) -> Reg {
        self.push(self.class(a), Expr::Select([condition, a, b]))
    }

    fn shift(&mut self, shift: Shift, x: Reg, amount: u32) -> Reg {
        self.push(Class::I32, Expr::Shift(shift, x, amount))
    }

    fn bitcast(&mut self, x: Reg) -> Reg {
        let class = if self.class(x) == Class::F32 { Class::I32 } else { Class::F32 };
        self.push(class, Expr::Bitcast(x))
    }
}

/// The difference between the exponent fields of `f32` and of `format`, in place in an `f32`.
fn rebias(format: FloatFormat) -> u32 {
    ((127 - format.bias()) as u32) << 23
}

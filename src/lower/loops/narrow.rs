//! Converting narrow floats with integer instructions, where a machine has none for them.

use cranegrad_ir::BinaryOp::{Add, And, Max, Min, Mul, Or, Sub};
use cranegrad_ir::{CompareOp, DType, FloatFormat};

use super::{Body, Class, Expr, Reg, Shift};

impl Body {
    /// The `f32` that `x` becomes on a trip through the narrow float `dtype`. For all but `f8e4m3`,
    /// this takes fewer instructions than encoding and decoding do.
    pub fn round_to(&mut self, x: Reg, dtype: DType) -> Reg {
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

    /// What [`FloatFormat::decode`] does.
    pub fn decode(&mut self, bits: Reg, format: FloatFormat) -> Reg {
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
    pub fn encode(&mut self, x: Reg, format: FloatFormat) -> Reg {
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
}

/// The difference between the exponent fields of `f32` and of `format`, in place in an `f32`.
fn rebias(format: FloatFormat) -> u32 {
    ((127 - format.bias()) as u32) << 23
}

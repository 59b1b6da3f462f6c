//! The maths functions: their shared formulas written inline, large angles, and the remainder.

use std::f64::consts::PI;

use cranegrad_ir::{BinaryOp, UnaryOp};
use smallvec::SmallVec;

use super::Emitter;
use super::writer::{RegKind, Value, emit};
use crate::lower::loops::Class;
use crate::lower::math::{MathFunction, formula, trig_limit};

/// `π` minus `PI`.
const PI_REST: f64 = 1.2246467991473532e-16;

/// The bits of `1 / π`, from 2⁶³ down.
const INVERSE_PI: [u64; 20] = [
    0,
    0x517cc1b727220a94,
    0xfe13abe8fa9a6ee0,
    0x6db14acc9e21c820,
    0xff28b1d5ef5de2b0,
    0xdb92371d2126e970,
    0x0324977504e8c90e,
    0x7f0ef58e5894d39f,
    0x74411afa975da242,
    0x74ce38135a2fbf20,
    0x9cc8eb1cc1a99cfa,
    0x4e422fc5defc941d,
    0x8ffc4bffef02cc07,
    0xf79788c5ad05368f,
    0xb69b3f6793e584db,
    0xa7a31fb34f2ff516,
    0xba93dd63f5f2f8bd,
    0x9e839cfbc5294975,
    0x35fdafd88fc6ae84,
    0x2b0198237e3db5d5,
];

impl Emitter {
    pub(super) fn call(&mut self, function: MathFunction, class: Class, args: &[Value]) -> Value {
        let (x, y) = (args[0], args[args.len() - 1]);
        match function {
            MathFunction::Rem => self.remainder(x, y),
            MathFunction::Sin | MathFunction::Cos => self.periodic(function, class, x),
            _ => self.written_out(function, class, [x, y]),
        }
    }

    fn written_out(&mut self, function: MathFunction, class: Class, args: [Value; 2]) -> Value {
        let mut values = args.to_vec();
        let formula = formula(function, class, true).expect("it has a definition");
        for def in formula.defs().skip(args.len()) {
            let operands: SmallVec<[_; 3]> =
                def.expr.operands().iter().map(|x| values[x.index()]).collect();
            values.push(self.compute(def, &operands));
        }
        values[values.len() - 1]
    }

    fn periodic(&mut self, function: MathFunction, class: Class, x: Value) -> Value {
        let kind = x.kind();
        let result = self.written_out(function, class, [x, x]);
        let magnitude = self.unary(UnaryOp::Abs, x);
        let limit = self.w.float(kind, trig_limit(class, true));
        let is_large = self.w.test("gt", magnitude, limit);
        self.when(is_large, |e| {
            let wide = e.convert(x, RegKind::F64);
            let angle = e.angle_of_equal_sine(wide, function == MathFunction::Cos);
            let angle = e.convert(angle, kind);
            let sine = e.written_out(MathFunction::Sin, class, [angle, angle]);
            e.w.assign(result, sine);
        });
        result
    }

    /// The angle within a quarter turn of zero whose sine is the sine or the cosine of the large `x`.
    fn angle_of_equal_sine(&mut self, x: Value, is_cosine: bool) -> Value {
        let bits = self.bitcast(x, RegKind::B64);
        let [mut high, low] = self.half_turns(bits);
        let half = Value::Int(1 << 62);
        if is_cosine {
            high = self.w.int("add", high, half);
        }
        // The sign changes with each half turn, and for a sine with that of `x`.
        let mut sign = self.w.int("add", high, half);
        if !is_cosine {
            sign = self.w.int("xor", sign, bits);
        }

        // What is left beside the nearest whole number, in three parts that are exact as floats.
        let doubled = self.w.int("shl", high, 1);
        let middle = self.w.field(high, 0, 10);
        let middle = self.w.int("shl", middle, 43);
        let below = self.w.field(low, 21, 43);
        let top = self.w.int("shr", doubled, 11);
        let middle = self.w.int("or", middle, below);
        let bottom = self.w.field(low, 0, 21);
        let [a, b, c] = [(top, -53), (middle, -106), (bottom, -127)].map(|(part, exponent)| {
            let part = self.convert(part, RegKind::F64);
            let unit = self.w.float(RegKind::F64, 2_f64.powi(exponent));
            self.binary(BinaryOp::Mul, Class::F64, part, unit)
        });
        let mut float = |op, a, b| self.binary(op, Class::F64, a, b);
        let sum = float(BinaryOp::Add, a, b);
        let taken = float(BinaryOp::Sub, sum, a);
        let lost = float(BinaryOp::Sub, b, taken);
        let rest = float(BinaryOp::Add, lost, c);
        // The sum starts from zero, or from NaN if `x` is infinite.
        let mut angle = float(BinaryOp::Sub, x, x);
        for (part, factor) in [(rest, PI), (sum, PI_REST), (sum, PI)] {
            let factor = self.w.float(RegKind::F64, factor);
            angle = self.w.op(RegKind::F64, "fma.rn.f64", &[part, factor, angle]);
        }
        let sign = self.w.int("shr", sign, 63);
        let angle = self.bitcast(angle, RegKind::B64);
        let sign = self.w.int("shl", sign, 63);
        let signed = self.w.int("xor", angle, sign);
        self.bitcast(signed, RegKind::F64)
    }

    /// `|x| / π` modulo 2, as the two halves of a multiple of 2⁻¹²⁷, for the `f64` with these `bits`. The
    /// digits of `1 / π` before a window give even numbers, and those after it are negligible (Payne and Hanek).
    fn half_turns(&mut self, bits: Value) -> [Value; 2] {
        let exponent = self.w.field(bits, 52, 11);
        let fraction = self.w.field(bits, 0, 52);
        let mantissa = self.w.int("or", fraction, Value::Int(1 << 52));
        let first_bit = self.w.int("sub", exponent, 1075 - 63);
        let first_word = self.w.int("shr", first_bit, 6);
        let skipped = self.w.int("and", first_bit, 63);
        let kept = self.w.int("sub", 64.into(), skipped);
        let [left, right] = [skipped, kept].map(|count| self.convert(count, RegKind::B32));

        let words = INVERSE_PI.map(|word| format!("{word:#x}")).join(", ");
        let declaration = format!(".const .align 8 .b64 inverse_pi[20] = {{{words}}};");
        let table = self.w.variable("inverse_pi", declaration);
        let address = self.w.scaled(first_word, 8, table);
        let words = [0, 8, 16, 24].map(|offset| {
            let word = self.w.register(RegKind::B64);
            emit!(self.w, "ld.const.u64 {word}, [{address}+{offset}]");
            word
        });
        let window = [0, 1, 2].map(|at| {
            let own = self.w.int("shl", words[at], left);
            let next = self.w.op(RegKind::B64, "shr.u64", &[words[at + 1], right]);
            self.w.int("or", own, next)
        });

        let [above, below] =
            [1, 2].map(|at| self.w.op(RegKind::B64, "mul.hi.u64", &[mantissa, window[at]]));
        let low = self.w.op(RegKind::B64, "mad.lo.u64", &[mantissa, window[1], below]);
        let high = self.w.op(RegKind::B64, "mad.lo.u64", &[mantissa, window[0], above]);
        let has_wrapped = self.w.op(RegKind::Pred, "setp.lt.u64", &[low, below]);
        let carry = self.w.choose(RegKind::B64, has_wrapped, [1.into(), 0.into()]);
        [self.w.int("add", high, carry), low]
    }

    /// C's `fmod`, by long division. Each step is exact.
    fn remainder(&mut self, x: Value, y: Value) -> Value {
        let kind = x.kind();
        let [rest, divisor] = [x, y].map(|own| self.unary(UnaryOp::Abs, own));
        let [zero, half, infinity, result] =
            [0.0, 0.5, f64::INFINITY, f64::NAN].map(|own| self.w.float(kind, own));
        let legal = [self.w.test("lt", rest, infinity), self.w.test("gt", divisor, zero)];
        let is_legal = self.w.op(RegKind::Pred, "and.pred", &legal);
        self.when(is_legal, |e| {
            let multiple = e.w.copy(kind, divisor);
            let [up, down] = e.w.labels();
            e.w.put_label(up);
            let doubled = e.w.op(kind, format_args!("add.rn.{kind}"), &[multiple, multiple]);
            let fits = e.w.test("le", doubled, rest);
            emit!(e.w, "@{fits} mov.{kind} {multiple}, {doubled}");
            emit!(e.w, "@{fits} bra {up}");
            e.w.put_label(down);
            let fits = e.w.test("le", multiple, rest);
            let has_more = e.w.test("gt", multiple, divisor);
            emit!(e.w, "@{fits} sub.rn.{kind} {rest}, {rest}, {multiple}");
            emit!(e.w, "mul.rn.{kind} {multiple}, {multiple}, {half}");
            emit!(e.w, "@{has_more} bra {down}");
            emit!(e.w, "copysign.{kind} {result}, {x}, {rest}");
        });
        result
    }
}

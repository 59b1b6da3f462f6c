//! What one element may be, and the rule of each elementwise primitive.

use smallvec::{SmallVec, smallvec};

use crate::BinaryOp::{Add, Div, Mul, Pow, Rem, Sub};
use crate::UnaryOp::{Abs, Ceil, Cos, Exp, Expm1, Floor, Neg, Round, Sigmoid, Sin, Trunc};
use crate::interpret::elementwise;
use crate::{DType, FloatLimits, Op, Scalar};

/// How far an operation that rounds may be off, in machine epsilons, relative to its result.
pub(super) const ROUNDING: f64 = 4.0;

/// The values that a correct implementation may give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::generate) enum Allowed {
    Only(Scalar),
    /// The floats from the first to the second, where `-0.0` is below `0.0`. Neither is NaN.
    Between(f64, f64),
    Any,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::generate) struct Element {
    pub allowed: Allowed,
    /// There is one if it comes of sums and products, which may be regrouped with those that follow.
    pub(super) regrouping: Option<Regrouping>,
}

/// What an expression of sums and products may come to hold, however it is grouped.
#[derive(Clone, Copy, Debug)]
pub(super) struct Regrouping {
    /// The sum of its terms' magnitudes, once it is multiplied out.
    pub terms: f64,
    /// Bounds on the magnitude of any part of it that is finite and not zero.
    pub largest: f64,
    pub smallest: f64,
    /// Whether all its numbers are [short](Allowed::is_short).
    pub is_short: bool,
}

impl Allowed {
    pub fn between(low: f64, high: f64) -> Allowed {
        match (low.is_nan(), high.is_nan()) {
            (true, true) => Allowed::Only(Scalar::Float(f64::NAN)),
            (false, false) if low.to_bits() == high.to_bits() => Allowed::Only(Scalar::Float(low)),
            (false, false) => Allowed::Between(low, high),
            _ => Allowed::Any,
        }
    }

    pub fn admits(self, value: Scalar) -> bool {
        let value_is = |bound: f64| value.to_f64().total_cmp(&bound);
        match self {
            Allowed::Only(only) => value == only,
            Allowed::Between(low, high) => value_is(low).is_ge() && value_is(high).is_le(),
            Allowed::Any => true,
        }
    }

    pub fn only(self) -> Option<Scalar> {
        if let Allowed::Only(value) = self { Some(value) } else { None }
    }

    /// The lowest and the highest value, unless any is allowed.
    pub(super) fn ends(self) -> Option<[f64; 2]> {
        match self {
            Allowed::Only(value) => Some([value.to_f64(); 2]),
            Allowed::Between(low, high) => Some([low, high]),
            Allowed::Any => None,
        }
    }

    /// The same values, where a zero may have either sign.
    pub(super) fn with_either_zero(self) -> Allowed {
        let Some([low, high]) = self.ends() else { return self };
        Allowed::between(if low == 0.0 { -0.0 } else { low }, if high == 0.0 { 0.0 } else { high })
    }

    /// These values in `dtype`, once they are off by up to `epsilons` of themselves and by `absolute`.
    pub(super) fn rounded(self, dtype: DType, epsilons: f64, absolute: f64) -> Allowed {
        let (Some([low, high]), limits) = (self.ends(), dtype.limits()) else { return self };
        // With no infinity to give, it saturates, and no later step can tell that it has overflowed.
        if dtype == DType::F8E4M3 && epsilons > 0.0 && low.abs().max(high.abs()) > limits.largest {
            return Allowed::Any;
        }
        let moved = |end: f64, direction: f64| {
            let margin = epsilons * limits.epsilon * end.abs() + absolute;
            // Adding a margin of 0 would lose the sign of a zero.
            let end = if end.is_finite() && margin > 0.0 { end + direction * margin } else { end };
            Scalar::Float(end).convert(dtype).to_f64()
        };
        Allowed::between(moved(low, -1.0), moved(high, 1.0))
    }

    /// These values, as far as they are on the side of zero that all of `exact` is on.
    fn signed_as(self, exact: Allowed) -> Allowed {
        let (Some([low, high]), Some([least, most])) = (self.ends(), exact.ends()) else {
            return self;
        };
        let low = if least.is_sign_positive() && low <= 0.0 { 0.0 } else { low };
        Allowed::between(low, if most.is_sign_negative() && high >= 0.0 { -0.0 } else { high })
    }

    /// Whether it is a number so short that sums and products of such are exact in any grouping.
    fn is_short(self) -> bool {
        let is_short = |x: f64| !x.is_finite() || (x.abs() <= 64.0 && (4.0 * x).fract() == 0.0);
        self.only().is_some_and(|value| is_short(value.to_f64()))
    }

    /// The ends, and the points between them at which a function may turn or jump.
    fn samples(self) -> SmallVec<[Scalar; 6]> {
        match self {
            Allowed::Only(value) => smallvec![value],
            Allowed::Between(low, high) => {
                let turns = [-1.0, -0.0, 0.0, 1.0].map(Scalar::Float);
                let within = turns.into_iter().filter(|&turn| self.admits(turn));
                [low, high].map(Scalar::Float).into_iter().chain(within).collect()
            }
            Allowed::Any => SmallVec::new(),
        }
    }
}

impl From<Allowed> for Element {
    fn from(allowed: Allowed) -> Element {
        Element { allowed, regrouping: None }
    }
}

impl Element {
    /// Its regrouping, or that of a lone number.
    pub(super) fn as_expression(&self) -> Regrouping {
        self.regrouping.unwrap_or_else(|| Regrouping::of(self.allowed))
    }
}

impl Regrouping {
    pub const EMPTY: Regrouping =
        Regrouping { terms: 0.0, largest: 1.0, smallest: 1.0, is_short: true };

    fn of(allowed: Allowed) -> Regrouping {
        let [low, high] = allowed.ends().unwrap_or_default().map(f64::abs);
        let magnitude = low.max(high);
        if magnitude == 0.0 || (allowed.only().is_some() && !magnitude.is_finite()) {
            return Regrouping { is_short: allowed.is_short(), ..Regrouping::EMPTY };
        }
        let (largest, smallest) = (magnitude.max(1.0), magnitude.min(1.0));
        Regrouping { terms: magnitude, largest, smallest, is_short: allowed.is_short() }
    }

    pub fn plus(self, other: Regrouping) -> Regrouping {
        let (terms, largest) = (self.terms + other.terms, self.largest + other.largest);
        let is_short = self.is_short && other.is_short;
        Regrouping { terms, largest, smallest: self.smallest.min(other.smallest), is_short }
    }

    fn times(self, other: Regrouping) -> Regrouping {
        let (terms, largest) = (self.terms * other.terms, self.largest * other.largest);
        let is_short = self.is_short && other.is_short;
        Regrouping { terms, largest, smallest: self.smallest * other.smallest, is_short }
    }

    /// That of the reciprocal of `divisor`.
    fn inverse(divisor: &Element) -> Regrouping {
        let (whole, own) = (divisor.as_expression(), Regrouping::of(divisor.allowed));
        let terms = if own.terms == 0.0 { 0.0 } else { 1.0 / own.terms };
        let (largest, smallest) = (1.0 / whole.smallest, 1.0 / whole.largest);
        Regrouping { terms, largest, smallest, is_short: false }
    }

    /// Whether no grouping overflows or underflows.
    pub fn stays_within(self, limits: FloatLimits) -> bool {
        self.largest <= limits.largest / 2.0 && self.smallest >= 2.0 * limits.smallest_normal
    }

    /// This, for an expression whose terms have cancelled down to `result`.
    pub fn giving(self, result: Allowed) -> Regrouping {
        let own = Regrouping::of(result);
        Regrouping {
            smallest: self.smallest.min(own.smallest),
            is_short: self.is_short && own.is_short,
            ..self
        }
    }
}

/// An elementwise primitive, whose result is of `dtype`.
pub(super) fn apply(op: &Op, operands: &[Element], dtype: DType) -> Element {
    match (op, operands) {
        (Op::Copy, &[x]) => x,
        (Op::Select, &[condition, a, b]) => match condition.allowed.only() {
            Some(condition) => [b, a][condition.to_i64() as usize],
            None => Allowed::Any.into(),
        },
        _ if !dtype.is_float() => discrete(op, operands, dtype).into(),
        (Op::Unary(Neg), &[x]) => Element { allowed: image(op, operands), ..x },
        (Op::Binary(Add | Sub | Mul | Div), &[a, b]) => arithmetic(op, a, b, dtype),
        (Op::Convert(_), &[x]) if let Some(value) = x.allowed.only() => {
            Allowed::Only(value.convert(dtype)).into()
        }
        (Op::Unary(Abs | Floor | Ceil | Round | Trunc) | Op::Convert(_), _) => {
            image(op, operands).rounded(dtype, 0.0, 0.0).into()
        }
        (Op::Unary(_) | Op::Binary(Pow), _) => maths(op, operands, dtype).into(),
        _ => image(op, operands).into(),
    }
}

/// A primitive that gives an integer or a bool. That is either certain, or anything.
fn discrete(op: &Op, operands: &[Element], dtype: DType) -> Allowed {
    let ends = operands.iter().map(|x| x.allowed.ends());
    let Some(ends) = ends.collect::<Option<SmallVec<[_; 2]>>>() else { return Allowed::Any };
    let is_certain = match (op, &ends[..]) {
        _ if operands.iter().all(|x| x.allowed.only().is_some()) => true,
        (Op::Compare(_), [a, b]) => !(a[0] <= b[1] && b[0] <= a[1]),
        (_, &[[low, high]]) if dtype == DType::Bool => low > 0.0 || high < 0.0 || low == high,
        (_, &[[low, high]]) => low.trunc() == high.trunc(),
        _ => false,
    };
    let lowest: SmallVec<[_; 2]> = operands.iter().map(|x| x.allowed.samples()[0]).collect();
    if is_certain { Allowed::Only(elementwise(op, &lowest).convert(dtype)) } else { Allowed::Any }
}

/// What a function of floats makes of the allowed operands, before it is rounded.
fn image(op: &Op, operands: &[Element]) -> Allowed {
    let first = operands[0].allowed;
    let second = operands.get(1).map_or(Allowed::Only(Scalar::Int(0)), |x| x.allowed);
    let (Some([low, high]), Some(_)) = (first.ends(), second.ends()) else { return Allowed::Any };
    let is_erratic = match op {
        Op::Binary(Rem) => first.only().is_none() || second.only().is_none(),
        Op::Binary(Pow) => low.is_sign_negative() && second.only().is_none(),
        _ => false,
    };
    let mut results = SmallVec::<[f64; 8]>::new();
    for a in first.samples() {
        let with_second = |b| elementwise(op, &[a, b][..operands.len()]).to_f64();
        results.extend(second.samples().into_iter().map(with_second));
    }
    let nans = results.iter().filter(|result| result.is_nan()).count();
    if is_erratic || (0 < nans && nans < results.len()) {
        return Allowed::Any;
    }
    results.sort_unstable_by(f64::total_cmp);
    let (least, most) = (results[0], results[results.len() - 1]);
    match op {
        Op::Unary(Sin | Cos) if low < high && nans > 0 => Allowed::Any,
        // They may turn between the samples, but their slope is at most 1.
        Op::Unary(Sin | Cos) if low < high => {
            Allowed::between((least - (high - low)).max(-1.0), (most + (high - low)).min(1.0))
        }
        _ => Allowed::between(least, most),
    }
}

fn arithmetic(op: &Op, a: Element, b: Element, dtype: DType) -> Element {
    let (exact, limits) = (image(op, &[a, b]), dtype.limits());
    let is_sum = matches!(op, Op::Binary(Add | Sub));
    let regrouping = match op {
        _ if is_sum => a.as_expression().plus(b.as_expression()),
        Op::Binary(Mul) => a.as_expression().times(b.as_expression()),
        _ => a.as_expression().times(Regrouping::inverse(&b)),
    };
    let can_regroup = a.regrouping.is_some() || b.regrouping.is_some();
    let allowed = if can_regroup && !regrouping.stays_within(limits) {
        Allowed::Any
    } else if regrouping.is_short && exact.is_short() && dtype == dtype.widened() {
        exact
    } else {
        let cancellation = if can_regroup && is_sum { regrouping.terms } else { 0.0 };
        let underflow = if is_sum { 0.0 } else { underflow(&[a, b], limits) };
        exact.rounded(dtype, ROUNDING, ROUNDING * limits.epsilon * cancellation + underflow)
    };
    Element { allowed, regrouping: Some(regrouping.giving(allowed)) }
}

fn maths(op: &Op, operands: &[Element], dtype: DType) -> Allowed {
    let (exact, limits) = (image(op, operands), dtype.limits());
    let magnitude = |x: Allowed| x.ends().map_or(0.0, |[low, high]| low.abs().max(high.abs()));
    let finite = |x: f64| if x.is_finite() { x } else { 0.0 };
    // An exponential magnifies the rounding of its argument, and a power that of its base too.
    let growth = finite(libm::log(magnitude(exact)).abs());
    let amplification = match op {
        Op::Unary(Exp | Sigmoid) => growth,
        Op::Unary(Expm1) if magnitude(exact) > 1.0 => growth,
        Op::Binary(Pow) => growth + finite(magnitude(operands[1].allowed)).min(64.0),
        _ => 0.0,
    };
    exact.rounded(dtype, ROUNDING + amplification, underflow(operands, limits)).signed_as(exact)
}

/// How much of a result may be lost to underflow. A zero that a zero or an infinity leads to is exact.
fn underflow(operands: &[Element], limits: FloatLimits) -> f64 {
    let is_extreme = |x: f64| x == 0.0 || x.is_infinite();
    let is_exact = |x: &Element| x.allowed.only().is_some_and(|x| is_extreme(x.to_f64()));
    if operands.iter().any(is_exact) { 0.0 } else { limits.smallest_normal }
}

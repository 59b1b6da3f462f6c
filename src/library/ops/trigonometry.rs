//! The tangent, the hyperbolic functions, and the inverses of both families.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI, SQRT_2};

use super::formula::Formula;
use crate::error::Result;
use crate::tensor::Tensor;

/// Beyond this, 1 is nothing beside a number, and `f32` still holds its square.
const HUGE: f64 = 1e18;

impl Tensor {
    /// The tangent.
    #[track_caller]
    pub fn tan(&self) -> Result<Tensor> {
        Formula {
            name: "tan",
            value: |[x]| x.sin()?.div(x.cos()?),
            slopes: [|_, y| y.square()?.add(1)],
        }
        .apply([self])
    }

    /// The inverse sine.
    #[track_caller]
    pub fn asin(&self) -> Result<Tensor> {
        Formula {
            name: "asin",
            value: |[x]| angle(x, &other_leg(x)?),
            slopes: [|[x], _| other_leg(x)?.reciprocal()],
        }
        .apply([self])
    }

    /// The inverse cosine.
    #[track_caller]
    pub fn acos(&self) -> Result<Tensor> {
        Formula {
            name: "acos",
            value: |[x]| angle(&other_leg(x)?, x),
            slopes: [|[x], _| other_leg(x)?.reciprocal()?.neg()],
        }
        .apply([self])
    }

    /// The inverse tangent.
    #[track_caller]
    pub fn atan(&self) -> Result<Tensor> {
        Formula {
            name: "atan",
            value: |[x]| angle(x, &x.full_like(1)?),
            slopes: [|[x], _| x.square()?.add(1)?.reciprocal()],
        }
        .apply([self])
    }

    /// The angle of the point `(other, self)`, from `-π` to `π`. At the origin, its gradient is 0.
    #[track_caller]
    pub fn atan2(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let value = |[y, x]: [&Tensor; 2]| angle(y, x);
        Formula {
            name: "atan2",
            value,
            slopes: [|[y, x], _| by_square(x, y), |[y, x], _| by_square(y, x)?.neg()],
        }
        .apply([self, &other.into()])
    }

    /// `sqrt(self² + other²)`, though the squares may be out of range.
    #[track_caller]
    pub fn hypot(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        let value = |[a, b]: [&Tensor; 2]| {
            let (low, high) = ordered_magnitudes(a, b)?;
            let length = ratio(&low, &high)?.square()?.add(1)?.sqrt()?.mul(high)?;
            a.isinf()?.logical_or(b.isinf()?)?.choose(f64::INFINITY, length)
        };
        Formula { name: "hypot", value, slopes: [|[a, _], y| a.div(y), |[_, b], y| b.div(y)] }
            .apply([self, &other.into()])
    }

    /// The hyperbolic sine.
    #[track_caller]
    pub fn sinh(&self) -> Result<Tensor> {
        Formula { name: "sinh", value: |[x]| sinh(x), slopes: [|[x], _| x.cosh()] }.apply([self])
    }

    /// The hyperbolic cosine.
    #[track_caller]
    pub fn cosh(&self) -> Result<Tensor> {
        Formula { name: "cosh", value: |[x]| cosh(x), slopes: [|[x], _| x.sinh()] }.apply([self])
    }

    /// The inverse hyperbolic sine.
    #[track_caller]
    pub fn asinh(&self) -> Result<Tensor> {
        Formula {
            name: "asinh",
            value: |[x]| asinh(x),
            slopes: [|[x], _| x.hypot(1)?.reciprocal()],
        }
        .apply([self])
    }

    /// The inverse hyperbolic cosine.
    #[track_caller]
    pub fn acosh(&self) -> Result<Tensor> {
        Formula {
            name: "acosh",
            value: |[x]| acosh(x),
            slopes: [|[x], _| x.sub(1)?.mul(x.add(1)?)?.rsqrt()],
        }
        .apply([self])
    }

    /// The inverse hyperbolic tangent.
    #[track_caller]
    pub fn atanh(&self) -> Result<Tensor> {
        Formula {
            name: "atanh",
            value: |[x]| atanh(x),
            slopes: [|[x], _| one_minus_square(x)?.reciprocal()],
        }
        .apply([self])
    }
}

/// `1 - x²`, which does not cancel near 1.
fn one_minus_square(x: &Tensor) -> Result<Tensor> {
    Tensor::from(1).sub(x)?.mul(x.add(1)?)
}

fn other_leg(x: &Tensor) -> Result<Tensor> {
    one_minus_square(x)?.sqrt()
}

fn ordered_magnitudes(a: &Tensor, b: &Tensor) -> Result<(Tensor, Tensor)> {
    let (a, b) = (a.abs()?, b.abs()?);
    Ok((a.minimum(&b)?, a.maximum(&b)?))
}

/// `low / high`, which is 0 for two zeros and 1 for two infinities.
fn ratio(low: &Tensor, high: &Tensor) -> Result<Tensor> {
    low.eq(high)?.choose(low.ne(0)?.to(low.dtype())?, low.div(high)?)
}

/// `a / (a² + b²)`, or 0 if both are.
fn by_square(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_origin = a.eq(0)?.logical_and(b.eq(0)?)?;
    let length = a.hypot(is_origin.choose(1, b)?)?;
    a.div(&length)?.div(&length)
}

fn angle(y: &Tensor, x: &Tensor) -> Result<Tensor> {
    let (low, high) = ordered_magnitudes(y, x)?;
    let slope = ratio(&low, &high)?;
    // Measured from the nearer of 0 and π/4, the tangent is small enough for Taylor's series.
    let is_upper = slope.gt(SQRT_2 - 1.0)?;
    let small = is_upper.choose(slope.sub(1)?.div(slope.add(1)?)?, &slope)?;
    let terms =
        (0..if x.is_double() { 20 } else { 9 }).map(|n| (-1.0_f64).powi(n) / f64::from(2 * n + 1));
    let rest = small.square()?.polynomial(terms)?.mul(&small)?;
    let octant = is_upper.choose(rest.add(FRAC_PI_4)?, &rest)?;
    let quadrant = y.abs()?.gt(x.abs()?)?.choose(Tensor::from(FRAC_PI_2).sub(&octant)?, &octant)?;
    x.has_minus()?.choose(Tensor::from(PI).sub(&quadrant)?, &quadrant)?.signed_as(y)
}

/// By way of half the argument, since the result is finite a little beyond where `exp` is.
fn sinh(x: &Tensor) -> Result<Tensor> {
    let less_one = x.abs()?.mul(0.5)?.expm1()?;
    let root = less_one.add(1)?;
    let half_sine = less_one.add(less_one.div(&root)?)?.mul(0.5)?;
    let magnitude = root.isinf()?.choose(&root, half_sine.mul(root.add(root.reciprocal()?)?)?)?;
    // Half of a subnormal number would round.
    x.abs()?.lt(1e-9)?.choose(x, magnitude.signed_as(x)?)
}

fn cosh(x: &Tensor) -> Result<Tensor> {
    let root = x.abs()?.mul(0.5)?.exp()?;
    let half = root.mul(0.5)?.mul(&root)?;
    half.add(Tensor::from(0.25).div(&half)?)
}

fn asinh(x: &Tensor) -> Result<Tensor> {
    let (magnitude, square) = (x.abs()?, x.square()?);
    let less_one = square.div(square.add(1)?.sqrt()?.add(1)?)?.add(&magnitude)?;
    log_of_near_double(&magnitude, &less_one)?.signed_as(x)
}

fn acosh(x: &Tensor) -> Result<Tensor> {
    let excess = x.sub(1)?;
    let less_one = excess.mul(x.add(1)?)?.sqrt()?.add(&excess)?;
    x.lt(1)?.choose(f64::NAN, log_of_near_double(x, &less_one)?)
}

/// `log(1 + less_one)`, where that is `log(2x)` for a huge `x`, and `less_one` may then have overflowed.
fn log_of_near_double(x: &Tensor, less_one: &Tensor) -> Result<Tensor> {
    let is_huge = x.gt(HUGE)?;
    let log = is_huge.choose(x, less_one)?.log1p()?;
    is_huge.choose(log.add(LN_2)?, &log)
}

fn atanh(x: &Tensor) -> Result<Tensor> {
    let magnitude = x.abs()?;
    magnitude.mul(2)?.div(Tensor::from(1).sub(&magnitude)?)?.log1p()?.mul(0.5)?.signed_as(x)
}

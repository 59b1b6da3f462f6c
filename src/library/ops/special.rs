//! The relatives of the error function and of the gamma function.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use cranegrad_ir::DType;

use super::formula::Formula;
use crate::error::Result;
use crate::tensor::Tensor;

/// Chebyshev fits of `erfc(x) exp(x²) (1 + 2x)` in `(x - 4) / (x + 4)`, from 0 to where `erfc` underflows.
const SCALED_ERFC_F32: &[f64] = &[
    1.23299513,
    -0.139620936,
    0.0153775926,
    0.068088399,
    -0.10100143,
    0.0938634879,
    -0.0665093782,
    0.0363834737,
    -0.0162923571,
    0.0065980025,
    0.000742842785,
];
const SCALED_ERFC_F64: &[f64] = &[
    1.2329951186255526,
    -0.1396211168405629,
    0.01537965210262074,
    0.06809705425473732,
    -0.10103906603635213,
    0.09373283499679412,
    -0.06633036581152939,
    0.03716751556249286,
    -0.016197734059115006,
    0.005031969755895426,
    -0.00075777334141333,
    -0.00019925550755614952,
    0.000150622243948303,
    -2.4403169244974074e-05,
    -1.1224789135154701e-05,
    5.7178872846321855e-06,
    3.0135049944875397e-07,
    -8.351619688696847e-07,
    6.270727157198311e-08,
    1.1534943745754157e-07,
    -7.71541861441783e-09,
    -1.3670989863347383e-08,
    -1.8206098680308682e-09,
];

/// The Bernoulli numbers `B₂` to `B₁₄`. Their series are good to `f64` from [`ASYMPTOTIC`] on.
const BERNOULLI: [f64; 7] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0];
const ASYMPTOTIC: i32 = 10;

impl Tensor {
    /// `1 - erf(self)`, accurate where that is small.
    #[track_caller]
    pub fn erfc(&self) -> Result<Tensor> {
        Formula { name: "erfc", value: |[x]| erfc(x), slopes: [|[x], _| bell(x)?.neg()] }
            .apply([self])
    }

    /// The inverse of [`erf`](Tensor::erf).
    #[track_caller]
    pub fn erfinv(&self) -> Result<Tensor> {
        Formula {
            name: "erfinv",
            value: |[x]| erfinv(x),
            slopes: [|_, y| y.square()?.exp()?.div(FRAC_2_SQRT_PI)],
        }
        .apply([self])
    }

    /// The logarithm of the gamma function's magnitude. It is computed in `f64`.
    #[track_caller]
    pub fn lgamma(&self) -> Result<Tensor> {
        Formula { name: "lgamma", value: |[x]| in_f64(x, lgamma), slopes: [|[x], _| x.digamma()] }
            .apply([self])
    }

    /// The derivative of [`lgamma`](Tensor::lgamma). It is computed in `f64`.
    #[track_caller]
    pub fn digamma(&self) -> Result<Tensor> {
        Formula {
            name: "digamma",
            value: |[x]| in_f64(x, digamma),
            slopes: [|[x], _| in_f64(x, trigamma)],
        }
        .apply([self])
    }
}

/// The slope of `erf`.
fn bell(x: &Tensor) -> Result<Tensor> {
    x.square()?.neg()?.exp()?.mul(FRAC_2_SQRT_PI)
}

fn erfc(x: &Tensor) -> Result<Tensor> {
    let (fit, end) = if x.is_double() { (SCALED_ERFC_F64, 28) } else { (SCALED_ERFC_F32, 11) };
    let a = x.abs()?.minimum(end)?;
    let scaled =
        a.sub(4)?.div(a.add(4)?)?.polynomial(fit.iter().copied())?.div(a.mul(2)?.add(1)?)?;
    // The exponential would magnify the rounding of a square. That of so few bits is exact.
    let head = a.mul(64)?.floor()?.mul(1.0 / 64.0)?;
    let small = head.sub(&a)?.mul(head.add(&a)?)?.exp()?.mul(scaled)?;
    let tail = head.square()?.neg()?.exp()?.mul(small)?;
    x.lt(0)?.choose(Tensor::from(2).sub(&tail)?, x.eq(0)?.choose(1, &tail)?)
}

/// Winitzki's estimate, which is within 0.2%, and then Halley's method.
fn erfinv(x: &Tensor) -> Result<Tensor> {
    const SHAPE: f64 = 0.147;
    let a = x.abs()?;
    let (rest, is_small) = (Tensor::from(1).sub(&a)?, a.lt(0.5)?);
    let log = is_small.choose(a.square()?.neg()?.log1p()?, rest.mul(a.add(1)?)?.log()?)?;
    let (half, gap) = (log.mul(0.5)?.add(2.0 / (PI * SHAPE))?, log.div(-SHAPE)?);
    let mut root = gap.div(half.square()?.add(&gap)?.sqrt()?.add(half)?)?.sqrt()?;
    for _ in 0..if x.is_double() { 3 } else { 1 } {
        let excess = is_small.choose(root.erf()?.sub(&a)?, rest.sub(erfc(&root)?)?)?;
        root = root.sub(excess.div(bell(&root)?.add(root.mul(&excess)?)?)?)?;
    }
    a.eq(1)?.choose(f64::INFINITY, root)?.signed_as(x)
}

fn in_f64(x: &Tensor, function: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    function(&x.to(DType::F64)?)?.to(x.dtype())
}

/// A number that is not negative, and how to reach [`ASYMPTOTIC`] from it.
struct Shifted {
    is_small: Tensor,
    /// The number if it is small, and otherwise 1.
    small: Tensor,
    large: Tensor,
}

impl Shifted {
    fn of(x: &Tensor) -> Result<Shifted> {
        let is_small = x.lt(ASYMPTOTIC)?;
        Ok(Shifted {
            small: is_small.choose(x, 1)?,
            large: is_small.choose(x.add(ASYMPTOTIC)?, x)?,
            is_small,
        })
    }

    /// `next` of `first` and each number that the shift passes, or `first` if there is no shift.
    fn fold(&self, first: i32, next: fn(Tensor, Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let all = (0..ASYMPTOTIC)
            .try_fold(first.into(), |so_far, step| next(so_far, self.small.add(step)?))?;
        self.is_small.choose(all, first)
    }

    /// The sum over `n = 2, 4, ..` of `Bₙ / (divisor(n) largeⁿ⁻²)`.
    fn series(&self, divisor: fn(f64) -> f64) -> Result<Tensor> {
        let terms = BERNOULLI
            .iter()
            .enumerate()
            .map(|(at, number)| number / divisor(2.0 * at as f64 + 2.0));
        self.large.pow(-2)?.polynomial(terms)
    }
}

/// `π` times the distance from the nearest integer, which has the sine of `πx` but for its sign.
fn reduced_angle(x: &Tensor) -> Result<Tensor> {
    x.sub(x.round()?)?.mul(PI)
}

fn lgamma(x: &Tensor) -> Result<Tensor> {
    let magnitude = x.abs()?;
    let shifted = Shifted::of(&magnitude)?;
    let (z, product) = (&shifted.large, shifted.fold(1, |product, factor| product.mul(factor))?);
    let stirling = z.sub(0.5)?.mul(z.log()?.sub(1)?)?.add(0.5 * TAU.ln() - 0.5)?;
    let positive = stirling.sub(product.log()?)?.add(shifted.series(|n| n * (n - 1.0))?.div(z)?)?;
    let positive = magnitude.eq(1)?.logical_or(magnitude.eq(2)?)?.choose(0, positive)?;
    let sine = reduced_angle(x)?.sin()?.abs()?;
    let reflected =
        Tensor::from(PI.ln()).sub(sine.log()?)?.sub(magnitude.log()?)?.sub(&positive)?;
    x.isinf()?.choose(f64::INFINITY, x.lt(0)?.choose(reflected, positive)?)
}

fn digamma(x: &Tensor) -> Result<Tensor> {
    let is_negative = x.lt(0)?;
    let shifted = Shifted::of(&is_negative.choose(Tensor::from(1).sub(x)?, x)?)?;
    let (z, passed) = (&shifted.large, shifted.fold(0, |sum, z| sum.add(z.reciprocal()?))?);
    let positive = z.log()?.sub(shifted.series(|n| n)?.div(z)?.add(0.5)?.div(z)?)?.sub(passed)?;
    let angle = reduced_angle(x)?;
    let reflected =
        angle.eq(0)?.choose(f64::NAN, positive.sub(angle.cos()?.mul(PI)?.div(angle.sin()?)?)?)?;
    is_negative.choose(reflected, x.eq(0)?.choose(x.reciprocal()?.neg()?, positive)?)
}

/// Each branch is harmless where it is not taken, so that this can be differentiated in turn.
fn trigamma(x: &Tensor) -> Result<Tensor> {
    let is_negative = x.lt(0)?;
    let shifted = Shifted::of(&is_negative.choose(Tensor::from(1).sub(x)?, x)?)?;
    let (z, passed) = (&shifted.large, shifted.fold(0, |sum, z| sum.add(z.pow(-2)?))?);
    let positive =
        shifted.series(|_| 1.0)?.div(z)?.add(0.5)?.div(z)?.add(1)?.div(z)?.add(passed)?;
    let poles = reduced_angle(&is_negative.choose(x, 0.5)?)?.sin()?.pow(-2)?.mul(PI * PI)?;
    is_negative.choose(poles.sub(&positive)?, positive)
}

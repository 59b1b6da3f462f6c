//! Activation functions.
//!
//! Where one has two branches, the branch that is not taken gets a harmless argument: its zero
//! cotangent times an infinite slope would be NaN.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use super::broadcast::{agree, equal};
use super::promote::same_dtype;
use crate::error::{Result, ensure};
use crate::library::families::rules::impl_from_str;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

/// The formula of [`Tensor::gelu_with`]. It parses from `none` and `tanh`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GeluApproximation {
    /// `x Φ(x)`, where `Φ` is the distribution function of the standard normal.
    #[default]
    None,
    /// `x/2 (1 + tanh(√(2/π) (x + 0.044715 x³)))`.
    Tanh,
}

impl_from_str!(GeluApproximation, "the approximation must be `none` or `tanh`", {
    "none" => Self::None,
    "tanh" => Self::Tanh,
});

impl Tensor {
    /// `max(self, 0)`. A NaN stays NaN, and the gradient at 0 is 0.
    #[track_caller]
    pub fn relu(&self) -> Result<Tensor> {
        op("relu", [self], || self.ordered()?.le(0)?.choose(0, self))
    }

    /// `self`, limited to the range from 0 to 6. At both ends the gradient is 0.
    #[track_caller]
    pub fn relu6(&self) -> Result<Tensor> {
        op("relu6", [self], || self.ge(6)?.choose(6, self.relu()?))
    }

    /// `relu6(self + 3) / 6`.
    #[track_caller]
    pub fn hardsigmoid(&self) -> Result<Tensor> {
        op("hardsigmoid", [self], || {
            self.in_wide_float(|x| x.le(-3)?.choose(0, x.ge(3)?.choose(1, x.add(3)?.div(6)?)?))
        })
    }

    /// `self * hardsigmoid(self)`.
    #[track_caller]
    pub fn hardswish(&self) -> Result<Tensor> {
        op("hardswish", [self], || self.in_wide_float(|x| x.mul(x.hardsigmoid()?)))
    }

    /// `self` where it is positive, and `weight * self` elsewhere. `weight` has one element, or one for
    /// each position of dim 1.
    #[track_caller]
    pub fn prelu(&self, weight: &Tensor) -> Result<Tensor> {
        op("prelu", [self, weight], || {
            same_dtype(self, weight)?;
            ensure!(weight.rank() <= 1, Shape, "the weight must have rank 0 or 1");
            let slopes = match self.extents().get(1) {
                Some(channels) if !equal(&weight.ty().numel(), 1) => weight
                    .with_shape(std::slice::from_ref(channels), "the weight")?
                    .along(1, self.rank())?,
                _ => {
                    weight.flatten(0, -1)?.with_shape(&[1.into()], "the weight")?.without_axis(0)?
                }
            };
            self.in_wide_float(|x| {
                let is_linear = x.gt(0)?;
                is_linear.choose(x, is_linear.choose(0, x)?.mul(slopes.widened()?)?)
            })
        })
    }

    /// The first half of `dim`, times the sigmoid of the second.
    #[track_caller]
    pub fn glu(&self, dim: i64) -> Result<Tensor> {
        op("glu", [self], || {
            let (axis, len) = self.locate(dim)?;
            let half = len.floor_div(2);
            ensure!(agree(&len, &half * 2)?, Shape, "dim {dim} has the odd size {len}");
            self.in_wide_float(|x| {
                x.span(axis, 0, &half)?.mul(x.span(axis, &half, &half)?.sigmoid()?)
            })
        })
    }

    /// The [`elu`](Tensor::elu) that is scaled to keep a mean of 0 and a variance of 1.
    #[track_caller]
    pub fn selu(&self) -> Result<Tensor> {
        const ALPHA: f64 = 1.673_263_242_354_377_2;
        const SCALE: f64 = 1.050_700_987_355_480_5;
        op("selu", [self], || self.in_wide_float(|x| x.elu(ALPHA)?.mul(SCALE)))
    }

    /// `log(sigmoid(self))`, without underflow.
    #[track_caller]
    pub fn logsigmoid(&self) -> Result<Tensor> {
        op("logsigmoid", [self], || {
            // The usual `min` and `abs` would give wrong derivatives at 0.
            self.in_wide_float(|x| {
                let is_negative = x.lt(0)?;
                let tail = is_negative.choose(x, x.neg()?)?.exp()?.log1p()?;
                is_negative.choose(x, 0)?.sub(tail)
            })
        })
    }

    /// `self * tanh(softplus(self))`.
    #[track_caller]
    pub fn mish(&self) -> Result<Tensor> {
        op("mish", [self], || self.in_wide_float(|x| x.mul(x.softplus(1.0, 40.0)?.tanh()?)))
    }

    /// `self` where it is positive, and `negative_slope * self` elsewhere.
    #[track_caller]
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Tensor> {
        op("leaky_relu", [self], || {
            self.in_wide_float(|x| x.gt(0)?.choose(x, x.mul(negative_slope)?))
        })
    }

    /// `self` where it is positive, and `alpha * (exp(self) - 1)` elsewhere.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Result<Tensor> {
        op("elu", [self], || {
            self.in_wide_float(|x| {
                let is_linear = x.gt(0)?;
                is_linear.choose(x, is_linear.choose(0, x)?.expm1()?.mul(alpha)?)
            })
        })
    }

    /// `log(1 + exp(beta * self)) / beta`, or `self` where `beta * self` exceeds `threshold`.
    #[track_caller]
    pub fn softplus(&self, beta: f64, threshold: f64) -> Result<Tensor> {
        op("softplus", [self], || {
            self.in_wide_float(|x| {
                let scaled = x.mul(beta)?;
                let is_linear = scaled.gt(threshold)?;
                is_linear.choose(x, is_linear.choose(0, scaled)?.exp()?.log1p()?.div(beta)?)
            })
        })
    }

    /// `self * sigmoid(self)`.
    #[track_caller]
    pub fn silu(&self) -> Result<Tensor> {
        op("silu", [self], || self.in_wide_float(|x| x.mul(x.sigmoid()?)))
    }

    /// The Gaussian error linear unit, by its exact formula.
    #[track_caller]
    pub fn gelu(&self) -> Result<Tensor> {
        self.gelu_with(GeluApproximation::None)
    }

    /// [`gelu`](Tensor::gelu), by the given formula.
    #[track_caller]
    pub fn gelu_with(&self, approximation: GeluApproximation) -> Result<Tensor> {
        // `(1 + tanh(z)) / 2` is `sigmoid(2z)`, which is cheaper and does not cancel.
        const LINEAR: f64 = SQRT_2 * FRAC_2_SQRT_PI;
        const CUBIC: f64 = LINEAR * 0.044715;
        let gate = |x: &Tensor| match approximation {
            GeluApproximation::None => x.mul(FRAC_1_SQRT_2)?.erf()?.add(1)?.mul(0.5),
            GeluApproximation::Tanh => x.mul(x.square()?.mul(CUBIC)?.add(LINEAR)?)?.sigmoid(),
        };
        op("gelu", [self], || self.in_wide_float(|x| x.mul(gate(x)?)))
    }
}

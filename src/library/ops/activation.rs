//! Activation functions.
//!
//! Where one has two branches, the branch that is not taken gets a harmless argument: its zero
//! cotangent times an infinite slope would be NaN.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use crate::error::Result;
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
    pub fn relu(&self) -> Result<Tensor> {
        op("relu", [self], || self.ordered()?.le(0)?.choose(0, self))
    }

    /// `self` where it is positive, and `negative_slope * self` elsewhere.
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Tensor> {
        op("leaky_relu", [self], || {
            self.in_wide_float(|x| x.gt(0)?.choose(x, x.mul(negative_slope)?))
        })
    }

    /// `self` where it is positive, and `alpha * (exp(self) - 1)` elsewhere.
    pub fn elu(&self, alpha: f64) -> Result<Tensor> {
        op("elu", [self], || {
            self.in_wide_float(|x| {
                let is_linear = x.gt(0)?;
                is_linear.choose(x, is_linear.choose(0, x)?.expm1()?.mul(alpha)?)
            })
        })
    }

    /// `log(1 + exp(beta * self)) / beta`, or `self` where `beta * self` exceeds `threshold`.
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
    pub fn silu(&self) -> Result<Tensor> {
        op("silu", [self], || self.in_wide_float(|x| x.mul(x.sigmoid()?)))
    }

    /// The Gaussian error linear unit, by its exact formula.
    pub fn gelu(&self) -> Result<Tensor> {
        self.gelu_with(GeluApproximation::None)
    }

    /// [`gelu`](Tensor::gelu), by the given formula.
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

//! A layer that owns its codes.

use cranegrad::custom::named;
use cranegrad::{Result, Tensor, Tree};

use super::Route;
use super::matmul::NAME;
use super::packing::Packing;
use super::weight::Weight;

/// The operands of [`linear`](super::linear), with the codes in the order that is quickest to walk.
///
/// The layer holds its codes only in that private order. So they take no more memory, save for
/// padding, and there is no second copy to fall out of date.
#[derive(Clone, Debug, Tree)]
pub struct Linear {
    packed_codes: Tensor,
    packing: Packing,
    /// Of the shape `[K, 2^b, go, gi]`.
    pub codebooks: Tensor,
    /// Of the shape `[out / go, 1, 1, 1]`.
    pub scales: Tensor,
    /// Of the shape `[out]`.
    pub bias: Option<Tensor>,
    /// At first [`Route::Auto`].
    pub route: Route,
}

impl Linear {
    /// A layer with a copy of `codes`, and with the other tensors themselves.
    pub fn new(
        codes: &Tensor,
        codebooks: &Tensor,
        scales: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Linear> {
        named(NAME, [codes, codebooks, scales].into_iter().chain(bias), || {
            Weight::new(codes, None, codebooks, scales)?.check_bias(bias)?;
            let (packing, packed_codes) = Packing::pack(codes)?;
            let (codebooks, scales, bias) = (codebooks.clone(), scales.clone(), bias.cloned());
            Ok(Linear { packed_codes, packing, codebooks, scales, bias, route: Route::Auto })
        })
    }

    /// Maps `[..., in]` to `[..., out]`.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let Linear { packed_codes, packing, codebooks, scales, bias, route } = self;
        named(NAME, [input, packed_codes, codebooks, scales].into_iter().chain(bias), || {
            let weight = Weight::new(packed_codes, Some(*packing), codebooks, scales)?;
            weight.apply(input, bias.as_ref(), *route)
        })
    }

    /// The codes, as they were given. A write to the result does not reach the layer.
    pub fn codes(&self) -> Result<Tensor> {
        named(NAME, [&self.packed_codes], || {
            self.packing.shape_of(&self.packed_codes)?;
            Packing::undo(Some(self.packing), &self.packed_codes)?.copied()
        })
    }
}

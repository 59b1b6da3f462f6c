//! Padding with a tensor's own elements.

use cranegrad_ir::Size as Extent;

use super::create::shape_of;
use super::dims::within;
use crate::error::{Result, ensure};
use crate::library::families::rules::impl_from_str;
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, op};

/// What [`Tensor::pad_with`] puts beyond an edge. It parses from `reflect`, `replicate` and `circular`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// The mirror image, without the edge itself.
    Reflect,
    /// The edge, again and again.
    Replicate,
    /// What lies at the other end.
    Circular,
}

impl_from_str!(PadMode, "the mode must be `reflect`, `replicate` or `circular`", {
    "reflect" => Self::Reflect,
    "replicate" => Self::Replicate,
    "circular" => Self::Circular,
});

impl Tensor {
    /// [`pad`](Tensor::pad), with this tensor's own elements in place of a constant.
    ///
    /// ```
    /// use cranegrad::{PadMode, Tensor};
    ///
    /// assert_eq!(Tensor::arange(3)?.pad_with([2, 1], PadMode::Reflect)?.to_vec::<i64>()?, [2, 1, 0, 1, 2, 1]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn pad_with(
        &self,
        pad: impl IntoIterator<Item = impl Into<Size>>,
        mode: PadMode,
    ) -> Result<Tensor> {
        let pad = shape_of(pad);
        op("pad", [self], || {
            self.padded_by(&pad?, |x, axis, amounts| {
                let signed = |pick: fn(&Extent) -> Extent| amounts.each_ref().map(pick);
                let (added, cropped) =
                    (signed(|own| own.at_least(0)), signed(|own| own.at_most(0)));
                let crop = |x: &Tensor| x.cropped(axis, &cropped);
                // As in PyTorch, only a circle is made of what is left after cropping.
                match mode {
                    PadMode::Circular => crop(x)?.surrounded(axis, &added, mode),
                    _ => crop(&x.surrounded(axis, &added, mode)?),
                }
            })
        })
    }

    /// Without the `amounts` before and after `axis`, which are not positive.
    fn cropped(&self, axis: usize, amounts: &[Extent; 2]) -> Result<Tensor> {
        let len = &self.extents()[axis] + &amounts[0] + &amounts[1];
        ensure!(within(0, &len)?, Shape, "{amounts:?} crop more than dim {axis} holds");
        self.span(axis, -&amounts[0], len)
    }

    fn surrounded(&self, axis: usize, amounts: &[Extent; 2], mode: PadMode) -> Result<Tensor> {
        let (len, dim) = (&self.extents()[axis], axis as i64);
        let margin = |amount: &Extent, is_after: bool| {
            let needed = match mode {
                PadMode::Reflect => amount + 1,
                PadMode::Replicate => 1.into(),
                PadMode::Circular => amount.clone(),
            };
            ensure!(
                within(&needed, len)?,
                Shape,
                "to pad by {amount}, dim {axis} needs the size {needed}"
            );
            let start = |at_front: Extent, at_end: Extent| if is_after { at_end } else { at_front };
            match mode {
                PadMode::Reflect => {
                    self.span(axis, start(1.into(), len - needed), amount)?.flip(&[dim])
                }
                PadMode::Replicate => self
                    .span(axis, start(0.into(), len - 1), 1)?
                    .broadcast_to(&self.ty().with_size(axis, amount).shape),
                PadMode::Circular => self.span(axis, start(len - amount, 0.into()), amount),
            }
        };
        let [before, after] = [false, true].map(|is_after| {
            let amount = &amounts[usize::from(is_after)];
            (*amount != 0).then(|| margin(amount, is_after)).transpose()
        });
        Tensor::cat([before?, Some(self.clone()), after?].into_iter().flatten(), dim)
    }
}

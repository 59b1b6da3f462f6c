//! Putting tensors end to end.

use cranegrad_ir::{Op, Size as Extent};

use super::broadcast::equal;
use super::create::shape_of;
use super::dims::{as_size, within};
use super::promote::result_dtype;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, apply, op};

impl Tensor {
    /// Joins `tensors` along `dim`, in their common dtype. Their other dims must agree, except that
    /// an empty vector is skipped whatever the shape of the rest.
    #[track_caller]
    pub fn cat(tensors: impl IntoIterator<Item = impl Into<Tensor>>, dim: i64) -> Result<Tensor> {
        let tensors: Vec<Tensor> = tensors.into_iter().map(Into::into).collect();
        op("cat", &tensors, || {
            ensure!(!tensors.is_empty(), Argument, "there are no tensors to join");
            let dtype = result_dtype(&tensors.iter().collect::<Vec<_>>())?;
            let has_matrix = tensors.iter().any(|x| x.rank() > 1);
            let is_void = |x: &Tensor| matches!(x.extents(), [len] if *len == 0);
            let dim = if tensors.iter().all(is_void) { 0 } else { dim };
            // Among vectors none is skipped, so that deferred work has one structure for all lengths.
            let is_skipped =
                |x: &Tensor| has_matrix && matches!(x.extents(), [len] if equal(len, 0));
            let first = tensors.iter().find(|x| !is_skipped(x)).expect("a matrix is not skipped");
            let (axis, _) = first.locate(dim)?;
            let conform = |piece: &Tensor| {
                if is_skipped(piece) {
                    // A skipped piece stays an operand, so that it gets its empty gradient.
                    return piece.to(dtype)?.reshape_to(&first.ty().with_size(axis, 0).shape);
                }
                ensure!(piece.rank() == first.rank(), Shape, "the ranks differ");
                let expected = first.ty().with_size(axis, &piece.extents()[axis]);
                piece.to(dtype)?.with_shape(&expected.shape, "a piece")
            };
            let pieces = tensors.iter().map(conform).collect::<Result<Vec<_>>>()?;
            apply(Op::Concat(axis), &pieces.iter().collect::<Vec<_>>())
        })
    }

    /// Joins `tensors`, which have one shape, along a new dim, which is `dim` of the result.
    #[track_caller]
    pub fn stack(tensors: impl IntoIterator<Item = impl Into<Tensor>>, dim: i64) -> Result<Tensor> {
        let tensors: Vec<Tensor> = tensors.into_iter().map(Into::into).collect();
        op("stack", &tensors, || {
            let layer = |x: &Tensor| x.with_shape(tensors[0].extents(), "a piece")?.unsqueeze(dim);
            Tensor::cat(tensors.iter().map(layer).collect::<Result<Vec<_>>>()?, dim)
        })
    }

    /// Surrounds this tensor with `value`. `pad` holds the amounts before and after the last dim,
    /// then those of the dim before it, and so on. A negative amount crops.
    #[track_caller]
    pub fn pad(
        &self,
        pad: impl IntoIterator<Item = impl Into<Size>>,
        value: impl Into<Tensor>,
    ) -> Result<Tensor> {
        let (pad, value) = (shape_of(pad), value.into());
        op("pad", [self, &value], || {
            self.padded_by(&pad?, |x, axis, amounts| x.pad_axis(axis, amounts, &value))
        })
    }

    /// Has `pad_axis` pad each axis by its two amounts in `pad`.
    pub(super) fn padded_by(
        &self,
        pad: &[Extent],
        pad_axis: impl Fn(&Tensor, usize, &[Extent; 2]) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (pairs, odd) = pad.as_chunks();
        let fits = odd.is_empty() && pairs.len() <= self.rank();
        ensure!(fits, Argument, "{pad:?} must hold two amounts for each padded dim");
        (0..self.rank())
            .rev()
            .zip(pairs)
            .try_fold(self.clone(), |x, (axis, pair)| pad_axis(&x, axis, pair))
    }

    /// Moves the elements `shifts[i]` positions along `dims[i]`. Those that pass the end come back
    /// at the start. With no `dims`, one shift rolls the flattened tensor.
    #[track_caller]
    pub fn roll(&self, shifts: &[i64], dims: &[i64]) -> Result<Tensor> {
        op("roll", [self], || {
            if let ([_], []) = (shifts, dims) {
                return self.flatten(0, -1)?.roll(shifts, &[0])?.reshape_to(self.extents());
            }
            let are_paired = shifts.len() == dims.len() && !dims.is_empty();
            ensure!(are_paired, Argument, "the shifts {shifts:?} do not fit the dims {dims:?}");
            shifts.iter().zip(dims).try_fold(self.clone(), |x, (&shift, &dim)| {
                let (axis, size) = x.locate(dim)?;
                let wrapped = modulo(shift, size.at_least(1));
                let cut = &size - &wrapped;
                Tensor::cat([x.span(axis, &cut, wrapped)?, x.span(axis, 0, cut)?], dim)
            })
        })
    }

    /// This tensor, with `value` appended along `axis` to reach the size `len`.
    pub(super) fn extended(
        &self,
        axis: usize,
        len: &Extent,
        value: impl Into<Tensor>,
    ) -> Result<Tensor> {
        self.pad_axis(axis, &[0.into(), len - &self.extents()[axis]], &value.into())
    }

    pub(super) fn pad_axis(
        &self,
        axis: usize,
        amounts: &[Extent; 2],
        value: &Tensor,
    ) -> Result<Tensor> {
        // An amount that data decides must add.
        let margin = |amount: &Extent| {
            within(0, amount).map(|adds| match adds {
                true => Margin { added: amount.clone(), cropped: 0.into() },
                false => Margin { added: 0.into(), cropped: -amount },
            })
        };
        let (before, after) = (margin(&amounts[0])?, margin(&amounts[1])?);
        let len = &self.extents()[axis] - &before.cropped - &after.cropped;
        ensure!(within(0, &len)?, Shape, "{amounts:?} crop more than dim {axis} holds");
        let filling = |margin: &Margin| {
            let shape = self.ty().with_size(axis, &margin.added).shape;
            let filling = || Tensor::full(shape.iter().map(as_size), value, self.dtype());
            (margin.added != 0).then(filling).transpose()
        };
        let kept = self.span(axis, &before.cropped, len)?;
        let pieces = [filling(&before)?, Some(kept), filling(&after)?];
        Tensor::cat(pieces.into_iter().flatten(), axis as i64)
    }
}

/// What padding does to one end of a dim. One of the two is 0.
struct Margin {
    added: Extent,
    cropped: Extent,
}

/// The remainder in `0..divisor`.
fn modulo(value: i64, divisor: Extent) -> Extent {
    match divisor.as_const() {
        Some(divisor) => value.rem_euclid(divisor).into(),
        None => Extent::from(value) - Extent::from(value).floor_div(&divisor) * divisor,
    }
}

//! Images at other sizes. Each dim is resampled on its own, as a weighted sum of a few positions.

use cranegrad_ir::{DType, Size as Extent};

use super::broadcast::equal;
use super::create::shape_of;
use super::dims::{are_filled, as_size};
use crate::error::{Result, ensure};
use crate::library::families::rules::impl_from_str;
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, op};

/// The free parameter of cubic convolution, as PyTorch and OpenCV set it.
const SHARPNESS: f64 = -0.75;

/// How values between pixels are found. It parses from `nearest`, from `linear`, `bilinear` and `trilinear`,
/// and from `bicubic`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// From one pixel.
    Nearest,
    /// From two pixels along each dim.
    Linear,
    /// From four pixels along each dim.
    Cubic,
}

impl_from_str!(Interpolation, "the mode must be `nearest`, `linear`, `bilinear`, `trilinear` or `bicubic`", {
    "nearest" => Self::Nearest,
    "linear" => Self::Linear,
    "bilinear" => Self::Linear,
    "trilinear" => Self::Linear,
    "bicubic" => Self::Cubic,
});

impl Tensor {
    /// `[batch, channels, ..]`, with the dims after the channels resampled to `size`. With `align_corners`, the
    /// centres of the corner pixels keep their places, and otherwise their outer edges do.
    ///
    /// ```
    /// use cranegrad::{Interpolation, Tensor};
    ///
    /// let x = Tensor::from_slice(&[0.0_f32, 4.0], [1, 1, 2])?;
    /// assert_eq!(x.interpolate([4], Interpolation::Linear, false)?.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn interpolate(
        &self,
        size: impl IntoIterator<Item = impl Into<Size>>,
        mode: Interpolation,
        align_corners: bool,
    ) -> Result<Tensor> {
        let size = shape_of(size);
        op("interpolate", [self], || {
            let size = size?;
            let fits = !size.is_empty() && self.rank() == size.len() + 2;
            ensure!(
                fits,
                Shape,
                "{size:?} must have a size for each dim after the batch and the channels"
            );
            let is_filled = are_filled(self.extents()[2..].iter().chain(&size))?;
            ensure!(is_filled, Shape, "a spatial dim is empty, or would be at {size:?}");
            if mode == Interpolation::Nearest {
                ensure!(!align_corners, Argument, "the nearest pixel has no corners to align");
                return self.each_dim(&size, Tensor::nearest);
            }
            self.in_wide_float(|x| {
                x.each_dim(&size, |x, axis, len| x.blended(axis, len, mode, align_corners))
            })
        })
    }

    /// The means of `[batch, channels, height, width]` over a grid of `output_size` cells. A pixel that a border
    /// cuts counts in both cells. The batch dim may be left out.
    #[track_caller]
    pub fn adaptive_avg_pool2d(&self, output_size: [impl Into<Size>; 2]) -> Result<Tensor> {
        let size = shape_of(output_size);
        op("adaptive_avg_pool2d", [self], || {
            let size = size?;
            ensure!(matches!(self.rank(), 3 | 4), Shape, "the input must have rank 3 or 4");
            let is_filled = are_filled(&self.extents()[self.rank() - 2..])?;
            ensure!(is_filled, Shape, "a spatial dim is empty");
            self.in_wide_float(|x| x.each_dim(&size, Tensor::cell_means))
        })
    }

    /// Has `resize` bring each of the last dims to its entry of `size`.
    ///
    /// Picking along the last dim is slowest, as it moves single elements. So that comes when there are
    /// fewest: first if the other dims grow, and otherwise last.
    fn each_dim(
        &self,
        size: &[Extent],
        resize: impl Fn(&Tensor, usize, &Extent) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let mut dims: Vec<_> = (self.rank() - size.len()..).zip(size).collect();
        if dims[0].1.nominal() > self.extents()[dims[0].0].nominal() {
            dims.reverse();
        }
        dims.into_iter().try_fold(self.clone(), |x, (axis, len)| resize(&x, axis, len))
    }

    fn nearest(&self, axis: usize, len: &Extent) -> Result<Tensor> {
        let own = &self.extents()[axis];
        if let Some(times) =
            len.exact_div(own).filter(|times| times.as_const().is_some_and(|n| n.count_ones() == 1))
        {
            return self
                .copies(axis + 1, &times)?
                .reshape_to(&self.ty().with_size(axis, len).shape);
        }
        // Which pixel is nearest depends on rounding, so this is in `f32` as in PyTorch.
        let scale = number(own)?.to(DType::F32)?.div(number(len)?.to(DType::F32)?)?;
        self.at_clamped(
            axis,
            &Tensor::arange(as_size(len))?.to(DType::F32)?.mul(scale)?.to(DType::I64)?,
        )
    }

    fn blended(
        &self,
        axis: usize,
        len: &Extent,
        mode: Interpolation,
        align_corners: bool,
    ) -> Result<Tensor> {
        let (from, to) = (number(&self.extents()[axis])?, number(len)?);
        let outputs = Tensor::arange(as_size(len))?.to(DType::F64)?;
        let mut places = match align_corners {
            true => outputs.mul(from.sub(1)?.div(to.sub(1)?.maximum(1)?)?)?,
            false => outputs.add(0.5)?.mul(from.div(to)?)?.sub(0.5)?,
        };
        if mode == Interpolation::Linear {
            places = places.maximum(0)?;
        }
        let (left, past) = (places.floor()?.to(DType::I64)?, places.sub(places.floor()?)?);
        let tap = |offset: i32| {
            let distance = past.sub(offset)?.abs()?;
            let weight = match (mode, offset) {
                (Interpolation::Linear, _) => Tensor::from(1).sub(distance)?,
                (_, 0 | 1) => distance
                    .polynomial([1.0, 0.0, -SHARPNESS - 3.0, SHARPNESS + 2.0].into_iter())?,
                _ => distance.polynomial([-4.0, 8.0, -5.0, 1.0].into_iter())?.mul(SHARPNESS)?,
            };
            self.at_clamped(axis, &left.add(offset)?)?
                .mul(weight.to(self.dtype())?.along(axis, self.rank())?)
        };
        let (first, last) = if mode == Interpolation::Linear { (0, 1) } else { (-1, 2) };
        (first + 1..=last).try_fold(tap(first)?, |sum, offset| sum.add(tap(offset)?))
    }

    fn cell_means(&self, axis: usize, len: &Extent) -> Result<Tensor> {
        let (own, cells) = (&self.extents()[axis], len.at_least(1));
        let split = |x: &Tensor, taps: &Extent| {
            let mut shape = self.ty().with_size(axis, len).shape;
            shape.insert(axis + 1, taps.clone());
            x.reshape_to(&shape)
        };
        let (each, dim) = (own.floor_div(&cells), [axis as i64 + 1]);
        if equal(own, len * &each) {
            return split(self, &each)?.mean(&dim, false);
        }
        let (from, to, taps) = (number(own)?, number(&cells)?, each + 2);
        let edges = Tensor::arange(as_size(len))?.with_new_axis(1)?.mul(&from)?;
        let (starts, ends) =
            (edges.floor_divide(&to)?, edges.add(from)?.sub(1)?.floor_divide(&to)?.add(1)?);
        let positions = starts.add(Tensor::arange(as_size(&taps))?)?;
        let lined_up = |x: Tensor| {
            x.reshape_to(&[x.extents(), &vec![1.into(); self.rank() - axis - 1]].concat())
        };
        let windows = split(&self.at_clamped(axis, &positions.flatten(0, 1)?)?, &taps)?;
        let sums = lined_up(positions.lt(&ends)?)?.choose(windows, 0)?.sum(&dim, false)?;
        sums.div(ends.sub(starts)?.along(axis, self.rank())?)
    }

    /// The `positions` of `axis`, each moved into range.
    fn at_clamped(&self, axis: usize, positions: &Tensor) -> Result<Tensor> {
        self.index_select(
            axis as i64,
            &positions.minimum(number(&(&self.extents()[axis] - 1))?)?.maximum(0)?,
        )
    }
}

fn number(size: &Extent) -> Result<Tensor> {
    as_size(size).to_tensor()
}

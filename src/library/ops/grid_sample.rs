//! Reading an image at places that a tensor gives.

use cranegrad_ir::DType;

use super::Interpolation;
use super::dims::are_filled;
use super::promote::same_dtype;
use crate::error::{Result, ensure, error};
use crate::library::families::rules::impl_from_str;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

/// What [`Tensor::grid_sample`] finds outside an image. It parses from `zeros`, `border` and `reflection`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    Zeros,
    /// The nearest pixel of the border.
    Border,
    /// The mirror image.
    Reflection,
}

impl_from_str!(GridPadding, "the padding must be `zeros`, `border` or `reflection`", {
    "zeros" => Self::Zeros,
    "border" => Self::Border,
    "reflection" => Self::Reflection,
});

impl Tensor {
    /// The values of `[batch, channels, height, width]` at the places in `grid`, `[batch, rows, columns, 2]`.
    ///
    /// A place is `(x, y)`, from -1 to 1 across the image: between the centres of the corner pixels with
    /// `align_corners`, and otherwise between their outer edges. `mode` is nearest or linear.
    #[track_caller]
    pub fn grid_sample(
        &self,
        grid: &Tensor,
        mode: Interpolation,
        padding: GridPadding,
        align_corners: bool,
    ) -> Result<Tensor> {
        op("grid_sample", [self, grid], || {
            same_dtype(self, grid)?;
            let ([batch, channels, height, width], [_, rows, columns, _]) =
                (self.extents(), grid.extents())
            else {
                return Err(error!(Shape, "the input and the grid must have rank 4"));
            };
            ensure!(mode != Interpolation::Cubic, Argument, "cubic sampling is not supported");
            ensure!(are_filled([height, width])?, Shape, "a spatial dim is empty");
            let grid = grid.with_shape(
                &[batch.clone(), rows.clone(), columns.clone(), 2.into()],
                "the grid",
            )?;
            self.in_wide_float(|image| {
                let places = grid.widened()?.flatten(1, 2)?;
                let taps = |coordinate: i64, dim: i64| {
                    let side = Side { len: image.count(&[dim])?.to(image.dtype())?, align_corners };
                    side.taps(&side.place(&places.narrow(2, coordinate, 1)?, padding)?, mode)
                };
                let (across, down) = (taps(0, 3)?, taps(1, 2)?);
                // With the channels last, a tap reads a whole row, and its gradient adds to one.
                let pixels = image.flatten(2, 3)?.transpose(1, 2)?;
                let corners = || down.iter().flat_map(|y| across.iter().map(move |x| (y, x)));
                let joined = |part: &dyn Fn(&Tap, &Tap) -> Result<Tensor>| {
                    Tensor::cat(corners().map(|(y, x)| part(y, x)).collect::<Result<Vec<_>>>()?, 2)?
                        .unsqueeze(3)
                };
                let position =
                    joined(&|y, x| y.position.mul(image.count(&[3])?)?.add(&x.position))?
                        .flatten(1, 2)?;
                let read = pixels.gather(
                    1,
                    &position.broadcast_to(&position.ty().with_size(2, channels).shape)?,
                )?;
                let weight = joined(&|y, x| y.weight.mul(&x.weight))?;
                let read = read.reshape_to(&weight.ty().with_size(3, channels).shape)?;
                let inside =
                    joined(&|y, x| y.is_inside.logical_and(&x.is_inside))?.choose(read, 0)?;
                let sum = inside.mul(weight)?.sum(&[2], false)?;
                sum.transpose(1, 2)?.reshape_to(&[
                    batch.clone(),
                    channels.clone(),
                    rows.clone(),
                    columns.clone(),
                ])
            })
        })
    }
}

/// One dim of an image.
struct Side {
    len: Tensor,
    align_corners: bool,
}

/// A pixel along one side, for each place.
struct Tap {
    /// It is 0 for a pixel that is outside.
    position: Tensor,
    is_inside: Tensor,
    weight: Tensor,
}

impl Side {
    /// A coordinate of the grid, in pixels from the centre of the first.
    fn place(&self, coordinate: &Tensor, padding: GridPadding) -> Result<Tensor> {
        let last = self.len.sub(1)?;
        let (start, span) = if self.align_corners { (0.0, &last) } else { (-0.5, &self.len) };
        let mut across = coordinate.add(1)?.mul(0.5)?;
        if padding == GridPadding::Reflection {
            let folded = across.abs()?.fmod(2)?;
            across = folded.ge(1)?.choose(Tensor::from(2).sub(&folded)?, &folded)?;
        }
        let place = across.mul(span)?.add(start)?;
        match padding {
            GridPadding::Zeros => Ok(place),
            _ => place.le(0)?.choose(0, place.ge(&last)?.choose(&last, &place)?),
        }
    }

    fn taps(&self, place: &Tensor, mode: Interpolation) -> Result<Vec<Tap>> {
        let tap = |pixel: Tensor, weight: Tensor| {
            let is_inside = pixel.ge(0)?.logical_and(pixel.lt(&self.len)?)?;
            Ok(Tap { position: is_inside.choose(pixel, 0)?.to(DType::I64)?, is_inside, weight })
        };
        if mode == Interpolation::Nearest {
            return Ok(vec![tap(place.round()?, place.full_like(1)?.flat_in(place)?)?]);
        }
        let left = place.floor()?;
        let past = place.sub(&left)?;
        Ok(vec![tap(left.clone(), Tensor::from(1).sub(&past)?)?, tap(left.add(1)?, past)?])
    }
}

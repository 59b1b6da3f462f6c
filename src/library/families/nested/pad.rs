//! From packed components to one dense tensor.

use cranegrad::custom::{Context, CustomOp, named};
use cranegrad::{Result, Size, Tensor};

use super::{Nested, require, scalar, shown};

impl Nested {
    /// The dense tensor `[count, largest sizes..]` that has each component in the leading corner of
    /// its position, and elsewhere the scalar `padding`, which gets no gradient.
    pub fn to_padded(&self, padding: impl Into<Tensor>) -> Result<Tensor> {
        let largest = (0..self.rank() - 1).map(|axis| largest(&self.shapes, axis));
        self.to_padded_with(padding, [self.shapes.len().into()].into_iter().chain(largest))
    }

    /// [`to_padded`](Nested::to_padded) in the shape `output_size`, which must start with the
    /// number of components, and may cut none of them.
    pub fn to_padded_with(
        &self,
        padding: impl Into<Tensor>,
        output_size: impl IntoIterator<Item = impl Into<Size>>,
    ) -> Result<Tensor> {
        let padding = padding.into();
        let padded: Vec<Size> = output_size.into_iter().map(Into::into).collect();
        named(NAME, [&self.values, &padding], || {
            let padding = scalar(&padding, "the padding")?;
            let (count, rank) = (self.shapes.len(), self.rank());
            let fits = padded.len() == rank && padded[0] == count;
            require!(
                fits,
                Shape,
                "the output size {:?} must have {rank} dims and start with {count}",
                shown(&padded)
            );
            for (number, shape) in self.shapes.iter().enumerate() {
                let fits = shape.iter().zip(&padded[1..]).all(|(size, room)| size <= room);
                require!(
                    fits,
                    Shape,
                    "the output size {:?} would cut component {number}, which is {:?}",
                    shown(&padded),
                    shown(shape)
                );
            }
            let pad = Pad { shapes: self.shapes.clone(), padded };
            Ok(pad.call([&self.values()?, &padding])?.remove(0))
        })
    }
}

/// The largest size in `axis`. Halving the list keeps the expression shallow.
fn largest(shapes: &[Vec<Size>], axis: usize) -> Size {
    match shapes.split_at(shapes.len() / 2) {
        ([], only) => only[0][axis].clone(),
        (first, second) => largest(first, axis).max(largest(second, axis)),
    }
}

const NAME: &str = "to_padded";

/// Takes the values and the padding. Its backward is written out, since that of the writes would
/// clear each corner of the gradient in turn, on behalf of the padding.
struct Pad {
    shapes: Vec<Vec<Size>>,
    padded: Vec<Size>,
}

impl Pad {
    /// The part of `padded` that each component takes.
    fn corners(&self, padded: &Tensor) -> Result<Vec<Tensor>> {
        let corner = |(number, shape): (usize, &Vec<Size>)| {
            let position = padded.select(0, number)?;
            (0..).zip(shape).try_fold(position, |x, (dim, size)| x.narrow(dim, 0, size))
        };
        self.shapes.iter().enumerate().map(corner).collect()
    }
}

impl CustomOp for Pad {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let nested = Nested { values: inputs[0].clone(), shapes: self.shapes.clone() };
        let padded = Tensor::full(&self.padded, &inputs[1], nested.dtype())?;
        for (corner, component) in self.corners(&padded)?.iter().zip(nested.components()?) {
            corner.copy_(component)?;
        }
        Ok(vec![padded])
    }

    fn save(&self, _: &mut Context, _: &[Tensor], _: &[Tensor]) -> Result<()> {
        Ok(())
    }

    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(Tensor::cat_flat(self.corners(&grads[0])?)?), None])
    }

    fn name(&self) -> &str {
        NAME
    }
}

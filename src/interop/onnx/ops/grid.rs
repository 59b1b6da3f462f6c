//! Sampling at the places of a grid, and making such a grid.

use super::resize::Filter;
use super::{along, wide, widely};
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::{DType, GridPadding, Interpolation, Size, Tensor, sizes};

#[derive(Clone, Copy)]
struct Sampler {
    filter: Filter,
    padding: GridPadding,
    aligns_corners: bool,
}

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "GridSample" => {
            let (linear, cubic) = (Filter::Linear, Filter::Cubic(-0.75));
            let filters = [
                ("linear", linear),
                ("bilinear", linear),
                ("nearest", Filter::Nearest),
                ("cubic", cubic),
                ("bicubic", cubic),
            ];
            let paddings = [
                ("zeros", GridPadding::Zeros),
                ("border", GridPadding::Border),
                ("reflection", GridPadding::Reflection),
            ];
            let sampler = Sampler {
                filter: node.choice("mode", &filters),
                padding: node.choice("padding_mode", &paddings),
                aligns_corners: node.flag("align_corners", false),
            };
            Operation::single(2..=2, move |args| {
                widely(&args.tensor(0)?, |x| sampler.sample(x, &args.tensor(1)?.to(x.dtype())?))
            })
        }
        "AffineGrid" => {
            let aligns_corners = node.flag("align_corners", false);
            node.takes(Role::Setting, &[1]);
            Operation::single(2..=2, move |args| affine_grid(args, aligns_corners))
        }
        _ => return None,
    })
}

impl Sampler {
    fn sample(self, x: &Tensor, grid: &Tensor) -> Result<Tensor> {
        let fits = (3..=5).contains(&x.rank())
            && grid.rank() == x.rank()
            && grid.size(-1)? == x.rank() - 2;
        ensure!(fits, Shape, "the grid must have a coordinate for each of 1 to 3 spatial dims");
        let mode = if self.filter == Filter::Nearest {
            Interpolation::Nearest
        } else {
            Interpolation::Linear
        };
        if x.rank() == 4 && !matches!(self.filter, Filter::Cubic(_)) {
            return x.grid_sample(grid, mode, self.padding, self.aligns_corners);
        }
        // Each of these is `[batch, places, taps]`, and gains the taps of one dim after another.
        let (mut positions, mut weights) =
            (Tensor::zeros([1, 1, 1], DType::I64)?, Tensor::ones([1, 1, 1], x.dtype())?);
        for (dim, size) in x.sizes()[2..].iter().enumerate() {
            let coordinates = grid.select(-1, -1 - dim as i64)?.flatten(1, -1)?.unsqueeze(-1)?;
            let (own, shares) = self.taps(&coordinates, size)?;
            positions = positions
                .mul(size.to_tensor()?)?
                .unsqueeze(-1)?
                .add(own.unsqueeze(-2)?)?
                .flatten(2, 3)?;
            weights = weights.unsqueeze(-1)?.mul(shares.unsqueeze(-2)?)?.flatten(2, 3)?;
        }
        let taken = x.flatten(2, -1)?.take_along_dim(&positions.flatten(1, 2)?.unsqueeze(1)?, 2)?;
        let taken = taken.reshape([&x.sizes()[..2], &positions.sizes()[1..]].concat())?;
        let mixed = taken.mul(weights.unsqueeze(1)?)?.sum(&[-1], false)?;
        mixed.reshape([&x.sizes()[..2], &grid.sizes()[1..x.rank() - 1]].concat())
    }

    /// The positions in a dim of this `size` that each of `coordinates` mixes, and their weights.
    fn taps(self, coordinates: &Tensor, size: &Size) -> Result<(Tensor, Tensor)> {
        let last = (size - 1).to_tensor()?.to(coordinates.dtype())?;
        let margin = if self.aligns_corners { 0.0 } else { 0.5 };
        let span = last.add(2.0 * margin)?;
        let places = coordinates.add(1)?.mul(span.mul(0.5)?)?.sub(margin)?;
        let inside = |places: &Tensor| match self.padding {
            GridPadding::Reflection => {
                let folded = places.add(margin)?.remainder(span.mul(2)?.clamp_min(1)?)?;
                span.sub(folded.sub(&span)?.abs()?)?.sub(margin)?.clamp(0, &last)
            }
            _ => places.clamp(0, &last),
        };
        let (positions, mut weights) = match self.filter {
            Filter::Nearest if self.padding == GridPadding::Zeros => {
                (places.round()?, places.full_like(1)?)
            }
            Filter::Nearest => (inside(&places)?.round()?, places.full_like(1)?),
            filter => {
                let reach = filter.radius() as i64;
                let positions = places.floor()?.add(Tensor::arange(2 * reach)?.sub(reach - 1)?)?;
                (positions.clone(), filter.weights(&positions.sub(&places)?)?)
            }
        };
        if self.padding == GridPadding::Zeros {
            weights = weights.r#where(&positions.ge(0)?.logical_and(positions.le(&last)?)?, 0)?;
        }
        Ok((inside(&positions)?.nan_to_num(0.0, None, None)?.to(DType::I64)?, weights))
    }
}

fn affine_grid(args: &Args, aligns_corners: bool) -> Result<Tensor> {
    let (matrices, shape) = (args.tensor(0)?, args.sizes(1)?);
    ensure!(matches!(shape.len(), 4 | 5), Shape, "the size must be that of images or of volumes");
    let (image, dtype) = (&shape[2..], wide(&matrices)?.dtype());
    let mut coordinates = Vec::new();
    for (dim, size) in image.iter().enumerate().rev() {
        let centred = Tensor::arange(size)?.mul(2)?.sub((size - 1).to_tensor()?)?.to(dtype)?;
        let span = if aligns_corners { (size - 1).max(1) } else { size.clone() };
        coordinates.push(along(&centred.div(span.to_tensor()?)?, dim, image.len())?.expand(image)?);
    }
    coordinates.push(Tensor::ones(image, dtype)?);
    let points = Tensor::stack(coordinates, -1)?.flatten(0, -2)?;
    let moved = widely(&matrices, |matrices| points.matmul(&matrices.transpose(-2, -1)?))?;
    moved.reshape([&shape[..1], image, &sizes![image.len()]].concat())
}

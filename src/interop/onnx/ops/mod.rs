//! The operators. Each family's `define` reads a node's attributes, and gives what applies it.

mod activation;
mod arithmetic;
mod attention;
mod cast;
mod constant;
mod control;
mod convolution;
mod grid;
mod index;
mod loss;
mod norm;
mod pool;
mod product;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod shape;
mod slice;
mod window;

use super::attributes::NodeReader;
use super::graph::Operation;
use crate::error::{Result, ensure};
use crate::{Size, Tensor};

const FAMILIES: [fn(&mut NodeReader) -> Option<Operation>; 19] = [
    activation::define,
    arithmetic::define,
    attention::define,
    cast::define,
    constant::define,
    control::define,
    convolution::define,
    grid::define,
    index::define,
    loss::define,
    norm::define,
    pool::define,
    product::define,
    random::define,
    recurrent::define,
    reduce::define,
    resize::define,
    shape::define,
    slice::define,
];

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    FAMILIES.iter().find_map(|family| family(node))
}

pub(super) fn reads_only_shapes(op_type: &str) -> bool {
    matches!(op_type, "Shape" | "Size")
}

/// `dim` counted from the front, among so many.
fn axis(dim: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    ensure!((-count..count).contains(&dim), Index, "axis {dim} is out of range for rank {rank}");
    Ok(dim.rem_euclid(count) as usize)
}

/// The `given` axes counted from the front, or else the first `count` of so many.
fn axes(given: Option<&[i64]>, count: usize, rank: usize) -> Result<Vec<usize>> {
    let all = Vec::from_iter(0..count as i64);
    let axes =
        given.unwrap_or(&all).iter().map(|&dim| axis(dim, rank)).collect::<Result<Vec<_>>>()?;
    let repeats = (1..axes.len()).any(|at| axes[..at].contains(&axes[at]));
    ensure!(!repeats, Argument, "the axes {axes:?} repeat one");
    ensure!(axes.len() == count, Shape, "there are {} axes for {count} values", axes.len());
    Ok(axes)
}

/// The dims from `first` on.
fn dims_from(first: usize, x: &Tensor) -> Vec<i64> {
    (first as i64..x.rank() as i64).collect()
}

/// `function` of `x`, computed in at least `f32` and rounded once.
fn widely(x: &Tensor, function: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    function(&wide(x)?)?.to(x.dtype())
}

fn wide(x: &Tensor) -> Result<Tensor> {
    x.to(x.dtype().widened())
}

/// The elements of `vector` along `axis`, so that they broadcast to this `rank`.
fn along(vector: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    let size = |dim| if dim == axis { vector.numel() } else { Size::from(1) };
    ensure!(axis < rank, Shape, "the input has no dim {axis}");
    vector.reshape((0..rank).map(size))
}

/// `x`, with the dim `from` moved to the position `to`.
fn moved(x: &Tensor, from: usize, to: usize) -> Result<Tensor> {
    let mut order = dims_from(0, x);
    ensure!(from.max(to) < order.len(), Shape, "the input has no dim {}", from.max(to));
    let dim = order.remove(from);
    order.insert(to, dim);
    x.permute(&order)
}

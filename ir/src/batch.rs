//! Each primitive over a batch: the same work for each position of one more, leading, dim.

use crate::{Op, Shape, Size};

impl Op {
    /// The primitives that do this one's work, in turn, on operands that all have a leading dim of
    /// size `batch`. `first` is the shape of the first operand without it. A call, a `define` and a primitive
    /// with no operands are left as they are, which is right for a composite.
    pub fn batched(&self, batch: &Size, first: &[Size]) -> Vec<Op> {
        let prefixed =
            |shape: &[Size]| [batch].into_iter().chain(shape).cloned().collect::<Shape>();
        let shifted = |dims: &[usize]| dims.iter().map(|dim| dim + 1).collect::<Vec<_>>();
        vec![match self {
            Op::Broadcast(target) => {
                let mut aligned = prefixed(first);
                aligned.insert_many(1, std::iter::repeat_n(1.into(), target.len() - first.len()));
                return vec![Op::Reshape(aligned), Op::Broadcast(prefixed(target))];
            }
            Op::Reshape(shape) => Op::Reshape(prefixed(shape)),
            Op::Permute(order) => Op::Permute([0].into_iter().chain(shifted(order)).collect()),
            Op::Slice { dim, start, len, step } => {
                Op::Slice { dim: dim + 1, start: start.clone(), len: len.clone(), step: *step }
            }
            Op::Flip(dim) => Op::Flip(dim + 1),
            Op::Concat(dim) => Op::Concat(dim + 1),
            Op::Reduce(reduction, dims) => Op::Reduce(*reduction, shifted(dims).into()),
            Op::Cumsum(dim) => Op::Cumsum(dim + 1),
            Op::Argsort(dim) => Op::Argsort(dim + 1),
            Op::Gather(dim) => Op::Gather(dim + 1),
            Op::ScatterAdd(dim) => Op::ScatterAdd(dim + 1),
            Op::Scatter(op, dim) => Op::Scatter(*op, dim + 1),
            Op::Update(views) => {
                let mut shape = Shape::from(first);
                let view = |view: &Op| {
                    let result = view.view_shape(&shape);
                    view.batched(batch, &std::mem::replace(&mut shape, result))
                };
                Op::Update(views.iter().flat_map(view).collect())
            }
            Op::Const(..) | Op::Size(_) | Op::Iota(_) | Op::Define(_) | Op::Call(_) => self.clone(),
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select => self.clone(),
            Op::Convert(_) | Op::Copy | Op::Check(_) | Op::Detach | Op::Barrier => self.clone(),
            Op::PermuteBlocks(_) | Op::Matmul | Op::Write => self.clone(),
        }]
    }
}

//! Which update of an overwriting scatter stays.

use crate::{Builder, CompareOp, Op, Result, ScatterOp, Shape, Size, Value};

impl Builder {
    /// For each element of what `index` scatters into, which has the size `len` in `dim`: the position
    /// along `dim` of its last update, or -1.
    #[doc(hidden)]
    pub fn last_updates(&mut self, dim: usize, len: &Size, index: Value) -> Result {
        let nowhere = self.full(-1.0, self.ty(index).with_size(dim, len))?;
        let positions = self.coordinates(index, dim)?;
        self.push(Op::Scatter(ScatterOp::Max, dim), &[nowhere, index, positions])
    }

    /// For each element of such an `index`, whether no later one names the same position.
    pub(crate) fn is_last_update(&mut self, dim: usize, len: &Size, index: Value) -> Result {
        let distinct = self.without_repeats(index, dim)?;
        let last = self.last_updates(dim, len, distinct)?;
        let last = self.push(Op::Gather(dim), &[last, distinct])?;
        let own = self.coordinates(distinct, dim)?;
        let is_last = self.compare(CompareOp::Eq, own, last)?;
        self.push(Op::Broadcast(self.ty(index).shape.clone()), &[is_last])
    }

    /// The coordinate in `dim` of each element of `like`.
    fn coordinates(&mut self, like: Value, dim: usize) -> Result {
        let shape = self.ty(like).shape.clone();
        let positions = self.push(Op::Iota(shape[dim].clone()), &[])?;
        let positions = self.along(positions, dim, shape.len())?;
        self.push(Op::Broadcast(shape), &[positions])
    }

    /// `index`, with size 1 in each dim but `dim` that it is broadcast along.
    fn without_repeats(&mut self, index: Value, dim: usize) -> Result {
        let broadcast = self.graph().def(index).filter(|inst| matches!(inst.op, Op::Broadcast(_)));
        let Some(source) = broadcast.map(|inst| inst.operands[0]) else { return Ok(index) };
        let whole = self.ty(index);
        let mut shape = Shape::from_elem(1.into(), whole.rank() - self.ty(source).rank());
        shape.extend(self.ty(source).shape.iter().cloned());
        shape[dim] = whole.shape[dim].clone();
        self.push(Op::Broadcast(shape), &[source])
    }
}

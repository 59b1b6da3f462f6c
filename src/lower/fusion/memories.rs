//! Where a kernel keeps each buffer of the plan: as an argument, in scratch, or as partial results.

use cranegrad_ir::{DType, ReduceOp};
use indexmap::{IndexMap, IndexSet};

use super::nest::{IsShared, ROW};
use super::node::{Kind, Node, buffer_of};
use crate::lower::loops::{Access, Action, Body, Class, Def, Expr, Index, Memory, Store, Var};
use crate::lower::plan::{BufferId, BufferType, Plan};

/// What combines a kernel's partial results.
#[derive(Default)]
pub(super) struct Finishing {
    pub nodes: Vec<Node>,
    /// For each `f64` buffer that the nodes add into, the `f32` buffer that gets the totals.
    pub narrowed: IndexMap<BufferId, BufferId>,
}

/// Decides which of a kernel's memories stands for each buffer of the plan.
pub(super) struct Memories<'a> {
    pub plan: &'a mut Plan,
    pub shared: &'a IsShared<'a>,
    pub rows: &'a Index,
    /// For each buffer met so far: its memory, and what to add to its offsets.
    pub moved: IndexMap<BufferId, (Memory, Index)>,
    pub buffers: IndexSet<BufferId>,
    pub scratch: Vec<(DType, Index)>,
}

impl Memories<'_> {
    pub fn row(&self) -> Index {
        if *self.rows == 1 { 0.into() } else { Index::var(ROW) }
    }

    /// The elements that one row has of a buffer which the rows share out.
    pub fn share(&self, len: &Index) -> Index {
        len.exact_div(self.rows).unwrap_or_else(|| len.floor_div(self.rows))
    }

    fn argument(&mut self, buffer: BufferId) -> Memory {
        Memory::Buffer(self.buffers.insert_full(buffer).0)
    }

    pub fn resolve(&mut self, buffer: BufferId, offset: &Index) -> Access {
        if !self.moved.contains_key(&buffer) {
            let place = if (self.shared)(buffer) {
                (self.argument(buffer), 0.into())
            } else {
                // Only this kernel uses it, so only the current row's share is ever live.
                let BufferType { dtype, len } = &self.plan.buffers[buffer];
                let share = self.share(len);
                self.scratch.push((*dtype, share.clone()));
                (Memory::Scratch(self.scratch.len() - 1), -&(self.row() * share))
            };
            self.moved.insert(buffer, place);
        }
        let (memory, shift) = &self.moved[&buffer];
        Access { memory: *memory, offset: offset + shift }
    }

    pub fn resolve_in(&mut self, action: &mut Action) {
        if let Action::Store(Store { access, .. })
        | Action::Let(_, Def { expr: Expr::Load(access), .. }) = action
        {
            *access = self.resolve(buffer_of(access), &access.offset);
        }
    }

    /// Sends what goes to `buffer` to a task's scratch, and gives the start of the partial result that the
    /// task must copy that to. In `finishing`, lanes share the partial results of each element.
    pub fn split_by_way_of_scratch(
        &mut self,
        buffer: BufferId,
        op: ReduceOp,
        tasks: &Index,
        ops: &[String],
        finishing: &mut Finishing,
    ) -> Access {
        let BufferType { dtype, len } = self.plan.buffers[buffer].clone();
        self.plan.buffers.push(BufferType { dtype, len: tasks * &len });
        self.scratch.push((dtype, len.clone()));
        self.moved.insert(buffer, (Memory::Scratch(self.scratch.len() - 1), 0.into()));

        let (partials, mut body) = (self.plan.buffers.len() - 1, Body::default());
        let element = if len == 1 { 0.into() } else { Index::var(Var::Loop(0)) };
        let offset = Index::var(Var::Loop(1)) * &len + &element;
        let value = body.push(
            Class::of(dtype),
            Expr::Load(Access { memory: Memory::Buffer(partials), offset }),
        );
        let access = Access { memory: Memory::Buffer(buffer), offset: element };
        let (store, extents) =
            (Store { access, value, combine: Some(op) }, vec![len.clone(), tasks.clone()]);
        finishing.nodes.push(Node { extents, body, store, kind: Kind::Reduce, ops: ops.to_vec() });
        Access { memory: self.argument(partials), offset: Index::var(Var::Task) * len }
    }

    /// Sends what goes to `buffer` to a partial result for each task, and has `finishing`
    /// combine those.
    pub fn split_among_tasks(
        &mut self,
        buffer: BufferId,
        op: ReduceOp,
        tasks: &Index,
        ops: &[String],
        finishing: &mut Finishing,
    ) {
        let BufferType { dtype, len } = self.plan.buffers[buffer].clone();
        // Each task gets cache lines of its own.
        let line = 64 / dtype.bytes() as i64;
        let stride = len.ceil_div(line) * line;
        self.plan.buffers.push(BufferType { dtype, len: tasks * &stride });
        let partials = self.plan.buffers.len() - 1;
        let memory = self.argument(partials);
        self.moved.insert(buffer, (memory, Index::var(Var::Task) * &stride));

        let task = Index::var(Var::Loop(0));
        let element = if len == 1 { 0.into() } else { Index::var(Var::Loop(1)) };
        let mut body = Body::default();
        let partial = Access { memory: Memory::Buffer(partials), offset: task * stride + &element };
        let mut value = body.push(Class::of(dtype), Expr::Load(partial));
        let mut total = buffer;
        if (op, dtype) == (ReduceOp::Sum, DType::F32) {
            self.plan.buffers.push(BufferType { dtype: DType::F64, len: len.clone() });
            total = self.plan.buffers.len() - 1;
            finishing.narrowed.insert(total, buffer);
            value = body.convert(value, dtype, DType::F64);
        }
        let access = Access { memory: Memory::Buffer(total), offset: element };
        let store = Store { access, value, combine: Some(op) };
        let extents = vec![tasks.clone(), len];
        finishing.nodes.push(Node { extents, body, store, kind: Kind::Reduce, ops: ops.to_vec() });
    }
}

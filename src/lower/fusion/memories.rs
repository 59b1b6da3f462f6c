//! Where a kernel keeps each buffer of the plan: as an argument, in scratch, or as partial results.

use cranegrad_ir::{DType, ReduceOp};
use indexmap::{IndexMap, IndexSet};

use super::nest::{IsShared, ROW};
use super::node::{Kind, Node, access_to, buffer_of};
use crate::lower::loops::{Access, Action, Body, Def, Expr, Index, Memory, Store, Var};
use crate::lower::plan::{BufferId, BufferType, Plan, Provenance};

/// For each `f64` buffer that sums are added into, the `f32` buffer that gets the totals.
pub(super) type Narrowed = IndexMap<BufferId, BufferId>;

/// What combines a kernel's partial results.
pub(super) struct Finishing {
    pub nodes: Vec<Node>,
    /// That of the kernel, and so of each of the nodes.
    pub provenance: Provenance,
    pub narrowed: Narrowed,
}

/// Decides which of a kernel's memories stands for each buffer of the plan.
pub(super) struct Memories<'a> {
    pub plan: &'a mut Plan,
    pub shared: &'a IsShared<'a>,
    pub rows: &'a Index,
    pub tasks: &'a Index,
    /// For each buffer met so far: its memory, and what to add to its offsets.
    pub moved: IndexMap<BufferId, (Memory, Index)>,
    pub buffers: IndexSet<BufferId>,
    pub scratch: Vec<(DType, Index)>,
    pub finishing: Finishing,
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
    pub fn split_by_way_of_scratch(&mut self, buffer: BufferId, op: ReduceOp) -> Access {
        let BufferType { dtype, len } = self.plan.buffers[buffer].clone();
        let partials = self.plan.add_buffer(dtype, self.tasks * &len);
        self.scratch.push((dtype, len.clone()));
        self.moved.insert(buffer, (Memory::Scratch(self.scratch.len() - 1), 0.into()));

        let element = if len == 1 { 0.into() } else { Index::var(Var::Loop(0)) };
        let partial = access_to(partials, Index::var(Var::Loop(1)) * &len + &element);
        let extents = vec![len.clone(), self.tasks.clone()];
        self.combine(op, extents, partial, access_to(buffer, element));
        Access { memory: self.argument(partials), offset: Index::var(Var::Task) * len }
    }

    /// Sends what goes to `buffer` to a partial result for each task, and has `finishing`
    /// combine those.
    pub fn split_among_tasks(&mut self, buffer: BufferId, op: ReduceOp) {
        let BufferType { dtype, len } = self.plan.buffers[buffer].clone();
        // Each task gets cache lines of its own.
        let line = 64 / dtype.bytes() as i64;
        let stride = len.ceil_div(line) * line;
        let partials = self.plan.add_buffer(dtype, self.tasks * &stride);
        let memory = self.argument(partials);
        self.moved.insert(buffer, (memory, Index::var(Var::Task) * &stride));

        let mut total = buffer;
        if (op, dtype) == (ReduceOp::Sum, DType::F32) {
            total = self.plan.add_buffer(DType::F64, len.clone());
            self.finishing.narrowed.insert(total, buffer);
        }
        let element = if len == 1 { 0.into() } else { Index::var(Var::Loop(1)) };
        let partial = access_to(partials, Index::var(Var::Loop(0)) * stride + &element);
        self.combine(op, vec![self.tasks.clone(), len], partial, access_to(total, element));
    }

    /// Has `finishing` combine `partial` into `total`, in each iteration of loops over `extents`.
    fn combine(&mut self, op: ReduceOp, extents: Vec<Index>, partial: Access, total: Access) {
        let [from, to] = [&partial, &total].map(|own| self.plan.buffers[buffer_of(own)].dtype);
        let mut body = Body::default();
        let element = body.load(from, partial);
        let value = body.convert(element, from, to);
        let store = Store { access: total, value, combine: Some(op) };
        let provenance = self.finishing.provenance.clone();
        self.finishing.nodes.push(Node { extents, body, store, kind: Kind::Reduce, provenance });
    }
}

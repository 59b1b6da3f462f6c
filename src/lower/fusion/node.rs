//! Nodes: the units that are grouped into kernels.

use cranegrad_ir::{Op, ReduceOp};
use smallvec::SmallVec;

use crate::lower::loops::{Access, Body, Index, IndexExt, Memory, Store, Var};
use crate::lower::plan::{
    BufferId, BufferType, CompositeStep, LoopStep, Matmul, OpaqueCall, Provenance,
};

/// A piece of the program. The items of a program are in dependency order, and all that write to a
/// buffer come before all that only read it, up to the next [`Kind::Overwrite`] of it.
pub(super) enum Item {
    Node(Node),
    Matmul(Matmul),
    Composite(CompositeStep),
    Loop(LoopStep),
    Call(OpaqueCall),
}

/// A nest of loops around one store.
pub(super) struct Node {
    /// `Var::Loop(n)` runs over the `n`th, outermost first.
    pub extents: Vec<Index>,
    pub body: Body,
    pub store: Store,
    pub kind: Kind,
    pub provenance: Provenance,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Each iteration sets an element of its own.
    Map,
    /// A map whose innermost loop carries a running sum, so that the loop must stay as it is.
    Scan,
    /// Combines into a buffer, which must first be filled with the identity.
    Reduce,
    /// Combines into a buffer that earlier items have filled, at offsets from data.
    Scatter,
    /// A scatter whose outermost loop counts through strips of columns, which cannot meet.
    ScatterByStrips,
    /// A map into part of a buffer that earlier items have filled and may have read.
    Overwrite,
}

/// The ways to cut some loops into rows, as the number of rows that each gives, coarsest first.
pub(super) type Cuts = SmallVec<[Index; 5]>;

pub(super) fn access_to(buffer: BufferId, offset: Index) -> Access {
    Access { memory: Memory::Buffer(buffer), offset }
}

pub(super) fn buffer_of(access: &Access) -> BufferId {
    match access.memory {
        Memory::Buffer(buffer) => buffer,
        Memory::Scratch(_) => unreachable!("nodes use no scratch"),
    }
}

impl Node {
    pub fn target(&self) -> BufferId {
        buffer_of(&self.store.access)
    }

    /// Whether it changes what other items have put in its buffer.
    pub fn amends(&self) -> bool {
        matches!(self.kind, Kind::Scatter | Kind::ScatterByStrips | Kind::Overwrite)
    }

    /// The accesses that must come after what other items write.
    pub fn reads(&self) -> impl Iterator<Item = &Access> {
        self.body.loads().chain(self.amends().then_some(&self.store.access))
    }

    pub fn iterations(&self) -> Index {
        self.extents.iter().product()
    }

    /// The cuts whose rows can run in any order, or at once.
    pub fn cuts(&self, buffers: &[BufferType]) -> Cuts {
        match self.kind {
            Kind::Map | Kind::Reduce | Kind::Overwrite => self.cuts_up_to(self.extents.len()),
            Kind::Scan => {
                Cuts::from_elem(self.extents[..self.extents.len() - 1].iter().product(), 1)
            }
            Kind::Scatter => self.local_cuts(&self.store.access, buffers),
            Kind::ScatterByStrips => self.cuts_up_to(1),
        }
    }

    /// The cuts under which row `r` of the loops touches only the `r`th equal share of the buffer.
    ///
    /// It is enough that the outer loops step from share to share: the rest of the offset is then
    /// within a share, or the first or the last row would leave the buffer.
    pub fn local_cuts(&self, access: &Access, buffers: &[BufferType]) -> Cuts {
        let mut rows = Index::from(1);
        let steps_by_shares = |&(dim, extent): &(usize, &Index)| {
            rows = &rows * extent;
            let stride = access.offset.slope(Var::Loop(dim as u32));
            *extent == 1
                || stride.is_some_and(|stride| stride * &rows == buffers[buffer_of(access)].len)
        };
        self.cuts_up_to(self.extents.iter().enumerate().take_while(steps_by_shares).count())
    }

    /// Whether the cut that gives `rows` is one of the [local cuts](Node::local_cuts) of `access`.
    pub fn is_local(&self, access: &Access, rows: &Index, buffers: &[BufferType]) -> bool {
        self.local_cuts(access, buffers).contains(rows)
    }

    /// Under the cut that gives `rows`, how many times a row adds to one element of a sum in turn.
    /// The innermost loop does not count: a back end sums that by lanes and tiles.
    pub fn chain(&self, rows: &Index) -> Index {
        let loops = (0..).map(Var::Loop).zip(&self.extents).skip(self.cut(rows).0.len());
        let mut inside: Vec<_> = loops.filter(|(_, extent)| **extent != 1).collect();
        inside.pop();
        let is_sum = self.kind == Kind::Reduce && self.store.combine == Some(ReduceOp::Sum);
        inside.retain(|(var, _)| is_sum && !self.store.access.offset.has(*var));
        inside.into_iter().map(|(_, extent)| extent).product()
    }

    fn cuts_up_to(&self, depth: usize) -> Cuts {
        let mut cuts: Cuts =
            (0..=depth).map(|depth| self.extents[..depth].iter().product()).collect();
        cuts.dedup();
        cuts
    }

    /// The extents outside and inside the cut that gives `rows`.
    pub fn cut(&self, rows: &Index) -> (&[Index], &[Index]) {
        let gives_rows = |&depth: &usize| self.extents[..depth].iter().product::<Index>() == *rows;
        self.extents
            .split_at((0..=self.extents.len()).find(gives_rows).expect("a cut of this node"))
    }
}

impl Item {
    pub fn targets(&self) -> SmallVec<[BufferId; 1]> {
        match self {
            Item::Node(node) => [node.target()].into(),
            Item::Matmul(matmul) => [matmul.out].into(),
            Item::Composite(step) => step.results.iter().map(|own| own.buffer).collect(),
            Item::Loop(LoopStep { results, .. }) | Item::Call(OpaqueCall { results, .. }) => {
                results[..].into()
            }
        }
    }

    pub fn has_effects(&self) -> bool {
        match self {
            Item::Loop(step) => step.scan().body.has_checks(),
            Item::Call(step) => Op::Call(step.call.clone()).has_effects(),
            _ => false,
        }
    }

    /// The buffers whose earlier writers must have finished.
    pub fn sources(&self) -> SmallVec<[BufferId; 4]> {
        match self {
            Item::Node(node) => node.reads().map(buffer_of).collect(),
            Item::Matmul(own) => own.sources().chain(own.accumulate.then_some(own.out)).collect(),
            Item::Composite(step) => step.sources().collect(),
            Item::Loop(LoopStep { operands, .. }) | Item::Call(OpaqueCall { operands, .. }) => {
                operands.iter().map(|window| window.view.buffer).collect()
            }
        }
    }
}

//! From a graph to items: the nodes or the matmul that fill each stored value's buffer.

use std::collections::HashSet;

use cranegrad_ir::{Composite, DType, Graph, Inst, Op, ReduceOp, ScatterOp, Size, Symbol, Value};

use super::element::{NodeBuilder, Position, extents, moved};
use super::node::{Item, Kind};
use super::{composite, decoded, stored};
use crate::lower::loops::{Index, Reg};
use crate::lower::plan::{BufferId, Plan, Strided};
use crate::lower::target::Target;

pub(super) struct Lowering<'g> {
    pub graph: &'g Graph,
    pub plan: &'g mut Plan,
    pub target: Target,
    /// For each value, whether a matmul [decodes](decoded) it.
    pub decoded: Vec<bool>,
    pub uses: Vec<u32>,
    pub last_reads: Vec<usize>,
    /// For each value, the position of the last instruction that has it as an operand.
    pub last_users: Vec<Option<usize>>,
    /// For each value that is in memory by now, where.
    pub locations: Vec<Option<Location>>,
    /// The buffers that opaque calls have been lent or have returned, and may still hold.
    pub shared_with_callees: HashSet<BufferId>,
    /// The values whose buffers have been updated in place since.
    pub replaced: HashSet<Value>,
    pub items: Vec<Item>,
}

#[derive(Clone)]
pub(super) struct Location {
    pub buffer: BufferId,
    /// Row-major if absent, as all are but inputs and the results of composites.
    pub strides: Option<Vec<Index>>,
}

/// A buffer that is being filled, and the extents of the value that it holds.
pub(super) struct Destination {
    pub buffer: BufferId,
    pub extents: Vec<Index>,
}

/// The items of `graph`. `plan` gets their buffers, results, overwritten windows and check sites.
pub(super) fn lower(graph: &Graph, plan: &mut Plan, target: Target) -> Vec<Item> {
    let decoded =
        if target.has_prologues { decoded::find(graph) } else { vec![false; graph.value_count()] };
    let stored = stored::choose(graph, target, &decoded);
    let mut lowering = Lowering {
        graph,
        plan,
        target,
        decoded,
        uses: graph.use_counts(),
        last_reads: stored::last_reads(graph, &stored),
        last_users: last_users(graph),
        locations: vec![None; graph.value_count()],
        shared_with_callees: HashSet::new(),
        replaced: HashSet::new(),
        items: Vec::new(),
    };

    // The strides that the inputs' layouts leave open are the symbols after the graph's.
    let mut free_strides = (lowering.plan.interface.symbols as u32..).map(Symbol).map(Size::var);
    for (input, &param) in graph.params().iter().enumerate() {
        let free = |_| free_strides.next().expect("an endless range");
        let (_, layout) = &lowering.plan.interface.inputs[input];
        let strides = layout.strides(&graph.ty(param).shape, free).as_ref().map(extents);
        let buffer = lowering.output(param).buffer;
        lowering.locations[param.index()] = Some(Location { buffer, strides });
    }
    for (position, inst) in graph.insts().iter().enumerate() {
        let types = || inst.operands.iter().map(|&x| graph.ty(x)).collect::<Vec<_>>();
        let buffer = match &inst.op {
            op if let Some(own) = op.as_composite()
                && composite::has_kernel(&target, own, &types()) =>
            {
                lowering.composite(inst, own);
                continue;
            }
            op if let Some(Composite::Convolution(own)) = op.as_composite() => {
                lowering.convolution(inst, own)
            }
            Op::Call(call) => {
                match inst.op.as_scan() {
                    Some(scan) => lowering.looping(inst, call, scan),
                    None => lowering.opaque(inst, call),
                }
                continue;
            }
            Op::Update(views) => lowering.update(inst, position, views),
            _ if let Some(sum) = lowering.matmul_added_in_place(inst) => sum,
            _ if stored[inst.result().index()] => lowering.fill(inst),
            _ => continue,
        };
        lowering.set_location(inst.result(), buffer);
    }
    let checks = graph.insts().iter().filter(|inst| matches!(inst.op, Op::Check(_)));
    for result in graph.results().iter().copied().chain(checks.map(Inst::result)) {
        let buffer = lowering.result_buffer(stored::without_reshapes(graph, result));
        lowering.plan.results.push((buffer, graph.ty(result).clone()));
    }
    lowering.remove_dead_items();
    lowering.items
}

fn last_users(graph: &Graph) -> Vec<Option<usize>> {
    let mut users = vec![None; graph.value_count()];
    for (position, inst) in graph.insts().iter().enumerate() {
        inst.operands.iter().for_each(|operand| users[operand.index()] = Some(position));
    }
    users
}

impl<'g> Lowering<'g> {
    pub(super) fn set_location(&mut self, value: Value, buffer: BufferId) {
        self.locations[value.index()] = Some(Location { buffer, strides: None });
    }

    /// An empty value has no node, so what only it reads is not read at all. Later steps count on
    /// each buffer having a reader.
    fn remove_dead_items(&mut self) {
        let mut live = vec![false; self.plan.buffers.len()];
        self.plan.results.iter().for_each(|&(buffer, _)| live[buffer] = true);
        self.items.reverse();
        self.items.retain(|item| {
            let is_live = item.has_effects() || item.targets().iter().any(|&buffer| live[buffer]);
            item.sources().into_iter().for_each(|buffer| live[buffer] |= is_live);
            is_live
        });
        self.items.reverse();
    }

    pub(super) fn extents(&self, value: Value) -> Vec<Index> {
        extents(&self.graph.ty(value).shape)
    }

    /// A new buffer for `value`.
    pub(super) fn output(&mut self, value: Value) -> Destination {
        self.destination(self.graph.ty(value).dtype, self.extents(value))
    }

    pub(super) fn destination(&mut self, dtype: DType, extents: Vec<Index>) -> Destination {
        Destination { buffer: self.plan.add_buffer(dtype, extents.iter().product()), extents }
    }

    /// Computes `value` into a new buffer.
    pub(super) fn copy(&mut self, value: Value) -> BufferId {
        let out = self.output(value);
        self.node(&out, out.extents.clone(), (Kind::Map, None), |b, at| {
            let element = b.element(value, &at);
            b.credit_copy(value);
            (element, at)
        });
        out.buffer
    }

    /// A buffer that holds the result `value` in row-major order. Views may undo the order that a composite chose.
    fn result_buffer(&mut self, value: Value) -> BufferId {
        let (extents, inputs) = (self.extents(value), self.graph.params().len());
        let view =
            self.strided(value).filter(|view| view.buffer >= inputs && view.is_row_major(&extents));
        let is_whole = |view: &Strided| {
            view.offset == 0
                && self.plan.buffers[view.buffer].len == extents.iter().product::<Index>()
        };
        match view.filter(is_whole) {
            Some(view) => view.buffer,
            None => self.row_major(value),
        }
    }

    /// A buffer that holds `value` in row-major order.
    pub(super) fn row_major(&mut self, value: Value) -> BufferId {
        if let Some(Location { buffer, strides: None }) = self.locations[value.index()] {
            return buffer;
        }
        let buffer = self.copy(value);
        self.set_location(value, buffer);
        buffer
    }

    /// The buffer of `value`, if its one use may overwrite it.
    pub(super) fn expendable(&self, value: Value) -> Option<BufferId> {
        let &Location { buffer, strides: None } = self.locations[value.index()].as_ref()? else {
            return None;
        };
        let is_own =
            buffer >= self.graph.params().len() && !self.shared_with_callees.contains(&buffer);
        (is_own && self.uses[value.index()] == 1).then_some(buffer)
    }

    /// Adds the items that compute the result of `inst`, and gives its buffer.
    fn fill(&mut self, inst: &'g Inst) -> BufferId {
        match (&inst.op, &inst.operands[..]) {
            (&Op::Reduce(op, ref dims), &[x]) => self.reduce(inst, op, self.extents(x), |b, at| {
                (b.element(x, &at), dims.iter().fold(at, |at, &dim| moved(&at, dim, 0.into())))
            }),
            (&Op::Cumsum(dim), &[x]) if self.graph.ty(x).shape[dim] != 1 => {
                self.cumsum(inst, x, dim)
            }
            (Op::Cumsum(_), &[x]) => self.copy(x),
            (&Op::Concat(dim), pieces) => {
                let (out, mut start) = (self.output(inst.result()), Index::from(0));
                for &piece in pieces {
                    self.node(&out, self.extents(piece), (Kind::Map, None), |b, at| {
                        b.credit(inst);
                        (b.element(piece, &at), moved(&at, dim, &at[dim] + &start))
                    });
                    start = start + &self.extents(piece)[dim];
                }
                out.buffer
            }
            (&Op::ScatterAdd(dim), &[base, index, updates]) => {
                self.scatter(inst, dim, Some(ReduceOp::Sum), [base, index, updates])
            }
            (&Op::Scatter(op, dim), &[base, index, updates]) => {
                let combine = (op == ScatterOp::Max).then_some(ReduceOp::Max);
                self.scatter(inst, dim, combine, [base, index, updates])
            }
            (Op::Matmul, &[a, b]) => self.matmul(inst, [a, b]),
            _ => self.copy(inst.result()),
        }
    }

    pub(super) fn reduce(
        &mut self,
        inst: &'g Inst,
        op: ReduceOp,
        extents: Vec<Index>,
        element: impl FnOnce(&mut NodeBuilder<'_, 'g>, Position) -> (Reg, Position),
    ) -> BufferId {
        let (out, dtype) = (self.output(inst.result()), self.graph.ty(inst.result()).dtype);
        if extents.iter().any(|extent| *extent == 0) {
            let identity = |b: &mut NodeBuilder, at| {
                b.credit(inst);
                (b.body.constant(op.identity(dtype), dtype), at)
            };
            self.node(&out, out.extents.clone(), (Kind::Map, None), identity);
        }
        self.node(&out, extents, (Kind::Reduce, Some(op)), |b, at| {
            b.credit(inst);
            element(b, at)
        });
        out.buffer
    }

    /// Where `value` is, reshaped to `extents`, once it has a row-major buffer. A copy is made before any
    /// reshape, whose index would take divisions.
    pub(super) fn stored_row_major(&mut self, value: Value, extents: &[Index]) -> Strided {
        let mut source = value;
        while self.locations[source.index()].is_none()
            && let Some(Inst { op: Op::Reshape(_), operands, .. }) = self.graph.def(source)
        {
            source = operands[0];
        }
        Strided::row_major(self.row_major(source), extents)
    }
}

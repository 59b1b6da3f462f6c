//! From a group of nodes to a kernel: a loop over a task's rows, around the stages.
//!
//! A reduction across rows would have tasks meet in one element. Each task then gets a partial
//! result of its own, and a second kernel combines those in order. Where they may be many, it adds
//! `f32` results in `f64`.

use cranegrad_ir::{DType, ReduceOp};
use indexmap::{IndexMap, IndexSet};

use super::node::{Kind, Node, buffer_of};
use super::partition::{self, Bounds, Rows};
use super::reuse::Accesses;
use super::stage::{self, IsShared, ROW, Stage};
use crate::loops::{Access, Action, Body, Class, Def, Expr, Index, IndexExt, Kernel, Loop};
use crate::loops::{Memory, Stmt, Store, Var};
use crate::plan::{BufferId, BufferType, Launch, Plan, Reuse, Step};

/// The variable of a loop that fills a run of elements.
const FILL: Var = Var::Loop(1);

/// Adds to `plan` the kernel that computes `nodes`, cut into `rows`. A buffer that is not `shared`
/// with other kernels gets no memory of its own, and no later step touches those that are `dying`.
pub(super) fn add(
    plan: &mut Plan,
    nodes: &[&Node],
    rows: &Index,
    shared: &IsShared,
    dying: &[BufferId],
) {
    let mut nest = Nest::new(plan, nodes, rows, shared, Tasks::MayOverlap);
    let stages = nest.stages.iter().map(|(stage, _)| stage).collect();
    nest.reuses = Accesses { nodes, stages, rows, buffers: &plan.buffers }
        .reuses(dying, plan.thresholds.reused_elements);
    nest.reuses.retain(|reuse| shared(reuse.new));
    let (step, Finishing { nodes: finishing, narrowed }) =
        nest.launch(plan, nodes, shared, IndexMap::new());
    plan.steps.push(step);
    if let Some(first) = finishing.first() {
        let are_alike = finishing.iter().all(|node| node.extents == first.extents);
        let rows = if are_alike { first.iterations() } else { 1.into() };
        let nodes: Vec<_> = finishing.iter().collect();
        let shared = |_| true;
        let (step, left_over) = Nest::new(plan, &nodes, &rows, &shared, Tasks::Apart)
            .launch(plan, &nodes, &shared, narrowed);
        assert!(left_over.nodes.is_empty(), "partial results are combined column by column");
        plan.steps.push(step);
    }
}

/// The step that computes `nodes`, which reduce only within `rows`, with one task for each row.
pub(super) fn by_rows(plan: &mut Plan, nodes: &[&Node], rows: &Index, shared: &IsShared) -> Step {
    Nest::new(plan, nodes, rows, shared, Tasks::Rows).launch(plan, nodes, shared, IndexMap::new()).0
}

/// How a kernel's work may be dealt out.
#[derive(Clone, Copy, PartialEq)]
enum Tasks {
    /// Several may add to one element, by way of partial results.
    MayOverlap,
    Apart,
    /// Task `n` is row `n`.
    Rows,
}

/// What combines a kernel's partial results.
#[derive(Default)]
struct Finishing {
    nodes: Vec<Node>,
    /// For each `f64` buffer that the nodes add into, the `f32` buffer that gets the totals.
    narrowed: IndexMap<BufferId, BufferId>,
}

/// The stages of a kernel, and their place within its rows.
struct Nest {
    rows: Index,
    tasks: Tasks,
    stages: Vec<(Stage, Vec<Bounds>)>,
    /// Roughly how many operations on elements a row takes.
    row_work: Index,
    /// The buffers that the kernel reduces into.
    reductions: IndexMap<BufferId, (ReduceOp, Reach)>,
    reuses: Vec<Reuse>,
}

/// Which elements of a reduction's buffer one row contributes to.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// Its equal share of the buffer, and no other row does.
    Share,
    /// Those that the stage's inner loops count through, and no other row does.
    Loops,
    /// Any.
    Any,
}

impl Nest {
    fn new(plan: &Plan, nodes: &[&Node], rows: &Index, shared: &IsShared, tasks: Tasks) -> Nest {
        let reducers = nodes.iter().filter(|node| node.kind == Kind::Reduce);
        let reductions = reducers.map(|node| {
            let is_local = node.local_cuts(&node.store.access, &plan.buffers).contains(rows);
            let op = node.store.combine.expect("a reduction combines");
            (node.target(), (op, if is_local { Reach::Share } else { Reach::Any }))
        });
        let mut reductions: IndexMap<_, _> = reductions.collect();
        let stages = stage::stages(nodes, rows, shared);

        // One stage with one element to a row is a plain map: any of its loops can be the rows.
        if matches!(&stages[..], [only] if only.loops.is_empty())
            && *rows != 1
            && tasks != Tasks::Rows
        {
            let mut stage = stage::stages(nodes, &1.into(), shared).remove(0);
            let targets: Vec<_> =
                stage.stores.iter().map(|store| buffer_of(&store.access)).collect();
            let len = |buffer: &BufferId| {
                reductions.contains_key(buffer).then(|| plan.buffers[*buffer].len.clone())
            };
            let lengths: Vec<_> = targets.iter().map(len).collect();
            let Rows { count, inner, length, overlaps } =
                partition::rows_from_loops(&mut stage, &lengths, tasks == Tasks::MayOverlap);
            for (buffer, overlaps) in targets.iter().zip(overlaps) {
                let reach = if overlaps { Reach::Any } else { Reach::Loops };
                reductions.entry(*buffer).and_modify(|reduction| reduction.1 = reach);
            }
            let row_work = length * stage.cost();
            return Nest {
                rows: count,
                tasks,
                stages: vec![(stage, inner)],
                row_work,
                reductions,
                reuses: Vec::new(),
            };
        }

        let work =
            |stage: &Stage| stage.loops.iter().map(|l| &l.1).product::<Index>() * stage.cost();
        let row_work = stages.iter().map(work).sum();
        let bounded = |stage: Stage| (partition::whole(&stage.loops), stage);
        let stages = stages.into_iter().map(bounded).map(|(loops, stage)| (stage, loops)).collect();
        Nest { rows: rows.clone(), tasks, stages, row_work, reductions, reuses: Vec::new() }
    }

    /// Adds the kernel to `plan`, and gives its step and what combines its partial results. The
    /// reductions in `narrowed` are rounded into their other buffers once they are complete.
    fn launch(
        self,
        plan: &mut Plan,
        nodes: &[&Node],
        shared: &IsShared,
        mut narrowed: IndexMap<BufferId, BufferId>,
    ) -> (Step, Finishing) {
        let ops: IndexSet<_> = nodes.iter().flat_map(|node| &node.ops).cloned().collect();
        let ops: Vec<_> = ops.into_iter().collect();
        let overlapping = || self.reductions.iter().filter(|(_, (_, reach))| *reach == Reach::Any);
        let lengths = overlapping().map(|(&buffer, _)| plan.buffers[buffer].len.clone());
        let partials = lengths.reduce(|a, b| a + b);
        let per_task = match self.tasks {
            Tasks::Rows => 1.into(),
            _ => partition::rows_per_task(&self.rows, &self.row_work, partials),
        };
        // Even with no rows, one task must fill in a reduction's identity.
        let tasks = self.rows.ceil_div(&per_task).at_least(1);
        let task = if tasks == 1 { 0.into() } else { Index::var(Var::Task) };

        let mut memories = Memories {
            plan,
            shared,
            rows: &self.rows,
            moved: IndexMap::new(),
            buffers: IndexSet::new(),
            scratch: Vec::new(),
        };
        let (mut body, mut finishing) = (Vec::new(), Finishing::default());
        for (&buffer, &(op, _)) in overlapping() {
            let BufferType { dtype, len } = memories.plan.buffers[buffer].clone();
            if tasks != 1 {
                memories.split_among_tasks(buffer, op, &tasks, &ops, &mut finishing);
            }
            let access = memories.resolve(buffer, &Index::var(FILL));
            body.push(fill(access, op, dtype, vec![(FILL, 0.into(), len)]));
        }

        // A scatter may go on to add to a reduction's buffer: only the first store fills it.
        let (mut row_body, mut unfilled) = (Vec::new(), self.reductions.clone());
        let mut roundings = Vec::new();
        for (stage, loops) in self.stages {
            for store in &stage.stores {
                let buffer = buffer_of(&store.access);
                let BufferType { dtype, len } = memories.plan.buffers[buffer].clone();
                let (op, offset, loops) = match unfilled.swap_remove(&buffer) {
                    Some((op, Reach::Share)) => {
                        let share = memories.share(&len);
                        let offset = memories.row() * &share + Index::var(FILL);
                        (op, offset, vec![(FILL, 0.into(), share)])
                    }
                    Some((op, Reach::Loops)) => {
                        let offset = store.access.offset.clone();
                        let kept = loops.iter().filter(|l| offset.has(l.0)).cloned().collect();
                        (op, offset, kept)
                    }
                    _ => continue,
                };
                let access = memories.resolve(buffer, &offset);
                if let Some(narrow) = narrowed.swap_remove(&buffer) {
                    let narrow = memories.resolve(narrow, &offset);
                    roundings.push(round(access.clone(), narrow, loops.clone()));
                }
                row_body.push(fill(access, op, dtype, loops));
            }
            let overwrites =
                |store: &Store| self.reuses.iter().any(|own| own.new == buffer_of(&store.access));
            let (last, stores): (Vec<_>, _) = stage.stores.into_iter().partition(overwrites);
            let mut actions = stage.body.into_actions(stores);
            actions.extend(last.into_iter().map(Action::Store));
            actions.iter_mut().for_each(|action| memories.resolve_in(action));
            row_body.push(nest(loops, actions));
        }
        assert!(narrowed.is_empty(), "one row completes each total");
        row_body.extend(roundings);
        let first_row = &task * &per_task;
        let last_row = if tasks == 1 {
            self.rows.clone()
        } else {
            (&first_row + per_task).at_most(&self.rows)
        };
        body.push(Stmt::Loop(Loop { var: ROW, start: first_row, end: last_row, body: row_body }));

        let Memories { buffers, scratch, .. } = memories;
        let dtypes = buffers.iter().map(|&buffer| plan.buffers[buffer].dtype).collect();
        let overwriting =
            self.reuses.iter().filter_map(|own| buffers.get_index_of(&own.new)).collect();
        let mut kernel = Kernel { buffers: dtypes, overwriting, scratch, tasks, body };
        let (sizes, kernel) = (kernel.parameterise(), plan.kernels.insert_full(kernel).0);
        let (buffers, work) = (buffers.into_iter().collect(), self.rows * self.row_work);
        (Step::Launch(Launch { kernel, buffers, sizes, work, ops, reuses: self.reuses }), finishing)
    }
}

/// Decides which of a kernel's memories stands for each buffer of the plan.
struct Memories<'a> {
    plan: &'a mut Plan,
    shared: &'a IsShared<'a>,
    rows: &'a Index,
    /// For each buffer met so far: its memory, and what to add to its offsets.
    moved: IndexMap<BufferId, (Memory, Index)>,
    buffers: IndexSet<BufferId>,
    scratch: Vec<(DType, Index)>,
}

impl Memories<'_> {
    fn row(&self) -> Index {
        if *self.rows == 1 { 0.into() } else { Index::var(ROW) }
    }

    /// The elements that one row has of a buffer which the rows share out.
    fn share(&self, len: &Index) -> Index {
        len.exact_div(self.rows).unwrap_or_else(|| len.floor_div(self.rows))
    }

    fn argument(&mut self, buffer: BufferId) -> Memory {
        Memory::Buffer(self.buffers.insert_full(buffer).0)
    }

    fn resolve(&mut self, buffer: BufferId, offset: &Index) -> Access {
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

    fn resolve_in(&mut self, action: &mut Action) {
        if let Action::Store(Store { access, .. })
        | Action::Let(_, Def { expr: Expr::Load(access), .. }) = action
        {
            *access = self.resolve(buffer_of(access), &access.offset);
        }
    }

    /// Sends what goes to `buffer` to a partial result for each task, and has `finishing`
    /// combine those.
    fn split_among_tasks(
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
        if (op, dtype) == (ReduceOp::Sum, DType::F32) && !partition::is_short_chain(tasks) {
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

/// Copies the `f64` at `wide` to the `f32` at `narrow`, in each iteration of `loops`.
fn round(wide: Access, narrow: Access, loops: Vec<Bounds>) -> Stmt {
    let mut body = Body::default();
    let total = body.push(Class::of(DType::F64), Expr::Load(wide));
    let value = body.convert(total, DType::F64, DType::F32);
    nest(loops, body.into_actions(vec![Store { access: narrow, value, combine: None }]))
}

/// Sets `access` to the identity of `op`, in each iteration of `loops`.
fn fill(access: Access, op: ReduceOp, dtype: DType, loops: Vec<Bounds>) -> Stmt {
    let mut body = Body::default();
    let value = body.constant(op.identity(dtype), dtype);
    nest(loops, body.into_actions(vec![Store { access, value, combine: None }]))
}

fn nest(mut loops: Vec<Bounds>, body: Vec<Action>) -> Stmt {
    let (var, start, end) = loops.pop().unwrap_or((FILL, 0.into(), 1.into()));
    let wrap = |inner, (var, start, end)| Stmt::Loop(Loop { var, start, end, body: vec![inner] });
    loops.into_iter().rev().fold(Stmt::Sweep(Loop { var, start, end, body }), wrap)
}

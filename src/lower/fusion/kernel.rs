//! From a group of nodes to a kernel: a loop over a task's rows, around the loop nests.
//!
//! A reduction across rows would have tasks meet in one element. Each task then gets a partial
//! result of its own, and a second kernel combines those in order. It adds `f32` results in
//! `f64`. Where the target adds atomically, the tasks of a lone scatter may meet.

use cranegrad_ir::{DType, ReduceOp};
use indexmap::{IndexMap, IndexSet};

use super::lanes;
use super::memories::{Finishing, Memories, Narrowed};
use super::nest::{self, IsShared, ROW};
use super::node::{Kind, Node, buffer_of};
use super::partition::{self, Bounds, Rows, Tasks};
use super::reuse::Accesses;
use crate::lower::loops::{Access, Action, Body, Index, IndexExt, Kernel, Loop, Stmt, Store, Var};
use crate::lower::plan::{BufferId, BufferType, Launch, Plan, Provenance, Reuse, Step};
use crate::lower::target::{Parallelism, Target};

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
    target: &Target,
) {
    let contended = match nodes {
        [only] if only.kind == Kind::Scatter && target.has_atomic_adds => Some(only),
        _ => None,
    };
    let rows = &contended.map_or_else(|| rows.clone(), |scatter| scatter.iterations());
    let mut builder =
        KernelBuilder::new(plan, nodes, rows, shared, Tasks::MayOverlap, target.parallelism);
    if let Some(apart_if) = builder.rows.apart_if.clone() {
        let ways = [(Tasks::Overlap, -&apart_if + 1), (Tasks::Apart, apart_if)];
        for (tasks, condition) in ways {
            let builder = KernelBuilder::new(plan, nodes, rows, shared, tasks, target.parallelism);
            builder.add_if(plan, &condition);
        }
        return;
    }
    builder.contended = contended.map(|scatter| scatter.target());
    let nests = builder.rows.nests.iter().map(|(nest, _)| nest).collect();
    builder.reuses = Accesses { nodes, nests, rows, buffers: &plan.buffers }
        .reuses(dying, plan.thresholds.reused_elements);
    builder.reuses.retain(|reuse| shared(reuse.new));
    builder.add(plan);
}

/// Adds what combines partial results. For lanes, each element of a result is a row.
fn finish(plan: &mut Plan, finishing: Finishing, parallelism: Parallelism) {
    let Finishing { nodes, narrowed, .. } = finishing;
    let are_alike = nodes.iter().all(|node| node.extents == nodes[0].extents);
    let mut by_rows = IndexMap::<Index, Vec<_>>::new();
    for node in &nodes {
        let rows = match parallelism {
            Parallelism::Lanes(_) => node.extents[0].clone(),
            Parallelism::Cores if are_alike => node.iterations(),
            Parallelism::Cores => 1.into(),
        };
        by_rows.entry(rows).or_default().push(node);
    }
    for (rows, nodes) in by_rows {
        let builder = KernelBuilder::new(plan, &nodes, &rows, &|_| true, Tasks::Apart, parallelism);
        let (step, left_over) = builder.launch(plan, narrowed.clone());
        assert!(left_over.nodes.is_empty(), "partial results are combined column by column");
        plan.steps.push(step);
    }
}

/// The step that computes `nodes`, which reduce only within `rows`, with one task for each row.
pub(super) fn by_rows(plan: &mut Plan, nodes: &[&Node], rows: &Index, shared: &IsShared) -> Step {
    let builder = KernelBuilder::new(plan, nodes, rows, shared, Tasks::Rows, Parallelism::Cores);
    builder.launch(plan, IndexMap::new()).0
}

/// A kernel whose nodes have become loop nests, and whose rows are yet to be dealt out.
struct KernelBuilder<'a> {
    nodes: &'a [&'a Node],
    shared: &'a IsShared<'a>,
    rows: Rows,
    tasks: Tasks,
    parallelism: Parallelism,
    contended: Option<BufferId>,
    /// The buffers that the kernel reduces into.
    reductions: IndexMap<BufferId, (ReduceOp, RowReach)>,
    reuses: Vec<Reuse>,
}

/// Which elements of a reduction's buffer one row contributes to.
#[derive(Clone, Copy, PartialEq)]
enum RowReach {
    /// Its equal share of the buffer, and no other row does.
    Share,
    /// Those that the loop nest's inner loops count through, and no other row does.
    Loops,
    /// Any.
    Any,
}

impl<'a> KernelBuilder<'a> {
    fn new(
        plan: &Plan,
        nodes: &'a [&'a Node],
        rows: &Index,
        shared: &'a IsShared<'a>,
        tasks: Tasks,
        parallelism: Parallelism,
    ) -> Self {
        let reducers = nodes.iter().filter(|node| node.kind == Kind::Reduce);
        let reductions = reducers.map(|node| {
            let is_local = node.is_local(&node.store.access, rows, &plan.buffers);
            let op = node.store.combine.expect("a reduction combines");
            (node.target(), (op, if is_local { RowReach::Share } else { RowReach::Any }))
        });
        let mut reductions: IndexMap<_, _> = reductions.collect();
        let nests = nest::nests(nodes, rows, shared);

        // One loop nest with one element to a row is a plain map: any of its loops can be the rows.
        let is_map = matches!(&nests[..], [only] if only.loops.is_empty());
        let rows = if is_map && *rows != 1 && tasks != Tasks::Rows {
            let nest = nest::nests(nodes, &1.into(), shared).remove(0);
            let targets: Vec<_> = nest.stores.iter().map(|own| buffer_of(&own.access)).collect();
            let len = |buffer: &BufferId| {
                reductions.contains_key(buffer).then(|| plan.buffers[*buffer].len.clone())
            };
            let lengths: Vec<_> = targets.iter().map(len).collect();
            let (rows, overlaps) = partition::rows_from_loops(nest, &lengths, tasks, parallelism);
            for (buffer, overlaps) in targets.iter().zip(overlaps) {
                let reach = if overlaps { RowReach::Any } else { RowReach::Loops };
                reductions.entry(*buffer).and_modify(|reduction| reduction.1 = reach);
            }
            rows
        } else {
            partition::rows_around(nests, rows)
        };
        let (contended, reuses) = (None, Vec::new());
        KernelBuilder { nodes, shared, rows, tasks, parallelism, contended, reductions, reuses }
    }

    /// Adds to `plan` the kernel, and any that combine its partial results.
    fn add(self, plan: &mut Plan) {
        let parallelism = self.parallelism;
        let (step, finishing) = self.launch(plan, IndexMap::new());
        plan.steps.push(step);
        finish(plan, finishing, parallelism);
    }

    /// Adds those, to run and to take memory only where `condition` is positive.
    fn add_if(self, plan: &mut Plan, condition: &Index) {
        let (steps, buffers) = (plan.steps.len(), plan.buffers.len());
        self.add(plan);
        for step in &mut plan.steps[steps..] {
            let Step::Launch(launch) = step else { unreachable!("only kernels were added") };
            launch.condition = Some(condition.clone());
        }
        let copies = condition.at_least(0).at_most(1);
        plan.buffers[buffers..].iter_mut().for_each(|own| own.len = &own.len * &copies);
    }

    /// Adds the kernel to `plan`, and gives its step and what combines its partial results. The
    /// reductions in `narrowed` are rounded into their other buffers once they are complete.
    fn launch(self, plan: &mut Plan, mut narrowed: Narrowed) -> (Step, Finishing) {
        let shared_span = match self.parallelism {
            Parallelism::Lanes(_) => lanes::shared_span(&self.rows),
            Parallelism::Cores => self.rows.span.clone(),
        };
        let Rows { count: rows, nests, work, length, span, .. } = self.rows;
        let provenance: Provenance = self.nodes.iter().map(|node| &node.provenance).collect();
        let longest = self.nodes.iter().rev().max_by_key(|node| node.iterations().nominal());
        let extents = longest.expect("a kernel has a node").extents.clone();
        let overlapping =
            || self.reductions.iter().filter(|(_, (_, reach))| *reach == RowReach::Any);
        let lengths = overlapping().map(|(&buffer, _)| plan.buffers[buffer].len.clone());
        let partials = lengths.reduce(|a, b| a + b);
        let per_task = match (self.tasks, self.parallelism) {
            (Tasks::Rows, _) => 1.into(),
            (_, Parallelism::Lanes(tuning)) => tuning.rows_per_task(&rows, &span, partials),
            (_, Parallelism::Cores) => match partials {
                Some(len) => partition::rows_per_partial(&rows, &length, len),
                None => partition::rows_per_task(&rows, &work),
            },
        };
        // Even with no rows, one task must fill in a reduction's identity.
        let tasks = rows.ceil_div(&per_task).at_least(1);
        let task = if tasks == 1 { 0.into() } else { Index::var(Var::Task) };

        let mut memories = Memories {
            plan,
            shared: self.shared,
            rows: &rows,
            tasks: &tasks,
            moved: IndexMap::new(),
            buffers: IndexSet::new(),
            scratch: Vec::new(),
            finishing: Finishing {
                nodes: Vec::new(),
                provenance: provenance.clone(),
                narrowed: Narrowed::new(),
            },
        };
        let (mut body, mut endings) = (Vec::new(), Vec::new());
        for (&buffer, &(op, _)) in overlapping() {
            let BufferType { dtype, len } = memories.plan.buffers[buffer].clone();
            let (each, loops) = (Index::var(FILL), vec![(FILL, 0.into(), len)]);
            if tasks != 1 && matches!(self.parallelism, Parallelism::Lanes(_)) {
                let start = memories.split_by_way_of_scratch(buffer, op);
                let from = memories.resolve(buffer, &each);
                let to = Access { memory: start.memory, offset: start.offset + &each };
                endings.push(copy([(from, dtype), (to, dtype)], loops.clone()));
            } else if tasks != 1 {
                memories.split_among_tasks(buffer, op);
            }
            body.push(fill(memories.resolve(buffer, &each), op, dtype, loops));
        }

        // A scatter may go on to add to a reduction's buffer: only the first store fills it.
        let (mut row_body, mut unfilled) = (Vec::new(), self.reductions.clone());
        let mut roundings = Vec::new();
        for (nest, loops) in nests {
            for store in &nest.stores {
                let buffer = buffer_of(&store.access);
                let BufferType { dtype, len } = memories.plan.buffers[buffer].clone();
                let (op, offset, loops) = match unfilled.swap_remove(&buffer) {
                    Some((op, RowReach::Share)) => {
                        let share = memories.share(&len);
                        let offset = memories.row() * &share + Index::var(FILL);
                        (op, offset, vec![(FILL, 0.into(), share)])
                    }
                    Some((op, RowReach::Loops)) => {
                        let offset = store.access.offset.clone();
                        let kept = loops.iter().filter(|l| offset.has(l.0)).cloned().collect();
                        (op, offset, kept)
                    }
                    _ => continue,
                };
                let access = memories.resolve(buffer, &offset);
                if let Some(narrow) = narrowed.swap_remove(&buffer) {
                    let narrow = memories.resolve(narrow, &offset);
                    let ends = [(access.clone(), DType::F64), (narrow, DType::F32)];
                    roundings.push(copy(ends, loops.clone()));
                }
                row_body.push(fill(access, op, dtype, loops));
            }
            let overwrites =
                |store: &Store| self.reuses.iter().any(|own| own.new == buffer_of(&store.access));
            let (last, stores): (Vec<_>, _) = nest.stores.into_iter().partition(overwrites);
            let mut actions = nest.body.into_actions(stores);
            actions.extend(last.into_iter().map(Action::Store));
            actions.iter_mut().for_each(|action| memories.resolve_in(action));
            row_body.push(nested(loops, actions));
        }
        assert!(narrowed.is_empty(), "one row completes each total");
        row_body.extend(roundings);
        let first_row = &task * &per_task;
        let last_row = if tasks == 1 {
            rows.clone()
        } else if per_task == 1 && rows.as_const().is_some() {
            &first_row + 1
        } else {
            (&first_row + per_task).at_most(&rows)
        };
        body.push(Stmt::Loop(Loop { var: ROW, start: first_row, end: last_row, body: row_body }));
        body.extend(endings);

        let Memories { buffers, scratch, finishing, .. } = memories;
        let dtypes = buffers.iter().map(|&buffer| plan.buffers[buffer].dtype).collect();
        let overwriting =
            self.reuses.iter().filter_map(|own| buffers.get_index_of(&own.new)).collect();
        let contended = self.contended.iter().filter_map(|own| buffers.get_index_of(own)).collect();
        let mut kernel = Kernel { buffers: dtypes, overwriting, contended, scratch, tasks, body };
        kernel.verify("the kernel builder");
        let (sizes, kernel) = (kernel.parameterise(), plan.kernels.insert_full(kernel).0);
        let (buffers, work) = (buffers.into_iter().collect(), rows * work);
        let (span, reuses, condition) = (shared_span, self.reuses, None);
        let launch =
            Launch { kernel, buffers, sizes, work, span, extents, provenance, reuses, condition };
        (Step::Launch(launch), finishing)
    }
}

/// Converts the first element to the dtype of the second and stores it there, in each iteration of `loops`.
fn copy([(source, from), (access, to)]: [(Access, DType); 2], loops: Vec<Bounds>) -> Stmt {
    let mut body = Body::default();
    let element = body.load(from, source);
    let value = body.convert(element, from, to);
    nested(loops, body.into_actions(vec![Store { access, value, combine: None }]))
}

/// Sets `access` to the identity of `op`, in each iteration of `loops`.
fn fill(access: Access, op: ReduceOp, dtype: DType, loops: Vec<Bounds>) -> Stmt {
    let mut body = Body::default();
    let value = body.constant(op.identity(dtype), dtype);
    nested(loops, body.into_actions(vec![Store { access, value, combine: None }]))
}

fn nested(mut loops: Vec<Bounds>, body: Vec<Action>) -> Stmt {
    let (var, start, end) = loops.pop().unwrap_or((FILL, 0.into(), 1.into()));
    let wrap = |inner, (var, start, end)| Stmt::Loop(Loop { var, start, end, body: vec![inner] });
    loops.into_iter().rev().fold(Stmt::VectorLoop(Loop { var, start, end, body }), wrap)
}

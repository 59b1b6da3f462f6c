//! A kernel of the loop IR: its groups, their scratch, and the barriers between its vector loops.

use cranegrad_ir::DType;
use rustc_hash::FxHashSet;

use super::group::EXCHANGE_BYTES;
use super::index::Turns;
use super::memory::{Place, Space};
use super::vector_loop::{self, Nest};
use super::{Binding, Emitter, Entry, Parameter, Usage, VECTOR_BYTES, WARP};
use crate::lower::loops::{Index, Kernel, Memory, Stmt, Var, VectorLoop};
use crate::lower::thresholds::GpuTuning;
use crate::runtime::device::Architecture;

const MAX_LANES: u32 = 256;
/// How many threads a block has, if each of its groups is within a warp.
const SHARED_BLOCK: u32 = 128;

/// As much of a launch's sizes as its code depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Grouping {
    pub lanes: u32,
    pub is_scratch_shared: bool,
    pub sums_wide: bool,
}

impl Grouping {
    /// How many lanes suit vector loops of up to `span` iterations. For a span that `is_dynamic` there are
    /// only two choices, since each takes code of its own.
    pub fn lanes(kernel: &Kernel, span: i64, is_dynamic: bool, gpu_tuning: &GpuTuning) -> u32 {
        let widths = vector_loops(&kernel.body)
            .into_iter()
            .map(|own| vector_loop::width(own, |memory| kernel.dtype(memory)));
        let turns = (span.max(1) as u64).div_ceil(widths.max().unwrap_or(1) as u64);
        let most = if span <= gpu_tuning.warp_span { WARP } else { MAX_LANES };
        if is_dynamic { most } else { turns.next_power_of_two().min(most.into()) as u32 }
    }

    /// The bytes of scratch that each group of so many `lanes` needs.
    pub fn scratch_bytes(kernel: &Kernel, lanes: u32) -> Index {
        let exchanges = |vector_loop: &VectorLoop| {
            vector_loop.stores().filter(|store| store.combine.is_some()).count()
                + usize::from(vector_loop::has_running_sum(vector_loop))
        };
        let exchanges = if lanes > WARP {
            vector_loops(&kernel.body).into_iter().map(exchanges).sum()
        } else {
            0
        };
        kernel.scratch.iter().map(room).sum::<Index>() + exchanges as i64 * EXCHANGE_BYTES
    }

    /// The most groups in a block.
    pub fn groups(self) -> u32 {
        if self.lanes > WARP { 1 } else { SHARED_BLOCK / self.lanes }
    }
}

fn room((dtype, len): &(DType, Index)) -> Index {
    (len * dtype.bytes() as i64).ceil_div(VECTOR_BYTES as i64) * VECTOR_BYTES as i64
}

fn vector_loops(stmts: &[Stmt]) -> Vec<&VectorLoop> {
    let mut vector_loops = Vec::new();
    Stmt::visit(stmts, &mut |stmt| {
        if let Stmt::VectorLoop(vector_loop) = stmt {
            vector_loops.push(vector_loop);
        }
    });
    vector_loops
}

/// The module of `kernel`, for a grid of any size whose blocks have whole groups.
pub(crate) fn kernel(
    kernel: &Kernel,
    bindings: &[Binding],
    grouping: Grouping,
    architecture: Architecture,
) -> Entry {
    let mut e = Emitter::new(architecture, grouping.lanes);
    e.contended = kernel.contended.iter().copied().map(Memory::Buffer).collect();
    e.sums_wide = grouping.sums_wide;
    bindings
        .iter()
        .enumerate()
        .for_each(|(number, &binding)| e.bind_buffer(Memory::Buffer(number), binding));

    let [threads, block, blocks] =
        ["%ntid.x", "%ctaid.x", "%nctaid.x"].map(|name| e.w.special(name));
    let groups = e.w.int("shr", threads, grouping.lanes.ilog2());
    let [before, all] = [block, blocks].map(|count| e.w.int("mul.lo", count, groups));
    let first = e.w.int("add", before, e.group.number);

    let bytes = Grouping::scratch_bytes(kernel, grouping.lanes);
    if bytes != 0 {
        let (space, address, number) = match grouping.is_scratch_shared {
            true => (Space::Shared, e.w.shared(), e.group.number),
            false => (Space::Global, e.w.parameter(Parameter::Scratch), first),
        };
        let bytes = e.index(&bytes);
        let offset = e.w.int("mul.lo", number, bytes);
        let mut free = e.advance(Place::new(space, address, DType::U8), offset);
        for (number, scratch) in kernel.scratch.iter().enumerate() {
            e.places.insert(Memory::Scratch(number), Place { dtype: scratch.0, ..free });
            let bytes = e.index(&room(scratch));
            free = e.advance(free, bytes);
        }
        e.group.exchange = Some(free);
    }

    let tasks = e.index(&kernel.tasks);
    let mut order = Order { bindings, pending: Footprint::default() };
    e.repeat([first, tasks, all], Turns::Apart, |e, task| {
        e.bind(Var::Task, task);
        order.repeated(e, &kernel.body);
    });
    e.report_fault();
    e.w.finish("fused", grouping.lanes * grouping.groups())
}

/// Puts a barrier wherever a lane may touch what another has, and one of the two writes.
struct Order<'a> {
    bindings: &'a [Binding],
    /// What has been touched since the last one.
    pending: Footprint,
}

/// Memories. All that may be aliased count as one, which is `None`.
#[derive(Clone, Default)]
struct Footprint {
    read: FxHashSet<Option<Memory>>,
    written: FxHashSet<Option<Memory>>,
}

impl Footprint {
    fn add(&mut self, other: Footprint) {
        self.read.extend(other.read);
        self.written.extend(other.written);
    }

    /// Whether one of the two reads what the other writes.
    fn feeds(&self, other: &Footprint) -> bool {
        !self.written.is_disjoint(&other.read) || !self.read.is_disjoint(&other.written)
    }
}

impl Order<'_> {
    fn footprint(&self, stmts: &[Stmt]) -> Footprint {
        let name = |memory| match memory {
            Memory::Buffer(number) if self.bindings[number].usage == Usage::Aliased => None,
            _ => Some(memory),
        };
        let mut all = Footprint::default();
        for vector_loop in vector_loops(stmts) {
            let combined = vector_loop
                .stores()
                .filter(|store| store.combine.is_some())
                .map(|store| &store.access);
            all.read.extend(vector_loop.loads().chain(combined).map(|access| name(access.memory)));
            all.written.extend(vector_loop.stores().map(|store| name(store.access.memory)));
        }
        all
    }

    fn wait(&mut self, e: &mut Emitter) {
        e.barrier();
        self.pending = Footprint::default();
    }

    /// The body of a loop. No two of its turns store to one element without reading it.
    fn repeated(&mut self, e: &mut Emitter, stmts: &[Stmt]) {
        self.block(e, stmts);
        if self.pending.feeds(&self.footprint(stmts)) {
            self.wait(e);
        }
    }

    fn block(&mut self, e: &mut Emitter, stmts: &[Stmt]) {
        for stmt in stmts {
            let own = self.footprint(std::slice::from_ref(stmt));
            if self.pending.feeds(&own) || !self.pending.written.is_disjoint(&own.written) {
                self.wait(e);
            }
            match (Nest::of(stmt, &e.contended), stmt) {
                (Some(nest), _) => {
                    e.nest(&nest);
                    self.pending.add(own);
                }
                (None, Stmt::Loop(outer)) => {
                    // The loop may have no turn.
                    let before = self.pending.clone();
                    e.each(outer.var, [&outer.start, &outer.end], Turns::Apart, |e| {
                        self.repeated(e, &outer.body)
                    });
                    self.pending.add(before);
                }
                _ => unreachable!("only the CPU's back end makes maps"),
            }
        }
    }
}

//! A kernel of the loop IR: its groups, their scratch, and the barriers between its vector loops.

use cranegrad_ir::DType;
use rustc_hash::FxHashSet;

use super::group::EXCHANGE_BYTES;
use super::index::Unroll;
use super::memory::{Pointer, StateSpace};
use super::vector_loop::{self, LaneLoop};
use super::{Binding, Emitter, Parameter, PtxModule, Usage, VECTOR_BYTES, WARP};
use crate::lower::loops::{Index, Kernel, Memory, Stmt, Var};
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
        let width = |inner| vector_loop::width(inner, |memory| kernel.dtype(memory));
        let widest = kernel.vector_loops().into_iter().map(width).max().unwrap_or(1);
        let vectors = (span.max(1) as u64).div_ceil(widest as u64);
        let most = if span <= gpu_tuning.warp_span { WARP } else { MAX_LANES };
        if is_dynamic { most } else { vectors.next_power_of_two().min(most.into()) as u32 }
    }

    /// The bytes of scratch that each group of so many `lanes` needs.
    pub fn scratch_bytes(kernel: &Kernel, lanes: u32) -> Index {
        let mut exchanges = 0;
        if lanes > WARP {
            for inner in kernel.vector_loops() {
                exchanges += inner.stores().filter(|store| store.combine.is_some()).count();
                exchanges += usize::from(inner.has_running_sum());
            }
        }
        kernel.scratch.iter().map(padded_bytes).sum::<Index>() + exchanges as i64 * EXCHANGE_BYTES
    }

    /// The most groups in a block.
    pub fn groups(self) -> u32 {
        if self.lanes > WARP { 1 } else { SHARED_BLOCK / self.lanes }
    }
}

fn padded_bytes((dtype, len): &(DType, Index)) -> Index {
    (len * dtype.bytes() as i64).ceil_div(VECTOR_BYTES as i64) * VECTOR_BYTES as i64
}

/// The module of `kernel`, for a grid of any size whose blocks have whole groups.
pub(crate) fn kernel(
    kernel: &Kernel,
    bindings: &[Binding],
    grouping: Grouping,
    architecture: Architecture,
) -> PtxModule {
    let mut e = Emitter::new(architecture, grouping.lanes);
    e.sums_wide = grouping.sums_wide;
    let contended = kernel.contended.iter().copied().map(Memory::Buffer).collect();
    let mut barriers = Barriers { bindings, contended, pending: AccessSets::default() };
    let written = barriers.accesses(&kernel.body).written;
    for (number, &binding) in bindings.iter().enumerate() {
        let memory = Memory::Buffer(number);
        e.bind_buffer(memory, binding, written.contains(&Some(memory)));
    }

    let [threads, block, blocks] =
        ["%ntid.x", "%ctaid.x", "%nctaid.x"].map(|name| e.w.special(name));
    let groups = e.w.int("shr", threads, grouping.lanes.ilog2());
    let [before, all] = [block, blocks].map(|count| e.w.int("mul.lo", count, groups));
    let first = e.w.int("add", before, e.group.number);

    let bytes = Grouping::scratch_bytes(kernel, grouping.lanes);
    if bytes != 0 {
        let (space, address, number) = match grouping.is_scratch_shared {
            true => (StateSpace::Shared, e.w.shared(), e.group.number),
            false => (StateSpace::Global, e.w.parameter(Parameter::Scratch), first),
        };
        let bytes = e.index(&bytes);
        let offset = e.w.int("mul.lo", number, bytes);
        let mut free = e.advance(Pointer::new(space, address, DType::U8), offset);
        for (number, scratch) in kernel.scratch.iter().enumerate() {
            e.pointers.insert(Memory::Scratch(number), free.cast(scratch.0));
            let bytes = e.index(&padded_bytes(scratch));
            free = e.advance(free, bytes);
        }
        e.group.exchange = Some(free);
    }

    let tasks = e.index(&kernel.tasks);
    e.repeat([first, tasks, all], Unroll::Never, |e, task| {
        e.bind(Var::Task, task);
        barriers.loop_body(e, &kernel.body);
    });
    e.report_fault();
    e.w.finish("fused", grouping.lanes * grouping.groups())
}

/// Puts a barrier wherever a lane may touch what another has, and one of the two writes.
struct Barriers<'a> {
    bindings: &'a [Binding],
    /// The memories in which several tasks may add to one element.
    contended: Vec<Memory>,
    /// What has been touched since the last barrier.
    pending: AccessSets,
}

/// The memories that some statements touch. All that may be aliased count as one, which is `None`.
#[derive(Clone, Default)]
struct AccessSets {
    read: FxHashSet<Option<Memory>>,
    written: FxHashSet<Option<Memory>>,
}

impl AccessSets {
    fn add(&mut self, other: AccessSets) {
        self.read.extend(other.read);
        self.written.extend(other.written);
    }

    /// Whether one of the two reads what the other writes.
    fn feeds(&self, other: &AccessSets) -> bool {
        !self.written.is_disjoint(&other.read) || !self.read.is_disjoint(&other.written)
    }
}

impl Barriers<'_> {
    fn accesses(&self, stmts: &[Stmt]) -> AccessSets {
        let name = |memory| match memory {
            Memory::Buffer(number) if self.bindings[number].usage == Usage::Aliased => None,
            _ => Some(memory),
        };
        let mut all = AccessSets::default();
        for vector_loop in Stmt::vector_loops(stmts) {
            all.read.extend(vector_loop.reads().map(name));
            all.written.extend(vector_loop.stores().map(|store| name(store.access.memory)));
        }
        all
    }

    fn wait(&mut self, e: &mut Emitter) {
        e.barrier();
        self.pending = AccessSets::default();
    }

    /// Emits the body of a loop. No two of its iterations store to one element without reading it.
    fn loop_body(&mut self, e: &mut Emitter, stmts: &[Stmt]) {
        for stmt in stmts {
            let own = self.accesses(std::slice::from_ref(stmt));
            if self.pending.feeds(&own) || !self.pending.written.is_disjoint(&own.written) {
                self.wait(e);
            }
            if let Some(lane_loop) = LaneLoop::of(stmt, &self.contended) {
                e.lane_loop(&lane_loop);
                self.pending.add(own);
                continue;
            }
            let Stmt::Loop(outer) = stmt else { unreachable!("fusion makes only loops") };
            // The loop may have no iteration, and then passes none of its barriers.
            let before = self.pending.clone();
            e.each(outer, Unroll::Never, |e| self.loop_body(e, &outer.body));
            self.pending.add(before);
        }
        if self.pending.feeds(&self.accesses(stmts)) {
            self.wait(e);
        }
    }
}

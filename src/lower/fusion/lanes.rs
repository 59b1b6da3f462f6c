//! Dividing a kernel's work for a GPU, where a task is the work of a few dozen or hundred lanes.
//!
//! It takes thousands of tasks to fill a GPU, so a task is one row unless it has partial results.
//! Everything depends on sizes alone.

use super::nest::ROW;
use super::partition::Rows;
use crate::lower::loops::{Index, IndexExt};
use crate::lower::thresholds::GpuTuning;

/// How many tasks have partial results, unless those are very small or very large.
const PARTIAL_TASKS: i64 = 512;
const MAX_PARTIAL_TASKS: i64 = 1 << 15;
/// There are more tasks while all their partial results have fewer elements than this.
const FEW_PARTIAL_ELEMENTS: i64 = 1 << 20;
/// There are never so many tasks that their partial results have more elements than this.
const MAX_PARTIAL_ELEMENTS: i64 = 1 << 24;
/// How many lanes share a long row.
const ROW_LANES: i64 = 256;
/// A longer row has its scratch in global memory, and takes one block a long time.
const LONG_ROW: i64 = 1 << 14;
/// So many long rows give each multiprocessor a block or two.
const ENOUGH_LONG_ROWS: i64 = 256;
/// A running sum of so many pieces takes one block less time than more kernels would take to start.
const FEW_PIECES: i64 = 4;
/// With so few lanes to a task, a warp has eight tasks, whose neighbouring elements fill a sector.
const STRIDED_LANES: i64 = 4;
const STRIDED_TASKS: i64 = 8;
/// The most iterations that so few lanes take, unless there are as many rows.
const MAX_STRIDED_SPAN: i64 = 1024;

/// Whether a kernel of several passes over `rows`, each of that `length`, still fills a GPU.
/// `partials` is the length of its largest reduction across rows, of which each task has a copy.
pub(super) fn fills_device(rows: i64, length: i64, partials: i64) -> bool {
    (length <= LONG_ROW || rows >= ENOUGH_LONG_ROWS)
        && partials <= MAX_PARTIAL_ELEMENTS / PARTIAL_TASKS
}

/// The span that decides how many lanes share each of `rows`. If rows are columns in memory, it is short.
pub(super) fn shared_span(Rows { count, nests, span, .. }: &Rows) -> Index {
    let (mut has_columns, mut has_runs) = (false, false);
    for (nest, loops) in nests {
        let Some(&(inner, ..)) = loops.last() else { continue };
        for access in nest.accesses() {
            let stride = access.offset.first_step(inner, 1);
            has_runs |= stride == 1;
            has_columns |= stride != 0 && access.offset.first_step(ROW, 1) == 1;
        }
    }
    let is_short = span.as_const().is_some_and(|span| span <= MAX_STRIDED_SPAN);
    let enough = if is_short { STRIDED_TASKS } else { MAX_STRIDED_SPAN };
    match has_columns && !has_runs && count.nominal() >= enough {
        true => span.as_const().map_or(STRIDED_LANES, |span| span.min(STRIDED_LANES)).into(),
        false => span.clone(),
    }
}

/// The loops of a kernel's only loop nest, as its reductions see them.
pub(super) struct SumLoops {
    /// The iterations of the outer loops that reach different elements.
    pub apart: Index,
    /// The iterations of the outer loops that add to the same elements.
    pub chain: Index,
    /// The iterations of the innermost loop.
    pub length: Index,
    /// Whether the innermost loop adds to one element.
    pub is_along_rows: bool,
}

impl GpuTuning {
    /// What is positive if each sum is best left to one task, since it is short or there are enough of them.
    pub(super) fn keeps_whole(&self, reduction: &SumLoops) -> Index {
        let SumLoops { apart, chain, length, is_along_rows } = reduction;
        let (lanes, terms, few) = match is_along_rows {
            true => (apart * ROW_LANES, chain * length, self.summed_piece),
            false => (apart * length, chain.clone(), self.short_chain),
        };
        if terms.as_const().is_some_and(|terms| terms <= few) || lanes.least() >= self.busy_lanes {
            return 1.into();
        }
        (-&terms + few).at_least(lanes - self.busy_lanes) + 1
    }

    /// Whether running sums along so many `rows` of that `length` may be too few and too long for a block each.
    pub(super) fn cuts_running_sum(&self, rows: &Index, length: &Index) -> bool {
        let is_long = length.as_const().is_none_or(|length| length > FEW_PIECES * self.piece);
        is_long && rows.least() < ENOUGH_LONG_ROWS
    }

    /// How many of `rows` a task takes, given the length of one's longest vector loop, and that of a task's
    /// partial results if it has any.
    pub(super) fn rows_per_task(
        &self,
        rows: &Index,
        span: &Index,
        partials: Option<Index>,
    ) -> Index {
        let Some(len) = partials.map(|len| len.at_least(1)) else { return 1.into() };
        let within = |elements: i64| Index::from(elements).floor_div(&len);
        let tasks = within(FEW_PARTIAL_ELEMENTS).at_least(PARTIAL_TASKS).at_most(MAX_PARTIAL_TASKS);
        let tasks = tasks.at_most(within(MAX_PARTIAL_ELEMENTS)).at_least(1);
        let amortising = (len * self.reads_per_partial).ceil_div(span.at_least(1));
        rows.ceil_div(tasks).at_least(amortising.at_most(self.short_chain)).at_least(1)
    }
}

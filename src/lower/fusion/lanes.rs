//! Dividing a kernel's work for a GPU, where a task is the work of a few dozen or hundred lanes.
//!
//! It takes thousands of tasks to fill a GPU, so a task is one row unless it has partial results.
//! Everything depends on sizes alone.

use crate::lower::loops::Index;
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

/// Whether a kernel of several passes over `rows`, each of that `length`, still fills a GPU.
/// `partials` is the length of its largest reduction across rows, of which each task has a copy.
pub(super) fn fills_device(rows: i64, length: i64, partials: i64) -> bool {
    (length <= LONG_ROW || rows >= ENOUGH_LONG_ROWS)
        && partials <= MAX_PARTIAL_ELEMENTS / PARTIAL_TASKS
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
    /// Whether each sum is best left to one task, since it is short or there are enough of them.
    pub(super) fn keeps_whole(&self, reduction: &SumLoops) -> bool {
        let SumLoops { apart, chain, length, is_along_rows } = reduction;
        let (lanes, terms, few) = match is_along_rows {
            true => (apart * ROW_LANES, chain * length, self.summed_piece),
            false => (apart * length, chain.clone(), self.short_chain),
        };
        terms.as_const().is_some_and(|terms| terms <= few) || lanes.nominal() >= self.busy_lanes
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

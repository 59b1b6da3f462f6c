//! Making the most of memory, for a kernel whose data does not fit in cache.
//!
//! An ordinary store first reads its cache line, so a result that nothing here reads is better
//! *streamed* past the cache. And a kernel that passes over each row several times would leave
//! memory idle in all but the first pass, so its longest pass *prefetches* the next row.

use std::collections::HashSet;

use indexmap::IndexSet;

use crate::loops::{Access, Index, IndexExt, Kernel, Memory, Stmt, Sweep, Var};

/// A launch streams if its buffers take more bytes than this. Otherwise the next kernel may well
/// find its results in the last-level cache.
pub(super) const MAX_CACHED_BYTES: usize = 24 << 20;
/// The fewest iterations of a sweep that streams. Its first and last line are stored as usual.
pub(super) const MIN_STREAM: i64 = 128;
/// The most elements in a row that is prefetched: a longer one would not stay in a core's cache.
const MAX_PREFETCHED_ROW: i64 = 1 << 15;

pub(super) struct Traffic<'a> {
    /// The buffers that are only stored to, and each element once.
    written: HashSet<Memory>,
    /// The sweep that prefetches, and what.
    ahead: Option<(&'a Sweep, Vec<Access>)>,
}

impl<'a> Traffic<'a> {
    pub fn of(kernel: &'a Kernel) -> Traffic<'a> {
        let written = only_stored(kernel).into_iter().map(Memory::Buffer).collect();
        let ahead = match kernel.body.last() {
            Some(Stmt::Loop(rows)) => next_row(&rows.body, rows.var),
            _ => None,
        };
        Traffic { written, ahead }
    }

    /// The stores of `sweep` that may stream. They have one offset, so they are aligned together.
    pub fn streamed(&self, sweep: &Sweep) -> Vec<Access> {
        let stores = sweep.stores().map(|store| &store.access);
        let mut stores = stores.filter(|access| self.written.contains(&access.memory)).peekable();
        let is_long = sweep.count().is_none_or(|count| count >= MIN_STREAM);
        let first = stores.peek().copied().filter(|_| is_long);
        stores
            .filter(|own| first.is_some_and(|first| first.offset == own.offset))
            .cloned()
            .collect()
    }

    pub fn prefetched(&self, sweep: &Sweep) -> Vec<Access> {
        let own = self.ahead.as_ref().filter(|(chosen, _)| std::ptr::eq(*chosen, sweep));
        own.map_or(Vec::new(), |(_, accesses)| accesses.clone())
    }
}

/// The arguments that `kernel` never reads.
pub(super) fn only_stored(kernel: &Kernel) -> Vec<usize> {
    let mut read = HashSet::new();
    Stmt::visit(&kernel.body, &mut |stmt| match stmt {
        Stmt::Sweep(sweep) => {
            let combined = sweep.stores().filter(|store| store.combine.is_some());
            read.extend(
                sweep.loads().chain(combined.map(|store| &store.access)).map(|own| own.memory),
            );
        }
        Stmt::Map { args, .. } => read.extend(args.iter().map(|own| own.memory)),
        Stmt::Loop(_) => {}
    });
    (0..kernel.buffers.len()).filter(|&number| !read.contains(&Memory::Buffer(number))).collect()
}

/// Lets other threads see what this one has streamed.
pub(super) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// The longest of the passes that `body` makes over the row `row`, and the loads of the next row
/// in terms of that pass's loops.
fn next_row(body: &[Stmt], row: Var) -> Option<(&Sweep, Vec<Access>)> {
    // Each sweep, with the variable of any loop around it.
    let passes = body.iter().filter_map(|stmt| match stmt {
        Stmt::Sweep(sweep) => Some((sweep, None)),
        Stmt::Loop(tiles) if let [Stmt::Sweep(sweep)] = &tiles.body[..] => {
            Some((sweep, Some(tiles.var)))
        }
        _ => None,
    });
    let passes: Vec<_> = passes.filter(|(sweep, _)| sweep.count() != Some(1)).collect();
    let (longest, around) = *passes.iter().max_by_key(|(sweep, _)| sweep.body.len())?;
    let next = Index::var(row) + 1;
    let moves_on = |access: &&Access| {
        let length = access.offset.slope(row).map_or(0, |length| length.nominal());
        matches!(access.memory, Memory::Buffer(_))
            && access.offset.data().is_empty()
            && (1..=MAX_PREFETCHED_ROW).contains(&length)
    };
    let alike = passes
        .iter()
        .filter(|(own, outer)| (own.var, &own.end, *outer) == (longest.var, &longest.end, around));
    let loads = alike.flat_map(|(sweep, _)| sweep.loads()).filter(moves_on);
    let loads =
        loads.filter(|access| access.offset.slope(longest.var).is_some_and(|step| step == 1));
    let ahead: IndexSet<_> =
        loads.map(|own| Access { offset: own.offset.replace(row, &next), ..*own }).collect();
    (passes.len() > 1).then(|| (longest, ahead.into_iter().collect()))
}

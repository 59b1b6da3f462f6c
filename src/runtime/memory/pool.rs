//! Blocks of memory that wait to be used again.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::error::Result;
use crate::runtime::lock;

/// One allocation, which dropping it frees.
pub(super) trait Block {
    fn bytes(&self) -> usize;
}

/// A pool keeps no more bytes idle than were ever in use at once.
pub(super) struct Pool<B>(Mutex<Ledger<B>>);

struct Ledger<B> {
    /// Oldest first.
    idle: VecDeque<B>,
    idle_bytes: usize,
    live_bytes: usize,
    peak_bytes: usize,
}

impl<B: Block> Pool<B> {
    pub const fn new() -> Self {
        let state = Ledger { idle: VecDeque::new(), idle_bytes: 0, live_bytes: 0, peak_bytes: 0 };
        Pool(Mutex::new(state))
    }

    /// A block of at least `bytes`, which are at least 64. If it `is_transient`, any larger one will do.
    pub fn obtain(
        &self,
        bytes: usize,
        is_transient: bool,
        allocate: impl Fn(usize) -> Result<B>,
    ) -> Result<B> {
        // A little room lets a size that grows reuse its block for a while.
        let bytes = bytes.checked_next_multiple_of(1 << (bytes.ilog2() - 6)).unwrap_or(bytes);
        let most = if is_transient { usize::MAX } else { bytes.saturating_add(bytes / 8) };
        let recycled = lock(&self.0).take(bytes, most);
        let block = recycled.map_or_else(|| allocate(bytes), Ok).or_else(|_| {
            self.release();
            allocate(bytes)
        })?;
        let mut state = lock(&self.0);
        state.live_bytes += block.bytes();
        state.peak_bytes = state.peak_bytes.max(state.live_bytes);
        Ok(block)
    }

    pub fn give_back(&self, block: B) {
        let mut state = lock(&self.0);
        state.live_bytes -= block.bytes();
        state.idle_bytes += block.bytes();
        state.idle.push_back(block);
        while state.idle_bytes > state.peak_bytes
            && let Some(oldest) = state.idle.pop_front()
        {
            state.idle_bytes -= oldest.bytes();
        }
    }

    /// Frees what is idle.
    pub fn release(&self) {
        let mut state = lock(&self.0);
        state.idle.clear();
        (state.idle_bytes, state.peak_bytes) = (0, state.live_bytes);
    }
}

impl<B: Block> Ledger<B> {
    /// The smallest idle block of `least` to `most` bytes. The newest wins a tie, as it may be in cache.
    fn take(&mut self, least: usize, most: usize) -> Option<B> {
        let fits = |(_, block): &(usize, &B)| (least..=most).contains(&block.bytes());
        let newest_first = self.idle.iter().enumerate().rev();
        let (position, block) = newest_first.filter(fits).min_by_key(|(_, block)| block.bytes())?;
        self.idle_bytes -= block.bytes();
        self.idle.remove(position)
    }
}

//! What a launch costs, in the units that decide a GPU's speed.

use std::collections::HashMap;
use std::iter::Sum;

use smallvec::SmallVec;

use crate::lanes::{self, Lanes, Mask, WARP_SIZE};
use crate::memory::{Access, Space};

/// Global memory is moved in aligned pieces of this size.
const SECTOR_BYTES: u64 = 32;
/// 128 KB, which is about what one multiprocessor's own cache holds.
const CACHED_SECTORS: u64 = 4096;
const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

/// The counts of one launch, or their sums over several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The blocks that touched global memory.
    pub active_blocks: u64,
    /// The different sectors of each warp's access to global memory.
    pub sectors: u64,
    /// The different bytes of each such access.
    pub used_bytes: u64,
    /// The bytes of the sectors that were read or written past a first-in, first-out cache of 128 KB. That is
    /// empty when a launch begins.
    pub moved_bytes: u64,
    /// The turns that accesses to shared memory would take if no two lanes met in a bank.
    pub shared_turns: u64,
    /// The further turns that they take.
    pub bank_conflicts: u64,
    /// The `mma` instructions that warps executed.
    pub tensor_products: u64,
}

impl Counts {
    /// The share of the sectors' bytes that were asked for.
    pub fn sector_use(&self) -> f64 {
        self.used_bytes as f64 / (self.sectors * SECTOR_BYTES) as f64
    }
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Counts>>(all: I) -> Counts {
        all.fold(Counts::default(), |a, b| Counts {
            active_blocks: a.active_blocks + b.active_blocks,
            sectors: a.sectors + b.sectors,
            used_bytes: a.used_bytes + b.used_bytes,
            moved_bytes: a.moved_bytes + b.moved_bytes,
            shared_turns: a.shared_turns + b.shared_turns,
            bank_conflicts: a.bank_conflicts + b.bank_conflicts,
            tensor_products: a.tensor_products + b.tensor_products,
        })
    }
}

#[derive(Default)]
pub(crate) struct Counter {
    pub counts: Counts,
    is_block_active: bool,
    sectors: HashMap<u64, Sector>,
    /// How many sectors have entered the cache.
    entered: u64,
}

#[derive(Default)]
struct Sector {
    /// It leaves the cache once so many have entered.
    evicted_at: u64,
    is_dirty: bool,
}

impl Counter {
    pub fn start_block(&mut self) {
        self.is_block_active = false;
    }

    /// Counts an access of so many `bytes` by each of `lanes`.
    pub fn add(&mut self, space: Space, access: Access, at: &Lanes, lanes: Mask, bytes: usize) {
        match space {
            Space::Global => self.add_global(access, distinct(at, lanes), bytes),
            Space::Shared => self.add_shared(at, lanes, bytes),
            _ => {}
        }
    }

    fn add_global(&mut self, access: Access, mut addresses: Addresses, bytes: usize) {
        self.counts.active_blocks += u64::from(!std::mem::replace(&mut self.is_block_active, true));
        self.counts.used_bytes += (addresses.len() * bytes) as u64;
        addresses.dedup_by_key(|address| *address / SECTOR_BYTES);
        self.counts.sectors += addresses.len() as u64;
        let writes = matches!(access, Access::Store | Access::AtomicStore);
        for address in addresses {
            let sector = self.sectors.entry(address / SECTOR_BYTES).or_default();
            let is_absent = sector.evicted_at <= self.entered;
            if is_absent {
                self.entered += 1;
                *sector = Sector { evicted_at: self.entered + CACHED_SECTORS, is_dirty: false };
            }
            let is_fetched = is_absent && access != Access::Store;
            let is_written_back = writes && !std::mem::replace(&mut sector.is_dirty, true);
            self.counts.moved_bytes +=
                SECTOR_BYTES * (u64::from(is_fetched) + u64::from(is_written_back));
        }
    }

    /// A turn serves as many consecutive lanes as the banks have room for, and one word of each bank.
    fn add_shared(&mut self, at: &Lanes, lanes: Mask, bytes: usize) {
        let words = bytes.div_ceil(BANK_BYTES);
        let together = WARP_SIZE / words;
        for first in (0..WARP_SIZE).step_by(together) {
            let mut addresses = distinct(at, lanes & Mask::MAX >> (WARP_SIZE - together) << first);
            addresses.dedup_by_key(|address| *address as usize / BANK_BYTES);
            let mut queues = [0; BANKS];
            for word in addresses.iter().map(|&address| address as usize / BANK_BYTES) {
                (word..word + words).for_each(|own| queues[own % BANKS] += 1);
            }
            if let Some(turns @ 1..) = queues.into_iter().max() {
                self.counts.shared_turns += 1;
                self.counts.bank_conflicts += turns - 1;
            }
        }
    }
}

type Addresses = SmallVec<[u64; WARP_SIZE]>;

/// The different addresses of `lanes`, in ascending order.
fn distinct(at: &Lanes, lanes: Mask) -> Addresses {
    let mut addresses: Addresses = lanes::each(lanes).map(|lane| at[lane]).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

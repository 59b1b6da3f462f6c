//! Who last touched each byte of a region, to find races.
//!
//! A record for every byte would be many times the size of the data. So records are kept by the
//! page and the kind of access, and each covers as many bytes as the narrowest access to its page.

use super::Span;
use super::clock::{Clock, Thread, Touch};

const PAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Load,
    Store,
    AtomicLoad,
    AtomicStore,
    /// `ld.nc`, whose cache does not see the stores of its own launch.
    NonCoherentLoad,
}

impl Access {
    fn conflicts(self) -> &'static [Access] {
        use Access::*;
        match self {
            Load | NonCoherentLoad => &[Store, AtomicStore],
            Store => &[Load, Store, AtomicLoad, AtomicStore],
            AtomicLoad => &[Store],
            AtomicStore => &[Load, Store],
        }
    }

    fn recorded_as(self) -> usize {
        (if self == Access::NonCoherentLoad { Access::Load } else { self }) as usize
    }

    pub fn noun(self) -> &'static str {
        match self {
            Access::Load => "a load",
            Access::Store => "a store",
            Access::AtomicLoad => "an atomic load",
            Access::AtomicStore => "an atomic update",
            Access::NonCoherentLoad => "a non-coherent load",
        }
    }
}

/// The earlier of two accesses that race.
pub(crate) struct Race {
    pub access: Access,
    pub culprit: String,
}

#[derive(Default)]
pub(crate) struct History {
    /// By page, and then by kind of access.
    pages: Vec<Option<Box<[Page; 4]>>>,
}

impl History {
    /// Records an aligned access to the region that starts at `start`.
    #[inline]
    pub fn record(
        &mut self,
        start: u64,
        Span { space, address, bytes }: Span,
        access: Access,
        thread: Thread,
        clock: &Clock,
    ) -> Result<(), Race> {
        // Counted from an address that is aligned for every access, as `start` may not be.
        let offset = (address - start) as usize + start as usize % Span::MAX_BYTES;
        let (number, offset) = (offset / PAGE_BYTES, offset % PAGE_BYTES);
        if number >= self.pages.len() {
            self.pages.resize_with(number + 1, || None);
        }
        let pages = self.pages[number].get_or_insert_default();
        for &earlier in access.conflicts() {
            for &touch in pages[earlier.recorded_as()].covering(offset, bytes) {
                let stale = access == Access::NonCoherentLoad && clock.is_of_this_launch(touch);
                if stale || !clock.precedes(touch, thread, space) {
                    return Err(Race { access: earlier, culprit: clock.culprit(touch, thread) });
                }
            }
        }
        for touch in pages[access.recorded_as()].exactly(offset, bytes) {
            clock.add(touch, thread, space);
        }
        Ok(())
    }
}

#[derive(Default)]
struct Page {
    /// Empty until the first access.
    touches: Vec<Touch>,
    /// Each touch covers 2 to this power of bytes.
    grain: u32,
}

impl Page {
    #[inline]
    fn covering(&self, offset: usize, bytes: usize) -> &[Touch] {
        let range = offset >> self.grain..((offset + bytes - 1) >> self.grain) + 1;
        self.touches.get(range).unwrap_or_default()
    }

    #[inline]
    fn exactly(&mut self, offset: usize, bytes: usize) -> &mut [Touch] {
        if self.touches.is_empty() || bytes < 1 << self.grain {
            self.refine(bytes.ilog2());
        }
        &mut self.touches[offset >> self.grain..(offset + bytes) >> self.grain]
    }

    #[cold]
    fn refine(&mut self, grain: u32) {
        let touch = |index| self.touches.get(index << grain >> self.grain).copied();
        let touches = (0..PAGE_BYTES >> grain).map(|index| touch(index).unwrap_or_default());
        *self = Page { touches: touches.collect(), grain };
    }
}

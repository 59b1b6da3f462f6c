//! Results that several tasks each sum a part of. The first part goes straight to the result.

use crate::scratch::{Scratch, Slot, piece};
use crate::simd::Float;
use crate::{Memory, Workers};

/// The elements that one task adds up.
const PIECE: usize = 1 << 13;

pub(crate) struct Partials<T> {
    /// The position of the result, and its number of elements.
    result: usize,
    len: usize,
    pub parts: usize,
    /// The parts after the first, which are laid out as the result is.
    others: Slot<T>,
}

impl<T: Float> Partials<T> {
    pub fn new(result: usize, len: usize, parts: usize, shared: &mut Scratch) -> Self {
        Partials { result, len, parts, others: shared.slot(&[parts - 1, len]) }
    }

    pub fn start(&self, memory: &Memory, part: usize) -> *mut T {
        match part {
            0 => memory.results[self.result].cast(),
            _ => self.others.of(memory.shared).wrapping_add((part - 1) * self.len),
        }
    }

    /// Adds the other parts to the first, in order.
    ///
    /// # Safety
    /// All parts must have been written, and nothing else may be using them.
    pub unsafe fn add_up(&self, memory: &Memory, workers: &dyn Workers) {
        let tasks = if self.parts > 1 { self.len.div_ceil(PIECE) } else { 0 };
        // SAFETY: each part has each piece, no two overlap, and each task has a piece of its own.
        unsafe {
            workers.run(tasks, &|task, _| {
                let range = piece(self.len, PIECE, task);
                let of = |part| {
                    let start = self.start(memory, part).add(range.start);
                    std::slice::from_raw_parts_mut(start, range.len())
                };
                let sums = of(0);
                for part in 1..self.parts {
                    sums.iter_mut().zip(of(part)).for_each(|(sum, term)| *sum = *sum + *term);
                }
            });
        }
    }
}

//! Sums that several tasks each have a part of. The first part goes straight to the result.

use std::ops::AddAssign;

use cranegrad_ir::DType;

use super::run::RunContext;
use crate::lower::plan::BufferId;

/// The elements that one task adds up.
const PIECE: usize = 1 << 12;

pub(super) struct Partials {
    pub out: BufferId,
    pub dtype: DType,
    /// The elements of the result, and of each part.
    pub len: usize,
    pub parts: usize,
    /// Where the parts after the first are in the run's shared scratch, in bytes.
    pub start: usize,
}

impl Partials {
    /// Where the parts end in the shared scratch.
    pub fn end(&self) -> usize {
        (self.parts - 1).saturating_mul(self.stride()).saturating_add(self.start)
    }

    pub fn address(&self, context: &RunContext, part: usize) -> *mut u8 {
        match part {
            0 => context.addresses.get(self.out),
            _ => context.shared().wrapping_add(self.start + (part - 1) * self.stride()),
        }
    }

    /// Adds the other parts to the first, in order.
    ///
    /// # Safety
    /// All parts must have been written, and nothing else may be using them.
    pub unsafe fn add_up(&self, context: &RunContext) {
        if self.parts == 1 {
            return;
        }
        // SAFETY: the type is the buffers', and each task has a piece of its own.
        context.workers.run(self.len.div_ceil(PIECE), &|_, piece| unsafe {
            match self.dtype {
                DType::F64 => self.add_piece::<f64>(context, piece * PIECE),
                _ => self.add_piece::<f32>(context, piece * PIECE),
            }
        });
    }

    unsafe fn add_piece<T: Copy + AddAssign>(&self, context: &RunContext, start: usize) {
        let len = PIECE.min(self.len - start);
        // SAFETY: each part has that piece, and no two overlap.
        let piece = |part| unsafe {
            std::slice::from_raw_parts_mut(self.address(context, part).cast::<T>().add(start), len)
        };
        let sums = piece(0);
        for part in 1..self.parts {
            sums.iter_mut().zip(piece(part)).for_each(|(sum, term)| *sum += *term);
        }
    }

    fn stride(&self) -> usize {
        (self.len * self.dtype.bytes()).next_multiple_of(64)
    }
}

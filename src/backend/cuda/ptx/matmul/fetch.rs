//! Loading an operand's slabs into shared memory. Elements beyond the operand's edges are zero.

use super::tiling::{LoadPattern, Tiling, axes};
use crate::backend::cuda::ptx::index::Unroll;
use crate::backend::cuda::ptx::memory::{Pointer, Values, as_moved};
use crate::backend::cuda::ptx::writer::{Guard, Value};
use crate::backend::cuda::ptx::{Emitter, WARP};
use crate::lower::loops::Memory;
use crate::lower::plan::{Axis, Matmul, MatmulOperand};

/// With more loads than this for a slab, a thread's registers could not hold their addresses.
const MAX_PREPARED: u32 = 8;

/// What one thread fetches of one operand, slab after slab.
pub(super) struct Fetcher<'m> {
    operand: &'m MatmulOperand,
    tiling: Tiling,
    side: usize,
    /// The start of the matrix, unless it is computed.
    matrix: Option<Pointer>,
    /// Where the tile starts along the outer axis, and where the operand ends.
    outer: [Value; 2],
    /// The thread's first line of the slab, how many lines there are, and the distance to its next.
    lines: [Value; 3],
    /// Its position within each line.
    within: Value,
    /// Its loads, unless they are so many that a loop works each out anew.
    prepared: Vec<Fetch>,
}

/// One vector load of a thread, and where its elements go in the slab.
struct Fetch {
    /// The operand's row or column, whether it has that one, and unless it is computed, where that starts.
    outer: Value,
    exists: Value,
    from: Option<Pointer>,
    /// The first position in the K dimension, counted from the slab's.
    k: Value,
    to: Value,
}

impl Emitter {
    /// The fetcher of the operand on `side`, for the tile that starts at `first` of the outer axis of `matrix`.
    pub(super) fn fetcher<'m>(
        &mut self,
        matmul: &'m Matmul,
        tiling: Tiling,
        side: usize,
        [matrix, first]: [Value; 2],
    ) -> Fetcher<'m> {
        let operand = &matmul.operands[side];
        let LoadPattern { is_along_k, width, .. } = tiling.patterns[side];
        let matrix = operand.prologue.is_none().then(|| {
            let batch: Axis =
                matmul.batch.iter().cloned().zip(operand.batch_strides.iter().cloned()).collect();
            let offsets = [self.index(&operand.offset), self.offset_along(&batch, matrix)];
            let buffer = self.pointers[&Memory::Buffer(operand.buffer)];
            offsets.into_iter().fold(buffer, |pointer, offset| self.advance(pointer, offset))
        });
        let outer = [first, self.index([&matmul.m, &matmul.n][side])];

        // Neighbouring threads go along one of the slab's axes, and then on to its next line.
        let along = usize::from(is_along_k);
        let extents = [tiling.extent(side), tiling.depth()];
        let per_line = extents[along] / width;
        let within = self.thread_bits((0, per_line.ilog2()), width, 0.into());
        let mut line = self.w.int("shr", self.group.thread, per_line.ilog2());
        if tiling.has_tensor_cores() && per_line == 4 {
            // Eight lanes fill two padded lines at once, which share no bank only if they are four apart.
            line = self.thread_bits((WARP.ilog2(), 3), 8, 0.into());
            line = self.thread_bits((3, 2), 1, line);
            line = self.thread_bits((2, 1), 4, line);
        }
        let (count, step) = (extents[1 - along], tiling.threads() / per_line);
        let lines = [line, count.into(), step.into()];
        let mut fetcher =
            Fetcher { operand, tiling, side, matrix, outer, lines, within, prepared: Vec::new() };
        if count / step <= MAX_PREPARED {
            for distance in (0..count).step_by(step as usize) {
                let line = self.w.int("add", line, distance);
                fetcher.prepared.push(self.prepare(&fetcher, line));
            }
        }
        fetcher
    }

    fn prepare(&mut self, fetcher: &Fetcher, line: Value) -> Fetch {
        let &Fetcher { operand, tiling, side, matrix, outer: [first, end], within, .. } = fetcher;
        let position =
            if tiling.patterns[side].is_along_k { [line, within] } else { [within, line] };
        let outer = self.w.int("add", first, position[0]);
        let from = matrix.map(|matrix| {
            let offset = self.offset_along(axes(operand, side)[0], outer);
            self.advance(matrix, offset)
        });
        let (exists, to) =
            (self.w.test("lt", outer, end), self.slab_offset(tiling, side, position));
        Fetch { outer, exists, from, k: position[1], to }
    }

    /// Begins to fill this thread's share of `stage`, with the slab at the start of a `range` of the K dimension.
    /// Gives what is on its way to registers, for [`Emitter::put`].
    pub(super) fn fetch(
        &mut self,
        fetcher: &Fetcher,
        stage: Pointer,
        range: [Value; 2],
    ) -> Vec<Values> {
        let slab = self.slab(fetcher.tiling, fetcher.side, stage);
        if fetcher.prepared.is_empty() {
            self.repeat(fetcher.lines, Unroll::Allowed, |e, line| {
                let fetch = e.prepare(fetcher, line);
                let loaded = e.fetch_one(fetcher, &fetch, slab, range);
                e.put_one(fetcher, &fetch, slab, loaded);
            });
        }
        fetcher.prepared.iter().map(|fetch| self.fetch_one(fetcher, fetch, slab, range)).collect()
    }

    pub(super) fn put(&mut self, fetcher: &Fetcher, stage: Pointer, loaded: Vec<Values>) {
        let slab = self.slab(fetcher.tiling, fetcher.side, stage);
        for (fetch, values) in fetcher.prepared.iter().zip(loaded) {
            self.put_one(fetcher, fetch, slab, values);
        }
    }

    /// An asynchronous copy gives no values.
    fn fetch_one(
        &mut self,
        &Fetcher { operand, tiling, side, .. }: &Fetcher,
        &Fetch { outer, exists, from, k, to }: &Fetch,
        slab: Pointer,
        [first, end]: [Value; 2],
    ) -> Values {
        let LoadPattern { width, is_asynchronous, .. } = tiling.patterns[side];
        let k = self.w.int("add", first, k);
        let is_within = self.w.test("lt", k, end);
        let exists = self.w.both(exists, is_within);
        let Some(from) = from else {
            let prologue = operand.prologue.as_ref().expect("it is not in memory");
            let value = self.computed(prologue, [[outer, k], [k, outer]][side]);
            let zero = self.w.constant(value.kind(), 0);
            return Values::from_elem(self.w.choose(value.kind(), exists, [value, zero]), 1);
        };
        let offset = self.offset_along(axes(operand, side)[1], k);
        let from = self.advance(from, offset);
        if is_asynchronous {
            let to = self.advance(slab, to);
            self.copy_async(to, from, width * from.dtype.bytes() as u32, exists);
            return Values::new();
        }
        let (from, count) = as_moved(from, width, slab.dtype);
        self.load(from, count, Guard(Some(exists)))
    }

    fn put_one(
        &mut self,
        fetcher: &Fetcher,
        &Fetch { from, to, .. }: &Fetch,
        slab: Pointer,
        values: Values,
    ) {
        let LoadPattern { width, is_asynchronous, .. } = fetcher.tiling.patterns[fetcher.side];
        if !is_asynchronous {
            let (to, dtype) = (self.advance(slab, to), from.map_or(slab.dtype, |from| from.dtype));
            self.store_moved(to, dtype, width, values, Guard::default());
        }
    }

    /// The first element of the slab on `side`, in `stage`.
    pub(super) fn slab(&mut self, tiling: Tiling, side: usize, stage: Pointer) -> Pointer {
        let offset = if side == 0 { 0 } else { tiling.slab_bytes(0) };
        self.advance(stage, offset).cast(tiling.slab_dtype)
    }

    /// Where a position along the outer axis and along K lies in the slab on `side`.
    pub(super) fn slab_offset(
        &mut self,
        tiling: Tiling,
        side: usize,
        [outer, k]: [Value; 2],
    ) -> Value {
        let strides = tiling.slab_strides(side);
        let mut offset = self.w.scaled(k, strides[1].into(), 0.into());
        if let skew @ 1.. = tiling.skew(side) {
            let fours = self.w.int("shr", outer, 2);
            offset = self.w.scaled(fours, skew.into(), offset);
        }
        self.w.scaled(outer, strides[0].into(), offset)
    }
}

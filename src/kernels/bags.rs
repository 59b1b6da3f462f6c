//! Combining rows of a table by bags. The rows lie anywhere, so each is asked for some time ahead.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use crate::operation::Zeros;
use crate::scratch::{CACHE_LINE, Scratch, Slot, piece, product, unravel};
use crate::simd::{Reader, Simd, prefetch, vectorised, with_reader, with_simd};
use crate::{Layout, Memory, Needs, Operation, Setting, Workers};

/// How many indices ahead a row is asked for.
const ROWS_AHEAD: usize = 16;
/// How much of a row that is read whole is asked for. The processor fetches the rest.
const COLUMNS_AHEAD: usize = 128;
/// About how many elements of the table a task reads.
const TASK_ELEMENTS: usize = 32 << 10;

/// The operands of bags, in the order in which a run gets them, and the result. Indices and offsets are
/// clamped to their ranges, and the offsets are taken in increasing order.
#[derive(Clone, Debug)]
pub struct Bags {
    /// `[rows, width]`, with at least one row.
    pub table: Layout,
    /// `[len]`, of `I64`.
    pub indices: Layout,
    /// `[bags]`, of `I64`: where each bag starts among the indices.
    pub offsets: Layout,
    /// `[bags, width]`, row-major.
    pub output: Layout,
}

enum Mode {
    Sum { factors: Option<Layout> },
    Argmax,
}

impl Bags {
    /// The operation that sums each bag's rows. If there are `factors`, they are its last operand.
    pub fn sum(self, factors: Option<Layout>, setting: Setting) -> Box<dyn Operation> {
        self.operation(Mode::Sum { factors }, setting)
    }

    /// The operation that gives the `I64` index of each column's first peak in each bag, or 0 if that is empty.
    pub fn argmax(self, setting: Setting) -> Box<dyn Operation> {
        self.operation(Mode::Argmax, setting)
    }

    fn operation(self, mode: Mode, setting: Setting) -> Box<dyn Operation> {
        if self.output.len() == 0 {
            return Zeros::like([&self.output]);
        }
        with_simd!(setting.vectors, self.table.element, |S| {
            Box::new(Pool::<S>::new(self, mode, setting))
        })
    }
}

struct Pool<S: Simd> {
    bags: Bags,
    mode: Mode,
    bags_per_task: usize,
    /// A bag's peaks so far.
    peaks: Slot<S::Float>,
    /// Shared: for each member of the batch, where its bags start, and then where the last ends.
    bounds: Slot<usize>,
    needs: Needs,
}

/// One member of the batch.
struct Member<'a> {
    bags: &'a Bags,
    table: *const u8,
    indices: *const i64,
}

impl Member<'_> {
    /// The index at `position`, which must exist.
    #[inline(always)]
    unsafe fn index(&self, position: usize) -> isize {
        let Bags { table, indices, .. } = self.bags;
        // SAFETY: the caller vouches for the position.
        let index = unsafe { *self.indices.offset(position as isize * indices.stride(0)) };
        index.max(0).min(table.size(0) as i64 - 1) as isize
    }

    /// The same, while so many columns of a later row are fetched, from the one at `offset` on.
    #[inline(always)]
    unsafe fn next_index(&self, position: usize, offset: isize, columns: usize) -> isize {
        let Bags { table, indices, .. } = self.bags;
        let bytes = table.element.bytes();
        // SAFETY: the later position is at most the last, and the caller vouches for its own.
        unsafe {
            let later = self.index((position + ROWS_AHEAD).min(indices.size(0) - 1));
            let start =
                self.table.wrapping_offset((later * table.stride(0) + offset) * bytes as isize);
            for line in 0..(columns * bytes).div_ceil(CACHE_LINE) {
                prefetch(start.wrapping_add(line * CACHE_LINE));
            }
            self.index(position)
        }
    }

    /// Sets `sums` from the indices at `positions`, as many columns at a time as stay in registers.
    #[inline(always)]
    unsafe fn sum<S: Simd, E: Reader>(
        &self,
        positions: Range<usize>,
        factor: impl Fn(usize) -> S::Float + Copy,
        sums: *mut S::Float,
    ) {
        let ((width, across), mut done) = (self.bags.table.dims[1], 0);
        while done < width {
            let (own, run) = (positions.clone(), if across == 1 { width - done } else { 1 });
            // SAFETY: the columns are among those that are left, and are consecutive in the table.
            done += unsafe {
                match run / S::LANES {
                    8.. => self.sum_columns::<S, E, 8>(own, factor, [done, S::LANES], sums),
                    2.. => self.sum_columns::<S, E, 2>(own, factor, [done, S::LANES], sums),
                    _ => self.sum_columns::<S, E, 1>(own, factor, [done, run.min(S::LANES)], sums),
                }
            };
        }
    }

    /// Sets `V` vectors of `sums`, of so many `lanes`, from the `first` column on. Gives the number of columns.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
    unsafe fn sum_columns<S: Simd, E: Reader, const V: usize>(
        &self,
        positions: Range<usize>,
        factor: impl Fn(usize) -> S::Float,
        [first, lanes]: [usize; 2],
        sums: *mut S::Float,
    ) -> usize {
        let (down, offset) =
            (self.bags.table.stride(0), first as isize * self.bags.table.stride(1));
        // SAFETY: the caller vouches for the positions and the columns, which are read and written exactly.
        unsafe {
            let mut totals = [S::zero(); V];
            for position in positions {
                let row = self.next_index(position, offset, V * lanes) * down + offset;
                let factor = S::splat(factor(position));
                for vector in 0..V {
                    let x = E::read::<S>(self.table, row + (vector * lanes) as isize, lanes);
                    totals[vector] = totals[vector].add(x.mul(factor));
                }
            }
            for vector in 0..V {
                totals[vector].store_first(sums.add(first + vector * lanes), lanes);
            }
        }
        V * lanes
    }

    /// Sets `winners` from the indices at `positions`.
    #[inline(always)]
    unsafe fn argmax<S: Simd, E: Reader>(
        &self,
        positions: Range<usize>,
        peaks: &mut [S::Float],
        winners: &mut [i64],
    ) {
        let [down, across] = [0, 1].map(|dim| self.bags.table.stride(dim));
        for position in positions.clone() {
            // SAFETY: the caller vouches for the positions.
            let index = unsafe { self.next_index(position, 0, peaks.len().min(COLUMNS_AHEAD)) };
            for (at, (peak, winner)) in peaks.iter_mut().zip(&mut *winners).enumerate() {
                // SAFETY: the row exists, and has a column for each peak.
                let x = unsafe { E::one::<S>(self.table, index * down + at as isize * across) };
                let wins = (x > *peak) | (position == positions.start);
                *peak = select_unpredictable(wins, x, *peak);
                *winner = select_unpredictable(wins, index as i64, *winner);
            }
        }
    }
}

impl<S: Simd> Pool<S> {
    fn new(bags: Bags, mode: Mode, setting: Setting) -> Self {
        let [mut scratch, mut shared] = [Scratch::default(), Scratch::default()];
        let (count, width) = (bags.offsets.size(0), bags.table.size(1));
        let per_bag = product(&[bags.indices.size(0) / count + 1, width]);
        let work = product(&[bags.offsets.len(), per_bag, 16]);
        Pool {
            bags_per_task: setting.size(TASK_ELEMENTS.div_ceil(per_bag), 2),
            peaks: scratch.slot(&[width]),
            bounds: shared.slot(&[bags.offsets.batch.len(), count + 1]),
            needs: Needs { scratch_bytes: scratch.bytes, shared_bytes: shared.bytes, work },
            bags,
            mode,
        }
    }

    fn bounds_of(&self, memory: &Memory, member: usize) -> *mut usize {
        self.bounds.of(memory.shared).wrapping_add(member * (self.bags.offsets.size(0) + 1))
    }

    unsafe fn find_bounds(&self, memory: &Memory, member: usize) {
        let Bags { indices, offsets, .. } = &self.bags;
        let (first, count) =
            (offsets.at(memory.operands[2], member, 0).cast::<i64>(), offsets.size(0));
        let bounds = self.bounds_of(memory, member);
        // SAFETY: the member has so many offsets, and the slot has room for one more bound.
        unsafe {
            for bag in 0..count {
                let offset = *first.offset(bag as isize * offsets.stride(0));
                bounds.add(bag).write(offset.clamp(0, indices.size(0) as i64) as usize);
            }
            bounds.add(count).write(indices.size(0));
            from_raw_parts_mut(bounds, count).sort_unstable();
        }
    }

    #[inline(always)]
    unsafe fn task<E: Reader>(
        &self,
        memory: &Memory,
        [number, part]: [usize; 2],
        scratch: *mut u8,
    ) {
        let bags @ Bags { table, indices, offsets, .. } = &self.bags;
        let (count, width, peaks) = (offsets.size(0), table.size(1), self.peaks.of(scratch));
        let table = table.at(memory.operands[0], number, 0);
        let member =
            Member { bags, table, indices: indices.at(memory.operands[1], number, 0).cast() };
        // SAFETY: the bounds are in order and within the indices, and the task has its bags' rows of the
        // output to itself. Those and the peaks are zeroed before they become slices.
        unsafe {
            let bounds = from_raw_parts(self.bounds_of(memory, number), count + 1);
            for bag in piece(count, self.bags_per_task, part) {
                let (positions, row) =
                    (bounds[bag]..bounds[bag + 1], (number * count + bag) * width);
                let sums = memory.results[0].cast::<S::Float>().add(row);
                match &self.mode {
                    Mode::Sum { factors: None } => {
                        member.sum::<S, E>(positions, |_| 1.0.into(), sums)
                    }
                    Mode::Sum { factors: Some(own) } => {
                        let first = own.at(memory.operands[3], number, 0);
                        let factor = |position: usize| {
                            let offset = position as isize * own.stride(0);
                            with_reader!(S, own.element, |F| F::one::<S>(first, offset))
                        };
                        member.sum::<S, E>(positions, factor, sums);
                    }
                    Mode::Argmax => {
                        let winners = memory.results[0].cast::<i64>().add(row);
                        winners.write_bytes(0, width);
                        peaks.write_bytes(0, width);
                        let peaks = from_raw_parts_mut(peaks, width);
                        member.argmax::<S, E>(positions, peaks, from_raw_parts_mut(winners, width));
                    }
                }
            }
        }
    }
}

impl<S: Simd> Operation for Pool<S> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers) {
        let Bags { table, offsets, .. } = &self.bags;
        let tasks = [offsets.batch.len(), offsets.size(0).div_ceil(self.bags_per_task)];
        // SAFETY: the caller vouches for the memory, and each task has bags of its own.
        unsafe {
            (0..tasks[0]).for_each(|member| self.find_bounds(memory, member));
            workers.run(tasks.iter().product(), &|task, scratch| {
                with_reader!(S, table.element, |E| {
                    vectorised!(S, self.task::<E>(memory, unravel(task, tasks), scratch))
                })
            });
        }
    }
}

//! Where each window of an image has its last NaN, or else its first largest element.
//!
//! The winner of each row of a window is found first, and then the winner among those. So the work grows
//! with the sum of a window's sides, and not with their product. The vector code takes the padding for
//! `-inf` and a NaN for `inf`, and leaves the few windows that either wins to a plain search.

use std::ops::Range;

use crate::operation::Zeros;
use crate::pack::{Matrix, Panels, pack};
use crate::scratch::{Scratch, Slot, piece, piece_len, product, unravel};
use crate::simd::{Float, MAX_LANES, Reader, Simd, are_finite, vectorised, with_reader, with_simd};
use crate::window::{Phases, Window, steps_within};
use crate::{Axis, Layout, Memory, Needs, Operation, Setting, Sliding, Workers};

/// About how many windows a task takes.
const WINDOWS: usize = 1024;

/// Positions in the flattened image. A window that misses the image gives the image's area.
#[derive(Clone, Debug)]
pub struct WindowArgmax {
    /// `[rows, columns]`, of floats.
    pub input: Layout,
    /// `[rows, columns]`, of `I64` and row-major.
    pub output: Layout,
    /// The size of the window, down and across. An `f32` must hold each.
    pub taps: [usize; 2],
    /// How it moves.
    pub sliding: [Sliding; 2],
}

impl WindowArgmax {
    /// The operation that computes it.
    pub fn operation(self, setting: Setting) -> Box<dyn Operation> {
        if self.output.len() == 0 || self.input.len() == 0 {
            return Zeros::like([&self.output]);
        }
        with_simd!(setting.vectors, self.input.element, |S| Box::new(Search::<S>::new(
            self, setting
        )))
    }
}

struct Search<S: Simd> {
    input: Layout,
    down: Window,
    across: Phases,
    /// The most rows of the output that a task takes.
    rows: usize,
    /// The elements in a row of a plane, and in a plane. A plane has a row for each that a task reads.
    pitch: usize,
    plane: usize,
    /// A plane for each phase.
    phases: Slot<S::Float>,
    /// A plane each: the winners of the windows' rows, and their taps.
    values: Slot<S::Float>,
    taps: Slot<S::Float>,
    needs: Needs,
}

impl<S: Simd> Search<S> {
    fn new(WindowArgmax { input, output, taps, sliding }: WindowArgmax, setting: Setting) -> Self {
        let window = |dim: usize| Window {
            sliding: sliding[dim],
            taps: taps[dim],
            places: output.size(dim),
            len: input.size(dim),
        };
        let (down, across, mut scratch) = (window(0), Phases::of(window(1)), Scratch::default());
        let most =
            (WINDOWS / across.window.places).max(4 * down.span(1) / down.sliding.stride).max(1);
        let (rows, pitch) = (
            piece_len(down.places, setting.size(most, 2), 1),
            across.window.places + across.reach(),
        );
        let plane = product(&[down.span(rows).min(down.len), pitch]) + 2 * S::LANES;
        let work = product(&[output.len(), taps[0] + taps[1] + 4, 16]);
        Search {
            phases: scratch.slot(&[across.count(), plane]),
            values: scratch.slot(&[plane]),
            taps: scratch.slot(&[plane]),
            needs: Needs { scratch_bytes: scratch.bytes, shared_bytes: 0, work },
            input,
            down,
            across,
            rows,
            pitch,
            plane,
        }
    }

    /// Copies the columns that `phase` reads of these `rows` of the image at `base`, with `-inf` around them.
    unsafe fn copy(&self, base: *const u8, rows: &Range<usize>, phase: usize, to: *mut S::Float) {
        let (input, window) = (&self.input, self.across.window);
        let inside = steps_within(
            window.position(0, phase),
            window.sliding.stride,
            self.pitch,
            &(0..window.len),
        );
        let first = window
            .position(inside.start, phase)
            .wrapping_mul(input.stride(1) * input.element.bytes() as isize);
        let across = Axis::new([(
            inside.len(),
            input.stride(1).wrapping_mul(window.sliding.stride as isize),
        )]);
        let matrix = Matrix {
            base: base.wrapping_offset(first),
            element: input.element,
            lines: &input.axis([0]),
            across: &across,
        };
        // SAFETY: those columns exist, and a plane has room for the rows.
        unsafe {
            pack::<S>(
                matrix,
                [rows.clone(), 0..inside.len()],
                &Panels::rows(to.add(inside.start), rows.len(), self.pitch),
            );
            for row in (0..rows.len()).map(|row| to.add(row * self.pitch)) {
                (0..inside.start)
                    .chain(inside.end..self.pitch)
                    .for_each(|at| *row.add(at) = S::Float::NEG_INFINITY);
            }
        }
    }

    /// Finds the winners along so many `rows`, which it takes for one long row.
    #[inline(always)]
    unsafe fn search_across(&self, rows: usize, scratch: *mut u8) {
        let (Phases { period, step, window }, planes) = (self.across, self.phases.of(scratch));
        for at in (0..(rows * self.pitch).saturating_sub(self.across.reach())).step_by(S::LANES) {
            // SAFETY: no tap reads more than a vector past its plane's rows.
            unsafe {
                let (mut best, mut leader, mut tap) =
                    (S::splat(S::Float::NEG_INFINITY), S::zero(), S::zero());
                let (infinity, mut phase, mut ahead) = (S::constant(f64::INFINITY), 0, 0);
                for _ in 0..window.taps {
                    let x = S::load(planes.add(phase * self.plane + at + ahead));
                    let x = x.if_less(infinity, x, infinity);
                    (best, leader) = (x.max(best), best.if_less(x, tap, leader));
                    tap = tap.add(S::constant(1.0));
                    (phase, ahead) =
                        if phase + 1 == period { (0, ahead + step) } else { (phase + 1, ahead) };
                }
                best.store(self.values.of(scratch).add(at));
                leader.store(self.taps.of(scratch).add(at));
            }
        }
    }

    /// Fills one row of the output from the winners along the `rows`.
    #[inline(always)]
    unsafe fn search_down(
        &self,
        base: *const u8,
        rows: &Range<usize>,
        place: usize,
        out: *mut i64,
        scratch: *mut u8,
    ) {
        let (down, across) = (self.down, self.across.window);
        let taps = steps_within(down.position(place, 0), down.sliding.dilation, down.taps, rows);
        for at in (0..across.places).step_by(S::LANES) {
            // SAFETY: the planes have each of those rows, and a spare vector.
            unsafe {
                let (mut best, mut leaders) = (S::splat(S::Float::NEG_INFINITY), [S::zero(); 2]);
                for tap in taps.clone() {
                    let at = (down.position(place, tap) as usize - rows.start) * self.pitch + at;
                    let (x, column) = (
                        S::load(self.values.of(scratch).add(at)),
                        S::load(self.taps.of(scratch).add(at)),
                    );
                    leaders = [
                        best.if_less(x, S::constant(tap as f64), leaders[0]),
                        best.if_less(x, column, leaders[1]),
                    ];
                    best = x.max(best);
                }
                let [mut values, mut row_taps, mut column_taps] = [[S::Float::ZERO; MAX_LANES]; 3];
                best.store(values.as_mut_ptr());
                leaders[0].store(row_taps.as_mut_ptr());
                leaders[1].store(column_taps.as_mut_ptr());
                let of_taps = |lane: usize| {
                    let [row, column] = [row_taps[lane], column_taps[lane]]
                        .map(|tap| Into::<f64>::into(tap).to_int_unchecked::<i32>() as usize);
                    down.position(place, row) * across.len as isize
                        + across.position(at + lane, column)
                };
                // With no branch for each lane, the compiler uses vectors.
                if at + S::LANES <= across.places && are_finite(&values[..S::LANES]) {
                    (0..S::LANES).for_each(|lane| out.add(at + lane).write(of_taps(lane) as i64));
                    continue;
                }
                for (lane, value) in values[..S::LANES.min(across.places - at)].iter().enumerate() {
                    let position = match value.is_finite() {
                        true => of_taps(lane),
                        false => self.search_plainly(base, [place, at + lane]),
                    };
                    out.add(at + lane).write(position as i64);
                }
            }
        }
    }

    #[cold]
    #[allow(clippy::eq_op, reason = "it tests for NaN")]
    unsafe fn search_plainly(&self, base: *const u8, places: [usize; 2]) -> isize {
        let (input, mut winner) = (&self.input, None);
        let [rows, columns] =
            [(self.down, places[0]), (self.across.window, places[1])].map(|(own, place)| {
                let taps = steps_within(
                    own.position(place, 0),
                    own.sliding.dilation,
                    own.taps,
                    &(0..own.len),
                );
                taps.map(move |tap| own.position(place, tap))
            });
        for (row, column) in rows.flat_map(|row| columns.clone().map(move |column| (row, column))) {
            let offset = row * input.stride(0) + column * input.stride(1);
            // SAFETY: the pixel is within the image.
            let x = with_reader!(S, input.element, |E| unsafe { E::one::<S>(base, offset) });
            if winner.is_none_or(|(best, _)| x > best || x != x) {
                winner = Some((x, row * input.size(1) as isize + column));
            }
        }
        winner.map_or((input.size(0) * input.size(1)) as isize, |(_, position)| position)
    }

    unsafe fn task(&self, memory: &Memory, image: usize, number: usize, scratch: *mut u8) {
        let (down, base) = (self.down, self.input.at(memory.operands[0], image, 0));
        let places = piece(down.places, self.rows, number);
        let within = |position: isize| position.clamp(0, down.len as isize) as usize;
        let rows = within(down.position(places.start, 0))
            ..within(down.position(places.end - 1, down.taps - 1) + 1);
        // SAFETY: the planes have room for those rows, and the task has its rows of the output to itself.
        unsafe {
            for phase in 0..self.across.count() {
                self.copy(base, &rows, phase, self.phases.of(scratch).add(phase * self.plane));
            }
            vectorised!(S, self.search_across(rows.len(), scratch));
            for place in places {
                let out = memory.results[0]
                    .cast::<i64>()
                    .add((image * down.places + place) * self.across.window.places);
                vectorised!(S, self.search_down(base, &rows, place, out, scratch));
            }
        }
    }
}

impl<S: Simd> Operation for Search<S> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers) {
        let tasks = [self.input.batch.len(), self.down.places.div_ceil(self.rows)];
        // SAFETY: the caller vouches for the memory, and each task has rows of its own.
        unsafe {
            workers.run(tasks.iter().product(), &|task, scratch| {
                let [image, number] = unravel(task, tasks);
                self.task(memory, image, number, scratch);
            });
        }
    }
}

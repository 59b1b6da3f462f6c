//! Bringing an operand's slabs into shared memory. Beyond the operand's edges they are zero.

use cranegrad_ir::DType;

use super::tiling::{Reading, Slab, Tiling, axes};
use crate::backend::cuda::ptx::Emitter;
use crate::backend::cuda::ptx::memory::{Place, Run};
use crate::backend::cuda::ptx::writer::{Guard, Value};
use crate::lower::loops::{Index, Memory, Ranges, Var, unflatten};
use crate::lower::plan::{Axis, Epilogue, Matmul};

/// A position along one axis.
const ALONG: Var = Var::Loop(4);

/// What one thread fetches of one operand, slab after slab.
pub(super) struct Fetcher {
    runs: Vec<Fetch>,
    /// The offset of the term [`ALONG`].
    term_offset: Index,
    /// How many elements a run has, and how far apart they are in the slab.
    len: usize,
    stride: u32,
}

struct Fetch {
    /// Where its line has term 0, and whether that line exists.
    from: Place,
    exists: Value,
    /// Its first term, counted from the slab's.
    term: Value,
    to: Place,
}

/// The offset of the position `var` along `axis`.
fn offset(axis: &[(Index, Index)], var: Var) -> Index {
    let (extents, strides): (Vec<_>, Vec<_>) = axis.iter().cloned().unzip();
    let mut ranges = Ranges::default();
    let position = unflatten(&ranges.declare(var, extents.iter().product()), &extents, &ranges);
    position.iter().zip(&strides).map(|(coordinate, stride)| coordinate * stride).sum()
}

impl Emitter {
    /// For the operand on `side`, and the tile that starts at `first` of its outer axis.
    pub(super) fn fetcher(
        &mut self,
        matmul: &Matmul,
        tiling: Tiling,
        side: usize,
        first: Value,
        shared: Place,
    ) -> Fetcher {
        let (operand, Reading { is_along_terms, run }) =
            (&matmul.operands[side], tiling.readings[side]);
        let batch: Axis =
            matmul.batch.iter().cloned().zip(operand.batch_strides.iter().cloned()).collect();
        let start = self.index(&(&operand.offset + offset(&batch, Epilogue::POSITION[0])));
        let matrix = self.advance(self.places[&Memory::Buffer(operand.buffer)], start);
        let (Slab { offset: slab, strides }, count) =
            (tiling.slab(side), self.index([&matmul.m, &matmul.n][side]));
        let slab = Place { dtype: tiling.slab_dtype, ..self.advance(shared, slab) };
        let [outer_offset, term_offset] = axes(operand, side).map(|axis| offset(axis, ALONG));

        // Neighbouring threads go along one of the slab's axes, and then on to its next line.
        let (along, extents) = (usize::from(is_along_terms), [tiling.extent(side), tiling.depth()]);
        let per_line = extents[along] / run;
        let (within, line) = (
            self.w.int("and", self.group.thread, per_line - 1),
            self.w.int("shr", self.group.thread, per_line.ilog2()),
        );
        let within = self.w.int("mul.lo", within, run);
        // Tensor cores take the bits as they are, so pairs move as words.
        let is_paired = tiling.has_tensor_cores() && run > 1;
        let moved =
            |place: Place| if is_paired { Place { dtype: DType::I32, ..place } } else { place };
        let fetch = |lines: u32| {
            let mut position = [self.w.int("add", line, lines); 2];
            position[along] = within;
            let outer = self.w.int("add", first, position[0]);
            let outer_offset = self.along(&outer_offset, outer);
            let inside = self.w.int("mul.lo", position[0], strides[0]);
            let inside = self.w.scaled(position[1], strides[1].into(), inside);
            let (from, to) =
                (self.advance(matrix, outer_offset), moved(self.advance(slab, inside)));
            Fetch { from, exists: self.w.test("lt", outer, count), term: position[1], to }
        };
        let runs = (0..extents[1 - along])
            .step_by((tiling.threads() / per_line) as usize)
            .map(fetch)
            .collect();
        Fetcher {
            runs,
            term_offset,
            len: (run >> u32::from(is_paired)) as usize,
            stride: strides[along],
        }
    }

    fn along(&mut self, offset: &Index, position: Value) -> Value {
        self.scoped(|e| (e.bind(ALONG, position), e.index(offset)).1)
    }

    /// Loads this thread's share of the slab that starts at the term `first`, of `terms` in all.
    pub(super) fn fetch(&mut self, fetcher: &Fetcher, first: Value, terms: Value) -> Vec<Run> {
        let fetch = |&Fetch { from, exists, term, to }: &Fetch| {
            let term = self.w.int("add", first, term);
            let (offset, is_within) =
                (self.along(&fetcher.term_offset, term), self.w.test("lt", term, terms));
            let (from, guard) =
                (self.advance(from, offset), Guard(Some(exists)).and(&mut self.w, is_within));
            self.load(
                if to.dtype == DType::I32 { Place { dtype: to.dtype, ..from } } else { from },
                fetcher.len,
                guard,
            )
        };
        fetcher.runs.iter().map(fetch).collect()
    }

    pub(super) fn put(&mut self, fetcher: &Fetcher, runs: Vec<Run>) {
        for (&Fetch { from, to, .. }, mut run) in fetcher.runs.iter().zip(runs) {
            if to.dtype == DType::F32 {
                run = run.into_iter().map(|element| self.decode(from.dtype, element)).collect();
            }
            for (piece, number) in
                run.chunks(if fetcher.stride == 1 { run.len() } else { 1 }).zip(0..)
            {
                let place = self.advance(to, number * fetcher.stride);
                self.store(place, piece, Guard::default());
            }
        }
    }
}

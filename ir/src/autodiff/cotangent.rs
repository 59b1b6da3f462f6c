//! Adding up the contributions to one value's cotangent.
//!
//! The transpose of a slice or a gather touches only part of its operand. Such parts are kept
//! apart until the total is needed, so that slices which tile a value become one `concat`, and a
//! scatter lands on the dense sum, with no zero-filled array for either.
//!
//! Narrow floats add up in `f32`: in `bf16`, a sum of ones would stop at 256.

use super::Result;
use crate::{BinaryOp, Builder, Op, Origin, Size, Type, Value};

/// How many runs a window is tried in. One slice, read at each step of a loop, makes a run for each.
const OPEN_RUNS: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Cotangent {
    dense: Option<Value>,
    windows: Vec<Window>,
    scatters: Vec<Scatter>,
}

#[derive(Clone)]
struct Window {
    dim: usize,
    start: Size,
    values: Value,
}

#[derive(Clone)]
struct Scatter {
    dim: usize,
    index: Value,
    updates: Value,
    origin: Option<Origin>,
}

/// Windows that follow one another along `dim`, and the zeros between them.
struct Run {
    dim: usize,
    end: Size,
    pieces: Vec<Value>,
}

impl Cotangent {
    /// Adds a contribution to every element.
    pub fn add(&mut self, b: &mut Builder, values: Value) -> Result<()> {
        self.dense = Some(match self.dense {
            Some(sum) => {
                let wide = b.ty(values).dtype.widened();
                let (sum, values) = (b.convert(sum, wide)?, b.convert(values, wide)?);
                b.binary(BinaryOp::Add, sum, values)?
            }
            None => values,
        });
        Ok(())
    }

    /// Adds a contribution to the positions from `start` on, along `dim`.
    pub fn add_at(&mut self, dim: usize, start: Size, values: Value) {
        self.windows.push(Window { dim, start, values });
    }

    /// Adds a contribution to the positions that `index` names along `dim`.
    pub fn add_indexed(
        &mut self,
        dim: usize,
        index: Value,
        updates: Value,
        origin: Option<Origin>,
    ) {
        self.scatters.push(Scatter { dim, index, updates, origin });
    }

    /// The sum, of type `ty`, unless nothing was added.
    pub fn total(mut self, b: &mut Builder, ty: &Type) -> Result<Option<Value>> {
        for mut run in runs(b, std::mem::take(&mut self.windows), ty)? {
            run.skip_to(b, &ty.shape[run.dim], ty)?;
            let joined = b.push(Op::Concat(run.dim), &run.pieces)?;
            self.add(b, joined)?;
        }
        // A single scatter rounds once as it is.
        let is_single = self.dense.is_none() && self.scatters.len() == 1;
        let dtype = if is_single { ty.dtype } else { ty.dtype.widened() };
        for Scatter { dim, index, updates, origin } in self.scatters {
            let base = self.dense.map_or_else(|| b.full(0.0, ty.with_dtype(dtype)), Ok)?;
            let outer_origin = b.set_origin(origin);
            let (base, updates) = (b.convert(base, dtype)?, b.convert(updates, dtype)?);
            self.dense = Some(b.push(Op::ScatterAdd(dim), &[base, index, updates])?);
            b.set_origin(outer_origin);
        }
        self.dense.map(|total| b.convert(total, ty.dtype)).transpose()
    }
}

/// Lays the windows out in few runs. Windows that might overlap go into different ones.
fn runs(b: &mut Builder, mut windows: Vec<Window>, ty: &Type) -> Result<Vec<Run>> {
    // Any value of the symbols serves: a poor order only makes more runs.
    let place =
        |w: &Window| [&w.start, &b.ty(w.values).shape[w.dim]].map(|n| n.eval(&|_| Some(64)));
    windows.sort_by_cached_key(place);
    let mut runs: Vec<Run> = Vec::new();
    for Window { dim, start, values } in windows {
        let has_room = |run: &Run| run.dim == dim && (&start - &run.end).is_nonnegative();
        let mut open = runs.len().saturating_sub(OPEN_RUNS)..runs.len();
        let position = open.find(|&run| has_room(&runs[run])).unwrap_or_else(|| {
            runs.push(Run { dim, end: 0.into(), pieces: Vec::new() });
            runs.len() - 1
        });
        let run = &mut runs[position];
        run.skip_to(b, &start, ty)?;
        run.end = start + &b.ty(values).shape[dim];
        run.pieces.push(values);
    }
    Ok(runs)
}

impl Run {
    fn skip_to(&mut self, b: &mut Builder, position: &Size, ty: &Type) -> Result<()> {
        if *position != self.end {
            self.pieces.push(b.full(0.0, ty.with_size(self.dim, position - &self.end))?);
        }
        Ok(())
    }
}

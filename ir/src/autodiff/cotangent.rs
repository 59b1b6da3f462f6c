//! Adding up the contributions to one value's cotangent.
//!
//! The transpose of a slice or a gather touches only part of its operand. Such parts are kept
//! apart until the total is needed, so that slices which tile a value become one `concat`, and a
//! scatter lands on the dense sum, with no zero-filled array for either.
//!
//! Narrow floats add up in `f32`: in `bf16`, a sum of ones would stop at 256.

use super::Result;
use crate::{BinaryOp, Builder, Op, Origin, Size, Type, Value};

/// How many tilings a slice is tried in. One slice, read at each step of a loop, makes a tiling for each.
const OPEN_TILINGS: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Cotangent {
    dense: Option<Value>,
    pub slices: Vec<Slice>,
    pub scatters: Vec<Scatter>,
}

/// A contribution to the positions from `start` on, along `dim`.
#[derive(Clone)]
pub(super) struct Slice {
    pub dim: usize,
    pub start: Size,
    pub values: Value,
}

/// A contribution to the positions that `index` names along `dim`.
#[derive(Clone)]
pub(super) struct Scatter {
    pub dim: usize,
    pub index: Value,
    pub updates: Value,
    pub origin: Option<Origin>,
}

/// Slices that follow one another along `dim`, and the zeros between them.
struct SliceTiling {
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

    /// The sum, of type `ty`, unless nothing was added.
    pub fn total(mut self, b: &mut Builder, ty: &Type) -> Result<Option<Value>> {
        for mut tiling in tilings(b, std::mem::take(&mut self.slices), ty)? {
            tiling.skip_to(b, &ty.shape[tiling.dim], ty)?;
            let joined = b.push(Op::Concat(tiling.dim), &tiling.pieces)?;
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

/// Lays the slices out in few tilings. Slices that might overlap go into different ones.
fn tilings(b: &mut Builder, mut slices: Vec<Slice>, ty: &Type) -> Result<Vec<SliceTiling>> {
    // Any value of the symbols serves: a poor order only makes more tilings.
    let key = |x: &Slice| [&x.start, &b.ty(x.values).shape[x.dim]].map(|n| n.eval(&|_| Some(64)));
    slices.sort_by_cached_key(key);
    let mut tilings: Vec<SliceTiling> = Vec::new();
    for Slice { dim, start, values } in slices {
        let has_room = |own: &SliceTiling| own.dim == dim && (&start - &own.end).is_nonnegative();
        let mut open = tilings.len().saturating_sub(OPEN_TILINGS)..tilings.len();
        let tiling = match open.find(|&at| has_room(&tilings[at])) {
            Some(at) => &mut tilings[at],
            None => tilings.push_mut(SliceTiling { dim, end: 0.into(), pieces: Vec::new() }),
        };
        tiling.skip_to(b, &start, ty)?;
        tiling.end = start + &b.ty(values).shape[dim];
        tiling.pieces.push(values);
    }
    Ok(tilings)
}

impl SliceTiling {
    fn skip_to(&mut self, b: &mut Builder, position: &Size, ty: &Type) -> Result<()> {
        if *position != self.end {
            self.pieces.push(b.full(0.0, ty.with_size(self.dim, position - &self.end))?);
        }
        Ok(())
    }
}

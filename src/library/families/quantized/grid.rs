//! Between `f32` and 8-bit integers.

use cranegrad::custom::{CustomOp, named};
use cranegrad::{DType, Result, Tensor, Tree};

use super::levels::{Levels, StraightThrough};
use super::require;

/// Says what integers stand for: `q` is `(q - zero_point) * scale`.
///
/// Both are read when a program runs and get no gradient, so a grid can be an argument of a
/// [`jit`](cranegrad::jit) function and change without a recompile.
#[derive(Clone, Debug, Tree)]
pub struct Grid {
    #[tree(frozen)]
    scale: Tensor,
    zero_point: Tensor,
}

impl Grid {
    /// Each is a number or has rank 0. Where the grid is used, the scale must be positive and
    /// finite once rounded to `f32`, and the zero point an integer within the quantised dtype.
    pub fn new(scale: impl Into<Tensor>, zero_point: impl Into<Tensor>) -> Grid {
        Grid { scale: scale.into(), zero_point: zero_point.into() }
    }

    /// `owner` names the grid's tensor in errors.
    pub(super) fn checked(&self, dtype: DType, owner: &str) -> Result<CheckedGrid> {
        let levels = Levels::new(dtype, &self.zero_point, &format!("the zero point of {owner}"))?;
        let what = format!("the scale of {owner}");
        require!(self.scale.rank() == 0, Shape, "{what} must be a number or have rank 0");
        require!(self.scale.dtype() != DType::Bool, DType, "{what} cannot be a bool");
        let scale = self.scale.detach()?.to(DType::F32)?;
        let holds = scale.gt(0)?.logical_and(scale.le(f32::MAX)?)?;
        let scale = scale.ensure(&holds, &format!("{what} must be positive and finite"))?;
        Ok(CheckedGrid { scale, levels })
    }
}

pub(super) struct CheckedGrid {
    pub scale: Tensor,
    pub levels: Levels,
}

impl CheckedGrid {
    /// The nearest level to each element, and whether that needed no clamp.
    pub fn quantize(&self, input: &Tensor) -> Result<(Tensor, Tensor)> {
        let dtype = input.dtype();
        require!(dtype == DType::F32, DType, "only f32 can be quantised, not {dtype}");
        self.levels.nearest(&input.detach()?.mul(self.scale.reciprocal()?)?)
    }

    pub fn dequantize(&self, levels: &Tensor) -> Result<Tensor> {
        levels.to(DType::F32)?.sub(&self.levels.zero_point)?.mul(&self.scale)
    }

    /// What `levels` stand for, with the gradient of `exact` where `is_inside` is true.
    pub fn in_place_of(&self, exact: &Tensor, rounded: &(Tensor, Tensor)) -> Result<Tensor> {
        let (levels, is_inside) = rounded;
        Ok(StraightThrough.call([exact, &self.dequantize(levels)?, is_inside])?.remove(0))
    }
}

/// `clamp(round(input * (1 / scale)) + zero_point)` as `dtype`, which is `u8` or `i8`. The input is
/// `f32`, ties go to even, and a NaN gives the zero point.
pub fn quantize(input: &Tensor, grid: &Grid, dtype: DType) -> Result<Tensor> {
    named("quantize", [input], || Ok(grid.checked(dtype, "the output")?.quantize(input)?.0))
}

/// `(input - zero_point) * scale` as `f32`, of `u8` or `i8`.
pub fn dequantize(input: &Tensor, grid: &Grid) -> Result<Tensor> {
    named("dequantize", [input], || grid.checked(input.dtype(), "the input")?.dequantize(input))
}

/// [`quantize`] and then [`dequantize`]. The gradient passes unchanged, but is zero where the clamp
/// changed the rounded value.
pub fn fake_quantize(input: &Tensor, grid: &Grid, dtype: DType) -> Result<Tensor> {
    named("fake_quantize", [input], || {
        let grid = grid.checked(dtype, "the input")?;
        grid.in_place_of(input, &grid.quantize(input)?)
    })
}

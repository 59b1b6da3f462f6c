//! The 256 levels of an 8-bit dtype, and rounding to them.

use cranegrad::custom::{Context, CustomOp};
use cranegrad::{DType, Result, Tensor};

use super::require;

/// The values of `u8` or `i8`, of which one stands for zero.
pub struct Levels {
    dtype: DType,
    range: [i32; 2],
    /// An `i32` within the range.
    pub zero_point: Tensor,
}

impl Levels {
    /// `what` names the zero point in errors.
    pub fn new(dtype: DType, zero_point: &Tensor, what: &str) -> Result<Levels> {
        let is_byte = matches!(dtype, DType::U8 | DType::I8);
        require!(is_byte, DType, "quantised values must be u8 or i8, not {dtype}");
        let range = if dtype == DType::U8 { [0, 255] } else { [-128, 127] };
        Ok(Levels { dtype, range, zero_point: integer_within(zero_point, range, what)? })
    }

    /// The level that is nearest to each of `steps` from the zero point, and whether that needed
    /// no clamp. A NaN gives the zero point.
    pub fn nearest(&self, steps: &Tensor) -> Result<(Tensor, Tensor)> {
        let unclamped = steps.round()?.add(&self.zero_point)?;
        let level = unclamped.maximum(self.range[0])?.minimum(self.range[1])?;
        let is_inside = level.eq(&unclamped)?;
        Ok((level.masked_fill(&level.isnan()?, &self.zero_point)?.to(self.dtype)?, is_inside))
    }
}

/// The integer `scalar` as an `i32`. Outside the range, it fails when the program runs.
pub fn integer_within(scalar: &Tensor, [low, high]: [i32; 2], what: &str) -> Result<Tensor> {
    require!(scalar.rank() == 0, Shape, "{what} must be a number or have rank 0");
    require!(scalar.dtype().is_int(), DType, "{what} must be an integer, not {}", scalar.dtype());
    let wide = scalar.to(DType::I64)?;
    let holds = wide.ge(low)?.logical_and(wide.le(high)?)?;
    wide.ensure(&holds, &format!("{what} must be from {low} to {high}"))?.to(DType::I32)
}

/// Of `[exact, rounded, is_inside]`, gives `rounded`, with the gradient of `exact` where it is
/// inside. Nothing reads the values of `exact`, so they are not computed.
pub struct StraightThrough;

impl CustomOp for StraightThrough {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[1].clone()])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save(&inputs[2]);
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(grads[0].r#where(&context.saved()[0], 0)?), None, None])
    }
}

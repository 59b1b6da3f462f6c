//! The quantised matmul, and its stand-in for training.

use cranegrad::custom::named;
use cranegrad::{DType, Result, Tensor, Tree};

use super::levels::{Levels, integer_within};
use super::sums::sums;
use super::{Grid, require};

/// How [`matmul`] brings its sums back to 8 bits: `clamp(round(sum * factor) + zero_point)`, where
/// the factor is `multiplier * 2^(shift - 31)`, rounded to `f32`.
///
/// Like a [`Grid`], it is read when a program runs.
#[derive(Clone, Debug, Tree)]
pub struct Requantization {
    multiplier: Tensor,
    shift: Tensor,
    zero_point: Tensor,
}

impl Requantization {
    /// Each is an integer, as a number or of rank 0. Where it is used, the multiplier must be within
    /// `i32`, the shift from -31 to 31, and the zero point within the operands' dtype.
    pub fn new(
        multiplier: impl Into<Tensor>,
        shift: impl Into<Tensor>,
        zero_point: impl Into<Tensor>,
    ) -> Requantization {
        Requantization {
            multiplier: multiplier.into(),
            shift: shift.into(),
            zero_point: zero_point.into(),
        }
    }

    fn factor(&self) -> Result<Tensor> {
        let multiplier = integer_within(&self.multiplier, [i32::MIN, i32::MAX], "the multiplier")?;
        let shift = integer_within(&self.shift, [-31, 31], "the shift")?;
        multiplier.to(DType::F64)?.mul(shift.sub(31)?.to(DType::F64)?.exp2()?)?.to(DType::F32)
    }
}

/// `(input - input_zero_point) · (other - other_zero_point) + bias` in exact integers, requantised
/// as `out` says.
///
/// `input` is `[.., M, K]`, and `other` is `[.., K, N]`, or `[.., N, K]` if `transposed`. The batch
/// dims broadcast. Both are `u8` or both `i8`, as the result is, and the bias is `i32[N]`.
pub fn matmul(
    input: &Tensor,
    input_zero_point: impl Into<Tensor>,
    other: &Tensor,
    other_zero_point: impl Into<Tensor>,
    bias: Option<&Tensor>,
    out: &Requantization,
    transposed: bool,
) -> Result<Tensor> {
    named("quantized_matmul", [input, other].into_iter().chain(bias), || {
        let (other, dtype) = (&right_operand(input, other, transposed)?, input.dtype());
        require!(other.dtype() == dtype, DType, "the dtypes {dtype} and {} differ", other.dtype());
        if let Some(bias) = bias {
            let columns = other.size(-1)?;
            require!(bias.dtype() == DType::I32, DType, "the bias must be i32");
            let fits = bias.sizes() == [&columns];
            require!(fits, Shape, "the bias must have the shape [{columns:?}]");
        }
        let left = Levels::new(dtype, &input_zero_point.into(), "the zero point of the input")?;
        let right = Levels::new(dtype, &other_zero_point.into(), "the zero point of `other`")?;
        let levels = Levels::new(dtype, &out.zero_point, "the zero point of the output")?;
        let sums = sums([input, other], [&left.zero_point, &right.zero_point], bias)?;
        Ok(levels.nearest(&sums.mul(out.factor()?)?)?.0)
    })
}

/// Quantises two `f32` operands to `dtype`, runs the integer [`matmul`] with the factor
/// `input scale * other scale / out scale`, and dequantises.
///
/// The gradients are those of a float matmul of the [fake-quantised](super::fake_quantize)
/// operands. None passes through an element that a clamp changed, in an operand or in the output.
pub fn fake_matmul(
    input: &Tensor,
    input_grid: &Grid,
    other: &Tensor,
    other_grid: &Grid,
    out_grid: &Grid,
    transposed: bool,
    dtype: DType,
) -> Result<Tensor> {
    named("fake_quantized_matmul", [input, other], || {
        let other = &right_operand(input, other, transposed)?;
        let left = input_grid.checked(dtype, "the input")?;
        let right = other_grid.checked(dtype, "`other`")?;
        let out = out_grid.checked(dtype, "the output")?;
        let (a, b) = (left.quantize(input)?, right.quantize(other)?);

        let sums = sums([&a.0, &b.0], [&left.levels.zero_point, &right.levels.zero_point], None)?;
        let factor = left.scale.to(DType::F64)?.mul(&right.scale)?.div(&out.scale)?;
        let result = out.levels.nearest(&sums.mul(factor.to(DType::F32)?)?)?;
        let exact = left.in_place_of(input, &a)?.matmul(&right.in_place_of(other, &b)?)?;
        out.in_place_of(&exact, &result)
    })
}

/// `other` as `[.., K, N]`, if it can multiply `input`.
fn right_operand(input: &Tensor, other: &Tensor, transposed: bool) -> Result<Tensor> {
    require!(input.rank() >= 2 && other.rank() >= 2, Shape, "an operand has a rank below 2");
    let other = if transposed { other.transpose(-1, -2)? } else { other.clone() };
    let (left, right) = (input.size(-1)?, other.size(-2)?);
    require!(left == right, Shape, "the inner sizes {left:?} and {right:?} differ");
    Ok(other)
}

//! Choosing a scale, and casting with it.

use cranegrad::custom::named;
use cranegrad::{DType, Result, Tensor};

use super::{Format, require};

/// The largest magnitude that a tensor of zeros is taken to have.
const AMAX_OF_ZEROS: f64 = 1e-12;

/// Scales `input` so that its largest magnitude becomes the format's, and rounds to the format.
/// Gives the data and the `f32` scale, neither of which has a gradient.
///
/// The input is `f16`, `bf16` or `f32`. With a `dim`, each line along it has its own scale, and the
/// scale has size 1 there; without, it has rank 0. `pow2_scales` rounds it down to a power of two.
pub fn quantize(
    input: &Tensor,
    format: Format,
    dim: Option<i64>,
    pow2_scales: bool,
) -> Result<(Tensor, Tensor)> {
    named("float8_quantize", [input], || {
        check_castable(input)?;
        let input = input.detach()?;
        let scale = scale_for(&amax(&input, dim)?, format, pow2_scales)?;
        Ok((cast(&input, &scale, format)?, scale))
    })
}

/// The float8 `input`, divided by the `f32` scale, which must broadcast to its shape. The result is
/// `f32`, and has no gradient.
pub fn dequantize(input: &Tensor, scale: impl Into<Tensor>) -> Result<Tensor> {
    let scale = scale.into();
    named("float8_dequantize", [input, &scale], || {
        let is_float8 = matches!(input.dtype(), DType::F8E4M3 | DType::F8E5M2);
        require!(is_float8, DType, "the input must be f8e4m3 or f8e5m2");
        let is_scalar = scale.rank() == 0 && scale.dtype() != DType::Bool;
        require!(is_scalar || scale.dtype() == DType::F32, DType, "the scale must be f32");
        let scale = scale.detach()?.to(DType::F32)?.expand(input.sizes())?;
        input.detach()?.to(DType::F32)?.div(scale)
    })
}

pub(super) fn check_castable(x: &Tensor) -> Result<()> {
    let dtype = x.dtype();
    let is_castable = matches!(dtype, DType::F16 | DType::BF16 | DType::F32);
    require!(is_castable, DType, "the dtype must be f16, bf16 or f32, not {dtype}");
    Ok(())
}

/// The largest magnitude as `f32`: of all with rank 0, or along `dim` with size 1 there.
pub(super) fn amax(x: &Tensor, dim: Option<i64>) -> Result<Tensor> {
    let dims = dim.map_or_else(|| (0..x.rank() as i64).collect(), |dim| vec![dim]);
    // An empty tensor has no maximum, but its sum is the 0 that is wanted.
    let reduce = if x.numel() == 0 { Tensor::sum } else { Tensor::amax };
    reduce(&x.to(DType::F32)?.abs()?, &dims, dim.is_some())
}

pub(super) fn scale_for(amax: &Tensor, format: Format, pow2_scales: bool) -> Result<Tensor> {
    let amax = amax.to(DType::F64)?.masked_fill(&amax.eq(0)?, AMAX_OF_ZEROS)?;
    let scale = (format.largest() / amax)?.minimum(f64::from(f32::MAX))?.to(DType::F32)?;
    match pow2_scales {
        // In `f32`, the logarithm of a scale just below a power of two would round up to it.
        true => scale.to(DType::F64)?.log2()?.floor()?.exp2()?.to(DType::F32),
        false => Ok(scale),
    }
}

pub(super) fn cast(x: &Tensor, scale: &Tensor, format: Format) -> Result<Tensor> {
    let largest = format.largest();
    x.to(DType::F32)?.mul(scale)?.maximum(-largest)?.minimum(largest)?.to(format.dtype())
}

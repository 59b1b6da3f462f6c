//! Softmax, and the cross entropy against it.

use candle_core::{DType, Result, Tensor};

use super::call::Call;
use super::formula::Formula;
use super::widened;
use crate::{CrossEntropyOptions, ErrorKind, Reduction};

static SOFTMAX: Formula<()> = Formula::new(|(), inputs| inputs[0].softmax(-1));

static CROSS_ENTROPY: Formula<i64> = Formula::new(|ignored, inputs| {
    let (logits, target) = (&inputs[0], &inputs[1]);
    // Our own mean would leave the ignored examples out of the count, and candle's does not.
    let options = CrossEntropyOptions::default().ignore_index(ignored).reduction(Reduction::None);
    widened(logits)?.cross_entropy_with(target, options)?.mean_all()?.to(logits.dtype())
});

/// `candle_nn::ops::softmax_last_dim`, with a gradient. A row of only `-inf` gives NaN.
///
/// # Errors
/// As for [`apply`](crate::candle::apply). `xs` must be a float with at least one dim.
pub fn softmax_last_dim(xs: &Tensor) -> Result<Tensor> {
    let operands = [xs];
    let call = Call::of_floats("softmax_last_dim", &operands)?;
    call.width()?;
    call.run(&SOFTMAX.with(()), &operands)
}

/// `candle_nn::loss::cross_entropy`, fused: the mean loss of the logits `inp`, `[batch, classes]`, against
/// the class indices `target`, `[batch]`.
///
/// A target that is the largest value of its dtype, such as `u32::MAX`, has no loss. It still counts in the
/// mean.
///
/// # Errors
/// As for [`apply`](crate::candle::apply). `inp` must be a float and not empty, and `target` must be `u8`,
/// `u32` or `i64`. Any other target that is no class is an error, -100 too.
pub fn cross_entropy(inp: &Tensor, target: &Tensor) -> Result<Tensor> {
    let operands = [inp, target];
    let call = Call::new("cross_entropy", &operands)?;
    call.check_float(inp)?;
    let [batch, _] = call.dims(inp, "inp")?;
    call.check_shape(target.dims() == [batch], "`target` must have one class for each row")?;
    call.check_shape(inp.elem_count() > 0, "`inp` is empty")?;
    let ignored = match target.dtype() {
        DType::U8 => u8::MAX.into(),
        DType::U32 => u32::MAX.into(),
        DType::I64 => i64::MAX,
        _ => return Err(call.refusal(ErrorKind::DType, "`target` must be u8, u32 or i64")),
    };
    call.run(&CROSS_ENTROPY.with(ignored), &operands)
}

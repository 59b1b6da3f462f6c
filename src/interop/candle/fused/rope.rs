//! Rotary position embeddings, which rotate pairs of features by an angle for each position.

use candle_core::{Result, Tensor};

use super::call::Call;
use super::formula::Formula;
use super::widened;
use crate::{ErrorKind, sizes};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Arrangement {
    /// Whether a pair is two neighbours, and not one feature from each half.
    is_interleaved: bool,
    /// Whether the positions are dim 1 and the heads dim 2, and not the reverse.
    is_position_major: bool,
}

static ROPE: Formula<Arrangement> = Formula::new(rotated);

/// `candle_nn::rotary_emb::rope`, with gradients. It pairs feature `i` with feature `i + width / 2`.
///
/// `xs` is `[batch, heads, positions, width]`. `cos` and `sin` are each `[rows, width / 2]`, or
/// `[batch, rows, width / 2]` with a table for each example. Rows past the last position are not used.
///
/// # Errors
/// As for [`apply`](crate::candle::apply). All must have those shapes, and one float dtype.
pub fn rope(xs: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    embed("rope", [xs, cos, sin], Arrangement { is_interleaved: false, is_position_major: false })
}

/// `candle_nn::rotary_emb::rope_i`, with gradients: a [`rope`] that pairs feature `2i` with feature `2i + 1`.
///
/// # Errors
/// As for [`rope`].
pub fn rope_i(xs: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    embed("rope_i", [xs, cos, sin], Arrangement { is_interleaved: true, is_position_major: false })
}

/// `candle_nn::rotary_emb::rope_thd`, with gradients: a [`rope`] of `[batch, positions, heads, width]`.
///
/// # Errors
/// As for [`rope`].
pub fn rope_thd(xs: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    let arrangement = Arrangement { is_interleaved: false, is_position_major: true };
    embed("rope_thd", [xs, cos, sin], arrangement)
}

fn embed(op: &'static str, operands: [&Tensor; 3], arrangement: Arrangement) -> Result<Tensor> {
    let call = Call::of_floats(op, &operands)?;
    let [xs, cos, sin] = operands;
    let [batch, outer, inner, width] = call.dims(xs, "xs")?;
    let positions = if arrangement.is_position_major { outer } else { inner };
    let used_rows = |table: &Tensor| {
        let (&[rows, pairs] | &[_, rows, pairs]) = table.dims() else {
            return Err(call.refusal(ErrorKind::Shape, "`cos` and `sin` must have rank 2 or 3"));
        };
        let fits_batch = table.rank() == 2 || table.dims()[0] == batch;
        call.check_shape(fits_batch, "a table of rank 3 must have the batch size of `xs`")?;
        call.check_shape(rows >= positions, "`cos` and `sin` must have a row for each position")?;
        let is_half = pairs.checked_mul(2) == Some(width);
        call.check_shape(is_half, "`cos` and `sin` must be half as wide as `xs`")?;
        // This view keeps the table's length out of the program.
        table.narrow(table.rank() - 2, 0, positions)
    };
    call.run(&ROPE.with(arrangement), &[xs, &used_rows(cos)?, &used_rows(sin)?])
}

fn rotated(arrangement: Arrangement, inputs: &[crate::Tensor]) -> crate::Result<crate::Tensor> {
    let xs = &inputs[0];
    let head_dim = if arrangement.is_position_major { -2 } else { -3 };
    let cos = widened(&inputs[1])?.unsqueeze(head_dim)?;
    let sin = widened(&inputs[2])?.unsqueeze(head_dim)?;

    let half = xs.size(-1)? / 2;
    let (pair_dim, features) =
        if arrangement.is_interleaved { (-1, sizes![half, 2]) } else { (-2, sizes![2, half]) };
    let pairs = widened(xs)?.reshape([&xs.sizes()[..3], &features].concat())?;
    let (real, imaginary) = (pairs.select(pair_dim, 0)?, pairs.select(pair_dim, 1)?);
    let turned =
        [real.mul(&cos)?.sub(imaginary.mul(&sin)?)?, real.mul(&sin)?.add(imaginary.mul(&cos)?)?];
    crate::Tensor::stack(turned, pair_dim)?.reshape(xs.sizes())?.to(xs.dtype())
}

//! Between segments that lie end to end and segments that are padded. Each way is the other's backward.

use cranegrad::custom::{Context, CustomOp, named};
use cranegrad::{DType, Result, Size, Tensor};

use super::{check_integers, owners, require, scalar, select_rows};

const PACK: &str = "pack_segments";
const UNPACK: &str = "unpack_segments";

/// From `[Σlengths, ...]` to `[segments, max_length, ...]`. A long segment is cut, and a short one is
/// filled with the scalar `padding`.
pub fn pack_segments(
    input: &Tensor,
    lengths: &Tensor,
    max_length: impl Into<Size>,
    padding: impl Into<Tensor>,
) -> Result<Tensor> {
    let pack = Pack { max_length: max_length.into() };
    named(PACK, [input, lengths], || {
        require!(input.rank() >= 1, Shape, "the input must have rows");
        require!(pack.max_length >= 0, Argument, "max_length is negative");
        let lengths = checked(lengths, &input.size(0)?)?;
        Ok(pack.call([input, &lengths, &scalar(&padding.into(), "padding")?])?.remove(0))
    })
}

/// From `[segments, length, ...]` to `[total_length, ...]`, where `lengths` add up to `total_length`.
/// A segment's rows past `length` are zeros.
pub fn unpack_segments(
    input: &Tensor,
    lengths: &Tensor,
    total_length: impl Into<Size>,
) -> Result<Tensor> {
    let unpack = Unpack { total_length: total_length.into() };
    named(UNPACK, [input, lengths], || {
        require!(input.rank() >= 2, Shape, "the input must have segments of rows");
        require!(unpack.total_length >= 0, Argument, "total_length is negative");
        let lengths = checked(lengths, &unpack.total_length)?;
        require!(lengths.size(0)? == input.size(0)?, Shape, "each segment needs one length");
        Ok(unpack.call([input, &lengths])?.remove(0))
    })
}

/// `lengths` as `i64`, provided that they add up to `total`.
fn checked(lengths: &Tensor, total: &Size) -> Result<Tensor> {
    const MISCOUNT: &str = "the lengths do not add up to the number of rows";
    check_integers(lengths, "the lengths")?;
    require!(lengths.size(0)? > 0 || *total == 0, Shape, "{MISCOUNT}");
    let (lengths, total) = (lengths.to(DType::I64)?, total.to_tensor()?);
    let lengths = lengths.ensure(&lengths.ge(0)?, "a length is negative")?;
    // A sum of huge lengths could wrap around to the total.
    let adds_up = lengths.le(&total)?.logical_and(lengths.sum_all()?.eq(&total)?)?;
    lengths.ensure(&adds_up, MISCOUNT)
}

fn starts(lengths: &Tensor) -> Result<Tensor> {
    lengths.cumsum(0)?.sub(lengths)
}

/// The `rows` at `positions` where `exists`, and elsewhere rows of `filler`.
fn rows_or(rows: &Tensor, positions: &Tensor, exists: &Tensor, filler: &Tensor) -> Result<Tensor> {
    let (count, row) = (rows.size(0)?, &rows.sizes()[1..]);
    let spare = Tensor::full(row, filler, rows.dtype())?.unsqueeze(0)?;
    let positions = positions.r#where(exists, count.to_tensor()?)?;
    let picked = select_rows(&Tensor::cat([rows, &spare], 0)?, &positions.flatten(0, -1)?)?;
    picked.reshape([&positions.sizes(), row].concat())
}

struct Pack {
    max_length: Size,
}

impl CustomOp for Pack {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (rows, lengths, padding) = (&inputs[0], &inputs[1], &inputs[2]);
        let offsets = Tensor::arange(&self.max_length)?;
        let positions = starts(lengths)?.unsqueeze(1)?.add(&offsets)?;
        Ok(vec![rows_or(rows, &positions, &offsets.lt(lengths.unsqueeze(1)?)?, padding)?])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save(&inputs[1]);
        context.save_size(inputs[0].size(0)?);
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let unpack = Unpack { total_length: context.sizes()[0].clone() };
        Ok(vec![unpack.call([&grads[0], &context.saved()[0]])?.pop(), None, None])
    }

    fn name(&self) -> &str {
        PACK
    }
}

struct Unpack {
    total_length: Size,
}

impl CustomOp for Unpack {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (padded, starts) = (&inputs[0], starts(&inputs[1])?);
        let segments = owners(&starts, &self.total_length)?;
        let length = padded.size(1)?.to_tensor()?;
        let offsets =
            Tensor::arange(&self.total_length)?.sub(starts.index_select(0, &segments)?)?;
        let positions = segments.mul(&length)?.add(&offsets)?;
        Ok(vec![rows_or(&padded.flatten(0, 1)?, &positions, &offsets.lt(&length)?, &0.into())?])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save(&inputs[1]);
        context.save_size(inputs[0].size(1)?);
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let pack = Pack { max_length: context.sizes()[0].clone() };
        Ok(vec![pack.call([&grads[0], &context.saved()[0], &0.into()])?.pop(), None])
    }

    fn name(&self) -> &str {
        UNPACK
    }
}

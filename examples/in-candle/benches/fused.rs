//! The fused ops, forward and backward, against the forms of candle-nn that have gradients.

#[path = "../tests/adapter/composed.rs"]
mod composed;
mod contest;

use candle_core::{Device, Tensor};
use candle_nn::{loss, ops, rotary_emb};
use contest::{Fallible, contest, random};
use cranegrad::candle::{
    cross_entropy, layer_norm, rms_norm, rope, rope_i, rope_thd, sdpa, softmax_last_dim,
};

const ROWS: usize = 2048;
const COLUMNS: usize = 1024;
const POSITIONS: usize = 512;
const HEADS: usize = 8;
const WIDTH: usize = 64;

fn main() -> Fallible<()> {
    rows()?;
    heads()
}

fn rows() -> Fallible<()> {
    let (x, alpha, beta) = (&random(&[ROWS, COLUMNS])?, &random(&[COLUMNS])?, &random(&[COLUMNS])?);
    let classes = (0..ROWS).map(|row| (row % COLUMNS) as u32);
    let target = &Tensor::from_iter(classes, &Device::Cpu)?;
    let eps = 1e-6;
    contest(
        "rms_norm",
        &[x, alpha],
        || rms_norm(x, alpha, eps),
        || ops::rms_norm_slow(x, alpha, eps),
    )?;
    contest(
        "layer_norm",
        &[x, alpha, beta],
        || layer_norm(x, alpha, beta, eps),
        || ops::layer_norm_slow(x, alpha, beta, eps),
    )?;
    contest("softmax_last_dim", &[x], || softmax_last_dim(x), || ops::softmax(x, 1))?;
    contest("cross_entropy", &[x], || cross_entropy(x, target), || loss::cross_entropy(x, target))
}

fn heads() -> Fallible<()> {
    let angles = random(&[POSITIONS, WIDTH / 2])?.detach();
    let (cos, sin) = (&angles.cos()?, &angles.sin()?);
    let q = &random(&[2, HEADS, POSITIONS, WIDTH])?;
    contest("rope", &[q], || rope(q, cos, sin), || rotary_emb::rope_slow(q, cos, sin))?;
    contest("rope_i", &[q], || rope_i(q, cos, sin), || rotary_emb::rope_i_slow(q, cos, sin))?;
    let x = &random(&[2, POSITIONS, HEADS, WIDTH])?;
    contest("rope_thd", &[x], || rope_thd(x, cos, sin), || composed::rope_thd(x, cos, sin))?;

    let grouped = [2, HEADS / 4, POSITIONS, WIDTH];
    let (k, v, scale) = (&random(&grouped)?, &random(&grouped)?, (WIDTH as f32).sqrt().recip());
    contest(
        "sdpa",
        &[q, k, v],
        || sdpa(q, k, v, None, true, scale, 1.0),
        || composed::sdpa(q, k, v, None, true, scale, 1.0),
    )
}

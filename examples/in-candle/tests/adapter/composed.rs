//! The fused ops for which candle-nn has no slow form, composed of ops that candle differentiates.

use candle_core::{Result, Tensor};
use candle_nn::ops::softmax;
use candle_nn::rotary_emb::rope_slow;

pub fn rope_thd(xs: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    rope_slow(&xs.transpose(1, 2)?, cos, sin)?.transpose(1, 2)
}

pub fn sdpa(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<&Tensor>,
    do_causal: bool,
    scale: f32,
    softcapping: f32,
) -> Result<Tensor> {
    let (batch, heads, queries, _) = q.dims4()?;
    let (_, key_heads, keys, _) = k.dims4()?;
    let for_each_head = |x: &Tensor| {
        let shape = (batch, key_heads, heads / key_heads, keys, x.dim(3)?);
        x.unsqueeze(2)?.broadcast_as(shape)?.contiguous()?.flatten(1, 2)
    };
    let mut scores = (q.contiguous()?.matmul(&for_each_head(k)?.t()?)? * f64::from(scale))?;
    if softcapping != 1.0 {
        let cap = f64::from(softcapping);
        scores = ((scores / cap)?.tanh()? * cap)?;
    }
    if let Some(mask) = mask {
        scores = scores.add(mask)?;
    }
    if do_causal {
        let is_seen = |at: usize| at % keys + queries <= at / keys + keys;
        let bias = (0..queries * keys).map(|at| if is_seen(at) { 0.0 } else { f32::NEG_INFINITY });
        let bias = Tensor::from_iter(bias, q.device())?.reshape((queries, keys))?;
        scores = scores.broadcast_add(&bias.to_dtype(q.dtype())?)?;
    }
    softmax(&scores, 3)?.matmul(&for_each_head(v)?)
}

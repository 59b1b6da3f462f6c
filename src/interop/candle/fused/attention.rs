//! Scaled dot-product attention, as candle-nn has it on Metal.

use candle_core::{Device, Result, Tensor};

use super::call::Call;
use super::formula::Formula;
use super::widened;
use crate::{AttentionOptions, sizes};

/// The scale and the cap are inputs instead, since they can differ by layer or by length.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Setting {
    is_causal: bool,
    is_capped: bool,
}

static ATTENTION: Formula<Setting> = Formula::new(attended);

/// `candle_nn::ops::sdpa`, on the CPU and with gradients: `softmax(q · kᵀ * scale + mask) · v`.
///
/// | operand | shape |
/// | --- | --- |
/// | `q` | `[batch, heads, queries, width]` |
/// | `k` | `[batch, key_heads, keys, width]`, where consecutive heads of `q` share one of these |
/// | `v` | `[batch, key_heads, keys, value_width]` |
/// | `mask` | `[batch, heads, queries, keys]`, which may be a view from `broadcast_as` |
///
/// With `do_causal`, the queries are the last positions of the keys, as they are after a cache: the last query
/// sees every key. A query that sees none gives zeros. Unless `softcapping` is 1, each scaled score `s` becomes
/// `tanh(s / softcapping) * softcapping` before the mask is added.
///
/// # Errors
/// As for [`apply`](crate::candle::apply). All must have those shapes, and one float dtype.
pub fn sdpa(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    mask: Option<&Tensor>,
    do_causal: bool,
    scale: f32,
    softcapping: f32,
) -> Result<Tensor> {
    let operands: Vec<_> = [q, k, v].into_iter().chain(mask).collect();
    let call = Call::of_floats("sdpa", &operands)?;
    let [batch, heads, queries, width] = call.dims(q, "q")?;
    let [key_batch, key_heads, keys, key_width] = call.dims(k, "k")?;
    let [value_sizes @ .., _] = call.dims::<4>(v, "v")?;
    call.check_shape(key_batch == batch, "`q` and `k` differ in their batch size")?;
    call.check_shape(key_width == width, "`q` and `k` differ in their last dim")?;
    let are_paired = value_sizes == [batch, key_heads, keys];
    call.check_shape(are_paired, "`k` and `v` may differ only in their last dim")?;
    let are_grouped = key_heads > 0 && heads.is_multiple_of(key_heads);
    call.check_shape(are_grouped, "the heads of `k` do not divide those of `q`")?;
    let mask_fits = mask.is_none_or(|mask| mask.dims() == [batch, heads, queries, keys]);
    call.check_shape(mask_fits, "`mask` must be [batch, heads, queries, keys]")?;

    let setting = Setting { is_causal: do_causal, is_capped: softcapping != 1.0 };
    let (scale, cap) = (Tensor::new(scale, &Device::Cpu)?, Tensor::new(softcapping, &Device::Cpu)?);
    let inputs: Vec<_> = [q, k, v, &scale, &cap].into_iter().chain(mask).collect();
    call.run(&ATTENTION.with(setting), &inputs)
}

fn attended(setting: Setting, inputs: &[crate::Tensor]) -> crate::Result<crate::Tensor> {
    let dtype = inputs[0].dtype();
    let wide = inputs.iter().map(widened).collect::<crate::Result<Vec<_>>>()?;
    let (value, scale, cap) = (&wide[2], &wide[3], &wide[4]);
    let (mut query, mut key) = (wide[0].mul(scale)?, wide[1].clone());
    let mut bias = wide.get(5).cloned();
    if setting.is_capped {
        // Our attention has no cap. So the scores go in as its mask, beside queries and keys of no width.
        let capped = scores(&query, &key)?.div(cap)?.tanh()?.mul(cap)?;
        bias = Some(match bias {
            Some(mask) => capped.add(mask)?,
            None => capped,
        });
        query = query.detach()?.narrow(-1, 0, 0)?;
        key = key.detach()?.narrow(-1, 0, 0)?;
    }
    let mut options = AttentionOptions::default().scale(1.0).enable_gqa(true).attn_mask(&bias);
    if setting.is_causal {
        options = options.causal_from_end();
    }
    query.scaled_dot_product_attention_with(&key, value, options)?.to(dtype)
}

/// `query · keyᵀ`, with each head of `key` repeated for the heads of `query` that share it.
fn scores(query: &crate::Tensor, key: &crate::Tensor) -> crate::Result<crate::Tensor> {
    let group = query.size(1)? / key.size(1)?;
    let repeated = key.unsqueeze(2)?.expand(sizes![-1, -1, group, -1, -1])?.flatten(1, 2)?;
    query.matmul(&repeated.transpose(-2, -1)?)
}

//! Attention with several heads, rotary positions and a cache.

use super::layers::{Linear, Projection};
use crate::error::ensure;
use crate::tensor::trace::named;
use crate::{AttentionOptions, DType, Generator, Result, Size, Tensor, Tree, sizes};

/// Attention between four projections. The fields have the names that Llama's have on the Hugging Face hub.
///
/// ```
/// use cranegrad::nn::{AttentionInputs, KvCache, MultiHeadAttention, Rotary};
/// use cranegrad::{DType, Generator, Tensor};
///
/// let random = Generator::new(0)?;
/// let layer = MultiHeadAttention::new(16, 4, 2, DType::F32, &random)?;
/// let cache = KvCache::new([1, 2, 100, 4], DType::F32)?;
/// for position in 0..3 {
///     let rotary = Rotary::new(&Tensor::from_slice(&[position], [1])?, &Rotary::frequencies(4, 1e4)?)?;
///     let inputs = AttentionInputs::default().rotary(&rotary).cache(&cache, position);
///     assert_eq!(layer.forward_with(&random.normal([1, 1, 16], DType::F32)?, inputs)?.shape(), [1, 1, 16]);
/// }
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Clone, Debug, Tree)]
pub struct MultiHeadAttention<P = Linear> {
    /// Gives the queries of all heads.
    pub q_proj: P,
    /// Gives the keys of all heads.
    pub k_proj: P,
    /// Gives the values of all heads.
    pub v_proj: P,
    /// Mixes the heads' results.
    pub o_proj: P,
    /// How many heads the queries have.
    #[tree(static)]
    pub heads: usize,
    /// How many heads the keys and values have. It divides `heads`.
    #[tree(static)]
    pub kv_heads: usize,
}

/// What [`MultiHeadAttention::forward_with`] takes beside its input.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionInputs<'a> {
    options: AttentionOptions,
    memory: Option<&'a Tensor>,
    rotary: Option<&'a Rotary>,
    cache: Option<(&'a KvCache, Size)>,
}

impl<'a> AttentionInputs<'a> {
    /// The mask, causality, dropout and scale. A mask broadcasts to `[batch, heads, queries, keys]`.
    pub fn options(self, options: AttentionOptions) -> Self {
        Self { options, ..self }
    }

    /// What the keys and values are made from, for cross attention. By default, the input.
    pub fn memory(self, memory: &'a Tensor) -> Self {
        Self { memory: Some(memory), ..self }
    }

    /// Turns the queries and the new keys by their positions.
    pub fn rotary(self, rotary: &'a Rotary) -> Self {
        Self { rotary: Some(rotary), ..self }
    }

    /// Writes the new keys and values into `cache` from the position `start`. Each query then sees all that is
    /// there up to its own position. In [`jit`](crate::jit), pass `start` as a `usize`, so that it is dynamic.
    pub fn cache(self, cache: &'a KvCache, start: impl Into<Size>) -> Self {
        Self { cache: Some((cache, start.into())), ..self }
    }
}

impl MultiHeadAttention {
    /// For inputs of `width`, which `heads` divide. The projections are as [`Linear::new`] makes them.
    pub fn new(
        width: usize,
        heads: usize,
        kv_heads: usize,
        dtype: DType,
        random: &Generator,
    ) -> Result<MultiHeadAttention> {
        named("MultiHeadAttention::new", [], || {
            let divide = heads > 0 && width.is_multiple_of(heads) && heads.is_multiple_of(kv_heads);
            ensure!(
                divide,
                Argument,
                "{kv_heads} must divide the {heads} heads, and those the width {width}"
            );
            let (linear, shared) =
                (|outputs| Linear::new(width, outputs, dtype, random), width / heads * kv_heads);
            Ok(MultiHeadAttention {
                q_proj: linear(width)?,
                k_proj: linear(shared)?,
                v_proj: linear(shared)?,
                o_proj: linear(width)?,
                heads,
                kv_heads,
            })
        })
    }
}

impl<P: Projection> MultiHeadAttention<P> {
    /// Self-attention over `[batch, time, width]`, in which each position sees all.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward_with(x, AttentionInputs::default())
    }

    /// [`forward`](Self::forward), with more inputs.
    pub fn forward_with(&self, x: &Tensor, inputs: AttentionInputs) -> Result<Tensor> {
        let (memory, mut options) = (inputs.memory.unwrap_or(x), inputs.options.enable_gqa(true));
        named("attention", [x, memory], || {
            ensure!(
                x.rank() == 3 && memory.rank() == 3,
                Shape,
                "the input must be [batch, time, width]"
            );
            Ok(())
        })?;
        let turned = |x: Tensor| inputs.rotary.map_or(Ok(x.clone()), |rotary| rotary.apply(&x));
        let query = turned(by_head(&self.q_proj.project(x)?, self.heads)?)?;
        let mut key = turned(by_head(&self.k_proj.project(memory)?, self.kv_heads)?)?;
        let mut value = by_head(&self.v_proj.project(memory)?, self.kv_heads)?;
        if let Some((cache, start)) = inputs.cache {
            (key, value) = cache.extend_(start, &key, &value)?;
            (key, value, options) =
                (key.to(query.dtype())?, value.to(query.dtype())?, options.causal_from_end());
        }
        let mixed = query.scaled_dot_product_attention_with(&key, &value, options)?;
        self.o_proj.project(&mixed.transpose(1, 2)?.flatten(2, 3)?)
    }
}

/// `[batch, time, width]` as `[batch, heads, time, width / heads]`.
fn by_head(x: &Tensor, heads: usize) -> Result<Tensor> {
    x.reshape(sizes![x.size(0)?, x.size(1)?, heads, x.size(2)? / heads])?.transpose(1, 2)
}

/// The keys and values of earlier positions.
#[derive(Clone, Debug, Tree)]
pub struct KvCache {
    /// Of the shape `[batch, kv_heads, capacity, head_width]`.
    #[tree(frozen)]
    pub keys: Tensor,
    /// Of the same shape.
    #[tree(frozen)]
    pub values: Tensor,
}

impl KvCache {
    /// An empty one, of the shape `[batch, kv_heads, capacity, head_width]`.
    pub fn new(shape: [usize; 4], dtype: DType) -> Result<KvCache> {
        Ok(KvCache { keys: Tensor::zeros(shape, dtype)?, values: Tensor::zeros(shape, dtype)? })
    }

    /// Writes `key` and `value` from the position `start`, and gives views of all up to their end.
    pub fn extend_(
        &self,
        start: impl Into<Size>,
        key: &Tensor,
        value: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let start = start.into();
        named("KvCache::extend_", [&self.keys, key, value], || {
            let (len, capacity) = (key.size(2)?, self.keys.size(2)?);
            let end = &start + &len;
            ensure!(
                start >= 0 && end <= capacity,
                Index,
                "{} positions from {} exceed the capacity {}",
                len.get(),
                start.get(),
                capacity.get()
            );
            let places = [self.keys.narrow(2, &start, &len)?, self.values.narrow(2, &start, &len)?];
            let (key, value) = (
                key.with_shape(&places[0].ty().shape, "the key")?,
                value.with_shape(&places[1].ty().shape, "the value")?,
            );
            places[0].copy_(key).and_then(|_| places[1].copy_(value))?;
            Ok((self.keys.narrow(2, 0, &end)?, self.values.narrow(2, 0, &end)?))
        })
    }
}

/// Rotary position embedding for some positions. As in `transformers`, element `i` of a head's first half is
/// paired with element `i` of its second.
#[derive(Clone, Debug, Tree)]
pub struct Rotary {
    cos: Tensor,
    sin: Tensor,
}

impl Rotary {
    /// The usual angles for one position: `base^(-2i / head_width)` for each pair `i`, in `f32`.
    pub fn frequencies(head_width: usize, base: f64) -> Result<Tensor> {
        let exponents =
            Tensor::arange(head_width / 2)?.to(DType::F64)?.mul(-2.0 / head_width as f64)?;
        Tensor::from(base).pow(exponents)?.to(DType::F32)
    }

    /// For `positions`, `[time]` or `[batch, time]`, and a vector with a frequency for each pair.
    pub fn new(positions: &Tensor, frequencies: &Tensor) -> Result<Rotary> {
        let angles =
            positions.to(frequencies.dtype())?.unsqueeze(-1)?.mul(frequencies)?.unsqueeze(-3)?;
        Ok(Rotary { cos: angles.cos()?, sin: angles.sin()? })
    }

    /// Turns each pair of `[batch, heads, time, head_width]`.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        named("rotary", [x, &self.cos], || {
            let half = self.cos.size(-1)?;
            let halves = x.split([&half, &half], -1)?;
            let first = halves[0].mul(&self.cos)?.sub(halves[1].mul(&self.sin)?)?;
            let second = halves[1].mul(&self.cos)?.add(halves[0].mul(&self.sin)?)?;
            Tensor::cat([first, second], -1)?.to(x.dtype())
        })
    }
}

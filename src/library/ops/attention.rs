//! Scaled dot-product attention.
//!
//! It is a composite, whose body `cranegrad-ir` has. Backward computes the weights again, so each
//! direction can run a tile of queries at a time, and memory grows only linearly with the length.

use std::sync::Arc;

use cranegrad_ir::{Composite, DType, Shape, Size};

use super::autocast::Precision;
use super::broadcast::{agree, common_shape, equal};
use super::dims::as_size;
use super::promote::same_dtype;
use crate::Generator;
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::{apply, as_user, op};

/// The options of [`Tensor::scaled_dot_product_attention_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    attn_mask: Option<Tensor>,
    is_causal: bool,
    scale: Option<f64>,
    enable_gqa: bool,
    is_from_end: bool,
    dropout: Option<(Tensor, Arc<Generator>)>,
}

impl AttentionOptions {
    /// A mask that broadcasts to the scores, `[.., queries, keys]`. A bool mask keeps where it is
    /// true, and a float mask is added. A query that is left with no key gives zeros.
    ///
    /// Where the mask is false or `-inf`, a key and its value affect neither the query's output nor
    /// its gradients. They may hold infinities and NaNs, as padding or an unfilled cache does.
    ///
    /// If the mask differs between queries, such a hidden value can still show in forward-mode and
    /// higher derivatives, and for a query that sees another value that is not finite.
    pub fn attn_mask<'a>(self, attn_mask: impl Into<Option<&'a Tensor>>) -> Self {
        Self { attn_mask: attn_mask.into().cloned(), ..self }
    }

    /// Whether query `i` sees only the keys up to `i`, whatever the later keys and values hold. A mask
    /// may hide more.
    pub fn is_causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Makes it causal, with the queries as the last positions of the keys, as they are after a cache: the
    /// last query sees every key. PyTorch calls this `causal_lower_right`.
    pub fn causal_from_end(self) -> Self {
        Self { is_causal: true, is_from_end: true, ..self }
    }

    /// Applies [`dropout`](Tensor::dropout) to the weights, unless `p` is the number 0. Backward then keeps
    /// or computes the weights as it does any other tensor, and hidden keys and values must be finite.
    pub fn dropout(self, p: impl Into<Tensor>, random: &Generator) -> Self {
        let p =
            Some(p.into()).filter(|p| p.as_number().is_none_or(|number| number.to_f64() != 0.0));
        Self { dropout: p.map(|p| (p, Arc::new(random.shared()))), ..self }
    }

    /// The factor of the scores. By default, one over the root of the queries' last size.
    pub fn scale(self, scale: impl Into<Option<f64>>) -> Self {
        Self { scale: scale.into(), ..self }
    }

    /// Whether keys and values may have fewer heads, in dim -3, each shared by a group of queries.
    pub fn enable_gqa(self, enable_gqa: bool) -> Self {
        Self { enable_gqa, ..self }
    }
}

impl Tensor {
    /// `softmax(self · keyᵀ / √d) · value`, of queries `[.., l, d]`, keys `[.., s, d]` and values
    /// `[.., s, e]`.
    #[track_caller]
    pub fn scaled_dot_product_attention(&self, key: &Tensor, value: &Tensor) -> Result<Tensor> {
        self.scaled_dot_product_attention_with(key, value, AttentionOptions::default())
    }

    /// [`scaled_dot_product_attention`](Tensor::scaled_dot_product_attention), with options.
    #[track_caller]
    pub fn scaled_dot_product_attention_with(
        &self,
        key: &Tensor,
        value: &Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        let (operands, low) = ([self, key, value], Precision::low());
        op("scaled_dot_product_attention", operands.into_iter().chain(&options.attn_mask), || {
            let (query, key, value) = (&low.of(self)?, &low.of(key)?, &low.of(value)?);
            same_dtype(query, key).and(same_dtype(query, value))?;
            ensure!(
                operands.iter().all(|x| x.rank() >= 2),
                Shape,
                "each must have two dims or more"
            );
            let ((_, keys), (_, values)) = (key.locate(-2)?, value.locate(-2)?);
            ensure!(agree(&keys, &values)?, Shape, "there are {keys} keys but {values} values");
            query.in_wide_float(|query| {
                let per_head = |x: &Tensor| match options.enable_gqa {
                    true => x.widened()?.shared_by_heads_of(query),
                    false => x.widened(),
                };
                let scale: Tensor = match options.scale {
                    Some(scale) => scale.into(),
                    None => query.count(&[-1])?.maximum(1)?.rsqrt()?,
                };
                attend([query, &per_head(key)?, &per_head(value)?], &scale, &options)
            })
        })
    }

    /// Repeats each head for the consecutive heads of `query` that share it.
    fn shared_by_heads_of(&self, query: &Tensor) -> Result<Tensor> {
        let ((axis, own), (_, heads)) = (self.locate(-3)?, query.locate(-3)?);
        let group = heads.exact_div(&own).unwrap_or_else(|| heads.floor_div(&own));
        ensure!(equal(&heads, &group * &own), Shape, "{own} heads do not divide {heads}");
        self.copies(axis + 1, &group)?.reshape_to(&self.ty().with_size(axis, heads).shape)
    }
}

/// Applies the composite, whose operands all have the same batch dims.
fn attend(operands: [&Tensor; 3], scale: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
    let [query, key, value] = operands.map(|x| x.extents().split_at(x.rank() - 2));
    let (queries, keys, width) = (&query.1[0], &key.1[0], &query.1[1]);
    ensure!(agree(width, &key.1[1])?, Shape, "the inner sizes {width} and {} differ", key.1[1]);
    // A static size is the better name for both.
    let width = if width.as_const().is_some() { width } else { &key.1[1] };
    let scores_batch = common_shape(query.0, key.0)?;
    let batch = common_shape(&scores_batch, value.0)?;
    let batch_of = |batch: &[Size], matrix: [&Size; 2]| -> Shape {
        batch.iter().chain(matrix).cloned().collect()
    };

    let matrices = [[queries, width], [keys, width], [keys, &value.1[1]]];
    let broadcast = |(x, matrix): (&Tensor, _)| x.broadcast_to(&batch_of(&batch, matrix));
    let mut all = operands.into_iter().zip(matrices).map(broadcast).collect::<Result<Vec<_>>>()?;
    let (dtype, scores) = (all[0].dtype(), batch_of(&batch, [queries, keys]));
    all.push(scale.to(dtype)?.lined_up_with(&scores)?);
    let mut mask = None;
    if let Some(given) = &options.attn_mask {
        let given = match given.dtype() {
            DType::Bool => given.clone(),
            own if own == DType::F32 || own.widened() == dtype => given.to(dtype)?,
            own => return Err(error!(DType, "the mask must be bool or {dtype}, not {own}")),
        };
        // This refuses a mask that is larger than the scores.
        given.broadcast_to(&batch_of(&scores_batch, [queries, keys]))?;
        mask = Some(given.lined_up_with(&scores)?);
    }

    // The composite is causal only from the first key, and with no mask.
    let lead = if options.is_from_end { keys - queries } else { 0.into() };
    let mut is_causal = options.is_causal && !(options.is_from_end && *queries == 1);
    if is_causal && (lead != 0 || mask.is_some() || options.dropout.is_some()) {
        let newest = Tensor::arange(as_size(queries))?.add(as_size(lead).to_tensor()?)?;
        let is_seen =
            Tensor::arange(as_size(keys))?.le(newest.with_new_axis(1)?)?.lined_up_with(&scores)?;
        mask = Some(match mask {
            Some(own) if own.dtype() == DType::Bool => own.logical_and(is_seen)?,
            Some(own) => is_seen.choose(own, f64::NEG_INFINITY)?,
            None => is_seen,
        });
        is_causal = false;
    }
    if let Some((p, random)) = &options.dropout {
        let weights = weights(all[0].matmul(&all[1].transpose(-2, -1)?)?.mul(&all[3])?, mask)?;
        return as_user(|| weights.dropout(p, random))?.matmul(&all[2]);
    }
    apply(
        Composite::Attention { is_causal }.into_op(),
        &all.iter().chain(&mask).collect::<Vec<_>>(),
    )
}

/// The softmax of `scores` under `mask`, with zeros for a query that has no key.
fn weights(scores: Tensor, mask: Option<Tensor>) -> Result<Tensor> {
    let scores = match mask {
        Some(mask) if mask.dtype() == DType::Bool => mask.choose(scores, f64::NEG_INFINITY)?,
        Some(mask) => scores.add(mask)?,
        None => scores,
    };
    let is_blind = scores.peak(&[-1])?.eq(f64::NEG_INFINITY)?;
    is_blind.choose(0, is_blind.choose(0, scores)?.softmax(-1)?)
}

//! The layers that take options: their arguments, and their calls into cranegrad.

use cranegrad::{
    AttentionOptions, AvgPoolOptions, BatchNormOptions, BinaryCrossEntropyOptions, ConvOptions,
    CrossEntropyOptions, EmbeddingBagOptions, MaxPoolOptions, Result, Tensor,
};
use serde::Deserialize;

use crate::evaluate::Values;
use crate::step::{Float, Ref};

#[derive(Deserialize)]
pub struct CrossEntropy {
    input: Ref,
    target: Ref,
    weight: Option<Ref>,
    ignore_index: i64,
    reduction: String,
    label_smoothing: Option<Float>,
}

type Loss = fn(&Tensor, &Tensor, CrossEntropyOptions) -> Result<Tensor>;

impl CrossEntropy {
    pub fn apply(&self, values: &Values, loss: Loss) -> Result<Tensor> {
        let options = CrossEntropyOptions::default()
            .weight(values.optional(&self.weight)?)
            .ignore_index(self.ignore_index)
            .reduction(self.reduction.parse()?)
            .label_smoothing(self.label_smoothing.map_or(0.0, |share| share.0));
        loss(values.get(&self.input)?, values.get(&self.target)?, options)
    }
}

#[derive(Deserialize)]
pub struct BinaryCrossEntropy {
    input: Ref,
    target: Ref,
    weight: Option<Ref>,
    pos_weight: Option<Ref>,
    reduction: String,
}

impl BinaryCrossEntropy {
    pub fn apply(&self, values: &Values) -> Result<Tensor> {
        let options = BinaryCrossEntropyOptions::default()
            .weight(values.optional(&self.weight)?)
            .pos_weight(values.optional(&self.pos_weight)?)
            .reduction(self.reduction.parse()?);
        let target = values.get(&self.target)?;
        values.get(&self.input)?.binary_cross_entropy_with_logits_with(target, options)
    }
}

#[derive(Deserialize)]
pub struct Attention {
    query: Ref,
    key: Ref,
    value: Ref,
    attn_mask: Option<Ref>,
    is_causal: bool,
    scale: Option<Float>,
    enable_gqa: bool,
}

impl Attention {
    pub fn apply(&self, values: &Values) -> Result<Tensor> {
        let options = AttentionOptions::default()
            .attn_mask(values.optional(&self.attn_mask)?)
            .is_causal(self.is_causal)
            .scale(self.scale.map(|scale| scale.0))
            .enable_gqa(self.enable_gqa);
        let (key, value) = (values.get(&self.key)?, values.get(&self.value)?);
        values.get(&self.query)?.scaled_dot_product_attention_with(key, value, options)
    }
}

#[derive(Deserialize)]
pub struct BatchNorm {
    input: Ref,
    running_mean: Option<Ref>,
    running_var: Option<Ref>,
    weight: Option<Ref>,
    bias: Option<Ref>,
    training: bool,
    momentum: Float,
    eps: Float,
}

impl BatchNorm {
    pub fn apply(&self, values: &Values) -> Result<Tensor> {
        let options = BatchNormOptions::default()
            .training(self.training)
            .momentum(self.momentum.0)
            .eps(self.eps.0);
        // A `grad` step runs this one again, which must not move the statistics twice.
        let is_moved = self.training && values.is_rerun();
        let mean = values.optional(&self.running_mean)?.filter(|_| !is_moved);
        let var = values.optional(&self.running_var)?.filter(|_| !is_moved);
        let (weight, bias) = (values.optional(&self.weight)?, values.optional(&self.bias)?);
        values.get(&self.input)?.batch_norm_with(mean, var, weight, bias, options)
    }
}

#[derive(Deserialize)]
pub struct EmbeddingBag {
    input: Ref,
    weight: Ref,
    offsets: Option<Ref>,
    mode: String,
    per_sample_weights: Option<Ref>,
}

impl EmbeddingBag {
    pub fn apply(&self, values: &Values) -> Result<Tensor> {
        let options = EmbeddingBagOptions::default()
            .mode(self.mode.parse()?)
            .per_sample_weights(values.optional(&self.per_sample_weights)?);
        let (weight, offsets) = (values.get(&self.weight)?, values.optional(&self.offsets)?);
        values.get(&self.input)?.embedding_bag_with(weight, offsets, options)
    }
}

#[derive(Deserialize)]
pub struct Conv {
    input: Ref,
    weight: Ref,
    bias: Option<Ref>,
    stride: Vec<i64>,
    padding: Vec<i64>,
    dilation: Vec<i64>,
    groups: i64,
    output_padding: Option<Vec<i64>>,
}

type Convolve = fn(&Tensor, &Tensor, Option<&Tensor>, ConvOptions) -> Result<Tensor>;

impl Conv {
    pub fn apply(&self, values: &Values, convolve: Convolve) -> Result<Tensor> {
        let options = ConvOptions::default()
            .stride(&self.stride)
            .padding(&self.padding)
            .dilation(&self.dilation)
            .output_padding(self.output_padding.as_deref().unwrap_or(&[0]))
            .groups(self.groups);
        let (weight, bias) = (values.get(&self.weight)?, values.optional(&self.bias)?);
        convolve(values.get(&self.input)?, weight, bias, options)
    }
}

type Pool<Options> = fn(&Tensor, &[i64], Options) -> Result<Tensor>;

#[derive(Deserialize)]
pub struct MaxPool {
    input: Ref,
    kernel_size: Vec<i64>,
    stride: Vec<i64>,
    padding: Vec<i64>,
    dilation: Vec<i64>,
    ceil_mode: bool,
}

impl MaxPool {
    pub fn apply(&self, values: &Values, pool: Pool<MaxPoolOptions>) -> Result<Tensor> {
        let options = MaxPoolOptions::default()
            .stride(&self.stride)
            .padding(&self.padding)
            .dilation(&self.dilation)
            .ceil_mode(self.ceil_mode);
        pool(values.get(&self.input)?, &self.kernel_size, options)
    }
}

#[derive(Deserialize)]
pub struct AvgPool {
    input: Ref,
    kernel_size: Vec<i64>,
    stride: Vec<i64>,
    padding: Vec<i64>,
    ceil_mode: bool,
    count_include_pad: bool,
}

impl AvgPool {
    pub fn apply(&self, values: &Values, pool: Pool<AvgPoolOptions>) -> Result<Tensor> {
        let options = AvgPoolOptions::default()
            .stride(&self.stride)
            .padding(&self.padding)
            .ceil_mode(self.ceil_mode)
            .count_include_pad(self.count_include_pad);
        pool(values.get(&self.input)?, &self.kernel_size, options)
    }
}

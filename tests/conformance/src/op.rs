//! The operations that steps name. One that is not listed here is not supported.

use std::sync::Arc;

use cranegrad::DType;
use serde::{Deserialize, Deserializer, de};

use crate::custom::Blocks;
use crate::families::Operation;
use crate::layer::{
    Attention, AvgPool, BatchNorm, BinaryCrossEntropy, Conv, CrossEntropy, EmbeddingBag, MaxPool,
};
use crate::step::{Float, Operand, Ref};

pub fn dtype<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
    let name = String::deserialize(deserializer)?;
    DType::from_name(&name).ok_or_else(|| de::Error::custom(format!("no dtype is named {name}")))
}

#[derive(Deserialize)]
pub struct Unary {
    pub input: Ref,
}

#[derive(Deserialize)]
pub struct Binary {
    pub input: Operand,
    pub other: Operand,
}

#[derive(Deserialize)]
pub struct Clamp {
    pub input: Ref,
    pub min: Option<Operand>,
    pub max: Option<Operand>,
}

#[derive(Deserialize)]
pub struct MaskedFill {
    pub input: Ref,
    pub mask: Ref,
    pub value: Operand,
}

#[derive(Deserialize)]
pub struct AlongDim {
    pub input: Ref,
    pub dim: i64,
}

#[derive(Deserialize)]
pub struct OverDim {
    pub input: Ref,
    pub dim: i64,
    pub keepdim: bool,
}

#[derive(Deserialize)]
pub struct OverDims {
    pub input: Ref,
    pub dims: Vec<i64>,
    pub keepdim: bool,
}

#[derive(Deserialize)]
pub struct Spread {
    #[serde(flatten)]
    pub over: OverDims,
    pub correction: Float,
}

#[derive(Deserialize)]
pub struct Indexed {
    pub input: Ref,
    pub dim: i64,
    pub index: Ref,
}

#[derive(Deserialize)]
pub struct Scattered {
    #[serde(flatten)]
    pub at: Indexed,
    #[serde(alias = "src")]
    pub source: Ref,
}

#[derive(Deserialize)]
pub struct Norm {
    pub input: Ref,
    pub normalized_shape: Vec<i64>,
    pub weight: Option<Ref>,
    pub bias: Option<Ref>,
    pub eps: Float,
}

/// An operation with its arguments. Options that cases write as strings stay strings, since it is
/// the engine that must refuse a bad one.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Op {
    Neg(Unary),
    Abs(Unary),
    Sign(Unary),
    Exp(Unary),
    Exp2(Unary),
    Expm1(Unary),
    Log(Unary),
    Log2(Unary),
    Log1p(Unary),
    Sqrt(Unary),
    Rsqrt(Unary),
    Reciprocal(Unary),
    Square(Unary),
    Sin(Unary),
    Cos(Unary),
    Tanh(Unary),
    Sigmoid(Unary),
    Erf(Unary),
    Floor(Unary),
    Ceil(Unary),
    Round(Unary),
    Trunc(Unary),
    Relu(Unary),
    Silu(Unary),
    Isnan(Unary),
    Isinf(Unary),
    LogicalNot(Unary),
    Detach(Unary),
    Contiguous(Unary),
    Clone(Unary),
    Gelu { input: Ref, approximate: String },
    LeakyRelu { input: Ref, negative_slope: Float },
    Elu { input: Ref, alpha: Float },
    Softplus { input: Ref, beta: Float, threshold: Float },
    To { input: Ref, #[serde(deserialize_with = "dtype")] dtype: DType },

    Add(Binary),
    Sub(Binary),
    Mul(Binary),
    Div(Binary),
    Pow(Binary),
    Remainder(Binary),
    FloorDivide(Binary),
    BitwiseAnd(Binary),
    BitwiseOr(Binary),
    BitwiseXor(Binary),
    BitwiseLeftShift(Binary),
    BitwiseRightShift(Binary),
    Eq(Binary),
    Ne(Binary),
    Lt(Binary),
    Le(Binary),
    Gt(Binary),
    Ge(Binary),
    Maximum(Binary),
    Minimum(Binary),
    LogicalAnd(Binary),
    LogicalOr(Binary),
    Matmul(Binary),
    Outer(Binary),
    Where { condition: Ref, input: Operand, other: Operand },
    Clamp(Clamp),
    MaskedFill(MaskedFill),
    Lerp { input: Ref, end: Ref, weight: Operand },

    #[serde(rename = "add_")] AddInto(Binary),
    #[serde(rename = "sub_")] SubInto(Binary),
    #[serde(rename = "mul_")] MulInto(Binary),
    #[serde(rename = "div_")] DivInto(Binary),
    #[serde(rename = "copy_")] CopyInto(Binary),
    #[serde(rename = "fill_")] FillInto { input: Ref, value: Operand },
    #[serde(rename = "relu_")] ReluInto(Unary),
    #[serde(rename = "clamp_")] ClampInto(Clamp),
    #[serde(rename = "masked_fill_")] MaskedFillInto(MaskedFill),
    #[serde(rename = "index_add_")] IndexAddInto(Scattered),

    Sum(OverDims),
    Mean(OverDims),
    Amax(OverDims),
    Amin(OverDims),
    Logsumexp(OverDims),
    Any(OverDims),
    All(OverDims),
    Var(Spread),
    Std(Spread),
    Prod(OverDim),
    Argmax(OverDim),
    Argmin(OverDim),
    Max(OverDim),
    Min(OverDim),
    Sort { input: Ref, dim: i64, descending: bool },
    Topk { input: Ref, k: i64, dim: i64, largest: bool },
    Cumsum(AlongDim),
    Softmax(AlongDim),
    LogSoftmax(AlongDim),

    Squeeze(AlongDim),
    Unsqueeze(AlongDim),
    Reshape { input: Ref, shape: Vec<i64> },
    View { input: Ref, shape: Vec<i64> },
    Expand { input: Ref, shape: Vec<i64> },
    Permute { input: Ref, dims: Vec<i64> },
    Flip { input: Ref, dims: Vec<i64> },
    Transpose { input: Ref, dim0: i64, dim1: i64 },
    Flatten { input: Ref, start_dim: i64, end_dim: i64 },
    Narrow { input: Ref, dim: i64, start: i64, length: i64 },
    Slice { input: Ref, dim: i64, start: Option<i64>, end: Option<i64>, step: i64 },
    Select { input: Ref, dim: i64, index: i64 },
    Roll { input: Ref, shifts: Vec<i64>, dims: Vec<i64> },
    Repeat { input: Ref, repeats: Vec<i64> },
    Unbind(AlongDim),
    Split { input: Ref, sizes: Vec<i64>, dim: i64 },
    Chunk { input: Ref, chunks: i64, dim: i64 },
    Cat { tensors: Vec<Ref>, dim: i64 },
    Stack { tensors: Vec<Ref>, dim: i64 },
    Pad { input: Ref, pad: Vec<i64>, value: Operand },
    Tril { input: Ref, diagonal: i64 },
    Triu { input: Ref, diagonal: i64 },

    IndexSelect(Indexed),
    Gather(Indexed),
    ScatterAdd(Scattered),
    IndexAdd(Scattered),
    Embedding { input: Ref, weight: Ref, padding_idx: Option<i64> },
    EmbeddingBag(EmbeddingBag),

    Einsum { equation: String, operands: Vec<Ref> },
    Linear { input: Ref, weight: Ref, bias: Option<Ref> },
    Nested { tensors: Vec<Ref> },
    ToPadded { input: Ref, padding: Operand, output_size: Option<Vec<i64>> },
    LayerNorm(Norm),
    RmsNorm(Norm),
    GroupNorm { input: Ref, num_groups: i64, weight: Option<Ref>, bias: Option<Ref>, eps: Float },
    BatchNorm(BatchNorm),
    BinaryCrossEntropyWithLogits(BinaryCrossEntropy),
    CrossEntropy(CrossEntropy),
    MseLoss { input: Ref, target: Ref, reduction: String },
    ScaledDotProductAttention(Attention),
    Conv1d(Conv),
    Conv2d(Conv),
    MaxPool2d(MaxPool),
    AvgPool2d(AvgPool),

    Grad { output: Ref, inputs: Vec<Ref> },
    Custom { inputs: Vec<Ref>, traceable: bool, blocks: Arc<Blocks> },
    #[serde(skip)] Family(Box<dyn Operation>),
}

impl Op {
    /// Whether its results may be views of its `input`.
    pub fn is_view(&self) -> bool {
        use Op::*;
        matches!(self, Detach(_) | Squeeze(_) | Unsqueeze(_) | Unbind(_))
            || matches!(
                self,
                Reshape { .. } | View { .. } | Flatten { .. } | Expand { .. } | Permute { .. }
            )
            || matches!(
                self,
                Transpose { .. }
                    | Narrow { .. }
                    | Slice { .. }
                    | Select { .. }
                    | Split { .. }
                    | Chunk { .. }
            )
    }
}

//! The rarer operations: special functions, scatters, resampling, losses and linear algebra.

use cranegrad::{Result, Tensor};
use serde::Deserialize;

use super::Operation;
use crate::evaluate::Values;
use crate::layer::{AvgPool, Conv, CrossEntropy, MaxPool};
use crate::op::{AlongDim, Binary, Indexed, OverDim, OverDims, Unary};
use crate::step::{Float, Operand, Ref};

#[derive(Deserialize)]
pub struct Diagonal {
    input: Ref,
    offset: i64,
    dim1: i64,
    dim2: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Op {
    Tan(Unary), Asin(Unary), Acos(Unary), Atan(Unary), Sinh(Unary), Cosh(Unary), Asinh(Unary),
    Acosh(Unary), Atanh(Unary), Erfc(Unary), Erfinv(Unary), Lgamma(Unary), Digamma(Unary),
    Log10(Unary), Isfinite(Unary), BitwiseNot(Unary), Mish(Unary), Hardswish(Unary),
    Hardsigmoid(Unary), Relu6(Unary), Logsigmoid(Unary), Selu(Unary), Nonzero(Unary), Inv(Unary),
    Unique(Unary), Slogdet(Unary),
    Atan2(Binary), Fmod(Binary), Logaddexp(Binary), Xlogy(Binary), Hypot(Binary), Copysign(Binary),
    LogicalXor(Binary), Solve(Binary),
    NanToNum { input: Ref, nan: Float, posinf: Option<Float>, neginf: Option<Float> },
    Glu(AlongDim), Cumprod(AlongDim), Logcumsumexp(AlongDim), Cummax(AlongDim), Median(OverDim),
    Prelu { input: Ref, weight: Ref },
    VectorNorm { #[serde(flatten)] over: OverDims, ord: Float },
    Normalize { input: Ref, p: Float, dim: i64, eps: Float },
    CosineSimilarity { input: Ref, other: Ref, dim: i64, eps: Float },

    Scatter { #[serde(flatten)] at: Indexed, src: Operand },
    ScatterReduce { #[serde(flatten)] at: Indexed, src: Ref, reduce: String, include_self: bool },
    IndexPut { input: Ref, indices: Vec<Ref>, values: Ref, accumulate: bool },
    Index { input: Ref, indices: Vec<Ref> },
    TakeAlongDim { input: Ref, indices: Ref, dim: i64 },
    OneHot { input: Ref, num_classes: i64 },
    RepeatInterleave { input: Ref, repeats: Operand, dim: i64 },
    Diagonal(Diagonal), DiagEmbed(Diagonal),
    Unfold { input: Ref, dim: i64, size: i64, step: i64 },
    Searchsorted { sorted: Ref, input: Ref, right: bool },
    MaskedSelect { input: Ref, mask: Ref },
    Bincount { input: Ref, weights: Option<Ref>, minlength: i64 },

    ConvTranspose1d(Conv), ConvTranspose2d(Conv), Conv3d(Conv), MaxPool1d(MaxPool), AvgPool1d(AvgPool),
    Interpolate { input: Ref, size: Vec<i64>, mode: String, align_corners: bool },
    AdaptiveAvgPool2d { input: Ref, output_size: [i64; 2] },
    PadMode { input: Ref, pad: Vec<i64>, mode: String },
    PixelShuffle { input: Ref, upscale_factor: i64 },
    GridSample { input: Ref, grid: Ref, mode: String, padding_mode: String, align_corners: bool },
    InstanceNorm { input: Ref, weight: Option<Ref>, bias: Option<Ref>, eps: Float },

    NllLoss(CrossEntropy),
    L1Loss { input: Ref, target: Ref, reduction: String },
    HuberLoss { input: Ref, target: Ref, reduction: String, delta: Float },
    KlDiv { input: Ref, target: Ref, reduction: String, log_target: bool },

    Cholesky { input: Ref, upper: bool },
    SolveTriangular { input: Ref, other: Ref, upper: bool, left: bool, unitriangular: bool },
}

impl Operation for Op {
    fn apply(&self, values: &Values) -> Result<Vec<Tensor>> {
        let get = |tensor| values.get(tensor);
        let operand = |operand| values.operand(operand);
        let both = |(first, second)| vec![first, second];
        let result = match self {
            Op::Tan(a) => get(&a.input)?.tan(),
            Op::Asin(a) => get(&a.input)?.asin(),
            Op::Acos(a) => get(&a.input)?.acos(),
            Op::Atan(a) => get(&a.input)?.atan(),
            Op::Sinh(a) => get(&a.input)?.sinh(),
            Op::Cosh(a) => get(&a.input)?.cosh(),
            Op::Asinh(a) => get(&a.input)?.asinh(),
            Op::Acosh(a) => get(&a.input)?.acosh(),
            Op::Atanh(a) => get(&a.input)?.atanh(),
            Op::Erfc(a) => get(&a.input)?.erfc(),
            Op::Erfinv(a) => get(&a.input)?.erfinv(),
            Op::Lgamma(a) => get(&a.input)?.lgamma(),
            Op::Digamma(a) => get(&a.input)?.digamma(),
            Op::Log10(a) => get(&a.input)?.log10(),
            Op::Isfinite(a) => get(&a.input)?.isfinite(),
            Op::BitwiseNot(a) => get(&a.input)?.bitwise_not(),
            Op::Mish(a) => get(&a.input)?.mish(),
            Op::Hardswish(a) => get(&a.input)?.hardswish(),
            Op::Hardsigmoid(a) => get(&a.input)?.hardsigmoid(),
            Op::Relu6(a) => get(&a.input)?.relu6(),
            Op::Logsigmoid(a) => get(&a.input)?.logsigmoid(),
            Op::Selu(a) => get(&a.input)?.selu(),
            Op::Nonzero(a) => get(&a.input)?.nonzero(),
            Op::Inv(a) => get(&a.input)?.inv(),
            Op::Atan2(a) => operand(&a.input)?.atan2(operand(&a.other)?),
            Op::Fmod(a) => operand(&a.input)?.fmod(operand(&a.other)?),
            Op::Logaddexp(a) => operand(&a.input)?.logaddexp(operand(&a.other)?),
            Op::Xlogy(a) => operand(&a.input)?.xlogy(operand(&a.other)?),
            Op::Hypot(a) => operand(&a.input)?.hypot(operand(&a.other)?),
            Op::Copysign(a) => operand(&a.input)?.copysign(operand(&a.other)?),
            Op::LogicalXor(a) => operand(&a.input)?.logical_xor(operand(&a.other)?),

            Op::Unique(a) => return get(&a.input)?.unique().map(|all| <[_; 3]>::from(all).into()),
            Op::Slogdet(a) => return get(&a.input)?.slogdet().map(both),
            Op::Solve(a) => operand(&a.input)?.solve(&operand(&a.other)?),
            Op::NanToNum { input, nan, posinf, neginf } => {
                get(input)?.nan_to_num(nan.0, posinf.map(|x| x.0), neginf.map(|x| x.0))
            }
            Op::Glu(a) => get(&a.input)?.glu(a.dim),
            Op::Cumprod(a) => get(&a.input)?.cumprod(a.dim),
            Op::Logcumsumexp(a) => get(&a.input)?.logcumsumexp(a.dim),
            Op::Cummax(a) => return get(&a.input)?.cummax(a.dim).map(both),
            Op::Median(a) => get(&a.input)?.median(a.dim, a.keepdim).map(|(values, _)| values),
            Op::Prelu { input, weight } => get(input)?.prelu(get(weight)?),
            Op::VectorNorm { over, ord } => {
                get(&over.input)?.vector_norm(ord.0, &over.dims, over.keepdim)
            }
            Op::Normalize { input, p, dim, eps } => get(input)?.normalize(p.0, *dim, eps.0),
            Op::CosineSimilarity { input, other, dim, eps } => {
                get(input)?.cosine_similarity(get(other)?, *dim, eps.0)
            }

            Op::Scatter { at, src } => {
                get(&at.input)?.scatter(at.dim, get(&at.index)?, operand(src)?)
            }
            Op::ScatterReduce { at, src, reduce, include_self } => get(&at.input)?.scatter_reduce(
                at.dim,
                get(&at.index)?,
                get(src)?,
                reduce.parse()?,
                *include_self,
            ),
            Op::IndexPut { input, indices, values: put, accumulate } => {
                get(input)?.index_put(values.get_all(indices)?, get(put)?, *accumulate)
            }
            Op::Index { input, indices } => get(input)?.index(values.get_all(indices)?),
            Op::TakeAlongDim { input, indices, dim } => {
                get(input)?.take_along_dim(get(indices)?, *dim)
            }
            Op::OneHot { input, num_classes } => get(input)?.one_hot(*num_classes),
            Op::RepeatInterleave { input, repeats, dim } => {
                get(input)?.repeat_interleave(operand(repeats)?, *dim)
            }
            Op::Diagonal(a) => get(&a.input)?.diagonal(a.offset, a.dim1, a.dim2),
            Op::DiagEmbed(a) => get(&a.input)?.diag_embed(a.offset, a.dim1, a.dim2),
            Op::Unfold { input, dim, size, step } => get(input)?.unfold(*dim, *size, *step),
            Op::Searchsorted { sorted, input, right } => {
                get(sorted)?.searchsorted(get(input)?, *right)
            }
            Op::MaskedSelect { input, mask } => get(input)?.masked_select(get(mask)?),
            Op::Bincount { input, weights, minlength } => {
                get(input)?.bincount(values.optional(weights)?, *minlength)
            }

            Op::ConvTranspose1d(a) => a.apply(values, Tensor::conv_transpose1d_with),
            Op::ConvTranspose2d(a) => a.apply(values, Tensor::conv_transpose2d_with),
            Op::Conv3d(a) => a.apply(values, Tensor::conv3d_with),
            Op::MaxPool1d(a) => a.apply(values, Tensor::max_pool1d_with),
            Op::AvgPool1d(a) => a.apply(values, Tensor::avg_pool1d_with),
            Op::Interpolate { input, size, mode, align_corners } => {
                get(input)?.interpolate(size, mode.parse()?, *align_corners)
            }
            Op::AdaptiveAvgPool2d { input, output_size } => {
                get(input)?.adaptive_avg_pool2d(*output_size)
            }
            Op::PadMode { input, pad, mode } => get(input)?.pad_with(pad, mode.parse()?),
            Op::PixelShuffle { input, upscale_factor } => {
                get(input)?.pixel_shuffle(*upscale_factor)
            }
            Op::GridSample { input, grid, mode, padding_mode, align_corners } => get(input)?
                .grid_sample(get(grid)?, mode.parse()?, padding_mode.parse()?, *align_corners),
            Op::InstanceNorm { input, weight, bias, eps } => {
                get(input)?.instance_norm(values.optional(weight)?, values.optional(bias)?, eps.0)
            }

            Op::NllLoss(a) => a.apply(values, Tensor::nll_loss_with),
            Op::L1Loss { input, target, reduction } => {
                get(input)?.l1_loss_with(get(target)?, reduction.parse()?)
            }
            Op::HuberLoss { input, target, reduction, delta } => {
                get(input)?.huber_loss_with(get(target)?, reduction.parse()?, delta.0)
            }
            Op::KlDiv { input, target, reduction, log_target } => {
                get(input)?.kl_div(get(target)?, reduction.parse()?, *log_target)
            }

            Op::Cholesky { input, upper } => get(input)?.cholesky(*upper),
            Op::SolveTriangular { input, other, upper, left, unitriangular } => {
                get(input)?.solve_triangular(get(other)?, *upper, *left, *unitriangular)
            }
        };
        Ok(vec![result?])
    }
}

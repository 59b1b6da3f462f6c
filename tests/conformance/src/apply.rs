//! Each operation, as a call into cranegrad.

use cranegrad::{Result, Tensor};

use crate::custom::Custom;
use crate::evaluate::{Values, runner_fault};
use crate::gradient::gradients;
use crate::op::{Clamp, Op, Scattered, Spread};
use crate::step::Step;

/// The results of `op`, which follows the steps `earlier`.
pub fn apply(op: &Op, values: &Values, earlier: &[Step]) -> Result<Vec<Tensor>> {
    let get = |tensor| values.get(tensor);
    let operand = |operand| values.operand(operand);
    let both = |(first, second)| vec![first, second];
    let result = match op {
        Op::Neg(a) => get(&a.input)?.neg(),
        Op::Abs(a) => get(&a.input)?.abs(),
        Op::Sign(a) => get(&a.input)?.sign(),
        Op::Exp(a) => get(&a.input)?.exp(),
        Op::Exp2(a) => get(&a.input)?.exp2(),
        Op::Expm1(a) => get(&a.input)?.expm1(),
        Op::Log(a) => get(&a.input)?.log(),
        Op::Log2(a) => get(&a.input)?.log2(),
        Op::Log1p(a) => get(&a.input)?.log1p(),
        Op::Sqrt(a) => get(&a.input)?.sqrt(),
        Op::Rsqrt(a) => get(&a.input)?.rsqrt(),
        Op::Reciprocal(a) => get(&a.input)?.reciprocal(),
        Op::Square(a) => get(&a.input)?.square(),
        Op::Sin(a) => get(&a.input)?.sin(),
        Op::Cos(a) => get(&a.input)?.cos(),
        Op::Tanh(a) => get(&a.input)?.tanh(),
        Op::Sigmoid(a) => get(&a.input)?.sigmoid(),
        Op::Erf(a) => get(&a.input)?.erf(),
        Op::Floor(a) => get(&a.input)?.floor(),
        Op::Ceil(a) => get(&a.input)?.ceil(),
        Op::Round(a) => get(&a.input)?.round(),
        Op::Trunc(a) => get(&a.input)?.trunc(),
        Op::Relu(a) => get(&a.input)?.relu(),
        Op::Silu(a) => get(&a.input)?.silu(),
        Op::Isnan(a) => get(&a.input)?.isnan(),
        Op::Isinf(a) => get(&a.input)?.isinf(),
        Op::LogicalNot(a) => get(&a.input)?.logical_not(),
        Op::Detach(a) => get(&a.input)?.detach(),
        Op::Contiguous(a) => get(&a.input)?.contiguous(),
        Op::Clone(a) => get(&a.input)?.copied(),
        Op::Gelu { input, approximate } => get(input)?.gelu_with(approximate.parse()?),
        Op::LeakyRelu { input, negative_slope } => get(input)?.leaky_relu(negative_slope.0),
        Op::Elu { input, alpha } => get(input)?.elu(alpha.0),
        Op::Softplus { input, beta, threshold } => get(input)?.softplus(beta.0, threshold.0),
        Op::To { input, dtype } => get(input)?.to(*dtype),

        Op::Add(a) => operand(&a.input)?.add(operand(&a.other)?),
        Op::Sub(a) => operand(&a.input)?.sub(operand(&a.other)?),
        Op::Mul(a) => operand(&a.input)?.mul(operand(&a.other)?),
        Op::Div(a) => operand(&a.input)?.div(operand(&a.other)?),
        Op::Pow(a) => operand(&a.input)?.pow(operand(&a.other)?),
        Op::Remainder(a) => operand(&a.input)?.remainder(operand(&a.other)?),
        Op::FloorDivide(a) => operand(&a.input)?.floor_divide(operand(&a.other)?),
        Op::BitwiseAnd(a) => operand(&a.input)?.bitwise_and(operand(&a.other)?),
        Op::BitwiseOr(a) => operand(&a.input)?.bitwise_or(operand(&a.other)?),
        Op::BitwiseXor(a) => operand(&a.input)?.bitwise_xor(operand(&a.other)?),
        Op::BitwiseLeftShift(a) => operand(&a.input)?.bitwise_left_shift(operand(&a.other)?),
        Op::BitwiseRightShift(a) => operand(&a.input)?.bitwise_right_shift(operand(&a.other)?),
        Op::Eq(a) => operand(&a.input)?.eq(operand(&a.other)?),
        Op::Ne(a) => operand(&a.input)?.ne(operand(&a.other)?),
        Op::Lt(a) => operand(&a.input)?.lt(operand(&a.other)?),
        Op::Le(a) => operand(&a.input)?.le(operand(&a.other)?),
        Op::Gt(a) => operand(&a.input)?.gt(operand(&a.other)?),
        Op::Ge(a) => operand(&a.input)?.ge(operand(&a.other)?),
        Op::Maximum(a) => operand(&a.input)?.maximum(operand(&a.other)?),
        Op::Minimum(a) => operand(&a.input)?.minimum(operand(&a.other)?),
        Op::LogicalAnd(a) => operand(&a.input)?.logical_and(operand(&a.other)?),
        Op::LogicalOr(a) => operand(&a.input)?.logical_or(operand(&a.other)?),
        Op::Matmul(a) => operand(&a.input)?.matmul(&operand(&a.other)?),
        Op::Outer(a) => operand(&a.input)?.outer(&operand(&a.other)?),
        Op::Where { condition, input, other } => {
            operand(input)?.r#where(get(condition)?, operand(other)?)
        }
        Op::Clamp(a) => clamp(values, a, (Tensor::clamp, Tensor::clamp_min, Tensor::clamp_max)),
        Op::MaskedFill(a) => get(&a.input)?.masked_fill(get(&a.mask)?, operand(&a.value)?),
        Op::Lerp { input, end, weight } => get(input)?.lerp(get(end)?, operand(weight)?),

        Op::AddInto(a) => operand(&a.input)?.add_(operand(&a.other)?),
        Op::SubInto(a) => operand(&a.input)?.sub_(operand(&a.other)?),
        Op::MulInto(a) => operand(&a.input)?.mul_(operand(&a.other)?),
        Op::DivInto(a) => operand(&a.input)?.div_(operand(&a.other)?),
        Op::CopyInto(a) => operand(&a.input)?.copy_(operand(&a.other)?),
        Op::FillInto { input, value } => get(input)?.fill_(operand(value)?),
        Op::ReluInto(a) => get(&a.input)?.relu_(),
        Op::ClampInto(a) => {
            clamp(values, a, (Tensor::clamp_, Tensor::clamp_min_, Tensor::clamp_max_))
        }
        Op::MaskedFillInto(a) => get(&a.input)?.masked_fill_(get(&a.mask)?, operand(&a.value)?),
        Op::IndexAddInto(Scattered { at, source }) => {
            get(&at.input)?.index_add_(at.dim, get(&at.index)?, get(source)?)
        }

        Op::Sum(a) => get(&a.input)?.sum(&a.dims, a.keepdim),
        Op::Mean(a) => get(&a.input)?.mean(&a.dims, a.keepdim),
        Op::Amax(a) => get(&a.input)?.amax(&a.dims, a.keepdim),
        Op::Amin(a) => get(&a.input)?.amin(&a.dims, a.keepdim),
        Op::Logsumexp(a) => get(&a.input)?.logsumexp(&a.dims, a.keepdim),
        Op::Any(a) => get(&a.input)?.any(&a.dims, a.keepdim),
        Op::All(a) => get(&a.input)?.all(&a.dims, a.keepdim),
        Op::Var(Spread { over, correction }) => {
            get(&over.input)?.var(&over.dims, correction.0, over.keepdim)
        }
        Op::Std(Spread { over, correction }) => {
            get(&over.input)?.std(&over.dims, correction.0, over.keepdim)
        }
        Op::Prod(a) => get(&a.input)?.prod(a.dim, a.keepdim),
        Op::Argmax(a) => get(&a.input)?.argmax(a.dim, a.keepdim),
        Op::Argmin(a) => get(&a.input)?.argmin(a.dim, a.keepdim),
        Op::Max(a) => return get(&a.input)?.max(a.dim, a.keepdim).map(both),
        Op::Min(a) => return get(&a.input)?.min(a.dim, a.keepdim).map(both),
        Op::Sort { input, dim, descending } => {
            return get(input)?.sort(*dim, *descending).map(both);
        }
        Op::Topk { input, k, dim, largest } => {
            return get(input)?.topk(*k, *dim, *largest).map(both);
        }
        Op::Cumsum(a) => get(&a.input)?.cumsum(a.dim),
        Op::Softmax(a) => get(&a.input)?.softmax(a.dim),
        Op::LogSoftmax(a) => get(&a.input)?.log_softmax(a.dim),

        Op::Squeeze(a) => get(&a.input)?.squeeze(a.dim),
        Op::Unsqueeze(a) => get(&a.input)?.unsqueeze(a.dim),
        Op::Reshape { input, shape } => get(input)?.reshape(shape),
        Op::View { input, shape } => get(input)?.view(shape),
        Op::Expand { input, shape } => get(input)?.expand(shape),
        Op::Permute { input, dims } => get(input)?.permute(dims),
        Op::Flip { input, dims } => get(input)?.flip(dims),
        Op::Transpose { input, dim0, dim1 } => get(input)?.transpose(*dim0, *dim1),
        Op::Flatten { input, start_dim, end_dim } => get(input)?.flatten(*start_dim, *end_dim),
        Op::Narrow { input, dim, start, length } => get(input)?.narrow(*dim, start, length),
        Op::Slice { input, dim, start, end, step } => {
            get(input)?.slice(*dim, start.unwrap_or(0), end.unwrap_or(i64::MAX), *step)
        }
        Op::Select { input, dim, index } => get(input)?.select(*dim, index),
        Op::Roll { input, shifts, dims } => get(input)?.roll(shifts, dims),
        Op::Repeat { input, repeats } => get(input)?.repeat(repeats),
        Op::Unbind(a) => return get(&a.input)?.unbind(a.dim),
        Op::Split { input, sizes, dim } => return get(input)?.split(sizes, *dim),
        Op::Chunk { input, chunks, dim } => return get(input)?.chunk(*chunks, *dim),
        Op::Cat { tensors, dim } => Tensor::cat(values.get_all(tensors)?, *dim),
        Op::Stack { tensors, dim } => Tensor::stack(values.get_all(tensors)?, *dim),
        Op::Pad { input, pad, value } => get(input)?.pad(pad, operand(value)?),
        Op::Tril { input, diagonal } => get(input)?.tril(*diagonal),
        Op::Triu { input, diagonal } => get(input)?.triu(*diagonal),

        Op::IndexSelect(a) => get(&a.input)?.index_select(a.dim, get(&a.index)?),
        Op::Gather(a) => get(&a.input)?.gather(a.dim, get(&a.index)?),
        Op::ScatterAdd(Scattered { at, source }) => {
            get(&at.input)?.scatter_add(at.dim, get(&at.index)?, get(source)?)
        }
        Op::IndexAdd(Scattered { at, source }) => {
            get(&at.input)?.index_add(at.dim, get(&at.index)?, get(source)?)
        }
        Op::Embedding { input, weight, padding_idx } => {
            get(input)?.embedding(get(weight)?, *padding_idx)
        }
        Op::EmbeddingBag(a) => a.apply(values),

        Op::Einsum { equation, operands } => Tensor::einsum(equation, values.get_all(operands)?),
        Op::Linear { input, weight, bias } => {
            get(input)?.linear(get(weight)?, values.optional(bias)?)
        }
        Op::LayerNorm(a) => {
            let (weight, bias) = (values.optional(&a.weight)?, values.optional(&a.bias)?);
            get(&a.input)?.layer_norm(&a.normalized_shape, weight, bias, a.eps.0)
        }
        Op::RmsNorm(a) => {
            get(&a.input)?.rms_norm(&a.normalized_shape, values.optional(&a.weight)?, a.eps.0)
        }
        Op::GroupNorm { input, num_groups, weight, bias, eps } => {
            let (weight, bias) = (values.optional(weight)?, values.optional(bias)?);
            get(input)?.group_norm(*num_groups, weight, bias, eps.0)
        }
        Op::BatchNorm(a) => a.apply(values),
        Op::BinaryCrossEntropyWithLogits(a) => a.apply(values),
        Op::CrossEntropy(a) => a.apply(values, Tensor::cross_entropy_with),
        Op::MseLoss { input, target, reduction } => {
            get(input)?.mse_loss_with(get(target)?, reduction.parse()?)
        }
        Op::ScaledDotProductAttention(a) => a.apply(values),
        Op::Conv1d(a) => a.apply(values, Tensor::conv1d_with),
        Op::Conv2d(a) => a.apply(values, Tensor::conv2d_with),
        Op::MaxPool2d(a) => a.apply(values, Tensor::max_pool2d_with),
        Op::AvgPool2d(a) => a.apply(values, Tensor::avg_pool2d_with),

        Op::Nested { .. } | Op::ToPadded { .. } => Err(runner_fault("the op is not dense")),
        Op::Family(op) => return op.apply(values),
        Op::Grad { output, inputs } => return gradients(values, earlier, output, inputs),
        Op::Custom { inputs, traceable, blocks } => {
            return Custom { blocks: blocks.clone(), is_traceable: *traceable }
                .apply(values.get_all(inputs)?);
        }
    };
    Ok(vec![result?])
}

type OneLimit = fn(&Tensor, Tensor) -> Result<Tensor>;
type TwoLimits = fn(&Tensor, Tensor, Tensor) -> Result<Tensor>;

fn clamp(
    values: &Values,
    args: &Clamp,
    (both, lower, upper): (TwoLimits, OneLimit, OneLimit),
) -> Result<Tensor> {
    let x = values.get(&args.input)?;
    match (&args.min, &args.max) {
        (Some(min), Some(max)) => both(x, values.operand(min)?, values.operand(max)?),
        (Some(min), None) => lower(x, values.operand(min)?),
        (None, Some(max)) => upper(x, values.operand(max)?),
        (None, None) => Err(runner_fault("the API has no clamp without a limit")),
    }
}

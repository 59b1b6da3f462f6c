//! Each operation in candle. Its fused norms and softmax have no backward pass, so they are written
//! out, as in candle's own training code.

use std::collections::HashMap;

use candle_core::{D, DType, Result, Tensor};

use crate::case::{Float, Op, Operand, Ref};

pub type Values<'a> = HashMap<&'a str, Tensor>;

pub fn apply(op: &Op, values: &Values) -> Result<Tensor> {
    let get = |tensor: &Ref| &values[tensor.name.as_str()];
    match op {
        Op::Add { input, other: Operand::Number(number) } => get(input) + *number,
        Op::Add { input, other: Operand::Tensor(other) } => get(input).broadcast_add(get(other)),
        Op::Mul { input, other: Operand::Number(number) } => get(input) * *number,
        Op::Mul { input, other: Operand::Tensor(other) } => get(input).broadcast_mul(get(other)),
        Op::Sub { input, other } => get(input).broadcast_sub(get(other)),
        Op::Div { input, other } => get(input).broadcast_div(get(other)),
        Op::Sqrt { input } => get(input).sqrt(),
        Op::Rsqrt { input } => get(input).sqrt()?.recip(),
        Op::Sin { input } => get(input).sin(),
        Op::Tanh { input } => get(input).tanh(),
        Op::Sigmoid { input } => (get(input).neg()?.exp()? + 1.0)?.recip(),
        Op::Silu { input } => get(input).silu(),
        Op::Gelu { input } => get(input).gelu(),
        Op::To { input, dtype: Float::F32 } => get(input).to_dtype(DType::F32),
        Op::To { input, dtype: Float::Bf16 } => get(input).to_dtype(DType::BF16),
        Op::Sum { input, dims } => get(input).sum(axes(get(input), dims)),
        Op::Mean { input, dims, keepdim: true } => get(input).mean_keepdim(axes(get(input), dims)),
        Op::Mean { input, dims, keepdim: false } => get(input).mean(axes(get(input), dims)),
        Op::Softmax { input } => softmax(get(input)),
        Op::Transpose { input, dim0, dim1 } => get(input).transpose(*dim0, *dim1),
        Op::Narrow { input, dim, start, length } => get(input).narrow(*dim, *start, *length),
        Op::Select { input, dim, index } => get(input).get_on_dim(*dim, *index),
        Op::Reshape { input, shape } => reshape(get(input), shape),
        Op::Linear { input, weight, bias } => {
            linear(get(input), get(weight), bias.as_ref().map(get))
        }
        Op::Embedding { input, weight } => {
            let rows = get(weight).index_select(&get(input).flatten_all()?, 0)?;
            rows.reshape([get(input).dims(), &[rows.dim(1)?]].concat())
        }
        Op::LayerNorm { input, weight, bias } => {
            normalise(get(input), &[get(input).rank() - 1], get(weight), get(bias))
        }
        Op::BatchNorm { input, weight, bias } => {
            let per_channel = |tensor| get(tensor).reshape(((), 1, 1));
            normalise(get(input), &[0, 2, 3], &per_channel(weight)?, &per_channel(bias)?)
        }
        Op::CrossEntropy { input, target } => {
            let logits = minus_row_max(get(input))?;
            let totals = logits.exp()?.sum_keepdim(1)?.log()?;
            (totals - logits.gather(&get(target).unsqueeze(1)?, 1)?)?.mean_all()
        }
        Op::ScaledDotProductAttention { query, key, value } => {
            causal_attention(get(query), get(key), get(value))
        }
        Op::Conv2d { input, weight } => get(input).conv2d(get(weight), 1, 1, 1, 1),
    }
}

fn axes(x: &Tensor, dims: &[isize]) -> Vec<usize> {
    dims.iter().map(|dim| dim.rem_euclid(x.rank() as isize) as usize).collect()
}

/// A size of -1 takes what the others leave.
fn reshape(x: &Tensor, shape: &[isize]) -> Result<Tensor> {
    let sizes = || shape.iter().map(|&size| usize::try_from(size).ok());
    let rest = x.elem_count() / sizes().flatten().product::<usize>();
    x.reshape(sizes().map(|size| size.unwrap_or(rest)).collect::<Vec<_>>())
}

fn linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let (outputs, width) = weight.dims2()?;
    let mut y = x.reshape(((), width))?.matmul(&weight.t()?)?;
    if let Some(bias) = bias {
        y = y.broadcast_add(bias)?;
    }
    y.reshape([&x.dims()[..x.rank() - 1], &[outputs]].concat())
}

fn minus_row_max(x: &Tensor) -> Result<Tensor> {
    x.broadcast_sub(&x.detach().max_keepdim(D::Minus1)?)
}

fn softmax(x: &Tensor) -> Result<Tensor> {
    let exponentials = minus_row_max(x)?.exp()?;
    exponentials.broadcast_div(&exponentials.sum_keepdim(D::Minus1)?)
}

fn normalise(x: &Tensor, dims: &[usize], weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
    let centred = x.broadcast_sub(&x.mean_keepdim(dims)?)?;
    let deviation = (centred.sqr()?.mean_keepdim(dims)? + 1e-5)?.sqrt()?;
    centred.broadcast_div(&deviation)?.broadcast_mul(weight)?.broadcast_add(bias)
}

fn causal_attention(query: &Tensor, key: &Tensor, value: &Tensor) -> Result<Tensor> {
    let (_, _, length, width) = query.dims4()?;
    let scores = query.contiguous()?.matmul(&key.contiguous()?.t()?)?;
    let scores = (scores / (width as f64).sqrt())?;
    let mask = Tensor::tril2(length, DType::F32, query.device())?.log()?;
    softmax(&scores.broadcast_add(&mask)?)?.matmul(&value.contiguous()?)
}

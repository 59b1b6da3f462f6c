//! `gradcheck`, with its defaults, raises no alarm on any differentiable operation in any float dtype.
//!
//! Each runs in `f32` and in one narrow dtype, or with `CRANEGRAD_SEEDS` in both and on more values.

use cranegrad::testing::gradcheck;
use cranegrad::{AttentionOptions, BatchNormOptions, ConvOptions, DType, GeluApproximation};
use cranegrad::{Generator, Result, Tensor};

use crate::scaled;
use crate::support::vector;

type Operation = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Elements that lie far enough apart, and from whole numbers, that no dtype makes a tie or a kink.
fn operand(dtype: DType, seed: u64, shift: f64) -> Result<Tensor> {
    let order = Generator::new(seed)?.uniform([24], DType::F32)?.argsort(0, false)?;
    order.mul(0.125)?.sub(shift)?.reshape([2, 3, 4])?.to(dtype)
}

fn raise_no_alarm(operations: &[(&str, Operation)]) -> Result<()> {
    let (rounds, mut alarms) = (scaled(1).min(2), Vec::new());
    for (number, (name, operation)) in operations.iter().enumerate() {
        for round in 0..rounds as usize {
            for dtype in [DType::F32, [DType::BF16, DType::F16][(number + round) % 2]] {
                let seed = 2 * round as u64;
                let params = [operand(dtype, seed, 1.46875)?, operand(dtype, seed + 1, 1.421875)?];
                match gradcheck(&params, |[a, b]| operation(a, b)) {
                    Ok(coverage) if coverage.has_own_dtypes && coverage.layouts > 0 => {}
                    outcome => alarms.push(format!("{name} in {dtype}: {outcome:?}")),
                }
            }
        }
    }
    assert!(alarms.is_empty(), "{}", alarms.join("\n"));
    Ok(())
}

fn positive(x: &Tensor) -> Result<Tensor> {
    x.add(2)
}

fn row(x: &Tensor) -> Result<Tensor> {
    x.select(0, 0)?.select(0, 1)
}

fn column(x: &Tensor) -> Result<Tensor> {
    x.select(0, 0)?.select(1, 1)
}

fn all(outputs: impl IntoIterator<Item = Result<Tensor>>) -> Result<Tensor> {
    Tensor::cat_flat(outputs.into_iter().collect::<Result<Vec<_>>>()?)
}

#[test]
fn elementwise_operations() -> Result<()> {
    raise_no_alarm(&[
        ("arithmetic", |a, b| {
            all([a.add(b), a.sub(b), a.mul(b), a.div(positive(b)?), a.neg(), a.lerp(b, 0.3)])
        }),
        ("remainders", |a, b| all([a.remainder(0.75), a.floor_divide(0.75), b.abs(), b.sign()])),
        ("powers", |a, b| {
            all([positive(a)?.pow(b), a.square(), a.pow(3), b.exp2(), positive(b)?.reciprocal()])
        }),
        ("roots", |a, b| all([positive(a)?.sqrt(), positive(b)?.rsqrt()])),
        ("exponentials", |a, b| {
            all([a.exp(), a.expm1(), positive(b)?.log(), positive(b)?.log1p(), positive(b)?.log2()])
        }),
        ("waves", |a, b| all([a.sin(), a.cos(), b.tanh(), b.sigmoid(), b.erf()])),
        ("rounding", |a, b| all([a.floor(), a.ceil(), b.round(), b.trunc(), a.mul(b)])),
        ("activations", |a, b| {
            all([a.relu(), a.leaky_relu(0.1), a.elu(1.0), b.softplus(1.0, 20.0), b.silu()])
        }),
        ("gelu", |a, b| all([a.gelu(), b.gelu_with(GeluApproximation::Tanh)])),
        ("choices", |a, b| {
            all([
                a.maximum(b),
                a.minimum(b),
                a.clamp(-1, 1),
                a.r#where(&b.gt(0)?, b),
                a.masked_fill(&b.lt(0)?, 2),
            ])
        }),
        ("triangles", |a, b| all([a.tril(0), b.triu(1)])),
    ])
}

#[test]
fn reductions_and_norms() -> Result<()> {
    raise_no_alarm(&[
        ("sums", |a, b| {
            all([a.sum(&[0, 2], false), a.mean(&[1], true), b.cumsum(2), b.sum_all(), a.mean_all()])
        }),
        ("prod", |a, _| a.prod(2, false)),
        ("extremes", |a, b| {
            all([
                a.amax(&[1], false),
                a.amin(&[0, 2], false),
                b.max(2, false).map(|x| x.0),
                b.min(0, false).map(|x| x.0),
            ])
        }),
        ("sorts", |a, b| all([a.sort(2, true).map(|x| x.0), b.topk(2, 1, true).map(|x| x.0)])),
        ("moments", |a, b| all([a.var(&[2], 1.0, false), b.std(&[0, 1], 0.0, false)])),
        ("softmax", |a, b| {
            all([a.softmax(2), b.log_softmax(1), a.mul(30)?.logsumexp(&[2], false)])
        }),
        ("layer_norm", |a, b| a.layer_norm([4], Some(&row(b)?), Some(&row(a)?), 1e-5)),
        ("rms_norm", |a, b| a.rms_norm([4], Some(&row(b)?), 1e-6)),
        ("group_norm", |a, b| a.group_norm(3, Some(&column(b)?), Some(&column(a)?), 1e-5)),
        ("batch_norm", |a, b| {
            a.batch_norm_with(
                None,
                None,
                Some(&column(b)?),
                None,
                BatchNormOptions::default().training(true),
            )
        }),
    ])
}

#[test]
fn products_and_losses() -> Result<()> {
    raise_no_alarm(&[
        ("matmul", |a, b| {
            all([
                a.matmul(&b.transpose(1, 2)?),
                a.linear(&b.select(0, 0)?, Some(&column(b)?)),
                row(a)?.outer(&column(b)?),
            ])
        }),
        ("einsum", |a, b| Tensor::einsum("bij,bik->jk", [a, b])),
        ("attention", |a, b| {
            all([
                a.scaled_dot_product_attention(b, a),
                a.scaled_dot_product_attention_with(
                    b,
                    b,
                    AttentionOptions::default().is_causal(true),
                ),
            ])
        }),
        ("conv1d", |a, b| {
            a.conv1d_with(
                &b.narrow(2, 0, 2)?,
                None,
                ConvOptions::default().stride(&[2]).padding(&[1]),
            )
        }),
        ("conv2d", |a, b| a.unsqueeze(0)?.conv2d(&b.reshape([3, 2, 2, 2])?, Some(&column(a)?))),
        ("pools", |a, b| all([a.max_pool2d(&[2, 2]), b.avg_pool2d(&[2, 2])])),
        ("mse_loss", |a, b| a.mse_loss(b)),
        ("cross_entropy", |a, _| a.flatten(0, 1)?.cross_entropy(&vector(&[0_i64, 3, 1, 2, 2, 0]))),
        ("binary_cross_entropy", |a, b| a.binary_cross_entropy_with_logits(&b.sigmoid()?)),
    ])
}

#[test]
fn views_joins_indices_and_writes() -> Result<()> {
    raise_no_alarm(&[
        ("views", |a, b| {
            all([
                a.permute(&[2, 0, 1])?.slice(0, 1, 4, 2),
                b.view([6, 4])?.flip(&[0]),
                row(a)?.expand([2, 4]),
                a.repeat([1, 2, 1]),
            ])
        }),
        ("joins", |a, b| {
            all([
                Tensor::cat([a, b], 1),
                Tensor::stack([a, b], 0),
                a.roll(&[1], &[2]),
                b.pad([1, 2], 0.5),
                b.chunk(2, 2).map(|x| x[1].clone()),
            ])
        }),
        ("gathers", |a, b| {
            let index = vector(&[2_i64, 0, 2]);
            all([
                a.index_select(1, &index),
                a.index_add(1, &index, b),
                index.embedding(&b.select(0, 0)?, None),
                index.unsqueeze(0)?.embedding_bag(&a.select(0, 1)?, None),
            ])
        }),
        ("scatters", |a, b| {
            let index = Tensor::arange(24)?.square()?.remainder(4)?.reshape([2, 3, 4])?;
            all([a.gather(2, &index), a.scatter_add(2, &index, b)])
        }),
        ("writes", |a, b| {
            let y = a.copied()?;
            y.select(1, 0)?.mul_(b.select(1, 2)?)?;
            y.narrow(2, 1, 2)?.copy_(b.narrow(2, 0, 2)?)?;
            y.add_(b)
        }),
    ])
}

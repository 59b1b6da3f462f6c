//! Normalisations.

use super::slice::padded;
use super::{along, axis, dims_from, wide, widely};
use crate::error::Result;
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::value::{Value, values};
use crate::{DType, Tensor};

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "LayerNormalization" => {
            let (dim, eps) = (node.int("axis").unwrap_or(-1), epsilon(node));
            Operation::new(2..=3, move |args| layer_norm(args, dim, eps))
        }
        "RMSNormalization" => {
            let (dim, eps) = (node.int("axis").unwrap_or(-1), epsilon(node));
            Operation::single(2..=2, move |args| {
                let (x, scale) = (wide(&args.tensor(0)?)?, args.tensor(1)?);
                let normalised = x.rms_norm(&x.sizes()[axis(dim, x.rank())?..], None, eps)?;
                normalised.mul(wide(&scale)?)?.to(scale.dtype())
            })
        }
        "BatchNormalization" => {
            let (eps, momentum) = (epsilon(node), node.float("momentum").unwrap_or(0.9));
            let momentum = node.flag("training_mode", false).then_some(momentum);
            if node.outputs > if momentum.is_some() { 3 } else { 1 } {
                node.refuse("the outputs of training, but not its `training_mode`");
            }
            node.takes(Role::Statistic, &[3, 4]);
            Operation::new(5..=5, move |args| batch_norm(args, eps, momentum))
        }
        "InstanceNormalization" => {
            let eps = epsilon(node);
            Operation::single(3..=3, move |args| {
                // Unlike `instance_norm`, it takes a channel with one value.
                widely(&args.tensor(0)?, |x| {
                    by_channel(&x.layer_norm(x.sizes().into_iter().skip(2), None, None, eps)?, args)
                })
            })
        }
        "GroupNormalization" if node.opset() >= 21 => {
            let (eps, groups) = (epsilon(node), node.amount("num_groups", 1));
            let groups = node.required("num_groups", groups);
            Operation::single(3..=3, move |args| {
                widely(&args.tensor(0)?, |x| {
                    by_channel(&x.group_norm(groups, None, None, eps)?, args)
                })
            })
        }
        "LpNormalization" => {
            let (dim, order) = (node.int("axis").unwrap_or(-1), node.amount("p", 1).unwrap_or(2));
            Operation::unary(move |x| {
                let norm = wide(x)?.vector_norm(order as f64, &[dim], true)?;
                widely(x, |x| x.div(norm.r#where(&norm.ne(0)?, 1)?))
            })
        }
        "MeanVarianceNormalization" => {
            let (dims, eps) = (
                node.longs("axes").unwrap_or(vec![0, 2, 3]),
                node.float("epsilon").unwrap_or(1e-9),
            );
            Operation::unary(move |x| {
                widely(x, |x| x.sub(x.mean(&dims, true)?)?.div(x.std(&dims, 0.0, true)?.add(eps)?))
            })
        }
        "LRN" => local_response(node),
        _ => return None,
    })
}

/// Statistics are taken in at least `f32`, whatever the file asks for.
fn epsilon(node: &mut NodeReader) -> f64 {
    node.takes(Role::Learnt, &[1, 2]);
    node.ignore(&["stash_type"]);
    node.float("epsilon").unwrap_or(1e-5)
}

/// The widened `x` times input 1 plus input 2, which have an element for each channel.
fn by_channel(x: &Tensor, args: &Args) -> Result<Tensor> {
    x.mul(channels(args, 1, x)?)?.add(channels(args, 2, x)?)
}

fn channels(args: &Args, position: usize, x: &Tensor) -> Result<Tensor> {
    along(&args.tensor(position)?.to(x.dtype())?, usize::from(x.rank() > 1), x.rank())
}

fn layer_norm(args: &Args, dim: i64, eps: f64) -> Result<Vec<Value>> {
    let input = args.tensor(0)?;
    let (x, first) = (wide(&input)?, axis(dim, input.rank())?);
    let mut result =
        x.layer_norm(&x.sizes()[first..], None, None, eps)?.mul(wide(&args.tensor(1)?)?)?;
    if let Some(bias) = args.optional(2)? {
        result = result.add(wide(&bias)?)?;
    }
    let mut outputs = vec![result.to(input.dtype())?];
    if args.outputs > 1 {
        let dims = dims_from(first, &x);
        outputs.push(x.mean(&dims, true)?.to(DType::F32)?);
        outputs.push(x.var(&dims, 0.0, true)?.add(eps)?.rsqrt()?.to(DType::F32)?);
    }
    Ok(values(outputs))
}

/// It trains if it has a `momentum`, and then also gives the running statistics.
fn batch_norm(args: &Args, eps: f64, momentum: Option<f64>) -> Result<Vec<Value>> {
    let input = args.tensor(0)?;
    let x = wide(&input)?;
    let (mut statistics, mut running) =
        ([channels(args, 3, &x)?, channels(args, 4, &x)?], Vec::new());
    if let Some(momentum) = momentum {
        let dims = [vec![0], dims_from(2, &x)].concat();
        statistics = [x.mean(&dims, true)?, x.var(&dims, 0.0, true)?];
        for (position, own) in (3..).zip(&statistics) {
            let moved =
                |old: &Tensor| own.detach()?.flatten(0, -1)?.to(old.dtype())?.lerp(old, momentum);
            running.push(widely(&args.tensor(position)?, moved)?);
        }
    }
    let [mean, variance] = statistics;
    let factor = variance.add(eps)?.rsqrt()?.mul(channels(args, 1, &x)?)?;
    let result = x.sub(mean)?.mul(factor)?.add(channels(args, 2, &x)?)?.to(input.dtype())?;
    Ok(values([result].into_iter().chain(running)))
}

fn local_response(node: &mut NodeReader) -> Operation {
    let (alpha, beta) = (node.float("alpha").unwrap_or(1e-4), node.float("beta").unwrap_or(0.75));
    let (bias, size) = (node.float("bias").unwrap_or(1.0), node.amount("size", 1));
    let size = node.required("size", size);
    Operation::unary(move |x| {
        widely(x, |x| {
            let squares = padded(
                &x.square()?,
                axis(1, x.rank())?,
                [(size - 1) / 2, size / 2].map(Into::into),
                0,
            )?;
            let mean = squares.unfold(1, size, 1)?.mean(&[-1], false)?;
            x.div(mean.mul(alpha)?.add(bias)?.pow(beta)?)
        })
    })
}

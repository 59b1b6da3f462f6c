//! The benchmark's `fusion` workloads, held to the traffic that they cannot do without.

use cranegrad::{DType, Generator, Result, Tensor, jit, vjp};

use crate::support::wave;
use crate::{Meter, assert_same, bytes, on};

/// The most that a step may move, over what it must, and the least share of each sector that it may use.
const MAX_TRAFFIC: f64 = 1.15;
const MIN_SECTOR_USE: f64 = 0.9;

type Forward = fn(&[Tensor]) -> Result<Vec<Tensor>>;

/// A step gives the outputs, and from their cotangents the gradient of each input that is not frozen.
struct Workload {
    name: &'static str,
    inputs: Vec<Tensor>,
    forward: Forward,
}

/// Those of `benches/workloads/fusion.py`, with their rows divided by `fraction`.
fn workloads(fraction: usize) -> Result<Vec<Workload>> {
    let rows = |count: usize, width: usize| wave(&[count / fraction, width]);
    let indices = |shape: &[usize], end: usize| {
        Generator::new(1)?.uniform(shape, DType::F64)?.mul(end as f64)?.to(DType::I64)
    };
    let half = |x: Tensor| x.to(DType::BF16);
    let workload = |name, inputs, forward: Forward| Workload { name, inputs, forward };
    let (batch, vector, table) = (8 / fraction, wave(&[4_000_000 / fraction]), 50_000 / fraction);
    let mut state = vec![vector.frozen(true); 4];
    state.push(wave(&[1]).squeeze(0)?.frozen(true));
    Ok(vec![
        workload("bias_gelu", vec![rows(2048, 3072), wave(&[3072])], |x| {
            Ok(vec![x[0].add(&x[1])?.gelu_with("tanh".parse()?)?])
        }),
        workload("swiglu", vec![rows(2048, 2816), rows(2048, 2816)], |x| {
            Ok(vec![x[0].silu()?.mul(&x[1])?])
        }),
        workload(
            "residual_layer_norm",
            vec![rows(4096, 1024), rows(4096, 1024), wave(&[1024]), wave(&[1024])],
            |x| Ok(vec![x[0].add(&x[1])?.layer_norm([1024], Some(&x[2]), Some(&x[3]), 1e-5)?]),
        ),
        workload("rms_norm_bf16", vec![half(rows(4096, 1024))?, half(wave(&[1024]))?], |x| {
            let wide = x[0].to(DType::F32)?;
            let scale = wide.mul(&wide)?.mean(&[-1], true)?.add(1e-6)?.rsqrt()?;
            Ok(vec![wide.mul(scale)?.mul(x[1].to(DType::F32)?)?.to(DType::BF16)?])
        }),
        workload(
            "masked_softmax",
            vec![wave(&[batch, 12, 256, 256]), wave(&[batch, 1, 1, 256]).frozen(true)],
            |x| Ok(vec![x[0].mul(0.125)?.add(&x[1])?.softmax(-1)?]),
        ),
        workload(
            "cross_entropy",
            vec![rows(512, 16384), indices(&[512 / fraction], 16384)?.frozen(true)],
            |x| Ok(vec![x[0].cross_entropy(&x[1])?]),
        ),
        workload("adamw", state, |x| {
            let [weight, gradient, mean, root, rate] = x else { unreachable!() };
            let mean = mean.mul(0.9)?.add(gradient.mul(0.1)?)?;
            let root = root.square()?.mul(0.999)?.add(gradient.square()?.mul(0.001)?)?.sqrt()?;
            let update = mean.div(root.add(1e-8)?)?.add(weight.mul(0.01)?)?;
            Ok(vec![weight.sub(update.mul(rate)?)?, mean, root])
        }),
        workload(
            "embedding_pool",
            vec![indices(&[2048 / fraction, 32], table)?.frozen(true), wave(&[table, 64])],
            |x| Ok(vec![x[0].embedding(&x[1], None)?.sum(&[1], false)?]),
        ),
    ])
}

fn hold(fraction: usize) -> Result<()> {
    let mut misses = Vec::new();
    for Workload { name, inputs, forward } in workloads(fraction)? {
        let is_trained = inputs.iter().any(|x| !x.is_frozen());
        let cotangents = if is_trained { forward(&inputs)? } else { Vec::new() };
        let step = jit(|(inputs, cotangents): &(Vec<Tensor>, Vec<Tensor>)| {
            if cotangents.is_empty() {
                return forward(inputs);
            }
            let (outputs, pullback) = vjp(inputs, |x| forward(x))?;
            let gradients = pullback.call(cotangents)?.into_iter().zip(inputs);
            Ok(outputs
                .into_iter()
                .chain(gradients.filter(|own| !own.1.is_frozen()).map(|own| own.0))
                .collect())
        });
        let (meter, args) = (Meter::new(), (inputs, cotangents));
        let moved = on(meter.device, &args);
        cranegrad::eval(&moved)?;
        let (results, counts) = meter.total(|| step.call(&moved))?;
        assert_same(
            &results,
            &step.call(&args)?,
            if name == "rms_norm_bf16" { 1e-2 } else { 1e-3 },
        );

        let mut needed = bytes(&args) + bytes(&results);
        if name == "residual_layer_norm" {
            // Two of the gradients are one tensor.
            needed -= bytes(&args.0[1]);
        } else if name == "embedding_pool" {
            // In place of one pass over the table, each index reads a row, and reads and writes one of the gradient.
            let (indices, table) = (&args.0[0], &args.0[1]);
            needed += 3 * indices.numel().get() as u64 * bytes(&table.select(0, 0)?) - bytes(table);
        }
        let (traffic, sector_use) =
            (counts.moved_bytes as f64 / needed as f64, counts.sector_use());
        println!(
            "{name:20} {traffic:.3} of {needed} bytes, {sector_use:.3} of each sector, {counts:?}"
        );
        let conflicts = counts.bank_conflicts as f64 / counts.shared_turns.max(1) as f64;
        if traffic > MAX_TRAFFIC || sector_use < MIN_SECTOR_USE || conflicts > 0.05 {
            misses.push(name);
        }
    }
    assert_eq!(misses, [""; 0]);
    Ok(())
}

#[test]
fn an_eighth_of_each_fusion_workload_wastes_little() -> Result<()> {
    hold(8)
}

#[test]
#[ignore = "it simulates billions of instructions"]
fn each_fusion_workload_wastes_little() -> Result<()> {
    hold(1)
}

//! Checks and times candle on one workload's suite, as `conformance --bench` does.

mod case;
mod ops;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor, Var, safetensors};
use serde_json::json;

use case::Case;
use ops::Values;

const MEASURED: Duration = Duration::from_secs(1);
const FEWEST_STEPS: usize = 5;

type Stored = HashMap<String, Tensor>;

/// Runs forward and backward, and returns each result with the key of its expected value.
fn step<'a>(
    case: &'a Case,
    inputs: &Values<'a>,
    stored: &Stored,
) -> Result<Vec<(&'a str, Tensor)>> {
    let mut values = inputs.clone();
    for step in &case.steps {
        let result = ops::apply(&step.op, &values)?;
        values.insert(&step.out[0], result);
    }
    let mut results = Vec::new();
    for output in &case.outputs {
        let value = &values[output.name.as_str()];
        results.push((output.tensor.as_str(), value.clone()));
        if let Some(cotangent) = &output.cotangent {
            let grads = (value * &stored[cotangent])?.sum_all()?.backward()?;
            for (name, key) in &case.grads {
                let grad = grads.get(&inputs[name.as_str()]).context("no gradient")?;
                results.push((key, grad.clone()));
            }
        }
    }
    Ok(results)
}

fn largest(tensor: &Tensor) -> Result<f64> {
    Ok(tensor.to_dtype(DType::F64)?.abs()?.flatten_all()?.max(0)?.to_scalar()?)
}

fn main() -> Result<()> {
    let path = PathBuf::from(std::env::args_os().nth(1).context("usage: candle-peer SUITE.jsonl")?);
    let case: Case = serde_json::from_str(&std::fs::read_to_string(&path)?)?;
    let stored = safetensors::load(path.with_extension("safetensors"), &Device::Cpu)?;
    let mut inputs = Values::new();
    for input in &case.inputs {
        let mut tensor = stored[&input.tensor].clone();
        if input.grad {
            tensor = Var::from_tensor(&tensor)?.into_inner();
        }
        inputs.insert(&input.name, tensor);
    }
    let time_ms = || -> Result<f64> {
        let start = Instant::now();
        step(&case, &inputs, &stored)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };

    let first_ms = time_ms()?;
    for (key, got) in step(&case, &inputs, &stored)? {
        let want = &stored[key];
        let error = largest(&(got - want)?)?;
        ensure!(error <= case.tol * largest(want)?.max(1.0), "{key} is off by {error}");
    }
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.len() < FEWEST_STEPS || start.elapsed() < MEASURED {
        times.push(time_ms()?);
    }
    times.sort_by(f64::total_cmp);
    println!("{}", json!({ "first_ms": first_ms, "median_ms": times[times.len() / 2] }));
    Ok(())
}

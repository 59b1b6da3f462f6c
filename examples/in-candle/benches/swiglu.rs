//! RMSNorm and SwiGLU's gating, forward and backward, through the adapter and by candle's own ops.

#[allow(dead_code, reason = "it is shared with other benchmarks")]
#[path = "../../../benches/families/race.rs"]
mod race;

use candle_core::{Device, Result, Tensor, Var};
use candle_nn::ops::rms_norm_slow;
use cranegrad::host::Function;
use cranegrad::{Error, ErrorKind};
use race::{Fallible, race, timed};

const ROWS: usize = 2048;
const COLUMNS: usize = 1024;

fn main() -> Fallible<()> {
    let function = Function::new(|inputs| {
        let (x, weight, gate) = (&inputs[0], &inputs[1], &inputs[2]);
        Ok(vec![x.rms_norm([COLUMNS], Some(weight), 1e-6)?.mul(gate.silu()?)?])
    });
    let random = |shape: &[usize]| Var::randn(0.0_f32, 1.0, shape, &Device::Cpu);
    let (x, weight, gate) =
        (random(&[ROWS, COLUMNS])?, random(&[COLUMNS])?, random(&[ROWS, COLUMNS])?);

    // With no loss after it, the cotangent is ones, and nothing else is timed.
    let with_gradients = |y: Tensor| -> Result<Vec<Tensor>> {
        let mut store = y.backward()?;
        let gradients = [&x, &weight, &gate].map(|input| store.remove(input).expect("a gradient"));
        Ok(gradients.into_iter().chain([y]).collect())
    };
    let fused =
        || with_gradients(cranegrad::candle::apply(&function, &[&x, &weight, &gate])?.remove(0));
    // candle's fused `rms_norm` has no backward.
    let own = || with_gradients(rms_norm_slow(&x, &weight, 1e-6)?.mul(&gate.silu()?)?);

    let largest = |tensor: &Tensor| tensor.abs()?.max_all()?.to_scalar::<f32>();
    for (ours, theirs) in fused()?.iter().zip(&own()?) {
        let error = ours.sub(theirs)?;
        assert!(error.sum_all()?.to_scalar::<f32>()?.is_finite());
        assert!(largest(&error)? <= 1e-5 * largest(theirs)?);
    }

    let failed = |error| Error::new(ErrorKind::Internal, error);
    let [ours, theirs] = race(timed(|| fused().map_err(failed)), timed(|| own().map_err(failed)))?;
    println!("cranegrad {ours:.2} ms, candle {theirs:.2} ms: {:.1} times as fast", theirs / ours);
    Ok(())
}

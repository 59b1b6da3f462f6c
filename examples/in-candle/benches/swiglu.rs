//! RMSNorm and SwiGLU's gating, forward and backward, through the adapter and by candle's own ops.

mod contest;

use candle_nn::ops::rms_norm_slow;
use contest::{Fallible, contest, random};
use cranegrad::host::Function;

const ROWS: usize = 2048;
const COLUMNS: usize = 1024;

fn main() -> Fallible<()> {
    let function = Function::new(|inputs| {
        let (x, weight, gate) = (&inputs[0], &inputs[1], &inputs[2]);
        Ok(vec![x.rms_norm([COLUMNS], Some(weight), 1e-6)?.mul(gate.silu()?)?])
    });
    let (x, weight, gate) =
        (random(&[ROWS, COLUMNS])?, random(&[COLUMNS])?, random(&[ROWS, COLUMNS])?);
    contest(
        "RMSNorm and SwiGLU",
        &[&x, &weight, &gate],
        || Ok(cranegrad::candle::apply(&function, &[&x, &weight, &gate])?.remove(0)),
        // candle's fused `rms_norm` has no backward.
        || rms_norm_slow(&x, &weight, 1e-6)?.mul(&gate.silu()?),
    )
}

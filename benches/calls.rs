//! What a warm call of a tiny function costs: through `jit`, and on a host's memory.

#[path = "families/race.rs"]
#[allow(dead_code, reason = "the families use the rest")]
mod race;

use cranegrad::host::{Function, View, ViewMut};
use cranegrad::{Result, Tensor, jit};
use race::{Fallible, race, timed};

/// So many calls are timed together, so that milliseconds for all are microseconds for each.
const CALLS: usize = 1000;

fn swiglu(inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![inputs[0].silu()?.mul(&inputs[1])?])
}

fn main() -> Fallible<()> {
    let (gate, value, mut y) = ([0.5_f32; 64], [2.0_f32; 64], [0.0_f32; 64]);
    let tensors = [Tensor::from_slice(&gate, [4, 16])?, Tensor::from_slice(&value, [4, 16])?];
    let (compiled, hosted) = (jit(swiglu), Function::new(swiglu));
    let through_jit = || (0..CALLS).try_for_each(|_| compiled.call(&tensors[..]).map(drop));
    let on_host = || {
        (0..CALLS).try_for_each(|_| {
            let inputs = [View::new(&gate, &[4, 16])?, View::new(&value, &[4, 16])?];
            hosted.call(&inputs, &mut [ViewMut::new(&mut y)])
        })
    };
    let [jit, host] = race(timed(through_jit), timed(on_host))?;
    println!("SwiGLU of 4 by 16: jit {jit:.2} µs, a host's function with new views {host:.2} µs");
    Ok(())
}

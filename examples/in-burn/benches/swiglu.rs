//! RMSNorm and SwiGLU's gating, forward and backward, through the adapter and by burn's own ops.

#[allow(dead_code, reason = "it is shared with other benchmarks")]
#[path = "../../../benches/families/race.rs"]
mod race;

use burn::module::Param;
use burn::nn::RmsNormConfig;
use burn::prelude::*;
use burn::tensor::Distribution;
use burn::tensor::activation::silu;
use cranegrad::host::Function;
use race::{Fallible, race, timed};

const ROWS: usize = 2048;
const COLUMNS: usize = 1024;

fn main() -> Fallible<()> {
    let function = Function::new(|inputs| {
        let (x, weight, gate) = (&inputs[0], &inputs[1], &inputs[2]);
        Ok(vec![x.rms_norm([COLUMNS], Some(weight), 1e-6)?.mul(gate.silu()?)?])
    });
    let (device, normal) = (Device::flex().autodiff(), Distribution::Normal(0.0, 1.0));
    let [x, gate] =
        [(); 2].map(|()| Tensor::<2>::random([ROWS, COLUMNS], normal, &device).require_grad());
    let mut norm = RmsNormConfig::new(COLUMNS).with_epsilon(1e-6).init(&device);
    norm.gamma = Param::from_tensor(Tensor::random([COLUMNS], normal, &device));
    let weight = norm.gamma.val();

    // With no loss after it, the cotangent is ones, and nothing else is timed.
    let with_gradients = |y: Tensor<2>| {
        let store = y.backward();
        let gradients =
            [x.grad(&store), weight.grad(&store).map(Tensor::unsqueeze), gate.grad(&store)];
        gradients
            .into_iter()
            .map(|own| own.expect("a gradient"))
            .chain([y.inner()])
            .collect::<Vec<_>>()
    };
    let inputs = [(&x).into(), (&weight).into(), (&gate).into()];
    let fused =
        || Ok(with_gradients(cranegrad::burn::apply(&function, &inputs)?.remove(0).try_into()?));
    let own = || Ok(with_gradients(norm.forward(x.clone()) * silu(gate.clone())));

    let largest = |tensor: Tensor<2>| tensor.abs().max().into_scalar::<f32>();
    for (ours, theirs) in fused()?.into_iter().zip(own()?) {
        let error = ours - theirs.clone();
        assert!(error.clone().sum().into_scalar::<f32>().is_finite());
        assert!(largest(error) <= 1e-5 * largest(theirs));
    }

    let [ours, theirs] = race(timed(fused), timed(own))?;
    println!("cranegrad {ours:.2} ms, burn {theirs:.2} ms: {:.1} times as fast", theirs / ours);
    Ok(())
}

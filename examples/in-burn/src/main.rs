//! Trains a model with burn's layers and optimiser. One function in its middle is cranegrad's.

use burn::module::Param;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;
use cranegrad::host::Function;

const HIDDEN: usize = 16;

#[derive(Module, Debug)]
struct Model {
    up: Linear,
    gate: Linear,
    down: Linear,
    weight: Param<Tensor<1>>,
}

fn main() -> cranegrad::Result<()> {
    let gated_norm = Function::new(|inputs| {
        let (x, weight, gate) = (&inputs[0], &inputs[1], &inputs[2]);
        Ok(vec![x.rms_norm([HIDDEN], Some(weight), 1e-6)?.mul(gate.silu()?)?])
    });

    let device = Device::flex().autodiff();
    device.seed(0);
    let mut model = Model {
        up: LinearConfig::new(2, HIDDEN).init(&device),
        gate: LinearConfig::new(2, HIDDEN).init(&device),
        down: LinearConfig::new(HIDDEN, 1).init(&device),
        weight: Param::from_tensor(Tensor::ones([HIDDEN], &device)),
    };
    let mut adam = AdamWConfig::new().init();

    let x = Tensor::<2>::random([64, 2], Distribution::Uniform(-2.0, 2.0), &device);
    let y = x.clone().narrow(1, 0, 1) * x.clone().narrow(1, 1, 1);
    let mut losses = Vec::new();
    for _ in 0..150 {
        let (up, gate) = (model.up.forward(x.clone()), model.gate.forward(x.clone()));
        let inputs = [up.into(), model.weight.val().into(), gate.into()];
        let hidden: Tensor<2> =
            cranegrad::burn::apply(&gated_norm, &inputs)?.remove(0).try_into()?;
        let loss = (model.down.forward(hidden) - y.clone()).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = adam.step(0.02, model, gradients);
        losses.push(loss.into_scalar::<f32>());
    }

    let (first, last) = (losses[0], losses[losses.len() - 1]);
    println!("The loss went from {first:.4} to {last:.4}.");
    assert!(last < first / 10.0);
    Ok(())
}

#[test]
fn the_loss_falls() -> cranegrad::Result<()> {
    main()
}

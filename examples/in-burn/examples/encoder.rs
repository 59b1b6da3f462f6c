//! Trains burn's stock transformer encoder, compiled, to reverse the features of its input.

use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;

fn main() -> cranegrad::Result<()> {
    let device = Device::flex().autodiff();
    let x = Tensor::<3>::random([8, 16, 32], Distribution::Normal(0.0, 1.0), &device);
    let target = x.clone().flip([2]);

    let mut model = TransformerEncoderConfig::new(32, 128, 4, 2).init(&device);
    let mut adam = AdamWConfig::new().init();
    let compiled = cranegrad::burn::compile(|model: &TransformerEncoder, x| {
        model.forward(TransformerEncoderInput::new(x))
    });
    for step in 0..100 {
        let loss = (compiled.forward(&model, x.clone())? - target.clone()).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = adam.step(1e-2, model, gradients);
        if step % 20 == 0 {
            println!("step {step}: the loss is {:.3}", loss.into_scalar::<f32>());
        }
    }
    println!("{} programs were compiled.", compiled.compiles());
    Ok(())
}

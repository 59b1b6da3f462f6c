//! burn's stock layers train to the same losses, compiled or not.

use burn::optim::SgdConfig;
use burn::optim::momentum::MomentumConfig;
use burn::prelude::*;
use cranegrad::Result;
use cranegrad::burn::compile;

use crate::models::{Convolutional, Recurrent, Transformer, step};
use crate::{assert_near, autodiff, generator, wave};

const STEPS: usize = 6;

/// Trains a copy of `model`, and gives that and its losses.
fn train<M: Module>(model: &M, logits: impl Fn(&M) -> Result<Tensor<2>>) -> Result<(M, Vec<f32>)> {
    let mut model = model.valid().train();
    let mut optimizer = SgdConfig::new().with_momentum(Some(MomentumConfig::new())).init();
    let mut losses = Vec::new();
    autodiff().seed(1);
    for _ in 0..STEPS {
        let logits = logits(&model)?;
        losses.push(step(&mut model, &mut optimizer, 0.1, logits));
    }
    Ok((model, losses))
}

fn assert_trains_alike<M: Module + 'static, const D: usize>(
    model: M,
    forward: fn(&M, Tensor<D>) -> Tensor<2>,
    shape: [usize; D],
) -> Result<()> {
    let (compiled, x) = (compile(forward), wave(shape, &autodiff()));
    let (ours, losses) = train(&model, |model| compiled.forward(model, x.clone()))?;
    let (theirs, expected) = train(&model, |model| Ok(forward(model, x.clone())))?;
    for (loss, own) in losses.iter().zip(&expected) {
        assert!((loss - own).abs() <= 1e-5 * own, "{losses:?} are not {expected:?}");
    }
    assert!(losses[STEPS - 1] < losses[0], "{losses:?}");
    assert_eq!(compiled.compiles(), 2, "a forward and a backward");

    let x = x.inner();
    assert_near(&compiled.forward(&ours.valid(), x.clone())?, &forward(&theirs.valid(), x));
    assert_eq!(compiled.compiles(), 3);
    Ok(())
}

#[test]
fn a_transformer_encoder_with_dropout() -> Result<()> {
    let _generator = generator();
    assert_trains_alike(Transformer::new(8, 2, &autodiff()), Transformer::forward, [3, 4, 8])
}

#[test]
fn an_lstm() -> Result<()> {
    let _generator = generator();
    assert_trains_alike(Recurrent::new(4, &autodiff()), Recurrent::forward, [3, 3, 4])
}

#[test]
fn a_convolutional_network_with_batch_norm() -> Result<()> {
    let _generator = generator();
    let model = Convolutional::new(&[2, 3, 4], &autodiff());
    assert_trains_alike(model, Convolutional::forward, [3, 2, 8, 8])
}

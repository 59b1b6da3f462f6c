//! Layers and gradient clipping.

use cranegrad::nn::{Embedding, LayerNorm, Linear, RmsNorm, clip_grad_norm};
use cranegrad::{DType, ErrorKind, Result, Tensor, grad, jit};

use crate::support::{assert_close, assert_fails, matrix, values, vector};

#[test]
fn layers_compose_and_their_gradients_are_layers() -> Result<()> {
    let linear = Linear { weight: matrix(), bias: Some(vector(&[1.0, -1.0])) };
    let model = (Embedding { weight: matrix() }, linear);
    let step = jit(|(model, tokens): (&(Embedding, Linear), &Tensor)| {
        let forward = |model: &(Embedding, Linear)| model.1.forward(&model.0.forward(tokens)?);
        Ok((forward(model)?, grad(model, |model| forward(model)?.sum_all())?))
    });
    let (y, (embedding, linear)) = step.call((&model, &vector(&[1_i64])))?;
    assert_eq!(values(&y), [33.0, 76.0]);
    assert_eq!(values(&embedding), [0.0, 0.0, 0.0, 5.0, 7.0, 9.0]);
    assert_eq!(values(&linear), [4.0, 5.0, 6.0, 4.0, 5.0, 6.0, 1.0, 1.0]);
    assert_fails(model.1.forward(&vector(&[1.0, 2.0])), ErrorKind::Shape, "linear");
    Ok(())
}

#[test]
fn norms_use_their_parameters_and_eps() -> Result<()> {
    let x = vector(&[1.0, 7.0]);
    let mut layer = LayerNorm::new(2, 16.0, DType::F64)?;
    assert_close(&layer.forward(&x)?, &[-0.6, 0.6], 1e-12);
    (layer.weight, layer.bias) = (vector(&[5.0, 10.0]), Some(vector(&[1.0, 2.0])));
    assert_close(&layer.forward(&x)?, &[-2.0, 8.0], 1e-12);

    let rms = RmsNorm::new(2, 75.0, DType::F64)?;
    assert_close(&rms.forward(&x)?, &[0.1, 0.7], 1e-12);
    assert_fails(rms.forward(&matrix()), ErrorKind::Shape, "rms_norm");
    Ok(())
}

#[test]
fn clipping_scales_all_trainable_leaves_together() -> Result<()> {
    let grads = vec![vector(&[3.0]), vector(&[4.0_f32]), vector(&[9.0]).frozen(true), vector(&[9])];
    let clip = jit(|grads: &Vec<Tensor>| clip_grad_norm(grads, 1.0));
    for (clipped, norm) in [clip_grad_norm(&grads, 1.0)?, clip.call(&grads)?] {
        assert_close(&clipped, &[0.6, 0.8, 9.0, 9.0], 1e-6);
        assert_eq!(norm.item::<f64>()?, 5.0);
        assert!(clipped[1].dtype() == DType::F32 && clipped[2].is_frozen());
    }
    assert_eq!(values(&clip_grad_norm(&grads, 6.0)?.0), values(&grads));
    Ok(())
}

#[test]
fn clipping_at_the_edges() -> Result<()> {
    // Their squares overflow `f16`.
    let (clipped, norm) = clip_grad_norm(&vector(&[300.0, 400.0]).to(DType::F16)?, 5.0)?;
    assert_eq!((clipped.dtype(), values(&clipped)), (DType::F16, vec![3.0, 4.0]));
    assert_eq!(norm.item::<f32>()?, 500.0);
    assert_eq!(values(&clip_grad_norm(&vector(&[0.0]), 1.0)?), [0.0, 0.0]);
    assert_eq!(values(&clip_grad_norm(&(), 1.0)?), [0.0]);
    assert!(values(&clip_grad_norm(&vector(&[1.0, f64::NAN]), 1.0)?).iter().all(|x| x.is_nan()));
    for bad in [-1.0, f64::NAN] {
        assert_fails(
            clip_grad_norm(&norm, bad),
            ErrorKind::Argument,
            "clip_grad_norm: the largest",
        );
    }
    Ok(())
}

//! Layers and gradient clipping.

use cranegrad::nn::{Embedding, LayerNorm, Linear, RmsNorm, clip_grad_norm};
use cranegrad::{DType, ErrorKind, Generator, Result, Tensor, grad, jit};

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

/// The mean, the variance and the largest magnitude.
fn statistics(x: &Tensor) -> [f64; 3] {
    let x = values(x);
    let mean = x.iter().sum::<f64>() / x.len() as f64;
    let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64;
    [mean, variance, x.iter().fold(0.0, |most, x| x.abs().max(most))]
}

#[test]
fn new_layers_have_the_distributions_of_pytorch() -> Result<()> {
    let random = Generator::new(0)?;
    for dtype in [DType::F64, DType::BF16] {
        let Linear { weight, bias } = Linear::new(4, 5000, dtype, &random)?;
        for (x, shape) in [(weight, &[5000, 4][..]), (bias.unwrap(), &[5000])] {
            assert_eq!((x.dtype(), &x.shape()[..]), (dtype, shape));
            let [mean, variance, most] = statistics(&x);
            assert!(mean.abs() < 0.02 && (12.0 * variance - 1.0).abs() < 0.06, "{mean} {variance}");
            assert!((0.49..=0.5).contains(&most), "{most}");
        }
    }
    let Embedding { weight } = Embedding::new(5000, 4, DType::F32, &random)?;
    assert_eq!((weight.dtype(), &weight.shape()[..]), (DType::F32, &[5000, 4][..]));
    let [mean, variance, most] = statistics(&weight);
    assert!(mean.abs() < 0.03 && (variance - 1.0).abs() < 0.05 && most > 3.0);
    Ok(())
}

#[test]
fn new_layers_follow_the_seed_and_need_a_float() -> Result<()> {
    let draw = |random: &Generator| Linear::new(2, 2, DType::F32, random).map(|x| values(&x));
    let random = Generator::new(0)?;
    let first = draw(&random)?;
    assert_ne!(draw(&random)?, first);
    assert_eq!(draw(&Generator::new(0)?)?, first);
    assert_eq!(values(&Linear::new(0, 2, DType::F32, &random)?), [0.0, 0.0]);
    assert_fails(Linear::new(2, 2, DType::I32, &random), ErrorKind::DType, "must be a float");
    assert_fails(Embedding::new(2, 2, DType::I32, &random), ErrorKind::DType, "must be a float");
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

#[test]
fn an_infinite_element_zeroes_the_others_as_in_pytorch() -> Result<()> {
    for dtype in [DType::F32, DType::F64] {
        let got = values(&clip_grad_norm(&vector(&[1.0, f64::INFINITY]).to(dtype)?, 1.0)?);
        assert!(got[0] == 0.0 && got[1].is_nan() && got[2] == f64::INFINITY, "{got:?}");
    }
    Ok(())
}

#[test]
fn the_norm_neither_overflows_nor_vanishes() -> Result<()> {
    let clip = |grads: &Vec<Tensor>| clip_grad_norm(grads, 1e-5);
    let cases = [(DType::F32, [1e20, 5e37, 1e-30]), (DType::F64, [1e160, 1e300, 1e-300])];
    for (dtype, units) in cases {
        for unit in units {
            let grads = vec![vector(&[3.0 * unit]).to(dtype)?, vector(&[-4.0 * unit]).to(dtype)?];
            let clipped_unit = f64::min(unit, 2e-6);
            for (clipped, norm) in [clip(&grads)?, jit(clip).call(&grads)?] {
                assert_eq!(norm.dtype(), dtype);
                let [a, b, norm] = values(&(clipped, norm))[..] else { panic!("three numbers") };
                let ratios = vector(&[a / clipped_unit, b / clipped_unit, norm / unit]);
                assert_close(&ratios, &[3.0, -4.0, 5.0], 1e-6);
            }
        }
    }
    Ok(())
}

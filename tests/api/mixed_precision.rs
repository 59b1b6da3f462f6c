//! `autocast` and loss scaling.

use cranegrad::nn::{BatchNorm, Conv};
use cranegrad::optim::{AdamW, AdamWOptions, GradScaler, Sgd, SgdOptions};
use cranegrad::{
    ConvOptions, DType, ErrorKind, Generator, Result, Tensor, autocast, cond, grad, jit, tree, vmap,
};

use crate::support::{assert_close, assert_fails, values, vector, wave};

#[test]
fn products_are_narrow_and_losses_wide() -> Result<()> {
    let (x, target) = (wave(&[1, 2, 2]), Tensor::zeros([1, 2], DType::I64)?);
    autocast(DType::BF16, || {
        let y = x.linear(&x.i(0)?, Some(&x.i((0, 0))?))?;
        let products = [
            y.matmul(&x)?,
            y.conv1d(&x, None)?,
            Tensor::einsum("bij,bjk", [&x, &y])?,
            x.scaled_dot_product_attention(&y, &x)?,
        ];
        assert!(products.iter().chain([&y, &y.relu()?]).all(|own| own.dtype() == DType::BF16));
        let wide = [
            y.softmax(-1)?,
            y.cross_entropy(&target)?,
            y.mse_loss(&y)?,
            autocast(DType::F32, || x.matmul(&x))?,
        ];
        assert!(wide.iter().all(|own| own.dtype() == DType::F32));
        assert_eq!(vmap(&x, |own| own.linear(&y.i(0)?, Some(&own.i(0)?)))?.dtype(), DType::BF16);
        Ok(())
    })
}

#[test]
fn a_compiled_function_knows_its_precision() -> Result<()> {
    let (square, x) = (jit(|x: &Tensor| x.matmul(x)), wave(&[2, 2]));
    assert_eq!(autocast(DType::F16, || square.call(&x))?.dtype(), DType::F16);
    assert_eq!(square.call(&x)?.dtype(), DType::F32);
    Ok(())
}

#[test]
fn small_updates_and_statistics_survive() -> Result<()> {
    let conv = Conv::new(2, 2, &[1], ConvOptions::default(), DType::F32, &Generator::new(0)?)?;
    let (model, x) = ((conv, BatchNorm::new(2, 1e-5, DType::F32)?), wave(&[4, 2, 3]));
    let (before, optimiser) =
        (tree::snapshot(&model)?, AdamW::new(&model, AdamWOptions::default().weight_decay(0.0))?);
    let loss = |(conv, norm): &(Conv, BatchNorm)| {
        norm.forward(&conv.forward(&x)?, true)?.mse_loss(&x.full_like(0)?)
    };
    optimiser.step_(&model, &grad(&model, |own| autocast(DType::BF16, || loss(own)))?, 1e-4)?;
    assert_close(&model.1.weight, &[1.0 - 1e-4; 2], 1e-6);
    assert_ne!(values(&model.1.running_mean), values(&before.1.running_mean));

    let narrow = x.to(DType::BF16)?;
    let cast_whole = tree::map(&before.1, |leaf| leaf.to(DType::BF16))?;
    assert_fails(cast_whole.forward(&narrow, true), ErrorKind::DType, "would not move");
    tree::cast(&before.1, DType::BF16)?.forward(&narrow, true)?;
    assert_ne!(values(&before.1.running_mean), [0.0; 2]);
    Ok(())
}

#[test]
fn a_scaled_loss_keeps_a_tiny_gradient_and_skips_an_overflow() -> Result<()> {
    let w = vector(&[1.0_f32]);
    let state = (Sgd::new(&w, SgdOptions::default())?, GradScaler::new(1024.0, 2)?);
    let step = jit(|(w, (optimiser, scaler), size): (&Tensor, &(Sgd, GradScaler), &Tensor)| {
        let loss = |w: &Tensor| {
            autocast(DType::F16, || w.matmul(&w.detach()?.full_like(1)?))?.to(DType::F32)?.mul(size)
        };
        let (grads, are_finite) = scaler.unscale_(&grad(w, |w| scaler.scale(&loss(w)?))?)?;
        cond(&are_finite, || optimiser.step_(w, &grads, 2.0_f64.powi(24)), || Ok(()))
    });
    let tiny = 2.0_f64.powi(-27);
    for (size, want) in [
        (tiny, [0.875, 1024.0]),
        (100.0, [0.875, 512.0]),
        (tiny, [0.75, 512.0]),
        (tiny, [0.625, 1024.0]),
    ] {
        step.call((&w, &state, size))?;
        assert_eq!(values(&[w.clone(), state.1.factor.clone()]), want);
    }
    Ok(())
}

//! Forward and backward as separate programs, and what is saved between them.

use cranegrad::{ErrorKind, Result, Tensor, checkpoint, counters, grad, jit, vjp};

use crate::support::{assert_close, assert_every_way, assert_fails, values, vector, wave};

fn block(x: &Tensor, w: &Tensor) -> Result<Tensor> {
    x.matmul(w)?.tanh()?.matmul(w)?.sin()?.matmul(w)
}

#[test]
fn cheap_values_are_computed_again_and_products_are_saved() -> Result<()> {
    let (x, bias) = (wave(&[64, 32]), wave(&[32]));
    let saved =
        |function: fn((&Tensor, &Tensor)) -> Result<Tensor>| jit(function).inspect_vjp((&x, &bias));

    let (forward, _) = saved(|(x, bias)| x.add(bias)?.gelu()?.sin()?.square())?;
    assert_eq!(forward.saved, ["f32[64, 32]", "f32[32]"]);
    let (forward, _) = saved(|(x, _)| x.mul(x)?.gt(0.5)?.to(x.dtype())?.mul(x.add(1)?))?;
    assert_eq!(forward.saved, ["bool[64, 32]"]);
    let (forward, backward) = saved(|(x, bias)| x.matmul(bias)?.exp())?;
    assert_eq!((forward.matmuls, backward.matmuls, forward.saved.len()), (1, 2, 3));
    Ok(())
}

#[test]
fn a_checkpoint_saves_only_its_inputs() -> Result<()> {
    let args = [wave(&[256, 16]), wave(&[16, 16])];
    let plain = jit(|x: &[Tensor]| block(&x[0], &x[1])).inspect_vjp(&args[..])?;
    let function = |x: &[Tensor]| checkpoint(|| block(&x[0], &x[1]));
    let (forward, backward) = jit(function).inspect_vjp(&args[..])?;
    assert_eq!(forward.saved, ["f32[256, 16]", "f32[16, 16]"]);
    assert!(plain.0.saved.len() > 2 && backward.matmuls == plain.1.matmuls + 2);

    let args = cranegrad::tree::map(&args, |x| x.to(cranegrad::DType::F64))?;
    let (output, pullback) = vjp(&args, |x| block(&x[0], &x[1]))?;
    let gradients = pullback.call(&output.full_like(1)?)?;
    assert_every_way(&function, &args, &values(&(output, gradients)));
    Ok(())
}

#[test]
fn checkpoints_shrink_the_arena_of_a_joint_program() -> Result<()> {
    let planned = |is_checkpointed: bool| {
        let layer = |x: Tensor, w: &Tensor| {
            if is_checkpointed { checkpoint(|| block(&x, w)) } else { block(&x, w) }
        };
        let step = jit(|(w, x): (&Tensor, &Tensor)| {
            grad(w, |w| (0..8).try_fold(x.clone(), |x, _| layer(x, w))?.sum_all())
        });
        step.inspect((&wave(&[16, 16]), &wave(&[4096, 16]))).map(|report| report.planned_bytes)
    };
    assert!(2 * planned(true)? < planned(false)?, "{} against {}", planned(true)?, planned(false)?);
    Ok(())
}

#[test]
fn a_checkpoint_writes_once_and_nests() -> Result<()> {
    let count = vector(&[0.0]);
    let cube = |x: &Tensor| checkpoint(|| count.add_(1).and(checkpoint(|| x.square())?.mul(x)));
    assert_eq!(values(&grad(&vector(&[2.0]), |x| grad(x, cube))?), [12.0]);
    assert_eq!(values(&count), [1.0]);
    Ok(())
}

#[test]
fn each_pullback_keeps_its_own_values_and_sizes() -> Result<()> {
    let layer = jit(|(x, w): (&Tensor, &Tensor)| x.mul(w)?.square());
    let w = vector(&[2.0]);
    let mut pending = Vec::new();
    for rows in 1..=5 {
        let x = vector(&vec![rows as f64; rows]).dynamic(0)?;
        pending.push((rows as f64, layer.vjp((&x, &w))?));
        x.fill_(0)?;
    }
    let before = counters();
    for (rows, (y, pullback)) in pending.iter().rev() {
        let (dx, dw) = pullback.call(&y.full_like(1)?)?;
        assert_close(&(dx.select(0, 0)?, dw), &[8.0 * rows, 4.0 * rows.powi(3)], 1e-12);
    }
    assert!(layer.compiles() == 2 && (counters() - before).compiles > 0);
    assert_fails(pending[1].1.1.call(&w), ErrorKind::Shape, "a cotangent must have the shape [2]");
    Ok(())
}

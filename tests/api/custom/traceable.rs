//! Traceable ops: their gradients, their fusion and their writes.

use super::*;

#[test]
fn a_traceable_op_between_elementwise_ops_adds_no_kernel() -> Result<()> {
    let custom = |x: &Tensor| apply(Op(CUBE, CUBE_SLOPE, TRACEABLE), &x.sin()?)?.tanh();
    let x = wave(&[64, 100]);
    assert_eq!(report(custom, &x).kernels.len(), 1);
    let (forward, backward) = jit(custom).inspect_vjp(&x)?;
    assert_eq!((forward.kernels.len(), backward.kernels.len()), (1, 1));

    let (leaf, before) = (x.with_grad()?, counters());
    let y = custom(&leaf)?;
    y.to_vec::<f32>()?;
    cranegrad::backward(&y, &x)?;
    assert_eq!((counters() - before).kernels, 2);
    assert_close(&leaf.grad(), &values(&vjp(&x, |x| x.sin()?.pow(3)?.tanh())?.1.call(&x)?), 1e-5);
    Ok(())
}

#[test]
fn the_hand_written_backward_is_the_one_that_runs() {
    let clipped: Backward = |_, g| Ok(vec![Some(g[0].clamp(-1, 1)?)]);
    for declare in [TRACEABLE, OPAQUE] {
        let function = |x: &[Tensor]| apply(Op(IDENTITY, clipped, declare), &x[0])?.square();
        assert_every_way(&function, &[vector(&[0.25, 3.0])], &[0.0625, 9.0, 0.5, 1.0]);
    }
}

#[test]
fn backward_is_told_which_gradients_are_needed() {
    let sum: Forward = |x| Ok(vec![x[0].add(&x[1])?]);
    let flags: Backward = |context, g| {
        let count = i32::from(context.needs_grad(0)) + 10 * i32::from(context.needs_grad(1));
        Ok(vec![None, Some(g[0].mul(count)?)])
    };
    for declare in [TRACEABLE, OPAQUE] {
        let function = |x: &[Tensor]| Ok(Op(sum, flags, declare).call(x)?.remove(0));
        assert_every_way(&function, &[vector(&[1.0]), vector(&[2.0])], &[3.0, 0.0, 11.0]);
        assert_every_way(
            &function,
            &[vector(&[1.0]).frozen(true), vector(&[2.0])],
            &[3.0, 0.0, 10.0],
        );
    }
}

#[test]
fn a_traceable_backward_is_differentiated_again_and_an_opaque_one_refuses() -> Result<()> {
    let second = |declare| {
        move |x: &Tensor| grad(x, |x| grad(x, |x| apply(Op(CUBE, CUBE_SLOPE, declare), x)))
    };
    assert_eq!(values(&second(TRACEABLE)(&vector(&[2.0]))?), [12.0]);
    assert_eq!(values(&jit(second(TRACEABLE)).call(&vector(&[2.0]))?), [12.0]);
    assert_fails(second(OPAQUE)(&vector(&[2.0])), ErrorKind::Gradient, "Op.backward: it is opaque");
    Ok(())
}

/// Looks up rows, and in backward, updates them.
struct FusedSgd;

impl CustomOp for FusedSgd {
    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![x[0].index_select(0, &x[1])?])
    }

    fn save(&self, context: &mut Context, x: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save_mut(&x[0]);
        context.save(&x[1]);
        context.save_scalar(&x[2]);
        Ok(())
    }

    fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let step = g[0].mul(context.scalars()[0].neg()?)?;
        context.saved_mut()[0].index_add_(0, &context.saved()[0], &step)?;
        Ok(vec![None; 3])
    }
}

#[test]
fn backward_can_write_to_a_leaf_and_each_use_adds_its_update() {
    let function = |x: &[Tensor]| {
        let rows = |table: &Tensor| Ok(FusedSgd.call([table, &x[1], &0.5.into()])?.remove(0));
        rows(&x[0])?.add(rows(&x[0].narrow(0, 1, 2)?)?.mul(10)?)
    };
    for way in Way::ALL {
        let args = [vector(&[1.0, 2.0, 3.0]), vector(&[0_i64, 0, 1]).frozen(true)];
        let (output, gradients) = way.run(&function, &args).unwrap();
        assert_eq!(
            values(&(output, gradients[0].clone())),
            [21.0, 21.0, 32.0, 0.0, 0.0, 0.0],
            "{way:?}"
        );
        assert_eq!(values(&args[0]), [0.0, -8.5, -2.0], "{way:?}");
    }
}

#[test]
fn forward_can_write_to_an_input() {
    let counted: Forward = |x| Ok(vec![x[0].mul(x[1].select(0, 1)?.add_(1)?)?]);
    let slope: Backward =
        |context, g| Ok(vec![Some(g[0].mul(context.saved()[1].select(0, 1)?)?), None]);
    for way in Way::ALL {
        let args = [vector(&[2.0]), vector(&[0.0, 4.0]).frozen(true)];
        let results =
            way.run(&|x| Ok(Op(counted, slope, TRACEABLE).call(x)?.remove(0)), &args).unwrap();
        assert_eq!(values(&(results, args)), [10.0, 5.0, 0.0, 0.0, 2.0, 0.0, 5.0], "{way:?}");
    }
}

#[test]
fn an_input_that_forward_writes_and_returns_has_the_hand_written_gradient() {
    let op = Op(|x| Ok(vec![x[0].mul_(5)?]), PASS, TRACEABLE);
    let function = |x: &[Tensor]| x[0].mul(1).and_then(|y| apply(op, &y).and(y.mul(2)));
    assert_every_way(&function, &[vector(&[3.0])], &[30.0, 2.0]);
}

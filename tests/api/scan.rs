//! `scan`, against the loop that it stands for.

use cranegrad::custom::{Context, CustomOp, Registry};
use cranegrad::{
    Backend, DType, ErrorKind, Generator, Result, Tensor, checkpoint, counters, grad, hessian, jit,
    jvp, scan, vjp, vmap,
};

use crate::support::{assert_close, assert_every_way, assert_fails, values, vector, wave};

fn double(shape: &[usize]) -> Tensor {
    wave(shape).to(DType::F64).unwrap()
}

/// The identity, with half the gradient.
struct Damp;

impl CustomOp for Damp {
    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(x.to_vec())
    }

    fn backward(&self, _: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(g[0].mul(0.5)?)])
    }
}

/// A state and a count.
type Carry = (Tensor, Tensor);

fn cell((state, count): &Carry, x: &Tensor, w: &Tensor) -> Result<(Carry, Tensor)> {
    let next = checkpoint(|| w.matmul(state)?.add(x)?.tanh())?;
    let output = Damp.call([next.mul(count)?])?.remove(0);
    Ok(((next, count.add(1)?), output))
}

/// Of the first state, the sequence and the weight.
fn scanned(args: &[Tensor]) -> Result<Tensor> {
    let ((last, _), outputs) =
        scan(&(args[0].clone(), vector(&[1_i64])), &args[1], |carry, x| cell(carry, x, &args[2]))?;
    outputs.square()?.sum(&[0], false)?.add(last)
}

fn looped(args: &[Tensor]) -> Result<Tensor> {
    let (mut carry, mut total) = ((args[0].clone(), vector(&[1_i64])), args[0].full_like(0)?);
    for x in args[1].unbind(0)? {
        let output;
        (carry, output) = cell(&carry, &x, &args[2])?;
        total = total.add(output.square()?)?;
    }
    total.add(carry.0)
}

fn args(length: usize) -> Vec<Tensor> {
    vec![double(&[3]), double(&[length, 3]), double(&[3, 3])]
}

#[test]
fn values_and_gradients_are_those_of_a_loop() -> Result<()> {
    for length in [0, 1, 5] {
        let (output, pullback) = vjp(&args(length), |args| looped(args))?;
        let gradients = pullback.call(&output.full_like(1)?)?;
        assert_every_way(&scanned, &args(length), &values(&(output, gradients)));
    }
    Ok(())
}

#[test]
fn it_nests_with_every_transform() -> Result<()> {
    type Function = fn(&[Tensor]) -> Result<Tensor>;
    let transforms = |function: Function| {
        let all = args(4);
        let of_weight =
            |w: &Tensor| function(&[all[0].clone(), all[1].clone(), w.clone()])?.sum_all();
        let of_sequence = |xs: &Tensor| function(&[all[0].clone(), xs.clone(), all[2].clone()]);
        let batch = double(&[2, 4, 3]);
        let again = |state: &Tensor, xs: &Tensor| {
            Ok((function(&[state.clone(), xs.clone(), all[2].clone()])?, ()))
        };
        Ok::<_, cranegrad::Error>(vec![
            jvp(&all, &all, |args| function(args))?.1,
            hessian(&all[2], of_weight)?,
            jvp(&all[2], &all[2], |w| grad(w, of_weight))?.1,
            vmap(&batch, |xs| grad(xs, |xs| of_sequence(xs)?.sum_all()))?,
            grad(&batch, |batch| vmap(batch, of_sequence)?.sum_all())?,
            grad(&batch, |batch| scan(&all[0], batch, again)?.0.sum_all())?,
        ])
    };
    let want = values(&jit(|()| transforms(looped)).backend(Backend::Interpreter).call(())?);
    assert_close(&jit(|()| transforms(scanned)).call(())?, &want, 1e-10);
    Ok(())
}

#[test]
fn the_body_is_compiled_once_for_any_length() -> Result<()> {
    let total = |xs: &Tensor| {
        Ok(scan(&vector(&[0.5]), xs, |sum, x| Ok((sum.add(x.log1p()?.expm1()?)?, ())))?.0)
    };
    let compiled = jit(total);
    for length in 0..20 {
        let (xs, before) = (vector(&vec![1.0; length]), counters());
        assert_close(
            &(total(&xs)?, compiled.call(&xs.dynamic(0)?)?),
            &[0.5 + length as f64; 2],
            1e-12,
        );
        assert!(length == 0 || (counters() - before).compiles == 0, "{length}");
    }
    let text = &compiled.inspect(&vector(&[1.0]).dynamic(0)?)?.passes[0].ir;
    assert_eq!(
        text.parse::<cranegrad_ir::Graph>().map(|graph| graph.to_string()).as_ref(),
        Ok(text)
    );
    assert_close(
        &Registry::default().run(text, &[vector(&[1.0, 2.0]), vector(&[4.0])], Backend::Cpu)?,
        &[7.0],
        1e-12,
    );
    Ok(())
}

#[test]
fn a_write_to_a_capture_is_carried_from_step_to_step() -> Result<()> {
    let (random, twin, first) = (Generator::new(5)?, Generator::new(5)?, vector(&[1.0]));
    let draw = |random: &Generator| random.uniform([2], DType::F32);
    let (last, draws) =
        scan(&first, &Tensor::arange(3)?, |carry, _| Ok((carry.mul_(2)?, draw(&random)?)))?;
    assert_eq!(values(&(draws, draw(&random)?)), values(&[(); 4].map(|()| draw(&twin).unwrap())));
    assert_eq!(values(&(first, last)), [1.0, 8.0]);
    Ok(())
}

#[test]
fn a_step_that_does_not_fit_is_a_typed_error() {
    let (first, xs) = (vector(&[1.0]), vector(&[0_i64, 1]));
    let grown = scan(&first, &xs, |carry, _| Ok((carry.repeat([2])?, ())));
    assert_fails(
        grown,
        ErrorKind::Shape,
        "scan(f64[1]): the next carry must have the shape [1], not [2]",
    );
    assert_fails(
        scan(&vec![first.clone()], &xs, |_, _| Ok((vec![], ()))),
        ErrorKind::Argument,
        "structure changed",
    );
    assert_fails(scan(&(), &xs, |(), x| Ok(((), x.add_(1)?))), ErrorKind::Alias, "being scanned");
    assert_fails(
        scan(&(), &xs, |(), x| Ok(((), first.index_select(0, x)?))),
        ErrorKind::Index,
        "index_select: index 1",
    );
    assert_fails(
        scan(&first, &(), |carry, ()| Ok((carry.clone(), ()))),
        ErrorKind::Argument,
        "there is no tensor",
    );
}

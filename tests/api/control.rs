//! `cond` and `while_loop`.

use cranegrad::testing::{GradcheckOptions, gradcheck_with};
use cranegrad::{
    Backend, DType, ErrorKind, Result, Tensor, cond, grad, jit, jvp, vmap, while_loop,
};

use crate::support::{assert_close, assert_every_way, assert_fails, values, vector};

fn scalar(value: f64) -> Tensor {
    Tensor::from_slice(&[value], []).unwrap()
}

/// At 0 and below, the root has no finite slope.
fn root_or_square(x: &Tensor) -> Result<Tensor> {
    cond(&x.gt(0)?, || x.sqrt(), || x.square())
}

/// The first of `x, x², x³, ..` that reaches 20.
fn power(x: &Tensor, max_steps: Option<usize>) -> Result<Tensor> {
    while_loop(x, max_steps, |so_far| so_far.lt(20), |so_far| so_far.mul(x))
}

#[test]
fn only_the_branch_that_is_taken_has_a_gradient() {
    for (x, want) in [(4.0, [2.0, 0.25]), (0.0, [0.0, 0.0]), (-3.0, [9.0, -6.0])] {
        assert_every_way(&|args| root_or_square(&args[0]), &[scalar(x)], &want);
        let tangent = jit(|x: &Tensor| jvp(x, &x.full_like(1)?, root_or_square));
        assert_eq!(values(&tangent.call(&scalar(x)).unwrap()), want);
    }
}

#[test]
fn only_the_branch_that_is_taken_checks_and_writes() -> Result<()> {
    for backend in [Backend::Compiled, Backend::Interpreter] {
        let look_up = jit(|(table, at, misses): (&Tensor, &Tensor, &Tensor)| {
            cond(&at.lt(2)?, || table.gather(0, at), || misses.add_(1)?.to(DType::F64))
        });
        let (look_up, table, misses) =
            (look_up.backend(backend), vector(&[5.0, 7.0]), vector(&[0_i64]));
        for (at, want) in [(1_i64, 7.0), (9, 1.0), (0, 5.0), (2, 2.0)] {
            assert_eq!(values(&look_up.call((&table, &vector(&[at]), &misses))?), [want]);
        }
        assert_eq!((values(&misses), look_up.compiles()), (vec![2.0], 1));
    }
    Ok(())
}

#[test]
fn an_unused_result_of_a_branch_spoils_no_gradient() {
    let first = |args: &[Tensor]| {
        let x = &args[0];
        Ok(cond(&x.ge(0)?, || Ok((x.mul(3)?, x.sqrt()?)), || Ok((x.neg()?, 0.into())))?.0)
    };
    assert_every_way(&first, &[scalar(0.0)], &[0.0, 3.0]);
    assert_every_way(&first, &[scalar(-2.0)], &[2.0, -1.0]);
}

#[test]
fn a_bounded_loop_has_the_gradient_of_the_steps_that_ran() {
    for (x, want) in [(2.0, [32.0, 80.0]), (3.0, [27.0, 27.0]), (25.0, [25.0, 1.0])] {
        assert_every_way(&|args| power(&args[0], Some(6)), &[scalar(x)], &want);
        let tangent = jit(|x: &Tensor| jvp(x, &x.full_like(1)?, |x| power(x, None)));
        assert_eq!(values(&tangent.call(&scalar(x)).unwrap()), want);
    }
}

#[test]
fn a_branch_in_a_loop_has_derivatives_of_the_second_order() -> Result<()> {
    let walk = |x: &Tensor| {
        while_loop(x, Some(8), |y| y.lt(9), |y| root_or_square(&y.sub(2)?)?.add(y.mul(x)?))
    };
    gradcheck_with(&scalar(1.3), GradcheckOptions::default().order(2), walk).map(drop)
}

#[test]
fn each_example_takes_its_own_branch_and_its_own_steps() -> Result<()> {
    let xs = vector(&[4.0, 0.0, -3.0]);
    assert_eq!(values(&vmap(&xs, root_or_square)?), [2.0, 0.0, 9.0]);
    assert_eq!(values(&vmap(&xs, |x| grad(x, root_or_square))?), [0.25, 0.0, -6.0]);
    assert_eq!(values(&grad(&xs, |xs| vmap(xs, root_or_square)?.sum_all())?), [0.25, 0.0, -6.0]);

    let xs = vector(&[2.0, 25.0, 3.0]);
    assert_eq!(values(&vmap(&xs, |x| power(x, None))?), [32.0, 25.0, 27.0]);
    assert_eq!(values(&vmap(&xs, |x| grad(x, |x| power(x, Some(6))))?), [80.0, 1.0, 27.0]);
    let total = jit(|xs: &Tensor| grad(xs, |xs| vmap(xs, |x| power(x, Some(6)))?.sum_all()));
    assert_eq!(values(&total.call(&xs)?), [80.0, 1.0, 27.0]);
    Ok(())
}

#[test]
fn an_example_that_skips_a_branch_adds_nothing_to_a_shared_gradient() -> Result<()> {
    let scaled_log = |w: &Tensor, x: &Tensor| cond(&x.gt(0)?, || x.log()?.mul(w), || w.mul(0));
    let slope =
        grad(&scalar(1.0), |w| vmap(&vector(&[0.0, 2.0, -1.0]), |x| scaled_log(w, x))?.sum_all())?;
    assert_close(&slope, &[2.0_f64.ln()], 1e-12);
    Ok(())
}

#[test]
fn what_has_no_meaning_is_refused() {
    let x = scalar(2.0);
    assert_fails(grad(&x, |x| power(x, None)), ErrorKind::Gradient, "needs a bound");
    assert_fails(power(&x, Some(3)), ErrorKind::Argument, "still holds after 3 steps");
    assert_fails(
        jit(|x: &Tensor| power(x, Some(3))).call(&x),
        ErrorKind::Argument,
        "still holds after 3 steps",
    );
    assert_fails(cond(&x, || x.neg(), || x.neg()), ErrorKind::DType, "must be bool");
    let other = |otherwise: fn(&Tensor) -> Result<Tensor>| {
        jit(|x: &Tensor| cond(&x.gt(0)?, || x.neg(), || otherwise(x))).call(&x)
    };
    assert_fails(other(|x| x.to(DType::F32)), ErrorKind::DType, "the branches give");
    assert_fails(other(|x| x.unsqueeze(0)), ErrorKind::Shape, "each branch's result");
}

#[test]
fn a_guard_prints_and_parses() -> Result<()> {
    let graph = jit(|x: &Tensor| root_or_square(&power(x, None)?)).graph(&scalar(2.0))?;
    let text = graph.to_string();
    assert!(text.contains("guard=carry") && text.contains("guard=sequence"), "{text}");
    assert_eq!(text.parse::<cranegrad::ir::Graph>().unwrap().to_string(), text);
    Ok(())
}

#[test]
fn a_result_is_fresh_outside_a_trace_too() -> Result<()> {
    let total = |x: &Tensor| {
        let chosen = cond(&x.gt(0)?, || Ok(x.clone()), || x.neg())?;
        let last = while_loop(&x.neg()?, None, |carry| carry.lt(0), |_| Ok(x.clone()))?;
        chosen.mul_(3)?.add(last.mul_(5)?)?.add(x)
    };
    assert_eq!(total(&scalar(1.0))?.item::<f64>()?, 9.0);
    assert_eq!(jit(total).call(&scalar(1.0))?.item::<f64>()?, 9.0);
    Ok(())
}

//! Opaque ops: effects, routes, and replaying them from text.

use super::*;

#[test]
fn effects_run_once_and_in_order_and_pure_calls_may_not() -> Result<()> {
    for (is_pure, want) in [(false, &[3.0, 2.0, 2.0][..]), (true, &[2.0])] {
        let op = Scale { is_pure, ..Scale::by(2.0) };
        let function = jit(|x: &Tensor| {
            apply(Scale { factor: 3.0, ..op.clone() }, &x.exp()?)?;
            apply(op.clone(), x)?.add(apply(op.clone(), x)?)
        });
        assert_eq!(values(&function.call(&vector(&[1.0]))?), [4.0]);
        assert_eq!(*op.log.lock().unwrap(), want);
    }
    Ok(())
}

#[test]
fn what_an_opaque_op_keeps_is_never_overwritten() -> Result<()> {
    static KEPT: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());
    let keep: Forward = |x| (KEPT.lock().unwrap().push(x[0].clone()), IDENTITY(x)).1;
    let function = jit(|x: &Tensor| {
        let y = x.add(1)?;
        let (first, second) =
            (apply(Op(keep, PASS, OPAQUE), x)?, apply(Op(keep, PASS, OPAQUE), &y)?);
        [x, &y, &first, &second]
            .into_iter()
            .try_fold(vector(&[0.0]), |sum, t| sum.add(t.select(0, 0)?.fill_(9).and(t.sum_all())?))
    });
    assert_eq!(values(&function.call(&vector(&[1.0, 2.0]))?), [46.0]);
    assert_eq!(values(&*KEPT.lock().unwrap()), [1.0, 2.0, 2.0, 3.0]);
    Ok(())
}

/// Few rows take an opaque forward, and many a traceable one. Backward is always its own.
struct Routed;

impl CustomOp for Routed {
    fn route(&self, direction: Direction, x: &[Tensor]) -> Result<Option<Box<dyn CustomOp>>> {
        let is_small = direction == Direction::Forward && x[0].size(0)? <= 6;
        Ok(is_small.then(|| Box::new(Scale::by(2.0)) as _))
    }

    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![x[0].mul(3)?])
    }

    fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(g[0].mul(&context.saved()[0])?)])
    }
}

#[test]
fn a_route_that_depends_on_a_dynamic_size_adds_a_guard() -> Result<()> {
    let step = jit(|x: &Tensor| value_and_grad(x, |x| apply(Routed, x)?.mean_all()));
    for (rows, factor, compiles) in
        [(2, 2.0, 1), (6, 2.0, 1), (7, 3.0, 2), (50, 3.0, 2), (1, 2.0, 2)]
    {
        let x = vector(&vec![5.0; rows]).dynamic(0)?;
        let (value, gradient) = step.call(&x)?;
        assert_close(&(value, gradient.sum_all()?), &[5.0 * factor, 5.0], 1e-12);
        assert_eq!(
            (step.compiles(), step.inspect(&x)?.opaque_calls.len()),
            (compiles, usize::from(rows <= 6))
        );
    }
    let why = "the guard s0 <= 6 no longer holds: s0 (dim 0 of `args`) changed from 2 to 7";
    assert!(cranegrad::take_recompiles().iter().any(|line| line.ends_with(why)));
    Ok(())
}

#[test]
fn a_printed_program_replays_with_a_registry() -> Result<()> {
    let function = |x: &Tensor| {
        grad(x, |x| apply(Op(CUBE, CUBE_SLOPE, TRACEABLE), &apply(Scale::by(0.5), x)?)?.sum_all())
    };
    let report = jit(function).inspect(&vector(&[1.0]).dynamic(0)?)?;
    let registry = Registry::default()
        .with("Scale", |attributes| Ok(Scale::by(attribute(attributes, "factor")?)));
    let x = [vector(&[2.0, 4.0])];
    for pass in &report.passes {
        assert!(
            pass.ir.contains(r#"opaque "Scale.backward""#) && pass.ir.contains("factor=0.5"),
            "{}",
            pass.ir
        );
        for backend in [Backend::Cpu, Backend::Interpreter] {
            assert_eq!(values(&registry.run(&pass.ir, &x, backend)?), [1.5, 6.0]);
        }
    }
    let text = &report.passes[0].ir;
    assert_fails(
        Registry::default().run(text, &x, Backend::Cpu),
        ErrorKind::Argument,
        "no op is registered as Scale",
    );
    assert_fails(
        registry.run(text, &[matrix()], Backend::Cpu),
        ErrorKind::Shape,
        "the program takes [f64[s0]]",
    );
    Ok(())
}

#[test]
fn a_checkpoint_repeats_only_an_opaque_op_that_is_pure() {
    let function = |is_pure| {
        move |x: &[Tensor]| {
            checkpoint(|| apply(Scale { is_pure, ..Scale::by(2.0) }, &x[0])?.square())
        }
    };
    assert_every_way(&function(true), &[vector(&[3.0])], &[36.0, 24.0]);
    for way in Way::ALL {
        assert_fails(
            way.run(&function(false), &[vector(&[3.0])]),
            ErrorKind::Gradient,
            "checkpoint: Scale would run again",
        );
    }
}

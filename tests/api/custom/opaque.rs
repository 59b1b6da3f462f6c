//! Opaque ops: effects, routes, and replaying them from text.

use super::*;

#[test]
fn effects_run_once_and_in_order_and_pure_calls_may_not() -> Result<()> {
    for (is_pure, want) in [(false, &[3.0, 2.0, 2.0][..]), (true, &[2.0, 2.0])] {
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

/// A pure op whose attributes do not show its factor.
#[derive(Clone)]
struct Times(f64, Attributes);

impl CustomOp for Times {
    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![x[0].mul(self.0)?])
    }

    fn backward(&self, _: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(g[0].mul(self.0)?)])
    }

    fn opaque(&self, x: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(Some(Opaque::default().output_like(&x[0]).pure()))
    }

    fn attributes(&self) -> Attributes {
        self.1.clone()
    }
}

#[test]
fn ops_with_other_fields_are_never_taken_for_one() {
    type Use = fn(Times, &Tensor) -> Result<Tensor>;
    let uses: [Use; 4] = [
        |op, x| apply(op, x),
        |op, x| checkpoint(|| apply(op, x)),
        |op, x| cranegrad::vmap(x, |x| apply(op, x)),
        |op, x| {
            let body = |_: &(), x: &Tensor| Ok(((), apply(op.clone(), x)?));
            Ok(cranegrad::scan(&(), x, body)?.1)
        },
    ];
    for attributes in [Attributes::default(), Attributes::default().with("unit", "metre")] {
        for using in uses {
            let by = |factor, x: &Tensor| using(Times(factor, attributes.clone()), x);
            let sum = |x: &[Tensor]| by(2.0, &x[0])?.add(by(10.0, &x[0])?);
            assert_every_way(&sum, &[vector(&[1.0, 2.0])], &[12.0, 24.0, 12.0, 12.0]);
        }
    }
}

#[test]
fn equal_forwards_keep_their_own_backwards() {
    let (double, triple): (Backward, Backward) =
        (|_, g| Ok(vec![Some(g[0].mul(2)?)]), |_, g| Ok(vec![Some(g[0].mul(3)?)]));
    for is_scanned in [false, true] {
        let by = |backward, x: &Tensor| {
            let op = Op(CUBE, backward, TRACEABLE);
            let body = |_: &(), x: &Tensor| Ok(((), apply(op, x)?));
            if is_scanned { Ok(cranegrad::scan(&(), x, body)?.1) } else { apply(op, x) }
        };
        let sum = |x: &[Tensor]| by(double, &x[0])?.add(by(triple, &x[0])?);
        assert_every_way(&sum, &[vector(&[2.0])], &[16.0, 5.0]);
    }
}

#[test]
fn calls_of_a_pure_op_with_no_fields_are_merged() -> Result<()> {
    static RUNS: Mutex<usize> = Mutex::new(0);
    struct Counted;
    impl CustomOp for Counted {
        fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
            *RUNS.lock().unwrap() += 1;
            CUBE(x)
        }

        fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
            CUBE_SLOPE(context, g)
        }

        fn opaque(&self, x: &[Tensor]) -> Result<Option<Opaque>> {
            Ok(OPAQUE(x).map(Opaque::pure))
        }
    }
    let sum = jit(|x: &Tensor| apply(Counted, x)?.add(apply(Counted, x)?)).call(&vector(&[2.0]))?;
    assert_eq!((values(&sum), *RUNS.lock().unwrap()), (vec![16.0], 1));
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
        for backend in [Backend::Compiled, Backend::Interpreter] {
            assert_eq!(values(&registry.run(&pass.ir, &x, backend)?), [1.5, 6.0]);
        }
    }
    let text = &report.passes[0].ir;
    assert_fails(
        Registry::default().run(text, &x, Backend::Compiled),
        ErrorKind::Argument,
        "no op is registered as Scale",
    );
    assert_fails(
        registry.run(text, &[matrix()], Backend::Compiled),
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

#[test]
fn pure_ops_of_two_types_are_not_merged_for_their_name() -> Result<()> {
    struct Times<const N: i32>;
    impl<const N: i32> CustomOp for Times<N> {
        fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
            Ok(vec![x[0].mul(N)?])
        }
        fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
            PASS(context, g)
        }
        fn opaque(&self, x: &[Tensor]) -> Result<Option<Opaque>> {
            Ok(OPAQUE(x).map(Opaque::pure))
        }
    }
    let both = jit(|x: &Tensor| Ok((apply(Times::<2>, x)?, apply(Times::<3>, x)?)));
    assert_eq!(values(&both.call(&vector(&[1.0]))?), [2.0, 3.0]);
    Ok(())
}

#[test]
fn a_dynamic_size_that_an_opaque_op_has_kept_is_refused() -> Result<()> {
    static KEPT: Mutex<Option<cranegrad::Size>> = Mutex::new(None);
    let times_size: Forward = |x| Ok(vec![x[0].mul(KEPT.lock().unwrap().as_ref().unwrap().get())?]);
    let function = jit(|x: &Tensor| {
        *KEPT.lock().unwrap() = Some(x.size(0)?);
        apply(Op(times_size, PASS, OPAQUE), x)
    });
    assert_eq!(values(&function.call(&vector(&[1.0, 1.0]))?), [2.0, 2.0]);
    assert_fails(
        function.call(&vector(&[1.0])),
        ErrorKind::TraceEnded,
        "Op(f64[1]): it read a dynamic",
    );
    Ok(())
}

#[test]
fn an_opaque_op_can_use_the_tape_whatever_its_caller_does() -> Result<()> {
    let slope: Forward = |x| {
        let leaf = x[0].with_grad()?;
        leaf.square()?.backward().map(|()| leaf.grad().into_iter().collect())
    };
    let y = cranegrad::no_grad(|| apply(Op(slope, PASS, OPAQUE), &vector(&[3.0])))?;
    assert_eq!(values(&y), [6.0]);
    Ok(())
}

#[test]
fn a_call_that_waits_for_a_tensor_does_not_keep_an_opaque_op_from_another() {
    static TABLES: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());
    let read_tables: Forward = |x| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        Ok(vec![TABLES.lock().unwrap().iter().try_fold(x[0].clone(), |sum, table| sum.add(table))?])
    };
    // Wherever the allocator puts them, some table comes before the state.
    let mut tensors: Vec<_> = (0..9).map(|_| vector(&[1.0])).collect();
    let state = tensors.remove(4);
    *TABLES.lock().unwrap() = tensors.clone();
    let step =
        jit(|state: &Tensor| state.copy_(apply(Op(read_tables, PASS, OPAQUE), state)?).map(drop));
    let read = jit(|(state, tables): (&Tensor, &[Tensor])| state.add(Tensor::cat(tables, 0)?));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..5).try_for_each(|_| step.call(&state)));
        while !writer.is_finished() {
            read.call((&state, &tensors[..])).unwrap();
        }
    });
    assert_eq!(values(&state), [41.0]);
}

#[test]
fn a_printed_program_that_writes_refuses_what_cannot_be_written() -> Result<()> {
    let function = jit(|(a, b): (&Tensor, &Tensor)| a.add_(1).and(b.add_(1)).map(drop));
    let b = vector(&[1.0, 2.0]);
    let report = function.inspect((&b.sum_all()?, &b))?;
    let outcome =
        Registry::default().run(&report.passes[0].ir, &[7.0.into(), b.clone()], Backend::Compiled);
    assert_fails(outcome, ErrorKind::Alias, "Registry::run");
    assert_eq!(values(&b), [1.0, 2.0]);
    Ok(())
}

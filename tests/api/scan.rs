//! `scan`, against the loop that it stands for.

mod zeros;

use cranegrad::custom::{Context, CustomOp, Registry};
use cranegrad::{
    Backend, DType, ErrorKind, Generator, Result, Tensor, checkpoint, counters, grad, hessian, jit,
    jvp, scan, value_and_grad, vjp, vmap,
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
        &Registry::default().run(
            text,
            &[vector(&[1.0, 2.0]), vector(&[4.0])],
            Backend::Compiled,
        )?,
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

#[test]
fn a_frozen_first_carry_stays_frozen_only_if_the_step_keeps_it_so() -> Result<()> {
    let (zero, three) = (vector(&[0.0]).frozen(true), vector(&[3.0]).frozen(true));
    let xs = vector(&[1.0, 2.0, 4.0]).unsqueeze(1)?;
    let earlier = |xs: &Tensor| Ok(scan(&zero, xs, |sum, x| Ok((sum.add(x)?, sum.clone())))?.1);
    assert_eq!(values(&jvp(&xs, &xs, earlier)?.1), [0.0, 1.0, 3.0]);
    assert_every_way(&|x| earlier(&x[0]), &[xs.copied()?], &[0.0, 1.0, 3.0, 2.0, 1.0, 0.0]);

    // The second leaf takes the first's values a step late, and the third is only passed on.
    let first = [zero.clone(), zero.clone(), three];
    let (last, slopes) = scan(&first, &xs, |carry, x| {
        let slopes = grad(carry, |[a, b, c]| a.add(b)?.mul(c))?;
        Ok(([carry[0].add(x)?, carry[0].clone(), carry[2].clone()], slopes))
    })?;
    assert_eq!(last.each_ref().map(Tensor::is_frozen), [false, false, true]);
    assert_eq!(values(&slopes), [3.0, 3.0, 3.0, 3.0, 3.0, 3.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn what_no_derivative_reaches_may_have_an_infinite_slope() -> Result<()> {
    let (w, zero, steps) = (vector(&[2.0]), vector(&[0.0]), Tensor::arange(2)?);
    // `w^3`, beside a clock that starts at 0, a constant output, and a carry that nothing reads.
    let cube = |w: &Tensor| {
        let nothing = w.sub(2)?.sqrt()?;
        let first = [w.clone(), zero.clone(), nothing.clone()];
        let ([power, clock, _], times) = scan(&first, &steps, |[power, clock, unread], _| {
            let next = power.mul(w)?.add(clock.sqrt()?)?;
            Ok(([next, clock.mul(2)?, unread.sqrt()?.add(&nothing)?], clock.clone()))
        })?;
        power.add(clock.sqrt()?)?.add(times.sqrt()?.sum_all()?)?.sum_all()
    };
    assert_every_way(&|w| cube(&w[0]), &[w.copied()?], &[8.0, 12.0]);
    assert_eq!(values(&jvp(&w, &w, cube)?), [8.0, 24.0]);
    assert_eq!(values(&hessian(&w, cube)?), [12.0]);
    assert_eq!(values(&jvp(&w, &w, |w| grad(w, cube))?), [12.0, 24.0]);

    let square = |w: &Tensor| {
        let nothing = w.sub(2)?.sqrt()?;
        let [square, flat, _] =
            checkpoint(|| Ok([w.square()?, w.sub(2)?.floor()?, nothing.neg()?]))?;
        square.add(flat.sqrt()?)
    };
    assert_every_way(&|w| square(&w[0]), &[w.copied()?], &[4.0, 4.0]);
    assert_eq!(values(&jvp(&w, &w, square)?), [4.0, 8.0]);
    Ok(())
}

#[test]
fn a_tangent_may_take_several_steps_to_reach_a_carry() -> Result<()> {
    let delayed = |x: &[Tensor]| {
        let first = [(); 3].map(|()| vector(&[0.0]));
        let shift =
            |[a, b, _]: &[Tensor; 3], x: &Tensor| Ok(([x.mul(5)?, a.clone(), b.clone()], ()));
        Ok(scan(&first, &x[0].unsqueeze(1)?, shift)?.0[2].clone())
    };
    let xs = vec![vector(&[1.0, 2.0, 3.0, 4.0])];
    assert_every_way(&delayed, &xs, &[10.0, 0.0, 5.0, 0.0, 0.0]);
    assert_eq!(values(&jvp(&xs, &xs, |x| delayed(x))?), [10.0, 10.0]);
    Ok(())
}

#[test]
fn the_gradient_of_a_shared_narrow_float_is_summed_in_f32() -> Result<()> {
    for dtype in [DType::BF16, DType::F16] {
        let xs = Tensor::ones([4096], dtype)?;
        let total = |w: &[Tensor]| scan(&(), &xs, |(), x| Ok(((), x.mul(&w[0])?)))?.1.sum_all();
        assert_every_way(&total, &[Tensor::ones([1], dtype)?], &[4096.0, 4096.0]);
    }
    Ok(())
}

#[test]
fn a_number_in_the_carry_takes_the_dtype_that_the_step_gives_it() -> Result<()> {
    let xs = vector(&[1.0_f32, 2.0]);
    let run = |(xs, start): (&Tensor, &Tensor)| {
        let first = [start.clone(), 0.into(), 0.into()];
        let ([sum, late, count], earlier) = scan(&first, xs, |[sum, late, count], x| {
            Ok(([sum.add(x)?, late.add(sum)?, count.add(0.5)?], sum.clone()))
        })?;
        Ok([sum, late, xs.sum_all()?.mul(count)?, earlier])
    };
    for results in [run((&xs, &0.5.into()))?, jit(run).call((&xs, 0.5))?] {
        assert_eq!(results.each_ref().map(Tensor::dtype), [DType::F32; 4]);
        assert_eq!(values(&results), [3.5, 2.0, 3.0, 0.5, 1.5]);
    }
    let add = |sum: &Tensor, x: &Tensor| Ok((sum.add(x)?, ()));
    assert_fails(scan(&300.into(), &vector(&[1_u8]), add), ErrorKind::Argument, "cannot hold 300");
    let halves = scan(&Tensor::arange(1)?.sum_all()?, &xs, |_, _| Ok((0.5.into(), ())));
    assert_fails(halves, ErrorKind::DType, "must have the dtype i64, not f64");
    Ok(())
}

/// A function of a state `[3]`.
type Layer<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// Applies `layer` inside a transform; or, if `is_plain`, does the same with Rust's loops.
fn wrapped(kind: usize, is_plain: bool, layer: Layer, x: &Tensor) -> Result<Tensor> {
    let rows = double(&[2, 3]);
    match (kind, is_plain) {
        (0, true) => layer(x),
        (0, false) => checkpoint(|| layer(x)),
        (1, true) => layer(&rows.select(0, 0)?.mul(x)?)?.add(layer(&rows.select(0, 1)?.mul(x)?)?),
        (1, false) => vmap(&rows, |row| layer(&row.mul(x)?))?.sum(&[0], false),
        (2, true) => {
            layer(&layer(&x.add(rows.select(0, 0)?.mul(x)?)?)?.add(rows.select(0, 1)?.mul(x)?)?)
        }
        (2, false) => Ok(scan(x, &rows, |y, row| Ok((layer(&y.add(row.mul(x)?)?)?, ())))?.0),
        (3, _) => grad(x, |x| layer(x)?.square()?.sum_all()),
        _ => Ok(jvp(x, &x.cos()?, layer)?.1),
    }
}

#[test]
fn any_three_transforms_nest_around_a_custom_op() -> Result<()> {
    let (x, w) = (double(&[3]), double(&[3, 3]));
    let core = |x: &Tensor| Damp.call([w.matmul(x)?])?[0].sin()?.mul(x);
    for number in 0..125 {
        let kinds = [number / 25, number / 5 % 5, number % 5];
        let run = |is_plain| {
            let inner = |x: &Tensor| wrapped(kinds[2], is_plain, &core, x);
            let middle = |x: &Tensor| wrapped(kinds[1], is_plain, &inner, x);
            let outer = |x: &Tensor| {
                value_and_grad(x, |x| wrapped(kinds[0], is_plain, &middle, x)?.sum_all())
            };
            jit(outer).backend(Backend::Interpreter).call(&x)
        };
        eprintln!("{kinds:?}");
        assert_close(&run(false)?, &values(&run(true)?), 1e-9);
    }
    Ok(())
}

#[test]
fn the_steps_of_a_small_body_allocate_nothing() -> Result<()> {
    let last = jit(|xs: &Tensor| {
        let step = |sum: &Tensor, x: &Tensor| Ok((sum.mul(0.5)?.add(x)?.tanh()?, ()));
        Ok(scan(&xs.i(0)?, xs, step)?.0)
    });
    let allocated = |length: usize| {
        let xs = wave(&[length, 8]).dynamic(0)?;
        last.call(&xs)?;
        let before = counters();
        last.call(&xs).map(|_| (counters() - before).allocated_bytes)
    };
    assert_eq!(allocated(1000)?, allocated(10)?);
    Ok(())
}

#[test]
fn carries_may_swap_repeat_and_come_from_a_sequence() -> Result<()> {
    let run = jit(|xs: &Tensor| {
        let first = [1.0, 2.0, 3.0, 4.0, 5.0].map(|own| vector(&[own]));
        let (last, seen) = scan(&first, xs, |[a, b, c, d, e], x| {
            let sum = c.add(d)?.add(e)?;
            Ok(([b.clone(), a.clone(), sum.clone(), sum.clone(), x.clone()], [a.clone(), sum]))
        })?;
        Tensor::cat(last.into_iter().chain(seen.map(|own| own.flatten(0, 1).unwrap())), 0)
    });
    let got = values(&run.call(&vector(&[10.0, 20.0, 30.0, 40.0, 50.0]).unsqueeze(1)?)?);
    assert_eq!(got[..5], [2.0, 1.0, 452.0, 452.0, 50.0]);
    assert_eq!(got[5..], [1.0, 2.0, 1.0, 2.0, 1.0, 12.0, 34.0, 88.0, 206.0, 452.0]);
    Ok(())
}

#[test]
fn large_carries_that_change_in_place_leave_the_first_ones_and_their_old_values_whole() -> Result<()>
{
    let step = |[sum, old, marked, still]: &[Tensor; 4], x: &Tensor| {
        let marked = marked.copied()?;
        marked.i(..8)?.mul_(0.5)?.add_(x)?;
        Ok([sum.mul(0.9)?.add(still)?, old.mul(0.5)?.add(sum)?, marked, still.clone()])
    };
    let (start, xs) = (wave(&[100_000]), wave(&[7, 8]));
    let first = [(); 4].map(|()| start.clone());
    let last = jit(|(first, xs): (&[Tensor; 4], &Tensor)| {
        Ok(scan(first, xs, |carry, x| Ok((step(carry, x)?, ())))?.0)
    });
    let want = xs.unbind(0)?.iter().try_fold(first.clone(), |carry, x| step(&carry, x))?;
    assert_eq!(values(&last.call((&first, &xs))?), values(&want));
    assert_eq!(values(&start), values(&wave(&[100_000])));
    Ok(())
}

#[test]
fn a_carry_and_a_row_are_never_taken_for_steady_weights() -> Result<()> {
    let step = |state: &Tensor, x: &Tensor| x.matmul(state)?.matmul(x)?.mul(0.01)?.add(x)?.sin();
    let xs = wave(&[12, 192, 192]);
    let last = jit(|xs: &Tensor| Ok(scan(&xs.i(0)?, xs, |state, x| Ok((step(state, x)?, ())))?.0));
    let want = xs.unbind(0)?.iter().try_fold(xs.i(0)?, |state, x| step(&state, x))?;
    for _ in 0..4 {
        let error = last.call(&xs)?.sub(&want)?.abs()?.amax(&[0, 1], false)?.item::<f32>()?;
        assert!(error < 1e-3, "{error}");
    }
    Ok(())
}

#[test]
fn a_bad_index_in_a_late_step_is_an_error() -> Result<()> {
    let total = jit(|(table, indices): (&Tensor, &Tensor)| {
        let step = |sum: &Tensor, at: &Tensor| Ok((sum.add(table.index_select(0, at)?)?, ()));
        Ok(scan(&vector(&[0.0]), indices, step)?.0)
    });
    let table = vector(&[1.0, 10.0]);
    let with_last =
        |last: i64| total.call((&table, &Tensor::from_slice(&[0, 1, 0, 1, 0, last], [6, 1])?));
    assert_eq!(values(&with_last(1)?), [33.0]);
    assert_eq!(with_last(2).unwrap_err().kind(), ErrorKind::Index);
    Ok(())
}

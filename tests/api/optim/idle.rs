//! Parameters that sit out some steps, against values from PyTorch 2.13.

use cranegrad::nn::clip_grad_norm;
use cranegrad::optim::{AdamW, AdamWOptions, Sgd, SgdOptions, take_grads};
use cranegrad::{
    DType, ErrorKind, Result, Tensor, Tree, checkpoint, grad, jit, no_grad, scan, tree, vjp, vmap,
};

use crate::support::{assert_close, assert_fails, values, vector};

type Params = [Tensor; 2];

/// In which steps the second parameter takes part, and where it is after each with AdamW.
const IDLE: ([bool; 6], [f64; 6]) =
    ([true, false, false, false, true, true], [ONCE, ONCE, ONCE, ONCE, TWICE, THRICE]);
const LATE: ([bool; 6], [f64; 6]) =
    ([false, false, true, true, false, true], [1.0, 1.0, ONCE, TWICE, TWICE, THRICE]);
const ONCE: f64 = 0.8990000003333334;
const TWICE: f64 = 0.7992088268636257;
const THRICE: f64 = 0.7015196728668404;
/// The first parameter, after all six.
const BUSY: f64 = 0.4099384367709288;

fn ones() -> Params {
    [vector(&[1.0]), vector(&[1.0])]
}

fn loss(([a, b], uses_both): (&Params, bool)) -> Result<Tensor> {
    if uses_both { a.square()?.add(b.pow(3)?) } else { a.square() }
}

fn gradient((params, uses_both): (&Params, bool)) -> Result<Params> {
    grad(params, |params| loss((params, uses_both)))
}

fn adamw(params: &Params) -> Result<AdamW> {
    AdamW::new(params, AdamWOptions::default())
}

fn overwrite<T: Tree>(old: &T, new: &T) -> Result<()> {
    let mut pairs = tree::leaves(old).into_iter().zip(tree::leaves(new));
    pairs.try_for_each(|(old, new)| old.copy_(new).map(drop))
}

#[track_caller]
fn assert_trains(step: impl Fn(&Params, &AdamW, bool) -> Result<(Params, AdamW)>) -> Result<()> {
    for (uses, want) in [IDLE, LATE] {
        let (mut params, mut optimiser) = (ones(), adamw(&ones())?);
        for (uses_both, want) in uses.into_iter().zip(want) {
            (params, optimiser) = step(&params, &optimiser, uses_both)?;
            assert_close(&params[1], &[want], 1e-13);
        }
        assert_close(&params[0], &[BUSY], 1e-13);
    }
    Ok(())
}

#[test]
fn adamw_waits_for_a_gradient_from_any_source() -> Result<()> {
    let (compiled, split) = (jit(gradient), jit(loss));
    let by_tape = |params: &Params, uses_both| {
        let leaves = tree::map(params, Tensor::with_grad)?;
        loss((&leaves, uses_both))?.backward()?;
        take_grads(&leaves)
    };
    let halves = |params: &Params, uses_both| {
        let (first, second) = (gradient((params, false))?, gradient((params, uses_both))?);
        let mean = first[0].add(&second[0])?.div(2)?;
        clip_grad_norm(&[mean, first[1].mul(0.5)?.add(&second[1])?], 100.0).map(|both| both.0)
    };
    let compiled_halves = jit(|(params, uses_both): (&Params, bool)| halves(params, uses_both));
    type Source<'a> = &'a dyn Fn(&Params, bool) -> Result<Params>;
    let sources: [Source; 7] = [
        &|params, uses_both| gradient((params, uses_both)),
        &|params, uses_both| compiled.call((params, uses_both)),
        &|params, uses_both| Ok(split.vjp((params, uses_both))?.1.call(&vector(&[1.0]))?.0),
        &by_tape,
        &halves,
        &|params, uses_both| compiled_halves.call((params, uses_both)),
        &|params, uses_both| {
            let each = vmap(&Tensor::arange(2)?, |_| gradient((params, uses_both)))?;
            tree::map(&each, |grads| grads.mean(&[0], false))
        },
    ];
    let update =
        |(params, grads, adamw): (&Params, &Params, &AdamW)| adamw.step(params, grads, 0.1);
    let compiled_update = jit(update);
    for source in sources {
        assert_trains(|params, adamw, uses| update((params, &source(params, uses)?, adamw)))?;
        assert_trains(|params, adamw, uses| {
            compiled_update.call((params, &source(params, uses)?, adamw))
        })?;
    }
    Ok(())
}

#[test]
fn a_whole_step_waits_in_place_with_one_program_for_each_loss() -> Result<()> {
    let step = jit(|(state, uses_both): (&(Params, AdamW), bool)| {
        overwrite(state, &state.1.step(&state.0, &gradient((&state.0, uses_both))?, 0.1)?)
    });
    assert_trains(|params, adamw, uses_both| {
        let state = (params.clone(), adamw.clone());
        step.call((&state, uses_both)).map(|()| state)
    })?;
    assert_eq!(step.compiles(), 2);
    Ok(())
}

#[test]
fn a_parameter_can_be_frozen_and_thawed_midway() -> Result<()> {
    let step =
        |(params, adamw): (&Params, &AdamW)| adamw.step(params, &gradient((params, true))?, 0.1);
    let compiled = jit(step);
    for is_compiled in [false, true] {
        for (uses, want) in [IDLE, LATE] {
            let mut params = [vector(&[1.0]), vector(&[1.0]).frozen(!uses[0])];
            let mut optimiser = adamw(&params)?;
            for (is_trained, want) in uses.into_iter().zip(want) {
                params[1] = params[1].frozen(!is_trained);
                let args = (&params, &optimiser);
                (params, optimiser) = if is_compiled { compiled.call(args)? } else { step(args)? };
                assert_close(&params[1], &[want], 1e-13);
            }
            assert_close(&params[0], &[BUSY], 1e-13);
        }
    }
    Ok(())
}

#[test]
fn sgd_neither_coasts_nor_decays_without_a_gradient() -> Result<()> {
    let options = SgdOptions::default().momentum(0.9).weight_decay(0.1);
    for (uses, _) in [IDLE, LATE] {
        let (mut params, mut sgd) = (ones(), Sgd::new(&ones(), options)?);
        for uses_both in uses {
            (params, sgd) = sgd.step(&params, &gradient((&params, uses_both))?, 0.1)?;
        }
        assert_close(&params, &[-0.7225844289289999, -0.14767830387000014], 1e-13);
    }
    Ok(())
}

#[test]
fn a_gradient_that_happens_to_be_zero_still_steps() -> Result<()> {
    type Term = fn(&Tensor) -> Result<Tensor>;
    let cases: [(Term, f64); 8] = [
        (|b| b.mul(0), 0.999),
        (|b| b.round(), 0.999),
        (|b| checkpoint(|| b.floor()), 0.999),
        (|b| b.detach(), 1.0),
        (|b| no_grad(|| b.exp()), 1.0),
        (|b| b.gt(0)?.to(DType::F64), 1.0),
        (|b| Ok(checkpoint(|| Ok((b.exp()?, b.detach()?)))?.1), 1.0),
        (|b| Ok(scan(b, &vector(&[2.0]), |b, x| Ok((b.mul(x)?, x.clone())))?.1), 1.0),
    ];
    for (term, want) in cases {
        let params = ones();
        let grads = grad(&params, |[a, b]| a.square()?.add(term(b)?))?;
        assert_close(&adamw(&params)?.step(&params, &grads, 0.1)?.0[1], &[want], 1e-13);
    }
    Ok(())
}

#[test]
fn an_unreached_gradient_is_otherwise_ordinary_zeros() -> Result<()> {
    let params = ones();
    let unreached = || gradient((&params, false)).map(|[_, b]| b);
    let add = |(sum, term): (&Tensor, &Tensor)| sum.narrow(0, 0, 1)?.add_(term).map(drop);
    let sums = [unreached()?, unreached()?];
    add((&sums[0], &params[0]))?;
    jit(add).call((&sums[1], &params[0]))?;
    assert!(values(&sums) == [1.0; 2] && !sums.iter().any(Tensor::is_unreached));
    assert!(unreached()?.mul_(0.5)?.add_(unreached()?)?.is_unreached());

    // What is computed from it is not frozen, and has its derivatives.
    let moved = tree::map(&unreached()?, |zeros| params[1].sub(zeros))?;
    assert_eq!(values(&grad(&moved, Tensor::square)?), [2.0]);
    let inner_step = |params: &Params| params[1].sub(&gradient((params, false))?[1])?.square();
    assert_eq!(values(&grad(&params, inner_step)?), [0.0, 2.0]);

    let (_, pullback) = vjp(&params, |[a, b]| Ok([a.exp()?, b.exp()?]))?;
    let chained = pullback.call(&gradient((&params, false))?)?;
    assert_eq!(chained.each_ref().map(Tensor::is_unreached), [false, true]);
    assert_fails(take_grads(&params), ErrorKind::Gradient, "parameter 0 needs `with_grad`");
    Ok(())
}

#[test]
fn state_with_one_count_of_steps_loads_by_position_and_resumes() -> Result<()> {
    // After one step: the count, and then the two moments of each parameter.
    let loaded = || {
        let moments = [0.2, 0.004, 0.3, 0.009].map(|moment| vector(&[moment]));
        let mut stored = [Tensor::from_slice(&[1_i64], [])?].into_iter().chain(moments);
        let optimiser = tree::map(&adamw(&ones())?, |_| Ok(stored.next().unwrap()))?;
        assert!(stored.next().is_none());
        Ok::<_, cranegrad::Error>(([vector(&[0.8990000005]), vector(&[ONCE])], optimiser))
    };
    let step = |(state, uses_both): (&(Params, AdamW), bool)| {
        state.1.step(&state.0, &gradient((&state.0, uses_both))?, 0.1)
    };
    let mut state = loaded()?;
    for uses_both in &IDLE.0[1..] {
        state = step((&state, *uses_both))?;
    }
    assert_close(&state.0, &[BUSY, THRICE], 1e-13);

    let in_place = jit(|state: &(Params, AdamW)| overwrite(state, &step((state, true))?));
    let copied = (ones(), adamw(&ones())?);
    overwrite(&copied, &loaded()?)?;
    for state in [loaded()?, copied] {
        in_place.call(&state)?;
        assert_close(&state.0, &[0.7985190271685215, TWICE], 1e-13);
    }
    Ok(())
}

//! What may change from step to step, and from group to group.

use cranegrad::optim::schedule::{cosine, inverse_sqrt, linear, staircase, warmup};
use cranegrad::optim::{
    AdamW, AdamWOptions, Hyperparameters, Sgd, SgdOptions, accumulate, take_grads,
};
use cranegrad::{ErrorKind, Result, Tensor, grad, jit, tree};

use crate::support::{all_close, assert_close, assert_fails, values, vector};

fn cubes(params: &[Tensor; 2]) -> Result<Tensor> {
    params[0].pow(3)?.add(params[1].pow(3)?)
}

#[test]
fn groups_step_as_optimisers_of_their_own_would() -> Result<()> {
    let params = [vector(&[1.0]), vector(&[2.0])];
    let together = AdamW::new(&params, AdamWOptions::default())?;
    let step = jit(|(params, optimiser, beta, decay): (&[Tensor; 2], &AdamW, &Tensor, &Tensor)| {
        let second = Hyperparameters::from(0.2).betas(beta, 0.9).eps(0.5);
        let all = Hyperparameters::from(0.1).weight_decay(decay).group(|path| path == "1", second);
        optimiser.step_(params, &grad(params, cubes)?, all)
    });
    let options = [AdamWOptions::default(), AdamWOptions::default().betas(0.5, 0.9).eps(0.5)];
    let apart = tree::snapshot(&params)?;
    let optimisers =
        [0, 1].map(|at| AdamW::new(&apart[at], options[at].weight_decay(0.3)).unwrap());
    for _ in 0..3 {
        step.call((&params, &together, 0.5, 0.3))?;
        let grads = grad(&apart, cubes)?;
        optimisers[0].step_(&apart[0], &grads[0], 0.1)?;
        optimisers[1].step_(&apart[1], &grads[1], 0.2)?;
    }
    assert_close(&params, &values(&apart), 1e-12);

    step.call((&params, &together, 0.7, 0.0))?;
    let before = values(&params);
    assert_fails(
        step.call((&params, &together, 1.0, 0.0)),
        ErrorKind::Argument,
        "betas must be in [0, 1)",
    );
    assert_eq!((values(&params), step.compiles()), (before, 1));
    Ok(())
}

#[test]
fn by_tape_a_step_in_place_keeps_the_leaves() -> Result<()> {
    let w = vector(&[1.0]).with_grad()?;
    let optimiser = Sgd::new(&w, SgdOptions::default().momentum(0.9))?;
    for momentum in [0.9, 0.5] {
        w.mul(2)?.backward()?;
        optimiser.step_(&w, &take_grads(&w)?, Hyperparameters::from(0.25).momentum(momentum))?;
    }
    assert_eq!(values(&w), [1.0 - 0.25 * 2.0 - 0.25 * 3.0]);
    Ok(())
}

#[test]
fn a_setting_that_would_be_ignored_is_refused() -> Result<()> {
    let w = vector(&[1.0]);
    let refused = |own: Hyperparameters, words| {
        assert_fails(
            Sgd::new(&w, SgdOptions::default()).unwrap().step(&w, &w, own),
            ErrorKind::Argument,
            words,
        )
    };
    refused(Hyperparameters::from(0.1).momentum(0.9), "keeps no velocity");
    refused(Hyperparameters::from(0.1).eps(0.9), "no betas and no eps");
    refused(Hyperparameters::from(0.1).group(|path| path == "bias", 0.2), "chooses none");
    refused(Hyperparameters::default(), "no learning rate");
    Ok(())
}

#[test]
fn accumulated_gradients_stay_unreached() -> Result<()> {
    let params = [vector(&[3.0]), vector(&[1.0])];
    let first = accumulate(None, &grad(&params, |own| own[0].square())?, 0.5)?;
    let sum = accumulate(Some(&first), &grad(&params, |own| own[0].mul(4))?, 0.5)?;
    assert!(values(&sum) == [5.0, 0.0] && sum[1].is_unreached());
    Ok(())
}

#[test]
fn schedules_have_their_values() {
    let at = |schedule: fn(usize) -> f64, want: [f64; 4]| {
        assert!(all_close(&[0, 2, 3, 8].map(schedule), &want, 1e-12))
    };
    at(|step| warmup(step, 4), [0.25, 0.75, 1.0, 1.0]);
    at(|step| linear(step, 2..6, 0.2), [1.0, 1.0, 0.8, 0.2]);
    at(|step| cosine(step, 0..6, 0.0), [1.0, 0.75, 0.5, 0.0]);
    at(|step| staircase(step, 3, 0.5), [1.0, 1.0, 0.5, 0.25]);
    at(|step| inverse_sqrt(step, 4), [1.0, 1.0, 1.0, 2.0 / 3.0]);
}

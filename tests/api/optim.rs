//! The optimisers, against values from PyTorch 2.13.

mod hyperparameters;
mod idle;
mod ties;

use cranegrad::optim::{AdamW, AdamWOptions, Sgd, SgdOptions};
use cranegrad::{DType, ErrorKind, Result, Tensor, Tree, bf16, grad, jit, tree, value_and_grad};

use crate::support::{Classifier, assert_close, assert_fails, values, vector, wave};

/// Asserts where three steps on `Σ w³` lead, both compiled and deferred.
#[track_caller]
fn assert_descends<O: Tree>(
    new: impl Fn(&Tensor) -> Result<O>,
    step: impl Fn(&O, &Tensor, &Tensor, Tensor) -> Result<(Tensor, O)>,
    want: [f64; 3],
) -> Result<()> {
    let descend = |(w, optimiser, rate): (&Tensor, &O, &Tensor)| {
        step(optimiser, w, &grad(w, |w| w.pow(3)?.sum_all())?, rate.clone())
    };
    for (dtype, tolerance) in [(DType::F64, 1e-13), (DType::F32, 1e-6)] {
        let (program, w) = (jit(descend), vector(&[1.0, -2.0, 0.5]).to(dtype)?);
        let (mut compiled, mut deferred) = ((w.clone(), new(&w)?), (w.clone(), new(&w)?));
        for rate in [0.1, 0.05, 0.2] {
            compiled = program.call((&compiled.0, &compiled.1, rate))?;
            deferred = descend((&deferred.0, &deferred.1, &rate.into()))?;
        }
        assert_close(&compiled.0, &want, tolerance);
        assert_close(&deferred.0, &want, tolerance);
        assert_eq!(program.compiles(), 1);
    }
    Ok(())
}

#[test]
fn sgd_matches_pytorch() -> Result<()> {
    let plain = SgdOptions::default();
    let nesterov = plain.momentum(0.8).weight_decay(0.1).nesterov(true);
    for (options, want) in [
        (plain, [0.39099865, -18.1938176, 0.3029086197265625]),
        (plain.weight_decay(0.1), [0.375797659065, -17.73417271296, 0.29167603584]),
        (plain.momentum(0.9), [-0.40404335, -29.4513056, 0.0655528853515625]),
        (nesterov, [-0.21072753705660965, -104.99813633718809, 0.05458413239610564]),
    ] {
        assert_descends(|w| Sgd::new(w, options), Sgd::step, want)?;
    }
    Ok(())
}

#[test]
fn adamw_matches_pytorch() -> Result<()> {
    let plain = AdamWOptions::default();
    let tuned = plain.betas(0.5, 0.75).eps(0.1).weight_decay(0.3);
    for (options, want) in [
        (plain, [0.6515521166658179, -2.3433539675283206, 0.16348906130977048]),
        (tuned, [0.5849349437717476, -2.1344923180626973, 0.18313570916299043]),
        (plain.betas(0.0, 0.0).eps(0.0).weight_decay(0.0), [0.65, -2.35, 0.15]),
    ] {
        assert_descends(|w| AdamW::new(w, options), AdamW::step, want)?;
    }
    Ok(())
}

#[test]
fn a_training_step_compiles_once_and_converges() -> Result<()> {
    let (x, y) = Classifier::batch(12);
    let step = jit(|(model, optimiser, rate): (&Classifier, &AdamW, &Tensor)| {
        let (loss, grads) = value_and_grad(model, |model| model.loss(&x, &y))?;
        Ok((optimiser.step(model, &grads, rate)?, loss))
    });
    let mut model = Classifier::new();
    let (mut optimiser, mut loss) = (AdamW::new(&model, AdamWOptions::default())?, 0.into());
    for n in 0..100 {
        ((model, optimiser), loss) = step.call((&model, &optimiser, 0.1 * 0.99_f64.powi(n)))?;
    }
    assert_close(&loss, &[0.0], 0.01);
    assert_eq!(step.compiles(), 1);
    Ok(())
}

#[test]
fn frozen_and_integer_leaves_have_no_state_and_do_not_change() -> Result<()> {
    #[derive(Tree)]
    struct Model(Tensor, Tensor, #[tree(frozen)] Tensor, Tensor);
    let step = jit(|(model, optimiser): (&Model, &Sgd)| {
        optimiser.step(model, &grad(model, |m| m.0.mul(&m.1)?.mul(&m.2)?.mul(&m.3))?, 0.5)
    });
    let [a, b, c] = [1.0, 2.0, 3.0].map(|value| vector(&[value]));
    let mut model = Model(a, b.frozen(true), c, vector(&[4_i64]));
    let mut optimiser = Sgd::new(&model, SgdOptions::default().momentum(0.5).weight_decay(1.0))?;
    for want in [-11.5, -24.0] {
        (model, optimiser) = step.call((&model, &optimiser))?;
        assert_eq!(values(&model), [want, 2.0, 3.0, 4.0]);
    }
    assert!(model.1.is_frozen() && !model.0.is_frozen());
    assert_eq!((tree::leaves(&optimiser).len(), step.compiles()), (1, 1));
    Ok(())
}

#[test]
fn narrow_floats_have_f32_state() -> Result<()> {
    let w = vector(&[bf16::ONE]);
    let (w, optimiser) = AdamW::new(&w, AdamWOptions::default())?.step(&w, &w, 0.25)?;
    assert_eq!(w.to_vec::<bf16>()?, [bf16::from_f32(0.7475)]);
    let state = tree::leaves(&optimiser);
    assert_eq!((state[1].item::<f32>()?, state[2].item::<f32>()?), (0.1, 0.001));
    Ok(())
}

#[test]
fn leaves_must_match_the_state() -> Result<()> {
    let (w, frozen) = (wave(&[2]), wave(&[3]).frozen(true));
    let good = vec![w.clone(), frozen.clone()];
    let adamw = AdamW::new(&good, AdamWOptions::default())?;
    let sgd = Sgd::new(&good, SgdOptions::default())?;
    for (bad, kind, message) in [
        (vec![w.clone()], ErrorKind::Argument, "there are 1 LEAFs, but state for 2"),
        (vec![wave(&[1]), frozen.clone()], ErrorKind::Shape, "LEAF 0 must have the shape [2]"),
        (vec![w.to(DType::BF16)?, frozen.clone()], ErrorKind::DType, "LEAF 0 must be f32"),
    ] {
        for (params, grads, leaf) in [(&bad, &good, "parameter"), (&good, &bad, "gradient")] {
            let message = message.replace("LEAF", leaf);
            assert_fails(adamw.step(params, grads, 0.1), kind, &format!("AdamW::step: {message}"));
            assert_fails(sgd.step(params, grads, 0.1), kind, &format!("Sgd::step: {message}"));
        }
    }
    let stale = vec![w.frozen(true), frozen];
    assert_fails(adamw.step(&good, &stale, 0.1), ErrorKind::Argument, "gradient 0 is frozen");
    let (first, second) = ([Some(wave(&[2])), None], [None, Some(wave(&[2]))]);
    let sgd = Sgd::new(&first, SgdOptions::default())?;
    assert_fails(sgd.step(&first, &second, 0.1), ErrorKind::Argument, "structure");
    Ok(())
}

#[test]
fn hyperparameters_must_be_legal() -> Result<()> {
    let (w, sgd, adamw) = (wave(&[2]), SgdOptions::default(), AdamWOptions::default());
    for (options, message) in [
        (sgd.momentum(-0.1), "Sgd::new: momentum"),
        (sgd.weight_decay(f64::NAN), "Sgd::new: weight_decay"),
        (sgd.nesterov(true), "Sgd::new: nesterov"),
    ] {
        assert_fails(Sgd::new(&w, options), ErrorKind::Argument, message);
    }
    for (options, message) in [
        (adamw.betas(1.0, 0.9), "AdamW::new: betas"),
        (adamw.betas(0.9, f64::NAN), "AdamW::new: betas"),
        (adamw.eps(-1.0), "AdamW::new: eps"),
        (adamw.weight_decay(f64::INFINITY), "AdamW::new: weight_decay"),
    ] {
        assert_fails(AdamW::new(&w, options), ErrorKind::Argument, message);
    }
    let optimiser = Sgd::new(&w, sgd)?;
    for (rate, kind) in [
        (Tensor::from(-0.1), ErrorKind::Argument),
        (w.clone(), ErrorKind::Shape),
        (true.into(), ErrorKind::DType),
    ] {
        assert_fails(optimiser.step(&w, &w, rate), kind, "Sgd::step: the learning rate");
    }
    Ok(())
}

#[test]
fn parameters_of_one_shape_share_their_machine_code() -> Result<()> {
    let step = jit(|(params, adamw): (&Vec<Tensor>, &AdamW)| adamw.step(params, params, 0.1));
    let params: Vec<_> = (0..24).flat_map(|_| [wave(&[128, 128]), wave(&[128])]).collect();
    let report = step.inspect((&params, &AdamW::new(&params, AdamWOptions::default())?))?;
    assert!(report.kernels.len() <= 50 && report.compiled_kernels <= 10, "{report}");
    Ok(())
}

//! Parameters that share elements.

use cranegrad::optim::{AdamW, AdamWOptions, Sgd, SgdOptions};
use cranegrad::{ErrorKind, Result, Tensor, Tree, grad, jit};

use crate::support::{assert_fails, values, vector, wave};

#[derive(Tree)]
struct Tied {
    embed: Tensor,
    head: Tensor,
}

const REFUSAL: &str = "`params.embed` and `params.head` are the same tensor, or overlapping views \
    of one: to tie them, hold it once and use it twice; to train them apart, give one `copied()`";

fn descend((model, sgd): (&Tied, &Sgd)) -> Result<(Tied, Sgd)> {
    let grads = grad(model, |model| model.embed.mul(2)?.add(model.head.mul(3)?)?.sum_all())?;
    sgd.step(model, &grads, 0.5)
}

#[test]
fn one_tensor_in_two_leaves_is_refused_but_has_partial_derivatives() -> Result<()> {
    let w = vector(&[1.0]);
    let apart = Tied { embed: w.copied()?, head: w.clone() };
    let tied = Tied { embed: w.clone(), head: w.clone() };
    assert_fails(Sgd::new(&tied, SgdOptions::default()), ErrorKind::Alias, REFUSAL);
    assert_fails(AdamW::new(&tied, AdamWOptions::default()), ErrorKind::Alias, REFUSAL);

    let sgd = Sgd::new(&apart, SgdOptions::default())?;
    let adamw = AdamW::new(&apart, AdamWOptions::default())?;
    assert_fails(descend((&tied, &sgd)), ErrorKind::Alias, REFUSAL);
    assert_fails(adamw.step(&tied, &apart, 0.1), ErrorKind::Alias, REFUSAL);
    assert_eq!(values(&descend((&apart, &sgd))?.0), [0.0, -0.5]);
    let half_frozen = Tied { embed: w.frozen(true), head: w };
    assert_eq!(values(&descend((&half_frozen, &sgd))?.0), [1.0, -0.5]);
    assert_eq!(values(&grad(&tied, |tied| tied.embed.mul(2)?.add(tied.head.mul(3)?))?), [2.0, 3.0]);
    Ok(())
}

#[test]
fn views_are_refused_exactly_if_they_share_an_element() -> Result<()> {
    let views = |x: &Tensor| -> Result<Vec<Tensor>> {
        let flat = x.flatten(0, 1)?;
        Ok(vec![
            x.transpose(0, 1)?,
            x.narrow(0, 0, 2)?,
            x.narrow(0, 2, 2)?.transpose(0, 1)?,
            x.narrow(1, 0, 3)?,
            x.narrow(1, 3, 3)?.narrow(0, 1, 2)?,
            x.select(1, 5)?.detach()?,
            x.narrow(0, 1, 0)?,
            flat.reshape([12, 2])?.select(1, 0)?,
            flat.reshape([6, 4])?.select(1, 1)?,
            flat.narrow(0, 11, 2)?,
            flat.select(0, 23)?.expand([3])?,
        ])
    };
    let (leaves, positions) =
        (views(&wave(&[4, 6]))?, views(&Tensor::arange(24)?.reshape([4, 6])?)?);
    let positions: Vec<_> = positions.iter().map(values).collect();
    for (first, own) in leaves.iter().zip(&positions) {
        for (second, other) in leaves.iter().zip(&positions) {
            let made = Sgd::new(&[first.clone(), second.clone()], SgdOptions::default());
            assert_eq!(
                made.is_err(),
                own.iter().any(|at| other.contains(at)),
                "{own:?}, {other:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_compiled_step_refuses_a_tie_even_when_it_is_warm() -> Result<()> {
    let w = wave(&[2, 2]);
    let apart = Tied { embed: w.copied()?, head: w.clone() };
    let (step, sgd) = (jit(descend), Sgd::new(&apart, SgdOptions::default())?);
    assert!(step.call((&apart, &sgd)).is_ok());
    for head in [w.clone(), w.transpose(0, 1)?] {
        assert_fails(
            step.call((&Tied { embed: w.clone(), head }, &sgd)),
            ErrorKind::Alias,
            REFUSAL,
        );
    }
    let make = jit(|model: &Tied| AdamW::new(model, AdamWOptions::default()));
    assert_fails(make.call(&Tied { embed: w.clone(), head: w }), ErrorKind::Alias, REFUSAL);
    Ok(())
}

#[test]
fn a_compiled_step_tells_disjoint_slices_from_overlapping_ones() -> Result<()> {
    let flat = vector(&[1.0, 2.0, 3.0, 4.0]);
    let slices = |start| Ok(Tied { embed: flat.narrow(0, 0, 2)?, head: flat.narrow(0, start, 2)? });
    let (disjoint, overlapping): (Result<_>, Result<_>) = (slices(2), slices(1));
    let disjoint = disjoint?;
    let (step, sgd) = (jit(descend), Sgd::new(&disjoint, SgdOptions::default())?);
    assert_eq!(values(&step.call((&disjoint, &sgd))?.0), [0.0, 1.0, 1.5, 2.5]);
    assert_fails(step.call((&overlapping?, &sgd)), ErrorKind::Alias, REFUSAL);
    Ok(())
}

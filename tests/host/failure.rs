//! A step that fails half way leaves the caller's state as it was.

use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::sparse::{BagOptions, Optimizer, table_batched_embedding_bag};
use cranegrad::{Backend, DType, ErrorKind, Generator, Result, Tensor, Tree};
use cranegrad::{grad, jit, tree};

use crate::bits;
use crate::support::{assert_fails, vector, wave};

/// Everything here is written in place, in one way or another.
#[derive(Tree)]
struct State {
    /// A table that its backward updates, and a dense weight.
    params: [Tensor; 2],
    adagrad: Tensor,
    adam: AdamW,
    history: Tensor,
    random: Generator,
}

impl State {
    fn new() -> Result<State> {
        let params = [wave(&[6, 4]), wave(&[3, 4])];
        let adam = AdamW::new(&params[1], AdamWOptions::default())?;
        let (adagrad, history) = (Tensor::zeros([6], DType::F32)?, wave(&[4, 3]));
        Ok(State { params, adagrad, adam, history, random: Generator::new(5)? })
    }
}

/// The three lists of indices are used first, in the middle and last.
fn step((state, [tokens, labels, probes]): (&State, &[Tensor; 3])) -> Result<Tensor> {
    let State { params, adagrad, adam, history, random } = state;
    history.select(0, 0)?.add_(1)?;
    let [_, gradient] = grad(params, |[table, weight]| {
        let fused = BagOptions::default().optimizer(Optimizer::RowwiseAdagrad).learning_rate(0.1);
        let (tables, offsets) = ([table.clone()], Tensor::arange(3)?);
        let pooled =
            table_batched_embedding_bag(&tables, tokens, &offsets, fused.state([adagrad]))?;
        pooled.dropout(0.25, random)?.linear(weight, None)?.cross_entropy(labels)
    })?;
    let (old, new) = ((params[1].clone(), adam.clone()), adam.step(&params[1], &gradient, 0.1)?);
    for (old, new) in tree::leaves(&old).iter().zip(tree::leaves(&new)) {
        old.copy_(new)?;
    }
    history.select(1, 2)?.mul_(params[1].sum(&[0], false)?)?;
    Tensor::cat_flat([&params[0], &params[1], history])?.index_select(0, probes)
}

#[test]
fn an_index_out_of_range_is_named_and_spares_parameters_and_optimiser_state() -> Result<()> {
    let good = [vector(&[5_i64, 1]), vector(&[2_i64, 0]), vector(&[0_i64, 47])];
    let faults = [
        (6, "table_batched_embedding_bag", "index 6 is out of range"),
        (-7, "cross_entropy", "index -7 is out of range for size 3"),
        (48, "index_select", "index 48 is out of range for size 48"),
    ];
    for backend in [Backend::Compiled, Backend::Checked, Backend::Interpreter] {
        let (step, state, twin) = (jit(step).backend(backend), State::new()?, State::new()?);
        for (list, (index, op, cause)) in faults.into_iter().enumerate() {
            // Reading `state` would share its buffers, so only the twin is read beforehand.
            step.call((&state, &good))?;
            let before = bits(&twin);
            step.call((&twin, &good))?;
            assert_ne!(bits(&twin), before);

            let mut bad = good.clone();
            bad[list] = vector(&[0_i64, index]);
            let outcome = step.call((&state, &bad));
            assert_eq!(outcome.as_ref().unwrap_err().op(), Some(op));
            assert_fails(outcome, ErrorKind::Index, cause);
            assert_eq!(bits(&state), bits(&twin), "{op} on {backend:?}");
        }
        assert_eq!(step.compiles(), 1);
    }
    Ok(())
}

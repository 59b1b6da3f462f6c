//! The compiled step.

use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::{Result, Tensor, Tree, jit, value_and_grad};

use crate::config::Config;
use crate::model::Gpt2;
use crate::weights::Weights;

/// What a step changes.
#[derive(Tree)]
pub struct State {
    pub weights: Weights,
    pub optimiser: AdamW,
}

impl State {
    pub fn new(weights: Weights) -> Result<State> {
        Ok(State { optimiser: AdamW::new(&weights, AdamWOptions::default())?, weights })
    }
}

/// A function of the state, rows of tokens and a learning rate. It updates the state in place, and
/// gives the loss from before that. Forward, backward and the update are one program.
pub fn compile(config: Config) -> impl Fn(&State, &Tensor, f64) -> Result<f32> {
    let step = jit(move |(state, rows, rate): (&State, &Tensor, &Tensor)| {
        let (loss, grads) =
            value_and_grad(&state.weights, |weights| Gpt2 { config: &config, weights }.loss(rows))?;
        state.optimiser.step_(&state.weights, &grads, rate)?;
        Ok(loss)
    });
    move |state, rows, rate| step.call((state, rows, rate))?.item()
}

//! A small network that learns a function from random samples, on one rank or on several.

use std::ops::Range;

use cranegrad::nn::Linear;
use cranegrad::optim::{Sgd, SgdOptions};
use cranegrad::{DType, Generator, Result, Tensor, Tree, jit, value_and_grad};
use data_parallel::sum_over_ranks;

/// The rows of a whole batch.
pub const ROWS: usize = 64;
const INPUTS: usize = 4;
const HIDDEN: usize = 32;
const STEPS: usize = 200;
const RATE: f64 = 0.05;
const SEED: u64 = 1;

#[derive(Tree)]
struct Mlp {
    hidden: Linear,
    output: Linear,
}

impl Mlp {
    fn new(random: &Generator) -> Result<Mlp> {
        let linear = |inputs, outputs| Linear::new(inputs, outputs, DType::F32, random);
        Ok(Mlp { hidden: linear(INPUTS, HIDDEN)?, output: linear(HIDDEN, 1)? })
    }

    /// What the rows `x` add to the mean squared error of the whole batch. These shares add up to
    /// that loss, and so do their gradients, even if the ranks have unequal numbers of rows.
    fn share_of_loss(&self, x: &Tensor) -> Result<Tensor> {
        let target = x.sin()?.sum(&[1], true)?;
        let prediction = self.output.forward(&self.hidden.forward(x)?.tanh()?)?;
        prediction.sub(target)?.square()?.sum_all()?.div(ROWS as f64)
    }
}

/// The loss at each step, in a process that takes these `rows` of each batch. Unless they are all of
/// them, the other ranks must take the rest.
pub fn losses(rows: Range<usize>) -> Result<Vec<f32>> {
    let is_shared = rows.len() < ROWS;
    // Forward, backward, the all-reduce and the update are one program.
    let train_step = jit(|(model, optimiser, x): (&Mlp, &Sgd, &Tensor)| {
        let own = value_and_grad(model, |model| model.share_of_loss(x))?;
        let (loss, grads) = if is_shared { sum_over_ranks(&own)? } else { own };
        Ok((loss, optimiser.step(model, &grads, RATE)?))
    });

    // With one seed, all ranks have the same weights and draw the same batches.
    let random = Generator::new(SEED)?;
    let mut model = Mlp::new(&random)?;
    // Unlike Adam, SGD shows a gradient of the wrong scale.
    let mut optimiser = Sgd::new(&model, SgdOptions::default().momentum(0.9))?;
    let mut losses = Vec::new();
    for _ in 0..STEPS {
        let x = random.normal([ROWS, INPUTS], DType::F32)?.narrow(0, rows.start, rows.len())?;
        let loss: Tensor;
        (loss, (model, optimiser)) = train_step.call((&model, &optimiser, &x))?;
        losses.push(loss.item()?);
    }
    Ok(losses)
}

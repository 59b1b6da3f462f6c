//! Ratings from bags of features. Backward updates the tables by row-wise Adagrad.

use cranegrad::sparse::{BagOptions, Optimizer, table_batched_embedding_bag};
use cranegrad::{DType, Generator, Result, Tensor, jit, value_and_grad};

const ROWS: usize = 50;
const BATCH: usize = 128;
const BAG: usize = 3;

pub fn train() -> Result<Vec<f32>> {
    let random = Generator::new(0)?;
    let pair = |make: &dyn Fn() -> Result<Tensor>| -> Result<_> { Ok([make()?, make()?]) };
    let table = || random.normal([ROWS, 4], DType::F32);
    let (truth, tables) = (pair(&table)?, pair(&table)?);
    let state = pair(&|| Tensor::zeros([ROWS], DType::F32))?;

    let step = jit(|(tables, state, rate): (&[Tensor; 2], &[Tensor; 2], &Tensor)| {
        let indices =
            random.uniform([2 * BATCH * BAG], DType::F32)?.mul(ROWS as f64)?.to(DType::I64)?;
        let offsets = Tensor::arange(2 * BATCH + 1)?.mul(BAG as i64)?;
        let rating = |tables: &[Tensor; 2], options| {
            let pooled =
                table_batched_embedding_bag(tables, &indices, &offsets, options)?.chunk(2, 1)?;
            pooled[0].mul(&pooled[1])?.sum(&[1], false)
        };
        let target = rating(&truth, BagOptions::default())?;
        let fused = BagOptions::default()
            .optimizer(Optimizer::RowwiseAdagrad)
            .learning_rate(rate)
            .state(state);
        Ok(value_and_grad(tables, |tables| rating(tables, fused)?.mse_loss(&target))?.0)
    });
    // The learning rate warms up.
    (1..=200).map(|n| step.call((&tables, &state, f64::from(n.min(10)) / 20.0))?.item()).collect()
}

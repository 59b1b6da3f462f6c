//! Ratings from the embeddings of users and items.

use cranegrad::sparse::group_index_select_dim0;
use cranegrad::{DType, Generator, Result, Tensor, jit, value_and_grad};

pub fn train() -> Result<Vec<f32>> {
    let random = Generator::new(0)?;
    let table = || random.normal([20, 4], DType::F32);
    let (truth, mut tables) = (vec![table()?, table()?], vec![table()?, table()?]);
    let step = jit(|tables: &Vec<Tensor>| {
        let pick = || random.uniform([256], DType::F32)?.mul(20)?.to(DType::I64);
        let indices = [pick()?, pick()?];
        let rating = |tables: &[Tensor]| {
            let rows = group_index_select_dim0(tables, &indices)?;
            rows[0].mul(&rows[1])?.sum(&[1], false)
        };
        let (loss, grads) = value_and_grad(tables, |t| rating(t)?.mse_loss(&rating(&truth)?))?;
        let stepped = tables.iter().zip(grads).map(|(table, grad)| table.sub(grad));
        Ok((loss, stepped.collect::<Result<Vec<_>>>()?))
    });
    let mut losses = Vec::new();
    for _ in 0..200 {
        let loss;
        (loss, tables) = step.call(&tables)?;
        losses.push(loss.item()?);
    }
    Ok(losses)
}

//! Selections and embedding bags, beside PyTorch.

use cranegrad::sparse::group_index_select_dim0;
use cranegrad::{DType, Generator, Result, Tensor, jit, vjp};

use crate::race::{Outcome, Row, pytorch, race, timed};

fn indices(random: &Generator, count: usize, rows: usize) -> Result<Tensor> {
    random.uniform([count], DType::F64)?.mul(rows as f64)?.to(DType::I64)
}

pub fn group_select() -> Outcome {
    let sizes @ [members, rows, width, picks] = [32, 2000, 128, 1000];
    let random = Generator::new(0)?;
    let each = |make: &dyn Fn() -> Result<Tensor>| (0..members).map(|_| make()).collect();
    let tables: Result<Vec<_>> = each(&|| random.normal([rows, width], DType::F32));
    let lists = each(&|| indices(&random, picks, rows))?;
    let (tables, grads) = (tables?, each(&|| random.normal([picks, width], DType::F32))?);

    let step = jit(|(tables, lists, grads): (&Vec<Tensor>, &Vec<Tensor>, &Vec<Tensor>)| {
        let (picked, pullback) = vjp(tables, |tables| group_index_select_dim0(tables, lists))?;
        Ok((picked, pullback.call(grads)?))
    });
    Ok(Row {
        case: format!("{picks} rows of each of {members} members of {rows} by {width}"),
        baseline: "a PyTorch loop",
        times: race(timed(|| step.call((&tables, &lists, &grads))), pytorch("group", &sizes)?)?,
    })
}

//! Selections and embedding bags, beside PyTorch.

use cranegrad::sparse::{
    BagOptions, Optimizer, group_index_select_dim0, table_batched_embedding_bag,
};
use cranegrad::{DType, Generator, Result, Tensor, backward, counters, eval, jit, tree, vjp};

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

const TABLES: usize = 8;
const WIDTH: usize = 64;
const BATCH: usize = 2048;
const BAG: usize = 20;

/// The tables, the indices, the offsets and the gradient of the pooled bags.
type Bags = (Vec<Tensor>, Tensor, Tensor, Tensor);

fn bags(rows: usize) -> Result<Bags> {
    let random = Generator::new(0)?;
    let bags = (
        (0..TABLES).map(|_| random.normal([rows, WIDTH], DType::F32)).collect::<Result<_>>()?,
        indices(&random, TABLES * BATCH * BAG, rows)?,
        Tensor::arange(TABLES * BATCH + 1)?.mul(BAG as i64)?,
        random.normal([BATCH, TABLES * WIDTH], DType::F32)?,
    );
    eval(&bags).map(|()| bags)
}

fn pooled(tables: &[Tensor], (_, indices, offsets, _): &Bags) -> Result<Tensor> {
    let options = BagOptions::default().optimizer(Optimizer::Sgd).learning_rate(0.01);
    table_batched_embedding_bag(tables, indices, offsets, options)
}

fn beside_embedding_bag(way: &str, rows: usize, step: impl Fn() -> Result<Tensor>) -> Outcome {
    step()?;
    let before = counters().allocated_bytes;
    step()?;
    let megabytes = (counters().allocated_bytes - before) / 1_000_000;
    Ok(Row {
        case: format!(
            "{TABLES} tables of {rows} by {WIDTH}, batch {BATCH}, bags of {BAG}, {way}; allocates {megabytes} MB"
        ),
        baseline: "PyTorch's `EmbeddingBag(sparse=True)` and `SGD`",
        times: race(timed(step), pytorch("bags", &[TABLES, rows, WIDTH, BATCH, BAG])?)?,
    })
}

fn compiled(rows: usize) -> Outcome {
    let step = jit(|bags: &Bags| {
        let (output, pullback) = vjp(&bags.0, |tables| pooled(tables, bags))?;
        pullback.call(&bags.3).map(|_| output)
    });
    let bags = bags(rows)?;
    beside_embedding_bag("in `jit`", rows, || step.call(&bags))
}

pub fn bags_in_jit() -> Outcome {
    compiled(1_000_000)
}

pub fn bags_of_small_tables() -> Outcome {
    compiled(250_000)
}

pub fn bags_by_tape() -> Outcome {
    let rows = 1_000_000;
    let mut bags = bags(rows)?;
    bags.0 = tree::map(&bags.0, Tensor::with_grad)?;
    beside_embedding_bag("by tape", rows, || {
        let output = pooled(&bags.0, &bags)?;
        eval(&output)?;
        backward(&output, &bags.3).map(|()| output)
    })
}

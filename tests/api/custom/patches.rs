//! Outputs that are an input with some rows changed.

use cranegrad::custom::{Context, CustomOp, Opaque, Registry};
use cranegrad::{Backend, DType, ErrorKind, Result, Tensor, counters, eval, jit, vmap};

use crate::support::{assert_fails, values, vector};

/// Of a table, rows and values, gives the table with those.
struct Put;

impl CustomOp for Put {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Opaque::default().pure().output_patching(inputs, 0).map(Some)
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(inputs[1..].to_vec())
    }

    fn backward(&self, _: &Context, _: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![None; 3])
    }
}

fn put(table: &Tensor, row: i64, value: f64) -> Result<Tensor> {
    Ok(Put.call([table, &vector(&[row]), &vector(&[value])])?.remove(0))
}

#[test]
fn the_input_keeps_its_values() -> Result<()> {
    let all = |x: &Tensor| {
        let first = put(x, 0, 7.0)?;
        Ok((put(&first, 2, 8.0)?, put(x, 1, 9.0)?, first.add(x)?, put(&x.flip(&[0])?, 0, 0.0)?))
    };
    let want = [7, 2, 8, 1, 9, 3, 8, 4, 6, 0, 2, 1, 1, 2, 3].map(f64::from);
    let x = vector(&[1.0, 2.0, 3.0]);
    assert_eq!(values(&(all(&x)?, x.clone())), want);
    for backend in [Backend::Compiled, Backend::Interpreter] {
        assert_eq!(values(&(jit(all).backend(backend).call(&x)?, x.clone())), want);
        let text = jit(|x: &[Tensor; 3]| Put.call(x))
            .inspect(&[x.clone(), vector(&[0_i64]), vector(&[0.0])])?
            .passes[0]
            .ir
            .clone();
        let inputs = [x.clone(), vector(&[1_i64]), vector(&[5.0])];
        let replayed = Registry::default().with("Put", |_| Ok(Put)).run(&text, &inputs, backend)?;
        assert_eq!(values(&replayed), [1.0, 5.0, 3.0]);
    }
    let batched = vmap(&x.unsqueeze(1)?.repeat([1, 2])?, |x| put(x, 1, 0.0))?;
    assert_eq!(values(&batched), [1.0, 0.0, 2.0, 0.0, 3.0, 0.0]);
    Ok(())
}

#[test]
fn writing_a_patch_back_copies_nothing_and_a_failure_undoes_it() -> Result<()> {
    const ROWS: usize = 100_000;
    let step = |(table, index): (&Tensor, &Tensor)| {
        table.copy_(put(&put(table, 1, 7.0)?, 2, 8.0)?)?;
        table.index_select(0, index)
    };
    let (compiled, table) = (jit(step), Tensor::zeros([ROWS], DType::F64)?);
    eval(&table)?;
    let before = counters().allocated_bytes;
    assert_fails(compiled.call((&table, &vector(&[-1_i64]))), ErrorKind::Index, "index -1");
    assert_eq!(table.as_slice::<f64>()?[..4], [0.0; 4]);
    assert_eq!(values(&compiled.call((&table, &vector(&[2_i64])))?), [8.0]);
    assert_eq!(values(&step((&table, &vector(&[1_i64])))?), [7.0]);
    assert!(counters().allocated_bytes - before < ROWS as u64);
    Ok(())
}

#[test]
fn old_values_outlive_any_number_of_patches() -> Result<()> {
    let mut versions = vec![Tensor::zeros([1 << 20], DType::F64)?];
    for step in 1..=10_000 {
        versions.push(put(&versions[versions.len() - 1], step % 3, step as f64)?);
    }
    let start = |version: &Tensor| version.as_slice::<f64>().map(|all| all[..3].to_vec());
    assert_eq!(start(&versions[9990])?, [9990.0, 9988.0, 9989.0]);
    assert_eq!(start(&versions[10_000])?, [9999.0, 10_000.0, 9998.0]);
    // The oldest goes last, and takes the whole chain with it.
    versions.truncate(1);
    assert_eq!(start(&versions[0])?, [0.0; 3]);
    Ok(())
}

/// Without that copy, the old version would keep the rows of every later patch alive.
#[test]
fn an_old_version_that_is_held_costs_one_copy() -> Result<()> {
    const BYTES: u64 = 1 << 16;
    for is_held in [false, true] {
        let mut table = vector(&[0.0; BYTES as usize / 8]);
        let (first, before) = (is_held.then(|| table.clone()), counters().allocated_bytes);
        for step in 0..1000 {
            table = put(&table, step, 1.0)?;
        }
        assert_eq!((counters().allocated_bytes - before) / BYTES, u64::from(is_held));
        assert!(first.is_none_or(|first| values(&first).iter().all(|&x| x == 0.0)));
    }
    Ok(())
}

#[test]
fn a_patch_is_checked() {
    let x = vector(&[1.0, 2.0, 3.0]);
    let apply = |rows: Tensor, new: Tensor| Put.call([x.clone(), rows, new]);
    for rows in [[1_i64, 1], [2, 0], [-1, 0], [0, 3]] {
        assert_fails(apply(vector(&rows), vector(&[0.0; 2])), ErrorKind::Index, "must increase");
    }
    assert_fails(apply(vector(&[0_i32]), vector(&[0.0])), ErrorKind::Argument, "vector of i64");
    assert_fails(apply(vector(&[0_i64]), vector(&[0.0_f32])), ErrorKind::DType, "cannot patch");
    assert_fails(apply(vector(&[0_i64]), vector(&[0.0; 2])), ErrorKind::Shape, "Put(");
    assert_eq!(values(&x), [1.0, 2.0, 3.0]);
}

//! `jit` calls whose written arguments share storage: right, and traced only at first.

use std::cell::Cell;

use cranegrad::{Result, Tensor, jit, take_recompiles};

use crate::support::{values, vector};

#[test]
fn one_tensor_passed_twice_is_compiled() -> Result<()> {
    let traces = Cell::new(0);
    let function = jit(|(a, b): (&Tensor, &Tensor)| {
        traces.set(traces.get() + 1);
        Ok((a.add_(1)?, b.mul(10)?))
    });
    let x = vector(&[0.0]);
    for step in 1..=10 {
        let (written, read) = function.call((&x, &x))?;
        assert_eq!(values(&read), [10.0 * f64::from(step)]);
        written.mul_(1)?;
    }
    assert_eq!((values(&x), traces.get(), function.compiles()), (vec![10.0], 2, 1));
    assert_eq!(values(&function.call((&x, &vector(&[1.0])))?), [11.0, 10.0]);
    Ok(())
}

#[test]
fn slices_that_move_and_overlap_share_a_program() -> Result<()> {
    let step = |(to, from): (&Tensor, &Tensor)| to.add_(from.sum_all()?).and(from.sum_all());
    let (compiled, [x, plain]) = (jit(step), [0, 1].map(|_| vector(&[1.0; 12])));
    for at in 2..11 {
        let [got, want] = [&x, &plain].map(|x| (x.select(0, at), x.narrow(0, 0, at + at % 2)));
        let got = compiled.call((&got.0?, &got.1?))?;
        assert_eq!(values(&got), values(&step((&want.0?, &want.1?))?));
    }
    assert_eq!((values(&x), compiled.compiles()), (values(&plain), 1));
    Ok(())
}

#[test]
fn an_argument_may_be_a_view_of_a_capture() -> Result<()> {
    let (x, traces) = (vector(&[1.0, 2.0]), Cell::new(0));
    let function = jit(|part: &Tensor| {
        traces.set(traces.get() + 1);
        part.mul_(2).and(x.sum_all())
    });
    let sums = [0, 1, 0, 1].map(|at| values(&function.call(&x.narrow(0, at, 1).unwrap()).unwrap()));
    assert_eq!((sums.concat(), traces.get()), (vec![4.0, 6.0, 8.0, 12.0], 2));
    Ok(())
}

#[test]
fn a_part_of_an_expanded_argument_is_written_by_one_program() -> Result<()> {
    let (x, traces) = (vector(&[1.0, 2.0]), Cell::new(0));
    let function = jit(|rows: &Tensor| {
        traces.set(traces.get() + 1);
        rows.select(0, 0)?.add_(1).and(rows.sum_all())
    });
    for step in 1..=5 {
        assert_eq!(values(&function.call(&x.expand([3, 2])?)?), [9.0 + 6.0 * f64::from(step)]);
    }
    assert_eq!((traces.get(), function.compiles()), (2, 1));
    Ok(())
}

#[test]
fn another_way_to_share_is_explained() -> Result<()> {
    let function = jit(|(a, b): (&Tensor, &Tensor)| a.add_(b).map(drop));
    let x = vector(&[1.0, 2.0]);
    function.call((&x, &x))?;
    take_recompiles();
    function.call((&x, &x.narrow(0, 0, 2)?.unsqueeze(0)?.squeeze(0)?))?;
    assert!(take_recompiles().iter().any(|why| why.contains("`args.sharing` changed")));
    assert_eq!(values(&x), [4.0, 8.0]);
    Ok(())
}

//! Long chains and large tensors. `benches/scale.rs` has the times.

use cranegrad::{DType, Result, Tensor, jit};

use crate::chains::{CHAINS, WAYS, assert_settled};
use crate::support::{assert_every_way, values, vector};
use crate::{STACK, on_a_thread};

fn run_chains(ops: usize, stack: usize) {
    for (name, link) in CHAINS {
        for (how, way) in WAYS {
            eprintln!("{name}, {how}");
            assert_settled(link, &on_a_thread(stack, move || way(link, ops)).unwrap());
        }
    }
}

#[test]
fn chains_take_no_stack_for_their_length() {
    run_chains(1_200, 192 << 10);
}

#[test]
#[ignore = "takes minutes unless optimised"]
fn chains_of_100_000_ops_fit_in_a_megabyte_of_stack() {
    run_chains(100_000, STACK);
}

#[test]
fn a_long_tape_and_a_long_chain_of_views_drop_in_little_stack() -> Result<()> {
    on_a_thread(128 << 10, || {
        let leaf = vector(&[1.0, 2.0]).with_grad()?;
        let viewed = (0..10_000).try_fold(leaf, |x, _| x.narrow(0, 0, 2))?;
        assert!((0..10_000).try_fold(viewed, |x, _| x.neg())?.requires_grad());
        Ok(())
    })
}

#[test]
fn the_stacked_outputs_of_a_long_loop_are_complete_before_any_is_read() {
    const STEPS: usize = 150;
    let sum_of_squares = |x: &[Tensor]| {
        let mut sums = vec![x[0].select(0, 0)?];
        for step in 1..STEPS {
            sums.push(sums[step - 1].add(x[0].select(0, step)?)?);
        }
        let squares = Tensor::stack(sums, 0)?.square()?;
        (1..STEPS).try_fold(squares.select(0, 0)?, |sum, step| sum.add(squares.select(0, step)?))
    };
    let counts = |from: usize| (from..=STEPS).map(|count| count as f64);
    let gradient = (1..=STEPS).map(|from| 2.0 * counts(from).sum::<f64>());
    let want: Vec<_> = [counts(1).map(|n| n * n).sum()].into_iter().chain(gradient).collect();
    assert_every_way(&sum_of_squares, &[vector(&[1.0; STEPS])], &want);
}

#[test]
fn positions_past_32_bits_are_computed_in_full() -> Result<()> {
    let pick = jit(|index: &Tensor| {
        let grid = Tensor::arange(1_i64 << 40)?.reshape([1 << 20, 1 << 20])?.transpose(0, 1)?;
        Ok((grid.i((-2.., -1))?.copied()?, grid.select(0, 3)?.index_select(0, index)?))
    });
    let (corner, picked) = pick.call(&vector(&[1_i64 << 19]))?;
    assert_eq!(corner.to_vec::<i64>()?, [(1 << 40) - 2, (1 << 40) - 1]);
    assert_eq!(picked.to_vec::<i64>()?, [(1 << 39) + 3]);
    Ok(())
}

#[test]
#[ignore = "takes 2 GB"]
fn a_tensor_of_more_than_2_to_the_31_elements_is_indexed_written_and_summed() -> Result<()> {
    const WIDTH: usize = 1 << 16;
    const ROWS: usize = (1 << 15) + 3;
    const LEN: usize = ROWS * WIDTH;
    let element = |position: usize| (position % 251) as u8;
    let sum_below =
        |end: usize| (end / 251 * (250 * 251 / 2) + (0..end % 251).sum::<usize>()) as i64;
    let x = Tensor::build([LEN], |bytes: &mut [u8]| {
        let period: Vec<_> = (0..251).map(element).collect();
        bytes.chunks_mut(251).for_each(|run| run.copy_from_slice(&period[..run.len()]));
        Ok(())
    })?;

    let positions = [0, (1 << 31) - 1, 1 << 31, (1 << 31) + 1, LEN - 1];
    let read = jit(|(x, index): (&Tensor, &Tensor)| {
        let ends = Tensor::cat([x.flip(&[0])?.i(..1)?, x.i(-1..)?], 0)?;
        Ok([x.index_select(0, index)?, ends, x.sum_all()?])
    });
    for x in [x.clone(), x.dynamic(0)?] {
        let [picked, ends, sum] = read.call((&x, &vector(&positions.map(|at| at as i64))))?;
        assert_eq!(picked.to_vec::<u8>()?, positions.map(element));
        assert_eq!(ends.to_vec::<u8>()?, [element(LEN - 1); 2]);
        assert_eq!(sum.item::<i64>()?, sum_below(LEN));
    }

    let rows = x.view([ROWS, WIDTH])?.sum(&[1], false)?.to_vec::<i64>()?;
    let row_sum = |row: usize| sum_below((row + 1) * WIDTH) - sum_below(row * WIDTH);
    assert!(rows.into_iter().eq((0..ROWS).map(row_sum)));
    let last_column = x.view([ROWS, WIDTH])?.sum(&[0], false)?.select(0, -1)?;
    let column = (1..=ROWS).map(|row| i64::from(element(row * WIDTH - 1)));
    assert_eq!(last_column.item::<i64>()?, column.sum::<i64>());

    jit(|x: &Tensor| x.select(0, -2)?.fill_(255).map(drop)).call(&x)?;
    let want = [element(LEN - 3), 255, element(LEN - 1)].map(f64::from);
    assert_eq!(values(&x.i(-3..)?.to(DType::I64)?), want);
    Ok(())
}

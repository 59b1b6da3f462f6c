//! Loops by tape in which a length or a count changes at each step. They soon stop compiling.

use cranegrad::{Result, Tensor, counters, grad, scan};

use crate::support::{assert_close, values, vector};

/// Runs `step` for each count from 2 to 60, and bounds the compiles of all and of the last half.
#[track_caller]
fn assert_settles(most: u64, step: impl Fn(usize) -> Result<()>) -> Result<()> {
    let start = counters();
    (2..30).try_for_each(&step)?;
    let middle = counters();
    (30..=60).try_for_each(&step)?;
    let (all, late) = ((counters() - start).compiles, (counters() - middle).compiles);
    assert!(all <= most && late <= 2, "{all} compiles, {late} of them late");
    Ok(())
}

fn ramp(len: usize) -> Vec<f64> {
    (0..len).map(|n| n as f64).collect()
}

#[test]
fn prod_over_a_changing_length() -> Result<()> {
    assert_settles(4, |len| {
        let x = vector(&vec![2.0; len]).with_grad()?;
        let product = x.prod(0, false)?;
        assert_eq!(values(&product), [2_f64.powi(len as i32)]);
        product.backward()?;
        assert_eq!(values(&x.grad()), vec![2_f64.powi(len as i32 - 1); len]);
        Ok(())
    })
}

#[test]
fn stack_of_a_changing_count_and_its_backward() -> Result<()> {
    assert_settles(20, |count| {
        let leaves = ramp(count).into_iter().map(|n| vector(&[n, -n]).with_grad());
        let leaves = leaves.collect::<Result<Vec<_>>>()?;
        let stacked = Tensor::stack(&leaves, 1)?;
        let negated = ramp(count).into_iter().map(|n| -n).collect();
        assert_eq!(values(&stacked), [ramp(count), negated].concat());
        stacked.square()?.sum_all()?.backward()?;
        for (leaf, n) in leaves.iter().zip(ramp(count)) {
            assert_eq!(values(&leaf.grad()), [2.0 * n, -2.0 * n]);
        }
        Ok(())
    })
}

#[test]
fn cat_of_pending_pieces_of_changing_lengths() -> Result<()> {
    assert_settles(16, |count| {
        let pieces: Vec<_> = (0..count).map(|n| ramp((n * n + count) % 5)).collect();
        let pending =
            pieces.iter().map(|piece| vector(piece).add(1)).collect::<Result<Vec<_>>>()?;
        let want: Vec<_> = pieces.concat().iter().map(|x| x + 1.0).collect();
        assert_eq!(values(&Tensor::cat(pending, 0)?), want);
        Ok(())
    })
}

#[test]
fn a_recurrence_over_the_rows_that_unbind_gives() -> Result<()> {
    assert_settles(16, |count| {
        let last = |xs: &Tensor| {
            xs.unbind(0)?.iter().try_fold(vector(&[0.0]), |state, x| state.mul(0.5)?.add(x))
        };
        let gradient = grad(&vector(&ramp(count)).unsqueeze(1)?, |xs| last(xs)?.sum_all())?;
        let want: Vec<_> = (0..count as i32).rev().map(|age| 0.5_f64.powi(age)).collect();
        assert_close(&gradient, &want, 0.0);
        Ok(())
    })
}

#[test]
fn a_count_that_stays_gets_a_fused_program() -> Result<()> {
    let kernels = |count: usize| -> Result<u64> {
        let before = counters();
        let chain = (0..count).try_fold(vector(&[0_i16; 4]), |x, _| x.sub(1))?;
        assert_eq!(chain.to_vec::<i16>()?, [-(count as i16); 4]);
        Ok((counters() - before).kernels)
    };
    let counts = [2, 3, 4, 9, 9, 9, 9, 9].map(kernels).map(Result::unwrap);
    assert_eq!(counts, [1, 1, 1, 9, 9, 9, 1, 1]);
    Ok(())
}

#[test]
fn a_scan_whose_batch_and_numbers_change() -> Result<()> {
    assert_settles(16, |batch| {
        let (xs, decay) = (vector(&vec![1.0; 3 * batch]).reshape([3, batch])?, 1.0 / batch as f64);
        let last = |xs: &Tensor| {
            let zeros = xs.select(0, 0)?.full_like(0)?;
            scan(&zeros, xs, |state, x| Ok((state.mul(decay)?.add(x)?, ())))?.0.sum_all()
        };
        let want = [decay * decay, decay, 1.0].map(|slope| vec![slope; batch]).concat();
        assert_close(&grad(&xs, last)?, &want, 1e-12);
        Ok(())
    })
}

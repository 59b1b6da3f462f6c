//! Indexing by positions and ranges.

#![allow(clippy::reversed_empty_ranges, reason = "a negative bound counts from the end")]

use cranegrad::{ErrorKind, Result, Tensor, jit};

use crate::support::{assert_every_way, assert_fails, matrix, values, vector};

#[test]
fn ranges_mean_what_they_do_in_python() -> Result<()> {
    let x = vector(&[0, 1, 2, 3, 4]);
    let cases: [(Tensor, &[i32]); 11] = [
        (x.i(..)?, &[0, 1, 2, 3, 4]),
        (x.i(-2)?, &[3]),
        (x.i(1..-1)?, &[1, 2, 3]),
        (x.i(-2..)?, &[3, 4]),
        (x.i(..2_usize)?, &[0, 1]),
        (x.i(1..=2)?, &[1, 2]),
        (x.i(..=-4)?, &[0, 1]),
        (x.i(3..=-1)?, &[3, 4]),
        (x.i(3..=usize::MAX)?, &[3, 4]),
        (x.i(-9..1)?, &[0]),
        (x.i(4..2)?, &[]),
    ];
    for (got, want) in cases {
        assert_eq!(got.to_vec::<i32>()?, want);
    }
    Ok(())
}

#[test]
fn a_position_drops_its_dim_and_the_result_is_a_view() -> Result<()> {
    let x = matrix();
    assert_eq!(x.i((.., 1))?.shape(), [2]);
    assert_eq!(x.i((.., 1..2))?.shape(), [2, 1]);
    assert_eq!(x.i((1, 2))?.rank(), 0);
    x.i((-1, 1..))?.fill_(0)?;
    assert_eq!(values(&x), [1.0, 2.0, 3.0, 4.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn gradients_reach_what_was_taken() {
    let want = [2.0, 3.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0];
    assert_every_way(&|x| x[0].i((0, 1..)), &[matrix()], &want);
}

#[test]
fn one_program_serves_every_dynamic_size() -> Result<()> {
    let parts = jit(|x: &Tensor| {
        let half = x.size(0)? / 2;
        Ok(vec![x.i(&half..)?, x.i(..=&half)?, x.i(&half)?, x.i(1..-1)?, x.i(-1)?])
    });
    for len in [4, 7, 10] {
        let all: Vec<_> = (0..len).map(|n| n as f64).collect();
        let half = len / 2;
        let want = [&all[half..], &all[..=half], &[all[half]], &all[1..len - 1], &all[len - 1..]];
        assert_eq!(values(&parts.call(&vector(&all).dynamic(0)?)?), want.concat());
    }
    assert_eq!(parts.compiles(), 1);
    Ok(())
}

#[test]
fn bad_indices_are_errors() {
    assert_fails(matrix().i((0, 3)), ErrorKind::Index, "i(f64[2, 3]): index 3 is out of range");
    assert_fails(matrix().i(-3), ErrorKind::Index, "index -3 is out of range for size 2");
    assert_fails(matrix().i((0, .., 0)), ErrorKind::Index, "3 indices for rank 2");
}

//! Sorting, and the integer operations that have no vector instruction.

use cranegrad::{Backend, ErrorKind, Result, Tensor, jit};

use crate::support::{assert_every_way, assert_fails, values, vector, wave};

#[test]
fn a_sort_is_stable_in_both_directions_with_nan_largest() -> Result<()> {
    let x = vector(&[2.0, f64::NAN, 0.0, -0.0, f64::NEG_INFINITY, 2.0, -1.0]);
    for backend in [Backend::Compiled, Backend::Interpreter] {
        let order = jit(|(x, down): (&Tensor, bool)| x.argsort(0, down)).backend(backend);
        assert_eq!(order.call((&x, false))?.to_vec::<i64>()?, [4, 6, 2, 3, 0, 5, 1]);
        assert_eq!(order.call((&x, true))?.to_vec::<i64>()?, [1, 0, 5, 2, 3, 6, 4]);
    }
    assert_fails(x.topk(8, 0, true), ErrorKind::Index, "topk(f64[7]): 8 of 7 cannot be taken");
    Ok(())
}

#[test]
fn the_largest_elements_get_the_gradient() {
    let function = |x: &[Tensor]| x[0].topk(2, 0, true)?.0.mul(vector(&[10.0, 1.0]));
    assert_every_way(&function, &[vector(&[3.0, 1.0, 4.0])], &[40.0, 3.0, 1.0, 0.0, 10.0]);
}

#[test]
fn columns_that_threads_share_are_each_sorted() -> Result<()> {
    let x = wave(&[300, 70]);
    let (sorted, columns) = (x.sort(0, false)?.0.transpose(0, 1)?, x.transpose(0, 1)?);
    let mut want = values(&columns);
    want.chunks_mut(300).for_each(|column| column.sort_by(f64::total_cmp));
    assert_eq!(values(&sorted), want);
    Ok(())
}

#[test]
fn integer_division_and_shifts_never_trap() -> Result<()> {
    let (x, y) = (vector(&[7, -7, 7, i64::MIN]), vector(&[2_i64, 2, -2, -1]));
    assert_eq!(x.floor_divide(&y)?.to_vec::<i64>()?, [3, -4, -4, i64::MIN]);
    let (x, counts) = (vector(&[-3_i8; 5]), vector(&[1_i8, 7, 8, 40, -1]));
    // As in PyTorch 2.13, a number wraps to the tensor's dtype before it is used as a count.
    for (count, left, right) in [(8, 0, 0), (-1, 0, 0), (256, 100, 100), (257, 200, 50)] {
        let byte = vector(&[100_u8]);
        assert_eq!(byte.bitwise_left_shift(count)?.item::<u8>()?, left);
        assert_eq!(byte.bitwise_right_shift(count)?.item::<u8>()?, right);
    }
    assert_eq!(x.bitwise_left_shift(&counts)?.to_vec::<i8>()?, [-6, -128, 0, 0, 0]);
    assert_eq!(x.bitwise_right_shift(&counts)?.to_vec::<i8>()?, [-2, -1, -1, -1, -1]);
    assert_eq!(values(&vector(&[1.0, -1.0]).floor_divide(0.1)?), [9.0, -10.0]);
    Ok(())
}

//! Tensors of different shapes, end to end in one dim.

use cranegrad::{ErrorKind, Result, Tensor, vmap};

use crate::support::{assert_close, assert_every_way, assert_fails, matrix, vector};

fn transposed(x: &Tensor) -> Result<Tensor> {
    x.permute_blocks([[2, 2], [0, 7], [2, 3]], &[1, 0])
}

fn ten() -> Tensor {
    vector(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0])
}

#[test]
fn cat_flat_takes_any_shapes_and_strides() -> Result<()> {
    let pieces =
        [matrix().transpose(0, 1)?, vector::<f64>(&[]), matrix().select(0, 1)?.select(0, 0)?];
    assert_close(&Tensor::cat_flat(pieces)?, &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0, 4.0], 0.0);
    Ok(())
}

#[test]
fn each_block_is_permuted_and_its_gradient_permuted_back() {
    let products = [0.0, 2.0, 2.0, 9.0, 16.0, 35.0, 30.0, 56.0, 48.0, 81.0];
    let gradient = [0.0, 2.0, 1.0, 3.0, 4.0, 6.0, 8.0, 5.0, 7.0, 9.0];
    assert_every_way(&|x| transposed(&x[0])?.mul(ten()), &[ten()], &[products, gradient].concat());
}

#[test]
fn a_write_through_permuted_blocks_reaches_their_base() {
    let function = |x: &[Tensor]| {
        let base = x[0].copied()?;
        transposed(&base)?.narrow(0, 2, 4)?.mul_(-1)?;
        Ok(base)
    };
    let written = [0.0, -1.0, 2.0, -3.0, -4.0, 5.0, 6.0, -7.0, 8.0, 9.0];
    assert_every_way(&function, &[ten()], &[written, written.map(f64::signum)].concat());
}

#[test]
fn leading_dims_are_a_batch() -> Result<()> {
    let rows = Tensor::stack([ten(), ten().neg()?], 0)?;
    let row = [0.0, 2.0, 1.0, 3.0, 4.0, 7.0, 5.0, 8.0, 6.0, 9.0];
    for result in [transposed(&rows)?, vmap(&rows, transposed)?] {
        assert_close(&result, &[row, row.map(|x| -x)].concat(), 0.0);
    }
    Ok(())
}

#[test]
fn the_blocks_must_fill_the_dim_and_fit_the_order() {
    let permuted = |shapes: &[&[i64]], dims| ten().permute_blocks(shapes.iter().copied(), dims);
    assert_fails(permuted(&[&[3, 3]], &[1, 0]), ErrorKind::Shape, "do not fill");
    assert_fails(permuted(&[&[3, 3], &[1]], &[1, 0]), ErrorKind::Shape, "no permutation");
    assert_fails(permuted(&[&[2, 5]], &[0, 0]), ErrorKind::Shape, "no permutation");
    assert_fails(permuted(&[&[-2, -5]], &[1, 0]), ErrorKind::Shape, "negative");
    assert_fails(permuted(&[], &[1, 0]), ErrorKind::Argument, "no blocks");
}

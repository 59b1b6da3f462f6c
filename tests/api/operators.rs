//! `+`, `-`, `*` and `/`.

use cranegrad::{DType, ErrorKind, Result};

use crate::support::{assert_every_way, assert_fails, matrix, values, vector};

#[test]
fn operands_keep_their_order_in_every_form() -> Result<()> {
    let (a, b) = (vector(&[8.0]), vector(&[2.0]));
    assert_eq!(values(&[(&a + &b)?, (&a - &b)?, (&a * &b)?, (&a / &b)?]), [10.0, 6.0, 16.0, 4.0]);
    let differences = [
        a.clone() - b.clone(),
        a.clone() - &b,
        &a - b.clone(),
        &a - 2,
        a.clone() - 2.0_f32,
        8 - &b,
        8.0 - b.clone(),
        a.abs() - &b,
        a.abs() - b.clone(),
        &a - b.abs(),
        a.clone() - b.abs(),
        -&b + &a,
        -b.clone() + &a,
    ];
    for difference in differences {
        assert_eq!(values(&difference?), [6.0]);
    }
    Ok(())
}

#[test]
fn a_number_on_the_left_adapts_to_the_tensor() -> Result<()> {
    let x = vector(&[1_i16, 2]);
    assert_eq!((2 * &x)?.dtype(), DType::I16);
    assert_eq!((0.5 * x.to(DType::BF16)?)?.dtype(), DType::BF16);
    assert_eq!((1 / &x)?.to_vec::<f32>()?, [1.0, 0.5]);
    Ok(())
}

#[test]
fn the_first_error_comes_out_of_an_expression() {
    let (a, b) = (matrix(), vector(&[1.0, 2.0]));
    assert_fails(&a * &b + &a, ErrorKind::Shape, "mul(f64[2, 3], f64[2])");
    assert_fails(&a + &a / &b, ErrorKind::Shape, "div(f64[2, 3], f64[2])");
}

#[test]
fn expressions_have_gradients() {
    assert_every_way(&|x| 2 * &x[0] * &x[0] - &x[0], &[vector(&[3.0])], &[15.0, 11.0]);
}

#[test]
fn the_methods_still_borrow() -> Result<()> {
    let x = vector(&[4.0]);
    let results = [x.add(&x)?, x.sub(1)?, x.mul(2)?, x.div(&x)?, x.neg()?];
    assert_eq!(values(&results), [8.0, 3.0, 8.0, 1.0, -4.0]);
    Ok(())
}

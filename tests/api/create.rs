//! Constructors.

use cranegrad::{DType, ErrorKind, Result, Tensor, jit};

use crate::support::{assert_fails, values, vector, wave};

#[test]
fn eye_is_the_identity_for_any_size() -> Result<()> {
    assert_eq!(Tensor::eye(2, DType::Bool)?.to_vec::<bool>()?, [true, false, false, true]);
    assert_eq!(Tensor::eye(0, DType::F32)?.shape(), [0, 0]);
    assert_fails(Tensor::eye(-1, DType::F32), ErrorKind::Shape, "eye");

    let times_eye = jit(|x: &Tensor| x.matmul(&Tensor::eye(x.size(0)?, DType::F32)?));
    for size in [3, 5] {
        let x = wave(&[size]);
        assert_eq!(values(&times_eye.call(&x.dynamic(0)?)?), values(&x));
    }
    assert_eq!(times_eye.compiles(), 1);
    Ok(())
}

#[test]
fn from_vec_checks_its_shape() -> Result<()> {
    assert_eq!(Tensor::from_vec(vec![1_i16, 2], [2, 1])?.to_vec::<i16>()?, [1, 2]);
    assert_fails(Tensor::from_vec(vec![1, 2], [3]), ErrorKind::Shape, "from_vec: 2 elements");
    Ok(())
}

#[test]
fn a_range_stops_short_of_its_end() -> Result<()> {
    assert_eq!(Tensor::arange_step(1, 7, 3, DType::U8)?.to_vec::<u8>()?, [1, 4]);
    assert_eq!(Tensor::arange_step(1, -7, -3, DType::F32)?.to_vec::<f32>()?, [1.0, -2.0, -5.0]);
    assert_eq!(Tensor::arange_step(0, 0.3, 0.1, DType::F32)?.to_vec::<f32>()?, [0.0, 0.1, 0.2]);
    assert_eq!(Tensor::arange_step(4, 4, 1, DType::I8)?.shape(), [0]);
    let widest = Tensor::arange_step(i64::MIN, i64::MAX, i64::MAX, DType::I64)?;
    assert_eq!(widest.to_vec::<i64>()?, [i64::MIN, -1, i64::MAX - 1]);
    Ok(())
}

#[test]
fn a_range_that_has_no_meaning_is_an_error() {
    let floats =
        |start: f64, end: f64, step: f64| Tensor::arange_step(start, end, step, DType::F32);
    assert_fails(floats(0.0, 1.0, 0.0), ErrorKind::Argument, "arange_step: a step of 0");
    assert_fails(floats(0.0, 1.0, -1.0), ErrorKind::Argument, "does not lead from 0 to 1");
    assert_fails(floats(0.0, f64::NAN, 1.0), ErrorKind::Argument, "not finite");
    assert_fails(floats(0.0, 1e30, 1.0), ErrorKind::Shape, "1e30 elements");
    assert_fails(Tensor::arange_step(0, 1, 0, DType::I64), ErrorKind::Argument, "a step of 0");
    assert_fails(Tensor::arange_step(0, 300, 1, DType::U8), ErrorKind::Argument, "cannot hold 299");
    assert_fails(Tensor::arange_step(0, 2, 0.5, DType::I32), ErrorKind::DType, "integers");
    assert_fails(Tensor::arange_step(0, 2, 1, DType::Bool), ErrorKind::DType, "bools");
    assert_fails(Tensor::arange_step(0, vector(&[2]), 1, DType::I32), ErrorKind::Argument, "end");
}

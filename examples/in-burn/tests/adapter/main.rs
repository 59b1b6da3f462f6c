//! The adapter for burn, against burn itself.

mod functions;
#[path = "../../benches/training/models.rs"]
mod models;
mod modules;
mod operations;
mod training;

use std::sync::{Mutex, MutexGuard, PoisonError};

use burn::prelude::*;
use cranegrad::{ErrorKind, Result};

fn autodiff() -> Device {
    Device::flex().autodiff()
}

/// The only use of burn's one generator, for as long as it is held.
fn generator() -> MutexGuard<'static, ()> {
    static GENERATOR: Mutex<()> = Mutex::new(());
    let guard = GENERATOR.lock().unwrap_or_else(PoisonError::into_inner);
    Device::flex().seed(0);
    guard
}

/// Distinct values between -1 and 1, which need no generator.
fn wave<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    let elements = (1..=shape.iter().product()).map(|n: usize| (n as f32 * 1.7).sin()).collect();
    Tensor::from_data(TensorData::new::<f32, _>(elements, shape), device)
}

/// Whether two tensors have the same type, and values that differ by at most 1e-5, and as much of their size.
fn are_close<const D: usize>(ours: &Tensor<D>, theirs: &Tensor<D>) -> bool {
    let flat = |tensor: &Tensor<D>| tensor.try_to_vec_as::<f64>().unwrap();
    let is_close = |(ours, theirs): (f64, f64)| {
        let is_near = theirs.is_finite() && (ours - theirs).abs() <= 1e-5 * (1.0 + theirs.abs());
        is_near || ours == theirs || (ours.is_nan() && theirs.is_nan())
    };
    (ours.dtype(), ours.dims()) == (theirs.dtype(), theirs.dims())
        && flat(ours).into_iter().zip(flat(theirs)).all(is_close)
}

#[track_caller]
fn assert_near<const D: usize>(ours: &Tensor<D>, theirs: &Tensor<D>) {
    assert!(are_close(ours, theirs), "{ours} is not {theirs}");
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("no error") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn the_readme_quotes_the_example() {
    let (_, rest) = include_str!("../../../../README.md").split_once("```rust,ignore\n").unwrap();
    let mut example = include_str!("../../examples/encoder.rs").lines();
    for line in rest.lines().take_while(|line| *line != "```") {
        assert!(example.any(|own| own.trim() == line.trim()), "{line}");
    }
}

//! Small tensors, a small model, and assertions about values and errors.

#![allow(dead_code, reason = "each test file uses its own part")]

use cranegrad::{DType, Element, ErrorKind, Result, Tensor, Tree, tree};

pub fn vector<T: Element>(elements: &[T]) -> Tensor {
    Tensor::from_slice(elements, [elements.len()]).unwrap()
}

/// An `f32` tensor of varied values between -1 and 1.
pub fn wave(shape: &[usize]) -> Tensor {
    let angles = (0..shape.iter().product()).map(|n: usize| (n * n + shape[0]) as f32);
    Tensor::from_slice(&angles.map(f32::sin).collect::<Vec<_>>(), shape).unwrap()
}

/// The elements of all the leaves, in order.
pub fn values(tree: &impl Tree) -> Vec<f64> {
    let elements = |leaf: &Tensor| leaf.to(DType::F64).unwrap().to_vec::<f64>().unwrap();
    tree::leaves(tree).iter().flat_map(elements).collect()
}

#[track_caller]
pub fn assert_close(got: &impl Tree, want: &[f64], tolerance: f64) {
    let got = values(got);
    let close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * b.abs().max(1.0);
    assert!(got.len() == want.len() && got.iter().zip(want).all(close), "{got:?} is not {want:?}");
}

/// Asserts that `result` is an error of `kind`, whose message contains `words`.
#[track_caller]
pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("no error says `{words}`") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// Sorts rows of 5 features into 3 classes.
#[derive(Tree)]
pub struct Classifier {
    hidden: Tensor,
    bias: Tensor,
    output: Tensor,
}

impl Classifier {
    pub fn new() -> Classifier {
        Classifier { hidden: wave(&[12, 5]), bias: wave(&[12]), output: wave(&[3, 12]) }
    }

    /// Features and labels.
    pub fn batch(rows: usize) -> (Tensor, Tensor) {
        (wave(&[rows, 5]), vector(&(0..rows as i64).map(|n| n % 3).collect::<Vec<_>>()))
    }

    pub fn loss(&self, features: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let hidden = features.linear(&self.hidden, Some(&self.bias))?.gelu()?;
        hidden.layer_norm([12], None, None, 1e-5)?.linear(&self.output, None)?.cross_entropy(labels)
    }
}

//! Short ways to write graphs and arrays.

use cranegrad_ir::{DType, Graph, Literal, Scalar};

/// The graph with this text after the version line and the word `graph`.
pub fn graph(text: &str) -> Graph {
    format!("cranegrad-ir 1\ngraph{text}").parse().unwrap_or_else(|error| panic!("{error}\n{text}"))
}

pub fn array(dtype: DType, dims: &[usize], elements: &[f64]) -> Literal {
    Literal::new(dtype, dims, elements.iter().copied().map(Scalar::Float)).unwrap()
}

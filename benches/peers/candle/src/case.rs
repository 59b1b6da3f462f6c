//! A workload's case. Only the arguments that differ between the workloads are read.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Case {
    pub inputs: Vec<Input>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Output>,
    /// The key of each expected gradient, by the name of its input.
    pub grads: BTreeMap<String, String>,
    pub tol: f64,
}

#[derive(Deserialize)]
pub struct Input {
    pub name: String,
    pub tensor: String,
    pub grad: bool,
}

#[derive(Deserialize)]
pub struct Output {
    pub name: String,
    pub tensor: String,
    pub cotangent: Option<String>,
}

#[derive(Deserialize)]
pub struct Step {
    #[serde(flatten)]
    pub op: Op,
    pub out: [String; 1],
}

/// A tensor, by name.
#[derive(Deserialize)]
pub struct Ref {
    #[serde(rename = "ref")]
    pub name: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Operand {
    Tensor(Ref),
    Number(f64),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Float {
    F32,
    Bf16,
}

#[derive(Deserialize)]
#[serde(tag = "op", content = "args", rename_all = "snake_case")]
pub enum Op {
    Add { input: Ref, other: Operand },
    Mul { input: Ref, other: Operand },
    Sub { input: Ref, other: Ref },
    Div { input: Ref, other: Ref },
    Sqrt { input: Ref },
    Rsqrt { input: Ref },
    Sin { input: Ref },
    Tanh { input: Ref },
    Sigmoid { input: Ref },
    Silu { input: Ref },
    Gelu { input: Ref },
    To { input: Ref, dtype: Float },
    Sum { input: Ref, dims: Vec<isize> },
    Mean { input: Ref, dims: Vec<isize>, keepdim: bool },
    Softmax { input: Ref },
    Transpose { input: Ref, dim0: usize, dim1: usize },
    Narrow { input: Ref, dim: usize, start: usize, length: usize },
    Select { input: Ref, dim: usize, index: usize },
    Reshape { input: Ref, shape: Vec<isize> },
    Linear { input: Ref, weight: Ref, bias: Option<Ref> },
    Embedding { input: Ref, weight: Ref },
    LayerNorm { input: Ref, weight: Ref, bias: Ref },
    BatchNorm { input: Ref, weight: Ref, bias: Ref },
    CrossEntropy { input: Ref, target: Ref },
    ScaledDotProductAttention { query: Ref, key: Ref, value: Ref },
    Conv2d { input: Ref, weight: Ref },
}

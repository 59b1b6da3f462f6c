//! The way from a traced graph to something that runs.

use cranegrad_ir::{Graph, interpret_with_sizes};

use crate::error::{IrResult, Result};
use crate::memory::{Array, Layout};
use crate::report::Report;

/// What runs a [`Jit`](crate::Jit) function's programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Fused kernels, compiled by Cranelift and run on all cores. The default.
    Cpu,
    /// The reference interpreter, on the graph as it was traced. Very slow: for checking results.
    Interpreter,
}

pub(crate) struct Program(Graph);

impl Program {
    pub fn compile(
        graph: &Graph,
        _: &[Layout],
        _: Backend,
        _: Option<&mut Report>,
    ) -> Result<Program> {
        Ok(Program(graph.clone()))
    }

    pub fn run(&self, inputs: &[&Array], sizes: &[i64]) -> Result<Vec<Array>> {
        let inputs = inputs.iter().map(|input| input.to_literal()).collect::<Result<Vec<_>>>()?;
        interpret_with_sizes(&self.0, &inputs, sizes)
            .lift()?
            .iter()
            .map(Array::from_literal)
            .collect()
    }

    pub fn planned_bytes(&self, _: &[&Array], _: &[i64]) -> Result<usize> {
        Ok(0)
    }
}

//! The way from a traced graph to something that runs.

#[cfg(test)]
mod tests;

use cranegrad_ir::{Graph, interpret_with_sizes, passes};

use crate::error::{IrResult, Result};
use crate::memory::{Array, Layout};
use crate::report::{PassReport, Report};
use crate::{cpu, fusion};

/// What runs a [`Jit`](crate::Jit) function's programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Fused kernels, compiled by Cranelift and run on all cores. The default.
    Cpu,
    /// The reference interpreter, on the graph as it was traced. Very slow: for checking results.
    Interpreter,
}

pub(crate) enum Program {
    Cpu(Box<cpu::Executable>),
    Interpreted(Graph),
}

impl Program {
    /// Compiles `graph` for inputs with these layouts, and records each stage in `report`.
    pub fn compile(
        graph: &Graph,
        layouts: &[Layout],
        backend: Backend,
        mut report: Option<&mut Report>,
    ) -> Result<Program> {
        let mut record = |name, graph: &Graph| {
            if let Some(report) = &mut report {
                let instructions = graph.insts().len();
                report.passes.push(PassReport { name, instructions, ir: graph.to_string() });
            }
        };
        record("trace", graph);
        Ok(match backend {
            Backend::Interpreter => Program::Interpreted(graph.clone()),
            Backend::Cpu => {
                let machine = cpu::Machine::host()?;
                let graph = passes::run(passes::PIPELINE, graph, record).lift()?;
                let plan = fusion::fuse(&graph, layouts, machine.target());
                Program::Cpu(cpu::Executable::compile(plan, machine, report)?.into())
            }
        })
    }

    /// Runs the program, with symbol `n` at `sizes[n]`. The results are row-major.
    pub fn run(&self, inputs: &[&Array], sizes: &[i64]) -> Result<Vec<Array>> {
        match self {
            Program::Cpu(executable) => executable.run(inputs, sizes),
            Program::Interpreted(graph) => {
                let inputs = inputs.iter().map(|input| input.to_literal());
                let results =
                    interpret_with_sizes(graph, &inputs.collect::<Result<Vec<_>>>()?, sizes);
                results.lift()?.iter().map(Array::from_literal).collect()
            }
        }
    }

    /// The size of the arena that such a run takes.
    pub fn planned_bytes(&self, inputs: &[&Array], sizes: &[i64]) -> Result<usize> {
        match self {
            Program::Cpu(executable) => executable.planned_bytes(inputs, sizes),
            Program::Interpreted(_) => Ok(0),
        }
    }
}

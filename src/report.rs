//! What the compiler did with a function.

use std::fmt;

/// A compiled program at each stage of its way, from [`Jit::inspect`](crate::Jit::inspect).
///
/// Printing it gives a summary. The texts are for reading: only the graphs have a stable format.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The graph as it was traced, and then after each pass.
    pub passes: Vec<PassReport>,
    /// The fused kernels that a call launches, in order.
    pub kernels: Vec<KernelReport>,
    /// How many kernels Cranelift compiled. Identical ones are compiled once.
    pub compiled_kernels: usize,
    /// How many matrix products a call hands to the library.
    pub matmuls: usize,
    /// The size of the arena that holds the intermediates, for the sizes of this call.
    pub planned_bytes: usize,
}

/// The graph after one pass.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PassReport {
    /// The name of the pass, or `trace`.
    pub name: &'static str,
    /// The number of instructions.
    pub instructions: usize,
    /// The graph, in the text form of `cranegrad-ir`.
    pub ir: String,
}

/// One fused kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelReport {
    /// The operations that have a part in it.
    pub ops: Vec<String>,
    /// Its loops.
    pub loops: String,
    /// Its Cranelift IR.
    pub clif: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for pass in &self.passes {
            writeln!(f, "{:<16}{:>6} instructions", pass.name, pass.instructions)?;
        }
        for (number, kernel) in self.kernels.iter().enumerate() {
            writeln!(f, "kernel {number}: {}", kernel.ops.join(", "))?;
        }
        write!(
            f,
            "{} kernels ({} compiled), {} matmuls, {} planned bytes",
            self.kernels.len(),
            self.compiled_kernels,
            self.matmuls,
            self.planned_bytes
        )
    }
}

//! What the compiler did with a function.

use std::cell::RefCell;
use std::fmt;

use cranegrad_ir::Graph;
use cranegrad_ir::passes::Pass;

use crate::backend::cpu::MachineCode;
use crate::lower::plan::{LoopStep, OpaqueCall, Plan, Step};
use crate::lower::target::Target;

thread_local! {
    /// While a function is traced for a report: what has been inserted into its inner traces.
    static INSERTIONS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// A compiled program at each stage of its way, from [`Jit::inspect`](crate::Jit::inspect).
///
/// Printing it gives a summary. The texts are for reading: only the graphs have a stable format.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The graph as it was traced, and then after each pass.
    pub passes: Vec<PassReport>,
    /// A line for each clone or contiguous copy that a pass inserted, saying where and why.
    pub insertions: Vec<String>,
    /// The fused kernels that a call launches, in order.
    pub kernels: Vec<KernelReport>,
    /// How many of those differ. Identical ones are compiled once.
    pub compiled_kernels: usize,
    /// For a GPU, a module for each different kernel, matrix product and sort, in scans too.
    pub ptx: Vec<String>,
    /// How many matrix products a call does.
    pub matmuls: usize,
    /// The operations that a call runs with hand-written kernels, such as attention and convolution, in order.
    pub composites: Vec<String>,
    /// The names of the opaque ops and scans that a call runs, and on a GPU the sorts, in order.
    pub opaque_calls: Vec<String>,
    /// For the forward program of a [`Jit::vjp`](crate::Jit::vjp), the type of each value that it
    /// saves for backward.
    pub saved: Vec<String>,
    /// The size of the arena that holds the intermediates, for the sizes of this call.
    pub planned_bytes: usize,
    pub(crate) internals: Internals,
}

/// What only the command line shows.
#[derive(Clone, Default)]
pub(crate) struct Internals {
    /// The graph that was fused, and for what.
    pub fused: Option<(Graph, Target)>,
    /// For each of [`Report::kernels`], which of the compiled kernels it is.
    pub launched: Vec<usize>,
    /// For each compiled kernel on the CPU, its function and then the routines that it calls.
    pub code: Vec<Vec<MachineCode>>,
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
    /// Its Cranelift IR, unless it is for a GPU.
    pub clif: String,
}

impl Report {
    /// Lists the steps of `plan`. `clif` gives the Cranelift IR of one of its kernels.
    pub(crate) fn add_plan(&mut self, plan: &Plan, clif: impl Fn(usize) -> String) {
        self.compiled_kernels += plan.kernels.len();
        for step in plan.steps.iter().flat_map(Step::parts) {
            match step {
                Step::Matmul(_) => self.matmuls += 1,
                Step::TiledGroup(_) => unreachable!("tiled groups do not nest"),
                Step::Composite(step) => self.composites.push(step.provenance.to_string()),
                Step::Loop(LoopStep { call, .. }) | Step::Call(OpaqueCall { call, .. }) => {
                    self.opaque_calls.push(call.callee.name.clone())
                }
                Step::Launch(launch) => {
                    self.internals.launched.push(launch.kernel);
                    self.kernels.push(KernelReport {
                        ops: launch.provenance.ops.iter().cloned().collect(),
                        loops: plan.kernels[launch.kernel].to_string(),
                        clif: clif(launch.kernel),
                    })
                }
            }
        }
    }

    pub(crate) fn add_ptx(&mut self, module: String) {
        if !self.ptx.contains(&module) {
            self.ptx.push(module);
        }
    }
}

/// Runs `trace`, and starts a report with what was inserted meanwhile.
pub(crate) fn watch<T>(trace: impl FnOnce() -> T) -> (T, Report) {
    struct Watching;
    impl Drop for Watching {
        fn drop(&mut self) {
            INSERTIONS.set(None);
        }
    }
    let _watching = (Watching, INSERTIONS.set(Some(Vec::new())));
    (trace(), Report { insertions: INSERTIONS.take().unwrap_or_default(), ..Report::default() })
}

/// Tells [`watch`] that `pass` is run on the inner trace `graph`.
pub(crate) fn note_insertions(pass: &dyn Pass, graph: &Graph) {
    INSERTIONS
        .with_borrow_mut(|lines| lines.as_mut().map(|lines| lines.extend(insertions(pass, graph))));
}

pub(super) fn insertions(pass: &dyn Pass, graph: &Graph) -> impl Iterator<Item = String> {
    pass.explain(graph).into_iter().map(|line| format!("{}: {line}", pass.name()))
}

impl fmt::Debug for Internals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for pass in &self.passes {
            writeln!(f, "{:<18}{:>6} instructions", pass.name, pass.instructions)?;
        }
        self.insertions.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        for (number, kernel) in self.kernels.iter().enumerate() {
            writeln!(f, "kernel {number}: {}", kernel.ops.join(", "))?;
        }
        self.composites.iter().try_for_each(|name| writeln!(f, "composite: {name}"))?;
        write!(
            f,
            "{} kernels ({} compiled), {} matmuls, {} opaque calls, {} planned bytes",
            self.kernels.len(),
            self.compiled_kernels,
            self.matmuls,
            self.opaque_calls.len(),
            self.planned_bytes
        )
    }
}

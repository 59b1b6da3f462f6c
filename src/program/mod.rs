//! The way from a traced graph to something that runs.

mod pin;
pub(crate) mod scan;

use std::sync::Arc;

use cranegrad_ir::passes::{self, Functional, InlineCalls, InsertClones, InsertContiguous};
use cranegrad_ir::passes::{JoinBlocks, Pass, ReleaseEarly};
use cranegrad_ir::{Call, CallKind, Graph, Size, Symbol, TypeError, interpret_in_place};

use crate::error::{IrResult, Result, ensure};
use crate::float_mode::StandardFloats;
use crate::memory::{Array, Layout};
use crate::plan::Interface;
use crate::report::Report;
use crate::thresholds::Thresholds;
use crate::{activity, cpu, fusion};

/// What runs a [`Jit`](crate::Jit) function's programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Fused kernels, compiled by Cranelift and run on all cores. The default.
    Cpu,
    /// The same code, with guard zones around its buffers and poison in fresh ones. A write out of
    /// bounds is then an error, and a read of what was never written gives NaN or -1. Slower: for tests.
    Checked,
    /// The reference interpreter, on the graph as it was traced. Very slow: for checking results.
    Interpreter,
}

/// How a program is to be compiled.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Options {
    pub backend: Backend,
    /// Whether another program may compute its values again, and must get the same bits: a saved
    /// maximum, say, has to equal one of them. Which products fuse into a multiply-add depends on
    /// their other uses, so then none does.
    pub is_repeatable: bool,
    pub thresholds: &'static Thresholds,
}

impl Options {
    pub const fn new(backend: Backend, is_repeatable: bool) -> Options {
        Options { backend, is_repeatable, thresholds: &Thresholds::REAL }
    }
}

/// A pass that a user has added.
pub(crate) type AddedPass = Arc<dyn Pass + Send + Sync>;

pub(crate) struct Program {
    engine: Engine,
    /// The inputs that the graph writes. A run gives their final values after the graph's results.
    written: Vec<usize>,
}

enum Engine {
    Cpu(Box<cpu::Executable>),
    Interpreted(Graph),
}

impl Program {
    /// Compiles `graph` for inputs with these layouts.
    pub fn compile(graph: &Graph, layouts: &[Layout], options: Options) -> Result<Program> {
        Program::compile_with(graph, layouts, options, &[], None)
    }

    /// The same with further passes, and with each stage recorded in `report`.
    pub fn compile_with(
        graph: &Graph,
        layouts: &[Layout],
        options: Options,
        added: &[AddedPass],
        mut report: Option<&mut Report>,
    ) -> Result<Program> {
        let _floats = StandardFloats::enter();
        activity::count(|counters| counters.compiles += u64::from(report.is_none()));
        report.iter_mut().for_each(|report| report.add_stage("trace", graph));
        let traced = run(&[&InsertClones], graph, &mut report)?;
        let Functional { graph, written, .. } = passes::functionalise(&traced).lift()?;
        let engine = match options.backend {
            Backend::Interpreter => {
                let passes: [&dyn Pass; 2] = [&InlineCalls, &InsertContiguous::default()];
                Engine::Interpreted(run(&passes, &traced, &mut report)?)
            }
            Backend::Cpu | Backend::Checked => {
                report.iter_mut().for_each(|report| report.add_stage("functionalise", &graph));
                let graph = optimised(&graph, added, &mut report)?;
                Engine::Cpu(for_cpu(&graph, layouts, options, report)?.into())
            }
        };
        Ok(Program { engine, written })
    }

    /// Whether a run uses up this input, if no other array is on its buffer.
    pub fn overwrites(&self, input: usize) -> bool {
        matches!(&self.engine, Engine::Cpu(executable) if executable.overwrites(input))
    }

    /// Runs the program, with symbol `n` at `sizes[n]`. The results are row-major. After an error,
    /// `inputs` hold what they held.
    pub fn run(&self, inputs: &mut [Array], sizes: &[i64]) -> Result<Vec<Array>> {
        match &self.engine {
            Engine::Cpu(executable) => executable.run(inputs, sizes),
            Engine::Interpreted(graph) => {
                let _floats = StandardFloats::enter();
                let mut inputs =
                    inputs.iter().map(Array::to_literal).collect::<Result<Vec<_>>>()?;
                let results = interpret_in_place(graph, &mut inputs, sizes).lift()?;
                let written = self.written.iter().map(|&input| &inputs[input]);
                results.iter().chain(written).map(Array::from_literal).collect()
            }
        }
    }

    /// The size of the arena that such a run takes.
    pub fn planned_bytes(&self, inputs: &[Array], sizes: &[i64]) -> Result<usize> {
        match &self.engine {
            Engine::Cpu(executable) => executable.planned_bytes(inputs, sizes),
            Engine::Interpreted(_) => Ok(0),
        }
    }
}

/// An `added` pass comes between two runs of the pipeline. So it gets an optimised graph, and need
/// not leave it in the form that fusion takes.
fn optimised(
    graph: &Graph,
    added: &[AddedPass],
    report: &mut Option<&mut Report>,
) -> Result<Graph> {
    let mut graph = run(passes::PIPELINE, graph, report)?;
    for pass in added {
        let changed = run(&[&Verified(&**pass)], &graph, report)?;
        graph = run(passes::PIPELINE, &changed, report)?;
    }
    Ok(graph)
}

/// Compiled code is safe only for a valid graph, so a user's pass is verified in any build.
struct Verified<'a>(&'a dyn Pass);

impl Pass for Verified<'_> {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        let changed = self.0.run(graph)?;
        changed.verify().map_err(|error| TypeError::Malformed(error.to_string()))?;
        match changed.has_writes() {
            true => Err(TypeError::Malformed("it must leave the graph functional".into())),
            false => Ok(changed),
        }
    }

    fn explain(&self, graph: &Graph) -> Vec<String> {
        self.0.explain(graph)
    }
}

fn for_cpu(
    graph: &Graph,
    layouts: &[Layout],
    options: Options,
    mut report: Option<&mut Report>,
) -> Result<cpu::Executable> {
    let is_pending = |call: &Call| matches!(call.kind, CallKind::Derivative { .. });
    ensure!(
        !graph.has_call(&is_pending),
        Argument,
        "the graph has a derivative that was never put in"
    );
    let mut interface = Interface::of(graph, layouts);
    let pinned =
        pin::pinned(graph).map(|pinned| run(passes::PIPELINE, &pinned, &mut report)).transpose()?;
    let graph = pinned.as_ref().unwrap_or(graph);
    let graph = run(&[&insert_contiguous(graph, layouts)], graph, &mut report)?;
    let has_blocks = JoinBlocks.applies_to(&graph);
    let graph = if has_blocks { run(&[&JoinBlocks], &graph, &mut report)? } else { graph };
    let release = ReleaseEarly { min_bytes: options.thresholds.released_bytes };
    let graph =
        if release.applies_to(&graph) { run(&[&release], &graph, &mut report)? } else { graph };

    let graph = scan::compile_all(cpu::CallSort.run(&graph).lift()?, options)?;
    interface.add_needs_of(&graph);
    let machine = cpu::Machine::host()?;
    let has_mul_add = machine.has_mul_add() && !options.is_repeatable;
    let plan = fusion::fuse(
        &graph,
        interface,
        fusion::Target { has_mul_add, thresholds: *options.thresholds },
    );
    cpu::Executable::compile(plan, machine, options.backend == Backend::Checked, report)
}

fn run(passes: &[&dyn Pass], graph: &Graph, report: &mut Option<&mut Report>) -> Result<Graph> {
    let record = |pass: &dyn Pass, before: &Graph, after: &Graph| {
        if let Some(report) = report {
            report.add_insertions(pass, before);
            report.add_stage(pass.name(), after);
        }
    };
    passes::run(passes, graph, record).lift()
}

fn insert_contiguous(graph: &Graph, layouts: &[Layout]) -> InsertContiguous {
    let mut unused = graph.symbol_count() as u32..;
    let mut free = |_| Size::var(Symbol(unused.next().expect("an endless range")));
    let strides = |(position, (&param, layout)): (usize, (_, &Layout))| {
        Some((position, layout.strides(&graph.ty(param).shape, &mut free)?))
    };
    InsertContiguous {
        params: graph.params().iter().zip(layouts).enumerate().filter_map(strides).collect(),
    }
}

//! Programs: the pipeline from a traced graph to something that runs, and reports of it. It joins
//! `lower` to a back end, and knows nothing of tensors.

mod attention;
mod options;
mod pin;
mod pipeline;
pub(crate) mod report;
pub(crate) mod scan;
mod segments;
mod sort;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use cranegrad_ir::passes::{self, Functional, InlineCalls, InsertClones, InsertContiguous, Pass};
use cranegrad_ir::{Graph, Symbol, interpret_in_place};

pub use options::Backend;
pub(crate) use options::{Options, Processor};

use crate::backend::{cpu, cuda};
use crate::error::{IrResult, Result, ensure};
use crate::lower::plan::{BufferId, Plan};
use crate::program::report::Report;
use crate::runtime::activity;
use crate::runtime::device::Device;
use crate::runtime::float_mode::StandardFloats;
use crate::runtime::memory::{Array, Layout};
use pipeline::Pipeline;
use segments::Segments;

/// A pass that a user has added.
pub(crate) type AddedPass = Arc<dyn Pass + Send + Sync>;

pub(crate) struct Program {
    engine: Engine,
    processor: Processor,
    /// The inputs that the graph writes. A run gives their final values after the graph's results.
    written: Vec<usize>,
    /// See [`Plan::used_up`].
    used_up: BTreeSet<BufferId>,
    /// The symbols that data decides. The engine gives their values after the graph's results.
    defined: Vec<Symbol>,
    /// How many symbols there are, if a caller may know only some.
    all_symbols: Option<usize>,
}

enum Engine {
    Cpu(Box<cpu::Executable>),
    /// An executable, and the programs of its scans.
    Cuda(Box<cuda::Executable>, Vec<Arc<Program>>),
    Interpreted(Graph),
    Segmented(Segments),
}

impl Program {
    /// Compiles `graph` for inputs with these layouts.
    pub fn compile(graph: &Graph, layouts: &[Layout], options: Options) -> Result<Program> {
        Program::compile_with(graph, layouts, options, &[], None)
    }

    /// Compiles `graph` with the `added` passes too, and records each stage in `report`.
    pub fn compile_with(
        graph: &Graph,
        layouts: &[Layout],
        options: Options,
        added: &[AddedPass],
        report: Option<&mut Report>,
    ) -> Result<Program> {
        let _floats = StandardFloats::enter();
        let _span = tracing::debug_span!("compile", instructions = graph.insts().len()).entered();
        let start = Instant::now();
        activity::count(|counters| counters.compiles += u64::from(report.is_none()));
        let mut pipeline = Pipeline { options, report };
        pipeline.record("trace", graph);
        let all_symbols = graph.has_definitions().then(|| graph.symbol_count());
        let defined =
            Vec::from_iter(all_symbols.map(|_| graph.defined_symbols()).unwrap_or_default());
        let giving = all_symbols.map(|_| segments::giving(graph, &defined)).transpose().lift()?;
        let traced = pipeline.run(&[&InsertClones], giving.as_ref().unwrap_or(graph))?;
        let Functional { graph, written, .. } = passes::functionalise(&traced).lift()?;
        let engine = match options.backend {
            Backend::Interpreter => {
                let passes: [&dyn Pass; 2] = [&InlineCalls, &InsertContiguous::default()];
                Engine::Interpreted(pipeline.run(&passes, &traced)?)
            }
            Backend::Compiled | Backend::Checked => {
                pipeline.record("functionalise", &graph);
                let graph = pipeline.optimised(&graph, added)?;
                match defined.is_empty() {
                    true => pipeline.compiled(&graph, layouts)?,
                    false => pipeline.segmented(&graph, layouts)?,
                }
            }
        };
        let kernels = engine.plan().map_or(0, |plan| plan.kernels.len());
        tracing::debug!(kernels, time = ?start.elapsed(), "compiled a program");
        Ok(Program { written, defined, all_symbols, ..Program::of(engine, options.processor) })
    }

    /// The program of a graph that writes nothing, and defines no symbol.
    fn of(engine: Engine, processor: Processor) -> Program {
        let used_up = match &engine {
            Engine::Segmented(segments) => segments.used_up(),
            _ => engine.plan().map(Plan::used_up).unwrap_or_default(),
        };
        Program {
            engine,
            processor,
            written: Vec::new(),
            used_up,
            defined: Vec::new(),
            all_symbols: None,
        }
    }

    /// Gives `sizes` a place for each symbol that data decides.
    fn make_room(&self, sizes: &mut Cow<[i64]>) {
        if let Some(count) = self.all_symbols.filter(|&count| count > sizes.len()) {
            sizes.to_mut().resize(count, 0);
        }
    }

    pub fn device(&self) -> Device {
        self.processor.gpu().map_or(Device::Cpu, |gpu| gpu.device)
    }

    /// Whether a run uses up this input, if no other array is on its buffer.
    pub fn overwrites(&self, input: usize) -> bool {
        self.used_up.contains(&input)
    }

    /// Runs the program, with symbol `n` at `sizes[n]`. The results are row-major, and on its device.
    /// Inputs that are elsewhere are copied there. After an error, `inputs` hold what they held.
    pub fn run(&self, inputs: &mut [Array], sizes: &[i64]) -> Result<Vec<Array>> {
        self.run_into(inputs, &mut sizes.into(), &[])
    }

    /// Runs the program with its first results put in `destinations`, which must be a host's buffers of their
    /// dtypes and lengths. The other results are given, and none of them is on a host's memory. `sizes`
    /// gets those that data decides.
    pub fn run_into(
        &self,
        inputs: &mut [Array],
        sizes: &mut Cow<[i64]>,
        destinations: &[Array],
    ) -> Result<Vec<Array>> {
        self.make_room(sizes);
        let (device, mut originals) = (self.device(), Vec::new());
        let mut strays = inputs.iter_mut().enumerate().filter(|(input, array)| {
            array.device() != device && !self.takes_by_value(*input, array)
        });
        let moved = strays.try_for_each(|(input, array)| {
            array
                .for_use_on(device)
                .map(|there| originals.push((input, std::mem::replace(array, there))))
        });
        let results = moved.and_then(|()| self.run_in_place(inputs, sizes, destinations));
        originals.into_iter().for_each(|(input, array)| inputs[input] = array);
        let mut results = results?;
        let end = results.len() - self.written.len();
        for (symbol, size) in self.defined.iter().zip(results.drain(end - self.defined.len()..end))
        {
            sizes.to_mut()[symbol.0 as usize] = segments::size_in(&size)?;
        }
        for (result, destination) in results.drain(..destinations.len()).zip(destinations) {
            result.deliver(destination)?;
        }
        for result in results.iter_mut().filter(|result| result.is_borrowed()) {
            *result = result.owned()?;
        }
        Ok(results)
    }

    fn takes_by_value(&self, input: usize, array: &Array) -> bool {
        match &self.engine {
            Engine::Cuda(own, _) => own.is_scalar(input) && array.gpu().is_none(),
            // Each segment decides for itself.
            Engine::Segmented(_) => true,
            _ => false,
        }
    }

    fn run_in_place(
        &self,
        inputs: &mut [Array],
        sizes: &[i64],
        destinations: &[Array],
    ) -> Result<Vec<Array>> {
        match &self.engine {
            Engine::Cpu(executable) => executable.run(inputs, sizes, destinations),
            Engine::Cuda(executable, _) => {
                let gpu = self.processor.gpu().expect("it is not only described");
                executable.run(gpu, inputs, sizes)
            }
            Engine::Segmented(segments) => segments.run(inputs, sizes),
            Engine::Interpreted(graph) => {
                let _floats = StandardFloats::enter();
                let mut inputs =
                    inputs.iter().map(Array::to_literal).collect::<Result<Vec<_>>>()?;
                let results = interpret_in_place(graph, &mut inputs, sizes).lift()?;
                let written = self.written.iter().map(|&input| &inputs[input]);
                let placed = |result| Array::from_literal(result)?.to(self.device());
                results.iter().chain(written).map(placed).collect()
            }
        }
    }

    /// Adds to `report` what depends on the sizes of such a run.
    pub fn describe(&self, inputs: &[Array], sizes: &[i64], report: &mut Report) -> Result<()> {
        let sizes = &mut sizes.into();
        self.make_room(sizes);
        match &self.engine {
            Engine::Cpu(executable) => {
                report.planned_bytes = executable.planned_bytes(inputs, sizes)?
            }
            Engine::Cuda(executable, _) => {
                self.describe_for_gpu(&executable.plan.interface.bind(inputs, sizes)?, report)?
            }
            Engine::Segmented(_) => {
                let is_for_cpu = self.processor.architecture().is_none();
                ensure!(
                    is_for_cpu,
                    Argument,
                    "a GPU's code depends on sizes, and here data decides some"
                );
            }
            Engine::Interpreted(_) => {}
        }
        Ok(())
    }

    /// A scan's body has the symbols of the graph around it.
    pub fn describe_for_gpu(&self, symbols: &[i64], report: &mut Report) -> Result<()> {
        let Engine::Cuda(executable, bodies) = &self.engine else { return Ok(()) };
        bodies.iter().try_for_each(|body| body.describe_for_gpu(symbols, report))?;
        for dtype in sort::dtypes(&executable.plan) {
            report.add_ptx(cuda::ptx::sort(dtype, executable.architecture).text);
        }
        report.planned_bytes = executable.planned_bytes(symbols)?;
        executable.modules(symbols)?.into_iter().for_each(|module| report.add_ptx(module));
        Ok(())
    }
}

impl Engine {
    fn plan(&self) -> Option<&Plan> {
        match self {
            Engine::Cpu(executable) => Some(&executable.plan),
            Engine::Cuda(executable, _) => Some(&executable.plan),
            Engine::Interpreted(_) | Engine::Segmented(_) => None,
        }
    }
}

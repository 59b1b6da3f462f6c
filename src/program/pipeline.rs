//! The passes that take a functional graph to a plan, and the plan to a back end.

use std::borrow::Cow;
use std::sync::Arc;

use cranegrad_ir::passes::{
    self, InlineCalls, InlineComposites, InsertContiguous, JoinBlocks, Pass, ReleaseEarly,
};
use cranegrad_ir::{CallKind, Graph, Preconditions, Size, Symbol, TypeError, check_unread_indices};

use super::{AddedPass, Backend, Engine, Options, Program, Segments, attention, pin, scan, sort};
use crate::backend::{cpu, cuda};
use crate::error::{IrResult, Result, ensure};
use crate::lower::fusion;
use crate::lower::plan::Interface;
use crate::program::report::{PassReport, Report, insertions};
use crate::runtime::memory::Layout;

/// One compilation, which records each of its stages in `report`.
pub(super) struct Pipeline<'a> {
    pub options: Options,
    pub report: Option<&'a mut Report>,
}

impl Pipeline<'_> {
    pub fn record(&mut self, stage: &'static str, graph: &Graph) {
        if let Some(report) = &mut self.report {
            let (instructions, ir) = (graph.insts().len(), graph.to_string());
            report.passes.push(PassReport { name: stage, instructions, ir });
        }
    }

    pub fn run(&mut self, passes: &[&dyn Pass], graph: &Graph) -> Result<Graph> {
        let record = |pass: &dyn Pass, before: &Graph, after: &Graph| {
            tracing::trace!(pass = pass.name(), instructions = after.insts().len(), "ran a pass");
            if let Some(report) = &mut self.report {
                report.insertions.extend(insertions(pass, before));
            }
            self.record(pass.name(), after);
        };
        passes::run(passes, graph, record).lift()
    }

    /// An `added` pass comes between two rounds of optimisation. So it gets an optimised graph, and need
    /// not leave it in the form that fusion takes.
    pub fn optimised(&mut self, graph: &Graph, added: &[AddedPass]) -> Result<Graph> {
        let checked = check_unread_indices(graph).lift()?;
        let mut graph = self.round(&checked)?;
        for pass in added {
            let changed = self.run(&[&Verified(&**pass)], &graph)?;
            graph = self.round(&changed)?;
        }
        Ok(graph)
    }

    /// The composites that the target does not take are inlined first, so that their bodies are optimised.
    fn round(&mut self, graph: &Graph) -> Result<Graph> {
        if !graph.has_call(&|call| matches!(call.kind, CallKind::Composite(_))) {
            return self.run(passes::PIPELINE, graph);
        }
        let target = self.options.target();
        let keeps =
            &|own: &_, operands: &_, graph: &_| fusion::takes(&target, own, operands, graph);
        let joined = attention::joined_gradients(graph).lift()?;
        let graph = joined.as_ref().unwrap_or(graph);
        // Calls go first, so that what each operand is made from can be seen.
        let inlined = self.run(&[&InlineCalls, &InlineComposites { keeps }], graph)?;
        self.run(passes::PIPELINE, &inlined)
    }

    /// The optimised `graph` without the checks that become preconditions, and with its symbols pinned.
    fn separated<'g>(
        &mut self,
        graph: &'g Graph,
        layouts: &[Layout],
    ) -> Result<(Cow<'g, Graph>, Box<Interface>)> {
        let is_pending = graph.has_call(&|call| matches!(call.kind, CallKind::Derivative { .. }));
        ensure!(!is_pending, Argument, "the graph has a derivative that was never put in");
        let mut interface = Box::new(Interface::of(graph, layouts));
        let mut graph = Cow::Borrowed(graph);
        if graph.has_checks() {
            let (preconditions, rest) = Preconditions::split_from(&graph).lift()?;
            interface.preconditions = preconditions;
            graph = Cow::Owned(rest);
        }
        if let Some(pinned) = pin::pinned(&graph) {
            graph = Cow::Owned(self.run(passes::PIPELINE, &pinned)?);
        }
        Ok((graph, interface))
    }

    /// A scan's `body`, as fusion takes it. Its checks stay in its kernels, since what they see may change.
    pub fn loop_body(mut self, body: &Graph) -> Result<Graph> {
        let optimised = self.optimised(body, &[])?;
        Ok(self.ready_for_fusion(&optimised, &vec![Layout::RowMajor; body.params().len()])?.0)
    }

    fn ready_for_fusion(
        &mut self,
        graph: &Graph,
        layouts: &[Layout],
    ) -> Result<(Graph, Vec<Arc<Program>>)> {
        let mut graph = self.run(&[&insert_contiguous(graph, layouts)], graph)?;
        if JoinBlocks.applies_to(&graph) {
            graph = self.run(&[&JoinBlocks], &graph)?;
        }
        let target = self.options.target();
        let release = ReleaseEarly::new(target.thresholds.released_bytes);
        if release.applies_to(&graph) {
            graph = self.run(&[&release], &graph)?;
        }
        let is_for_gpu = self.options.processor.architecture().is_some();
        if is_for_gpu {
            graph = self.run(&[&cuda::FitScatters], &graph)?;
        }

        let graph = sort::call_all(&graph, is_for_gpu).lift()?;
        scan::prepare_all(graph, self.options)
    }

    /// Takes the optimised `graph`, which defines symbols, the rest of the way.
    pub fn segmented(mut self, graph: &Graph, layouts: &[Layout]) -> Result<Engine> {
        let compile = |segment: &Graph, layouts: &[Layout]| {
            let mut pipeline =
                Pipeline { options: self.options, report: self.report.as_deref_mut() };
            let segment = pipeline.round(segment)?;
            Ok(Program::of(pipeline.compiled(&segment, layouts)?, self.options.processor))
        };
        Segments::new(graph, layouts, compile).map(Engine::Segmented)
    }

    /// Takes the optimised `graph` the rest of the way.
    pub fn compiled(mut self, graph: &Graph, layouts: &[Layout]) -> Result<Engine> {
        let (graph, interface) = self.separated(graph, layouts)?;
        let (graph, bodies) = self.ready_for_fusion(&graph, layouts)?;
        self.lowered(&graph, interface, bodies)
    }

    /// Fuses `graph`, whose scans have these `bodies`, and compiles the plan. It is apart from what recurses
    /// into scans, as plans take much stack.
    #[inline(never)]
    fn lowered(
        mut self,
        graph: &Graph,
        mut interface: Box<Interface>,
        bodies: Vec<Arc<Program>>,
    ) -> Result<Engine> {
        interface.add_needs_of(graph);
        let target = self.options.target();
        if let Some(report) = &mut self.report {
            report.internals.fused = Some((graph.clone(), target));
        }
        let plan = fusion::fuse(graph, *interface, target);
        if let Some(architecture) = self.options.processor.architecture() {
            if let Some(report) = self.report {
                report.add_plan(&plan, |_| String::new());
            }
            return Ok(Engine::Cuda(cuda::Executable::new(plan, architecture).into(), bodies));
        }

        let is_checked = self.options.backend == Backend::Checked;
        let mut listings = cpu::Listings::default();
        let wanted = self.report.is_some().then_some(&mut listings);
        let machine = cpu::Machine::native()?;
        let executable = cpu::Executable::compile(plan, machine, is_checked, wanted)?;
        if let Some(report) = self.report {
            report.add_plan(&executable.plan, |kernel| listings.clif[kernel].clone());
            report.internals.code = listings.code;
        }
        Ok(Engine::Cpu(executable.into()))
    }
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

fn insert_contiguous(graph: &Graph, layouts: &[Layout]) -> InsertContiguous {
    let mut unused = graph.symbol_count() as u32..;
    let mut free = |_| Size::var(Symbol(unused.next().expect("an endless range")));
    let strides = |(position, (&param, layout)): (usize, (_, &Layout))| {
        Some((position, layout.strides(&graph.ty(param).shape, &mut free)?))
    };
    let mut pass = InsertContiguous::default();
    pass.params.extend(graph.params().iter().zip(layouts).enumerate().filter_map(strides));
    pass
}

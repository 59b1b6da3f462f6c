//! The passes that take a functional graph to a plan.

use std::sync::Arc;

use cranegrad_ir::passes::{
    self, InlineComposites, InsertContiguous, JoinBlocks, Pass, ReleaseEarly,
};
use cranegrad_ir::{Call, CallKind, Graph, Preconditions, Size, Symbol};
use cranegrad_ir::{TypeError, check_unread_indices};

use super::sort::CallSort;
use super::{AddedPass, Options, Program, pin, scan};
use crate::backend::cuda;
use crate::error::{IrResult, Result, ensure};
use crate::lower::fusion;
use crate::lower::plan::{Interface, Plan};
use crate::lower::target::Target;
use crate::program::report::Report;
use crate::runtime::memory::Layout;

/// An `added` pass comes between two runs of the pipeline. So it gets an optimised graph, and need
/// not leave it in the form that fusion takes.
pub(super) fn optimised(
    graph: &Graph,
    added: &[AddedPass],
    target: &Target,
    report: &mut Option<&mut Report>,
) -> Result<Graph> {
    let graph = check_unread_indices(graph).lift()?;
    let mut graph = run_pipeline(&graph, target, report)?;
    for pass in added {
        let changed = run(&[&Verified(&**pass)], &graph, report)?;
        graph = run_pipeline(&changed, target, report)?;
    }
    Ok(graph)
}

/// The composites that `target` does not take are inlined first, so that their bodies are optimised.
fn run_pipeline(graph: &Graph, target: &Target, report: &mut Option<&mut Report>) -> Result<Graph> {
    if !graph.has_call(&|call| matches!(call.kind, CallKind::Composite(_))) {
        return run(passes::PIPELINE, graph, report);
    }
    let inline =
        InlineComposites { keeps: &|composite, types| fusion::takes(target, composite, types) };
    run(passes::PIPELINE, &run(&[&inline], graph, report)?, report)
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

/// The plan of the optimised `graph`, and the programs of its scans.
pub(super) fn planned(
    graph: &Graph,
    layouts: &[Layout],
    options: Options,
    target: Target,
    report: &mut Option<&mut Report>,
) -> Result<(Plan, Vec<Arc<Program>>)> {
    let is_pending = |call: &Call| matches!(call.kind, CallKind::Derivative { .. });
    ensure!(
        !graph.has_call(&is_pending),
        Argument,
        "the graph has a derivative that was never put in"
    );
    let mut interface = Interface::of(graph, layouts);
    let mut rest = None;
    if graph.has_checks() {
        let (preconditions, graph) = Preconditions::split_from(graph).lift()?;
        interface.preconditions = preconditions;
        rest = Some(graph);
    }
    let graph = rest.as_ref().unwrap_or(graph);
    let pinned =
        pin::pinned(graph).map(|pinned| run(passes::PIPELINE, &pinned, report)).transpose()?;
    let graph = pinned.as_ref().unwrap_or(graph);
    let mut graph = run(&[&insert_contiguous(graph, layouts)], graph, report)?;
    if JoinBlocks.applies_to(&graph) {
        graph = run(&[&JoinBlocks], &graph, report)?;
    }
    let release = ReleaseEarly::new(options.thresholds.released_bytes);
    if release.applies_to(&graph) {
        graph = run(&[&release], &graph, report)?;
    }
    let is_for_gpu = options.processor.architecture().is_some();
    if is_for_gpu {
        let split = cuda::SplitMatmuls(options.thresholds.gpu_tuning);
        graph = run(&[&cuda::FitScatters, &split], &graph, report)?;
    }

    let sort = CallSort { is_for_gpu };
    let (graph, bodies) = scan::compile_all(sort.run(&graph).lift()?, options)?;
    interface.add_needs_of(&graph);
    if let Some(report) = report {
        report.internals.fused = Some((graph.clone(), target));
    }
    Ok((fusion::fuse(&graph, interface, target), bodies))
}

pub(super) fn run(
    passes: &[&dyn Pass],
    graph: &Graph,
    report: &mut Option<&mut Report>,
) -> Result<Graph> {
    let record = |pass: &dyn Pass, before: &Graph, after: &Graph| {
        tracing::trace!(pass = pass.name(), instructions = after.insts().len(), "ran a pass");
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
    let mut pass = InsertContiguous::default();
    pass.params.extend(graph.params().iter().zip(layouts).enumerate().filter_map(strides));
    pass
}

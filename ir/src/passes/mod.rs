//! Passes from graph to graph.
//!
//! Ground rules:
//! - A pass keeps the parameters and the results' types.
//! - A rewrite keeps IEEE meaning: NaN, infinities and signed zeros come out as they went in. So
//!   there is no `x * 0 → 0`, no `x + 0 → x` for floats, and no dropped cast.
//! - Every instruction rounds its result to its dtype. Only the grouping of a sum may change.
//! - A check is never dropped. An index that affects no result may go unchecked.
//! - What has an effect is never merged, dropped or reordered.
//!
//! [`InsertClones`] and [`functionalise`] take the traced form, before it is differentiated. The
//! rest run after all differentiation: they remove traced calls and `detach`. Composites stay until
//! [`InlineComposites`] is told which of them a back end takes.

mod aliasing;
mod blocks;
mod clones;
mod contiguous;
mod cse;
mod cut;
mod dce;
mod fold;
mod functionalise;
mod inline;
mod recompute;
mod release;
mod simplify;
mod widen;

pub use blocks::JoinBlocks;
pub use clones::InsertClones;
pub use contiguous::InsertContiguous;
pub use cse::MergeCommon;
pub use dce::RemoveDead;
pub(crate) use dce::needed_for;
pub use fold::FoldConstants;
pub use functionalise::{Functional, functionalise, written_params};
pub use inline::{InlineCalls, InlineComposites};
pub use recompute::save_or_recompute;
pub use release::ReleaseEarly;
pub use simplify::Simplify;
pub use widen::WidenFloats;

use smallvec::smallvec;

use crate::{Builder, Graph, Inst, Op, Results, Scan, TypeError, Value, ensure};

/// A transformation that keeps a graph's meaning.
pub trait Pass {
    /// The name in reports and errors.
    fn name(&self) -> &'static str;

    /// The transformed graph.
    fn run(&self, graph: &Graph) -> Result<Graph, TypeError>;

    /// A line for each thing that it would insert into `graph`, saying where and why.
    fn explain(&self, graph: &Graph) -> Vec<String> {
        let _ = graph;
        Vec::new()
    }
}

/// The passes that optimise a functional graph, in order. Any other order is legal too.
pub const PIPELINE: &[&dyn Pass] = &[
    &InlineCalls,
    &RemoveDead,
    &WidenFloats,
    &FoldConstants,
    &Simplify,
    &MergeCommon,
    &RemoveDead,
];

/// A pass produced a graph that is invalid, or that has another signature.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the pass {pass} failed: {cause}")]
#[non_exhaustive]
pub struct PassError {
    /// The name of the pass.
    pub pass: &'static str,
    /// What went wrong.
    pub cause: String,
    /// Whether the graph only grew past a limit, so that the pass is not at fault.
    pub is_limit: bool,
}

/// Runs `passes` in order, and shows `observe` each with the graphs before and after it. With
/// debug assertions on, as in tests, each graph is verified first.
pub fn run(
    passes: &[&dyn Pass],
    graph: &Graph,
    mut observe: impl FnMut(&dyn Pass, &Graph, &Graph),
) -> Result<Graph, PassError> {
    let mut current = None;
    for pass in passes {
        let blame = |cause: String| PassError { pass: pass.name(), cause, is_limit: false };
        let next = pass.run(current.as_ref().unwrap_or(graph)).map_err(|error| PassError {
            is_limit: matches!(error, TypeError::Limit(_)),
            ..blame(error.to_string())
        })?;
        if cfg!(debug_assertions) {
            next.verify().map_err(|error| blame(error.to_string()))?;
        }
        if !have_one_signature(graph, &next) {
            return Err(blame("the types of the parameters or results changed".into()));
        }
        observe(*pass, current.as_ref().unwrap_or(graph), &next);
        current = Some(next);
    }
    Ok(current.unwrap_or_else(|| graph.clone()))
}

/// Whether the parameters and the results of two graphs have the same types.
pub(crate) fn have_one_signature(a: &Graph, b: &Graph) -> bool {
    a.types(a.params()) == b.types(b.params()) && a.types(a.results()) == b.types(b.results())
}

/// `op`, with `pass` run on its body if it is a scan.
fn in_scan(pass: &dyn Pass, op: &Op) -> Result<Op, TypeError> {
    let Some(scan) = op.as_scan() else { return Ok(op.clone()) };
    Ok(Scan { body: pass.run(&scan.body)?, length: scan.length.clone(), ..*scan }.into_op())
}

pub(crate) fn check_functional(graph: &Graph) -> Result<(), TypeError> {
    ensure!(!graph.has_writes(), Malformed, "the graph has writes; functionalise it first");
    Ok(())
}

/// Builds a new graph in which `replace` stands in for each instruction of the functional `graph`,
/// calls aside. It gets the instruction and the new graph's values for its operands, and gives the
/// new value for its result.
pub fn rewrite(
    graph: &Graph,
    mut replace: impl FnMut(&mut Builder, &Inst, &[Value]) -> Result<Value, TypeError>,
) -> Result<Graph, TypeError> {
    check_functional(graph)?;
    rewrite_all(graph, |b, inst, operands| match inst.op {
        Op::Call(_) => b.push_all(inst.op.clone(), operands),
        _ => Ok(smallvec![replace(b, inst, operands)?]),
    })
}

/// As [`rewrite`], for any graph and every instruction of it.
pub fn rewrite_all(
    graph: &Graph,
    mut replace: impl FnMut(&mut Builder, &Inst, &[Value]) -> Result<Results<Value>, TypeError>,
) -> Result<Graph, TypeError> {
    let mut builder = Builder::new();
    let params = builder.params_like(graph, graph.params());
    let results = graph.replay(params, |inst, operands| {
        builder.set_origin(inst.origin.clone());
        replace(&mut builder, inst, operands)
    })?;
    Ok(builder.finish(results))
}

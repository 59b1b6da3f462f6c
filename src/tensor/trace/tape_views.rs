//! Views of tensors on the tape, as inputs of a trace.
//!
//! A trace captures roots. But a view has a place of its own on the tape, whose hooks must see the gradient
//! of every use. So unless its root is written, it becomes a parameter too.

use cranegrad_ir::{Builder, Graph, Value, passes};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::error::{IrResult, Result};
use crate::tensor::Tensor;

/// The last results of `graph` are the `views`, and its last parameters the `captures`. This gives the
/// graph without those results, and adds a capture for each view that it can.
pub(super) fn capture(
    graph: Graph,
    views: Vec<Tensor>,
    captures: &mut Vec<Tensor>,
) -> Result<Graph> {
    let (results, taken) = graph.results().split_at(graph.results().len() - views.len());
    let declared = graph.params().len() - captures.len();
    let written = passes::written_params(&graph).into_iter();
    let written: Vec<_> =
        written.filter_map(|at| Some(captures[at.checked_sub(declared)?].identity())).collect();

    let mut b = Builder::new();
    let params: Vec<_> = graph.params().iter().map(|&x| b.param(graph.ty(x).clone())).collect();
    let mut captured = FxHashMap::<Value, Value>::default();
    for (view, &value) in views.into_iter().zip(taken) {
        if !written.contains(&view.root().identity()) {
            captured.insert(value, b.param(view.ty().clone()));
            captures.push(view);
        }
    }
    let replayed = graph.replay(params, |inst, operands| {
        if let Some(&param) = inst.results.first().and_then(|value| captured.get(value)) {
            return Ok(smallvec![param]);
        }
        b.set_origin(inst.origin.clone());
        b.push_all(inst.op.clone(), operands)
    });
    Ok(b.finish(replayed.lift()?.into_iter().take(results.len())))
}

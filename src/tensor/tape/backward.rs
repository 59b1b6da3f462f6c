//! Backward by tape: the tape becomes a graph, the IR differentiates that, and the backward half is
//! replayed as deferred work, which is compiled and cached as any other is.

use std::sync::Arc;

use cranegrad_ir::autodiff;
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::TapeGraph;
use super::{Leaf, Link, Variable, replay};
use crate::error::{IrResult, Result};
use crate::runtime::lock;
use crate::tensor::Tensor;
use crate::tensor::deferred;
use crate::tensor::trace::Mode;

/// Adds the gradient of `Σ output · cotangent` to each leaf. The caller undoes writes on failure.
pub(super) fn run(outputs: Vec<Variable>, cotangents: Vec<Variable>) -> Result<()> {
    let (graph, tape) = TapeGraph::of(outputs, None)?;
    let wrt: Vec<_> = tape.params.iter().map(Variable::is_leaf).collect();
    let of: Vec<_> = (0..graph.results().len()).map(|result| result < cotangents.len()).collect();
    let halves = autodiff::vjp(&graph, &wrt, &of).lift()?;

    let residuals = tape.residuals(&halves.forward, cotangents.len())?;
    let gradients = replay(&halves.backward, cotangents.into_iter().chain(residuals))?;
    // A leaf may feed only a call's unused results. As in PyTorch, it then gets no gradient at all.
    let params = tape.params.into_iter().zip(autodiff::reached(&graph, &of));
    let leaves = params.filter_map(|(Variable { lazy, link }, is_reached)| match link {
        Some(Link::Leaf(leaf)) => Some((leaf, lazy.placement(), is_reached)),
        _ => None,
    });
    let reached = leaves.zip(gradients).filter(|((.., is_reached), _)| *is_reached);
    let placed = reached.map(|((leaf, placement, _), Variable { lazy, link })| {
        Ok((leaf, Variable { lazy: lazy.kept_on(placement)?, link }))
    });
    accumulate(placed.collect::<Result<Vec<_>>>()?.into_iter())?;
    if !Mode::current().retains_graph {
        tape.nodes.iter().for_each(|node| node.free());
    }
    Ok(())
}

/// The gradient of `output` by each of `targets` that it reaches, from its `cotangent`. It is on the tape,
/// unless that is not recording.
pub(super) fn gradients(
    output: Variable,
    cotangent: Variable,
    targets: &[Link],
) -> Result<Vec<Option<Tensor>>> {
    let (graph, tape) = TapeGraph::of(vec![output], Some(targets))?;
    let places: Vec<_> = (0..tape.params.len()).map(|param| tape.place_of(param)).collect();
    let wanted: FxHashSet<_> = targets.iter().map(Link::place).collect();
    let wrt: Vec<_> =
        places.iter().map(|place| place.is_some_and(|own| wanted.contains(&own))).collect();
    let of: Vec<_> = (0..graph.results().len()).map(|result| result == 0).collect();
    let halves = autodiff::vjp(&graph, &wrt, &of).lift()?;
    let mut residuals = tape.residuals(&halves.forward, 1)?;
    if !Mode::current().records_grad {
        residuals.iter_mut().for_each(|residual| residual.link = None);
    }
    let found = replay(&halves.backward, [cotangent].into_iter().chain(residuals))?;

    let (reached, mut totals) = (autodiff::reached(&graph, &of), FxHashMap::<_, Tensor>::default());
    for (param, gradient) in
        (0..wrt.len()).filter(|&param| wrt[param]).zip(found).filter(|own| reached[own.0])
    {
        let own = Tensor::from_variable(gradient.rehomed());
        let total =
            totals.get(&places[param]).map_or(Ok(own.clone()), |earlier| earlier.add(own))?;
        totals.insert(places[param], total);
    }
    let total = |target: &Link| match (totals.get(&Some(target.place())), target) {
        (Some(total), Link::Leaf(leaf)) => leaf.hooks.run(total.copied()?).map(Some),
        (total, _) => total.map(Tensor::copied).transpose(),
    };
    targets.iter().map(total).collect()
}

/// Adds to each leaf's gradient. A leaf that was written between its uses comes once for each value
/// that it had.
fn accumulate(gradients: impl Iterator<Item = (Arc<Leaf>, Variable)>) -> Result<()> {
    let mut totals: IndexMap<_, (Arc<Leaf>, Tensor)> = IndexMap::new();
    for (leaf, gradient) in gradients {
        let mut total = Tensor::from_variable(gradient);
        if let Some((_, earlier)) = totals.get(&Arc::as_ptr(&leaf)) {
            total = earlier.add(total)?;
        }
        totals.insert(Arc::as_ptr(&leaf), (leaf, total));
    }
    let (mut leaves, mut sums) = (Vec::new(), Vec::new());
    for (leaf, total) in totals.into_values() {
        sums.push(deferred::row_major(&leaf.hooks.run(total)?.variable()?.lazy)?);
        leaves.push(leaf);
    }
    // All that can fail comes before the first leaf changes. A table that its backward updates has
    // a gradient of zeros, which must not cost the table's size.
    deferred::force_all(sums.iter().filter(|lazy| !lazy.is_pending_zero()))?;
    for (leaf, lazy) in leaves.iter().zip(sums) {
        let is_zero = lazy.is_pending_zero();
        let (mut grad, new) = (lock(&leaf.grad), Tensor::from_variable(lazy.into()));
        match &*grad {
            Some(_) if is_zero => {}
            Some(sum) => sum.add_(new).and_then(|_| sum.variable()?.lazy.array()).map(drop)?,
            None => *grad = Some(new),
        }
    }
    Ok(())
}

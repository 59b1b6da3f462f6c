//! Backward by tape: the tape becomes a graph, the IR differentiates that, and the backward half is
//! replayed as deferred work, which is compiled and cached as any other is.

use std::sync::Arc;

use cranegrad_ir::{Builder, Graph, Results, Value, autodiff};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::node::Record;
use super::{Leaf, Link, Operand, TapeNode, Variable, replay};
use crate::error::{IrResult, Result, error};
use crate::runtime::lock;
use crate::tensor::Tensor;
use crate::tensor::deferred::{self, LazyValue};
use crate::tensor::trace::Mode;

/// Adds the gradient of `Σ output · cotangent` to each leaf. The caller undoes writes on failure.
pub(super) fn run(outputs: Vec<Variable>, cotangents: Vec<Variable>) -> Result<()> {
    let (graph, tape) = TapeGraph::of(outputs)?;
    let wrt: Vec<_> = tape.params.iter().map(|(leaf, _)| leaf.is_some()).collect();
    let of: Vec<_> = (0..graph.results().len()).map(|result| result < cotangents.len()).collect();
    let halves = autodiff::vjp(&graph, &wrt, &of).lift()?;

    let residuals = tape.residuals(&halves.forward, cotangents.len())?;
    let gradients = replay(&halves.backward, cotangents.into_iter().chain(residuals))?;
    // A leaf may feed only a call's unused results. As in PyTorch, it then gets no gradient at all.
    let params = tape.params.into_iter().zip(autodiff::reached(&graph, &of));
    let leaves =
        params.filter_map(|((leaf, lazy), is_reached)| Some((leaf?, lazy.placement(), is_reached)));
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

/// What the graph of a tape was made from.
#[derive(Default)]
struct TapeGraph {
    params: Vec<(Option<Arc<Leaf>>, LazyValue)>,
    /// The lazy values of the graph's results after the outputs: those that nodes have kept.
    kept: Vec<LazyValue>,
    /// Oldest first.
    nodes: Vec<Arc<TapeNode>>,
}

impl TapeGraph {
    fn of(outputs: Vec<Variable>) -> Result<(Graph, TapeGraph)> {
        let as_node = |output: Variable| match output.rehomed().link {
            Some(Link::Result(node, _)) => node,
            _ => unreachable!("each output is on the tape"),
        };
        let outputs: Vec<_> = outputs.into_iter().map(as_node).collect();
        let (mut b, mut tape, mut kept) = (Builder::new(), TapeGraph::default(), Vec::new());
        let mut results: FxHashMap<u64, Results<Value>> = FxHashMap::default();
        let mut params = FxHashMap::default();
        for (node, record) in ancestors(&outputs)? {
            let operand = |operand: &Operand| {
                let (leaf, lazy) = match operand {
                    Operand::Result(node, number) => return results[&node.serial][*number],
                    Operand::Leaf(leaf, lazy) => (Some(leaf), lazy),
                    Operand::Constant(lazy) => (None, lazy),
                };
                *params.entry((leaf.map(Arc::as_ptr), lazy.identity())).or_insert_with(|| {
                    tape.params.push((leaf.cloned(), lazy.clone()));
                    b.param(lazy.ty().clone())
                })
            };
            let operands: SmallVec<[_; 3]> = record.operands.iter().map(operand).collect();
            b.set_origin(record.origin);
            let mut values = b.push_all(record.op, &operands).lift()?;
            for ((value, lazy), hooks) in values.iter_mut().zip(record.kept).zip(&node.hooks) {
                if let Some(lazy) = lazy {
                    kept.push(*value);
                    tape.kept.push(lazy);
                }
                if let Some(hooks) = hooks.call(b.ty(*value)) {
                    *value = b.push(hooks, &[*value]).lift()?;
                }
            }
            results.insert(node.serial, values);
            tape.nodes.push(node);
        }
        Ok((b.finish(outputs.iter().map(|node| results[&node.serial][0]).chain(kept)), tape))
    }

    /// The residuals of `forward`, computed from the nearest values that were kept.
    fn residuals(&self, forward: &Graph, outputs: usize) -> Result<Vec<Variable>> {
        let (kept, residuals) = forward.results()[outputs..].split_at(self.kept.len());
        let mut known: Vec<Option<LazyValue>> = vec![None; forward.value_count()];
        let params = forward.params().iter().zip(self.params.iter().map(|(_, lazy)| lazy));
        for (value, lazy) in params.chain(kept.iter().zip(&self.kept)) {
            known[value.index()] = Some(lazy.clone());
        }
        let get = |known: &[Option<LazyValue>], x: &Value| {
            known[x.index()].clone().expect("it came earlier")
        };
        let is_known = |value: Value| known[value.index()].is_some();
        for inst in deferred::missing_insts(forward, residuals.iter().copied(), is_known) {
            let operands: SmallVec<[_; 3]> = inst.operands.iter().map(|x| get(&known, x)).collect();
            let results = deferred::apply(&inst.origin, &inst.op, &operands)?;
            for (value, result) in inst.results.iter().zip(results) {
                known[value.index()].get_or_insert(result);
            }
        }
        Ok(residuals.iter().map(|x| get(&known, x).into()).collect())
    }
}

/// `roots` and all the nodes that they came from, oldest first.
fn ancestors(roots: &[Arc<TapeNode>]) -> Result<Vec<(Arc<TapeNode>, Record)>> {
    let (mut unread, mut seen, mut nodes) = (roots.to_vec(), FxHashSet::default(), Vec::new());
    while let Some(node) = unread.pop() {
        let record = node.record().ok_or_else(freed)?;
        for operand in &record.operands {
            if let Operand::Result(parent, _) = operand
                && seen.insert(parent.serial)
            {
                unread.push(parent.clone());
            }
        }
        nodes.push((node, record));
    }
    nodes.sort_unstable_by_key(|(node, _)| node.serial);
    Ok(nodes)
}

fn freed() -> crate::Error {
    let cause = error!(
        Gradient,
        "an earlier backward pass has freed part of this tape; run that one within `retain_graph`, \
         or detach what is carried from step to step"
    );
    cause.named("backward")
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

//! The part of the tape that leads to some outputs, as a graph.

use std::sync::Arc;

use cranegrad_ir::{BinaryOp, Builder, Graph, Op, Results, Scalar, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::node::Record;
use super::{Link, Operand, Place, TapeNode, Variable};
use crate::error::{IrResult, Result, error};
use crate::tensor::deferred::{self, LazyValue};

/// What the graph of a tape was made from.
#[derive(Default)]
pub(super) struct TapeGraph {
    pub params: Vec<Variable>,
    /// For each of the graph's results after the outputs: its value, if a node has kept that, and its
    /// place on the tape, if gradients are to be differentiated again.
    known: Vec<(Option<LazyValue>, Option<Link>)>,
    /// The parameters that are zeros added to a target, which have its gradient.
    nudges: FxHashMap<usize, Place>,
    is_linked: bool,
    /// Oldest first.
    pub nodes: Vec<Arc<TapeNode>>,
}

impl TapeGraph {
    /// With `targets`, a parameter has the gradient of each, and residuals are on the tape.
    pub fn of(outputs: Vec<Variable>, targets: Option<&[Link]>) -> Result<(Graph, TapeGraph)> {
        let as_node = |output: Variable| match output.rehomed().link {
            Some(Link::Result(node, _)) => node,
            _ => unreachable!("each output is on the tape"),
        };
        let outputs: Vec<_> = outputs.into_iter().map(as_node).collect();
        let (mut b, mut known) = (Builder::new(), Vec::new());
        let mut tape = TapeGraph { is_linked: targets.is_some(), ..TapeGraph::default() };
        let targets: FxHashSet<_> = targets.into_iter().flatten().map(Link::place).collect();
        let mut results: FxHashMap<u64, Results<Value>> = FxHashMap::default();
        let mut params = FxHashMap::default();
        for (node, record) in ancestors(&outputs)? {
            let operand = |operand: &Operand| {
                let (link, lazy) = match operand {
                    Operand::Result(node, number) => return results[&node.serial][*number],
                    Operand::Leaf(leaf, lazy) => (Some(Link::Leaf(leaf.clone())), lazy),
                    Operand::Constant(lazy) => (None, lazy),
                };
                *params.entry((link.as_ref().map(Link::place), lazy.identity())).or_insert_with(
                    || {
                        tape.params.push(Variable { lazy: lazy.clone(), link });
                        b.param(lazy.ty().clone())
                    },
                )
            };
            let operands: SmallVec<[_; 3]> = record.operands.iter().map(operand).collect();
            b.set_origin(record.origin);
            let mut values = b.push_all(record.op, &operands).lift()?;
            for (number, (value, kept)) in values.iter_mut().zip(record.kept).enumerate() {
                let link = (tape.is_linked && b.ty(*value).dtype.is_float())
                    .then(|| Link::Result(node.clone(), number));
                let mut versions: SmallVec<[_; 3]> = [*value][..].into();
                if let Some(place) =
                    link.as_ref().map(Link::place).filter(|place| targets.contains(place))
                {
                    *value = tape.nudged(&mut b, *value, place)?;
                    versions.push(*value);
                }
                if let Some(hooks) = node.hooks[number].call(b.ty(*value)) {
                    *value = b.push(hooks, &[*value]).lift()?;
                    versions.push(*value);
                }
                for version in versions.into_iter().filter(|_| kept.is_some() || link.is_some()) {
                    known.push(version);
                    tape.known.push((kept.clone(), link.clone()));
                }
            }
            results.insert(node.serial, values);
            tape.nodes.push(node);
        }
        Ok((b.finish(outputs.iter().map(|node| results[&node.serial][0]).chain(known)), tape))
    }

    /// `value` plus a new parameter. That is `-0.0`, which changes no float.
    fn nudged(&mut self, b: &mut Builder, value: Value, place: Place) -> Result<Value> {
        let ty = b.ty(value).clone();
        self.nudges.insert(self.params.len(), place);
        self.params
            .push(deferred::defer(&None, &Op::Const(Scalar::Float(-0.0), ty.clone()), &[])?.into());
        let zeros = b.param(ty);
        b.binary(BinaryOp::Add, value, zeros).lift()
    }

    /// The place on the tape whose gradient this parameter has, or has part of.
    pub fn place_of(&self, param: usize) -> Option<Place> {
        self.nudges
            .get(&param)
            .copied()
            .or_else(|| self.params[param].link.as_ref().map(Link::place))
    }

    /// The residuals of `forward`, computed from the nearest values that were kept.
    pub fn residuals(&self, forward: &Graph, outputs: usize) -> Result<Vec<Variable>> {
        let (listed, residuals) = forward.results()[outputs..].split_at(self.known.len());
        let mut known: Vec<(Option<LazyValue>, Option<Link>)> =
            vec![(None, None); forward.value_count()];
        for (value, Variable { lazy, link }) in forward.params().iter().zip(&self.params) {
            known[value.index()] = (Some(lazy.clone()), link.clone().filter(|_| self.is_linked));
        }
        listed.iter().zip(&self.known).for_each(|(value, own)| known[value.index()] = own.clone());
        let get = |known: &[(Option<LazyValue>, Option<Link>)], x: &Value| {
            let (lazy, link) = known[x.index()].clone();
            Variable { lazy: lazy.expect("it came earlier"), link }
        };
        let is_known = |value: Value| known[value.index()].0.is_some();
        for inst in deferred::missing_insts(forward, residuals.iter().copied(), is_known) {
            let operands: SmallVec<[_; 3]> = inst.operands.iter().map(|x| get(&known, x)).collect();
            for (value, result) in
                inst.results.iter().zip(super::apply(&inst.origin, &inst.op, &operands)?)
            {
                let (lazy, link) = &mut known[value.index()];
                lazy.get_or_insert(result.lazy);
                *link = link.take().or(result.link);
            }
        }
        Ok(residuals.iter().map(|x| get(&known, x)).collect())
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

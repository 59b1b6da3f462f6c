//! The tape: how each value outside a trace came from the tensors that require gradients.
//!
//! A node keeps its result only if that is costly to compute again. Holding a lazy value makes the
//! forward program store it, so keeping them all would undo fusion. A backward pass frees the nodes
//! that it went through.

mod api;
mod backward;
mod graph;
mod hook;
mod node;

use std::sync::{Arc, Mutex};

use cranegrad_ir::{Graph, Op, Origin, Results};
use smallvec::SmallVec;

pub use api::backward;
use hook::Hooks;
pub(crate) use node::ViewNode;
use node::{Operand, TapeNode};

use crate::error::Result;
use crate::tensor::deferred::{self, LazyValue};
use crate::tensor::{Tensor, WeakTensor, trace};

/// A value, and its place on the tape if it has one.
#[derive(Clone)]
pub(crate) struct Variable {
    pub lazy: LazyValue,
    pub link: Option<Link>,
}

#[derive(Clone)]
pub(crate) enum Link {
    Leaf(Arc<Leaf>),
    /// A node, and the number of one of its results.
    Result(Arc<TapeNode>, usize),
}

/// Equal for two links to one place, while that is alive.
type Place = (usize, usize);

impl Link {
    fn place(&self) -> Place {
        match self {
            Link::Leaf(leaf) => (Arc::as_ptr(leaf).addr(), 0),
            Link::Result(node, number) => (Arc::as_ptr(node).addr(), *number),
        }
    }
}

/// Where the gradient of a tensor that requires one adds up.
pub(crate) struct Leaf {
    /// The tensor that the leaf was made from. Two leaves of one tensor may have been meant as one parameter.
    pub source: WeakTensor,
    grad: Mutex<Option<Tensor>>,
    hooks: Hooks,
}

impl From<LazyValue> for Variable {
    fn from(lazy: LazyValue) -> Variable {
        Variable { lazy, link: None }
    }
}

impl Variable {
    pub fn is_leaf(&self) -> bool {
        matches!(self.link, Some(Link::Leaf(_)))
    }

    /// This value, for another tensor to hold: no leaf, and with hooks of its own.
    pub fn rehomed(self) -> Variable {
        let node = || Link::Result(TapeNode::new(&None, &Op::Copy, [(&self).into()], 1), 0);
        Variable { link: self.link.is_some().then(node), lazy: self.lazy }
    }

    /// The view `op` of this value.
    pub fn view(self, origin: &Option<Origin>, op: &Op, shared: &ViewNode) -> Result<Variable> {
        let lazy = deferred::defer(origin, op, std::slice::from_ref(&self.lazy))?;
        if self.link.is_none() || *op == Op::Detach {
            return Ok(lazy.into());
        }
        Ok(Variable { lazy, link: Some(Link::Result(shared.of(origin, op, &self), 0)) })
    }

    /// This place on the tape with another value, as after a write that no gradient follows.
    pub fn overwritten(self, lazy: LazyValue) -> Variable {
        let Some(Link::Result(node, number)) = &self.link else { return Variable { lazy, ..self } };
        let op = Op::Update(vec![Op::Detach]);
        // Such writes do not chain, or each would keep the one before.
        let earlier = node.record().filter(|own| own.op == op && node.hooks[*number].is_empty());
        let base = earlier.map_or_else(|| (&self).into(), |mut record| record.operands.remove(0));
        let node = TapeNode::new(&None, &op, [base, Operand::Constant(lazy.clone())], 1);
        Variable { lazy, link: Some(Link::Result(node, 0)) }
    }
}

/// `op(operands)`, deferred, and put on the tape if an operand is.
pub(crate) fn apply(
    origin: &Option<Origin>,
    op: &Op,
    operands: &[Variable],
) -> Result<Results<Variable>> {
    let values: SmallVec<[_; 3]> = operands.iter().map(|x| x.lazy.clone()).collect();
    let results = deferred::apply(origin, op, &values)?;
    let is_float = |lazy: &LazyValue| lazy.ty().dtype.is_float();
    if *op == Op::Detach
        || operands.iter().all(|x| x.link.is_none())
        || !results.iter().any(is_float)
    {
        return Ok(results.into_iter().map(Variable::from).collect());
    }
    let node = TapeNode::new(origin, op, operands.iter().map(Operand::from), results.len());
    if is_costly(op) {
        results.iter().enumerate().for_each(|(number, lazy)| node.keep(number, lazy));
    }
    // A matmul's operands are stored in any case.
    for operand in operands.iter().filter(|_| op.is_contraction()) {
        if let Some(Link::Result(node, number)) = &operand.link {
            node.keep(*number, &operand.lazy);
        }
    }
    let link =
        |number, lazy: &LazyValue| is_float(lazy).then(|| Link::Result(node.clone(), number));
    Ok(results
        .into_iter()
        .enumerate()
        .map(|(n, lazy)| Variable { link: link(n, &lazy), lazy })
        .collect())
}

/// Applies each instruction of the functional `graph`, and puts in each hand-written derivative.
pub(crate) fn replay(
    graph: &Graph,
    args: impl IntoIterator<Item = Variable>,
) -> Result<Vec<Variable>> {
    graph.replay(args, |inst, operands: &[Variable]| match inst.op.as_call() {
        Some(call) if trace::has_pending_derivative(call) => {
            let operands = operands.iter().map(|x| Tensor::from_variable(x.clone().rehomed()));
            trace::put_in_derivative(call, operands.collect())?
                .iter()
                .map(Tensor::operand)
                .collect()
        }
        _ => apply(&inst.origin, &inst.op, operands),
    })
}

fn is_costly(op: &Op) -> bool {
    match op.body() {
        Some(body) => body.insts().iter().any(|inst| is_costly(&inst.op)),
        None => matches!(
            op,
            Op::Matmul
                | Op::Reduce(..)
                | Op::Cumsum(_)
                | Op::Argsort(_)
                | Op::ScatterAdd(_)
                | Op::Scatter(..)
                | Op::Call(_)
        ),
    }
}

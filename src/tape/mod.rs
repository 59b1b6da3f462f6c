//! The tape: how each value outside a trace came from the tensors that require gradients.
//!
//! A node keeps its result only if that is costly to compute again. Holding a term makes the
//! forward program store it, so keeping them all would undo fusion.

mod api;
mod backward;
mod hook;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use cranegrad_ir::{Graph, Op, Origin, Results};
use smallvec::SmallVec;

pub use api::backward;
use hook::Hooks;

use crate::deferred::{self, Term};
use crate::error::Result;
use crate::memory::lock;
use crate::tensor::Tensor;
use crate::trace;

/// A value, and its place on the tape if it has one.
#[derive(Clone)]
pub(crate) struct Variable {
    pub term: Term,
    pub link: Option<Link>,
}

#[derive(Clone)]
pub(crate) enum Link {
    Leaf(Arc<Leaf>),
    /// A node, and the number of one of its results.
    Result(Arc<Node>, usize),
}

/// Where the gradient of a tensor that requires one adds up.
#[derive(Default)]
pub(crate) struct Leaf {
    grad: Mutex<Option<Tensor>>,
    hooks: Hooks,
}

pub(crate) struct Node {
    /// Later nodes have higher numbers.
    serial: u64,
    op: Op,
    origin: Option<Origin>,
    operands: SmallVec<[Operand; 2]>,
    results: Results<Output>,
}

/// A [`Variable`] that does not hold a node's term.
enum Operand {
    Constant(Term),
    Leaf(Arc<Leaf>, Term),
    Result(Arc<Node>, usize),
}

#[derive(Default)]
struct Output {
    kept: OnceLock<Term>,
    hooks: Hooks,
}

/// The node of a view, which all its uses share until its base is written.
#[derive(Default)]
pub(crate) struct ViewNode(Mutex<Option<Arc<Node>>>);

impl From<Term> for Variable {
    fn from(term: Term) -> Variable {
        Variable { term, link: None }
    }
}

impl Variable {
    pub fn is_leaf(&self) -> bool {
        matches!(self.link, Some(Link::Leaf(_)))
    }

    /// The same value, for another tensor to hold: no leaf, and with hooks of its own.
    pub fn rehomed(self) -> Variable {
        let node = || Link::Result(Node::new(&None, &Op::Copy, std::slice::from_ref(&self), 1), 0);
        Variable { link: self.link.is_some().then(node), term: self.term }
    }

    /// The view `op` of this value.
    pub fn view(self, origin: &Option<Origin>, op: &Op, shared: &ViewNode) -> Result<Variable> {
        let term = deferred::defer(origin, op, std::slice::from_ref(&self.term))?;
        if self.link.is_none() || *op == Op::Detach {
            return Ok(term.into());
        }
        let mut shared = lock(&shared.0);
        let current = shared.take().filter(|node| node.operands[0].is(&self));
        let node = shared.insert(current.unwrap_or_else(|| Node::new(origin, op, &[self], 1)));
        Ok(Variable { term, link: Some(Link::Result(node.clone(), 0)) })
    }
}

/// `op(operands)`, deferred, and put on the tape if an operand is.
pub(crate) fn apply(
    origin: &Option<Origin>,
    op: &Op,
    operands: &[Variable],
) -> Result<Results<Variable>> {
    let terms: SmallVec<[_; 3]> = operands.iter().map(|x| x.term.clone()).collect();
    let results = deferred::apply(origin, op, &terms)?;
    let is_float = |term: &Term| term.ty().dtype.is_float();
    if *op == Op::Detach
        || operands.iter().all(|x| x.link.is_none())
        || !results.iter().any(is_float)
    {
        return Ok(results.into_iter().map(Variable::from).collect());
    }
    let node = Node::new(origin, op, operands, results.len());
    if is_costly(op) {
        results.iter().zip(&node.results).for_each(|(term, output)| output.keep(term));
    }
    // A product's operands are stored in any case.
    for operand in operands.iter().filter(|_| *op == Op::Matmul) {
        if let Some(Link::Result(node, number)) = &operand.link {
            node.results[*number].keep(&operand.term);
        }
    }
    let link = |number, term: &Term| is_float(term).then(|| Link::Result(node.clone(), number));
    Ok(results
        .into_iter()
        .enumerate()
        .map(|(n, term)| Variable { link: link(n, &term), term })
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
                | Op::Call(_)
        ),
    }
}

impl Node {
    fn new(origin: &Option<Origin>, op: &Op, operands: &[Variable], results: usize) -> Arc<Node> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let operand = |x: &Variable| match &x.link {
            None => Operand::Constant(x.term.clone()),
            Some(Link::Leaf(leaf)) => Operand::Leaf(leaf.clone(), x.term.clone()),
            Some(Link::Result(node, number)) => Operand::Result(node.clone(), *number),
        };
        Arc::new(Node {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            op: op.clone(),
            origin: origin.clone(),
            operands: operands.iter().map(operand).collect(),
            results: std::iter::repeat_with(Output::default).take(results).collect(),
        })
    }
}

impl Operand {
    fn is(&self, variable: &Variable) -> bool {
        match (self, &variable.link) {
            (Operand::Leaf(_, term), Some(Link::Leaf(_))) => {
                term.identity() == variable.term.identity()
            }
            (Operand::Result(own, n), Some(Link::Result(other, m))) => {
                Arc::ptr_eq(own, other) && n == m
            }
            _ => false,
        }
    }
}

impl Output {
    fn keep(&self, term: &Term) {
        self.kept.get_or_init(|| term.clone());
    }
}

/// Unlinks a chain of nodes in a loop, where the derived drop would recurse along it.
impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.operands);
        while let Some(operand) = orphans.pop() {
            if let Operand::Result(node, _) = operand
                && let Some(mut node) = Arc::into_inner(node)
            {
                orphans.append(&mut node.operands);
            }
        }
    }
}

//! One operation on the tape.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use cranegrad_ir::{BinaryOp, Op, Origin, Results, UnaryOp};
use smallvec::SmallVec;

use super::{Hooks, Leaf, Link, Variable};
use crate::runtime::lock;
use crate::tensor::deferred::LazyValue;

pub(crate) struct TapeNode {
    /// Later nodes have higher numbers.
    pub(super) serial: u64,
    /// Absent once a backward pass has freed it.
    record: Mutex<Option<Record>>,
    pub(super) hooks: Results<Hooks>,
}

/// How a node's results were computed.
#[derive(Clone)]
pub(super) struct Record {
    pub op: Op,
    pub origin: Option<Origin>,
    pub operands: SmallVec<[Operand; 2]>,
    /// For each result, its value if that is costly to compute again.
    pub kept: Results<Option<LazyValue>>,
}

/// A [`Variable`] that does not hold a node's lazy value.
#[derive(Clone)]
pub(super) enum Operand {
    Constant(LazyValue),
    Leaf(Arc<Leaf>, LazyValue),
    Result(Arc<TapeNode>, usize),
}

/// The node of a view, which all its uses share until its base is written. It is kept alive only for hooks.
#[derive(Default)]
pub(crate) struct ViewNode(Mutex<(Weak<TapeNode>, Option<Arc<TapeNode>>)>);

impl TapeNode {
    pub(super) fn new(
        origin: &Option<Origin>,
        op: &Op,
        operands: impl IntoIterator<Item = Operand>,
        results: usize,
    ) -> Arc<TapeNode> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let record = Record {
            op: op.clone(),
            origin: origin.clone(),
            operands: operands.into_iter().collect(),
            kept: Results::from_elem(None, results),
        };
        Arc::new(TapeNode {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            record: Mutex::new(Some(record)),
            hooks: std::iter::repeat_with(Hooks::default).take(results).collect(),
        })
    }

    pub(super) fn record(&self) -> Option<Record> {
        lock(&self.record).clone()
    }

    pub(super) fn keep(&self, result: usize, lazy: &LazyValue) {
        if let Some(record) = &mut *lock(&self.record) {
            record.kept[result].get_or_insert_with(|| lazy.clone());
        }
    }

    /// Lets go of what backward needed. The nodes that this one came from must have been freed first.
    ///
    /// As in PyTorch, views, casts and sums of leaves serve any number of passes. They hold about as
    /// much as their own results.
    pub(super) fn free(&self) {
        let mut slot = lock(&self.record);
        let Some(record) = &mut *slot else { return };
        let is_whole = |operand: &Operand| match operand {
            Operand::Result(node, _) => lock(&node.record).is_some(),
            _ => true,
        };
        if saves_nothing(&record.op) && record.operands.iter().all(is_whole) {
            record.kept.fill(None);
            return;
        }
        // A user's destructors must not run under the lock.
        let freed = slot.take();
        drop((slot, freed));
        self.hooks.iter().for_each(Hooks::clear);
    }

    /// Drops all else first. A hook may hold an earlier node, and must not be the last to do so.
    fn take_operands(&mut self) -> SmallVec<[Operand; 2]> {
        self.hooks.clear();
        lock(&self.record).take().map(|record| record.operands).unwrap_or_default()
    }
}

fn saves_nothing(op: &Op) -> bool {
    op.is_view()
        || matches!(
            op,
            Op::Copy
                | Op::Convert(_)
                | Op::Concat(_)
                | Op::Unary(UnaryOp::Neg)
                | Op::Binary(BinaryOp::Add | BinaryOp::Sub)
        )
}

/// Unlinks a chain of nodes in a loop, where the derived drop would recurse along it.
impl Drop for TapeNode {
    fn drop(&mut self) {
        let mut orphans = self.take_operands();
        while let Some(operand) = orphans.pop() {
            if let Operand::Result(node, _) = operand
                && let Some(mut node) = Arc::into_inner(node)
            {
                orphans.append(&mut node.take_operands());
            }
        }
    }
}

impl ViewNode {
    /// The node of the view `op` of `base`.
    pub(super) fn of(&self, origin: &Option<Origin>, op: &Op, base: &Variable) -> Arc<TapeNode> {
        let mut shared = lock(&self.0);
        let is_current = |node: &Arc<TapeNode>| {
            lock(&node.record).as_ref().is_some_and(|record| record.operands[0].is(base))
        };
        shared.0.upgrade().filter(is_current).unwrap_or_else(|| {
            let node = TapeNode::new(origin, op, [base.into()], 1);
            *shared = (Arc::downgrade(&node), None);
            node
        })
    }

    /// Keeps the present node for later uses of the view, although none may hold it now.
    pub fn pin(&self) {
        let mut shared = lock(&self.0);
        shared.1 = shared.0.upgrade();
    }
}

impl From<&Variable> for Operand {
    fn from(variable: &Variable) -> Operand {
        match &variable.link {
            None => Operand::Constant(variable.lazy.clone()),
            Some(Link::Leaf(leaf)) => Operand::Leaf(leaf.clone(), variable.lazy.clone()),
            Some(Link::Result(node, number)) => Operand::Result(node.clone(), *number),
        }
    }
}

impl Operand {
    fn is(&self, variable: &Variable) -> bool {
        match (self, &variable.link) {
            (Operand::Leaf(_, lazy), Some(Link::Leaf(_))) => {
                lazy.identity() == variable.lazy.identity()
            }
            (Operand::Result(own, n), Some(Link::Result(other, m))) => {
                Arc::ptr_eq(own, other) && n == m
            }
            _ => false,
        }
    }
}

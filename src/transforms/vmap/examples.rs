//! The examples that each thread is tracing, so that a generator can draw for each of them.
//!
//! An example's number is an ordinary mapped value. So a draw is the same wherever its graph is run
//! again, as in the backward of a `checkpoint`, even if that is mapped over something else.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::runtime::on_exit;
use crate::tensor::Tensor;
use crate::tensor::tree::{Leaves, Tree, Visitor};

thread_local! {
    /// One for each `vmap` that is being traced, the outermost first.
    static OPEN: RefCell<Vec<Example>> = const { RefCell::new(Vec::new()) };
}

struct Example {
    opened: StartOrder,
    number: Tensor,
    /// The root of each of the example's tensors, and that of the batch which it is taken from.
    roots: Vec<(usize, usize)>,
}

/// When a `vmap` or a generator began, relative to others. In a tree, it is neither key nor input.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct StartOrder(u64);

impl StartOrder {
    pub fn now() -> StartOrder {
        static CLOCK: AtomicU64 = AtomicU64::new(0);
        StartOrder(CLOCK.fetch_add(1, Ordering::Relaxed))
    }
}

impl Tree for StartOrder {
    fn visit(&self, _: &mut Visitor) {}

    fn rebuild(&self, _: &mut Leaves) -> StartOrder {
        *self
    }
}

/// Runs `body`, which traces the example of `batch` that has this `number` and these `tensors`.
pub(super) fn within<R>(
    number: Tensor,
    tensors: &[Tensor],
    batch: &[Tensor],
    body: impl FnOnce() -> R,
) -> R {
    let root = |tensor: &Tensor| tensor.root().identity();
    let roots = tensors.iter().map(root).zip(batch.iter().map(root)).collect();
    OPEN.with_borrow_mut(|open| open.push(Example { opened: StartOrder::now(), number, roots }));
    let _close = on_exit(|| drop(OPEN.with_borrow_mut(Vec::pop)));
    body()
}

/// The number of the example in each open `vmap` whose examples share `state`. They do if `state` was
/// `made` before that `vmap` began, and is not mapped by it.
pub(crate) fn examples_sharing(state: &Tensor, made: StartOrder) -> Vec<Tensor> {
    let mut root = state.root().identity();
    let mut numbers = Vec::new();
    OPEN.with_borrow(|open| {
        for example in open.iter().rev().take_while(|example| example.opened > made) {
            match example.roots.iter().find(|(own, _)| *own == root) {
                Some(&(_, batch)) => root = batch,
                None => numbers.push(example.number.clone()),
            }
        }
    });
    numbers
}

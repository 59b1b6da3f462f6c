//! The user-level operation that is running.
//!
//! Operations are compositions of other operations. Errors and instructions are attributed to the
//! outermost, since that is the one that the user called.

use std::cell::RefCell;

use cranegrad_ir::Origin;

use super::check_live;
use crate::{Result, Tensor};

thread_local! {
    static RUNNING: RefCell<Option<Origin>> = const { RefCell::new(None) };
}

/// Runs `body` as the operation `name` on `operands`.
pub(crate) fn op<'a, R>(
    name: &str,
    operands: impl IntoIterator<Item = &'a Tensor> + Clone,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    struct Running;
    impl Drop for Running {
        fn drop(&mut self) {
            RUNNING.set(None);
        }
    }

    if RUNNING.with_borrow(Option::is_some) {
        return body();
    }
    RUNNING.set(Some(Origin::new(name)));
    let _running = Running;
    let result = operands.clone().into_iter().try_for_each(check_live).and_then(|()| body());
    result.map_err(|error| error.in_op(name, operands.into_iter().map(Tensor::describe)))
}

pub(super) fn origin() -> Option<Origin> {
    RUNNING.with_borrow(Clone::clone)
}

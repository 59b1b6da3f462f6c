//! The user-level operation that is running.
//!
//! Operations are compositions of other operations. Errors and instructions are attributed to the
//! outermost, since that is the one that the user called, and only its results need be fresh.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering};

use cranegrad_ir::{Op, Origin, Type};

use super::check_live;
use super::fresh::{Outcome, dense_like, fresh};
use crate::runtime::float_mode::StandardFloats;
use crate::{Result, Tensor};

thread_local! {
    static NAME: RefCell<Option<Origin>> = const { RefCell::new(None) };
    static COMPOSITE: Cell<Option<Composite>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Composite {
    id: u64,
    /// Whether it has only worked element by element so far.
    is_pointwise: bool,
}

/// Puts back the scope that was left, however the inner one ends.
struct Outer(Option<Origin>, Option<Composite>);

impl Drop for Outer {
    fn drop(&mut self) {
        NAME.set(self.0.take());
        COMPOSITE.set(self.1);
    }
}

fn enter<R>(name: Option<Origin>, composite: Option<Composite>, body: impl FnOnce() -> R) -> R {
    // An operation may round a number to its operand's dtype.
    let _floats = StandardFloats::enter();
    let _outer = Outer(NAME.replace(name), COMPOSITE.replace(composite));
    body()
}

/// Runs `body` as the operation `name` on `operands`, and gives what it gives: for views, writes,
/// and whatever gives no tensor.
pub(crate) fn named<'a, R>(
    name: &str,
    operands: impl IntoIterator<Item = &'a Tensor> + Clone,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if NAME.with_borrow(Option::is_some) {
        return body();
    }
    let checked = || operands.clone().into_iter().try_for_each(check_live).and_then(|()| body());
    let result = enter(Some(Origin::new(name)), None, checked);
    result.map_err(|error| error.in_op(name, operands.into_iter().map(Tensor::describe)))
}

/// As [`named`], for an operation whose results share storage with nothing, whatever `body` gives.
pub(crate) fn op<'a, R: Outcome>(
    name: &str,
    operands: impl IntoIterator<Item = &'a Tensor> + Clone,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    if is_in_composite() {
        return body();
    }
    named(name, operands.clone(), || {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        enter(origin(), Some(Composite { id, is_pointwise: true }), || {
            let results = body()?;
            let is_pointwise = COMPOSITE.get().is_some_and(|composite| composite.is_pointwise);
            let has_strides =
                is_pointwise && operands.clone().into_iter().any(|x| x.own_strides().is_some());
            let guides: Vec<_> = operands.into_iter().filter(|_| has_strides).collect();
            results.map_tensors(|result| {
                let strides = dense_like(&result.ty().shape, &guides);
                fresh(result, id, strides)
            })
        })
    })
}

/// Runs a user's code, such as a custom op's, outside the operation that is running.
pub(crate) fn as_user<R>(body: impl FnOnce() -> R) -> R {
    enter(None, None, body)
}

/// Notes that the operation has applied `primitive`, whose first operand has the type `operand`.
pub(super) fn note(primitive: &Op, operand: Option<&Type>) {
    let is_pointwise = match primitive {
        Op::Reshape(shape) => operand.is_some_and(|ty| ty.rank() == shape.len()),
        Op::Const(..) | Op::Broadcast(_) | Op::Detach | Op::Flip(_) => true,
        _ => primitive.is_elementwise(),
    };
    if !is_pointwise {
        note_row_major();
    }
}

/// Gives the operation's results row-major strides, as PyTorch does, whatever its operands have.
pub(crate) fn note_row_major() {
    COMPOSITE.set(COMPOSITE.get().map(|composite| Composite { is_pointwise: false, ..composite }));
}

pub(crate) fn origin() -> Option<Origin> {
    NAME.with_borrow(Clone::clone)
}

/// The identity of the outermost [`op`] that is running.
pub(crate) fn composite() -> Option<u64> {
    COMPOSITE.get().map(|composite| composite.id)
}

pub(crate) fn is_in_composite() -> bool {
    composite().is_some()
}

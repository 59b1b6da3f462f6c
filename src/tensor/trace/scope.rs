//! The user-level operation that is running.
//!
//! Operations are compositions of other operations. Errors and instructions are attributed to the
//! outermost, since that is the one that the user called, and only its results need be fresh.

use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cranegrad_ir::{Op, Origin, Type};

use super::check_live;
use super::fresh::{OpResults, dense_like, fresh};
use super::symbols::unanswered;
use crate::runtime::float_mode::StandardFloats;
use crate::runtime::on_exit;
use crate::{Result, Tensor};

thread_local! {
    static NAME: RefCell<Option<Origin>> = const { RefCell::new(None) };
    static SCOPE: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
    static RUNNING: Cell<Option<RunningOp>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct RunningOp {
    id: u64,
    /// Whether the operation has only worked element by element so far.
    is_pointwise: bool,
}

fn enter<R>(name: Option<Origin>, running: Option<RunningOp>, body: impl FnOnce() -> R) -> R {
    // An operation may round a number to its operand's dtype.
    let _floats = StandardFloats::enter();
    let (outer_name, outer_running) = (NAME.replace(name), RUNNING.replace(running));
    let _restore = on_exit(|| {
        NAME.set(outer_name);
        RUNNING.set(outer_running);
    });
    body()
}

/// Runs `body`, and has errors and a [`profile`](crate::profile) put its operations and their gradients under `name`.
/// Scopes nest, as in `encoder/attention`. They cost nothing in a compiled call.
///
/// ```
/// use cranegrad::{Tensor, jit, named_scope, profile};
///
/// let model = jit(|x: &Tensor| named_scope("encoder", || named_scope("mlp", || x.matmul(x))));
/// let x = Tensor::from_slice(&[0.5_f32; 64], [8, 8])?;
/// let (result, profile) = profile(|| model.call(&x));
/// result?;
/// assert_eq!(profile.steps[0].scope, "encoder/mlp");
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn named_scope<R>(name: &str, body: impl FnOnce() -> R) -> R {
    let path = SCOPE.with_borrow(|outer| match outer {
        Some(outer) => format!("{outer}/{name}").into(),
        None => name.into(),
    });
    let outer = SCOPE.replace(Some(path));
    let _restore = on_exit(|| SCOPE.set(outer));
    body()
}

/// Runs `body` as the operation `name` on `operands`. Its errors name that operation, and not the
/// ones that it is made of, whether they come now or when a program runs.
#[track_caller]
pub fn named<'a, R>(
    name: &str,
    operands: impl IntoIterator<Item = &'a Tensor> + Clone,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    if NAME.with_borrow(Option::is_some) {
        return body();
    }
    let checked = || operands.clone().into_iter().try_for_each(check_live).and_then(|()| body());
    let result = enter(Some(Origin::within(name, SCOPE.with_borrow(Clone::clone))), None, checked);
    let caller = Location::caller();
    unanswered().map_or(result, Err).map_err(|error| {
        let caller = Some(caller).filter(|caller| !is_own_source(caller.file()));
        let error = error.in_op(name, operands.into_iter().map(Tensor::describe));
        error.at(SCOPE.with_borrow(Clone::clone), caller)
    })
}

/// Whether `file` is one of the layers that call operations, whose lines would tell a user nothing.
fn is_own_source(file: &str) -> bool {
    let root = Path::new(file!()).ancestors().nth(3).unwrap_or(Path::new(""));
    ["tensor", "transforms", "library", "interop", "testing"]
        .iter()
        .any(|layer| Path::new(file).starts_with(root.join(layer)))
}

/// Runs `body` as a [`named`] operation whose results share storage with nothing, whatever `body` gives.
/// Views, writes and whatever gives no tensor use [`named`] alone.
#[track_caller]
pub(crate) fn op<'a, R: OpResults>(
    name: &str,
    operands: impl IntoIterator<Item = &'a Tensor> + Clone,
    body: impl FnOnce() -> Result<R>,
) -> Result<R> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    if is_in_op() {
        return body();
    }
    named(name, operands.clone(), || {
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        enter(origin(), Some(RunningOp { id, is_pointwise: true }), || {
            let results = body()?;
            let is_pointwise = RUNNING.get().is_some_and(|running| running.is_pointwise);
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
    RUNNING.set(RUNNING.get().map(|running| RunningOp { is_pointwise: false, ..running }));
}

pub(crate) fn origin() -> Option<Origin> {
    NAME.with_borrow(Clone::clone)
}

/// The identity of the outermost [`op`] that is running.
pub(crate) fn running_op() -> Option<u64> {
    RUNNING.get().map(|running| running.id)
}

pub(crate) fn is_in_op() -> bool {
    running_op().is_some()
}

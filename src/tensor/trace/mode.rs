//! The settings of each thread.

use std::cell::Cell;

use cranegrad_ir::DType;

use crate::runtime::on_exit;

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::INITIAL) };
}

#[derive(Clone, Copy)]
pub(crate) struct Mode {
    /// False under [`no_grad`].
    pub records_grad: bool,
    /// True under [`retain_graph`].
    pub retains_graph: bool,
    /// A hand-written backward is running, which may write to leaves.
    pub in_backward: bool,
    /// A traceable custom op is running, which must take inputs of any strides.
    pub in_custom_op: bool,
    /// Opaque calls are refused.
    pub is_strict: bool,
    /// The trace is for the interpreter.
    pub is_interpreted: bool,
    /// The trace is for a GPU, wherever its tensors are.
    pub is_for_ptx: bool,
    /// The dtype of an open [`autocast`](crate::autocast).
    pub autocast: Option<DType>,
}

impl Mode {
    pub const INITIAL: Mode = Mode {
        records_grad: true,
        retains_graph: false,
        in_backward: false,
        in_custom_op: false,
        is_strict: false,
        is_interpreted: false,
        is_for_ptx: false,
        autocast: None,
    };

    pub fn current() -> Mode {
        MODE.get()
    }

    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        let outer = MODE.replace(self);
        let _restore = on_exit(|| MODE.set(outer));
        body()
    }
}

/// Runs `body` on this thread with no gradient flowing through what it computes, by tape or in a
/// trace. It may write to a leaf that requires a gradient. A [`grad`](crate::grad) within it works as
/// it does anywhere.
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    Mode { records_grad: false, ..Mode::current() }.run(body)
}

/// Runs `body` on this thread, and has each [`backward`](crate::Tensor::backward) in it leave the tape for
/// another pass, as PyTorch's `retain_graph=True` does.
///
/// ```
/// use cranegrad::{Tensor, retain_graph};
///
/// let x = Tensor::from_slice(&[3.0_f32], [1])?.with_grad()?;
/// let loss = x.square()?;
/// retain_graph(|| loss.backward())?;
/// loss.backward()?;
/// assert_eq!(x.grad().unwrap().item::<f32>()?, 12.0);
/// assert!(loss.backward().is_err());
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn retain_graph<R>(body: impl FnOnce() -> R) -> R {
    Mode { retains_graph: true, ..Mode::current() }.run(body)
}

//! The one error type, which every layer returns. It names the operation, its operands and the cause.

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use cranegrad_ir::passes::PassError;
use cranegrad_ir::{InterpretError, TypeError};

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in which operation, and on which operands. Its text starts with any
/// [scope](crate::named_scope), and its `Debug` form, which `unwrap` and `main` print, ends with the
/// [line](Error::location) of the call.
///
/// ```
/// use cranegrad::{DType, ErrorKind, Tensor};
///
/// let (a, b) = (Tensor::zeros([3, 4], DType::F32)?, Tensor::zeros([5], DType::F32)?);
/// let error = a.add(&b).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Shape);
/// assert_eq!(
///     error.to_string(),
///     "add(f32[3, 4], f32[5]): the shapes do not broadcast: 4 against 5"
/// );
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    op: Option<String>,
    operands: Vec<String>,
    cause: String,
    scope: Option<Arc<str>>,
    location: Option<&'static Location<'static>>,
    /// The cause as data, for the few errors that have it.
    payload: Option<Arc<dyn Any + Send + Sync>>,
}

/// The sorts of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes do not fit the operation, or each other.
    Shape,
    /// A dtype does not fit the operation, or another operand.
    DType,
    /// An index or a dim is out of range.
    Index,
    /// Some other argument is illegal.
    Argument,
    /// The data of a traced tensor was asked for. It has none until the compiled program runs.
    TracedData,
    /// A traced value was used after its trace had ended, or on another thread.
    TraceEnded,
    /// A write has no meaning: its target is expanded, needs a gradient, or is read-only.
    Alias,
    /// A gradient is needed that does not exist.
    Gradient,
    /// An opaque op was met where [`Jit::strict`](crate::Jit::strict) forbids them.
    Opaque,
    /// An opaque op panicked.
    Panic,
    /// A graph, a tree or a dynamic size is too large, or too deeply nested.
    Limit,
    /// Memory could not be allocated.
    OutOfMemory,
    /// A device is absent or has failed, operands are on different ones, or an op cannot run on theirs.
    Device,
    /// A file could not be read or written.
    Io,
    /// A file is truncated or inconsistent, or in an unknown version of its format.
    Format,
    /// A fault in cranegrad, or a machine that it cannot compile for.
    Internal,
}

impl Error {
    /// An error of your own, for a traced function to return.
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Error {
        Error(Box::new(Details {
            kind,
            op: None,
            operands: Vec::new(),
            cause: cause.to_string(),
            scope: None,
            location: None,
            payload: None,
        }))
    }

    /// The sort of fault.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the operation that failed, if one did.
    pub fn op(&self) -> Option<&str> {
        self.0.op.as_deref()
    }

    /// Where the operation was called, if it failed then, and not later while a program ran.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.location
    }

    /// Says where the operation was called, unless that is known already.
    pub(crate) fn at(
        mut self,
        scope: Option<Arc<str>>,
        location: Option<&'static Location<'static>>,
    ) -> Error {
        self.0.scope = self.0.scope.or(scope);
        self.0.location = self.0.location.or(location);
        self
    }

    /// Names the operation and its operands, unless an operation is named already.
    pub(crate) fn in_op(
        mut self,
        op: &str,
        operands: impl IntoIterator<Item = impl fmt::Display>,
    ) -> Error {
        if self.0.op.is_none() {
            self.0.op = Some(op.into());
            self.0.operands = operands.into_iter().map(|operand| operand.to_string()).collect();
        }
        self
    }

    /// Names the operation, with no operands, unless an operation is named already.
    pub(crate) fn named(self, op: &str) -> Error {
        self.in_op(op, None::<&str>)
    }

    /// Names the custom op that this error came out of. An operation within it becomes part of the
    /// cause.
    pub(crate) fn within(
        mut self,
        op: &str,
        operands: impl IntoIterator<Item = impl fmt::Display>,
    ) -> Error {
        if self.op() == Some(op) {
            return self;
        }
        let scope = self.0.scope.take();
        Error::new(self.kind(), &self).in_op(op, operands).at(scope, self.0.location)
    }

    /// A check on data failed while a program ran.
    pub(crate) fn failed_check(op: &str, fault: &str) -> Error {
        Error::new(ErrorKind::Argument, fault).named(op)
    }

    /// An index, read from data while a program ran, was out of range.
    pub(crate) fn bad_index(op: &str, index: i64, size: i64) -> Error {
        let cause = format!("index {index} is out of range for size {size}");
        Error::new(ErrorKind::Index, cause).named(op)
    }

    pub(crate) fn with_payload(mut self, payload: impl Any + Send + Sync) -> Error {
        self.0.payload = Some(Arc::new(payload));
        self
    }

    pub(crate) fn payload<T: Any>(&self) -> Option<&T> {
        self.0.payload.as_deref()?.downcast_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { op, operands, cause, scope, .. } = &*self.0;
        if let Some(scope) = scope {
            write!(f, "in {scope}: ")?;
        }
        match op {
            Some(op) if operands.is_empty() => write!(f, "{op}: {cause}"),
            Some(op) => write!(f, "{op}({}): {cause}", operands.join(", ")),
            None => f.write_str(cause),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} error: {self}", self.kind())?;
        self.location().map_or(Ok(()), |location| write!(f, ", at {location}"))
    }
}

impl std::error::Error for Error {}

/// The errors of `cranegrad-ir`, which `From` would make part of the public API.
pub(crate) trait IrResult<T> {
    fn lift(self) -> Result<T>;
}

impl<T> IrResult<T> for Result<T, TypeError> {
    fn lift(self) -> Result<T> {
        self.map_err(|error| match error {
            TypeError::Shape(_) => Error::new(ErrorKind::Shape, error),
            TypeError::DType(_) => Error::new(ErrorKind::DType, error),
            TypeError::Alias(_) => Error::new(ErrorKind::Alias, error),
            TypeError::Limit(_) => Error::new(ErrorKind::Limit, error),
            TypeError::Derivative { op, cause } => {
                Error::new(ErrorKind::Gradient, cause).named(&op)
            }
            _ => Error::new(ErrorKind::Argument, error),
        })
    }
}

impl<T> IrResult<T> for Result<T, InterpretError> {
    fn lift(self) -> Result<T> {
        self.map_err(|error| match error {
            InterpretError::Index { op, index, size } => Error::bad_index(&op, index, size as i64),
            InterpretError::Check { op, fault } => Error::failed_check(&op, &fault),
            InterpretError::OutOfMemory(_) => Error::new(ErrorKind::OutOfMemory, error),
            InterpretError::Overlap { .. } => Error::new(ErrorKind::Alias, error),
            InterpretError::Layout { .. } => Error::new(ErrorKind::Internal, error),
            InterpretError::Call { ref cause, .. } => cause
                .0
                .downcast_ref()
                .cloned()
                .unwrap_or_else(|| Error::new(ErrorKind::Argument, error)),
            _ => Error::new(ErrorKind::Shape, error),
        })
    }
}

impl<T> IrResult<T> for Result<T, PassError> {
    fn lift(self) -> Result<T> {
        self.map_err(|error| {
            Error::new(if error.is_limit { ErrorKind::Limit } else { ErrorKind::Internal }, error)
        })
    }
}

/// An [`Error`] of the given kind, with a formatted cause.
macro_rules! error {
    ($kind:ident, $($cause:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($cause)*))
    };
}

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($error:tt)*) => {
        if !$holds {
            return Err($crate::error::error!($($error)*));
        }
    };
}

pub(crate) use {ensure, error};

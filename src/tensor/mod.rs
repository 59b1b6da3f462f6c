//! The tensor handle.

mod data;
pub(crate) mod deferred;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use cranegrad_ir::{DType, Scalar, Type};

pub use data::Element;

use crate::error::{Result, error};
use crate::memory::Array;
use crate::ops::axis;
use crate::trace::{self, Size, Traced};

/// An immutable array of one dtype. It is cheap to clone, and can be shared between threads.
///
/// Inside [`jit`](crate::jit) or [`grad`](crate::grad) a tensor stands for a value of the program
/// being traced, and has no data. Outside, operations are deferred until data is read, and are
/// then fused and compiled in the same way. Either way, shape and dtype errors come at the call.
///
/// Operations have PyTorch's names and meanings, with its broadcasting and type promotion. Where
/// one takes `impl Into<Tensor>`, a Rust number will do. As in Python, a number adapts to the other
/// operand: a `bf16` tensor times `0.5` is `bf16`.
///
/// ```
/// use cranegrad::Tensor;
///
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?;
/// let y = x.mul(0.5)?.add(&x)?.sum(&[-1], false)?;
/// assert_eq!(y.to_vec::<f32>()?, [4.5, 10.5]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    node: Arc<Node>,
    marks: Marks,
}

struct Node {
    ty: Type,
    source: Source,
}

/// Where a tensor's elements come from.
pub(crate) enum Source {
    /// A Rust number. A trace takes it as a constant.
    Number(Scalar),
    Stored(Array),
    Deferred(deferred::Deferred),
    Traced(Traced),
}

/// What a handle says about its tensor, beyond the type.
#[derive(Clone, Copy, Default)]
pub(crate) struct Marks {
    /// It stands for a Rust number, whose dtype yields to that of any tensor of its kind.
    pub weak: bool,
    pub frozen: bool,
    /// One bit for each dim that is declared dynamic.
    pub dynamic: u32,
}

impl Marks {
    pub const NUMBER: Marks = Marks { weak: true, frozen: false, dynamic: 0 };
}

impl Tensor {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.ty().dtype
    }

    /// The number of dims.
    pub fn rank(&self) -> usize {
        self.ty().rank()
    }

    /// The size of each dim.
    ///
    /// In a trace, this ties the program to these very sizes. [`Tensor::size`] does not.
    pub fn shape(&self) -> Vec<usize> {
        self.ty().shape.iter().map(|size| self.own_size(size.clone()).get() as usize).collect()
    }

    /// The size of one dim, counted from the end if negative. A dynamic size stays dynamic.
    pub fn size(&self, dim: i64) -> Result<Size> {
        trace::op(
            "size",
            [self],
            || Ok(self.own_size(self.ty().shape[self.existing(dim)?].clone())),
        )
    }

    /// The number of elements. A dynamic size stays dynamic.
    pub fn numel(&self) -> Size {
        self.own_size(self.ty().numel())
    }

    /// The same tensor, with the size of `dim` declared dynamic: a [`jit`](crate::jit) function
    /// that takes it compiles one program for every value of that size.
    pub fn dynamic(&self, dim: i64) -> Result<Tensor> {
        let dim = trace::op("dynamic", [self], || self.existing(dim))?;
        Ok(self.clone().with_marks(Marks { dynamic: self.marks.dynamic | 1 << dim, ..self.marks }))
    }

    /// The same tensor, frozen or thawed. As a leaf of a [`Tree`](crate::Tree), a frozen tensor
    /// gets no gradient and no optimiser state.
    pub fn frozen(&self, frozen: bool) -> Tensor {
        self.clone().with_marks(Marks { frozen, ..self.marks })
    }

    /// Whether this tensor is [frozen](Tensor::frozen).
    pub fn is_frozen(&self) -> bool {
        self.marks.frozen
    }

    /// Whether, as a leaf, this tensor gets a gradient.
    pub(crate) fn is_trainable(&self) -> bool {
        !self.marks.frozen && self.dtype().is_float()
    }

    fn existing(&self, dim: i64) -> Result<usize> {
        match self.rank() {
            0 => Err(error!(Index, "a tensor of rank 0 has no dim {dim}")),
            rank => axis(dim, rank),
        }
    }

    fn own_size(&self, size: cranegrad_ir::Size) -> Size {
        match self.source() {
            Source::Traced(traced) => Size::new(size, Some(&traced.symbols)),
            _ => Size::new(size, None),
        }
    }

    pub(crate) fn from_source(ty: Type, source: Source) -> Tensor {
        Tensor { node: Arc::new(Node { ty, source }), marks: Marks::default() }
    }

    pub(crate) fn from_array(array: Array) -> Tensor {
        deferred::note_allocation(array.numel() * array.dtype().bytes());
        Tensor::from_source(array.ty(), Source::Stored(array))
    }

    /// `value` as a tensor of rank 0, rounded to `dtype`.
    pub(crate) fn number(value: Scalar, dtype: DType) -> Tensor {
        Tensor::from_source(Type::scalar(dtype), Source::Number(value.convert(dtype)))
    }

    /// The value, if this tensor was made from a Rust number.
    pub(crate) fn as_number(&self) -> Option<Scalar> {
        match self.source() {
            Source::Number(value) => Some(*value),
            _ => None,
        }
    }

    pub(crate) fn ty(&self) -> &Type {
        &self.node.ty
    }

    pub(crate) fn source(&self) -> &Source {
        &self.node.source
    }

    pub(crate) fn marks(&self) -> Marks {
        self.marks
    }

    pub(crate) fn with_marks(self, marks: Marks) -> Tensor {
        Tensor { marks, ..self }
    }

    /// The same for clones, and different for any other tensor that is alive.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.node).addr()
    }

    /// The data, computed first if it was deferred.
    pub(crate) fn array(&self) -> Result<Cow<'_, Array>> {
        match self.source() {
            Source::Number(value) => Array::scalar(*value, self.dtype()).map(Cow::Owned),
            Source::Stored(array) => Ok(Cow::Borrowed(array)),
            Source::Deferred(work) => work.force(self).map(Cow::Borrowed),
            Source::Traced(_) => trace::check_live(self).and(Err(error!(
                TracedData,
                "a traced tensor has no data to read; return it from the traced function instead"
            ))),
        }
    }

    /// The type for a message, with the value of each dynamic size: `f32[s0=8, 4]`.
    pub(crate) fn describe(&self) -> String {
        let size = |size: &cranegrad_ir::Size| match (size.as_const(), self.source()) {
            (None, Source::Traced(traced)) => format!("{size}={}", traced.symbols.peek(size)),
            _ => size.to_string(),
        };
        let sizes: Vec<_> = self.ty().shape.iter().map(size).collect();
        format!("{}[{}]", self.dtype(), sizes.join(", "))
    }
}

/// Shows the type, and computes nothing.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traced = if matches!(self.source(), Source::Traced(_)) { ", traced" } else { "" };
        write!(f, "Tensor({}{traced})", self.describe())
    }
}

impl From<&Tensor> for Tensor {
    fn from(tensor: &Tensor) -> Tensor {
        tensor.clone()
    }
}

macro_rules! from_number {
    ($($number:ty => $scalar:ident, $dtype:ident;)*) => {$(
        impl From<$number> for Tensor {
            fn from(value: $number) -> Tensor {
                Tensor::number(Scalar::$scalar(value.into()), DType::$dtype).with_marks(Marks::NUMBER)
            }
        }
    )*};
}

from_number! {
    bool => Bool, Bool;
    i32 => Int, I64;
    i64 => Int, I64;
    f32 => Float, F64;
    f64 => Float, F64;
}

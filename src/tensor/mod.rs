//! The front end: the [`Tensor`] handle, and all that happens when an operation is applied to one.
//!
//! A tensor is a *root*, which has elements of its own, or a view of one. A root is a Rust number, a
//! storage, or a value of an open trace.
//!
//! - [`trace`] appends each operation to the open trace's graph.
//! - Outside a trace, [`deferred`] keeps it as a lazy value until data is read, and [`tape`] records
//!   it for `backward`.
//! - [`runner`] runs a traced graph on tensors, and [`pattern`] says which sizes a program serves.
//! - [`tree`] takes users' structs apart, and `print` shows elements.
//!
//! This layer hands graphs to `program`, and knows nothing of the inside of a plan.

mod data;
pub(crate) mod deferred;
mod device;
mod fair_mutex;
mod handle;
mod journal;
mod lock;
mod marks;
pub(crate) mod pattern;
mod print;
pub(crate) mod runner;
mod storage;
pub(crate) mod tape;
pub(crate) mod trace;
pub mod tree;
mod unreached;
mod unread;
mod view;
mod write;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use cranegrad_ir::strides::{self, Strides};
use cranegrad_ir::{DType, Scalar, Type};

pub use data::{Elements, eval};
pub(crate) use data::{checked_type, holding};
pub(crate) use handle::WeakTensor;
pub(crate) use journal::{transaction, untracked_writes};
pub(crate) use lock::exclusively;
pub(crate) use marks::Marks;
pub(crate) use write::{Access, OVERLAPS};

use crate::error::{Result, ensure, error};
use crate::runtime::memory::{Array, Layout};
use deferred::LazyValue;
use tape::Variable;
use trace::{Mode, Size, Symbols, Traced};

/// An array of one dtype. It is a cheap handle that threads can share: a clone is the same tensor,
/// and [`copied`](Tensor::copied) makes another.
///
/// Inside [`jit`](crate::jit) or [`grad`](crate::grad) a tensor stands for a value of the program
/// being traced, and has no data. Outside, operations are deferred until data is read, and are
/// then fused and compiled in the same way. Either way, shape and dtype errors come at the call.
///
/// Operations have PyTorch's names and meanings, with its broadcasting and type promotion. Where
/// one takes `impl Into<Tensor>`, a Rust number will do. As in Python, a number adapts to the other
/// operand: a `bf16` tensor times `0.5` is `bf16`. What is a view there is one here, and a method
/// whose name ends in `_` writes through it.
///
/// ```
/// use cranegrad::Tensor;
///
/// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?;
/// let y = x.mul(0.5)?.add(&x)?.sum(&[-1], false)?;
/// x.select(1, 0)?.fill_(0)?;
/// assert_eq!(x.to_vec::<f32>()?, [0.0, 2.0, 0.0, 4.0]);
/// assert_eq!(y.to_vec::<f32>()?, [4.5, 10.5]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    node: handle::Handle,
    marks: Marks,
}

pub(crate) struct TensorNode {
    ty: Type,
    backing: Backing,
    /// PyTorch's strides, unless they are row-major. They decide only what is a view of what.
    strides: Option<Box<Strides>>,
    /// The trace's symbols, if a size is dynamic.
    pub symbols: Option<Arc<Symbols>>,
    pub access: Access,
    /// The user-level operation that made it: see [`trace::running_op`].
    maker: Option<u64>,
    /// For a root: see [`Tensor::is_unreached`].
    is_unreached: AtomicBool,
    /// The number of the cached trace that it was made in, or 0: see [`trace::with_environment`].
    cached_trace: u64,
    /// For a root, the counts of its [handles](handle).
    claims: AtomicU64,
}

/// Where a tensor's elements come from.
pub(crate) enum Backing {
    /// A Rust number. A trace takes it as a constant.
    Number(Scalar),
    Stored(storage::Storage),
    Traced(Traced),
    View(view::View),
}

impl TensorNode {
    pub fn new(ty: Type, backing: Backing) -> TensorNode {
        TensorNode {
            ty,
            backing,
            strides: None,
            symbols: None,
            access: Access::Free,
            maker: trace::running_op(),
            is_unreached: AtomicBool::new(false),
            cached_trace: trace::cached_trace(),
            claims: AtomicU64::new(0),
        }
    }

    fn backing(&self) -> &Backing {
        match &self.backing {
            Backing::Traced(traced) if let Some(stored) = traced.afterwards.get() => stored,
            backing => backing,
        }
    }

    fn into_tensor(self) -> Tensor {
        Tensor { node: handle::Handle::claim(Arc::new(self)), marks: Marks::default() }
    }

    pub fn stored(variable: Variable) -> TensorNode {
        Self::new(variable.lazy.ty().clone(), Backing::Stored(storage::Storage::new(variable)))
    }

    pub fn with_strides(self, own: Option<Strides>) -> TensorNode {
        let own = own.filter(|own| *own != strides::row_major(&self.ty.shape));
        TensorNode { strides: own.map(Box::new), ..self }
    }
}

impl From<TensorNode> for Tensor {
    fn from(node: TensorNode) -> Tensor {
        let tensor = node.into_tensor();
        match tensor.backing() {
            Backing::Stored(_) => unread::watch(&tensor),
            Backing::Traced(traced) => trace::note_root(&tensor, traced.frame),
            Backing::Number(_) | Backing::View(_) => {}
        }
        tensor
    }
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
    /// In a trace, this ties the program to these very sizes. [`Tensor::sizes`] does not.
    pub fn shape(&self) -> Vec<usize> {
        self.sizes().iter().map(|size| size.get() as usize).collect()
    }

    /// The size of each dim. A dynamic size stays dynamic.
    pub fn sizes(&self) -> Vec<Size> {
        self.ty().shape.iter().map(|size| self.own_size(size.clone())).collect()
    }

    /// The size of one dim, counted from the end if negative. A dynamic size stays dynamic.
    pub fn size(&self, dim: i64) -> Result<Size> {
        trace::named("size", [self], || {
            Ok(self.own_size(self.ty().shape[self.existing(dim)?].clone()))
        })
    }

    /// The number of elements. A dynamic size stays dynamic.
    pub fn numel(&self) -> Size {
        self.own_size(self.ty().numel())
    }

    fn existing(&self, dim: i64) -> Result<usize> {
        match self.rank() {
            0 => Err(error!(Index, "a tensor of rank 0 has no dim {dim}")),
            rank => axis(dim, rank),
        }
    }

    fn own_size(&self, size: cranegrad_ir::Size) -> Size {
        Size::new(size, self.symbols())
    }

    pub(crate) fn from_variable(variable: Variable) -> Tensor {
        TensorNode::stored(variable).into()
    }

    /// A tensor of `array`, with its strides.
    pub(crate) fn from_array(array: Array, access: Access) -> Tensor {
        let strides = array.strides().iter().map(|&stride| (stride as i64).into()).collect();
        let strides = (!array.is_row_major()).then_some(strides);
        // What is made in a trace is a constant of its program, wherever that runs.
        let lazy =
            if trace::is_open() { LazyValue::unplaced(array) } else { LazyValue::known(array) };
        TensorNode { access, ..TensorNode::stored(lazy.into()) }.with_strides(strides).into_tensor()
    }

    /// A new root with this tensor's strides, which holds `variable`.
    pub(crate) fn with_variable(&self, variable: Variable) -> Tensor {
        let access =
            if self.why_fixed() == Some(OVERLAPS) { Access::Fixed(OVERLAPS) } else { Access::Free };
        let strides = self.node.strides.clone();
        let node = TensorNode { access, strides, ..TensorNode::stored(variable) };
        Tensor::from(node).with_marks(Marks { weak: false, ..self.marks })
    }

    /// `value` as a tensor of rank 0, rounded to `dtype`.
    pub(crate) fn number(value: Scalar, dtype: DType) -> Tensor {
        let node = TensorNode::new(Type::scalar(dtype), Backing::Number(value.convert(dtype)));
        TensorNode { access: Access::Fixed("it is a Rust number"), ..node }.into()
    }

    /// The value, if this tensor was made from a Rust number.
    pub(crate) fn as_number(&self) -> Option<Scalar> {
        match self.backing() {
            Backing::Number(value) => Some(*value),
            _ => None,
        }
    }

    pub(crate) fn ty(&self) -> &Type {
        &self.node.ty
    }

    pub(crate) fn backing(&self) -> &Backing {
        self.node.backing()
    }

    pub(crate) fn symbols(&self) -> Option<&Arc<Symbols>> {
        self.node.symbols.as_ref()
    }

    /// The strides, unless they are row-major.
    pub(crate) fn own_strides(&self) -> Option<&Strides> {
        self.node.strides.as_deref()
    }

    /// The pattern of the strides of a tensor whose sizes are static.
    pub(crate) fn layout(&self) -> Layout {
        let numbers =
            |sizes: &Strides| sizes.iter().map(|size| size.constant() as usize).collect::<Vec<_>>();
        self.own_strides()
            .map_or(Layout::RowMajor, |own| Layout::of(&numbers(&self.ty().shape), &numbers(own)))
    }

    /// Gives this root of a trace that has ended a storage, which holds `lazy`.
    pub(crate) fn outlive_trace(&self, lazy: LazyValue) {
        if let Backing::Traced(traced) = self.backing() {
            let stored = || Box::new(Backing::Stored(storage::Storage::new(lazy.into())));
            traced.afterwards.get_or_init(stored);
        }
    }

    /// The present value of a tensor that is not traced.
    pub(crate) fn variable(&self) -> Result<Variable> {
        let mut root = self.root_variable()?;
        root.link.take_if(|_| self.is_detached());
        self.seen_in(root)
    }

    /// The present value as an operation takes it: off the tape under `no_grad`.
    pub(crate) fn operand(&self) -> Result<Variable> {
        let mut root = self.root_variable()?;
        if !Mode::current().records_grad || self.is_detached() {
            root.link = None;
        } else if root.is_leaf() {
            // A pending update would become part of the forward program, whose structure would then
            // depend on what the step before had done.
            root.lazy.array()?;
        }
        self.seen_in(root)
    }

    fn root_variable(&self) -> Result<Variable> {
        match (self.root().as_number(), self.stored()?) {
            (Some(value), _) => Ok(LazyValue::known(Array::scalar(value, self.dtype())?).into()),
            (_, Some(variable)) => Ok(variable),
            _ => trace::check_live(self).and(Err(data::no_data())),
        }
    }

    /// The type for a message, with the value of each dynamic size: `f32[s0=8, 4]`.
    pub(crate) fn describe(&self) -> String {
        let size = |size: &cranegrad_ir::Size| match (size.as_const(), self.symbols()) {
            (None, Some(symbols)) if let Some(value) = symbols.value(size) => {
                format!("{size}={value}")
            }
            _ => size.to_string(),
        };
        let sizes: Vec<_> = self.ty().shape.iter().map(size).collect();
        format!("{}[{}]", self.dtype(), sizes.join(", "))
    }
}

/// Shows the type, and computes nothing.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traced =
            if matches!(self.root().backing(), Backing::Traced(_)) { ", traced" } else { "" };
        let gpu = self.placement().filter(|&device| device != crate::Device::Cpu);
        let gpu = gpu.map(|device| format!(", {device}")).unwrap_or_default();
        write!(f, "Tensor({}{gpu}{traced})", self.describe())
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

/// `dim` counted from the front. A tensor of rank 0 accepts 0 and -1, as if it had one dim.
pub(crate) fn axis(dim: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    ensure!((-count..count).contains(&dim), Index, "dim {dim} is out of range for rank {rank}");
    Ok(dim.rem_euclid(count) as usize)
}

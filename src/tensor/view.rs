//! Views: tensors that look at the elements of another, whatever those are when they are read.

use cranegrad_ir::{Op, Origin, Size, Type, strides};

use super::{Backing, Tensor, TensorNode, pattern};
use crate::error::{IrResult, Result};
use crate::tensor::tape::{Variable, ViewNode};
use crate::tensor::trace::{self, Mode};

pub(crate) struct View {
    /// Absent only while the view is being dropped.
    base: Option<Tensor>,
    pub(super) root: Tensor,
    pub op: Op,
    pub origin: Option<Origin>,
    /// Whether this view, or one between it and the root, is a `detach`.
    pub(super) is_detached: bool,
    /// Whether this view, or one between it and the root, is a `broadcast`.
    is_expanded: bool,
    pub on_tape: ViewNode,
    /// Whether it was taken in a trace.
    pub is_traced: bool,
}

impl View {
    pub fn base(&self) -> &Tensor {
        self.base.as_ref().expect("only `drop` takes the base")
    }
}

impl Tensor {
    /// The view `op`. As in PyTorch, a reshape that strides cannot express is one of a copy. Within
    /// a [`trace::op`] nothing can tell the difference, so strides are not even tracked.
    pub(crate) fn take_view(&self, op: Op) -> Result<Tensor> {
        let typing = op.infer(&[self.ty()]).lift()?;
        let ty = typing.results[0].clone();
        trace::require(typing.conditions, [&ty])?;
        if trace::is_in_op() {
            return Ok(self.new_view(op, ty, None));
        }
        let must_detach = !Mode::current().records_grad && op != Op::Detach && !self.is_detached();
        let base = if must_detach { self.take_view(Op::Detach)? } else { self.clone() };
        Ok(match base.view_strides(&op) {
            Some(strides) => base.new_view(op, ty, Some(strides)),
            None => trace::apply(Op::Copy, &[&base])?.new_view(op, ty, None),
        })
    }

    fn new_view(&self, op: Op, ty: Type, strides: Option<strides::Strides>) -> Tensor {
        let is_dynamic = self.node.symbols.is_some() || pattern::has_symbols(&op);
        let view = View {
            base: Some(self.unclaimed()),
            root: self.root().unclaimed(),
            is_detached: op == Op::Detach || self.is_detached(),
            is_expanded: matches!(op, Op::Broadcast(_)) || self.is_expanded(),
            op,
            origin: trace::origin(),
            on_tape: ViewNode::default(),
            is_traced: trace::is_open(),
        };
        let symbols = trace::current_symbols().filter(|_| is_dynamic);
        let node = TensorNode { symbols, ..TensorNode::new(ty, Backing::View(view)) };
        node.with_strides(strides).into()
    }

    /// The strides that PyTorch would give this tensor, whatever its layout in memory is.
    pub(crate) fn strides(&self) -> strides::Strides {
        self.own_strides().cloned().unwrap_or_else(|| strides::row_major(&self.ty().shape))
    }

    /// The strides of the view `op` of this tensor, if it has any.
    pub(crate) fn view_strides(&self, op: &Op) -> Option<strides::Strides> {
        let (shape, own) = (&self.ty().shape, self.strides());
        if let Op::PermuteBlocks(_) = op {
            // This view has no strides, but must not be copied. Doubled ones show that it is not contiguous.
            return Some(own.iter().map(|stride| stride * 2).collect());
        }
        strides::of_view(op, shape, &own, &Size::eq)
            .or_else(|| strides::of_view(op, shape, &own, &trace::assume_equal))
    }

    /// Whether the elements are in row-major order with no gaps, in PyTorch's sense: so that
    /// [`view`](Tensor::view) takes any shape, and [`contiguous`](Tensor::contiguous) does not copy.
    pub fn is_contiguous(&self) -> bool {
        trace::show_sharing();
        self.is_row_major()
    }

    pub(crate) fn is_row_major(&self) -> bool {
        self.own_strides()
            .is_none_or(|own| strides::is_row_major(&self.ty().shape, own, &trace::assume_equal))
    }

    pub(crate) fn as_view(&self) -> Option<&View> {
        if let Backing::View(view) = self.backing() { Some(view) } else { None }
    }

    /// The tensor that this one is a view of, or itself.
    pub(crate) fn root(&self) -> &Tensor {
        self.as_view().map_or(self, |view| &view.root)
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.as_view().is_some_and(|view| view.is_detached)
    }

    pub(crate) fn is_expanded(&self) -> bool {
        self.as_view().is_some_and(|view| view.is_expanded)
    }

    /// The views that lead from the root to this tensor.
    pub(crate) fn views(&self) -> Vec<&View> {
        let mut views: Vec<_> =
            std::iter::successors(self.as_view(), |view| view.base().as_view()).collect();
        views.reverse();
        views
    }

    pub(crate) fn view_ops(&self) -> Vec<Op> {
        self.views().into_iter().map(|view| view.op.clone()).collect()
    }

    /// What this tensor shows, if its root holds `root`.
    pub(crate) fn seen_in(&self, root: Variable) -> Result<Variable> {
        self.views()
            .into_iter()
            .try_fold(root, |x, view| x.view(&view.origin, &view.op, &view.on_tape))
    }

    /// This tensor's views, taken of another root, with each of their sizes passed through `size`.
    pub(crate) fn retaken(
        &self,
        root: Tensor,
        mut size: impl FnMut(&Size) -> Size,
    ) -> Result<Tensor> {
        self.views().into_iter().try_fold(root, |x, view| x.take_view(view.op.map_sizes(&mut size)))
    }
}

/// Unlinks a chain of views in a loop, where the derived drop would recurse along it.
impl Drop for View {
    fn drop(&mut self) {
        let mut base = self.base.take();
        while let Some(TensorNode { backing: Backing::View(mut view), .. }) =
            base.and_then(|x| x.node.into_inner())
        {
            base = view.base.take();
        }
    }
}

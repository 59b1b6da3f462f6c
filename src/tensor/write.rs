//! Writing into a tensor, in a trace or outside.

use cranegrad_ir::{Op, strides};

use super::{Backing, Tensor};
use crate::error::{Result, ensure, error};
use crate::tensor::trace::{self, Mode};

/// Whether a root, and so its views, may be written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Free,
    /// A leaf that needs a gradient: it may be written only under `no_grad`, through `detach`, or in a backward.
    Leaf,
    /// The tensor may never be written, for this reason.
    Fixed(&'static str),
}

pub(crate) const OVERLAPS: &str = "it is expanded, so several of its elements are one in memory";

impl Tensor {
    /// Why this tensor can never be written, if it cannot.
    pub(crate) fn why_fixed(&self) -> Option<&'static str> {
        let root = self.root();
        match root.node.access {
            Access::Fixed(reason) => Some(reason),
            _ => (self.is_expanded() && strides::may_repeat(&root.ty().shape, &self.view_ops()))
                .then_some(OVERLAPS),
        }
    }

    /// Whether this very tensor may be written.
    pub(crate) fn access(&self) -> Access {
        let is_leaf = || self.storage().is_some_and(|storage| storage.variable().is_leaf());
        match (self.why_fixed(), self.root().node.access) {
            (Some(reason), _) => Access::Fixed(reason),
            _ if self.is_detached() => Access::Free,
            (_, Access::Free) if is_leaf() => Access::Leaf,
            (_, access) => access,
        }
    }

    /// Fails if this tensor may not be written now.
    pub(crate) fn check_writable(&self) -> Result<()> {
        self.writing_mode().map(drop)
    }

    /// Overwrites this tensor with `values`, which have its type.
    pub(crate) fn write(&self, values: &Tensor) -> Result<()> {
        let stays_unreached = self.is_unreached() && values.is_unreached();
        self.writing_mode()?.run(|| self.write_back(values))?;
        self.clone().unreached_if(stays_unreached);
        Ok(())
    }

    fn writing_mode(&self) -> Result<Mode> {
        let mode = Mode::current();
        let access = self.access();
        if let Access::Fixed(reason) = access {
            return Err(error!(Alias, "the tensor cannot be written: {reason}"));
        }
        let is_leaf = access == Access::Leaf;
        ensure!(
            !is_leaf || !mode.records_grad || mode.in_backward,
            Alias,
            "a leaf that requires a gradient can be written only under `no_grad`"
        );
        Ok(Mode { records_grad: mode.records_grad && !is_leaf, ..mode })
    }

    /// Overwrites this tensor without checking access, for a write that was allowed when it was traced.
    pub(crate) fn write_back(&self, values: &Tensor) -> Result<()> {
        if trace::is_open() {
            return trace::apply_all(Op::Write, &[self, values]).map(drop);
        }
        let (mut views, values) = (self.view_ops(), values.operand()?);
        if !Mode::current().records_grad {
            views.push(Op::Detach);
        }
        let no_storage = || error!(Alias, "the tensor has no storage to write to");
        self.lock()?.ok_or_else(no_storage)?.write(&trace::origin(), views, values)
    }

    /// The tensor that can be written in place of this one, if this is of a trace that has ended:
    /// the argument that its root stood for.
    pub(crate) fn still_live(&self) -> Result<Tensor> {
        match self.root().backing() {
            Backing::Traced(traced)
                if let (Some(outer), Err(_)) = (&traced.stands_for, trace::check_live(self)) =>
            {
                self.retaken(outer.still_live()?, Clone::clone)
            }
            _ => trace::check_live(self).map(|()| self.clone()),
        }
    }
}

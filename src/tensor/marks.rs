//! What a handle says about its tensor, beyond the type.

use super::Tensor;
use crate::error::Result;
use crate::tensor::trace;

#[derive(Clone, Copy, Default)]
pub(crate) struct Marks {
    /// The tensor stands for a Rust number, whose dtype yields to that of any tensor of its kind.
    pub weak: bool,
    pub frozen: bool,
    /// One bit for each dim that is declared dynamic.
    pub dynamic: u32,
    /// One bit for each dynamic dim that may never share a symbol.
    pub independent: u32,
}

impl Marks {
    pub const NUMBER: Marks = Marks { weak: true, frozen: false, dynamic: 0, independent: 0 };

    /// The marks that outlast a call.
    pub fn lasting(self) -> Marks {
        Marks { dynamic: 0, independent: 0, ..self }
    }
}

impl Tensor {
    /// This tensor, with the size of `dim` declared dynamic: a [`jit`](crate::jit) function
    /// that takes it compiles one program for every value of that size.
    pub fn dynamic(&self, dim: i64) -> Result<Tensor> {
        let dim = trace::named("dynamic", [self], || self.existing(dim))?;
        Ok(self.clone().with_marks(Marks { dynamic: self.marks.dynamic | 1 << dim, ..self.marks }))
    }

    /// Declares [`dynamic`](Tensor::dynamic) a size that equals another only by chance, as the
    /// lengths of sequences do. Other dynamic sizes that are equal when a function is traced are
    /// taken to be one, and recompile if they come apart.
    pub fn independent(&self, dim: i64) -> Result<Tensor> {
        let bit = 1 << trace::named("independent", [self], || self.existing(dim))?;
        let (dynamic, independent) = (self.marks.dynamic | bit, self.marks.independent | bit);
        Ok(self.clone().with_marks(Marks { dynamic, independent, ..self.marks }))
    }

    /// This tensor, frozen or thawed. As a leaf of a [`Tree`](crate::Tree), a frozen tensor
    /// gets no gradient and no optimiser state.
    #[must_use = "it gives a new handle, and leaves this one as it was"]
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

    pub(crate) fn marks(&self) -> Marks {
        self.marks
    }

    pub(crate) fn with_marks(self, marks: Marks) -> Tensor {
        Tensor { marks, ..self }
    }

    /// This tensor, with the marks of `other` that outlast a call.
    pub(crate) fn marked_like(self, other: &Tensor) -> Tensor {
        self.with_marks(other.marks.lasting())
    }
}

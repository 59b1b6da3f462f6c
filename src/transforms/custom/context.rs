//! What forward leaves for backward.

use cranegrad_ir::{self as ir, Attributes};

use super::attribute;
use crate::error::{Result, ensure};
use crate::tensor::trace::{self, Size};
use crate::tensor::{Marks, Tensor};

/// What [`CustomOp::save`](super::CustomOp::save) leaves for backward. Each kind of item comes back
/// in the order in which it was saved. None of it causes a recompile when it changes.
#[derive(Default)]
pub struct Context {
    pub(super) tensors: Vec<Tensor>,
    pub(super) scalars: Vec<Tensor>,
    pub(super) mutable: Vec<Tensor>,
    sizes: Vec<Size>,
    shapes: Vec<Vec<Size>>,
    needs: Vec<bool>,
}

impl Context {
    /// Saves a tensor's present values. Backward gets those, even if the tensor is written meanwhile.
    pub fn save(&mut self, tensor: &Tensor) {
        self.tensors.push(tensor.clone());
    }

    /// Saves a number, or a tensor of rank 0.
    pub fn save_scalar(&mut self, scalar: impl Into<Tensor>) {
        self.scalars.push(scalar.into());
    }

    /// Saves a size, which may be dynamic.
    pub fn save_size(&mut self, size: impl Into<Size>) {
        self.sizes.push(size.into());
    }

    /// Saves a shape, such as [`Tensor::sizes`] gives. Each size stays as dynamic as it is.
    pub fn save_shape(&mut self, shape: impl IntoIterator<Item = impl Into<Size>>) {
        self.shapes.push(shape.into_iter().map(Into::into).collect());
    }

    /// Saves an input itself, for a traceable backward to write to, as a fused optimiser does. It
    /// may be a leaf that requires a gradient.
    pub fn save_mut(&mut self, input: &Tensor) {
        self.mutable.push(input.clone());
    }

    /// The saved tensors. They are read-only.
    pub fn saved(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The saved scalars, as tensors of rank 0. A number still promotes as one.
    pub fn scalars(&self) -> &[Tensor] {
        &self.scalars
    }

    /// The saved sizes.
    pub fn sizes(&self) -> &[Size] {
        &self.sizes
    }

    /// The saved shapes.
    pub fn shapes(&self) -> &[Vec<Size>] {
        &self.shapes
    }

    /// The inputs that were saved to be written, with whatever values they have by now.
    pub fn saved_mut(&self) -> &[Tensor] {
        &self.mutable
    }

    /// In backward, whether the input at this position needs a gradient. If not, any is ignored.
    /// In `jvp`, whether it has a tangent. If not, it is given zeros.
    pub fn needs_grad(&self, input: usize) -> bool {
        self.needs.get(input) == Some(&true)
    }

    /// The context as the IR holds it: tensors, single sizes, and how to put those together again.
    pub(super) fn unroll(&self) -> Result<(Vec<Tensor>, Vec<ir::Size>, Outline)> {
        for scalar in &self.scalars {
            ensure!(scalar.rank() == 0, Shape, "{scalar:?} was saved as a scalar");
        }
        let sizes = self.sizes.iter().chain(self.shapes.iter().flatten()).map(Size::expr);
        let weak = self.scalars.iter().map(|scalar| scalar.marks().weak.into()).collect();
        let ranks = self.shapes.iter().map(|shape| shape.len() as i64).collect();
        let outline =
            Outline { tensors: self.tensors.len() as i64, weak, ranks, needs: Vec::new() };
        Ok(([&self.tensors[..], &self.scalars].concat(), sizes.collect::<Result<_>>()?, outline))
    }
}

/// How a backward's operands and sizes make a [`Context`]. It prints as attributes.
#[derive(Clone)]
pub(super) struct Outline {
    tensors: i64,
    /// For each scalar, 1 if it is a number.
    weak: Vec<i64>,
    /// The rank of each shape.
    ranks: Vec<i64>,
    /// For each input, 1 if it needs a gradient.
    pub needs: Vec<i64>,
}

impl Outline {
    pub fn saved(&self) -> usize {
        (self.tensors as usize).saturating_add(self.weak.len())
    }

    /// The context, and the gradients that follow its tensors among `operands`.
    pub fn fill(
        &self,
        mut operands: Vec<Tensor>,
        sizes: &[ir::Size],
    ) -> Result<(Context, Vec<Tensor>)> {
        let in_shapes =
            self.ranks.iter().fold(0_usize, |sum, &rank| sum.saturating_add(rank as usize));
        let fits = self.saved() <= operands.len() && in_shapes <= sizes.len();
        ensure!(fits, Argument, "the context does not fit the operands and sizes");
        let grads = operands.split_off(self.saved());
        let scalars = operands.split_off(self.tensors as usize).into_iter().zip(&self.weak);
        let marked =
            |(x, &weak): (Tensor, _)| x.with_marks(Marks { weak: weak == 1, ..Marks::default() });

        let symbols = trace::current_symbols();
        let mut all = sizes.iter().map(|size| Size::new(size.clone(), symbols.as_ref()));
        let single_sizes = all.by_ref().take(sizes.len() - in_shapes).collect();
        let shape = |&rank: &i64| all.by_ref().take(rank as usize).collect();
        let context = Context {
            tensors: operands,
            scalars: scalars.map(marked).collect(),
            mutable: Vec::new(),
            sizes: single_sizes,
            shapes: self.ranks.iter().map(shape).collect(),
            needs: self.needs.iter().map(|&need| need == 1).collect(),
        };
        Ok((context, grads))
    }

    pub fn write(&self, attributes: Attributes) -> Attributes {
        (attributes.with("context_tensors", self.tensors))
            .with("context_numbers", self.weak.clone())
            .with("context_ranks", self.ranks.clone())
            .with("context_needs", self.needs.clone())
    }

    pub fn read(attributes: &Attributes) -> Result<Outline> {
        Ok(Outline {
            tensors: attribute(attributes, "context_tensors")?,
            weak: attribute(attributes, "context_numbers")?,
            ranks: attribute(attributes, "context_ranks")?,
            needs: attribute(attributes, "context_needs")?,
        })
    }
}

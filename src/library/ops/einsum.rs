//! Einstein summation, as matmuls.
//!
//! Every operand is first given one dim for each label of the equation, in one order, with size 1
//! where it lacks the label. A dim that has been summed over is left with size 1 too.

use cranegrad_ir::Shape;

use super::broadcast::{common_shape, equal};
use super::equation::{Equation, Label};
use super::promote::result_dtype;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::op;

impl Tensor {
    /// The product of `operands`, whose dims `equation` labels with letters, summed over the labels
    /// that the output lacks.
    ///
    /// A letter that one operand repeats takes a diagonal, `...` stands for the unlabelled dims,
    /// and sizes of 1 broadcast. Without `->`, the output has `...` and then the letters that occur
    /// once, in ASCII order. The operands are contracted from left to right. The result is never a
    /// view.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(Tensor::einsum("ij,kj->ik", [&x, &x])?.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
    /// assert_eq!(Tensor::einsum("ii", [&x])?.item::<f32>()?, 5.0);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    pub fn einsum(
        equation: &str,
        operands: impl IntoIterator<Item = impl Into<Tensor>>,
    ) -> Result<Tensor> {
        let operands: Vec<Tensor> = operands.into_iter().map(Into::into).collect();
        op("einsum", &operands, || {
            let ranks: Vec<_> = operands.iter().map(Tensor::rank).collect();
            let equation = Equation::parse(equation, &ranks)?;
            let is_mixed = operands.iter().any(|x| x.dtype() != operands[0].dtype());
            let operands = aligned(&operands, &equation)?;
            let kept = equation.output.len();
            let summed: Vec<_> = (kept..operands[0].rank()).collect();

            let mut product = operands[0].clone();
            if operands.len() == 1 {
                product = product.summed_over(&summed)?;
            }
            for (at, operand) in operands.iter().enumerate().skip(1) {
                let is_done = |axis: &usize| !operands[at + 1..].iter().any(|x| x.spans(*axis));
                let done: Vec<_> = summed.iter().copied().filter(is_done).collect();
                product = contract(&product, operand, &done, is_mixed)?;
            }
            product.reshape_to(&product.extents()[..kept])
        })
    }

    fn spans(&self, axis: usize) -> bool {
        self.extents()[axis] != 1
    }

    fn summed_over(&self, axes: &[usize]) -> Result<Tensor> {
        if axes.is_empty() { Ok(self.clone()) } else { self.sum(&as_dims(axes), true) }
    }

    /// This tensor, whose dims have the labels `own`, with one dim for each of `all`.
    fn labelled(&self, own: &[Label], all: &[Label]) -> Result<Tensor> {
        let (mut x, mut order, mut shape) = (self.clone(), Vec::new(), Shape::new());
        for label in all {
            let axes: Vec<_> = (0..own.len()).filter(|&axis| own[axis] == *label).collect();
            for &repeat in axes.iter().skip(1) {
                x = x.diagonal_along(axes[0], repeat)?;
            }
            shape.push(axes.first().map_or(1.into(), |&axis| x.extents()[axis].clone()));
            order.extend(axes);
        }
        x.permute(&as_dims(&order))?.reshape_to(&shape)
    }

    /// The elements whose coordinates in the two axes agree. `other` is left with size 1.
    fn diagonal_along(&self, axis: usize, other: usize) -> Result<Tensor> {
        let (a, b) = (&self.extents()[axis], &self.extents()[other]);
        ensure!(equal(a, b), Shape, "a repeated label has the sizes {a} and {b}");
        let index = self.coordinates(axis)?.broadcast_to(&self.ty().with_size(other, 1).shape)?;
        self.gather(other as i64, &index)
    }

    /// This tensor with one dim for each of `groups`, which together list every axis.
    fn grouped(&self, groups: [&[usize]; 3]) -> Result<Tensor> {
        let size = |axes: &[usize]| axes.iter().map(|&axis| &self.extents()[axis]).product();
        self.permute(&as_dims(&groups.concat()))?.reshape_to(&groups.map(size))
    }
}

/// The operands with one dim for each label, whose size is either 1 or the same expression in all.
fn aligned(operands: &[Tensor], equation: &Equation) -> Result<Vec<Tensor>> {
    let labels = equation.labels();
    let labelled = operands.iter().zip(&equation.operands).map(|(x, own)| x.labelled(own, &labels));
    let labelled = labelled.collect::<Result<Vec<_>>>()?;
    let shape =
        labelled.iter().try_fold(Shape::new(), |shape, x| common_shape(&shape, x.extents()))?;
    labelled.iter().map(|x| x.lined_up_with(&shape)).collect()
}

/// `a * b`, summed over `axes`. As in PyTorch, operands of mixed dtypes may meet only elementwise.
fn contract(a: &Tensor, b: &Tensor, axes: &[usize], is_mixed: bool) -> Result<Tensor> {
    let those = |test: &dyn Fn(usize) -> bool| -> Vec<usize> {
        (0..a.rank()).filter(|&axis| test(axis)).collect()
    };
    let summed_alone = |x: &Tensor, other: &Tensor| {
        x.summed_over(&those(&|axis| axes.contains(&axis) && x.spans(axis) && !other.spans(axis)))
    };
    let (a, b) = (summed_alone(a, b)?, summed_alone(b, a)?);
    let inner = those(&|axis| axes.contains(&axis) && a.spans(axis));
    if inner.is_empty() {
        return a.mul(&b);
    }
    let batch = those(&|axis| !inner.contains(&axis) && a.spans(axis) && b.spans(axis));
    let rows = those(&|axis| a.spans(axis) && !b.spans(axis));
    let columns = those(&|axis| !a.spans(axis));
    let outer = [&rows[..], &columns].concat();
    let mut left = a.grouped([&batch, &outer, &inner])?;
    let mut right = b.grouped([&batch, &inner, &outer])?;
    if !is_mixed {
        // A sum of small integers has widened one of them.
        let dtype = result_dtype(&[&left, &right])?;
        (left, right) = (left.to(dtype)?, right.to(dtype)?);
    }

    let order = [batch, outer, inner.clone()].concat();
    let size = |&axis: &usize| match () {
        _ if inner.contains(&axis) => 1.into(),
        _ if a.spans(axis) => a.extents()[axis].clone(),
        _ => b.extents()[axis].clone(),
    };
    let mut inverse: Vec<_> = (0..order.len()).collect();
    inverse.sort_unstable_by_key(|&at| order[at]);
    let product = left.matmul(&right)?.reshape_to(&order.iter().map(size).collect::<Shape>())?;
    product.permute(&as_dims(&inverse))
}

fn as_dims(axes: &[usize]) -> Vec<i64> {
    axes.iter().map(|&axis| axis as i64).collect()
}

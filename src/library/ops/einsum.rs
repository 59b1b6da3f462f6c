//! Einstein summation, as matmuls.
//!
//! Every operand is first given one dim for each label of the equation, in one order, with size 1
//! where it lacks the label. A dim that has been summed over is left with size 1 too.

use cranegrad_ir::Shape;

use super::autocast::Precision;
use super::broadcast::{agree, common_shape};
use super::dims::as_dims;
use super::equation::{Equation, Label};
use super::promote::result_dtype;
use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::op;

/// How many operands a pair is chosen from. This keeps the time linear in their number.
const MAX_CANDIDATES: usize = 16;

impl Tensor {
    /// The product of `operands`, whose dims `equation` labels with letters, summed over the labels
    /// that the output lacks.
    ///
    /// A letter that one operand repeats takes a diagonal, `...` stands for the unlabelled dims,
    /// and sizes of 1 broadcast. Without `->`, the output has `...` and then the letters that occur
    /// once, in ASCII order. Operands of one dtype are contracted in pairs, the cheapest first.
    /// The result is never a view.
    ///
    /// ```
    /// use cranegrad::Tensor;
    ///
    /// let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(Tensor::einsum("ij,kj->ik", [&x, &x])?.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
    /// assert_eq!(Tensor::einsum("ii", [&x])?.item::<f32>()?, 5.0);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn einsum(
        equation: &str,
        operands: impl IntoIterator<Item = impl Into<Tensor>>,
    ) -> Result<Tensor> {
        let operands: Vec<Tensor> = operands.into_iter().map(Into::into).collect();
        let low = Precision::low();
        op("einsum", &operands, || {
            let operands = operands.iter().map(|x| low.of(x)).collect::<Result<Vec<_>>>()?;
            let ranks: Vec<_> = operands.iter().map(Tensor::rank).collect();
            let equation = Equation::parse(equation, &ranks)?;
            let is_mixed = operands.iter().any(|x| x.dtype() != operands[0].dtype());
            let mut operands = aligned(&operands, &equation)?;
            let kept = equation.output.len();
            let summed: Vec<_> = (kept..operands[0].rank()).collect();

            if operands.len() == 1 {
                operands[0] = operands[0].summed_over(&summed)?;
            }
            while operands.len() > 1 {
                // Mixed dtypes promote from left to right.
                let [first, second] =
                    if is_mixed { [0, 1] } else { cheapest_pair(&operands, kept) };
                let other = operands.remove(second);
                let is_needed = |axis: usize| {
                    operands.iter().enumerate().any(|(at, x)| at != first && x.spans(axis))
                };
                let done: Vec<_> =
                    summed.iter().copied().filter(|&axis| !is_needed(axis)).collect();
                operands[first] = contract(&operands[first], &other, &done, is_mixed)?;
            }
            let product = &operands[0];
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
        ensure!(agree(a, b)?, Shape, "a repeated label has the sizes {a} and {b}");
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

/// The two operands to contract next: those whose product grows least, and of those the quickest. The
/// first `kept` axes are the output's.
fn cheapest_pair(operands: &[Tensor], kept: usize) -> [usize; 2] {
    let operands = &operands[..operands.len().min(MAX_CANDIDATES)];
    let axes = 0..operands[0].rank();
    let users: Vec<_> =
        axes.clone().map(|axis| operands.iter().filter(|x| x.spans(axis)).count()).collect();
    let size = |x: &Tensor, axis: usize| x.extents()[axis].nominal() as f64;
    let numel = |x: &Tensor| axes.clone().map(|axis| size(x, axis)).product::<f64>();
    let cost = |&[first, second]: &[usize; 2]| {
        let (a, b) = (&operands[first], &operands[second]);
        let joint = |axis: usize| if a.spans(axis) { size(a, axis) } else { size(b, axis) };
        let remains = |&axis: &usize| {
            axis < kept || users[axis] > usize::from(a.spans(axis)) + usize::from(b.spans(axis))
        };
        let product: f64 = axes.clone().filter(remains).map(joint).product();
        (product - numel(a) - numel(b), axes.clone().map(joint).product::<f64>())
    };
    let pairs =
        (1..operands.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    let costed = pairs.map(|pair| (cost(&pair), pair));
    costed
        .min_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)))
        .expect("there are two")
        .1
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
    let product = left.matmul(&right)?.reshape_to(&order.iter().map(size).collect::<Shape>())?;
    product.unpermuted(&order)
}

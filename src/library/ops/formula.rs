//! Elementwise functions that state their own slopes.
//!
//! The formula of such a function has branches, and approximations whose derivatives are rough and costly.

use cranegrad_ir::{DType, Shape};

use super::broadcast::common_shape;
use super::promote::float_result_dtype;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::op;
use crate::transforms::custom::{Context, CustomOp};

/// A function of `N` tensors that have one shape, and are all `f32` or all `f64`.
#[derive(Clone, Copy)]
pub(super) struct Formula<const N: usize> {
    pub name: &'static str,
    pub value: fn([&Tensor; N]) -> Result<Tensor>,
    pub slopes: [Slope<N>; N],
}

/// The derivative by one operand, from the operands and the value.
type Slope<const N: usize> = fn([&Tensor; N], &Tensor) -> Result<Tensor>;

impl<const N: usize> Formula<N> {
    /// Applies it as an operation, which broadcasts, makes floats of integers, and rounds once.
    #[track_caller]
    pub fn apply(self, operands: [&Tensor; N]) -> Result<Tensor> {
        op(self.name, operands, || {
            let dtype = float_result_dtype(&operands)?;
            let shape = operands
                .iter()
                .try_fold(Shape::new(), |shape, x| common_shape(&shape, x.extents()))?;
            let wide = operands.iter().map(|x| x.to(dtype.widened())?.broadcast_to(&shape));
            self.call(wide.collect::<Result<Vec<_>>>()?)?[0].to(dtype)
        })
    }

    fn slope(&self, context: &Context, operand: usize) -> Result<Tensor> {
        let saved = context.saved();
        (self.slopes[operand])(std::array::from_fn(|at| &saved[at]), &saved[N])
    }
}

impl<const N: usize> CustomOp for Formula<N> {
    fn name(&self) -> &str {
        self.name
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![op(self.name, inputs, || (self.value)(std::array::from_fn(|at| &inputs[at])))?])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        inputs.iter().chain(outputs).for_each(|tensor| context.save(tensor));
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let gradient = |at| op(self.name, grads, || grads[0].mul(self.slope(context, at)?));
        (0..N).map(|at| context.needs_grad(at).then(|| gradient(at)).transpose()).collect()
    }
}

impl Tensor {
    /// The polynomial in this tensor that has these `coefficients`, from the constant up.
    pub(super) fn polynomial(
        &self,
        coefficients: impl DoubleEndedIterator<Item = f64>,
    ) -> Result<Tensor> {
        let mut from_highest = coefficients.rev();
        let highest = self.full_like(from_highest.next().unwrap_or(0.0))?;
        from_highest.try_fold(highest, |sum, coefficient| sum.mul(self)?.add(coefficient))
    }

    /// Whether each float is negative or `-0.0`.
    pub(super) fn has_minus(&self) -> Result<Tensor> {
        self.lt(0)?.logical_or(self.reciprocal()?.lt(0)?)
    }

    /// These magnitudes, with the signs of `other`.
    pub(super) fn signed_as(&self, other: &Tensor) -> Result<Tensor> {
        other.has_minus()?.choose(self.neg()?, self)
    }

    pub(super) fn is_double(&self) -> bool {
        self.dtype() == DType::F64
    }
}

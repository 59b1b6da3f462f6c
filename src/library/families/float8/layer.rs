//! What the dynamic and the delayed linear layer share.

use cranegrad::custom::Context;
use cranegrad::{DType, Result, Size, Tensor};

use super::scale::{cast, check_castable};
use super::{Format, require};

/// The three matmuls of a layer.
#[derive(Clone, Copy)]
pub enum Gemm {
    /// `input · weightᵀ`
    Output,
    /// `g · weight`
    GradInput,
    /// `gᵀ · input`
    GradWeight,
}

impl Gemm {
    /// The dim of each operand that is summed.
    pub fn summed(self) -> [i64; 2] {
        match self {
            Gemm::Output => [1, 1],
            Gemm::GradInput => [1, 0],
            Gemm::GradWeight => [0, 0],
        }
    }

    /// Accumulates in `f32`, divides by both scales and rounds to `dtype`.
    pub fn multiply(self, left: &Scaled, right: &Scaled, dtype: DType) -> Result<Tensor> {
        // Operands are cast and widened before they are transposed. Two matmuls can then share that
        // work, which goes through memory in order.
        let [left_dim, right_dim] = self.summed();
        let (left, right) = (left.transposed(left_dim, 1)?, right.transposed(right_dim, 0)?);
        let product = left.data.matmul(&right.data)?;
        // Where the product of the scales is out of range, both are large or both are small, so to
        // divide by one after the other is safe.
        let both = left.scale.mul(&right.scale)?;
        let is_normal =
            both.ge(f64::from(f32::MIN_POSITIVE))?.logical_and(both.lt(f64::INFINITY)?)?;
        let first = both.r#where(&is_normal, &left.scale)?;
        let second = right.scale.r#where(&is_normal.logical_not()?, 1)?;
        product.div(first)?.div(second)?.to(dtype)
    }
}

/// A matrix, as `data / scale`.
pub struct Scaled {
    data: Tensor,
    scale: Tensor,
}

impl Scaled {
    pub fn new(x: &Tensor, scale: Tensor, format: Format) -> Result<Scaled> {
        Ok(Scaled { data: cast(x, &scale, format)?, scale })
    }

    pub fn uncast(x: &Tensor) -> Scaled {
        Scaled { data: x.clone(), scale: 1.into() }
    }

    /// In `f32`, with the dim `from` at `to`.
    fn transposed(&self, from: i64, to: i64) -> Result<Scaled> {
        let swap = |x: &Tensor| if x.rank() == 0 { Ok(x.clone()) } else { x.transpose(from, to) };
        Ok(Scaled { data: swap(&self.data.to(DType::F32)?)?, scale: swap(&self.scale)? })
    }
}

/// Checks a layer's operands, and gives `body` the input as a matrix, the weight and the bias.
pub fn on_rows(
    [input, weight]: [&Tensor; 2],
    bias: Option<&Tensor>,
    body: impl FnOnce([Tensor; 3]) -> Result<Vec<Tensor>>,
) -> Result<Tensor> {
    check_castable(input)?;
    let dtype = input.dtype();
    for other in bias.into_iter().chain([weight]).map(Tensor::dtype) {
        require!(other == dtype, DType, "the dtypes {dtype} and {other} differ");
    }
    require!(input.rank() >= 1, Shape, "the input has rank 0");
    require!(weight.rank() == 2, Shape, "the weight must be a matrix");
    let (inner, outputs, inputs) = (input.size(-1)?, weight.size(0)?, weight.size(1)?);
    require!(inner == inputs, Shape, "the inner sizes {inner:?} and {inputs:?} differ");
    // Adding -0.0 changes no float, so it is simplified away.
    let bias =
        bias.map_or_else(|| Tensor::full([&outputs], -0.0, dtype), |bias| Ok(bias.clone()))?;
    require!(bias.sizes() == [&outputs], Shape, "the bias must have the shape [{outputs:?}]");

    let leading = &input.sizes()[..input.rank() - 1];
    let rows: Size = leading.iter().product();
    let results = body([input.reshape([rows, inner])?, weight.clone(), bias])?;
    results[0].reshape(leading.iter().chain([&outputs]))
}

/// Those gradients of the input, the weight and the bias that are needed. `multiply` does a matmul
/// of `g` and the saved input (0) or weight (1).
pub fn gradients(
    context: &Context,
    g: &Tensor,
    multiply: impl Fn(Gemm, usize) -> Result<Tensor>,
) -> Result<Vec<Option<Tensor>>> {
    Ok(vec![
        context.needs_grad(0).then(|| multiply(Gemm::GradInput, 1)).transpose()?,
        context.needs_grad(1).then(|| multiply(Gemm::GradWeight, 0)).transpose()?,
        context.needs_grad(2).then(|| g.sum(&[0], false)).transpose()?,
    ])
}

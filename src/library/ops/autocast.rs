//! Mixed precision. It acts where a user calls an operation, and not inside one.

use cranegrad_ir::DType;

use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::{Mode, named, op, origin};

/// Runs `body` on this thread in mixed precision, with `dtype` as `bf16` or `f16`. `f32` turns it off.
///
/// Matmuls, `linear`, `einsum`, convolutions and attention round their float operands to `dtype`, and give
/// that. Softmax and the losses give `f32`. Other operations, `f64` tensors and custom ops are as ever. So the
/// model stays in `f32`, and so do its gradients and batch norm's statistics. `f16` also needs a
/// [`GradScaler`](crate::optim::GradScaler).
///
/// ```
/// use cranegrad::{DType, Tensor, autocast, grad};
///
/// let w = Tensor::ones([2, 2], DType::F32)?;
/// let product = |w: &Tensor| autocast(DType::BF16, || w.matmul(w));
/// assert_eq!(product(&w)?.dtype(), DType::BF16);
/// assert_eq!(grad(&w, |w| product(w)?.sum_all())?.dtype(), DType::F32);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn autocast<R>(dtype: DType, body: impl FnOnce() -> Result<R>) -> Result<R> {
    named("autocast", [], || {
        ensure!(
            matches!(dtype, DType::BF16 | DType::F16 | DType::F32),
            DType,
            "the dtype must be bf16, f16 or f32, not {dtype}"
        );
        Ok(())
    })?;
    Mode { autocast: Some(dtype).filter(|&dtype| dtype != DType::F32), ..Mode::current() }.run(body)
}

/// The dtype that an operation's operands are converted to, if any.
#[derive(Clone, Copy)]
pub(super) struct Precision(Option<DType>);

impl Precision {
    /// That of a product. It must be asked before the operation starts, as must the other.
    pub fn low() -> Precision {
        Precision(Mode::current().autocast.filter(|_| origin().is_none()))
    }

    /// That of an operation that needs range.
    pub fn high() -> Precision {
        Precision(Precision::low().0.and(Some(DType::F32)))
    }

    pub fn of(self, operand: &Tensor) -> Result<Tensor> {
        match self.0 {
            Some(dtype) if matches!(operand.dtype(), DType::F16 | DType::BF16 | DType::F32) => {
                operand.to(dtype)
            }
            _ => Ok(operand.clone()),
        }
    }
}

/// Runs `layer` as the operation `name`, which is a product of an input and a weight, plus a bias.
#[track_caller]
pub(super) fn layer_op(
    name: &str,
    (input, weight, bias): (&Tensor, &Tensor, Option<&Tensor>),
    layer: impl FnOnce(&Tensor, &Tensor, Option<&Tensor>) -> Result<Tensor>,
) -> Result<Tensor> {
    let low = Precision::low();
    op(name, [input, weight].into_iter().chain(bias), || {
        layer(
            &low.of(input)?,
            &low.of(weight)?,
            bias.map(|bias| low.of(bias)).transpose()?.as_ref(),
        )
    })
}

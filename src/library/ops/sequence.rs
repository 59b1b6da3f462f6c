//! Tensors whose elements follow from their positions.

use std::fmt::Display;

use cranegrad_ir::{DType, MAX_ELEMENTS, Scalar};

use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::{Size, op};

impl Tensor {
    /// The identity matrix of `size` rows and columns.
    #[track_caller]
    pub fn eye(size: impl Into<Size>, dtype: DType) -> Result<Tensor> {
        let size = size.into();
        op("eye", [], || {
            let positions = Tensor::arange(size)?;
            positions.with_new_axis(1)?.eq(&positions)?.to(dtype)
        })
    }

    /// The vector `start, start + step, ..`, which stops short of `end`.
    ///
    /// The three are Rust numbers, and must be integers if `dtype` is one. Each element is computed
    /// in `i64` or `f64` and rounded once. For a dynamic length, scale [`Tensor::arange`].
    ///
    /// ```
    /// use cranegrad::{DType, Tensor};
    ///
    /// assert_eq!(Tensor::arange_step(5, 0, -2, DType::I32)?.to_vec::<i32>()?, [5, 3, 1]);
    /// assert_eq!(Tensor::arange_step(0, 1, 0.5, DType::F32)?.to_vec::<f32>()?, [0.0, 0.5]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn arange_step(
        start: impl Into<Tensor>,
        end: impl Into<Tensor>,
        step: impl Into<Tensor>,
        dtype: DType,
    ) -> Result<Tensor> {
        let (start, end, step) = (start.into(), end.into(), step.into());
        op("arange_step", [], || {
            ensure!(dtype != DType::Bool, DType, "there is no range of bools");
            let number = |x: &Tensor, what: &str| {
                let number = x.as_number().filter(|number| !matches!(number, Scalar::Bool(_)));
                number.ok_or_else(|| error!(Argument, "the {what} must be a Rust number"))
            };
            let numbers = [number(&start, "start")?, number(&end, "end")?, number(&step, "step")?];
            let (len, last, wide) = match numbers {
                [Scalar::Int(start), Scalar::Int(end), Scalar::Int(step)] => {
                    let len = integer_len(start, end, step)?;
                    // The product can overflow where the sum does not.
                    let last = start.wrapping_add(step.wrapping_mul(len - 1));
                    (len, Tensor::from(last), DType::I64)
                }
                _ => {
                    let is_float = dtype.is_float();
                    ensure!(is_float, DType, "a range of {dtype} must be given in integers");
                    let [start, end, step] = numbers.map(Scalar::to_f64);
                    let len = float_len(start, end, step)?;
                    (len, Tensor::from(start + step * (len - 1) as f64), DType::F64)
                }
            };
            if len > 0 {
                start.fitted(dtype).and(last.fitted(dtype))?;
            }
            Tensor::arange(len)?.to(wide)?.mul(&step)?.add(&start)?.to(dtype)
        })
    }
}

fn integer_len(start: i64, end: i64, step: i64) -> Result<i64> {
    check_direction(start, end, step)?;
    checked_len(end.abs_diff(start).div_ceil(step.unsigned_abs()) as f64)
}

fn float_len(start: f64, end: f64, step: f64) -> Result<i64> {
    let is_finite = [start, end, step].iter().all(|number| number.is_finite());
    ensure!(is_finite, Argument, "the range from {start} to {end} by {step} is not finite");
    check_direction(start, end, step)?;
    checked_len(((end - start) / step).ceil())
}

fn check_direction<T: PartialOrd + Default + Display>(start: T, end: T, step: T) -> Result<()> {
    let arrives = (step > T::default() && start <= end) || (step < T::default() && start >= end);
    ensure!(arrives, Argument, "a step of {step} does not lead from {start} to {end}");
    Ok(())
}

fn checked_len(len: f64) -> Result<i64> {
    let fits = len <= MAX_ELEMENTS as f64;
    ensure!(fits, Shape, "{len:e} elements are more than a tensor can have");
    Ok(len as i64)
}

//! Conditions on data and on numbers.
//!
//! A constant is checked at once. Anything else gets an [`Op::Check`], which fails with the same kind
//! and cause when the program runs. A check that depends only on numbers and sizes is then made before
//! the first kernel, so it costs no launch, and no copy of what the program overwrites.

use std::ops::RangeInclusive;

use cranegrad_ir::{DType, DTypeKind, Op, ReduceOp, Scalar};

use crate::error::{Result, ensure, error};
use crate::tensor::trace::{apply, apply_all, as_user, op, origin};
use crate::tensor::{Marks, Tensor};

impl Tensor {
    /// This tensor's values, provided that every element of the `bool` tensor `holds` is true.
    /// Otherwise the call fails, with the kind `Argument` and the text `fault`, whether or not the
    /// result is used. So a traced function can refuse data that it cannot read.
    ///
    /// ```
    /// use cranegrad::{Tensor, jit};
    ///
    /// let root = jit(|x: &Tensor| x.ensure(&x.ge(0)?, "a value is negative")?.sqrt());
    /// let error = root.call(&Tensor::from_slice(&[4.0, -1.0], [2])?).unwrap_err();
    /// assert_eq!(error.to_string(), "ensure: a value is negative");
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn ensure(&self, holds: &Tensor, fault: &str) -> Result<Tensor> {
        op("ensure", [self, holds], || {
            ensure!(holds.dtype() == DType::Bool, DType, "a condition must be bool");
            let all = holds.all(&holds.all_dims(), false)?;
            let checked = apply(Op::Check(fault.into()), &[&all])?.broadcast_to(self.extents())?;
            // What uses the values must wait for the check, so the two arms must not be seen to be equal.
            let unreachable = apply(Op::Barrier, &[&Tensor::zeros_of(self.ty())?])?;
            let values = apply(Op::Select, &[&checked, self, &unreachable])?;
            Ok(values.with_marks(Marks { weak: self.marks().weak, ..Marks::default() }))
        })
    }

    /// Refuses this tensor of rank 0 unless it is in `range`, as NaN never is. In `fault`, `{}` stands
    /// for its value.
    pub(crate) fn ensure_within(&self, range: RangeInclusive<f64>, fault: &str) -> Result<()> {
        match self.as_number() {
            Some(number) if range.contains(&number.to_f64()) => Ok(()),
            Some(number) => Err(error!(Argument, "{}", Op::fault_showing(fault, number))),
            None => check(fault, Some(self), || {
                let wide = self.to(DType::F64)?;
                wide.ge(*range.start())?.logical_and(wide.le(*range.end())?)
            }),
        }
    }

    /// Refuses this tensor of rank 0 if it would overflow in `dtype`.
    pub(super) fn ensure_fits(&self, dtype: DType) -> Result<()> {
        let own = self.dtype();
        if own == dtype || own == DType::Bool || dtype == DType::Bool {
            return Ok(());
        }
        let fault = || format!("{dtype} cannot hold {{}}");
        if dtype.kind() == DTypeKind::Int {
            let range = convertible(own, dtype);
            let fits = self.as_number().is_some_and(|number| range.contains(&number.to_f64()));
            return if fits { Ok(()) } else { self.ensure_within(range, &fault()) };
        }
        let overflows = |number: Scalar| {
            number.to_f64().is_finite() && !number.convert(dtype).to_f64().is_finite()
        };
        if let Some(number) = self.as_number() {
            ensure!(!overflows(number), Argument, "{dtype} cannot hold {number}");
            return Ok(());
        }
        let largest = if own.is_float() { Scalar::Float(f64::MAX) } else { Scalar::Int(i64::MAX) };
        if !overflows(largest) {
            return Ok(());
        }
        check(&fault(), Some(self), || {
            let is_finite = |x: &Tensor| x.to(DType::F64)?.abs()?.lt(f64::INFINITY);
            is_finite(&self.to(dtype)?)?.logical_or(is_finite(self)?.logical_not()?)
        })
    }
}

/// Fails the program with `fault` unless `holds` gives true, in a tensor of rank 0. In `fault`, `{}`
/// stands for `shown`.
pub(super) fn check(
    fault: &str,
    shown: Option<&Tensor>,
    holds: impl FnOnce() -> Result<Tensor>,
) -> Result<()> {
    let origin = origin();
    let name = origin.as_ref().map_or("ensure", |origin| origin.as_str());
    let checked = || {
        let holds = holds()?;
        let operands: Vec<_> = [&holds].into_iter().chain(shown).collect();
        Ok(apply_all(Op::Check(fault.into()), &operands)?.remove(0))
    };
    // As part of the running operation, the check would change the strides of that operation's result.
    as_user(|| op(name, [], checked)).map(|_: Tensor| ())
}

/// The numbers of the dtype `from` that the integer dtype `to` holds, once they are truncated.
fn convertible(from: DType, to: DType) -> RangeInclusive<f64> {
    let [lowest, highest] = [ReduceOp::Max, ReduceOp::Min].map(|op| op.identity(to).to_f64());
    match to {
        _ if from.is_float() => (lowest - 1.0).next_up().min(lowest)..=(highest + 1.0).next_down(),
        // As in PyTorch, -1 stands for 255.
        DType::U8 => -highest..=highest,
        _ => lowest..=highest,
    }
}

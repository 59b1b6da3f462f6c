//! Conditions on data, checked while a program runs.

use cranegrad_ir::{DType, Op};

use crate::error::{Result, ensure};
use crate::tensor::{Marks, Tensor};
use crate::trace::{apply, op};

impl Tensor {
    /// This tensor's values, provided that every element of the `bool` tensor `holds` is true.
    /// Otherwise whatever is computed from them fails, with the kind `Argument` and the text `fault`.
    /// So a traced function can refuse data that it cannot read.
    ///
    /// ```
    /// use cranegrad::{Tensor, jit};
    ///
    /// let root = jit(|x: &Tensor| x.ensure(&x.ge(0)?, "a value is negative")?.sqrt());
    /// let error = root.call(&Tensor::from_slice(&[4.0, -1.0], [2])?).unwrap_err();
    /// assert_eq!(error.to_string(), "ensure: a value is negative");
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    pub fn ensure(&self, holds: &Tensor, fault: &str) -> Result<Tensor> {
        op("ensure", [self, holds], || {
            ensure!(holds.dtype() == DType::Bool, DType, "a condition must be bool");
            let all = holds.flatten(0, -1)?.all(&[0], false)?;
            let checked = apply(Op::Check(fault.into()), &[&all])?.broadcast_to(self.extents())?;
            // If the two arms could be seen to be equal, the check would be dropped.
            let unreachable = apply(Op::Barrier, &[&Tensor::zeros_of(self.ty())?])?;
            let values = apply(Op::Select, &[&checked, self, &unreachable])?;
            Ok(values.with_marks(Marks { weak: self.marks().weak, ..Marks::default() }))
        })
    }
}

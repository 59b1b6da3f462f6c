//! Checking in `f64` where the function can compute in it, and in the caller's dtypes too.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::leaf::Leaf;
use super::order::OrderCheck;
use super::precision::Precision;
use super::subject::{Leaves, Point, Subject};
use super::{Comparison, Coverage};
use crate::DType;
use crate::error::{ErrorKind, Result};

fn in_dtype(inputs: &[Leaf], dtype: DType) -> Vec<Leaf> {
    inputs.iter().map(|x| x.map(dtype, |_, value| value)).collect()
}

impl Subject<'_> {
    /// Checks the derivatives at `inputs`. Gives the point at which other checks can run the function:
    /// in the caller's dtypes, unless it refuses those.
    pub fn check_derivatives(
        &self,
        inputs: Vec<Leaf>,
        allows_kinks: bool,
    ) -> Result<(Point, Coverage)> {
        let function = &|leaves: &Leaves| self.on_copies(leaves);
        let check = |inputs: &[Leaf], precision| {
            OrderCheck { subject: *self, number: 1, function, inputs, precision, allows_kinks }
                .check()
        };
        let wide = in_dtype(&inputs, DType::F64);
        let is_wide_already =
            inputs.iter().zip(&wide).all(|(own, wide)| own.dtype() == wide.dtype());
        let precision = match is_wide_already {
            true => Some(self.precision(&wide)?),
            // A kernel for one dtype may refuse another in any way.
            false => catch_unwind(AssertUnwindSafe(|| self.precision(&wide).ok())).ok().flatten(),
        };

        let Some(precision) = precision.filter(|precision| precision.is_f64()) else {
            let mut point = self.point(inputs)?;
            point.precision = precision.map_or(point.precision, |own| own.coarser(point.precision));
            let coverage = check(&point.inputs, point.precision)?;
            return Ok((point, Coverage { has_own_dtypes: true, ..coverage }));
        };
        let coverage = Coverage { has_f64: true, ..check(&wide, precision)? };
        let point = match self.point(inputs) {
            Err(error) if error.kind() == ErrorKind::DType => {
                return Ok((self.point(wide)?, coverage));
            }
            point => point?,
        };
        if !is_wide_already {
            let plain = self.plain();
            let in_f64 = |own: &Point| {
                plain(&Point { inputs: in_dtype(&own.inputs, DType::F64), ..own.clone() })
            };
            let conditions = format!("in {}", point.precision.0);
            self.compare((Comparison::F64, &conditions), (&in_f64, &point), &plain(&point)?)?;
        }
        Ok((point, Coverage { has_own_dtypes: true, ..coverage }))
    }

    /// How exactly the function computes on `inputs` in `f64`. It is an error if it cannot run on them.
    fn precision(&self, inputs: &[Leaf]) -> Result<Precision> {
        let (point, plain) = (self.point(inputs.to_vec())?, self.plain());
        plain(&point)?;
        if !self.traits(inputs)?.has_opaque_ops() {
            return Ok(point.precision);
        }
        // A kernel that converts its inputs does not notice a move that the narrower dtype rounds away.
        for dtype in [DType::BF16, DType::F16, DType::F32] {
            let rounded = in_dtype(&in_dtype(inputs, dtype), DType::F64);
            let outputs_at = |shift: f64| {
                let inputs =
                    rounded.iter().map(|x| x.map(DType::F64, |_, value| value * (1.0 + shift)));
                let all = plain(&Point { inputs: inputs.collect(), ..point.clone() }).ok()?;
                Some(Vec::from_iter(
                    all.into_iter().skip(rounded.len()).map(|output| output.values),
                ))
            };
            let epsilon = dtype.limits().epsilon;
            let [here, near, far] = [0.0, epsilon / 8.0, 16.0 * epsilon].map(outputs_at);
            if here.is_some() && here == near && here != far {
                return Ok(point.precision.coarser(Precision(dtype)));
            }
        }
        Ok(point.precision)
    }
}

//! Checking in `f64` where the function can compute in it, and in the caller's dtypes too.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::leaf::Leaf;
use super::order::OrderCheck;
use super::precision::Precision;
use super::subject::{Leaves, Point, Subject};
use super::{Comparison, Coverage};
use crate::DType;
use crate::error::{Error, ErrorKind, Result};

fn in_dtype(inputs: &[Leaf], dtype: DType) -> Vec<Leaf> {
    inputs.iter().map(|x| x.map(dtype, |_, value| value)).collect()
}

/// `inputs`, with each float at least as wide as `dtype`, unless they all are already.
pub(in crate::testing) fn widened(inputs: &[Leaf], dtype: DType) -> Option<Vec<Leaf>> {
    let is_narrower = |x: &Leaf| x.dtype().is_float() && x.dtype().bytes() < dtype.bytes();
    let widened =
        |x: &Leaf| if is_narrower(x) { x.map(dtype, |_, value| value) } else { x.clone() };
    inputs.iter().any(is_narrower).then(|| inputs.iter().map(widened).collect())
}

impl Subject<'_> {
    /// Checks the derivatives at `inputs`, in the widest dtype that the function takes. Gives the point at
    /// which other checks can run it: in the caller's dtypes, unless it refuses those.
    pub fn check_derivatives(
        &self,
        inputs: Vec<Leaf>,
        allows_kinks: bool,
    ) -> Result<(Point, Coverage)> {
        let function = &|leaves: &Leaves| self.on_copies(leaves);
        let check = |inputs: &[Leaf], precision: Precision| {
            let order =
                OrderCheck { subject: *self, number: 1, function, inputs, precision, allows_kinks };
            Ok::<_, Error>(Coverage { has_f64: precision.is_f64(), ..order.check()? })
        };
        let wider = [DType::F64, DType::F32].into_iter().find_map(|dtype| {
            let wide = widened(&inputs, dtype)?;
            // A kernel for one dtype may refuse another in any way.
            let precision =
                catch_unwind(AssertUnwindSafe(|| self.precision(&wide).ok())).ok()??;
            Some((dtype, wide, precision))
        });
        let Some((dtype, wide, precision)) = wider else {
            let precision = self.precision(&inputs)?;
            let coverage = Coverage { has_own_dtypes: true, ..check(&inputs, precision)? };
            return Ok((Point { precision, ..self.point(inputs)? }, coverage));
        };

        let coverage = check(&wide, precision)?;
        let mut point = match self.point(inputs) {
            Err(error) if error.kind() == ErrorKind::DType => {
                return Ok((Point { precision, ..self.point(wide)? }, coverage));
            }
            point => point?,
        };
        point.precision = point.precision.at_most(precision.dtype);
        let plain = self.plain();
        let in_wide = |own: &Point| {
            plain(&Point { inputs: widened(&own.inputs, dtype).unwrap_or_default(), ..own.clone() })
        };
        let comparison = if dtype == DType::F64 { Comparison::F64 } else { Comparison::F32 };
        let conditions = format!("in {}", point.precision.dtype);
        self.compare((comparison, &conditions), (&in_wide, &point), &plain(&point)?)?;
        Ok((point, Coverage { has_own_dtypes: true, ..coverage }))
    }

    /// How exactly the function computes on `inputs`. It is an error if it cannot run on them.
    fn precision(&self, inputs: &[Leaf]) -> Result<Precision> {
        let (point, plain) = (self.point(inputs.to_vec())?, self.plain());
        plain(&point)?;
        if !self.traits(inputs)?.has_opaque_ops() {
            return Ok(point.precision);
        }
        // A kernel that converts its inputs does not notice a move that the narrower dtype rounds away.
        for dtype in [DType::BF16, DType::F16, DType::F32] {
            let epsilon = dtype.limits().epsilon;
            let outputs_at = |shift: f64| {
                let shifted = |(own, rounded): (&Leaf, &Leaf)| {
                    rounded.map(own.dtype(), |_, x| x * (1.0 + shift))
                };
                let inputs = inputs.iter().zip(&in_dtype(inputs, dtype)).map(shifted).collect();
                let all = plain(&Point { inputs, ..point.clone() }).ok()?;
                Some(Vec::from_iter(
                    all.into_iter().skip(point.inputs.len()).map(|output| output.values),
                ))
            };
            if epsilon >= 16.0 * point.precision.epsilon() {
                let [here, near, far] = [0.0, epsilon / 8.0, 16.0 * epsilon].map(outputs_at);
                if here.is_some() && here == near && here != far {
                    return Ok(point.precision.at_most(dtype));
                }
            }
        }
        Ok(point.precision)
    }
}

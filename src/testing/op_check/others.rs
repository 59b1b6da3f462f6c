//! The op on other inputs than it was given. Those that its forward refuses are skipped.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranegrad_ir::{Literal, Scalar};

use super::{OpCheck, OpCoverage};
use crate::DType;
use crate::error::{Error, IrResult, Result, error};
use crate::testing::Discrepancy;
use crate::testing::gradcheck::{Leaf, Noise, Point, Subject, failed, widened};

/// How many elements of each input finite differences move there.
const MOVED_ELEMENTS: usize = 8;
/// Far enough for an exponential to overflow `f32`, and for a variance to lose its digits.
const SHIFTS: [f64; 2] = [100.0, -100.0];

impl OpCheck<'_> {
    pub fn other_scalars(&self, point: &Point, coverage: &mut OpCoverage) -> Result<()> {
        for (at, scalar) in point.inputs.iter().enumerate().filter(|(_, x)| x.dims().is_empty()) {
            let new = match scalar.values.elements()[0] {
                Scalar::Float(value) => {
                    Scalar::Float(if value == 0.0 { 0.25 } else { 0.75 * value })
                }
                Scalar::Int(value) => Scalar::Int(value.saturating_add(1)),
                flag => Scalar::Bool(flag.to_i64() == 0),
            };
            let mut inputs = point.inputs.clone();
            inputs[at].values = Literal::new(scalar.dtype(), &[], [new]).lift()?;
            if self.accept(&inputs).is_ok() {
                let change = format!("with `{}` changed to {new}", self.subject.names[at]);
                self.briefly(inputs, &change, coverage)?;
            }
        }
        Ok(())
    }

    /// The first trainable input, far from zero. A narrow float would keep too few digits of it.
    pub fn shifted(&self, point: &Point, coverage: &mut OpCoverage) -> Result<()> {
        let first = point.inputs.iter().position(Leaf::is_trainable);
        let Some(at) = first.filter(|_| !point.precision.is_narrow()) else { return Ok(()) };
        for shift in SHIFTS {
            let mut inputs = point.inputs.clone();
            inputs[at] = inputs[at].map(inputs[at].dtype(), |_, x| x + shift);
            // What has a value in `f64` is in the op's domain, whatever becomes of it in `f32`.
            let in_range = |outputs: Vec<Leaf>| {
                outputs
                    .iter()
                    .flat_map(Leaf::numbers)
                    .all(|y| y.abs() < point.precision.dtype.limits().largest.sqrt())
            };
            let wide = widened(&inputs, DType::F64).and_then(|wide| self.accept(&wide).ok());
            if wide.or_else(|| self.accept(&inputs).ok()).is_some_and(in_range)
                && self.outputs(&inputs).is_ok()
            {
                let change = format!("with {shift} added to `{}`", self.subject.names[at]);
                self.briefly(inputs, &change, coverage)?;
            }
        }
        Ok(())
    }

    /// One more leading dim, and each later input broadcast. Backward may refuse those too.
    pub fn other_shapes(&self, point: &Point, coverage: &mut OpCoverage) -> Result<()> {
        let Some(first) = point.inputs.iter().find(|x| !x.dims().is_empty()) else { return Ok(()) };
        let mut noise = Noise::new(0);
        let stacked = |x: &Leaf| {
            if x.dims().first() != first.dims().first() {
                return Ok(x.clone());
            }
            let twice = x.values.elements().iter().chain(x.values.elements()).copied();
            let mut both = x.clone();
            both.values = Literal::new(x.dtype(), &[&[2], x.dims()].concat(), twice).lift()?;
            Ok(if x.is_trainable() { both.moved(-0.2, &mut noise) } else { both })
        };
        let batched = point.inputs.iter().map(stacked).collect::<Result<_>>()?;
        let mut trials = vec![("with a leading dim of 2".to_string(), batched)];
        for (at, x) in
            point.inputs.iter().enumerate().skip(1).filter(|(_, x)| x.dims() == first.dims())
        {
            for dim in (0..x.dims().len()).filter(|&dim| x.dims()[dim] > 1 && x.is_trainable()) {
                let (mut inputs, mut dims) = (point.inputs.clone(), x.dims().to_vec());
                dims[dim] = 1;
                inputs[at] = x.picked(&dims, |_, position| position)?;
                trials.push((
                    format!("with `{}` of the shape {dims:?}", self.subject.names[at]),
                    inputs,
                ));
            }
        }
        for (change, inputs) in trials.into_iter().filter(|(_, inputs)| self.accept(inputs).is_ok())
        {
            match catch_unwind(AssertUnwindSafe(|| self.briefly(inputs, &change, coverage))) {
                Ok(Err(error)) if Discrepancy::of(&error).is_some() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn outputs(&self, inputs: &[Leaf]) -> Result<Vec<Leaf>> {
        let outputs = catch_unwind(AssertUnwindSafe(|| self.subject.outputs(inputs)));
        outputs.unwrap_or_else(|_| Err(error!(Argument, "it panics when it is traced")))
    }

    /// The outputs, unless forward refuses `inputs` or gives NaN.
    pub fn accept(&self, inputs: &[Leaf]) -> Result<Vec<Leaf>> {
        let outputs = self.outputs(inputs)?;
        let has_nan = outputs.iter().flat_map(Leaf::numbers).any(f64::is_nan);
        if has_nan { Err(error!(Argument, "it gives NaN")) } else { Ok(outputs) }
    }

    /// Checks the routes and a few elements' gradients, at `inputs` that are the user's after this `change`.
    pub fn briefly(
        &self,
        inputs: Vec<Leaf>,
        change: &str,
        coverage: &mut OpCoverage,
    ) -> Result<()> {
        let check = || {
            coverage.has_routes |= self.routes(&self.subject.point(inputs.clone())?)?;
            if !self.options.is_straight_through {
                let options = self.subject.options.order(1).max_elements(MOVED_ELEMENTS);
                Subject { options, ..self.subject }.check_derivatives(inputs, true)?;
            }
            Ok(())
        };
        check().map_err(|error| under(change, error))
    }
}

/// `error`, which came only after this `change`.
fn under(change: &str, error: Error) -> Error {
    let Some(found) = Discrepancy::of(&error) else { return failed(change, error) };
    let conditions = match &found.conditions[..] {
        "" => change.into(),
        own => format!("{change}, {own}"),
    };
    Discrepancy { conditions, ..found.clone() }.into_error()
}

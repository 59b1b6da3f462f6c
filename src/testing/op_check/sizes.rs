//! The op with other scalars and other sizes than it was given.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranegrad_ir::passes::{InlineComposites, Pass};
use cranegrad_ir::{Literal, Scalar};

use super::{OpCheck, OpCoverage};
use crate::error::{Error, IrResult, Result, error};
use crate::testing::gradcheck::{Leaf, Leaves, Noise, Point, Run, Subject, failed, pull_back};
use crate::testing::{Comparison, Discrepancy};
use crate::{Tensor, jit, take_recompiles};

/// Sizes on both sides of those at which kernels tend to change their ways. The last is only for an op
/// that has routes, since a kernel may take quadratic time.
const SIZES: [usize; 5] = [1, 33, 130, 1031, 4099];
/// The most elements in any value, at other sizes.
const MOST_ELEMENTS: i64 = 1 << 16;
/// How many elements of each input finite differences move there.
const MOVED_ELEMENTS: usize = 6;
/// So many multiples of a dynamic size are tried. Routes may compile anew for some, but not for all.
const MULTIPLES: usize = 5;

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
            let Some(other) = self.if_accepted(inputs) else { continue };
            let change = format!("with `{}` changed to {new}", self.subject.names[at]);
            coverage.routes +=
                usize::from(self.briefly(&other).map_err(|error| under(&change, error))?);
        }
        Ok(())
    }

    pub fn other_sizes(
        &self,
        given: &[Tensor],
        point: &Point,
        coverage: &mut OpCoverage,
    ) -> Result<()> {
        let sizes = |is_wanted: fn(&Tensor, usize) -> bool| {
            let own = |x: &Tensor| {
                Vec::from_iter(
                    (0..x.rank()).filter(|&dim| is_wanted(x, dim)).map(|dim| x.shape()[dim]),
                )
            };
            indexmap::IndexSet::<_>::from_iter(given.iter().flat_map(own).filter(|&size| size > 0))
        };
        let declared = sizes(|x, dim| x.marks().dynamic >> dim & 1 == 1);
        let changing =
            if declared.is_empty() { sizes(|x, dim| x.shape()[dim] > 1) } else { declared.clone() };
        let is_routed = self.is_routed(&point.inputs)?;
        for (number, &old) in changing.iter().enumerate() {
            for new in indexmap::IndexSet::<_>::from_iter([old + 1].into_iter().chain(SIZES)) {
                let Some(inputs) = self.resized(point, old, new).filter(|_| new != old) else {
                    continue;
                };
                if Some(&new) == SIZES.last()
                    && !is_routed
                    && !self.is_routed(&inputs).unwrap_or(false)
                {
                    continue;
                }
                let Some(other) = self.if_accepted(inputs) else {
                    coverage.refused_sizes.push((old, new));
                    continue;
                };
                let change = format!("with the size {old} changed to {new}");
                coverage.routes +=
                    usize::from(self.briefly(&other).map_err(|error| under(&change, error))?);
                coverage.sizes.push((old, new));
            }
            if number == 0 || !declared.is_empty() {
                self.dynamic(point, old)?;
            }
        }
        Ok(())
    }

    /// One program serves several multiples of the size `old`. A scalar is an input, so it compiles nothing.
    fn dynamic(&self, point: &Point, old: usize) -> Result<()> {
        let compiled =
            jit(|args: (&Leaves, &Leaves)| pull_back(&|x| self.subject.on_copies(x), args));
        let plain: &Run = &|point| self.subject.plain()(point);
        let mut calls = 0;
        for new in (2..2 + MULTIPLES).map(|factor| factor * old) {
            let Some(other) = self.resized(point, old, new).and_then(|own| self.if_accepted(own))
            else {
                continue;
            };
            let (mut inputs, mut cotangents) = other.tensors()?;
            for (input, given) in inputs.iter_mut().zip(&point.inputs) {
                for dim in (0..given.dims().len()).filter(|&dim| given.dims()[dim] == old) {
                    *input = input.dynamic(dim as i64)?;
                }
            }
            for (cotangent, given) in cotangents.iter_mut().zip(&point.cotangents) {
                for (dim, (&before, now)) in given.dims().iter().zip(cotangent.shape()).enumerate()
                {
                    *cotangent = if before == now {
                        cotangent.clone()
                    } else {
                        cotangent.dynamic(dim as i64)?
                    };
                }
            }
            let conditions = format!("with the size {old} dynamic and changed to {new}");
            let found = compiled
                .call((&inputs, &cotangents))
                .map_err(|error| failed(&conditions, error))?;
            let why = take_recompiles().pop();
            self.subject.compare(
                (Comparison::Jit, &conditions),
                (plain, &other),
                &Leaf::all_of(&found)?,
            )?;
            calls += 1;
            if calls == MULTIPLES && compiled.compiles() >= calls {
                let why = why.unwrap_or_default();
                let why = why.split_once(": ").map_or(&why[..], |(_, why)| why);
                return Err(error!(
                    Argument,
                    "it compiles again for each value of the dynamic size {old} ({why}); use `sizes`, \
                     `save_shape` and `save_size`, not `shape` or `Size::get`"
                ));
            }
        }
        Ok(())
    }

    /// The inputs with each size `old` made `new`, unless the op would then have a value that is too large.
    /// They repeat their values, and the trainable ones are then moved apart.
    fn resized(&self, point: &Point, old: usize, new: usize) -> Option<Vec<Leaf>> {
        let mut noise = Noise::new(new as u64);
        let resized = |x: &Leaf| {
            let dims =
                Vec::from_iter(x.dims().iter().map(|&size| if size == old { new } else { size }));
            let count = dims.iter().fold(1_i64, |count, &size| count.saturating_mul(size as i64));
            let repeated = (count <= MOST_ELEMENTS)
                .then(|| x.picked(&dims, |dim, at| at % x.dims()[dim]))?
                .ok()?;
            Some(if x.is_trainable() { repeated.moved(-0.2, &mut noise) } else { repeated })
        };
        let inputs = point.inputs.iter().map(resized).collect::<Option<Vec<_>>>()?;
        let traced =
            catch_unwind(AssertUnwindSafe(|| self.subject.traits(&inputs).ok())).ok().flatten();
        let graph =
            traced.and_then(|own| InlineComposites { keeps: &|_, _| false }.run(&own.graph).ok());
        let is_large = graph
            .is_some_and(|own| own.values().any(|x| own.ty(x).numel().constant() > MOST_ELEMENTS));
        (!is_large).then_some(inputs)
    }

    /// A point at `inputs`, unless forward refuses them or gives NaN.
    fn if_accepted(&self, inputs: Vec<Leaf>) -> Option<Point> {
        let outputs =
            catch_unwind(AssertUnwindSafe(|| self.subject.outputs(&inputs).ok())).ok()??;
        let has_nan = outputs.iter().any(|output| output.numbers().any(f64::is_nan));
        if has_nan { None } else { self.subject.point(inputs).ok() }
    }

    /// Checks a few elements' gradients and the routes, at a point that the user has not chosen.
    fn briefly(&self, point: &Point) -> Result<bool> {
        if !self.options.is_straight_through {
            let options = self.subject.options.order(1).max_elements(MOVED_ELEMENTS);
            Subject { options, ..self.subject }.check_derivatives(point.inputs.clone(), true)?;
        }
        self.routes(point)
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

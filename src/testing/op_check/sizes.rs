//! The op with other sizes than it was given, static and dynamic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranegrad_ir::passes::{InlineComposites, Pass};
use indexmap::IndexSet;

use super::{OpCheck, OpCoverage};
use crate::error::{ErrorKind, Result, error};
use crate::testing::Comparison;
use crate::testing::gradcheck::{Leaf, Leaves, Noise, Point, failed, pull_back};
use crate::{Tensor, jit};

/// Sizes on both sides of those at which kernels tend to change their ways. The last is only for an op
/// that has routes, since a kernel may take quadratic time.
const SIZES: [usize; 5] = [1, 33, 130, 1031, 4099];
/// The most elements in any value, at other sizes.
const MOST_ELEMENTS: i64 = 1 << 16;
/// So many multiples of a dynamic size are tried. Routes may compile anew for some, but not for all.
const MULTIPLES: usize = 5;

impl OpCheck<'_> {
    pub fn other_sizes(
        &self,
        given: &[Tensor],
        point: &Point,
        coverage: &mut OpCoverage,
    ) -> Result<()> {
        let dims = || {
            given.iter().flat_map(|x| {
                x.shape().into_iter().enumerate().map(move |(dim, size)| (x, dim, size))
            })
        };
        let declared =
            dims().filter(|&(x, dim, size)| size > 0 && x.marks().dynamic >> dim & 1 == 1);
        let declared = IndexSet::<_>::from_iter(declared.map(|(.., size)| size));
        let all = IndexSet::<_>::from_iter(dims().map(|(.., size)| size).filter(|&size| size > 1));
        let is_routed = |inputs: &[Leaf]| self.is_routed(inputs).unwrap_or(false);
        // Indices may be out of range at another size, which a kernel need not survive.
        let has_indices = point.inputs.iter().any(|x| x.dtype().is_int() && !x.dims().is_empty());
        for (number, &old) in if declared.is_empty() { &all } else { &declared }.iter().enumerate()
        {
            let must_vary = number == 0 || !declared.is_empty();
            for new in IndexSet::<_>::from_iter([old + 1].into_iter().chain(SIZES)) {
                let Some(inputs) = self.resized(point, old, new).filter(|_| new != old) else {
                    continue;
                };
                if Some(&new) == SIZES.last() && !is_routed(&point.inputs) && !is_routed(&inputs) {
                    continue;
                }
                let change = format!("with the size {old} changed to {new}");
                match self.accept(&inputs) {
                    Ok(_) => self
                        .briefly(inputs, &change, coverage)
                        .map(|()| coverage.sizes.push((old, new)))?,
                    Err(error) if error.kind() == ErrorKind::Panic && must_vary && !has_indices => {
                        return Err(failed(&change, error));
                    }
                    Err(_) => coverage.refused_sizes.push((old, new)),
                }
            }
            if self.compiles_for_each(point, old)? {
                coverage.static_sizes.push(old);
                if must_vary {
                    let advice =
                        "use `sizes`, `save_shape` and `save_size`, not `shape` or `Size::get`";
                    return Err(error!(
                        Argument,
                        "it compiles again for each value of the dynamic size {old}; {advice}"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Compares dynamic sizes with static ones, at several multiples of `old`, and says whether each
    /// needed a program of its own. A scalar is always an input, so a new one compiles nothing.
    fn compiles_for_each(&self, point: &Point, old: usize) -> Result<bool> {
        let compiled =
            jit(|args: (&Leaves, &Leaves)| pull_back(&|x| self.subject.on_copies(x), args));
        let mut calls = 0;
        for new in (2..2 + MULTIPLES).map(|factor| factor * old) {
            let Some(inputs) = self.resized(point, old, new).filter(|own| self.accept(own).is_ok())
            else {
                continue;
            };
            let other = self.subject.point(inputs)?;
            let (inputs, cotangents) = (
                dynamic(&other.inputs, &point.inputs)?,
                dynamic(&other.cotangents, &point.cotangents)?,
            );
            let conditions = format!("with the size {old} dynamic and changed to {new}");
            let found = compiled
                .call((&inputs, &cotangents))
                .map_err(|error| failed(&conditions, error))?;
            let reference = &self.subject.plain();
            self.subject.compare(
                (Comparison::Jit, &conditions),
                (reference, &other),
                &Leaf::all_of(&found)?,
            )?;
            calls += 1;
        }
        Ok(calls == MULTIPLES && compiled.compiles() >= calls)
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
        let graph = traced
            .and_then(|own| InlineComposites { keeps: &|_, _, _| false }.run(&own.graph).ok());
        let is_large = graph
            .is_some_and(|own| own.values().any(|x| own.ty(x).numel().constant() > MOST_ELEMENTS));
        (!is_large).then_some(inputs)
    }
}

/// Tensors of `leaves`, with each size dynamic that is not that of the `given` ones.
fn dynamic(leaves: &[Leaf], given: &[Leaf]) -> Result<Leaves> {
    let marked = |(x, given): (Tensor, &Leaf)| {
        let mut changed =
            (0..x.rank()).filter(|&dim| given.dims().get(dim) != Some(&x.shape()[dim]));
        changed.try_fold(x.clone(), |x, dim| x.dynamic(dim as i64))
    };
    Leaf::tensors(leaves)?.into_iter().zip(given).map(marked).collect()
}

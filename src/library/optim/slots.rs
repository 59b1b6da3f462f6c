//! State for each trainable leaf of a tree, and the checks that keep it paired with that leaf.

use std::hash::BuildHasher;
use std::sync::Arc;

use cranegrad_ir::{DType, Shape};
use rustc_hash::FxBuildHasher;

use super::ties::check_untied;
use crate::error::{Result, ensure};
use crate::tensor::tree::{self, Leaves, Static, Visitor};
use crate::{Tensor, Tree};

/// One entry for each leaf of the parameters, which is `None` until that leaf is first trainable.
#[derive(Clone, Debug)]
pub(super) struct Slots<S> {
    slots: Vec<Option<Slot<S>>>,
    /// The path of each leaf, which names its state.
    pub paths: Arc<[String]>,
    /// Stands for the paths in a program's key.
    fingerprint: u64,
}

/// The type of a parameter, and its state.
#[derive(Clone, Debug)]
struct Slot<S> {
    dtype: DType,
    dims: Vec<usize>,
    state: S,
}

impl<S: Tree> Tree for Slots<S> {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field(&".paths", |visitor| self.fingerprint.visit_static(visitor));
        for (slot, path) in self.slots.iter().zip(&*self.paths) {
            visitor.part(
                &format_args!(".{path}"),
                || path.clone(),
                |visitor| {
                    visitor.field(&".is_some()", |visitor| slot.is_some().visit_static(visitor));
                    if let Some(Slot { dtype, dims, state }) = slot {
                        visitor.field(&".dtype", |visitor| dtype.visit_static(visitor));
                        visitor.field(&".dims", |visitor| dims.visit_static(visitor));
                        state.visit(visitor);
                    }
                },
            );
        }
    }

    fn rebuild(&self, leaves: &mut Leaves) -> Self {
        let mut rebuilt = |slot: &Slot<S>| Slot {
            dtype: slot.dtype,
            dims: slot.dims.clone(),
            state: slot.state.rebuild(leaves),
        };
        self.with(self.slots.iter().map(|slot| slot.as_ref().map(&mut rebuilt)).collect())
    }
}

impl<S> Slots<S> {
    fn with(&self, slots: Vec<Option<Slot<S>>>) -> Slots<S> {
        Slots { slots, paths: self.paths.clone(), fingerprint: self.fingerprint }
    }
}

/// A leaf of the parameters, in one step.
pub(super) struct Pair {
    pub param: Tensor,
    /// `None` if the parameter is not trainable, or the loss does not reach it.
    pub grad: Option<Tensor>,
    pub has_state: bool,
}

impl<S: Clone> Slots<S> {
    /// Makes each state with `initial`, from zeros like the widened parameter.
    pub fn new(params: &impl Tree, initial: impl Fn(Tensor) -> Result<S>) -> Result<Self> {
        let leaves = tree::flatten(params)?.leaves;
        check_untied(params, &leaves)?;
        let slot = |leaf: &Tensor| leaf.is_trainable().then(|| Slot::new(leaf, &initial));
        let slots = leaves.iter().map(|leaf| slot(leaf).transpose()).collect::<Result<_>>()?;
        let paths: Arc<[String]> = tree::paths(params)?.into();
        Ok(Slots { slots, fingerprint: FxBuildHasher.hash_one(&paths), paths })
    }

    pub fn leaf_count(&self) -> usize {
        self.slots.len()
    }

    /// Each leaf of `params`, with its gradient.
    pub fn pairs<T: Tree>(&self, params: &T, grads: &T) -> Result<Vec<Pair>> {
        let (old, grads) = (tree::flatten(params)?, tree::flatten(grads)?);
        for (what, count) in [("parameters", old.leaves.len()), ("gradients", grads.leaves.len())] {
            let own = self.slots.len();
            ensure!(count == own, Argument, "there are {count} {what}, but state for {own}");
        }
        let alike = grads.is_like(&old);
        ensure!(alike, Argument, "the gradients do not have the structure of the parameters");
        check_untied(params, &old.leaves)?;

        let mut pairs = Vec::new();
        for (number, (param, grad)) in old.leaves.into_iter().zip(grads.leaves).enumerate() {
            let has_state = self.slots[number].is_some();
            let is_trained = param.is_trainable() || (has_state && !param.is_frozen());
            let moves = is_trained && !grad.is_unreached();
            // A frozen gradient may be a sum that was begun while its parameter was frozen.
            let is_stale = moves && grad.is_frozen();
            ensure!(!is_stale, Argument, "gradient {number} is frozen, but its parameter is not");
            pairs.push(Pair { param, grad: moves.then_some(grad), has_state });
        }
        Ok(pairs)
    }

    /// Calls `rule(number, parameter, gradient, state)`, all widened, for each of `pairs` that has a
    /// gradient. A leaf that has been thawed gets `initial` state.
    pub fn update<T: Tree>(
        &self,
        params: &T,
        pairs: &[Pair],
        initial: impl Fn(Tensor) -> Result<S>,
        rule: impl Fn(usize, Tensor, Tensor, &S) -> Result<(Tensor, S)>,
    ) -> Result<(T, Self)> {
        let (mut new, mut slots) = (Vec::new(), self.slots.clone());
        for (number, (slot, Pair { param, grad, .. })) in slots.iter_mut().zip(pairs).enumerate() {
            if slot.is_none() && param.is_trainable() {
                *slot = Some(Slot::new(param, &initial)?);
            }
            let (Some(slot), Some(grad)) = (slot, grad) else {
                new.push(param.clone().marked_like(param));
                continue;
            };
            let wide = slot.widen(param, &format!("parameter {number}"))?;
            let grad = slot.widen(grad, &format!("gradient {number}"))?;
            let (moved, state) = rule(number, wide, grad, &slot.state)?;
            new.push(moved.to(slot.dtype)?.marked_like(param));
            slot.state = state;
        }
        Ok((tree::with_leaves(params, new)?, self.with(slots)))
    }
}

impl<S> Slot<S> {
    fn new(param: &Tensor, initial: impl Fn(Tensor) -> Result<S>) -> Result<Self> {
        let (dtype, dims) = (param.dtype(), param.shape());
        Ok(Slot { state: initial(Tensor::zeros(&dims, dtype.widened())?)?, dtype, dims })
    }

    /// `leaf` in the dtype of the state, if it has the type of the parameter.
    fn widen(&self, leaf: &Tensor, name: &str) -> Result<Tensor> {
        let (own, dtype) = (leaf.dtype(), self.dtype);
        ensure!(own == dtype, DType, "{name} must be {dtype}, not {own}");
        let shape: Shape = self.dims.iter().map(|&size| (size as i64).into()).collect();
        leaf.with_shape(&shape, name)?.to(dtype.widened())
    }
}

//! State for each trainable leaf of a tree, and the checks that keep it paired with that leaf.

use cranegrad_ir::{DType, Shape};

use crate::error::{Result, ensure};
use crate::{Tensor, Tree, tree};

/// One entry for each leaf of the parameters, which is `None` unless that leaf is trainable.
#[derive(Clone, Debug, Tree)]
pub(super) struct Slots<State>(Vec<Option<Slot<State>>>);

/// The type of a parameter, and its state.
#[derive(Clone, Debug, Tree)]
struct Slot<State> {
    #[tree(static)]
    dtype: DType,
    #[tree(static)]
    dims: Vec<usize>,
    state: State,
}

impl<State> Slots<State> {
    /// Makes each state with `initial`, from zeros like the widened parameter.
    pub fn new(params: &impl Tree, initial: impl Fn(Tensor) -> Result<State>) -> Result<Self> {
        let slot = |param: &Tensor| {
            let (dtype, dims) = (param.dtype(), param.shape());
            Ok(Slot { state: initial(Tensor::zeros(&dims, dtype.widened())?)?, dtype, dims })
        };
        let leaves = tree::flatten(params)?.leaves;
        let slots = leaves.iter().map(|leaf| leaf.is_trainable().then(|| slot(leaf)).transpose());
        slots.collect::<Result<_>>().map(Slots)
    }

    /// Applies `rule` to each trainable parameter, its gradient and its state, all of them widened.
    pub fn update<T: Tree>(
        &self,
        params: &T,
        grads: &T,
        rule: impl Fn(Tensor, Tensor, &State) -> Result<(Tensor, State)>,
    ) -> Result<(T, Self)> {
        let (old, grads) = (tree::flatten(params)?, tree::flatten(grads)?);
        for (what, count) in [("parameters", old.leaves.len()), ("gradients", grads.leaves.len())] {
            let own = self.0.len();
            ensure!(count == own, Argument, "there are {count} {what}, but state for {own}");
        }
        let alike = grads.is_like(&old);
        ensure!(alike, Argument, "the gradients do not have the structure of the parameters");

        let (mut new, mut slots) = (Vec::new(), Vec::new());
        for (number, slot) in self.0.iter().enumerate() {
            let (param, grad) = (&old.leaves[number], &grads.leaves[number]);
            let names = [format!("parameter {number}"), format!("gradient {number}")];
            check_trainable(param, &names[0], slot.is_some())?;
            check_trainable(grad, &names[1], slot.is_some())?;
            let Some(slot) = slot else {
                new.push(param.clone());
                slots.push(None);
                continue;
            };
            let (param, grad) = (slot.widen(param, &names[0])?, slot.widen(grad, &names[1])?);
            let (param, state) = rule(param, grad, &slot.state)?;
            new.push(param.to(slot.dtype)?);
            slots.push(Some(Slot { dtype: slot.dtype, dims: slot.dims.clone(), state }));
        }
        Ok((tree::with_leaves(params, tree::marked_like(new, &old.leaves))?, Slots(slots)))
    }
}

impl<State> Slot<State> {
    /// `leaf` in the dtype of the state, if it has the type of the parameter.
    fn widen(&self, leaf: &Tensor, name: &str) -> Result<Tensor> {
        let (own, dtype) = (leaf.dtype(), self.dtype);
        ensure!(own == dtype, DType, "{name} must be {dtype}, not {own}");
        let shape: Shape = self.dims.iter().map(|&size| (size as i64).into()).collect();
        leaf.with_shape(&shape, name)?.to(dtype.widened())
    }
}

fn check_trainable(leaf: &Tensor, name: &str, has_state: bool) -> Result<()> {
    if has_state {
        ensure!(!leaf.is_frozen(), Argument, "{name} is frozen, but the optimiser trains it");
    } else {
        ensure!(!leaf.is_trainable(), Argument, "{name} is trainable, but has no optimiser state");
    }
    Ok(())
}

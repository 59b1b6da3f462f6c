//! Work on all the tensors of a tree at once.

use cranegrad_ir::DType;

use super::{Tree, flatten, map};
use crate::error::{Result, ensure};
use crate::tensor::trace::{self, named, no_grad};
use crate::tensor::{Tensor, eval, exclusively, transaction};

/// [`map`], for a `function` that also gets the tensor in the same place of `other`. The two must have the
/// same structure.
pub fn zip<T: Tree>(
    tree: &T,
    other: &T,
    mut function: impl FnMut(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<T> {
    let mut others = pairs("zip", tree, other)?.into_iter();
    map(tree, |leaf| function(leaf, &others.next().expect("the trees are alike").1))
}

/// The present values of `tree`, off the tape, in tensors that no later write reaches. A `clone` of a model
/// shares its tensors, and so moves with it. No data is copied before one of the two is written.
pub fn snapshot<T: Tree>(tree: &T) -> Result<T> {
    no_grad(|| map(tree, |leaf| if leaf.marks().weak { Ok(leaf.clone()) } else { leaf.copied() }))
}

/// `tree`, with each float that is not frozen converted to `dtype`. The frozen tensors are the same ones,
/// so batch norm still moves its statistics.
pub fn cast<T: Tree>(tree: &T, dtype: DType) -> Result<T> {
    map(tree, |leaf| if leaf.is_trainable() { leaf.to(dtype) } else { Ok(leaf.clone()) })
}

/// Writes each tensor of `source` into its place in `target`, with no gradient: all of them, or after an
/// error, none. They must have the same shapes. In [`jit`](crate::jit), new values then take the memory of the old.
pub fn copy_<T: Tree>(target: &T, source: &T) -> Result<()> {
    let mut pairs = pairs("copy_", target, source)?;
    pairs.retain(|(old, new)| old.identity() != new.identity());
    let (targets, sources): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
    let write = || {
        // A source may be another of the targets.
        let values = zip(&sources, &targets, |new, old| {
            named("copy_", [old, new], || new.with_shape(&old.ty().shape, "the source")?.copied())
        })?;
        if !trace::is_open() {
            eval(&values)?;
        }
        transaction(|| {
            targets.iter().zip(values).try_for_each(|(old, new)| old.copy_(new).map(drop))
        })
    };
    no_grad(|| exclusively(&targets, write))
}

fn pairs<T: Tree>(name: &str, tree: &T, other: &T) -> Result<Vec<(Tensor, Tensor)>> {
    let (first, second) = (flatten(tree)?, flatten(other)?);
    named(name, [], || {
        let (count, others) = (first.leaves.len(), second.leaves.len());
        ensure!(
            first.is_like(&second) && count == others,
            Argument,
            "the trees, of {count} and {others} tensors, differ in structure"
        );
        Ok(first.leaves.iter().cloned().zip(second.leaves.iter().cloned()).collect())
    })
}

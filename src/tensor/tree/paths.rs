//! The tensors of a tree by their paths.

use super::{Tree, Visitor, map, with_leaves};
use crate::error::{Result, ensure};
use crate::tensor::Tensor;

/// The tensors of `tree`, in order, each with its path.
///
/// ```
/// use cranegrad::nn::Linear;
/// use cranegrad::{DType, Generator, tree};
///
/// let layers = vec![Linear::new(2, 3, DType::F32, &Generator::new(0)?)?];
/// let paths: Vec<_> = tree::named_leaves(&layers)?.into_iter().map(|(path, _)| path).collect();
/// assert_eq!(paths, ["0.weight", "0.bias"]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn named_leaves(tree: &impl Tree) -> Result<Vec<(String, Tensor)>> {
    let visitor = Visitor::naming(|visitor| tree.visit(visitor));
    visitor.check_depth()?;
    Ok(visitor.names.unwrap_or_default().dotted_leaves.into_iter().zip(visitor.leaves).collect())
}

pub(crate) fn paths(tree: &impl Tree) -> Result<Vec<String>> {
    Ok(named_leaves(tree)?.into_iter().map(|(path, _)| path).collect())
}

/// [`map`], for a `function` that also gets each tensor's path.
pub fn map_with_path<T: Tree>(
    tree: &T,
    mut function: impl FnMut(&str, &Tensor) -> Result<Tensor>,
) -> Result<T> {
    let mut paths = paths(tree)?.into_iter();
    map(tree, |leaf| function(&paths.next().unwrap_or_default(), leaf))
}

/// `tree`, with each tensor whose path `is_chosen` accepts [frozen](Tensor::frozen). To choose none is an
/// error. The tensors are the same ones, and not copies.
pub fn freeze<T: Tree>(tree: &T, is_chosen: impl Fn(&str) -> bool) -> Result<T> {
    marked(tree, is_chosen, true).map_err(|error| error.named("freeze"))
}

/// Undoes [`freeze`] for the chosen tensors. Those under a `#[tree(frozen)]` field stay frozen.
pub fn unfreeze<T: Tree>(tree: &T, is_chosen: impl Fn(&str) -> bool) -> Result<T> {
    marked(tree, is_chosen, false).map_err(|error| error.named("unfreeze"))
}

fn marked<T: Tree>(tree: &T, is_chosen: impl Fn(&str) -> bool, frozen: bool) -> Result<T> {
    let leaves = named_leaves(tree)?;
    let first = leaves.first().map_or("", |(path, _)| path);
    let has_any = leaves.iter().any(|(path, _)| is_chosen(path));
    ensure!(
        has_any,
        Argument,
        "none of the {} paths is chosen; the first is `{first}`",
        leaves.len()
    );
    let mark =
        |(path, leaf): (String, Tensor)| if is_chosen(&path) { leaf.frozen(frozen) } else { leaf };
    with_leaves(tree, leaves.into_iter().map(mark).collect())
}

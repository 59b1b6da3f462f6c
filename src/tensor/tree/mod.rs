//! Trees of tensors: the arguments and results of [`jit`](crate::jit) and [`grad`](crate::grad).
//!
//! This is the one place that decides what is an input of a compiled program and what is part of
//! its key. Tensors and [`Size`]s are inputs. Everything else in a tree is *structure*: lengths, map
//! keys, enum variants, whether an `Option` is there, and static fields. A change of structure
//! recompiles.
//!
//! Each tensor has a *path*, as PyTorch names parameters: the fields, positions and map keys that lead
//! to it, joined by dots, as in `layers.2.bias`.

pub(crate) mod containers;
mod paths;
mod statics;
mod whole;

use std::fmt::{Debug, Display, Write};
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use paths::paths;
pub use paths::{freeze, map_with_path, named_leaves, unfreeze};
pub use statics::Static;
pub use whole::{cast, copy_, snapshot, zip};

use crate::error::{Result, ensure};
use crate::tensor::Tensor;
use crate::tensor::trace::Size;

/// How deep fields and items may nest. Whatever takes a tree recurses that far.
const MAX_DEPTH: usize = 256;

/// A value that is made of tensors and static data.
///
/// It is implemented for [`Tensor`], [`Size`], `bool`, tuples, arrays, `Vec`, `Box`, `Option` and
/// maps, and can be derived for structs and enums:
///
/// ```
/// use cranegrad::{Tensor, Tree};
///
/// #[derive(Tree)]
/// struct Block {
///     weight: Tensor,
///     bias: Option<Tensor>,
///     /// Gets no gradient and no optimiser state. `Tensor::frozen` does the same at run time.
///     #[tree(frozen)]
///     positions: Tensor,
///     /// Visible to Rust code in a trace. Each value compiles a program of its own.
///     #[tree(static)]
///     heads: usize,
///     training: bool,
/// }
/// ```
#[diagnostic::on_unimplemented(
    note = "derive `Tree` for a struct or enum; mark a plain field `#[tree(static)]`, or make it a \
            `Tensor` if it changes from call to call"
)]
pub trait Tree: Sized + Send + Sync + 'static {
    /// Shows `visitor` each tensor, and everything else that a traced function could depend on.
    fn visit(&self, visitor: &mut Visitor);

    /// A copy in which each tensor is replaced from `leaves`, in the order of [`Tree::visit`].
    fn rebuild(&self, leaves: &mut Leaves) -> Self;
}

/// Takes a [`Tree`] apart.
#[derive(Default)]
pub struct Visitor {
    pub(crate) leaves: Vec<Tensor>,
    pub(crate) sizes: Vec<Size>,
    pub(crate) structure: Structure,
    /// Names are recorded only on request, since a warm call must be quick.
    pub(crate) names: Option<Names>,
    frozen: bool,
    depth: usize,
    /// Whether to go on past [`MAX_DEPTH`], for a caller that cannot fail.
    is_unlimited: bool,
    is_cut_short: bool,
}

/// Where each part of a tree is, as a path such as `args.0.layers[2].bias`.
#[derive(Default)]
pub(crate) struct Names {
    path: String,
    pub leaves: Vec<String>,
    pub sizes: Vec<String>,
    /// The path and the value of each piece of structure.
    pub statics: Vec<(String, String)>,
    /// The present path as users write it, with a dot before each step.
    dotted: String,
    /// That of each leaf and of each size, without the first dot.
    pub dotted_leaves: Vec<String>,
    pub dotted_sizes: Vec<String>,
    /// For a leaf that is a vector of named elements, its number and those names.
    pub elements: Vec<(usize, Arc<[String]>)>,
}

/// Everything in a tree but its tensors and sizes, written so that different trees of one type differ.
pub(crate) type Structure = SmallVec<[u64; 32]>;

impl Visitor {
    /// Runs `visit` on a part of the tree. Its `step`, such as `.bias` or `[2]`, names it in paths and
    /// explanations.
    pub fn field(&mut self, step: &dyn Display, visit: impl FnOnce(&mut Visitor)) {
        let name = || {
            step.to_string().trim_start_matches(['.', '[']).trim_end_matches(']').replace("r#", "")
        };
        self.part(step, name, visit);
    }

    /// [`Self::field`], for a part that paths know by another `name`.
    pub(crate) fn part(
        &mut self,
        step: &dyn Display,
        name: impl FnOnce() -> String,
        visit: impl FnOnce(&mut Visitor),
    ) {
        if self.depth == MAX_DEPTH && !self.is_unlimited {
            self.is_cut_short = true;
            return;
        }
        self.depth += 1;
        let outer =
            self.names.as_ref().map_or((0, 0), |names| (names.path.len(), names.dotted.len()));
        if let Some(names) = &mut self.names {
            write!(names.path, "{step}").expect("a string takes any text");
            let name = name();
            if !name.is_empty() {
                names.dotted.extend([".", &name]);
            }
        }
        visit(self);
        self.depth -= 1;
        if let Some(names) = &mut self.names {
            names.path.truncate(outer.0);
            names.dotted.truncate(outer.1);
        }
    }

    /// Visits a `vector` whose elements have these `names`, under which a file keeps them.
    pub(crate) fn named_elements(&mut self, vector: &Tensor, names: &Arc<[String]>) {
        if let Some(own) = &mut self.names
            && vector.rank() == 1
        {
            own.elements.push((self.leaves.len(), names.clone()));
        }
        vector.visit(self);
    }

    /// What `visit` shows a visitor that records names.
    pub(crate) fn naming(visit: impl FnOnce(&mut Visitor)) -> Visitor {
        let mut visitor = Visitor { names: Some(Names::default()), ..Visitor::default() };
        visit(&mut visitor);
        visitor
    }

    /// Fails unless this visitor has seen all of its tree.
    pub(crate) fn check_depth(&self) -> Result<()> {
        ensure!(!self.is_cut_short, Limit, "a tree nests deeper than the limit of {MAX_DEPTH}");
        Ok(())
    }

    /// Whether the two trees differ in their tensors alone.
    pub(crate) fn is_like(&self, other: &Visitor) -> bool {
        self.structure == other.structure && self.sizes == other.sizes
    }

    /// Adds `words` to the structure, for `value`.
    fn describe(&mut self, words: impl IntoIterator<Item = u64>, value: &dyn Debug) {
        self.structure.extend(words);
        if let Some(names) = &mut self.names {
            names.statics.push((names.path.clone(), format!("{value:?}")));
        }
    }

    /// Visits `tree`, with all of its tensors frozen.
    pub fn frozen(&mut self, tree: &impl Tree) {
        let outer = std::mem::replace(&mut self.frozen, true);
        tree.visit(self);
        self.frozen = outer;
    }
}

/// The tensors to put into a [`Tree`].
pub struct Leaves {
    remaining: std::vec::IntoIter<Tensor>,
    /// If this is `None`, a tree keeps its own sizes.
    sizes: Option<std::vec::IntoIter<Size>>,
    ran_out: bool,
}

impl Tree for Tensor {
    fn visit(&self, visitor: &mut Visitor) {
        if let Some(names) = &mut visitor.names {
            names.leaves.push(names.path.clone());
            names.dotted_leaves.push(names.dotted.get(1..).unwrap_or_default().into());
        }
        visitor.leaves.push(self.frozen(self.is_frozen() || visitor.frozen));
    }

    fn rebuild(&self, leaves: &mut Leaves) -> Tensor {
        leaves.remaining.next().unwrap_or_else(|| {
            leaves.ran_out = true;
            self.clone()
        })
    }
}

/// In the arguments of a [`jit`](crate::jit) function, a size is dynamic, and must not be negative.
/// In its results, it has the value of that call. A cotangent must have the sizes of its output.
impl Tree for Size {
    fn visit(&self, visitor: &mut Visitor) {
        if let Some(names) = &mut visitor.names {
            names.sizes.push(names.path.clone());
            names.dotted_sizes.push(names.dotted.get(1..).unwrap_or_default().into());
        }
        visitor.sizes.push(self.clone());
    }

    fn rebuild(&self, leaves: &mut Leaves) -> Size {
        let next = leaves.sizes.as_mut().map(Iterator::next);
        leaves.ran_out |= matches!(next, Some(None));
        next.flatten().unwrap_or_else(|| self.clone())
    }
}

/// The tensors of `tree`, in order. Those under a frozen field are frozen.
pub fn leaves(tree: &impl Tree) -> Vec<Tensor> {
    let mut visitor = Visitor { is_unlimited: true, ..Visitor::default() };
    tree.visit(&mut visitor);
    visitor.leaves
}

/// A copy of `tree` with `function` applied to each tensor. A frozen tensor's result is frozen.
pub fn map<T: Tree>(tree: &T, mut function: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<T> {
    let map_leaf = |leaf: &Tensor| {
        let new = function(leaf)?;
        Ok(if leaf.is_frozen() { new.frozen(true) } else { new })
    };
    with_leaves(tree, flatten(tree)?.leaves.iter().map(map_leaf).collect::<Result<_>>()?)
}

pub(crate) fn flatten(tree: &impl Tree) -> Result<Visitor> {
    let mut visitor = Visitor::default();
    tree.visit(&mut visitor);
    visitor.check_depth().map(|()| visitor)
}

/// A copy of `tree` that holds `leaves`.
pub(crate) fn with_leaves<T: Tree>(tree: &T, leaves: Vec<Tensor>) -> Result<T> {
    consume(leaves, None, |leaves| tree.rebuild(leaves))
}

/// A copy of `tree` that holds `leaves` and `sizes`.
pub(crate) fn with_parts<T: Tree>(tree: &T, leaves: Vec<Tensor>, sizes: Vec<Size>) -> Result<T> {
    consume(leaves, Some(sizes), |leaves| tree.rebuild(leaves))
}

/// Lets `rebuild` use up `leaves` and any `sizes`, and checks that it did.
pub(crate) fn consume<T>(
    leaves: Vec<Tensor>,
    sizes: Option<Vec<Size>>,
    rebuild: impl FnOnce(&mut Leaves) -> T,
) -> Result<T> {
    let (remaining, sizes) = (leaves.into_iter(), sizes.map(Vec::into_iter));
    let mut leaves = Leaves { remaining, sizes, ran_out: false };
    let tree = rebuild(&mut leaves);
    let fits = !leaves.ran_out
        && leaves.remaining.len() == 0
        && leaves.sizes.is_none_or(|sizes| sizes.len() == 0);
    ensure!(fits, Argument, "a tree's `visit` and `rebuild` disagree on its number of tensors");
    Ok(tree)
}

/// A copy of `tree` for a cache to keep: see [`Tensor::unclaimed`].
pub(crate) fn unclaimed<T: Tree>(tree: &T) -> Result<T> {
    with_leaves(tree, flatten(tree)?.leaves.iter().map(Tensor::unclaimed).collect())
}

//! Calls in which an argument that is written shares storage with another, or with itself.
//!
//! A graph's parameters share nothing. So such a call is traced on the storages themselves, and takes its
//! arguments as views of those. How they share is part of the key, but where a slice lies is an input.

use cranegrad_ir::{self as ir, Op};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::tensor::tree::Visitor;
use crate::tensor::{Marks, Tensor};
use crate::{Size, Tree};

/// The arguments of the trace that serves such a call.
#[derive(Tree)]
pub(super) struct Storages {
    #[tree(static)]
    structure: Vec<u64>,
    #[tree(static)]
    sharing: String,
    tensors: Vec<Tensor>,
    /// The call's own sizes, and then the starts and lengths of its slices.
    sizes: Vec<Size>,
}

/// How to make a call's leaves again from its [`Storages`].
pub(super) struct Aliased {
    pub storages: Storages,
    leaves: Vec<AliasedLeaf>,
    own_sizes: usize,
}

struct AliasedLeaf {
    base: Base,
    /// Each size of a slice that is an input is given as [`INPUT`].
    views: Vec<Op>,
    marks: Marks,
}

enum Base {
    /// The position among the storages' tensors.
    Argument(usize),
    /// A root that the function also captures.
    Captured(Tensor),
}

const INPUT: i64 = -1;

impl Aliased {
    /// `call` on its storages, unless none of its leaves shares one. `captures` are the function's.
    pub fn of(call: &Visitor, captures: &[Tensor]) -> Option<Aliased> {
        let mut sharers = FxHashMap::<_, usize>::default();
        for tensor in call.leaves.iter().chain(captures) {
            *sharers.entry(tensor.root().identity()).or_default() += 1;
        }
        let shares = |leaf: &Tensor| {
            leaf.storage().is_some() && (sharers[&leaf.root().identity()] > 1 || leaf.is_expanded())
        };
        if !call.leaves.iter().any(shares) {
            return None;
        }

        let (mut tensors, mut sizes) = (IndexMap::new(), call.sizes.clone());
        let mut leaves = Vec::new();
        for (number, leaf) in call.leaves.iter().enumerate() {
            let (root, marks) = (leaf.root(), leaf.marks().lasting());
            if !shares(leaf) {
                let (position, _) = tensors.insert_full(Err(number), leaf.clone());
                let base = Base::Argument(position);
                leaves.push(AliasedLeaf { base, views: Vec::new(), marks });
                continue;
            }
            let base = if captures.iter().any(|own| own.root().identity() == root.identity()) {
                Base::Captured(root.clone())
            } else {
                let unmarked = root.clone().with_marks(Marks::default());
                Base::Argument(tensors.insert_full(Ok(root.identity()), unmarked).0)
            };
            let views = leaf.view_ops().into_iter().map(|view| with_inputs(view, &mut sizes));
            leaves.push(AliasedLeaf { base, views: views.collect(), marks });
        }
        let storages = Storages {
            structure: call.structure.to_vec(),
            sharing: leaves.iter().map(AliasedLeaf::describe).collect::<Vec<_>>().join(", "),
            tensors: tensors.into_values().collect(),
            sizes,
        };
        Some(Aliased { storages, leaves, own_sizes: call.sizes.len() })
    }

    /// The call's leaves and sizes in a trace, from those of its storages.
    pub fn rebuild(
        &self,
        tensors: &[Tensor],
        mut sizes: Vec<Size>,
    ) -> Result<(Vec<Tensor>, Vec<Size>)> {
        let inputs = sizes.split_off(self.own_sizes);
        let mut inputs = inputs.iter().map(Size::expr).collect::<Result<Vec<_>>>()?.into_iter();
        let mut filled = |size: &ir::Size| match *size == INPUT {
            true => inputs.next().expect("a size for each that was listed"),
            false => size.clone(),
        };
        let mut leaves = Vec::new();
        for AliasedLeaf { base, views, marks } in &self.leaves {
            let mut leaf = match base {
                Base::Argument(position) => tensors[*position].clone(),
                Base::Captured(root) => root.clone(),
            };
            for view in views {
                leaf = leaf.take_view(view.map_sizes(&mut filled))?;
            }
            leaves.push(leaf.with_marks(*marks));
        }
        Ok((leaves, sizes))
    }
}

/// `view`, with the place of a slice moved to `inputs`. A length of 1 stays, as it may broadcast.
fn with_inputs(view: Op, inputs: &mut Vec<Size>) -> Op {
    let Op::Slice { dim, start, mut len, step } = view else { return view };
    inputs.push(start.constant().into());
    if len != 1 {
        inputs.push(len.constant().into());
        len = INPUT.into();
    }
    Op::Slice { dim, start: INPUT.into(), len, step }
}

impl AliasedLeaf {
    fn describe(&self) -> String {
        let base = match &self.base {
            Base::Argument(position) => format!("storage {position}"),
            Base::Captured(root) => format!("the captured {root:?} at {:#x}", root.identity()),
        };
        let frozen = if self.marks.frozen { "frozen " } else { "" };
        let number = if self.marks.weak { "number " } else { "" };
        format!("{frozen}{number}{:?} of {base}", self.views)
    }
}

//! Keeping the packed copy of a weight from one use to the next.

use std::sync::Arc;

use cranegrad_kernels::Packing;

use super::run::RunContext;
use super::work::Sizing;
use crate::lower::plan::BufferId;
use crate::runtime::memory::{Buffer, Recipe};

/// An operand that lies in an input which the plan leaves as it is.
pub(super) struct Packable {
    input: BufferId,
    recipe: Arc<Recipe>,
}

impl Packable {
    /// The operand is so many bytes into its buffer.
    pub fn new(
        Sizing { plan, used_up, .. }: Sizing,
        (buffer, offset): (BufferId, isize),
        packing: Packing,
    ) -> Option<Packable> {
        let is_steady = buffer < plan.interface.inputs.len() && !used_up.contains(&buffer);
        let (key, is_eager) =
            (format!("{} at {offset}", packing.key), plan.thresholds.has_miniature_kernels);
        is_steady.then(|| Packable {
            input: buffer,
            recipe: Arc::new(Recipe { key, bytes: packing.bytes, is_eager }),
        })
    }

    /// The copy, if one is kept or is worth making with `pack`.
    pub fn kept(&self, context: &RunContext, pack: impl FnOnce(*mut u8)) -> Option<Arc<Buffer>> {
        let is_steady = self.input >= context.first_steady;
        is_steady.then(|| context.inputs[self.input].derived(&self.recipe, pack))?
    }
}

//! Keeping the packed copy of a weight from one use to the next.

use std::sync::Arc;

use cranegrad_kernels::Packing;

use super::run::RunContext;
use super::work::Sizing;
use crate::lower::plan::BufferId;
use crate::runtime::memory::{Buffer, Recipe};

/// An operand that lies in an input which the plan leaves as it is.
pub(super) struct Packable {
    /// Among the inputs of the whole run.
    input: usize,
    recipe: Arc<Recipe>,
}

impl Packable {
    /// The operand is so many bytes into its buffer.
    pub fn new(
        Sizing { plan, steady, .. }: Sizing,
        (buffer, offset): (BufferId, isize),
        packing: Packing,
    ) -> Option<Packable> {
        let input = (*steady.get(buffer)?)?;
        let (key, is_eager) =
            (format!("{} at {offset}", packing.key), plan.thresholds.has_miniature_kernels);
        Some(Packable { input, recipe: Arc::new(Recipe { key, bytes: packing.bytes, is_eager }) })
    }

    /// The copy, if one is kept or is worth making with `pack`.
    pub fn kept(&self, context: &RunContext, pack: impl FnOnce(*mut u8)) -> Option<Arc<Buffer>> {
        context.inputs[self.input].derived(&self.recipe, pack)
    }
}

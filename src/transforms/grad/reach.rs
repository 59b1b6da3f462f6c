//! Which parameters a function's outputs reach. The others' gradients are marked as unreached.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use cranegrad_ir::{Graph, autodiff};

use crate::tensor::Tensor;

pub(crate) struct Reach {
    pub graph: Arc<Graph>,
    /// The results that have cotangents.
    pub seeded: Range<usize>,
    /// For each parameter, whether any result that has a cotangent reaches it.
    pub by_any: Vec<bool>,
}

impl Reach {
    /// For each parameter, whether one of `cotangents` reaches it that is not itself unreached.
    pub fn of(&self, cotangents: &[Tensor]) -> Cow<'_, [bool]> {
        if !cotangents.iter().any(Tensor::is_unreached) {
            return Cow::Borrowed(&self.by_any);
        }
        let mut of = vec![false; self.graph.results().len()];
        for (at, cotangent) in self.seeded.clone().zip(cotangents) {
            of[at] = !cotangent.is_unreached();
        }
        Cow::Owned(autodiff::reached(&self.graph, &of))
    }
}

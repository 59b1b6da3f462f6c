//! What a step is part of, for reports and profiles.

use std::fmt;
use std::sync::Arc;

use cranegrad_ir::{Inst, Origin};
use indexmap::IndexSet;

#[derive(Clone, Default)]
pub(crate) struct Provenance {
    /// The user's operations that have a part in the step.
    pub ops: IndexSet<String>,
    /// The scope of the last of those that has one.
    pub scope: Option<Arc<str>>,
    /// Whether any part is of a gradient.
    pub is_backward: bool,
}

impl Provenance {
    pub fn of(inst: &Inst) -> Provenance {
        Provenance::named(inst.label(), inst.origin.as_ref())
    }

    /// Work called `name`, which is done for the sake of `origin`.
    pub fn named(name: &str, origin: Option<&Origin>) -> Provenance {
        let scope = origin.and_then(Origin::scope).cloned();
        Provenance {
            ops: [name.into()].into(),
            scope,
            is_backward: origin.is_some_and(Origin::is_backward),
        }
    }

    pub fn add(&mut self, origin: &Origin) {
        if !self.ops.contains(origin.as_str()) {
            self.ops.insert(origin.as_str().into());
        }
        self.scope = origin.scope().cloned().or(self.scope.take());
        self.is_backward |= origin.is_backward();
    }
}

impl<'a> FromIterator<&'a Provenance> for Provenance {
    fn from_iter<I: IntoIterator<Item = &'a Provenance>>(parts: I) -> Provenance {
        let mut all = Provenance::default();
        for part in parts {
            all.ops.extend(part.ops.iter().cloned());
            all.scope = part.scope.clone().or(all.scope);
            all.is_backward |= part.is_backward;
        }
        all
    }
}

impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.ops.iter().map(String::as_str)).join(", "))
    }
}

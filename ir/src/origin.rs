//! Where an instruction comes from.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The name of the user-level operation that an instruction is part of, such as `layer_norm`.
///
/// It appears in errors and reports, and never changes what a graph computes. Its scope and its direction
/// are only for profiles: they are neither compared nor printed.
#[derive(Clone, Debug)]
pub struct Origin(Arc<Details>);

#[derive(Clone, Debug)]
struct Details {
    name: Box<str>,
    scope: Option<Arc<str>>,
    is_backward: bool,
}

impl Origin {
    /// The origin with this name. What the text form cannot hold in a word becomes `_`.
    pub fn new(name: &str) -> Origin {
        Origin::within(name, None)
    }

    /// The origin with this name, in a part of a model that the user has named.
    #[doc(hidden)]
    pub fn within(name: &str, scope: Option<Arc<str>>) -> Origin {
        let legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':';
        let name = match name {
            "" => "_".into(),
            _ if name.chars().all(legal) => name.into(),
            _ => name.replace(|c| !legal(c), "_").into(),
        };
        Origin(Arc::new(Details { name, scope, is_backward: false }))
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0.name
    }

    #[doc(hidden)]
    pub fn scope(&self) -> Option<&Arc<str>> {
        self.0.scope.as_ref()
    }

    /// Whether the instruction is part of the operation's gradient.
    #[doc(hidden)]
    pub fn is_backward(&self) -> bool {
        self.0.is_backward
    }

    /// The origin of this operation's gradient.
    #[doc(hidden)]
    pub fn backward(&self) -> Origin {
        Origin(Arc::new(Details { is_backward: true, ..(*self.0).clone() }))
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Origin) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Origin {}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

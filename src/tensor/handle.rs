//! References to a tensor's node, counted apart from those that only the engine holds.
//!
//! A handle *claims* its root, unless it is one that a view or a cached trace keeps for itself. So the
//! counts tell when a program has let go of a tensor, or holds it only through a `detach`.

use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::{Marks, Node, Source, Tensor};

/// The two counts share a word: all claims below, and those that a gradient can pass above.
const CLAIM: u64 = 1;
const ATTACHED: u64 = 1 << 32;

pub(super) struct Handle {
    node: Arc<Node>,
    is_claim: bool,
}

/// Does not keep its tensor alive.
pub(crate) struct WeakTensor(Weak<Node>);

impl Handle {
    pub fn claim(node: Arc<Node>) -> Handle {
        node.root().claims.fetch_add(node.weight(), Ordering::Relaxed);
        Handle { node, is_claim: true }
    }

    /// The node, if nothing else holds it.
    pub fn into_inner(self) -> Option<Node> {
        let node = self.node.clone();
        drop(self);
        Arc::into_inner(node)
    }
}

impl Clone for Handle {
    fn clone(&self) -> Handle {
        Handle::claim(self.node.clone())
    }
}

impl Deref for Handle {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.is_claim {
            return;
        }
        let (root, weight) = (self.node.root(), self.node.weight());
        let left = root.claims.fetch_sub(weight, Ordering::AcqRel) - weight;
        let was_last_attached = weight > ATTACHED && left < ATTACHED;
        if was_last_attached
            && left > 0
            && let Source::Stored(storage) = root.source()
        {
            storage.leave_tape();
        }
    }
}

impl Node {
    fn root(&self) -> &Node {
        match &self.source {
            Source::View(view) => &view.root.node,
            _ => self,
        }
    }

    /// What a claim through this node adds to its root's counts.
    fn weight(&self) -> u64 {
        match &self.source {
            Source::View(view) if view.is_detached => CLAIM,
            _ => CLAIM + ATTACHED,
        }
    }
}

impl Tensor {
    /// A handle for the engine to keep, through which no gradient is needed. Its clones claim again.
    pub(crate) fn unclaimed(&self) -> Tensor {
        let node = Handle { node: self.node.node.clone(), is_claim: false };
        Tensor { node, marks: self.marks }
    }

    /// Whether anything but the engine holds this tensor's root, or a view of it.
    pub(crate) fn is_claimed(&self) -> bool {
        self.node.root().claims.load(Ordering::Acquire) > 0
    }

    pub(crate) fn downgrade(&self) -> WeakTensor {
        WeakTensor(Arc::downgrade(&self.node.node))
    }

    /// The same for clones, and different for any other tensor that is alive.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.node.node).addr()
    }
}

impl WeakTensor {
    /// The tensor, if it [is claimed](Tensor::is_claimed).
    pub fn claimed(&self) -> Option<Tensor> {
        let node = Handle { node: self.0.upgrade()?, is_claim: false };
        Some(Tensor { node, marks: Marks::default() }).filter(Tensor::is_claimed)
    }

    /// The [identity](Tensor::identity) of the tensor, which no other can take while this exists.
    pub fn identity(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

//! References to a tensor's node, counted apart from those that only the engine holds.
//!
//! A handle *claims* its root, unless it is one that a view or a cached trace keeps for itself. So the
//! counts tell when a program has let go of a tensor, or holds it only through a `detach`.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::{Backing, Marks, Tensor, TensorNode};

/// Two counts share a word: all claims in the low half, and those that are not detached in the high half.
const CLAIM: u64 = 1;
const ATTACHED: u64 = 1 << 32;

pub(super) struct Handle {
    node: Arc<TensorNode>,
    is_claim: bool,
}

/// A reference that does not keep its tensor alive.
pub(crate) struct WeakTensor(Weak<TensorNode>);

/// Tensors that may still be alive, oldest first, each with a note.
pub(super) type WeakList<T> = VecDeque<(WeakTensor, T)>;

/// Appends to `list`. A full list first drops the tensors that are gone, so a push is cheap on average.
pub(super) fn push_weak<T>(list: &mut WeakList<T>, tensor: &Tensor, note: T) {
    const MIN_ROOM: usize = 64;
    if list.len() == list.capacity() {
        list.retain(|(tensor, _)| tensor.is_alive());
        list.reserve(list.len().max(MIN_ROOM));
    }
    list.push_back((tensor.downgrade(), note));
}

impl Handle {
    pub fn claim(node: Arc<TensorNode>) -> Handle {
        node.root().claims.fetch_add(node.weight(), Ordering::Relaxed);
        Handle { node, is_claim: true }
    }

    /// The node, if nothing else holds it.
    pub fn into_inner(self) -> Option<TensorNode> {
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
    type Target = TensorNode;

    fn deref(&self) -> &TensorNode {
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
            && let Backing::Stored(storage) = root.backing()
        {
            storage.leave_tape();
        }
    }
}

impl TensorNode {
    fn root(&self) -> &TensorNode {
        match &self.backing {
            Backing::View(view) => &view.root.node,
            _ => self,
        }
    }

    /// What a claim through this node adds to its root's counts.
    fn weight(&self) -> u64 {
        match &self.backing {
            Backing::View(view) if view.is_detached => CLAIM,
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

    /// A number that is equal for clones, and different for any other tensor that is alive.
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

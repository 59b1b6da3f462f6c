//! Operands that a matmul or a composite computes as it reads them.

use super::BufferId;
use crate::lower::loops::{Action, Index, Memory, Reg};

/// The code for one element of a batch of matrices, at [`Epilogue::POSITION`](super::Epilogue::POSITION).
#[derive(Clone)]
pub(crate) struct Prologue {
    /// How many matrices, rows and columns there are.
    pub extents: [Index; 3],
    /// The actions name the plan's buffers and symbols, and store nothing.
    pub actions: Vec<Action>,
    pub value: Reg,
}

impl Prologue {
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        buffers_of(&self.actions)
    }
}

/// The buffers that `actions` load from or store to.
pub(super) fn buffers_of(actions: &[Action]) -> impl Iterator<Item = BufferId> {
    actions.iter().filter_map(|action| match action.access()?.memory {
        Memory::Buffer(buffer) => Some(buffer),
        Memory::Scratch(_) => None,
    })
}

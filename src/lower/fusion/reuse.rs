//! Finding what a kernel may write over what it reads, which saves both memory and traffic.

use std::collections::BTreeSet;

use super::nest::LoopNest;
use super::node::{Kind, Node, buffer_of};
use crate::lower::loops::{Access, Index};
use crate::lower::plan::{BufferId, BufferType, Reuse};

/// A kernel's nodes, and the loop nests that they have become under the cut that gives `rows`.
pub(super) struct Accesses<'a> {
    pub nodes: &'a [&'a Node],
    pub nests: Vec<&'a LoopNest>,
    pub rows: &'a Index,
    pub buffers: &'a [BufferType],
}

impl Accesses<'_> {
    /// For each buffer that the kernel fills, those of `dying` whose memory it could have.
    pub fn reuses(&self, dying: &[BufferId], min_elements: i64) -> Vec<Reuse> {
        let is_sole_writer = |node: &&&Node| {
            let len = &self.buffers[node.target()].len;
            node.kind == Kind::Map
                && node.iterations() == *len
                && len.as_const().is_none_or(|len| len >= min_elements)
                && self.nodes.iter().filter(|other| other.target() == node.target()).count() == 1
        };
        let reuse = |node: &&Node| {
            let old = dying.iter().copied().filter(|&old| self.may_overwrite(node, old));
            Some(Reuse { new: node.target(), old: old.collect() }).filter(|own| !own.old.is_empty())
        };
        self.nodes.iter().filter(is_sole_writer).filter_map(reuse).collect()
    }

    /// Whether each element of `old` has been read for the last time when `writer` stores to its place.
    fn may_overwrite(&self, writer: &Node, old: BufferId) -> bool {
        let (from, to) = (&self.buffers[old], &self.buffers[writer.target()]);
        let store_in = |(number, nest): (usize, &&LoopNest)| {
            let mut stores = nest.stores.iter().map(|store| &store.access);
            stores
                .find(|access| buffer_of(access) == writer.target())
                .map(|own| (number, own.offset.clone()))
        };
        let Some((when, offset)) = self.nests.iter().enumerate().find_map(store_in) else {
            return false;
        };
        if from.dtype != to.dtype
            || from.len != to.len
            || self.nodes.iter().any(|node| node.target() == old)
        {
            return false;
        }
        let is_old = |access: &&Access| buffer_of(access) == old;
        let mut readers = BTreeSet::new();
        for (number, nest) in self.nests.iter().enumerate() {
            for access in nest.body.loads().filter(is_old) {
                if number > when || (number == when && access.offset != offset) {
                    return false;
                }
                readers.insert(number);
            }
        }
        // An earlier pass is over only as far as the present row goes.
        let is_local = |node: &Node, access: &Access| {
            node.local_cuts(access, self.buffers).contains(self.rows)
        };
        let reads_own_row =
            |node: &&Node| node.loads().filter(is_old).all(|access| is_local(node, access));
        readers.first().is_some_and(|&first| {
            first == when
                || (is_local(writer, &writer.store.access) && self.nodes.iter().all(reads_own_row))
        })
    }
}

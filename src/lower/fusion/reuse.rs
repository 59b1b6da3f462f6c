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
        let new = writer.target();
        let is_written = self.nodes.iter().any(|node| node.target() == old);
        if is_written || self.buffers[old] != self.buffers[new] {
            return false;
        }
        let stored = self.nests.iter().enumerate().find_map(|(number, nest)| {
            let store = nest.stores.iter().find(|store| buffer_of(&store.access) == new)?;
            Some((number, &store.access.offset))
        });
        let Some((when, offset)) = stored else { return false };
        let is_old = |access: &&Access| buffer_of(access) == old;
        let mut readers = BTreeSet::new();
        for (number, nest) in self.nests.iter().enumerate() {
            for access in nest.body.loads().filter(is_old) {
                if number > when || (number == when && access.offset != *offset) {
                    return false;
                }
                readers.insert(number);
            }
        }
        // An earlier pass is over only as far as the present row goes.
        let is_local = |node: &Node, own: &Access| node.is_local(own, self.rows, self.buffers);
        let reads_own_row =
            |node: &&Node| node.body.loads().filter(is_old).all(|access| is_local(node, access));
        readers.first().is_some_and(|&first| {
            first == when
                || (is_local(writer, &writer.store.access) && self.nodes.iter().all(reads_own_row))
        })
    }
}

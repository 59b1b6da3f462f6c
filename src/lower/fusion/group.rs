//! Gathering nodes into kernels.
//!
//! Every item starts as a group of its own, and groups are merged in pairs. A merge needs:
//! - a cut into rows that all the nodes have, under which they read each other only within a row;
//! - rows that fit in cache, and enough of them to share among threads;
//! - that neither overwrites what the other reads;
//! - no third group that must run between the two;
//! - that nothing large is computed long before it is needed.

use std::collections::BTreeSet;

use super::dependencies::Dependencies;
use super::node::{Cuts, Item, Kind, Node, buffer_of};
use super::{lanes, partition};
use crate::lower::loops::Index;
use crate::lower::plan::{BufferId, BufferType, CompositeStep, LoopStep, Matmul, OpaqueCall};
use crate::lower::target::Parallelism;

/// The most expressions in a kernel. Compile time grows faster than a function's size.
const MAX_SIZE: usize = 512;
/// The most elements in a row: several such rows still fit in a core's own cache.
const MAX_ROW: i64 = 1 << 17;
/// The fewest elements in a row. Below this, starting a row costs more than the pass that is saved.
const MIN_ROW: i64 = 8;
/// The fewest rows that are worth sharing among threads.
const MIN_ROWS: i64 = 8;
/// A node with no more iterations than this is too small for its rows to matter.
const SMALL: i64 = 1 << 13;
/// The most terms that a row may add to one accumulator in turn. A kernel of its own splits a longer
/// sum into partial ones, which round less.
const MAX_CHAIN: i64 = 512;
/// How many matmuls a merge may move a group ahead of, if that group fills a large buffer. More would
/// undo the recomputing that saves memory.
const MAX_MATMULS_PASSED: usize = 2;
/// How far apart in the order two groups may be. This keeps grouping linear in the program's size.
const MAX_DISTANCE: usize = 1024;

pub(super) enum Group<'a> {
    /// Its rows may be cut in any of these ways.
    Fused {
        nodes: Vec<&'a Node>,
        cuts: Cuts,
    },
    Matmul(&'a Matmul),
    Composite(&'a CompositeStep),
    Loop(&'a LoopStep),
    Call(&'a OpaqueCall),
}

/// The groups, in an order in which they can run.
pub(super) fn group<'a>(
    items: &'a [Item],
    buffers: &[BufferType],
    parallelism: Parallelism,
) -> Vec<Group<'a>> {
    let mut grouper = Grouper::new(items, buffers, parallelism);
    let edges: Vec<_> = (0..items.len())
        .flat_map(|reader| {
            grouper.dependencies.writers[reader].iter().rev().map(move |&writer| (writer, reader))
        })
        .collect();

    // Merges come in order of merit, since each may rule out later ones. A reduction across rows
    // is complete only when its kernel ends, so it would keep its readers out of that kernel.
    let (across, within): (Vec<_>, Vec<_>) =
        edges.iter().partition(|edge| grouper.reduces_rows(edge.0) || grouper.reduces_rows(edge.1));
    for &(writer, reader) in within.iter().chain(&across) {
        grouper.try_merge(writer, reader, Motive::Rows);
    }
    for buffer in 0..buffers.len() {
        for pair in grouper.dependencies.readers[buffer].clone().windows(2) {
            grouper.try_merge(pair[0], pair[1], Motive::SameSource(buffer));
        }
    }
    for &(writer, reader) in &edges {
        grouper.try_merge(writer, reader, Motive::Launch);
    }
    grouper.finish()
}

impl Group<'_> {
    /// Every buffer that is read or written.
    pub fn buffers(&self) -> Vec<BufferId> {
        match self {
            Group::Matmul(matmul) => matmul.buffers(),
            Group::Composite(step) => step.buffers(),
            Group::Loop(step) => step.buffers(),
            Group::Call(call) => call.buffers(),
            Group::Fused { nodes, .. } => nodes
                .iter()
                .flat_map(|node| node.reads().map(buffer_of).chain([node.target()]))
                .collect(),
        }
    }

    /// The buffers that are written.
    pub fn targets(&self) -> Vec<BufferId> {
        match self {
            Group::Matmul(matmul) => vec![matmul.out],
            Group::Composite(step) => step.results.iter().map(|own| own.buffer).collect(),
            Group::Loop(step) => step.results.clone(),
            Group::Call(call) => call.results.clone(),
            Group::Fused { nodes, .. } => nodes.iter().map(|node| node.target()).collect(),
        }
    }
}

/// What a merge is meant to save.
#[derive(Clone, Copy, PartialEq)]
enum Motive {
    /// The trip through memory of what one group writes and the other reads, row by row.
    Rows,
    /// A pass over a buffer that both read, row by row.
    SameSource(BufferId),
    /// The launch of a kernel, even if that leaves a single row.
    Launch,
}

/// A group under construction. It is named by one of its items.
#[derive(Default)]
struct Cluster {
    members: Vec<usize>,
    /// Only nodes have cuts.
    cuts: Cuts,
    size: usize,
    /// Where it is in the order.
    position: usize,
    /// The items outside that it waits for.
    producers: BTreeSet<usize>,
}

struct Grouper<'a, 'b> {
    items: &'a [Item],
    buffers: &'b [BufferType],
    parallelism: Parallelism,
    dependencies: Dependencies,
    cluster_of: Vec<usize>,
    clusters: Vec<Cluster>,
    /// The clusters in dependency order, with holes.
    order: Vec<Option<usize>>,
}

impl<'a, 'b> Grouper<'a, 'b> {
    fn new(items: &'a [Item], buffers: &'b [BufferType], parallelism: Parallelism) -> Self {
        let dependencies = Dependencies::of(items, buffers.len());
        let cluster = |(position, item): (usize, &Item)| {
            let (cuts, size) = match item {
                Item::Node(node) => (node.cuts(buffers), node.body.len()),
                _ => Default::default(),
            };
            let mut producers = &dependencies.writers[position] | &dependencies.hazards[position];
            producers.extend(&dependencies.stands_for[position]);
            Cluster { members: vec![position], cuts, size, position, producers }
        };
        let clusters = items.iter().enumerate().map(cluster).collect();
        let (cluster_of, order) = (0..items.len()).map(|item| (item, Some(item))).unzip();
        Grouper { items, buffers, parallelism, dependencies, cluster_of, clusters, order }
    }

    fn node(&self, item: usize) -> Option<&'a Node> {
        match &self.items[item] {
            Item::Node(node) => Some(node),
            _ => None,
        }
    }

    fn nodes(&self, cluster: usize) -> impl Iterator<Item = &'a Node> {
        self.clusters[cluster].members.iter().filter_map(|&item| self.node(item))
    }

    fn reduces_rows(&self, item: usize) -> bool {
        self.node(item).is_some_and(|node| {
            node.kind == Kind::Reduce
                && node.local_cuts(&node.store.access, self.buffers).len() == 1
        })
    }

    /// Merges the clusters of two items, if it may.
    fn try_merge(&mut self, a: usize, b: usize, motive: Motive) {
        let mut pair = [self.cluster_of[a], self.cluster_of[b]];
        pair.sort_by_key(|&cluster| self.clusters[cluster].position);
        let [first, second] = pair.map(|cluster| &self.clusters[cluster]);
        let distance = second.position - first.position;
        if !(1..=MAX_DISTANCE).contains(&distance) || first.size + second.size > MAX_SIZE {
            return;
        }
        let mut cuts = self.common_cuts(pair);
        if let Motive::SameSource(buffer) = motive {
            [a, b].into_iter().for_each(|reader| self.keep_local(&mut cuts, reader, buffer));
        }
        let rows = cuts.last().filter(|rows| **rows != 1 || motive == Motive::Launch);
        if rows.is_some_and(|rows| self.is_worthwhile(pair, rows)) && self.bring_together(pair) {
            self.merge(pair, cuts);
        }
    }

    fn common_cuts(&self, [first, second]: [usize; 2]) -> Cuts {
        let mut cuts = self.clusters[first].cuts.clone();
        cuts.retain(|rows| self.clusters[second].cuts.contains(rows));
        let is_in_first = |&item: &usize| self.cluster_of[item] == first;
        for &reader in &self.clusters[second].members {
            if self.dependencies.hazards[reader].iter().any(is_in_first) {
                return Cuts::new();
            }
            for &writer in self.dependencies.writers[reader].iter().filter(|w| is_in_first(w)) {
                let Some(writer) = self.node(writer).filter(|_| !cuts.is_empty()) else {
                    return Cuts::new();
                };
                let written = writer.local_cuts(&writer.store.access, self.buffers);
                cuts.retain(|rows| written.contains(rows));
                self.keep_local(&mut cuts, reader, writer.target());
            }
        }
        cuts
    }

    /// Keeps the cuts under which each row of `reader` reads only its own share of `buffer`.
    fn keep_local(&self, cuts: &mut Cuts, reader: usize, buffer: BufferId) {
        let Some(reader) = self.node(reader) else { return };
        for access in reader.reads().filter(|access| buffer_of(access) == buffer) {
            let local = reader.local_cuts(access, self.buffers);
            cuts.retain(|rows| local.contains(rows));
        }
    }

    fn is_worthwhile(&self, pair: [usize; 2], rows: &Index) -> bool {
        let nodes = || pair.into_iter().flat_map(|cluster| self.nodes(cluster));
        if !nodes().all(|node| node.chain(rows).as_const().is_some_and(|chain| chain <= MAX_CHAIN))
        {
            return false;
        }
        // A kernel of its own would split such a sum. Saving a launch is no reason to change its bits.
        if *rows == 1 && !nodes().all(|node| partition::is_short_chain(&node.chain(rows))) {
            return false;
        }
        let lengths: Vec<Index> = nodes().map(|node| node.cut(rows).1.iter().product()).collect();
        let longest = lengths.iter().map(Index::nominal).max().unwrap_or(0);
        // A dynamic size may be huge, and one huge row would leave all threads but one idle.
        let is_static =
            rows.as_const().is_some() && lengths.iter().all(|len| len.as_const().is_some());
        let is_small = is_static && rows.nominal().saturating_mul(longest) <= SMALL;
        let has_rows = rows.nominal() >= MIN_ROWS && (MIN_ROW..=MAX_ROW).contains(&longest);
        let keeps_busy = || match self.parallelism {
            Parallelism::Cores => true,
            Parallelism::Lanes(_) => {
                let buffers = self.buffers;
                let is_across = |node: &&Node| {
                    node.kind == Kind::Reduce && !node.is_local(&node.store.access, rows, buffers)
                };
                let partials = nodes().filter(is_across).map(|node| &buffers[node.target()].len);
                let partials = partials.map(Index::nominal).max().unwrap_or(0);
                lanes::fills_device(rows.nominal(), longest, partials)
            }
        };
        is_small || longest == 1 || (has_rows && keeps_busy())
    }

    /// Reorders the clusters from `first` to `second` so that `first` stands where both can run,
    /// and drops `second` from the order. Fails if one in between must run between them.
    fn bring_together(&mut self, [first, second]: [usize; 2]) -> bool {
        let (start, end) = (self.clusters[first].position, self.clusters[second].position);
        // Whether the cluster at each position from `start` on waits for `first`.
        let mut waits = vec![false; end - start];
        let waits_for = |waits: &[bool], cluster: usize, from: usize| {
            let mut producers = self.clusters[cluster].producers.iter();
            producers.any(|&item| {
                let position = self.clusters[self.cluster_of[item]].position;
                position >= from && waits[position - start]
            })
        };
        waits[0] = true;
        let between: Vec<_> =
            (start + 1..end).filter_map(|at| Some((at, self.order[at]?))).collect();
        for &(position, cluster) in &between {
            waits[position - start] = waits_for(&waits, cluster, start);
        }
        let is_passed = |&&(at, cluster): &&(usize, usize)| {
            waits[at - start] && matches!(self.items[cluster], Item::Matmul(_) | Item::Composite(_))
        };
        let passed = between.iter().filter(is_passed).count();
        let is_large = |node: &Node| self.buffers[node.target()].len.nominal() > SMALL;
        if waits_for(&waits, second, start + 1)
            || (passed > MAX_MATMULS_PASSED && self.nodes(second).any(is_large))
        {
            return false;
        }
        let goes_first = match passed {
            0 => waits.iter().map(|waits| !waits).collect(),
            _ => self.needed_by(second, start),
        };
        let (before, after): (Vec<_>, Vec<_>) =
            between.into_iter().partition(|(at, _)| goes_first[at - start]);
        let [before, after] =
            [before, after].map(|placed| placed.into_iter().map(|(_, cluster)| cluster));
        // The holes go first, so that a growing cluster stays close to the items that follow.
        self.order[start..=end].fill(None);
        let reordered = before.chain([first]).chain(after);
        for (cluster, position) in reordered.rev().zip((start..=end).rev()) {
            self.order[position] = Some(cluster);
            self.clusters[cluster].position = position;
        }
        true
    }

    /// For each position from `start` up to that of `last`, whether `last` waits for what is there.
    fn needed_by(&self, last: usize, start: usize) -> Vec<bool> {
        let mut is_needed = vec![false; self.clusters[last].position - start];
        let mut pending = vec![last];
        while let Some(cluster) = pending.pop() {
            for &item in &self.clusters[cluster].producers {
                let producer = self.cluster_of[item];
                let position = self.clusters[producer].position;
                if position > start && !std::mem::replace(&mut is_needed[position - start], true) {
                    pending.push(producer);
                }
            }
        }
        is_needed
    }

    fn merge(&mut self, [first, second]: [usize; 2], cuts: Cuts) {
        let absorbed = std::mem::take(&mut self.clusters[second]);
        absorbed.members.iter().for_each(|&item| self.cluster_of[item] = first);
        let cluster = &mut self.clusters[first];
        cluster.members.extend(absorbed.members);
        cluster.members.sort_unstable();
        cluster.producers.extend(absorbed.producers);
        cluster.producers.retain(|&item| self.cluster_of[item] != first);
        cluster.size += absorbed.size;
        cluster.cuts = cuts;
    }

    fn finish(self) -> Vec<Group<'a>> {
        let group = |&cluster: &usize| match &self.items[cluster] {
            Item::Matmul(matmul) => Group::Matmul(matmul),
            Item::Composite(step) => Group::Composite(step),
            Item::Loop(step) => Group::Loop(step),
            Item::Call(call) => Group::Call(call),
            Item::Node(_) => Group::Fused {
                nodes: self.nodes(cluster).collect(),
                cuts: self.clusters[cluster].cuts.clone(),
            },
        };
        self.order.iter().flatten().map(group).collect()
    }
}

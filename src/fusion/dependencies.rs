//! Which items must run before which.

use std::collections::BTreeSet;

use super::node::{Item, Kind};

#[derive(Default)]
pub(super) struct Dependencies {
    /// For each item, the earlier items that write what it reads.
    pub writers: Vec<BTreeSet<usize>>,
    /// For each item, the earlier items that read what it overwrites, or whose effects come first.
    pub hazards: Vec<BTreeSet<usize>>,
    /// For each buffer, the items that read it.
    pub readers: Vec<Vec<usize>>,
}

/// The items that have touched a buffer since it was last overwritten.
#[derive(Clone, Default)]
struct Generation {
    writers: Vec<usize>,
    readers: Vec<usize>,
}

impl Dependencies {
    pub fn of(items: &[Item], buffers: usize) -> Dependencies {
        let mut all = Dependencies { readers: vec![Vec::new(); buffers], ..Default::default() };
        let (mut current, mut last_effect) = (vec![Generation::default(); buffers], None);
        for (position, item) in items.iter().enumerate() {
            let (sources, targets) = (BTreeSet::from_iter(item.sources()), item.targets());
            all.writers.push(sources.iter().flat_map(|&b| &current[b].writers).copied().collect());
            all.hazards.push(match item {
                Item::Node(node) if node.kind == Kind::Overwrite => {
                    std::mem::take(&mut current[node.target()]).readers.into_iter().collect()
                }
                _ if item.has_effects() => last_effect.replace(position).into_iter().collect(),
                _ => BTreeSet::new(),
            });
            for buffer in sources {
                all.readers[buffer].push(position);
                current[buffer].readers.extend((!targets.contains(&buffer)).then_some(position));
            }
            targets.iter().for_each(|&buffer| current[buffer].writers.push(position));
        }
        all
    }
}

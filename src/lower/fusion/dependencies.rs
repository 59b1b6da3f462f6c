//! Which items must run before which.

use std::collections::BTreeSet;

use super::node::{Item, Kind};

/// The most writers of a buffer that each of its readers is linked to. The outputs of a long loop,
/// stacked and then read one by one, would otherwise make a link for each pair.
const MAX_WRITERS: usize = 64;

#[derive(Default)]
pub(super) struct Dependencies {
    /// For each item, the earlier items that write what it reads.
    pub writers: Vec<BTreeSet<usize>>,
    /// For each item, the earlier items that it may share no kernel with: they read what it
    /// overwrites, their effects come first, or they stand for too many writers.
    pub hazards: Vec<BTreeSet<usize>>,
    /// For the last of too many writers, the others. It must not run before them.
    pub stands_for: Vec<Vec<usize>>,
    /// For each buffer, the items that read it.
    pub readers: Vec<Vec<usize>>,
}

/// The items that have touched a buffer since it was last overwritten.
#[derive(Clone, Default)]
struct Generation {
    writers: Vec<usize>,
    /// The last writer, where there were too many to list.
    last_of_many: Option<usize>,
    readers: Vec<usize>,
}

impl Dependencies {
    pub fn of(items: &[Item], buffers: usize) -> Dependencies {
        let mut all = Dependencies { readers: vec![Vec::new(); buffers], ..Default::default() };
        let (mut current, mut last_effect) = (vec![Generation::default(); buffers], None);
        for (position, item) in items.iter().enumerate() {
            let (sources, targets) = (BTreeSet::from_iter(item.sources()), item.targets());
            all.stands_for.push(Vec::new());
            for &buffer in &sources {
                let Generation { writers, last_of_many, .. } = &mut current[buffer];
                if let Some((&last, others)) = writers.split_last()
                    && writers.len() > MAX_WRITERS
                {
                    all.stands_for[last].extend(others);
                    (*writers, *last_of_many) = (Vec::new(), Some(last));
                }
            }
            all.writers.push(sources.iter().flat_map(|&b| &current[b].writers).copied().collect());
            let mut hazards: BTreeSet<_> =
                sources.iter().filter_map(|&b| current[b].last_of_many).collect();
            match item {
                Item::Node(node) if node.kind == Kind::Overwrite => {
                    hazards.extend(std::mem::take(&mut current[node.target()]).readers);
                }
                _ if item.has_effects() => hazards.extend(last_effect.replace(position)),
                _ => {}
            }
            all.hazards.push(hazards);
            // What amends a buffer has waited for its earlier writers, so it replaces them all.
            for &buffer in targets.iter().filter(|buffer| sources.contains(buffer)) {
                current[buffer].writers.clear();
            }
            for buffer in sources {
                all.readers[buffer].push(position);
                current[buffer].readers.extend((!targets.contains(&buffer)).then_some(position));
            }
            targets.iter().for_each(|&buffer| current[buffer].writers.push(position));
        }
        all
    }
}

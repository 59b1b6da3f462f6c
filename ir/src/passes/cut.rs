//! Minimum cuts, by Dinic's algorithm. Nothing recurses: a path can be as long as a program.

use std::collections::VecDeque;

/// A capacity that is never cut.
pub(super) const UNCUTTABLE: u128 = u128::MAX / 2;

pub(super) struct Network {
    /// The end and the spare capacity of each edge. Edge `n ^ 1` is the reverse of edge `n`.
    edges: Vec<(usize, u128)>,
    leaving: Vec<Vec<usize>>,
}

impl Network {
    pub fn new(nodes: usize) -> Network {
        Network { edges: Vec::new(), leaving: vec![Vec::new(); nodes] }
    }

    pub fn connect(&mut self, from: usize, to: usize, capacity: u128) {
        self.leaving[from].push(self.edges.len());
        self.leaving[to].push(self.edges.len() + 1);
        self.edges.extend([(to, capacity), (from, 0)]);
    }

    /// For each node, whether it is on the sink's side of the minimum cut that is nearest the sink.
    pub fn cut(mut self, source: usize, sink: usize) -> Vec<bool> {
        loop {
            let distances = self.distances_to(sink);
            if distances[source].is_none() {
                return distances.iter().map(Option::is_some).collect();
            }
            self.fill_shortest_paths(source, sink, &distances);
        }
    }

    /// How many edges with spare capacity lead from each node to `sink`.
    fn distances_to(&self, sink: usize) -> Vec<Option<usize>> {
        let mut distances = vec![None; self.leaving.len()];
        distances[sink] = Some(0);
        let mut queue = VecDeque::from([(sink, 0)]);
        while let Some((node, distance)) = queue.pop_front() {
            for &edge in &self.leaving[node] {
                let neighbour = self.edges[edge].0;
                if self.edges[edge ^ 1].1 > 0 && distances[neighbour].is_none() {
                    distances[neighbour] = Some(distance + 1);
                    queue.push_back((neighbour, distance + 1));
                }
            }
        }
        distances
    }

    fn fill_shortest_paths(&mut self, source: usize, sink: usize, distances: &[Option<usize>]) {
        let (mut tried, mut path) = (vec![0; self.leaving.len()], Vec::<usize>::new());
        loop {
            let node = path.last().map_or(source, |&edge| self.edges[edge].0);
            if node == sink {
                let flow = path.iter().map(|&edge| self.edges[edge].1).min().unwrap_or(0);
                for edge in path.drain(..) {
                    self.edges[edge].1 -= flow;
                    self.edges[edge ^ 1].1 += flow;
                }
            } else if let Some(&edge) = self.leaving[node].get(tried[node]) {
                let (next, spare) = self.edges[edge];
                match spare > 0 && distances[next].map(|distance| distance + 1) == distances[node] {
                    true => path.push(edge),
                    false => tried[node] += 1,
                }
            } else {
                let Some(dead_end) = path.pop() else { return };
                tried[self.edges[dead_end ^ 1].0] += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::{Network, UNCUTTABLE};

    const NODES: usize = 7;
    const SOURCE: usize = 0;
    const SINK: usize = 1;

    proptest! {
        #[test]
        fn the_cut_is_the_cheapest_and_of_those_the_nearest_the_sink(
            edges in vec((0..NODES, 0..NODES, 0..6_u128), 0..24),
        ) {
            let mut network = Network::new(NODES);
            edges.iter().for_each(|&(from, to, capacity)| network.connect(from, to, capacity));
            let cost = |side: &[bool]| -> u128 {
                edges.iter().filter(|edge| !side[edge.0] && side[edge.1]).map(|edge| edge.2).sum()
            };
            let side = |bits: usize| (0..NODES).map(|node| bits >> node & 1 == 1).collect::<Vec<_>>();
            let best = (0..1 << NODES)
                .map(side)
                .filter(|side| side[SINK] && !side[SOURCE])
                .min_by_key(|side| (cost(side), side.iter().filter(|&&is_in| is_in).count()));
            prop_assert_eq!(Some(network.cut(SOURCE, SINK)), best);
        }
    }

    #[test]
    fn a_long_path_is_cut_at_its_one_weak_edge() {
        let (nodes, weak) = (200_000, 1234);
        let mut network = Network::new(nodes);
        for node in 1..nodes {
            network.connect(node - 1, node, if node == weak { 1 } else { UNCUTTABLE });
        }
        assert!(network.cut(0, nodes - 1).into_iter().eq((0..nodes).map(|node| node >= weak)));
    }
}

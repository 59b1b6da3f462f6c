//! What a check of a pass has reached, and where the pass acted.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use smallvec::SmallVec;

use crate::{Graph, Inst};

/// The name of an op, and that of one whose result it reads, which is empty for the op alone.
type Pattern = (&'static str, &'static str);

/// What a check that passed has covered. It prints as a summary.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassCoverage {
    /// How many graphs the pass was given.
    pub graphs: u64,
    /// How many of the graphs that it changed were then compared with the original.
    pub changed: u64,
    /// How many comparisons there were. Each has its own inputs.
    pub comparisons: u64,
    /// How many of those found other bits, within what rounding allows.
    pub rounded: u64,
    /// By the [name](crate::Op::name) of an op.
    pub ops: BTreeMap<&'static str, Reach>,
    /// By the name of an op, and that of one whose result it reads: `("log", "exp")` is `log(exp(x))`.
    pub pairs: BTreeMap<(&'static str, &'static str), Reach>,
}

/// How often a check met an op, or a pair of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reach {
    /// In the graphs that the pass was given.
    pub seen: u64,
    /// At the first instruction of a chain that the pass changed or dropped, in a graph that was compared.
    pub changed: u64,
}

impl PassCoverage {
    fn reach(&mut self, (op, producer): Pattern) -> &mut Reach {
        match producer {
            "" => self.ops.entry(op).or_default(),
            _ => self.pairs.entry((op, producer)).or_default(),
        }
    }

    pub(super) fn note_seen(&mut self, graph: &Graph) {
        self.graphs += 1;
        for inst in graph.insts() {
            patterns(graph, inst).for_each(|pattern| self.reach(pattern).seen += 1);
        }
    }

    pub(super) fn note_changed(&mut self, graph: &Graph, sites: &[usize]) {
        self.changed += 1;
        for &site in sites {
            patterns(graph, &graph.insts()[site])
                .for_each(|pattern| self.reach(pattern).changed += 1);
        }
    }

    /// How often the rarest pattern at the instruction `site` has been changed before.
    pub(super) fn familiarity(&mut self, graph: &Graph, site: usize) -> u64 {
        let counts =
            patterns(graph, &graph.insts()[site]).map(|pattern| self.reach(pattern).changed);
        counts.min().unwrap_or(0)
    }
}

fn patterns(graph: &Graph, inst: &Inst) -> impl Iterator<Item = Pattern> {
    let producers = inst.operands.iter().filter_map(|&x| Some(graph.def(x)?.op.name()));
    [""].into_iter().chain(producers).map(|producer| (inst.op.name(), producer))
}

/// The position of each instruction that `after` lacks, although it computes that one's operands.
pub(super) fn changed_sites(before: &Graph, after: &Graph) -> Vec<usize> {
    let (numbers, kept) = (value_numbers(before), HashSet::<u64>::from_iter(value_numbers(after)));
    let is_kept = |x: &crate::Value| kept.contains(&numbers[x.index()]);
    let is_first_change =
        |inst: &Inst| inst.operands.iter().all(is_kept) && !inst.results.iter().all(is_kept);
    (0..before.insts().len()).filter(|&at| is_first_change(&before.insts()[at])).collect()
}

/// For each value, a hash of all that leads to it.
fn value_numbers(graph: &Graph) -> Vec<u64> {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let mut numbers: Vec<_> = (0..graph.value_count() as u64).collect();
    for inst in graph.insts() {
        let operands: SmallVec<[_; 3]> = inst.operands.iter().map(|x| numbers[x.index()]).collect();
        for (position, result) in inst.results.iter().enumerate() {
            numbers[result.index()] = hasher.hash_one((&inst.op, &operands, position));
        }
    }
    numbers
}

impl fmt::Display for PassCoverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_LISTED: usize = 12;
        let PassCoverage { graphs, changed, comparisons, rounded, ops, pairs } = self;
        writeln!(f, "reached {} ops and {} pairs in {graphs} graphs", ops.len(), pairs.len())?;
        write!(
            f,
            "compared {changed} changed graphs on {comparisons} inputs, {rounded} of which gave other bits"
        )?;
        let ops = ops.iter().map(|(op, reach)| (reach.changed, op.to_string()));
        let pairs = pairs
            .iter()
            .map(|((op, producer), reach)| (reach.changed, format!("{op}({producer})")));
        for (what, mut all) in [("ops", Vec::from_iter(ops)), ("pairs", Vec::from_iter(pairs))] {
            all.retain(|&(count, _)| count > 0);
            all.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
            let listed =
                all.iter().take(MOST_LISTED).map(|(count, name)| format!("{name} {count}"));
            let rest = if all.len() > MOST_LISTED { ", ..." } else { "" };
            if !all.is_empty() {
                write!(
                    f,
                    "\n{what} changed ({}): {}{rest}",
                    all.len(),
                    Vec::from_iter(listed).join(", ")
                )?;
            }
        }
        Ok(())
    }
}

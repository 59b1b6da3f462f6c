//! Cutting a part out of a graph.

use crate::{Builder, Graph, Inst, Value};

pub(super) struct Part {
    pub graph: Graph,
    /// For each parameter, the value of the whole graph that it stands for.
    pub sources: Vec<Value>,
}

impl Part {
    /// The instructions of `whole` that `is_kept` accepts by their position, as far as `results`,
    /// effects and checks need them. What they read of the rest becomes a parameter.
    pub fn of(whole: &Graph, results: &[Value], is_kept: impl Fn(usize) -> bool) -> Option<Part> {
        let mut is_read = vec![false; whole.value_count()];
        results.iter().for_each(|x| is_read[x.index()] = true);
        let (mut kept, mut sources) = (Vec::<&Inst>::new(), Vec::new());
        for (position, inst) in whole.insts().iter().enumerate().rev() {
            let read = inst.results.iter().copied().filter(|x| is_read[x.index()]);
            if !is_kept(position) {
                sources.extend(read);
            } else if read.count() > 0 || inst.op.has_effects() || inst.op.has_checks() {
                inst.operands.iter().for_each(|x| is_read[x.index()] = true);
                kept.push(inst);
            }
        }
        sources.extend(whole.params().iter().filter(|x| is_read[x.index()]));
        sources.sort_unstable();

        let (mut b, mut copies) = (Builder::new(), vec![None; whole.value_count()]);
        sources.iter().for_each(|&x| copies[x.index()] = Some(b.param(whole.ty(x).clone())));
        kept.into_iter().rev().try_for_each(|inst| b.copy(inst, &mut copies)).ok()?;
        let graph = b.finish(results.iter().map(|x| copies[x.index()].expect("it is read")));
        Some(Part { graph, sources })
    }

    /// The instruction at the position `root`, and those that are at most `depth` steps before it.
    pub fn cone(whole: &Graph, root: usize, depth: usize) -> Option<Part> {
        let mut distances = vec![usize::MAX; whole.value_count()];
        let mut is_kept = vec![false; whole.insts().len()];
        for (position, inst) in whole.insts()[..=root].iter().enumerate().rev() {
            let nearest = inst.results.iter().map(|x| distances[x.index()]).min();
            let distance = if position == root { 0 } else { nearest.unwrap_or(usize::MAX) };
            // A constant is part of the pattern that reads it.
            if distance <= depth || (distance < usize::MAX && inst.op.is_generator()) {
                is_kept[position] = true;
                for x in &inst.operands {
                    distances[x.index()] = distances[x.index()].min(distance + 1);
                }
            }
        }
        Part::of(whole, &whole.insts()[root].results, |position| is_kept[position])
    }
}

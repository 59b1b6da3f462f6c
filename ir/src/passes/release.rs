//! Computing values again, so that a program holds fewer across its matrix products.
//!
//! A forward and a backward in one graph hold all that backward reads. This pass finds the product
//! at which most is held, and makes there the choice that `recompute` makes between two programs.

use super::aliasing::roots;
use super::recompute::{Fate, fates, nominal_bytes};
use super::{Pass, RemoveDead, check_functional};
use crate::{BinaryOp, Builder, Graph, Op, TypeError, Value};

/// Computes elementwise values again where they are next used, if that holds fewer bytes.
///
/// [`MergeCommon`](super::MergeCommon) would undo it. No bit changes.
#[derive(Debug)]
pub struct ReleaseEarly {
    min_bytes: u128,
}

impl Pass for ReleaseEarly {
    fn name(&self) -> &'static str {
        "release-early"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        check_functional(graph)?;
        let roots = roots(graph);
        let Some(peak) = self.peak(graph, &roots) else { return Ok(graph.clone()) };
        RemoveDead.run(&repeated(graph, peak, &self.choose(graph, &roots, peak))?)
    }
}

impl ReleaseEarly {
    /// A pass that always holds a value of fewer than `min_bytes`.
    pub const fn new(min_bytes: u128) -> Self {
        Self { min_bytes }
    }

    /// Whether it might change `graph`.
    #[doc(hidden)]
    pub fn applies_to(&self, graph: &Graph) -> bool {
        self.peak(graph, &roots(graph)).is_some()
    }

    /// The position after the product at which the most bytes are held for later, if any matter.
    fn peak(&self, graph: &Graph, roots: &[Value]) -> Option<usize> {
        let (mut is_held, mut held, mut peak) = (vec![false; graph.value_count()], 0, None);
        let bytes = |x: Value| nominal_bytes(graph.ty(x));
        for (position, inst) in graph.insts().iter().enumerate().rev() {
            let ended = inst.results.iter().filter(|x| is_held[x.index()]);
            held -= ended.map(|&x| bytes(x)).sum::<u128>();
            if inst.op.is_contraction() && held > peak.map_or(0, |(_, most)| most) {
                peak = Some((position + 1, held));
            }
            for root in inst.operands.iter().map(|x| roots[x.index()]) {
                let is_new = !is_held[root.index()] && graph.def(root).is_some();
                if is_new && bytes(root) >= self.min_bytes {
                    is_held[root.index()] = true;
                    held += bytes(root);
                }
            }
        }
        peak.map(|(position, _)| position)
    }

    /// What the instructions from `peak` on do about each earlier value.
    fn choose(&self, graph: &Graph, roots: &[Value], peak: usize) -> Vec<Fate> {
        let (early, late) = graph.insts().split_at(peak);
        let mut is_free = vec![false; graph.value_count()];
        for x in graph.params().iter().chain(graph.results()) {
            is_free[roots[x.index()].index()] = true;
        }
        // To hold what has been updated, the update would have to copy it.
        for update in early.iter().filter(|inst| matches!(inst.op, Op::Update(_))) {
            is_free[roots[update.operands[0].index()].index()] = false;
        }
        let first_late = late.iter().find_map(|inst| inst.results.first().copied());
        let is_early = |&x: &Value| first_late.is_none_or(|first| x < first);
        let needed = late.iter().flat_map(|inst| &inst.operands).copied().filter(is_early);
        let cost = |x: Value| if is_free[x.index()] { 0 } else { nominal_bytes(graph.ty(x)) };
        let may_repeat = |x: Value, op: &Op| {
            !matches!(op, Op::Copy | Op::Binary(BinaryOp::Threefry))
                && nominal_bytes(graph.ty(x)) >= self.min_bytes
        };
        fates(graph, needed, cost, may_repeat)
    }
}

/// `graph`, in which the instructions from `peak` on use copies of the values that are recomputed.
fn repeated(graph: &Graph, peak: usize, fates: &[Fate]) -> Result<Graph, TypeError> {
    let mut b = Builder::new();
    let mut values = vec![None; graph.value_count()];
    graph.params().iter().for_each(|&x| values[x.index()] = Some(b.param(graph.ty(x).clone())));

    let (early, late) = graph.insts().split_at(peak);
    early.iter().try_for_each(|inst| b.copy(inst, &mut values))?;
    let originals: Vec<_> = graph.results().iter().map(|x| values[x.index()]).collect();
    let mut is_due: Vec<_> = fates.iter().map(|&fate| fate == Fate::Recomputed).collect();
    for inst in late {
        let (mut pending, mut due) = (inst.operands.to_vec(), Vec::new());
        while let Some(x) = pending.pop() {
            if let Some(def) = graph.def(x).filter(|_| std::mem::take(&mut is_due[x.index()])) {
                pending.extend(&def.operands);
                due.push(def);
            }
        }
        due.sort_unstable_by_key(|def| def.result());
        due.into_iter().chain([inst]).try_for_each(|inst| b.copy(inst, &mut values))?;
    }
    let results =
        graph.results().iter().zip(originals).map(|(x, original)| original.or(values[x.index()]));
    Ok(b.finish(results.map(|result| result.expect("it is defined"))))
}

//! Choosing what a forward program saves for a backward program that runs later.
//!
//! Whatever backward reads, it can load or compute again. Only views and elementwise work are
//! computed again, since those fuse into what backward does anyway. The values that are saved are
//! a minimum cut between the rest and the residuals, weighed by the bytes that they move.

use super::aliasing::roots;
use super::cut::{Network, UNCUTTABLE};
use super::{InlineCalls, MergeCommon, Pass, RemoveDead};
use crate::autodiff::Vjp;
use crate::{Builder, Graph, Op, Type, TypeError, Value, check_unread_indices};

/// The same derivative, with the residuals that cost least to keep. Neither half may be
/// differentiated again.
pub fn save_or_recompute(vjp: &Vjp) -> Result<Vjp, TypeError> {
    let tidy = |graph| RemoveDead.run(&MergeCommon.run(&InlineCalls.run(graph)?)?);
    let forward = check_unread_indices(&vjp.forward)?;
    let (forward, backward) = (tidy(&forward)?, tidy(&vjp.backward)?);
    let (results, residuals) = forward.results().split_at(forward.results().len() - vjp.residuals);
    let (others, residual_params) =
        backward.params().split_at(backward.params().len() - vjp.residuals);

    let uses = backward.use_counts();
    let read = residuals.iter().zip(residual_params).filter(|(_, param)| uses[param.index()] > 0);
    let fates = choose(&forward, results, read.map(|(&residual, _)| residual));
    let saved: Vec<_> = forward.values().filter(|x| fates[x.index()] == Fate::Saved).collect();

    let mut b = Builder::new();
    let mut args = b.params_like(&backward, others);
    let mut copies = vec![None; forward.value_count()];
    saved.iter().for_each(|&x| copies[x.index()] = Some(b.param(forward.ty(x).clone())));
    for inst in forward.insts() {
        if inst.results.first().is_some_and(|result| fates[result.index()] == Fate::Recomputed) {
            b.copy(inst, &mut copies)?;
        }
    }
    for &residual in residuals {
        let unread = || b.full(0.0, forward.ty(residual).clone());
        args.push(copies[residual.index()].map_or_else(unread, Ok)?);
    }
    let gradients = b.inline(&backward, &args)?;
    let results = [results, &saved].concat();
    Ok(Vjp {
        forward: RemoveDead.run(&forward.with_results(results))?,
        backward: RemoveDead.run(&b.finish(gradients))?,
        residuals: saved.len(),
    })
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Unneeded,
    Saved,
    Recomputed,
}

pub(super) fn nominal_bytes(ty: &Type) -> u128 {
    ty.numel().nominal().max(1) as u128 * ty.dtype.bytes() as u128
}

fn choose(graph: &Graph, results: &[Value], needed: impl Iterator<Item = Value>) -> Vec<Fate> {
    // A matmul's operand is in memory in both programs, so computing it again would save nothing.
    let (roots, mut is_fixed) = (roots(graph), vec![false; graph.value_count()]);
    for inst in graph.insts().iter().filter(|inst| matches!(inst.op, Op::Matmul | Op::Call(_))) {
        // Attention's scale and mask follow its three matrices, and are computed where they are read.
        let read = if inst.op.as_composite().is_some() { 3 } else { usize::MAX };
        inst.operands.iter().take(read).for_each(|x| is_fixed[roots[x.index()].index()] = true);
    }
    let cost = |value: Value| {
        let is_elementwise = graph.def(value).is_some_and(|def| def.op.is_elementwise());
        // Forward would have to write it, too.
        let is_extra = is_elementwise && !is_fixed[value.index()] && !results.contains(&value);
        nominal_bytes(graph.ty(value)) << u8::from(is_extra)
    };
    fates(graph, needed, cost, |value, _| !is_fixed[value.index()])
}

/// The way to have the `needed` values whose saved ones `cost` least. Views and generators are
/// computed again, and elementwise values can be if they `may_repeat`.
///
/// Each value is two nodes, with its cost between them: one that computes it, and one that has it.
pub(super) fn fates(
    graph: &Graph,
    needed: impl Iterator<Item = Value>,
    cost: impl Fn(Value) -> u128,
    may_repeat: impl Fn(Value, &Op) -> bool,
) -> Vec<Fate> {
    let (computes, has) = (|x: Value| 2 * x.index(), |x: Value| 2 * x.index() + 1);
    let (source, sink) = (2 * graph.value_count(), 2 * graph.value_count() + 1);
    let mut network = Network::new(sink + 1);
    for value in graph.values() {
        let is_free = |op: &Op| op.is_view() || op.is_generator();
        let is_cheap = |op: &Op| is_free(op) || op.is_elementwise() && may_repeat(value, op);
        let def = graph.def(value).filter(|def| is_cheap(&def.op));
        let cost = if def.is_some_and(|def| is_free(&def.op)) { UNCUTTABLE } else { cost(value) };
        network.connect(computes(value), has(value), cost);
        match def {
            Some(def) => {
                for &operand in &def.operands {
                    network.connect(has(operand), computes(value), UNCUTTABLE);
                }
            }
            None => network.connect(source, computes(value), UNCUTTABLE),
        }
    }
    needed.for_each(|value| network.connect(has(value), sink, UNCUTTABLE));

    let in_backward = network.cut(source, sink);
    let fate = |value| match (in_backward[computes(value)], in_backward[has(value)]) {
        (true, _) => Fate::Recomputed,
        (false, true) => Fate::Saved,
        (false, false) => Fate::Unneeded,
    };
    graph.values().map(fate).collect()
}

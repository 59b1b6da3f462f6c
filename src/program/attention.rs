//! Attention's gradients. Deferred work has one result to an operation, so it asks for each gradient
//! apart. Joined again, they compute the weights once.

use std::collections::{BTreeSet, HashMap};

use cranegrad_ir::passes::rewrite_all;
use cranegrad_ir::{Composite, Graph, Inst, TypeError, Value};

/// The operands of some gradients, and whether their attention is causal.
type Attention = (Vec<Value>, bool);

/// `graph` with one instruction for the gradients of each attention, unless it is so already.
pub(super) fn joined_gradients(graph: &Graph) -> Result<Option<Graph>, TypeError> {
    let (mut wanted, mut count) = (HashMap::<Attention, BTreeSet<usize>>::new(), 0);
    for (attention, wrt) in graph.insts().iter().filter_map(gradients) {
        wanted.entry(attention).or_default().extend(wrt);
        count += 1;
    }
    if wanted.len() == count {
        return Ok(None);
    }
    let mut found = HashMap::new();
    let joined = rewrite_all(graph, |b, inst, operands| {
        let Some((attention, own)) = gradients(inst) else {
            return b.push_all(inst.op.clone(), operands);
        };
        let all = &wanted[&attention];
        if !found.contains_key(&attention) {
            let (is_causal, wrt) = (attention.1, all.iter().copied().collect());
            let op = Composite::AttentionGradients { is_causal, wrt }.into_op();
            found.insert(attention.clone(), b.push_all(op, operands)?);
        }
        Ok(own.iter().map(|position| found[&attention][all.range(..position).count()]).collect())
    });
    joined.map(Some)
}

fn gradients(inst: &Inst) -> Option<(Attention, &[usize])> {
    let Composite::AttentionGradients { is_causal, wrt } = inst.op.as_composite()? else {
        return None;
    };
    Some(((inst.operands.to_vec(), *is_causal), wrt))
}

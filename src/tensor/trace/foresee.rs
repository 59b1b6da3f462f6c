//! Reading a value ahead of its trace's end, for a size that data decides.
//!
//! A trace outside `jit`, as that of `grad`, is applied once, to tensors that have data. So the size can
//! be a constant there, at the price of computing what leads to it twice.

use std::sync::Arc;

use cranegrad_ir::{Inst, Op, Results};
use rustc_hash::FxHashMap;

use super::frame::{is_in_loop, outside_traces, so_far};
use super::{cached_trace, current_symbols, functionalise, with_params_in_order};
use crate::error::{Result, ensure};
use crate::runtime::lock;
use crate::tensor::deferred::{self, LazyValue};
use crate::tensor::{Backing, Tensor};

/// The work that has been done for one trace, so that the next size starts from there. An entry holds its
/// operands, which keeps their identities from being used again.
#[derive(Default)]
pub(super) struct Foreseen(FxHashMap<Key, (Vec<LazyValue>, Results<LazyValue>)>);

/// An operation, the address of a call whose code it does not show, and the identities of the operands.
type Key = (Op, Option<usize>, Vec<usize>);

/// The value of the `i64` `scalar`, if it is the same whenever the open traces run.
pub(super) fn foresee(scalar: &Tensor) -> Result<Option<i64>> {
    if let Some(number) = scalar.as_number() {
        return Ok(Some(number.to_i64()));
    }
    if current_symbols().is_some() && (cached_trace() != 0 || is_in_loop()) {
        return Ok(None);
    }
    lazy(scalar)?.map(|lazy| Ok(lazy.array()?.collect(|bits| bits as i64)?[0])).transpose()
}

/// The present value of `tensor`, unless it depends on a parameter that stands for no one tensor.
fn lazy(tensor: &Tensor) -> Result<Option<LazyValue>> {
    let Backing::Traced(traced) = tensor.root().backing() else {
        return Ok(Some(tensor.variable()?.lazy));
    };
    let (graph, arguments) = so_far(traced.frame, tensor)?;
    let in_order: Vec<_> = (0..arguments.len()).collect();
    let graph = functionalise(&with_params_in_order(&graph, &in_order)?, &[])?.graph;
    let wanted = graph.results()[0];
    let insts = deferred::missing_insts(&graph, [wanted], |_| false);
    let mut is_read = vec![false; graph.value_count()];
    insts
        .iter()
        .flat_map(|inst| &inst.operands)
        .chain([&wanted])
        .for_each(|x| is_read[x.index()] = true);

    let mut known = FxHashMap::default();
    for (&param, argument) in
        graph.params().iter().zip(arguments).filter(|(x, _)| is_read[x.index()])
    {
        let Some(value) = argument.as_ref().map(lazy).transpose()?.flatten() else {
            return Ok(None);
        };
        known.insert(param, value);
    }
    for inst in insts {
        if !graph.symbols_of(inst).is_empty() {
            return Ok(None);
        }
        let results = applied(inst, inst.operands.iter().map(|x| known[x].clone()).collect())?;
        known.extend(inst.results.iter().copied().zip(results));
    }
    Ok(known.remove(&wanted))
}

fn applied(inst: &Inst, operands: Vec<LazyValue>) -> Result<Results<LazyValue>> {
    let name = inst.label();
    ensure!(
        !inst.op.has_effects(),
        Opaque,
        "outside `jit`, {name} would run twice to decide a size, but is not pure"
    );
    let code = match &inst.op {
        Op::Call(call) if inst.op.as_composite().is_none() => Some(Arc::as_ptr(call).addr()),
        _ => None,
    };
    let key = (inst.op.clone(), code, operands.iter().map(LazyValue::identity).collect());
    let symbols = current_symbols().expect("a traced tensor has an open trace");
    if let Some((_, results)) = lock(&symbols.foreseen).0.get(&key) {
        return Ok(results.clone());
    }
    let results = outside_traces(|| deferred::apply(&inst.origin, &inst.op, &operands))?;
    lock(&symbols.foreseen).0.insert(key, (operands, results.clone()));
    Ok(results)
}

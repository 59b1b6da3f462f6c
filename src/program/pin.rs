//! Sizes that are dynamic in name only.
//!
//! A reshape to a constant shape leaves a dynamic size one value. Unless the symbol goes, views that
//! would cancel leave divisions in every index.

use std::collections::BTreeMap;

use cranegrad_ir::{Builder, CallKind, Condition, Graph, Size, Symbol, Type};

/// `graph`, with each symbol that one of its conditions fixes replaced by that value, if there is any.
/// The two agree wherever the conditions of `graph` hold.
pub(super) fn pinned(graph: &Graph) -> Option<Graph> {
    let values: BTreeMap<_, _> = graph.conditions().iter().filter_map(solution).collect();
    // A callee keeps its own sizes.
    if values.is_empty() || graph.has_call(&|call| !matches!(call.kind, CallKind::Composite(_))) {
        return None;
    }
    let value = |symbol| values.get(&symbol).map_or(Size::var(symbol), |&value| Size::from(value));
    let (mut b, mut size) = (Builder::new(), |size: &Size| size.substitute(value));
    let types = graph.params().iter().map(|&param| graph.ty(param));
    let params: Vec<_> =
        types.map(|ty| b.param(Type::new(ty.dtype, ty.shape.iter().map(&mut size)))).collect();
    let results = graph.replay(params, |inst, operands| {
        b.set_origin(inst.origin.clone());
        b.push_all(inst.op.map_sizes(&mut size), operands)
    });
    // If it no longer fits together, no sizes meet the conditions.
    Some(b.finish(results.ok()?))
}

/// The symbol and the value that `a * symbol + b == 0` gives it, if `condition` is of that form.
fn solution(condition: &Condition) -> Option<(Symbol, i64)> {
    let Condition::Equal(left, right) = condition else { return None };
    let (difference, mut found) = (left - right, None);
    difference.for_each_var(|symbol| found = Some(symbol));
    let slope = difference.slope(found?)?.as_const()?;
    let value = difference.constant().checked_neg()?.checked_div(slope)?;
    (value >= 0 && difference == (Size::var(found?) - value) * slope).then_some((found?, value))
}

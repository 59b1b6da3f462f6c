//! Algebraic simplification. Every rule gives the same bits, except that the sum of the one
//! element `-0.0` is left as it is.

use smallvec::SmallVec;

use super::recompute::nominal_bytes;
use super::{Pass, rewrite};
use crate::BinaryOp::{Add, Div, Mul, Sub};
use crate::blocks::{inverse_order, part_at};
use crate::{BinaryOp, Builder, DType, Graph, Op, Result, Scalar, Size, Type, UnaryOp, Value};

/// How many pieces of a `concat` each slice of it is compared with.
const MAX_PIECES: usize = 1024;

/// Removes operations that do nothing, joins views, and moves work to where there is less of it.
pub struct Simplify;

impl Pass for Simplify {
    fn name(&self) -> &'static str {
        "simplify"
    }

    fn run(&self, graph: &Graph) -> Result<Graph> {
        let uses = graph.use_counts();
        let mut is_transposed = vec![false; uses.len()];
        for inst in graph.insts().iter().filter(|inst| swaps_last_two(&inst.op)) {
            let x = inst.operands[0];
            is_transposed[x.index()] = uses[x.index()] == 1 && !narrows_rows(graph, x);
        }
        rewrite(graph, |b, inst, operands| match (&inst.op, operands) {
            (Op::Matmul, &[p, q]) if is_transposed[inst.result().index()] => {
                transposed_matmul(b, p, q)
            }
            _ => push(b, inst.op.clone(), operands),
        })
    }
}

/// Appends `op(operands)`, or something simpler. Each rule recurses on less than it was given.
pub(super) fn push(b: &mut Builder, op: Op, operands: &[Value]) -> Result {
    if let Some(value) = identity(b.graph(), &op, operands) {
        return Ok(value);
    }
    if let Some((op, operands)) = shortcut(b.graph(), &op, operands) {
        return push(b, op, &operands);
    }
    if let (Op::Update(views), &[base, values]) = (&op, operands) {
        return update(b, views, base, values);
    }
    if let Some(part) = whole_part(b, &op, operands)? {
        return Ok(part);
    }
    if let Some(product) = division_by_power_of_two(b, &op, operands)? {
        return Ok(product);
    }
    match before_broadcast(b, &op, operands)? {
        Some(value) => Ok(value),
        None => b.push(op, operands),
    }
}

/// An update, with the views at its end undone on `values` as far as they lose nothing. One that
/// covers all of `base` is then gone.
fn update(b: &mut Builder, views: &[Op], base: Value, mut values: Value) -> Result {
    // Each view, with the shape of its operand.
    let mut steps = Vec::new();
    let mut shape = b.ty(base).shape.clone();
    for view in views {
        let result = view.view_shape(&shape);
        steps.push((view, std::mem::replace(&mut shape, result)));
    }
    while let Some((view, source)) = steps.last() {
        let inverse = match view {
            Op::Permute(order) => Op::Permute(inverse_order(order)),
            Op::Flip(_) => (*view).clone(),
            Op::PermuteBlocks(blocks) => blocks.inverse().into_op(),
            Op::Reshape(_) => Op::Reshape(source.clone()),
            // Any other view that keeps the count keeps the order.
            _ if source.iter().product::<Size>() == b.ty(values).numel() => {
                Op::Reshape(source.clone())
            }
            _ => break,
        };
        values = push(b, inverse, &[values])?;
        steps.pop();
    }
    if steps.is_empty() {
        return Ok(values);
    }
    let views = steps.into_iter().map(|(view, _)| view.clone()).filter(|view| *view != Op::Detach);
    b.push(Op::Update(views.collect()), &[base, values])
}

/// A slice that is one piece of a `concat` or one block of a `permute_blocks`, without the others.
fn whole_part(b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let (&Op::Slice { dim, ref start, ref len, step: 1 }, &[x]) = (op, operands) else {
        return Ok(None);
    };
    let (graph, rank) = (b.graph(), b.ty(x).rank());
    // A reshape of a vector into a vector only renames its length.
    let x = match definition(graph, x) {
        Some((Op::Reshape(_), source)) if rank == 1 && graph.ty(source).rank() == 1 => source,
        _ => x,
    };
    match graph.def(x).map(|def| (&def.op, &def.operands[..])) {
        Some((Op::Concat(joined), pieces)) if *joined == dim => {
            let lengths =
                pieces.iter().take(MAX_PIECES).map(|&piece| graph.ty(piece).shape[dim].clone());
            Ok(part_at(lengths, start, len).map(|number| pieces[number]))
        }
        Some((Op::PermuteBlocks(blocks), &[source])) if dim + 1 == rank => {
            let Some(number) = part_at(blocks.lengths(), start, len) else { return Ok(None) };
            let views = blocks.views_of(number, &graph.ty(x).shape[..dim]);
            let mut views = std::iter::once(op.clone()).chain(views);
            views.try_fold(source, |x, view| push(b, view, &[x])).map(Some)
        }
        _ => Ok(None),
    }
}

/// The primitive and first operand that define `value`.
fn definition(graph: &Graph, value: Value) -> Option<(&Op, Value)> {
    graph.def(value).and_then(|inst| Some((&inst.op, *inst.operands.first()?)))
}

fn negated(graph: &Graph, value: Value) -> Option<Value> {
    definition(graph, value).filter(|(op, _)| **op == Op::Unary(UnaryOp::Neg)).map(|(_, x)| x)
}

/// An existing value that equals `op(operands)`.
fn identity(graph: &Graph, op: &Op, operands: &[Value]) -> Option<Value> {
    let &x = operands.first()?;
    let ty = graph.ty(x);
    let is_neutral =
        |op, value| neutral(op, ty.dtype).is_some_and(|n| graph.constant(value) == Some(n));
    match (op, operands) {
        (Op::Detach | Op::Copy, _) | (Op::Concat(_), [_]) => Some(x),
        (Op::Check(_), _) => (graph.constant(x) == Some(Scalar::Bool(true))).then_some(x),
        (Op::Unary(UnaryOp::Neg), _) => negated(graph, x),
        (&Op::Binary(op), &[_, y]) if is_neutral(op, y) => Some(x),
        (&Op::Binary(op @ (Add | Mul)), &[_, y]) if is_neutral(op, x) => Some(y),
        (Op::Select, &[_, p, q]) => match graph.constant(x) {
            Some(Scalar::Bool(condition)) => Some(if condition { p } else { q }),
            _ => (p == q).then_some(p),
        },
        (Op::Convert(dtype), _) if *dtype == ty.dtype => Some(x),
        // There and back through a wider float.
        (Op::Convert(dtype), _)
            if dtype.is_float() && [dtype.widened(), DType::F64].contains(&ty.dtype) =>
        {
            let (Op::Convert(_), source) = definition(graph, x)? else { return None };
            (graph.ty(source).dtype == *dtype).then_some(source)
        }
        (Op::Broadcast(shape) | Op::Reshape(shape), _) => (*shape == ty.shape).then_some(x),
        (Op::Permute(order), _) => order.is_sorted().then_some(x),
        (Op::PermuteBlocks(blocks), _) => match definition(graph, x) {
            Some((Op::PermuteBlocks(inner), source)) if **inner == blocks.inverse() => Some(source),
            _ => blocks.order.is_sorted().then_some(x),
        },
        (Op::Slice { dim, start, len, step: 1 }, _) => {
            (*start == 0 && *len == ty.shape[*dim]).then_some(x)
        }
        (Op::Reduce(_, dims), _) => dims.iter().all(|&dim| ty.shape[dim] == 1).then_some(x),
        _ => None,
    }
}

/// The `n` for which `x op n` is always `x`. For a float sum that is `-0.0`: `-0.0 + 0.0` is `0.0`.
fn neutral(op: BinaryOp, dtype: DType) -> Option<Scalar> {
    let neutral = match op {
        Add => -0.0,
        Sub => 0.0,
        Mul | Div => 1.0,
        _ => return None,
    };
    Some(Scalar::Float(neutral).convert(dtype))
}

/// One instruction that does the work of `op` and of the instruction before it.
fn shortcut(graph: &Graph, op: &Op, operands: &[Value]) -> Option<(Op, SmallVec<[Value; 2]>)> {
    let to = |op: Op, operands: &[Value]| Some((op, operands.into()));
    match (op, operands) {
        (Op::Binary(Add), &[p, q]) => match negated(graph, q) {
            Some(q) => to(Op::Binary(Sub), &[p, q]),
            None => to(Op::Binary(Sub), &[q, negated(graph, p)?]),
        },
        (Op::Binary(Sub), &[p, q]) => to(Op::Binary(Add), &[p, negated(graph, q)?]),
        (_, &[x]) => match (op, definition(graph, x)?) {
            (Op::Reshape(_), (Op::Reshape(_), source))
            | (Op::Broadcast(_), (Op::Broadcast(_), source)) => to(op.clone(), &[source]),
            (Op::Permute(outer), (Op::Permute(inner), source)) => {
                to(Op::Permute(outer.iter().map(|&dim| inner[dim]).collect()), &[source])
            }
            (Op::Reshape(shape), (Op::Permute(order), regrouped)) => {
                let (Op::Reshape(_), source) = definition(graph, regrouped)? else { return None };
                let [own, other] = [source, regrouped].map(|x| &graph.ty(x).shape[..]);
                to(Op::Permute(order_without_reshapes(own, other, order, shape)?), &[source])
            }
            _ => None,
        },
        _ => None,
    }
}

/// The permutation of `source` that is the same as reshaping it to `regrouped`, permuting that by `order`, and
/// reshaping it to `result`. There is one if the reshapes only change the leading dims that `order` leaves alone.
fn order_without_reshapes(
    source: &[Size],
    regrouped: &[Size],
    order: &[usize],
    result: &[Size],
) -> Option<SmallVec<[usize; 4]>> {
    let fixed = order.iter().enumerate().take_while(|(dim, from)| dim == *from).count();
    let leading = source.strip_suffix(&regrouped[fixed..])?.len();
    let dims = (0..leading).chain(order[fixed..].iter().map(|dim| dim - fixed + leading));
    dims.clone().map(|dim| &source[dim]).eq(result).then(|| dims.collect())
}

/// `x / 2^n → x * 2^-n`, where the dtype holds `2^-n` exactly.
fn division_by_power_of_two(b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let (Op::Binary(Div), &[x, divisor]) = (op, operands) else { return Ok(None) };
    let Some(Scalar::Float(divisor)) = b.graph().constant(divisor) else { return Ok(None) };
    let inverse = Scalar::Float(1.0 / divisor);
    let is_power_of_two = divisor.is_normal() && divisor.to_bits() << 12 == 0;
    if !is_power_of_two || inverse.convert(b.ty(x).dtype) != inverse {
        return Ok(None);
    }
    let inverse = b.full_like(inverse.to_f64(), x)?;
    push(b, Op::Binary(Mul), &[x, inverse]).map(Some)
}

/// `f(broadcast x, broadcast y, constant) → broadcast f(x, y, constant)`.
fn before_broadcast(b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let graph = b.graph();
    let source = |value| match definition(graph, value)? {
        (Op::Broadcast(_), source) => Some(source),
        _ => None,
    };
    let first = operands.iter().find_map(|&operand| source(operand));
    let Some(first) = first.filter(|_| op.is_elementwise()) else { return Ok(None) };
    let (small, full) = (graph.ty(first).shape.clone(), graph.ty(operands[0]).shape.clone());
    let shrinks = |&operand: &Value| {
        graph.constant(operand).is_some()
            || source(operand).is_some_and(|x| graph.ty(x).shape == small)
    };
    if !operands.iter().all(shrinks) {
        return Ok(None);
    }
    let sources: SmallVec<[_; 3]> = operands.iter().map(|&x| (x, source(x))).collect();
    let shrink = |(operand, source): (Value, Option<Value>)| match b.graph().constant(operand) {
        Some(value) => b.push(Op::Const(value, Type::new(b.ty(operand).dtype, &small)), &[]),
        None => Ok(source.expect("an operand that is no constant is a broadcast")),
    };
    let operands = sources.into_iter().map(shrink).collect::<Result<SmallVec<[_; 3]>>>()?;
    let result = push(b, op.clone(), &operands)?;
    push(b, Op::Broadcast(full), &[result]).map(Some)
}

fn swaps_last_two(op: &Op) -> bool {
    let Op::Permute(order) = op else { return false };
    let batch = order.len().saturating_sub(2);
    order.iter().copied().eq((0..batch).chain([batch + 1, batch]))
}

/// Whether `x` is a matmul that makes long rows short. A back end can then do it a few rows at a
/// time, with what leads to them, and its small result is cheap to transpose.
fn narrows_rows(graph: &Graph, x: Value) -> bool {
    let Some((Op::Matmul, left)) = definition(graph, x) else { return false };
    let is_transposed = definition(graph, left).is_some_and(|(op, _)| swaps_last_two(op));
    !is_transposed && nominal_bytes(graph.ty(left)) > nominal_bytes(graph.ty(x))
}

/// `p q → (qᵀ pᵀ)ᵀ`, where the transpose that follows cancels. A matmul reads any strides for free,
/// while a transposed result, as a weight's gradient often is, would have to be copied.
fn transposed_matmul(b: &mut Builder, p: Value, q: Value) -> Result {
    let batch = b.ty(p).rank() - 2;
    let swap = Op::Permute((0..batch).chain([batch + 1, batch]).collect());
    let operands = [push(b, swap.clone(), &[q])?, push(b, swap.clone(), &[p])?];
    let matmul = b.push(Op::Matmul, &operands)?;
    b.push(swap, &[matmul])
}

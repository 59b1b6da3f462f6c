//! Rewrites of views, reductions, indexing, conversions, checks and calls.

use std::collections::HashMap;

use cranegrad_ir::BinaryOp::{Add, Div, Max, Mul, Sub};
use cranegrad_ir::passes::{PIPELINE, Pass, rewrite_all};
use cranegrad_ir::{Builder, CallKind, DType, Graph, Inst, Op, ReduceOp, Results, Scalar, Size};
use cranegrad_ir::{Type, TypeError, UnaryOp, Value};

use crate::rule::{Rewrite, def};
use crate::{assert_caught, assert_sound};

/// `op(inner(x))`, as the two ops and `x`.
fn chain(b: &Builder, op: &Op, operands: &[Value]) -> Option<(Op, Op, Value)> {
    let (inner, sources) = def(b, *operands.first()?)?;
    Some((op.clone(), inner, *sources.first()?))
}

/// `op(inner(x))` as `inner(op(x))`, if `are_swapped` accepts the two.
fn swap(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
    are_swapped: fn(&Op, &Op) -> bool,
) -> Option<Value> {
    let (outer, inner, x) =
        chain(b, op, operands).filter(|(outer, inner, _)| are_swapped(outer, inner))?;
    let first = b.push(outer, &[&[x], &operands[1..]].concat()).ok()?;
    b.push(inner, &[first]).ok()
}

/// One slice for a slice of a slice. `joined` takes their starts and steps, the inner one's first.
fn join_slices(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
    joined: fn([Size; 2], [i64; 2]) -> (Size, i64),
) -> Option<Value> {
    let (
        Op::Slice { dim, start, len, step },
        Op::Slice { dim: first, start: offset, step: stride, .. },
        x,
    ) = chain(b, op, operands)?
    else {
        return None;
    };
    let (start, step) = joined([offset, start], [stride, step]);
    // An empty slice may start past the end.
    let is_plain = dim == first && len.as_const().is_some_and(|len| len > 0);
    is_plain.then(|| b.push(Op::Slice { dim, start, len, step }, &[x]).ok())?
}

fn in_dtype(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
    [own, other]: [DType; 2],
) -> Option<Value> {
    operands.iter().all(|&x| b.ty(x).dtype == own).then_some(())?;
    let operands: Vec<_> = operands.iter().map(|&x| b.convert(x, other).unwrap()).collect();
    let result = b.push(op.clone(), &operands).ok()?;
    b.convert(result, own).ok()
}

#[test]
fn wrong_views_are_caught() {
    assert_caught([
        Rewrite("a slice of a slice forgets the inner step", |b, op, x| {
            join_slices(b, op, x, |[inner, outer], steps| (inner + outer, steps[0] * steps[1]))
        }),
        Rewrite("a slice of a slice adds the steps", |b, op, x| {
            join_slices(b, op, x, |[inner, outer], steps| {
                (inner + outer * steps[0], steps[0] + steps[1] - 1)
            })
        }),
        Rewrite("permutes composed backwards", |b, op, x| match chain(b, op, x)? {
            (Op::Permute(outer), Op::Permute(inner), x) => {
                b.push(Op::Permute(inner.iter().map(|&dim| outer[dim]).collect()), &[x]).ok()
            }
            _ => None,
        }),
        Rewrite("a permute undoes itself", |b, op, x| match chain(b, op, x)? {
            (outer @ Op::Permute(_), inner, x) if outer == inner => Some(x),
            _ => None,
        }),
        Rewrite("any two flips cancel", |b, op, x| match chain(b, op, x)? {
            (Op::Flip(_), Op::Flip(_), x) => Some(x),
            _ => None,
        }),
        Rewrite("a reshape sees through a permute", |b, op, x| match chain(b, op, x)? {
            (outer @ Op::Reshape(_), Op::Permute(_), x) => b.push(outer, &[x]).ok(),
            _ => None,
        }),
        Rewrite("a broadcast sees through a reshape", |b, op, x| match chain(b, op, x)? {
            (outer @ Op::Broadcast(_), Op::Reshape(_), x) => b.push(outer, &[x]).ok(),
            _ => None,
        }),
        Rewrite("a slice moves before a flip", |b, op, x| {
            swap(b, op, x, |outer, inner| matches!((outer, inner), (Op::Slice { .. }, Op::Flip(_))))
        }),
        Rewrite("a slice as long as the first piece is that piece", |b, op, x| {
            match chain(b, op, x)? {
                (Op::Slice { start, .. }, Op::Concat(_), first) if start == 0 => Some(first),
                _ => None,
            }
        }),
        Rewrite("two slices of one value join into it", |b, op, x| match (op, x) {
            (Op::Concat(_), &[p, q]) => match (def(b, p)?, def(b, q)?) {
                ((Op::Slice { .. }, left), (Op::Slice { .. }, right)) if left == right => {
                    Some(left[0])
                }
                _ => None,
            },
            _ => None,
        }),
        Rewrite("a sum of any two permutes is permuted once", |b, op, x| match (op, x) {
            (Op::Binary(Add), &[p, q]) => match (def(b, p)?, def(b, q)?) {
                ((permute @ Op::Permute(_), left), (Op::Permute(_), right)) => {
                    let sum = b.binary(Add, left[0], right[0]).ok()?;
                    b.push(permute, &[sum]).ok()
                }
                _ => None,
            },
            _ => None,
        }),
        Rewrite("an update hides any earlier one", |b, op, x| match chain(b, op, x)? {
            (outer @ Op::Update(_), Op::Update(_), base) => b.push(outer, &[base, x[1]]).ok(),
            _ => None,
        }),
    ]);
}

#[test]
fn wrong_reductions_and_products_are_caught() {
    assert_caught([
        Rewrite("a slice moves before a running sum", |b, op, x| {
            swap(b, op, x, |outer, inner| {
                matches!((outer, inner), (Op::Slice { .. }, Op::Cumsum(_)))
            })
        }),
        Rewrite("a maximum moves before a negation", |b, op, x| {
            swap(b, op, x, |outer, inner| {
                matches!((outer, inner), (Op::Reduce(ReduceOp::Max, _), Op::Unary(UnaryOp::Neg)))
            })
        }),
        Rewrite("a sum moves before a widening", |b, op, x| {
            swap(b, op, x, |outer, inner| {
                matches!((outer, inner), (Op::Reduce(ReduceOp::Sum, _), Op::Convert(DType::I64)))
            })
        }),
        Rewrite("a sort sees through a flip", |b, op, x| {
            swap(b, op, x, |outer, inner| matches!((outer, inner), (Op::Argsort(_), Op::Flip(_))))
        }),
        Rewrite("a sort of a negation is flipped, ties too", |b, op, x| match chain(b, op, x)? {
            (Op::Argsort(dim), Op::Unary(UnaryOp::Neg), x) if b.ty(x).dtype.is_float() => {
                let order = b.push(Op::Argsort(dim), &[x]).ok()?;
                b.push(Op::Flip(dim), &[order]).ok()
            }
            _ => None,
        }),
        Rewrite("a product of transposes keeps its order", |b, op, x| match (op, x) {
            (Op::Matmul, &[p, q]) => match (def(b, p)?, def(b, q)?) {
                ((Op::Permute(one), left), (Op::Permute(other), right))
                    if one[..] == [1, 0] && one == other =>
                {
                    let product = b.push(Op::Matmul, &[left[0], right[0]]).ok()?;
                    b.transpose(product).ok()
                }
                _ => None,
            },
            _ => None,
        }),
        Rewrite("a long sum drops its odd element", |b, op, x| match op {
            Op::Reduce(ReduceOp::Sum, dims) => {
                let len = b.ty(x[0]).shape[*dims.first()?].as_const().filter(|&len| len > 256)?;
                let even = b.narrow(x[0], dims[0], 0.into(), (len / 2 * 2).into()).ok()?;
                b.push(op.clone(), &[even]).ok()
            }
            _ => None,
        }),
        Rewrite("a maximum of nothing is 0", |b, op, x| match op {
            Op::Reduce(ReduceOp::Max, _) => {
                let result = b.push(op.clone(), x).ok()?;
                (b.ty(x[0]).numel() == 0).then(|| b.full_like(0.0, result).ok())?
            }
            _ => None,
        }),
        Rewrite("softmax needs no shift", |b, op, x| match (op, def(b, *x.first()?)?) {
            (Op::Binary(Div), (Op::Unary(UnaryOp::Exp), shifted)) => {
                let ((Op::Binary(Sub), terms), (Op::Broadcast(shape), total)) =
                    (def(b, shifted[0])?, def(b, x[1])?)
                else {
                    return None;
                };
                let (sum @ Op::Reduce(ReduceOp::Sum, _), summed) = def(b, total[0])? else {
                    return None;
                };
                let (Op::Reduce(ReduceOp::Max, _), source) = def(b, *def(b, terms[1])?.1.first()?)?
                else {
                    return None;
                };
                (summed[0] == x[0] && source[0] == terms[0]).then_some(())?;
                let weights = b.unary(UnaryOp::Exp, terms[0]).ok()?;
                let total = b.push(sum, &[weights]).ok()?;
                let totals = b.push(Op::Broadcast(shape), &[total]).ok()?;
                b.binary(Div, weights, totals).ok()
            }
            _ => None,
        }),
    ]);
}

#[test]
fn wrong_conversions_are_caught() {
    assert_caught([
        Rewrite("a round trip through bf16 is dropped", |b, op, x| match chain(b, op, x)? {
            (Op::Convert(DType::F32), Op::Convert(DType::BF16), x) => Some(x),
            _ => None,
        }),
        Rewrite("a round trip through f32 is dropped", |b, op, x| match chain(b, op, x)? {
            (Op::Convert(DType::F64), Op::Convert(DType::F32), x) => Some(x),
            _ => None,
        }),
        Rewrite("f32 holds any i32", |b, op, x| match chain(b, op, x)? {
            (Op::Convert(DType::I32), Op::Convert(DType::F32), x) => Some(x),
            _ => None,
        }),
        Rewrite("a conversion to an integer floors", |b, op, x| match chain(b, op, x)? {
            (Op::Convert(dtype), Op::Unary(UnaryOp::Floor), x) if dtype.is_int() => {
                b.convert(x, dtype).ok()
            }
            _ => None,
        }),
        Rewrite("i64 is compared in f64", |b, op, x| match op {
            Op::Binary(Max) => in_dtype(b, op, x, [DType::I64, DType::F64]),
            _ => None,
        }),
        Rewrite("an f64 sine is taken in f32", |b, op, x| match op {
            Op::Unary(UnaryOp::Sin) => in_dtype(b, op, x, [DType::F64, DType::F32]),
            _ => None,
        }),
        Rewrite("an f32 product is taken in bf16", |b, op, x| match op {
            Op::Matmul => in_dtype(b, op, x, [DType::F32, DType::BF16]),
            _ => None,
        }),
        Rewrite("a select is a product with its mask", |b, op, x| match (op, x) {
            (Op::Select, &[mask, y, zero])
                if b.graph().constant(zero) == Some(Scalar::Float(0.0)) =>
            {
                let mask = b.convert(mask, b.ty(y).dtype).ok()?;
                b.binary(Mul, mask, y).ok()
            }
            _ => None,
        }),
    ]);
}

#[test]
fn wrong_indexing_and_lost_errors_are_caught() {
    assert_caught([
        Rewrite("a gather sees through a prefix, and its bound", |b, op, x| {
            match chain(b, op, x)? {
                (Op::Gather(own), Op::Slice { dim, start, step: 1, .. }, source)
                    if own == dim && start == 0 =>
                {
                    b.push(op.clone(), &[source, x[1]]).ok()
                }
                _ => None,
            }
        }),
        Rewrite("a gather from a constant needs no index", |b, op, x| match op {
            Op::Gather(_) => {
                let value = b.graph().constant(x[0])?;
                b.push(Op::Const(value, b.ty(x[1]).with_dtype(b.ty(x[0]).dtype)), &[]).ok()
            }
            _ => None,
        }),
        Rewrite("a gather undoes a scatter", |b, op, x| match (op, def(b, *x.first()?)?) {
            (&Op::Gather(dim), (Op::ScatterAdd(own), parts)) if dim == own && parts[1] == x[1] => {
                let old = b.push(op.clone(), &[parts[0], x[1]]).ok()?;
                b.binary(Add, old, parts[2]).ok()
            }
            _ => None,
        }),
        Rewrite("a check is dropped", |_, op, x| matches!(op, Op::Check(_)).then(|| x[0])),
        Rewrite("a check loses its message", |b, op, x| match op {
            Op::Check(_) => b.push(Op::Check("failed".into()), x).ok(),
            _ => None,
        }),
    ]);
}

/// A pass that treats all instructions alike, calls too.
struct Whole(&'static str, fn(&Graph) -> Result<Graph, TypeError>);

impl Pass for Whole {
    fn name(&self) -> &'static str {
        self.0
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        self.1(graph)
    }
}

/// Merges instructions that have the same operands and the same `key`.
fn merged<K: std::hash::Hash + Eq>(
    graph: &Graph,
    key: fn(&Graph, &Inst) -> Option<K>,
) -> Result<Graph, TypeError> {
    let mut seen = HashMap::<_, Results<Value>>::new();
    rewrite_all(graph, |b, inst, operands| {
        let Some(key) = key(graph, inst) else { return b.push_all(inst.op.clone(), operands) };
        let types: Vec<_> = inst.results.iter().map(|&x| graph.ty(x).clone()).collect();
        let key = (key, types, operands.to_vec());
        if let Some(earlier) = seen.get(&key) {
            return Ok(earlier.clone());
        }
        let results = b.push_all(inst.op.clone(), operands)?;
        seen.insert(key, results.clone());
        Ok(results)
    })
}

/// Drops the instructions that nothing uses, if `may_go` accepts them.
fn without_unused(graph: &Graph, may_go: fn(&Op) -> bool) -> Result<Graph, TypeError> {
    let uses = graph.use_counts();
    rewrite_all(graph, |b, inst, operands| {
        match may_go(&inst.op) && inst.results.iter().all(|x| uses[x.index()] == 0) {
            true => Ok(inst.results.clone()),
            false => b.push_all(inst.op.clone(), operands),
        }
    })
}

#[test]
fn wrong_merging_and_dropping_are_caught() {
    assert_caught([
        Whole("merging ignores attributes", |graph| {
            merged(graph, |_, inst| matches!(inst.op, Op::Slice { .. }).then(|| inst.op.name()))
        }),
        Whole("merging takes the two zeros for one", |graph| {
            merged(graph, |graph, inst| {
                graph.constant(*inst.results.first()?).filter(|x| x.to_f64() == 0.0).map(|_| 0)
            })
        }),
        Whole("merging knows a constant by its f32", |graph| {
            merged(graph, |graph, inst| {
                Some((graph.constant(*inst.results.first()?)?.to_f64() as f32).to_bits())
            })
        }),
        Whole("merging ignores only a slice's step", |graph| {
            merged(graph, |_, inst| match &inst.op {
                Op::Slice { dim, start, .. } => Some((*dim, start.clone())),
                _ => None,
            })
        }),
        Whole("impure calls are merged", |graph| merged(graph, |_, inst| Some(inst.op.clone()))),
        Whole("an unused check is dead", |graph| without_unused(graph, |op| !op.has_effects())),
        Whole("an unused impure call is dead", |graph| {
            without_unused(graph, |op| !op.has_checks())
        }),
        Whole("a scan loses its direction", |graph| {
            rewrite_all(graph, |b, inst, operands| match inst.op.as_call().map(|call| &call.kind) {
                Some(CallKind::Scan(scan)) => {
                    let forwards = cranegrad_ir::Scan { is_reversed: false, ..scan.clone() };
                    b.push_all(forwards.into_op(), operands)
                }
                _ => b.push_all(inst.op.clone(), operands),
            })
        }),
    ]);
}

#[test]
fn sound_rewrites_of_structure_pass() {
    assert_sound([
        Rewrite("slices join", |b, op, x| {
            join_slices(b, op, x, |[inner, outer], steps| {
                (inner + outer * steps[0], steps[0] * steps[1])
            })
        }),
        Rewrite("a view moves before a function", |b, op, x| {
            swap(b, op, x, |outer, inner| {
                outer.is_view() && matches!(inner, Op::Unary(_) | Op::Convert(_))
            })
        }),
        Rewrite("a constant is a broadcast scalar", |b, op, _| {
            let Op::Const(value, ty) = op else { return None };
            let scalar = b.push(Op::Const(*value, Type::new(ty.dtype, [0; 0])), &[]).ok()?;
            b.push(Op::Broadcast(ty.shape.clone()), &[scalar]).ok()
        }),
        Rewrite("a sum runs from the far end", |b, op, x| match op {
            Op::Reduce(ReduceOp::Sum, dims) => dims.iter().try_fold(x[0], |x, &dim| {
                let flipped = b.push(Op::Flip(dim), &[x]).ok()?;
                b.reduce(ReduceOp::Sum, flipped, &[dim]).ok()
            }),
            _ => None,
        }),
        Rewrite("a sum of sums is split", |b, op, x| match (op, def(b, *x.first()?)?) {
            (Op::Reduce(ReduceOp::Sum, _), (Op::Binary(Add), terms)) => {
                let [p, q] = [terms[0], terms[1]].map(|term| b.push(op.clone(), &[term]).unwrap());
                b.binary(Add, p, q).ok()
            }
            _ => None,
        }),
        Rewrite("a constant factor leaves a sum", |b, op, x| match (op, def(b, *x.first()?)?) {
            (Op::Reduce(ReduceOp::Sum, _), (Op::Binary(Mul), factors)) => {
                let factor =
                    b.graph().constant(factors[1]).filter(|factor| factor.to_f64().is_finite())?;
                let sum = b.push(op.clone(), &factors[..1]).ok()?;
                let factor = b.push(Op::Const(factor, b.ty(sum).clone()), &[]).ok()?;
                b.binary(Mul, sum, factor).ok()
            }
            _ => None,
        }),
        Rewrite("a product of matrices is a sum of products", |b, op, x| match (op, x) {
            (Op::Matmul, &[p, q]) if b.ty(p).rank() == 2 && b.ty(p).dtype == DType::F32 => {
                let [m, k, n] = [(p, 0), (p, 1), (q, 1)].map(|(x, dim)| b.ty(x).shape[dim].clone());
                let whole = Op::Broadcast([m.clone(), k.clone(), n.clone()][..].into());
                let left = b.reshape(p, &[m.clone(), k, 1.into()]).ok()?;
                let [left, right] = [left, q].map(|x| b.push(whole.clone(), &[x]).unwrap());
                let products = b.binary(Mul, left, right).ok()?;
                let sums = b.reduce(ReduceOp::Sum, products, &[1]).ok()?;
                b.reshape(sums, &[m, n]).ok()
            }
            _ => None,
        }),
        Rewrite("a multiply and an add round once", |b, op, x| match (op, def(b, *x.first()?)?) {
            (Op::Binary(Add), (Op::Binary(Mul), factors)) if b.ty(x[0]).dtype == DType::F32 => {
                let [p, q, r] =
                    [factors[0], factors[1], x[1]].map(|x| b.convert(x, DType::F64).unwrap());
                let product = b.binary(Mul, p, q).ok()?;
                let sum = b.binary(Add, product, r).ok()?;
                b.convert(sum, DType::F32).ok()
            }
            _ => None,
        }),
    ]);
}

#[test]
fn the_pipeline_passes() {
    struct Borrowed(&'static dyn Pass);
    impl Pass for Borrowed {
        fn name(&self) -> &'static str {
            self.0.name()
        }

        fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
            self.0.run(graph)
        }
    }
    // The search has inlined the calls already.
    assert_sound(PIPELINE[1..PIPELINE.len() - 1].iter().map(|&pass| Borrowed(pass)));
}

//! Reverse mode: splitting a JVP into its primal part and the transpose of its linear part.

use indexmap::IndexSet;

use super::call::Tangent;
use super::cotangent::{Cotangent, Scatter, Slice};
use super::{Result, Vjp};
use crate::blocks::inverse_order;
use crate::{BinaryOp, Builder, Call, Graph, Inst, Op, Origin, ReduceOp, Results, Size};
use crate::{ScatterOp, Type, UnaryOp, Value};

/// Transposes `jvp`, whose parameters and results after the given counts are tangents.
pub(super) fn transpose(jvp: &Graph, primal_params: usize, primal_results: usize) -> Result<Vjp> {
    let (params, tangent_params) = jvp.params().split_at(primal_params);
    let (results, tangent_results) = jvp.results().split_at(primal_results);

    let mut linear = vec![false; jvp.value_count()];
    tangent_params.iter().for_each(|param| linear[param.index()] = true);
    for inst in jvp.insts() {
        let is_linear = inst.operands.iter().any(|operand| linear[operand.index()]);
        inst.results.iter().for_each(|result| linear[result.index()] = is_linear);
    }

    let mut reverse = Reverse {
        jvp,
        linear: &linear,
        b: Builder::new(),
        cotangents: vec![Cotangent::default(); jvp.value_count()],
        residuals: IndexSet::new(),
    };
    for &result in tangent_results {
        let seed = reverse.b.param(jvp.ty(result).clone());
        reverse.add(result, |_| Ok(seed))?;
    }
    for inst in jvp.insts().iter().rev() {
        reverse.b.set_origin(inst.origin.as_ref().map(Origin::backward));
        let totals = inst.results.iter().map(|&result| reverse.total(result));
        let cotangents = totals.collect::<Result<Results<_>>>()?;
        match (inst.op.as_call().and_then(Call::handler), &cotangents[..]) {
            (Some(map), _) if cotangents.iter().any(Option::is_some) => {
                reverse.call(map, inst, &cotangents)?;
            }
            (None, &[Some(cotangent)]) => reverse.rule(inst, cotangent)?,
            _ => {}
        }
    }
    reverse.b.set_origin(None);
    let gradient = |&param: &Value| match reverse.total(param)? {
        Some(gradient) => Ok(gradient),
        None => reverse.b.full(0.0, jvp.ty(param).clone()),
    };
    let gradients = tangent_params.iter().map(gradient).collect::<Result<Vec<_>>>()?;

    let Reverse { b, residuals, .. } = reverse;
    let backward = b.finish(gradients);

    let mut primal = Builder::new();
    let mut copies = vec![None; jvp.value_count()];
    for &param in params {
        copies[param.index()] = Some(primal.param(jvp.ty(param).clone()));
    }
    for inst in jvp.insts().iter().filter(|inst| !inst.operands.iter().any(|x| linear[x.index()])) {
        primal.copy(inst, &mut copies)?;
    }
    let results = results.iter().chain(&residuals).map(|x| copies[x.index()].expect("a primal"));
    Ok(Vjp { forward: primal.finish(results), backward, residuals: residuals.len() })
}

/// The state of the walk backwards over the linear instructions.
struct Reverse<'a> {
    jvp: &'a Graph,
    linear: &'a [bool],
    b: Builder,
    cotangents: Vec<Cotangent>,
    /// The primal values that `b` has taken as parameters, in order.
    residuals: IndexSet<Value>,
}

/// The primal `value` of `jvp`, as a value of the backward graph that `b` builds.
fn residual(b: &mut Builder, jvp: &Graph, residuals: &mut IndexSet<Value>, value: Value) -> Result {
    if let Some(Inst { op: op @ Op::Const(..), .. }) = jvp.def(value) {
        return b.push(op.clone(), &[]);
    }
    let (position, is_new) = residuals.insert_full(value);
    if is_new {
        b.param(jvp.ty(value).clone());
    }
    let params = b.graph().params();
    Ok(params[params.len() - residuals.len() + position])
}

impl Reverse<'_> {
    fn residual(&mut self, value: Value) -> Result {
        residual(&mut self.b, self.jvp, &mut self.residuals, value)
    }

    fn total(&mut self, value: Value) -> Result<Option<Value>> {
        std::mem::take(&mut self.cotangents[value.index()]).total(&mut self.b, self.jvp.ty(value))
    }

    /// Adds `contribution` to the cotangent of `operand`. For a primal operand it is not built.
    fn add(
        &mut self,
        operand: Value,
        contribution: impl FnOnce(&mut Self) -> Result,
    ) -> Result<()> {
        if !self.linear[operand.index()] {
            return Ok(());
        }
        let contribution = contribution(self)?;
        self.cotangents[operand.index()].add(&mut self.b, contribution)
    }

    /// Adds `op(operands)` to the cotangent of `operand`.
    fn add_op(&mut self, operand: Value, op: Op, operands: &[Value]) -> Result<()> {
        self.add(operand, |this| this.b.push(op, operands))
    }

    /// Adds `g op primal` to the cotangent of `operand`.
    fn add_scaled(&mut self, operand: Value, g: Value, op: BinaryOp, primal: Value) -> Result<()> {
        self.add(operand, |this| this.residual(primal).and_then(|x| this.b.binary(op, g, x)))
    }

    /// Passes the cotangents of the results of `inst`, which stands for `map`, on to its operands.
    fn call(&mut self, map: &Tangent, inst: &Inst, cotangents: &[Option<Value>]) -> Result<()> {
        let (primals, tangents) = inst.operands.split_at(inst.operands.len() - map.wrt.len());
        let primal =
            |b: &mut Builder, at: usize| residual(b, self.jvp, &mut self.residuals, primals[at]);
        for (operand, gradient) in map.transpose(&mut self.b, cotangents, primal)? {
            if let Ok(n) = map.wrt.binary_search(&operand) {
                self.add(tangents[n], |_| Ok(gradient))?;
            }
        }
        Ok(())
    }

    /// Passes `g`, the cotangent of the result of the linear `inst`, on to its operands.
    fn rule(&mut self, inst: &Inst, g: Value) -> Result<()> {
        let jvp = self.jvp;
        let negate = Op::Unary(UnaryOp::Neg);
        match (&inst.op, &inst.operands[..]) {
            (Op::Unary(UnaryOp::Neg), &[x]) => self.add_op(x, negate, &[g]),
            (Op::Binary(BinaryOp::Add), &[p, q]) => {
                self.add(p, |_| Ok(g))?;
                self.add(q, |_| Ok(g))
            }
            (Op::Binary(BinaryOp::Sub), &[p, q]) => {
                self.add(p, |_| Ok(g))?;
                self.add_op(q, negate, &[g])
            }
            (Op::Binary(BinaryOp::Mul), &[p, q]) => {
                self.add_scaled(p, g, BinaryOp::Mul, q)?;
                self.add_scaled(q, g, BinaryOp::Mul, p)
            }
            (Op::Binary(BinaryOp::Div), &[p, q]) => self.add_scaled(p, g, BinaryOp::Div, q),
            (Op::Select, &[condition, p, q]) => {
                let (condition, zero) = (self.residual(condition)?, self.b.full_like(0.0, g)?);
                self.add_op(p, Op::Select, &[condition, g, zero])?;
                self.add_op(q, Op::Select, &[condition, zero, g])
            }
            (Op::Convert(_), &[x]) => self.add_op(x, Op::Convert(jvp.ty(x).dtype), &[g]),

            (Op::Broadcast(_), &[x]) => self.add(x, |this| sum_to(&mut this.b, g, jvp.ty(x))),
            (Op::Reshape(_), &[x]) => self.add(x, |this| this.b.reshape(g, &jvp.ty(x).shape)),
            (Op::Permute(order), &[x]) => self.add_op(x, Op::Permute(inverse_order(order)), &[g]),
            (&Op::Slice { dim, ref start, step, .. }, &[x]) => {
                let room = &jvp.ty(x).shape[dim] - start;
                let values = spread(&mut self.b, g, dim, step, room)?;
                self.cotangents[x.index()].slices.push(Slice { dim, start: start.clone(), values });
                Ok(())
            }
            (Op::Flip(_), &[x]) => self.add_op(x, inst.op.clone(), &[g]),
            (Op::PermuteBlocks(blocks), &[x]) => self.add_op(x, blocks.inverse().into_op(), &[g]),

            (&Op::Concat(dim), pieces) => {
                let mut start = Size::from(0);
                for &piece in pieces {
                    let len = &jvp.ty(piece).shape[dim];
                    self.add(piece, |this| this.b.narrow(g, dim, start.clone(), len.clone()))?;
                    start = start + len;
                }
                Ok(())
            }
            (Op::Reduce(ReduceOp::Sum, _), &[x]) => {
                self.add_op(x, Op::Broadcast(jvp.ty(x).shape.clone()), &[g])
            }
            (&Op::Cumsum(dim), &[x]) => {
                let reversed = self.b.push(Op::Flip(dim), &[g])?;
                let sums = self.b.push(Op::Cumsum(dim), &[reversed])?;
                self.add_op(x, Op::Flip(dim), &[sums])
            }
            (Op::Matmul, &[p, q]) => {
                let transposed =
                    |this: &mut Self, x| this.residual(x).and_then(|x| this.b.transpose(x));
                self.add(p, |this| {
                    transposed(this, q).and_then(|q| this.b.push(Op::Matmul, &[g, q]))
                })?;
                self.add(q, |this| {
                    transposed(this, p).and_then(|p| this.b.push(Op::Matmul, &[p, g]))
                })
            }
            (&Op::Gather(dim), &[source, index]) => {
                let index = self.residual(index)?;
                let scatter = Scatter {
                    dim,
                    index,
                    updates: g,
                    origin: inst.origin.as_ref().map(Origin::backward),
                };
                self.cotangents[source.index()].scatters.push(scatter);
                Ok(())
            }
            (&Op::ScatterAdd(dim), &[base, index, updates]) => {
                let index = self.residual(index)?;
                self.add(base, |_| Ok(g))?;
                self.add_op(updates, Op::Gather(dim), &[g, index])
            }
            (&Op::Scatter(ScatterOp::Set, dim), &[base, index, updates]) => {
                let (index, zeros) =
                    (self.residual(index)?, self.b.full(0.0, jvp.ty(updates).clone())?);
                self.add_op(base, inst.op.clone(), &[g, index, zeros])?;
                // The JVP has zeroed the tangent of each update that a later one overwrites.
                self.add_op(updates, Op::Gather(dim), &[g, index])
            }
            (Op::Update(views), &[base, values]) => {
                self.add(base, |this| {
                    let zeros = this.b.full(0.0, jvp.ty(values).clone())?;
                    this.b.push(inst.op.clone(), &[g, zeros])
                })?;
                self.add(values, |this| this.b.view(g, views))
            }
            (op, _) => unreachable!("a JVP rule passed a tangent to {}", op.name()),
        }
    }
}

/// Sums `g` over the dims along which a value of type `ty` was broadcast.
fn sum_to(b: &mut Builder, g: Value, ty: &Type) -> Result {
    let shape = &b.ty(g).shape;
    let added = shape.len() - ty.rank();
    let repeated =
        (0..shape.len()).filter(|&dim| dim < added || ty.shape[dim - added] != shape[dim]);
    let sums = b.push(Op::Reduce(ReduceOp::Sum, repeated.collect()), &[g])?;
    b.reshape(sums, &ty.shape)
}

/// Puts `step - 1` zeros after each position of `g` along `dim`, as far as they fit in `room`.
fn spread(b: &mut Builder, g: Value, dim: usize, step: i64, room: Size) -> Result {
    if step == 1 {
        return Ok(g);
    }
    let ty = b.ty(g).clone();
    // With at most one position, a huge step must not become a huge run of zeros.
    let step = room.at_least(1).at_most(step);
    let mut column = ty.clone();
    column.shape.insert(dim + 1, 1.into());
    let values = b.reshape(g, &column.shape)?;
    let zeros = b.full(0.0, column.with_size(dim + 1, &step - 1))?;
    let interleaved = b.push(Op::Concat(dim + 1), &[values, zeros])?;
    let len = &ty.shape[dim] * step;
    let flat = b.reshape(interleaved, &ty.with_size(dim, &len).shape)?;
    b.narrow(flat, dim, 0.into(), len.at_most(room))
}

//! The steps that make calls and checks. Each gives what plain instructions would, and so has their range.

use std::any::TypeId;
use std::sync::Arc;

use super::generator::Generator;
use crate::{
    BinaryOp, Builder, Call, CallKind, Callee, Course, Graph, Handler, HandlerError, Literal,
};
use crate::{Need, Op, Registry, Scalar, Type, UnaryOp, Value};

/// The code of the opaque calls in generated programs. There is one, which gives its operands.
#[derive(Clone, Copy, Debug)]
pub struct OpaqueOps;

const SAME: &str = "same";

impl Handler for OpaqueOps {
    fn run(&self, args: &[Literal], _: &[i64], _: &[Type]) -> Result<Vec<Literal>, HandlerError> {
        Ok(args.to_vec())
    }

    fn definition(&self) -> Option<TypeId> {
        Some(TypeId::of::<OpaqueOps>())
    }
}

impl Registry for OpaqueOps {
    fn handler(&self, callee: &Callee) -> Result<Option<Arc<dyn Handler>>, HandlerError> {
        Ok((callee.name == SAME).then(|| Arc::new(OpaqueOps) as _))
    }
}

/// The opaque call that gives its one operand, of the type `ty`.
pub(super) fn same(ty: Type, need: Need, is_pure: bool) -> Op {
    let kind = CallKind::Opaque { results: vec![ty], needs: vec![need], is_pure };
    let callee =
        Callee { name: SAME.into(), handler: Some(Arc::new(OpaqueOps)), ..Callee::default() };
    Op::Call(Call { callee, kind }.into())
}

pub(super) fn traced(body: Graph, outputs: usize, saved: Vec<usize>) -> Op {
    let callee = Callee { name: "inner".into(), ..Callee::default() };
    Op::Call(Call { callee, kind: CallKind::Traced { body, outputs, saved } }.into())
}

impl Generator<'_> {
    /// `x` once more, from a call that repeats its last few instructions. Having no hand-written
    /// backward, the call is differentiated as a checkpoint is.
    pub fn outlined(&mut self, x: Value) -> Option<Value> {
        let (mut body, mut operands, depth) = (Builder::new(), Vec::new(), self.choices.below(4));
        let result = outline(self.builder.graph(), x, depth, &mut body, &mut operands);
        let call =
            self.builder.push(traced(body.finish([result]), 0, Vec::new()), &operands).ok()?;
        Some(self.like(call, x))
    }

    /// It has no derivative, so a smooth graph gets none.
    pub fn opaque(&mut self, x: Value) -> Option<Value> {
        let op = same(self.ty(x), self.choices.pick(Need::ALL), !self.choices.one_in(4));
        if self.is_smooth() { None } else { self.push(op, &[x]) }
    }

    /// Two equal opaque calls on `x`, which may be merged only if they are pure.
    pub fn opaque_twice(&mut self, x: Value) -> Option<Value> {
        let first = self.opaque(x)?;
        self.exposed.push(first);
        self.push(self.builder.graph().def(first)?.op.clone(), &[x])
    }

    /// `x`, behind a check that holds.
    pub fn checked(&mut self, x: Value) -> Option<Value> {
        let ty = self.ty(x);
        let mask = self.mask(&ty)?;
        let complement = self.push(Op::Unary(UnaryOp::Not), &[mask])?;
        let always = self.push(Op::Binary(BinaryOp::Or), &[mask, complement])?;
        let holds = self.push(Op::Check("it cannot fail".into()), &[always])?;
        let zeros = self.constant(Scalar::Int(0), ty);
        self.push(Op::Select, &[holds, x, zeros])
    }

    /// The running sums of `x` along dim 0, from either end, each times its own term, by a loop.
    pub fn scan(&mut self, x: Value) -> Option<Value> {
        let ty = self.ty(x);
        let (length, row) = ty.shape.split_first().filter(|_| ty.dtype == ty.dtype.widened())?;
        // A loop's body is compiled apart, and run once for each position.
        (self.largest(length) <= 600).then_some(())?;
        let sums = self.push(Op::Cumsum(0), &[x])?;
        let terms = self.builder.graph().def(sums)?.operands[0];
        let twin = self.push(Op::Binary(BinaryOp::Mul), &[sums, terms])?;
        (self.builder.graph().def(twin)?.operands[..] == [sums, terms]).then_some(())?;

        let zeros = self.constant(Scalar::Int(0), Type::new(ty.dtype, row));
        let results = self.builder.scan(
            Course { length, is_reversed: self.choices.one_in(2), guard: None },
            [&[zeros], &[terms], &[]],
            |b, [carries, terms, _]| {
                let sum = b.binary(BinaryOp::Add, carries[0], terms[0])?;
                Ok(vec![sum, b.binary(BinaryOp::Mul, sum, terms[0])?])
            },
        );
        let results = results.ok()?;
        let total = self.like(results[0], sums);
        self.pool.push(total);
        Some(self.like(results[1], twin))
    }
}

/// `x` in `body`, which repeats the instructions that are within `depth` of it and takes the rest as
/// parameters.
fn outline(
    graph: &Graph,
    x: Value,
    depth: usize,
    body: &mut Builder,
    operands: &mut Vec<Value>,
) -> Value {
    match graph.def(x).filter(|def| depth > 0 && def.results.len() == 1 && !def.op.has_effects()) {
        Some(def) => {
            let operand = |&x: &Value| outline(graph, x, depth - 1, body, operands);
            let inner: Vec<_> = def.operands.iter().map(operand).collect();
            body.push(def.op.clone(), &inner).expect("it was well typed in the graph")
        }
        None => {
            operands.push(x);
            body.param(graph.ty(x).clone())
        }
    }
}

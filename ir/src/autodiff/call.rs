//! The derivative of a call.
//!
//! A hand-written backward is the transpose of a tangent map that nobody wrote. So the JVP holds a
//! placeholder for that map, and transposing the placeholder gives the backward. A call that has no
//! derivative gets a placeholder too: it is an error only once a cotangent reaches it.

use std::sync::Arc;

use super::absent::{gate, is_gate};
use super::flow::{Sources, through_call};
use super::jvp::jvp;
use super::scan::with_slopes;
use super::{Result, transposed};
use crate::passes::needed_for;
use crate::{BinaryOp, Builder, Call, CallKind, Callee, Composite, Graph, Handler, Inst, Need, Op};
use crate::{Results, Sweep, Type, TypeError, Value};

/// The tangent map of `call`. Its operands are the call's operands and results, and then the
/// tangents of the operands at `wrt`. It has a result for each of the call's.
pub(super) struct Tangent {
    pub call: Arc<Call>,
    pub wrt: Vec<usize>,
    /// The types of the call's operands.
    types: Vec<Type>,
    /// For each of the call's results, the operands that it varies with.
    sources: Vec<Sources>,
}

impl Handler for Tangent {}

impl Tangent {
    /// The map of `call`, which has these `operands` and so many `results`.
    pub fn new(
        b: &Builder,
        call: Arc<Call>,
        wrt: Vec<usize>,
        operands: &[Value],
        results: usize,
    ) -> Result<Tangent> {
        let call = match &call.kind {
            CallKind::Composite(
                own @ (Composite::AttentionGradients { .. } | Composite::BagSum),
            ) => as_traced_call(b, own, operands)?,
            // It states only the derivative by its input.
            CallKind::Composite(own @ Composite::QuantizedLinear { .. }) if wrt != [0] => {
                as_traced_call(b, own, operands)?
            }
            _ => call,
        };
        let types = operands.iter().map(|&operand| b.ty(operand).clone()).collect();
        Ok(Tangent { sources: through_call(&call, operands.len(), results), types, call, wrt })
    }

    /// Whether a tangent reaches the call's result at this position.
    pub fn varies(&self, result: usize) -> bool {
        self.wrt.iter().any(|at| self.sources[result].contains(at))
    }

    /// Whether one of `cotangents`, which are the results', reaches the operand at this position.
    pub fn reaches(&self, cotangents: &[Option<Value>], operand: usize) -> bool {
        let mut pairs = cotangents.iter().zip(&self.sources);
        pairs.any(|(cotangent, sources)| cotangent.is_some() && sources.contains(&operand))
    }

    /// Appends the placeholder.
    pub fn push(
        self,
        b: &mut Builder,
        operands: &[Value],
        results: &[Value],
        tangents: &[Value],
    ) -> Result<Results<Value>> {
        let operands = [operands, results, tangents].concat();
        let kind = CallKind::Opaque {
            results: results.iter().map(|&result| b.ty(result).clone()).collect(),
            needs: vec![Need::Strided; operands.len()],
            is_pure: true,
        };
        let name = self.call.callee.name.clone();
        let callee = Callee { name, handler: Some(Arc::new(self)), ..Callee::default() };
        b.push_all(Op::Call(Arc::new(Call { callee, kind })), &operands)
    }

    /// Appends the map itself, for forward mode. The arguments are those of [`Tangent::push`].
    pub fn apply(
        self,
        b: &mut Builder,
        operands: &[Value],
        results: &[Value],
        tangents: &[Value],
    ) -> Result<Results<Value>> {
        let (body, outputs, saved) = match &self.call.kind {
            _ if is_gate(&self.call) => return Ok([gate(b, operands[0], tangents[0])?].into()),
            CallKind::Scan(scan) => {
                self.check_repeatable(&scan.body)?;
                return self.scan_tangents(b, scan, operands, tangents).map(Into::into);
            }
            CallKind::Composite(Composite::Convolution(_) | Composite::QuantizedLinear { .. }) => {
                return Ok([self.sum_of_partials(b, operands, tangents)?].into());
            }
            CallKind::Composite(composite) => {
                let call = as_traced_call(b, composite, operands)?;
                return Tangent { call, ..self }.apply(b, operands, results, tangents);
            }
            CallKind::Traced { body, outputs, saved } => (body, outputs, saved),
            _ => return Err(self.refuse("it has no forward-mode derivative")),
        };
        let mut found = Results::new();
        if *outputs > 0 {
            let primals = [operands, results].concat();
            let operands: Vec<_> =
                saved.iter().map(|&at| primals[at]).chain(tangents.iter().copied()).collect();
            let results = results[..*outputs].iter().map(|&result| b.ty(result).clone()).collect();
            found = b.push_all(self.hand_written(Sweep::Tangent, results), &operands)?;
        }
        let others = needed_for(body, &body.results()[*outputs..])?;
        self.check_repeatable(&others)?;
        let of: Vec<_> = others.results().iter().map(|&x| others.ty(x).dtype.is_float()).collect();
        let derivative = jvp(&others, &mask(&others, &self.wrt), &of)?;
        let both = b.inline(&derivative, &[operands, tangents].concat())?;
        let (primals, slopes) = both.split_at(of.len());
        // What stands for the tangent of an integer is never read.
        found.extend(with_slopes(primals.to_vec(), &of, slopes));
        Ok(found)
    }

    /// Appends the transpose, and gives gradients to add up, each with the position of its operand.
    /// `primal` gives the call's operand or result at a position.
    pub fn transpose(
        &self,
        b: &mut Builder,
        cotangents: &[Option<Value>],
        mut primal: impl FnMut(&mut Builder, usize) -> Result,
    ) -> Result<Vec<(usize, Value)>> {
        let (body, outputs, saved) = match (&self.call.kind, cotangents) {
            (_, &[Some(cotangent)]) if is_gate(&self.call) => {
                let flag = primal(b, 0)?;
                return Ok(vec![(1, gate(b, flag, cotangent)?)]);
            }
            (CallKind::Scan(scan), _) => {
                self.check_repeatable(&scan.body)?;
                let operands = self.operands(b, primal)?;
                return self.scan_gradients(b, scan, &operands, cotangents);
            }
            // The gradients of a composite are composites too, so that a back end can take them.
            (CallKind::Composite(Composite::Convolution(own)), &[Some(cotangent)]) => {
                let gradient = |&at: &usize| {
                    let other = primal(b, 1 - at)?;
                    Ok((at, own.gradient(b, (at, &self.types[at]), other, cotangent)?))
                };
                return self.wrt.iter().map(gradient).collect();
            }
            (&CallKind::Composite(Composite::Attention { is_causal }), &[Some(cotangent)]) => {
                let mut operands = self.operands(b, primal)?;
                operands.push(cotangent);
                let gradients = Composite::AttentionGradients { is_causal, wrt: self.wrt.clone() };
                let found = b.push_all(gradients.into_op(), &operands)?;
                return Ok(self.wrt.iter().copied().zip(found).collect());
            }
            (
                &CallKind::Composite(Composite::QuantizedLinear { is_gradient }),
                &[Some(cotangent)],
            ) => {
                let transpose = Composite::QuantizedLinear { is_gradient: !is_gradient };
                let operands = [cotangent, primal(b, 1)?, primal(b, 2)?];
                return Ok(vec![(0, b.push(transpose.into_op(), &operands)?)]);
            }
            (CallKind::Traced { body, outputs, saved }, _) => (body, outputs, saved),
            _ => {
                let cause = "it is opaque, so it cannot be differentiated to this order";
                return Err(self.refuse(cause));
            }
        };
        let mut gradients = Vec::new();
        if cotangents[..*outputs].iter().any(Option::is_some) {
            let mut operands = saved.iter().map(|&at| primal(b, at)).collect::<Result<Vec<_>>>()?;
            for (cotangent, &output) in cotangents[..*outputs].iter().zip(body.results()) {
                operands.push(cotangent.map_or_else(|| b.full(0.0, body.ty(output).clone()), Ok)?);
            }
            let results = self.wrt.iter().map(|&at| body.ty(body.params()[at]).clone()).collect();
            let found = b.push_all(self.hand_written(Sweep::Backward, results), &operands)?;
            gradients.extend(self.wrt.iter().copied().zip(found));
        }
        let others = cotangents.iter().zip(body.results()).skip(*outputs);
        let (seeds, results): (Vec<_>, Vec<_>) =
            others.filter_map(|(g, &y)| Some(((*g)?, y))).unzip();
        if !seeds.is_empty() {
            let part = needed_for(body, &results)?;
            self.check_repeatable(&part)?;
            let operands = self.operands(b, primal)?;
            let found = recomputed_gradients(b, &part, &self.wrt, &operands, &seeds)?;
            let found = self.wrt.iter().copied().zip(found);
            gradients.extend(found.filter(|&(at, _)| self.reaches(cotangents, at)));
        }
        Ok(gradients)
    }

    fn hand_written(&self, sweep: Sweep, results: Vec<Type>) -> Op {
        let kind = CallKind::Derivative { sweep, wrt: self.wrt.clone(), results };
        Op::Call(Call { callee: self.call.callee.clone(), kind }.into())
    }

    /// The tangent of a call that is linear in each operand. One with no tangent adds nothing, even
    /// where another is infinite.
    fn sum_of_partials(&self, b: &mut Builder, operands: &[Value], tangents: &[Value]) -> Result {
        let mut partials = Vec::new();
        for (&position, &tangent) in self.wrt.iter().zip(tangents) {
            let mut operands = operands.to_vec();
            operands[position] = tangent;
            partials.push(b.push(Op::Call(self.call.clone()), &operands)?);
        }
        partials[1..].iter().try_fold(partials[0], |sum, &next| b.binary(BinaryOp::Add, sum, next))
    }

    fn operands(
        &self,
        b: &mut Builder,
        mut primal: impl FnMut(&mut Builder, usize) -> Result,
    ) -> Result<Vec<Value>> {
        (0..self.types.len()).map(|position| primal(b, position)).collect()
    }

    fn check_repeatable(&self, body: &Graph) -> Result<()> {
        let effect = body.insts().iter().find(|inst| inst.op.has_effects());
        let Some(name) = effect.map(Inst::label) else { return Ok(()) };
        Err(self.refuse(&format!("{name} would run again in backward, but is not pure")))
    }

    pub fn refuse(&self, cause: &str) -> TypeError {
        TypeError::Derivative { op: self.call.callee.name.clone(), cause: cause.into() }
    }
}

/// The gradients of `body` by its parameters at `wrt`, from a cotangent in `seeds` for each result. It
/// runs again, from operands that no pass can tell are the same.
pub(crate) fn recomputed_gradients(
    b: &mut Builder,
    body: &Graph,
    wrt: &[usize],
    operands: &[Value],
    seeds: &[Value],
) -> Result<Vec<Value>> {
    let joint = transposed(body, &mask(body, wrt), &vec![true; seeds.len()])?.joint()?;
    let barred = operands.iter().map(|&operand| b.push(Op::Barrier, &[operand]));
    let args = [&barred.collect::<Result<Vec<_>>>()?, seeds].concat();
    Ok(b.inline(&joint, &args)?.split_off(seeds.len()))
}

fn mask(body: &Graph, wrt: &[usize]) -> Vec<bool> {
    (0..body.params().len()).map(|at| wrt.contains(&at)).collect()
}

/// The call of the body of `composite`, which has the derivatives that the composite does not state.
fn as_traced_call(b: &Builder, composite: &Composite, operands: &[Value]) -> Result<Arc<Call>> {
    let body = composite.body_in(b, &b.types(operands))?;
    let kind = CallKind::Traced { body, outputs: 0, saved: Vec::new() };
    Ok(Arc::new(Call { callee: composite.callee(), kind }))
}

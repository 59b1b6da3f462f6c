//! Running a graph's instructions in order, on storage that views share and writes change.

use std::sync::Arc;

use smallvec::smallvec;

use super::memory::{Reference, read_all};
use super::{CallFailure, InterpretError, Interpreter, Literal, Result};
use crate::{Call, CallKind, Graph, Guard, Inst, Need, Op, Results, Scalar, Scan, Type, Value};

impl Interpreter {
    pub(super) fn run(&self, graph: &Graph, args: &[Reference]) -> Result<Vec<Reference>> {
        graph.replay(args.iter().cloned(), |inst, operands| self.step(graph, inst, operands))
    }

    pub(super) fn step(
        &self,
        graph: &Graph,
        inst: &Inst,
        operands: &[Reference],
    ) -> Result<Results<Reference>> {
        if self.has_definitions && inst.op.as_call().and_then(Call::region).is_none() {
            self.admit(graph, inst)?;
        }
        let result = match (&inst.op, operands) {
            (Op::Call(call), _) => {
                return self.call(call, operands, &graph.types(&inst.operands)).map(Into::into);
            }
            (Op::Write, [target, values]) => {
                return target.write(&values.read()?, inst.label()).map(|()| Results::new());
            }
            (Op::Update(views), [base, values]) => {
                let copy = Reference::fresh(base.read()?);
                let window = self.view(&copy, graph.ty(inst.result()), views)?;
                window.write(&values.read()?, inst.label())?;
                copy
            }
            (op, [x]) if op.is_view() => {
                self.view(x, graph.ty(inst.operands[0]), std::slice::from_ref(op))?
            }
            (op, _) => {
                let ty = graph.ty(inst.result());
                Reference::fresh(self.apply(op, inst.label(), &read_all(operands)?, ty)?)
            }
        };
        Ok(smallvec![result])
    }

    /// The `views` of `x`, which has the type `ty`.
    fn view(&self, x: &Reference, ty: &Type, views: &[Op]) -> Result<Reference> {
        let mut shape = ty.shape.clone();
        x.view(|offsets| {
            views.iter().try_fold(offsets, |offsets, op| {
                shape = op.view_shape(&shape);
                let ty = Type::new(offsets.dtype(), &shape);
                self.apply(op, op.name(), &[offsets], &ty)
            })
        })
    }

    fn call(&self, call: &Call, operands: &[Reference], types: &[&Type]) -> Result<Vec<Reference>> {
        match &call.kind {
            CallKind::Composite(composite) => {
                let body =
                    composite.body(types).map_err(|error| failure(call, error.to_string()))?;
                let results = self.run(&body, operands)?;
                results.iter().map(|result| result.read().map(Reference::fresh)).collect()
            }
            CallKind::Traced { body, .. } => self.run(body, operands),
            CallKind::Scan(scan) => self.scan(scan, operands),
            CallKind::Opaque { results, needs, .. } => self.opaque(call, operands, needs, results),
            CallKind::Derivative { sweep, .. } => {
                Err(failure(call, format!("its {sweep} was never put in")))
            }
        }
    }

    fn scan(&self, scan: &Scan, operands: &[Reference]) -> Result<Vec<Reference>> {
        let (operands, length) = (read_all(operands)?, self.size(&scan.length)? as usize);
        let [first, xs, shared] = scan.parts(&operands);
        let (mut carries, mut steps) = (first.to_vec(), Vec::new());
        for step in 0..length {
            let position = if scan.is_reversed { length - 1 - step } else { step };
            let rows = xs.iter().map(|x| x.row(position)).collect::<Result<Vec<_>>>()?;
            let args = [&carries, &rows, shared].concat();
            if scan.guard_position().is_some_and(|at| args[at].elements() == [Scalar::Bool(false)])
            {
                if scan.body.results().len() == scan.carries && scan.guard == Some(Guard::Carry) {
                    break;
                }
                let zeros = |&x: &Value| {
                    let ty = scan.body.ty(x);
                    Literal::from_fn(ty.dtype, &self.dims(ty)?, |_| Ok(Scalar::Int(0)))
                };
                steps.push(
                    scan.body.results()[scan.carries..].iter().map(zeros).collect::<Result<_>>()?,
                );
                continue;
            }
            let outer = self.symbols.borrow().clone();
            let args: Vec<_> = args.into_iter().map(Reference::fresh).collect();
            carries = read_all(&self.run(&scan.body, &args)?)?;
            self.symbols.replace(outer);
            steps.push(carries.split_off(scan.carries));
        }
        if scan.is_reversed {
            steps.reverse();
        }
        for (output, &result) in scan.body.results()[scan.carries..].iter().enumerate() {
            let ty = scan.body.ty(result);
            let elements = steps.iter().flat_map(|step| step[output].elements()).copied();
            let dims = [vec![length], self.dims(ty)?].concat();
            carries.push(Literal::new(ty.dtype, &dims, elements)?);
        }
        Ok(carries.into_iter().map(Reference::fresh).collect())
    }

    fn opaque(
        &self,
        call: &Call,
        operands: &[Reference],
        needs: &[Need],
        results: &[Type],
    ) -> Result<Vec<Reference>> {
        for (position, (operand, &need)) in operands.iter().zip(needs).enumerate() {
            if !operand.meets(need)? {
                let op = call.callee.name.clone();
                return Err(InterpretError::Layout { op, position, need });
            }
        }
        let concrete = |dtype, dims: &[usize]| Type::new(dtype, dims.iter().map(|&n| n as i64));
        let types = results.iter().map(|ty| Ok(concrete(ty.dtype, &self.dims(ty)?)));
        let types = types.collect::<Result<Vec<_>>>()?;
        let sizes = call.callee.sizes.iter().map(|size| self.size(size));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        let operands = read_all(operands)?;

        let handler = call.callee.handler.as_ref();
        let handler = handler.ok_or_else(|| failure(call, "no registry gave it any code"))?;
        let found = handler.run(&operands, &sizes, &types).map_err(|cause| failure(call, cause))?;
        let found_types: Vec<_> = found.iter().map(|x| concrete(x.dtype(), x.dims())).collect();
        if found_types != types {
            return Err(failure(call, format!("it gave {found_types:?}, not {types:?}")));
        }
        Ok(found.into_iter().map(Reference::fresh).collect())
    }
}

fn failure(call: &Call, cause: impl Into<crate::HandlerError>) -> InterpretError {
    let cause = CallFailure(Arc::from(cause.into()));
    InterpretError::Call { op: call.callee.name.clone(), cause }
}

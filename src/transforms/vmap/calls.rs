//! Custom ops over a batch.

use std::iter::repeat;
use std::sync::Arc;

use cranegrad_ir::{Call, CallKind, Callee, Graph, Handler, Op, Size, Type};

use super::map_leaves;
use super::replay::{Item, apply, replay};
use crate::error::{Result, ensure, error};
use crate::runtime::foreign::Foreign;
use crate::runtime::memory::{Array, static_dims};
use crate::tensor::Tensor;
use crate::tensor::trace::{self, Derivative, Param, Recording};
use crate::transforms::custom::by_vmap_rule;

pub(super) fn batched(call: &Arc<Call>, operands: &[Item], size: &Size) -> Result<Vec<Item>> {
    match &call.kind {
        CallKind::Traced { body, outputs, saved } => {
            traced(call, (body, *outputs, saved), operands, size)
        }
        CallKind::Opaque { results, needs, is_pure } => {
            let operands = operands.iter().map(|operand| operand.batched(size));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            let prefixed = |ty: &Type| Type::new(ty.dtype, [size].into_iter().chain(&ty.shape));
            let results: Vec<_> = results.iter().map(prefixed).collect();
            if let Some(outputs) = by_vmap_rule(call, &operands)? {
                return Ok(Item::all(checked(outputs, &results)?, repeat(true)));
            }
            ensure!(
                *is_pure,
                Opaque,
                "it is opaque and not pure, so it needs a `vmap` rule of its own"
            );
            let kind = CallKind::Opaque { results, needs: needs.clone(), is_pure: true };
            let outputs = apply_like(call, kind, Some(in_a_loop(call.clone())), &operands)?;
            Ok(Item::all(outputs, repeat(true)))
        }
        _ => Err(error!(Internal, "a derivative was never put in")),
    }
}

/// All that a hand-written derivative takes or gives gets the batch dim. The rest gets it only if it
/// differs by example, which a generator's counter does not.
fn traced(
    call: &Arc<Call>,
    (body, outputs, saved): (&Graph, usize, &[usize]),
    operands: &[Item],
    size: &Size,
) -> Result<Vec<Item>> {
    let mut operands = operands.to_vec();
    for (at, operand) in operands.iter_mut().enumerate() {
        if saved.contains(&at) || (outputs > 0 && operand.tensor.dtype().is_float()) {
            *operand = operand.widened(size)?;
        }
    }
    let params = operands.iter().map(|operand| Param::new(operand.tensor.ty().clone()));
    let recording = trace::record_nested(params, |params| {
        let args = Item::all(params, operands.iter().map(|operand| operand.is_batched));
        let mut results = replay(body, args.into_iter(), size)?;
        for (at, result) in results.iter_mut().enumerate() {
            if at < outputs || saved.contains(&(operands.len() + at)) {
                *result = result.widened(size)?;
            }
        }
        Ok(results.into_iter().map(|item| (item.tensor, item.is_batched)).unzip())
    });
    let Recording::<Vec<bool>> { graph, captures, output: are_batched } = recording?;
    ensure!(captures.is_empty(), Argument, "a `vmap` rule may use no tensor but its inputs");

    let kind = CallKind::Traced { body: graph, outputs, saved: saved.into() };
    let handler = call.handler::<Derivative>().map(|_| batched_derivative(call.clone()));
    let operands: Vec<_> = operands.into_iter().map(|operand| operand.tensor).collect();
    Ok(Item::all(apply_like(call, kind, handler, &operands)?, are_batched))
}

/// Applies the call that stands for `call` over the batch.
fn apply_like(
    call: &Call,
    kind: CallKind,
    handler: Option<Arc<dyn Handler>>,
    operands: &[Tensor],
) -> Result<Vec<Tensor>> {
    let callee =
        Callee { handler, name: format!("vmap({})", call.callee.name), ..call.callee.clone() };
    Ok(apply(Op::Call(Arc::new(Call { callee, kind })), operands)?.into_vec())
}

fn batched_derivative(call: Arc<Call>) -> Arc<dyn Handler> {
    Arc::new(Derivative(Box::new(move |sweep, wrt, operands| {
        let Derivative(rule) = call.handler().expect("it was checked");
        Ok(map_leaves(&operands, |examples| Ok((rule(sweep, wrt, examples)?, ())))?.0)
    })))
}

fn checked(outputs: Vec<Tensor>, types: &[Type]) -> Result<Vec<Tensor>> {
    let (given, declared) = (outputs.len(), types.len());
    ensure!(given == declared, Argument, "its `vmap` rule gave {given} outputs, not {declared}");
    outputs
        .iter()
        .zip(types)
        .map(|(output, ty)| output.with_type(ty, "an output of its `vmap` rule"))
        .collect()
}

/// The code that runs the opaque `call` on each example in turn.
fn in_a_loop(call: Arc<Call>) -> Arc<dyn Handler> {
    let name = format!("vmap({})", call.callee.name);
    let definition = call.handler::<Foreign>().and_then(|foreign| foreign.definition);
    let body = move |operands: &[Array], sizes: &[i64], types: &[Type]| {
        let foreign =
            call.handler::<Foreign>().ok_or_else(|| error!(Argument, "the call has no code"))?;
        let examples: Vec<_> = types.iter().map(|ty| Type::new(ty.dtype, &ty.shape[1..])).collect();
        let zeros = |ty: &Type| Array::zeros(operands[0].gpu(), ty.dtype, &static_dims(ty)?);
        let mut stacks = types.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        for example in 0..operands[0].dims()[0] {
            let operands: Vec<_> = operands.iter().map(|operand| operand.row(example)).collect();
            let results = foreign.checked(&operands, sizes, &examples)?;
            let mut rows = stacks.iter_mut().zip(results);
            rows.try_for_each(|(stack, row)| stack.set_row(example, &row))?;
        }
        Ok(stacks)
    };
    let mut foreign = Foreign::new(name, body).accepting_cuda();
    foreign.definition = definition;
    Arc::new(foreign)
}

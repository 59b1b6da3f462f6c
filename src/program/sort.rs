//! Sorts, which a plan hands to its back end as opaque calls.

use std::any::TypeId;
use std::sync::Arc;

use cranegrad_ir::passes::rewrite;
use cranegrad_ir::{Call, CallKind, Callee, DType, Graph, Need, Op, Type, TypeError};

use crate::backend::{cpu, cuda};
use crate::lower::plan::Plan;
use crate::runtime::foreign::Foreign;
use crate::runtime::memory::Array;

/// The [definition](Foreign::definition) of the calls that sort rows.
struct SortRows;

/// `graph`, with each `argsort` replaced by an opaque call that sorts rows.
pub(super) fn call_all(graph: &Graph, is_for_gpu: bool) -> Result<Graph, TypeError> {
    rewrite(graph, |b, inst, operands| {
        let Op::Argsort(dim) = inst.op else { return b.push(inst.op.clone(), operands) };
        let mut order: Vec<_> = (0..b.ty(operands[0]).rank()).collect();
        let last = order.len() - 1;
        order.swap(dim, last);
        let swap = Op::Permute(order.into());
        let rows = b.push(swap.clone(), operands)?;
        let positions = b.push(sort_rows(b.ty(rows), is_for_gpu), &[rows])?;
        b.push(swap, &[positions])
    })
}

fn sort_rows(ty: &Type, is_for_gpu: bool) -> Op {
    let argsort: fn(&Array) -> _ = if is_for_gpu { cuda::argsort } else { cpu::argsort };
    let body = move |operands: &[Array], _: &[i64], _: &[Type]| Ok(vec![argsort(&operands[0])?]);
    let mut foreign = Foreign::new("argsort".into(), body).accepting_cuda();
    foreign.definition = Some(TypeId::of::<SortRows>());
    let handler = Arc::new(foreign);
    let callee = Callee { name: "argsort".into(), handler: Some(handler), ..Callee::default() };
    let needs = vec![if is_for_gpu { Need::Contiguous } else { Need::Strided }];
    let kind = CallKind::Opaque { results: vec![ty.with_dtype(DType::I64)], needs, is_pure: true };
    Op::Call(Arc::new(Call { callee, kind }))
}

/// The dtype of each operand that `plan` sorts.
pub(super) fn dtypes(plan: &Plan) -> impl Iterator<Item = DType> {
    let is_sort = |own: &Foreign| own.definition == Some(TypeId::of::<SortRows>());
    let sorts = plan.calls().filter(move |step| step.call.handler().is_some_and(is_sort));
    sorts.map(|step| plan.buffers[step.operands[0].view.buffer].dtype)
}

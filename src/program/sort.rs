//! Sorts. The CPU takes one as a composite, and a GPU as an opaque call.

use std::any::TypeId;
use std::sync::Arc;

use cranegrad_ir::passes::rewrite;
use cranegrad_ir::{
    Builder, Call, CallKind, Callee, Composite, DType, Graph, Need, Op, Type, TypeError, Value,
};

use crate::backend::cuda;
use crate::lower::plan::Plan;
use crate::runtime::foreign::Foreign;
use crate::runtime::memory::Array;

/// The [definition](Foreign::definition) of the calls that sort rows.
struct SortRows;

/// `graph`, with each `argsort` replaced by a call that sorts rows.
pub(super) fn call_all(graph: &Graph, is_for_gpu: bool) -> Result<Graph, TypeError> {
    rewrite(graph, |b, inst, operands| {
        let Op::Argsort(dim) = inst.op else { return b.push(inst.op.clone(), operands) };
        let (x, last) = (operands[0], b.ty(operands[0]).rank() - 1);
        let mut order: Vec<_> = (0..=last).collect();
        order.swap(dim, last);
        let rows = b.permute(x, &order)?;
        let positions =
            if is_for_gpu { b.push(sort_rows(b.ty(rows)), &[rows])? } else { top_all(b, rows)? };
        b.permute(positions, &order)
    })
}

/// The positions that sort the last dim, by a composite in the form that the CPU takes.
fn top_all(b: &mut Builder, rows: Value) -> Result<Value, TypeError> {
    let ty = b.ty(rows).clone();
    let (len, leading) = ty.shape.split_last().expect("there is a dim to sort");
    let wide = b.convert(rows, Composite::sort_key(ty.dtype))?;
    let matrix = b.reshape(wide, &[leading.iter().product(), len.clone()])?;
    let positions =
        b.push(Composite::TopK { k: len.clone(), is_descending: false }.into_op(), &[matrix])?;
    b.reshape(positions, &ty.shape)
}

fn sort_rows(ty: &Type) -> Op {
    let body = |operands: &[Array], _: &[i64], _: &[Type]| Ok(vec![cuda::argsort(&operands[0])?]);
    let mut foreign = Foreign::new("argsort".into(), body).accepting_cuda();
    foreign.definition = Some(TypeId::of::<SortRows>());
    let handler = Arc::new(foreign);
    let callee = Callee { name: "argsort".into(), handler: Some(handler), ..Callee::default() };
    let needs = vec![Need::Contiguous];
    let kind = CallKind::Opaque { results: vec![ty.with_dtype(DType::I64)], needs, is_pure: true };
    Op::Call(Arc::new(Call { callee, kind }))
}

/// The dtype of each operand that `plan` sorts.
pub(super) fn dtypes(plan: &Plan) -> impl Iterator<Item = DType> {
    let is_sort = |own: &Foreign| own.definition == Some(TypeId::of::<SortRows>());
    let sorts = plan.calls().filter(move |step| step.call.handler().is_some_and(is_sort));
    sorts.map(|step| plan.buffers[step.operands[0].view.buffer].dtype)
}

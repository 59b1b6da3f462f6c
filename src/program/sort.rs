//! Sorts, which a plan hands to its back end as opaque calls.

use std::any::TypeId;
use std::sync::Arc;

use cranegrad_ir::passes::{Pass, rewrite};
use cranegrad_ir::{Call, CallKind, Callee, DType, Graph, Need, Op, Type, TypeError};

use crate::backend::{cpu, cuda};
use crate::lower::plan::Plan;
use crate::runtime::foreign::Foreign;
use crate::runtime::memory::Array;

/// Replaces each `argsort` with an opaque call that sorts rows.
pub(super) struct CallSort {
    pub is_for_gpu: bool,
}

impl Pass for CallSort {
    fn name(&self) -> &'static str {
        "call-sort"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        rewrite(graph, |b, inst, operands| {
            let Op::Argsort(dim) = inst.op else { return b.push(inst.op.clone(), operands) };
            let mut order: Vec<_> = (0..b.ty(operands[0]).rank()).collect();
            let last = order.len() - 1;
            order.swap(dim, last);
            let swap = Op::Permute(order.into());
            let rows = b.push(swap.clone(), operands)?;
            let positions = b.push(self.sort_rows(b.ty(rows)), &[rows])?;
            b.push(swap, &[positions])
        })
    }
}

impl CallSort {
    fn sort_rows(&self, ty: &Type) -> Op {
        let (argsort, need): (fn(&Array) -> _, _) = match self.is_for_gpu {
            true => (cuda::argsort, Need::Contiguous),
            false => (cpu::argsort, Need::Strided),
        };
        let body =
            move |operands: &[Array], _: &[i64], _: &[Type]| Ok(vec![argsort(&operands[0])?]);
        let mut handler = Foreign::new("argsort".into(), body).accepting_cuda();
        handler.definition = Some(TypeId::of::<CallSort>());
        let callee = Callee {
            name: "argsort".into(),
            handler: Some(Arc::new(handler)),
            ..Callee::default()
        };
        let results = vec![ty.with_dtype(DType::I64)];
        let kind = CallKind::Opaque { results, needs: vec![need], is_pure: true };
        Op::Call(Arc::new(Call { callee, kind }))
    }

    /// The dtype of each operand that `plan` sorts.
    pub fn dtypes(plan: &Plan) -> impl Iterator<Item = DType> {
        let is_sort = |own: &Foreign| own.definition == Some(TypeId::of::<CallSort>());
        let sorts = plan.calls().filter(move |step| step.call.handler().is_some_and(is_sort));
        sorts.map(|step| plan.buffers[step.operands[0].view.buffer].dtype)
    }
}

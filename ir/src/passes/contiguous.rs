//! The contiguous copies that authors of custom ops otherwise add by hand.

use std::collections::HashMap;

use super::aliasing::roots;
use super::{Pass, rewrite_all};
use crate::strides::{self, Strides};
use crate::{CallKind, Graph, Inst, Need, Op, Size, TypeError, Value};

/// Copies each operand of an opaque call whose strides that call cannot take.
///
/// Nothing else minds strides, and whatever is no view lies in row-major order. If the operand is
/// computed element by element, fusion has its producer write the copy, at no cost. Traced calls
/// must have been inlined.
#[derive(Default)]
pub struct InsertContiguous {
    /// The strides of the parameters that are not row-major, by position. A stride that is not
    /// known is a symbol that the graph does not use.
    pub params: HashMap<usize, Strides>,
}

impl Pass for InsertContiguous {
    fn name(&self) -> &'static str {
        "insert-contiguous"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        let strides = self.strides(graph);
        // In the traced form, a write may come between two uses.
        let (may_share, mut copies) = (!graph.has_writes(), HashMap::new());
        rewrite_all(graph, |b, inst, operands| {
            let mut operands = operands.to_vec();
            for (position, _) in misfits(graph, inst, &strides) {
                let x = operands[position];
                let earlier = copies.get(&x).copied().filter(|_| may_share);
                operands[position] = earlier.map_or_else(|| b.push(Op::Copy, &[x]), Ok)?;
                copies.insert(x, operands[position]);
            }
            b.push_all(inst.op.clone(), &operands)
        })
    }

    fn explain(&self, graph: &Graph) -> Vec<String> {
        let (strides, uses, roots) = (self.strides(graph), graph.use_counts(), roots(graph));
        let mut lines = Vec::new();
        for inst in graph.insts() {
            for (position, need) in misfits(graph, inst, &strides) {
                let (x, name) =
                    (inst.operands[position], inst.op.as_call().map(|c| &c.callee.name));
                let (name, ty) = (name.expect("only a call has needs"), graph.ty(x));
                let found = match &strides[x.index()] {
                    Some(strides) => format!("has the strides {:?}", &strides[..]),
                    None => "has no strides".into(),
                };
                let root = roots[x.index()];
                let producer = graph.def(root).filter(|def| def.op.is_elementwise());
                let relief = match producer.filter(|_| uses[root.index()] == 1) {
                    Some(producer) => format!("; {} writes the copy itself", producer.label()),
                    None => String::new(),
                };
                lines.push(format!(
                    "copied operand {position} of {name}: it must be {need}, and {ty} {found}{relief}"
                ));
            }
        }
        lines
    }
}

impl InsertContiguous {
    /// The strides of each value, if it has any. Only an opaque call makes them worth finding.
    fn strides(&self, graph: &Graph) -> Vec<Option<Strides>> {
        if !graph.insts().iter().any(|inst| inst.op.as_call().is_some()) {
            return Vec::new();
        }
        let row_major = |value: Value| Some(strides::row_major(&graph.ty(value).shape));
        let mut all: Vec<_> = graph.values().map(row_major).collect();
        for (position, param) in graph.params().iter().enumerate() {
            if let Some(given) = self.params.get(&position) {
                all[param.index()] =
                    Some(given.clone()).filter(|s| s.len() == graph.ty(*param).rank());
            }
        }
        for inst in graph.insts().iter().filter(|inst| inst.op.is_view()) {
            let (x, shape) = (inst.operands[0], &graph.ty(inst.operands[0]).shape);
            let of_view = |own: &Strides| strides::of_view(&inst.op, shape, own, &Size::eq);
            all[inst.result().index()] = all[x.index()].as_ref().and_then(of_view);
        }
        all
    }
}

/// The positions of the operands that `inst` cannot take as they lie, and what it needs of them.
fn misfits(graph: &Graph, inst: &Inst, strides: &[Option<Strides>]) -> Vec<(usize, Need)> {
    let Some(CallKind::Opaque { needs, .. }) = inst.op.as_call().map(|call| &call.kind) else {
        return Vec::new();
    };
    let fits = |x: Value, need| {
        strides[x.index()].as_ref().is_some_and(|strides| {
            need == Need::Strided || strides::is_row_major(&graph.ty(x).shape, strides, &Size::eq)
        })
    };
    needs.iter().copied().enumerate().filter(|&(at, need)| !fits(inst.operands[at], need)).collect()
}

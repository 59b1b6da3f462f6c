//! Changes that reach into the bodies of calls.

use cranegrad_ir::passes::{self, Functional, InsertClones, Pass, rewrite_all};
use cranegrad_ir::{
    Builder, CallKind, DType, Graph, Inst, Op, Origin, Scan, Size, Type, TypeError,
};

type Result<T = Graph> = std::result::Result<T, TypeError>;

pub(super) fn functional(graph: &Graph) -> Result<Functional> {
    passes::functionalise(&InsertClones.run(graph)?)
}

/// Every instruction, in the order of the text.
pub(super) fn all_insts(graph: &Graph) -> Vec<&Inst> {
    let mut all = Vec::new();
    for inst in graph.insts() {
        all.push(inst);
        all.extend(
            inst.op.as_call().and_then(|call| call.region()).into_iter().flat_map(all_insts),
        );
    }
    all
}

/// `origin` is asked in the order of the text.
pub(super) fn with_origins(
    graph: &Graph,
    origin: &mut dyn FnMut(&Inst) -> Option<Origin>,
) -> Result {
    rewrite_all(graph, |b, inst, operands| {
        b.set_origin(origin(inst));
        let Some(mut call) = inst.op.as_call().cloned() else {
            return b.push_all(inst.op.clone(), operands);
        };
        if let CallKind::Traced { body, .. } | CallKind::Scan(Scan { body, .. }) = &mut call.kind {
            *body = with_origins(body, origin)?;
        }
        b.push_all(Op::Call(call.into()), operands)
    })
}

/// `graph`, whose only calls are scans, with `f64` for each float and symbol `n` at `sizes[n]`.
pub(super) fn in_f64_at(graph: &Graph, sizes: &[i64]) -> Result {
    let size = |size: &Size| size.substitute(|symbol| Size::from(sizes[symbol.0 as usize]));
    let wide = |dtype: DType| if dtype.is_float() { DType::F64 } else { dtype };
    let ty = |ty: &Type| Type::new(wide(ty.dtype), ty.shape.iter().map(size));
    let mut b = Builder::new();
    let params: Vec<_> = graph.params().iter().map(|&param| b.param(ty(graph.ty(param)))).collect();
    let results = graph.replay(params, |inst, operands| {
        b.set_origin(inst.origin.clone());
        let op = match (&inst.op, inst.op.as_scan()) {
            (&Op::Convert(to), _) => return Ok([b.convert(operands[0], wide(to))?].into()),
            (Op::Const(value, own), _) => Op::Const(*value, ty(own)),
            (_, Some(scan)) => {
                let (body, length) = (in_f64_at(&scan.body, sizes)?, size(&scan.length));
                Scan { body, length, ..*scan }.into_op()
            }
            (op, None) => op.map_sizes(&mut |own| size(own)),
        };
        b.push_all(op, operands)
    })?;
    Ok(b.finish(results))
}

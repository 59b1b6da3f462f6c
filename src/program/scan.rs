//! Scans. Most become loops of their plan. In the rest, the body is a program of its own, which an opaque
//! call runs for each position.

use std::sync::Arc;

use cranegrad_ir::passes::rewrite_all;
use cranegrad_ir::{
    Builder, Call, CallKind, Callee, Graph, Guard, Need, Op, Scan, Size, Symbol, Type, TypeError,
    Value,
};

use super::pipeline::Pipeline;
use super::{Options, Program};
use crate::error::{IrResult, Result};
use crate::runtime::foreign::Foreign;
use crate::runtime::memory::{Array, Layout, static_dims};

/// `graph`, with each scan ready to be lowered, and the programs of those that have become opaque calls.
pub(super) fn prepare_all(graph: Graph, options: Options) -> Result<(Graph, Vec<Arc<Program>>)> {
    let (mut ops, mut programs) = (Vec::new(), Vec::new());
    for inst in graph.insts() {
        let Some(scan) = inst.op.as_scan() else { continue };
        if options.target().has_loops && !needs_arrays(&scan.body) && !shows_values(&scan.body) {
            let body = Pipeline { options, report: None }.loop_body(&scan.body)?;
            ops.push(Scan { body, length: scan.length.clone(), ..*scan }.into_op());
            continue;
        }
        let layouts = vec![Layout::RowMajor; scan.body.params().len()];
        let (own, body) =
            (scan.clone(), Arc::new(Program::compile(&scan.body, &layouts, options)?));
        programs.push(body.clone());
        let results = inst.results.iter().map(|&result| graph.ty(result).clone()).collect();
        ops.push(call_of(scan, results, move |operands, sizes, types| {
            run(&own, &body, operands, sizes, types)
        }));
    }
    if ops.is_empty() {
        return Ok((graph, programs));
    }
    let mut ops = ops.into_iter();
    let rewritten = rewrite_all(&graph, |b, inst, operands| {
        let prepared = inst.op.as_scan().and_then(|_| ops.next());
        b.push_all(prepared.unwrap_or_else(|| inst.op.clone()), operands)
    });
    Ok((rewritten.lift()?, programs))
}

/// An opaque op takes and gives arrays that it may keep, and a size from data needs a new arena.
fn needs_arrays(body: &Graph) -> bool {
    body.has_definitions() || body.has_call(&|call| matches!(call.kind, CallKind::Opaque { .. }))
}

/// Whether a check names the number at fault. Only a program's preconditions can do that, and no kernel.
fn shows_values(body: &Graph) -> bool {
    body.insts().iter().any(|inst| match inst.op.as_call().and_then(Call::region) {
        Some(inner) => shows_values(inner),
        None => matches!((&inst.op, &inst.operands[..]), (Op::Check(_), [_, _])),
    })
}

/// All of a scan but its body and its length.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Form {
    carries: usize,
    xs: usize,
    is_reversed: bool,
    guard: Option<Guard>,
}

impl Form {
    pub fn of(&Scan { carries, xs, is_reversed, guard, .. }: &Scan) -> Form {
        Form { carries, xs, is_reversed, guard }
    }

    /// The graph that is only such a scan of `body`.
    pub fn around(self, body: Graph, length: Symbol) -> Result<Graph, TypeError> {
        let (Form { carries, xs, is_reversed, guard }, length) = (self, Size::var(length));
        let mut b = Builder::new();
        let param = |(position, &own): (usize, &Value)| {
            let ty = body.ty(own);
            let rows = (carries..carries + xs).contains(&position).then_some(&length);
            b.param(Type::new(ty.dtype, rows.into_iter().chain(&ty.shape)))
        };
        let params: Vec<_> = body.params().iter().enumerate().map(param).collect();
        let scan = Scan { body, length, carries, xs, is_reversed, guard };
        let results = b.push_all(scan.into_op(), &params)?;
        Ok(b.finish(results))
    }
}

/// The opaque call that has `run` do the work of `scan`. Its sizes are the body's symbols, and then the length.
pub(crate) fn call_of(
    scan: &Scan,
    results: Vec<Type>,
    run: impl Fn(&[Array], &[i64], &[Type]) -> Result<Vec<Array>> + Send + Sync + 'static,
) -> Op {
    // A symbol that the body only defines has no value here.
    let given = scan.body.free_symbols();
    let symbols = (0..scan.body.symbol_count() as u32).map(Symbol);
    let symbols =
        symbols.map(|symbol| if given.contains(&symbol) { Size::var(symbol) } else { 0.into() });
    let handler = Arc::new(Foreign::new("scan".into(), run).accepting_cuda());
    let sizes = symbols.chain([scan.length.clone()]).collect();
    let callee = Callee { name: "scan".into(), sizes, handler: Some(handler), ..Callee::default() };
    let needs = vec![Need::Contiguous; scan.body.params().len()];
    // A pure call would be dropped if nothing used its results.
    let is_pure = !scan.body.has_effects() && !scan.body.has_checks();
    let kind = CallKind::Opaque { results, needs, is_pure };
    Op::Call(Arc::new(Call { callee, kind }))
}

fn run(
    scan: &Scan,
    body: &Program,
    operands: &[Array],
    sizes: &[i64],
    types: &[Type],
) -> Result<Vec<Array>> {
    let ([first, xs, shared], length) = (scan.parts(operands), sizes[sizes.len() - 1] as usize);
    let zeros = |ty: &Type| Array::zeros(body.processor.gpu(), ty.dtype, &static_dims(ty)?);
    let outputs = types[first.len()..].iter().map(zeros);
    let (mut outputs, mut carries) = (outputs.collect::<Result<Vec<_>>>()?, first.to_vec());
    for step in 0..length {
        let position = if scan.is_reversed { length - 1 - step } else { step };
        carries.extend(xs.iter().map(|x| x.row(position)).chain(shared.iter().cloned()));
        if let Some(at) = scan.guard_position()
            && carries[at].collect(|bits| bits == 0)?[0]
        {
            carries.truncate(first.len());
            if scan.guard == Some(Guard::Carry) {
                break;
            }
            continue;
        }
        carries = body.run(&mut carries, sizes)?;
        for (output, row) in outputs.iter_mut().zip(carries.drain(first.len()..)) {
            output.set_row(position, &row)?;
        }
    }
    Ok([carries, outputs].concat())
}

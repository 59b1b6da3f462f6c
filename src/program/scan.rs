//! Scans: the body is a program of its own, which an opaque call runs for each position.

use std::sync::Arc;

use cranegrad_ir::passes::rewrite_all;
use cranegrad_ir::{Call, CallKind, Callee, Graph, Guard, Need, Op, Scan, Size, Symbol, Type};

use super::{Engine, Options, Program};
use crate::backend::cpu::Progress;
use crate::error::{IrResult, Result};
use crate::runtime::cache::Cache;
use crate::runtime::foreign::Foreign;
use crate::runtime::memory::{Array, Layout, static_dims};

/// So that a body is compiled once, whatever the length.
static BODIES: Cache<(Graph, Options, Arc<Program>)> = Cache::new(64);

/// `graph`, with each scan compiled into an opaque call, and the programs of their bodies.
pub(super) fn compile_all(graph: Graph, options: Options) -> Result<(Graph, Vec<Arc<Program>>)> {
    let (mut calls, mut bodies) = (Vec::new(), Vec::new());
    for inst in graph.insts() {
        let Some(scan) = inst.op.as_scan() else { continue };
        let results = inst.results.iter().map(|&result| graph.ty(result).clone()).collect();
        let body = body_program(&scan.body, options)?;
        calls.push(call(scan, body.clone(), results));
        bodies.push(body);
    }
    if calls.is_empty() {
        return Ok((graph, bodies));
    }
    let mut calls = calls.into_iter();
    let rewritten = rewrite_all(&graph, |b, inst, operands| {
        let call = inst.op.as_scan().and_then(|_| calls.next());
        b.push_all(call.unwrap_or_else(|| inst.op.clone()), operands)
    });
    Ok((rewritten.lift()?, bodies))
}

/// The opaque call that runs `scan`, whose results have these types.
pub(crate) fn compile(scan: &Scan, results: Vec<Type>, options: Options) -> Result<Op> {
    Ok(call(scan, body_program(&scan.body, options)?, results))
}

fn call(scan: &Scan, program: Arc<Program>, results: Vec<Type>) -> Op {
    let own = scan.clone();
    call_of(scan, results, move |operands, sizes, types| {
        run(&own, &program, operands, sizes, types)
    })
}

/// The opaque call that has `run` do the work of `scan`.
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

fn body_program(body: &Graph, options: Options) -> Result<Arc<Program>> {
    let compile = || {
        Program::compile(body, &vec![Layout::RowMajor; body.params().len()], options).map(Arc::new)
    };
    // Equal graphs may call different code.
    if body.has_call(&|call| matches!(call.kind, CallKind::Opaque { .. })) {
        return compile();
    }
    let make = || Ok((body.clone(), options, compile()?));
    Ok(BODIES.find_or_insert(|entry| entry.1 == options && entry.0 == *body, make)?.2.clone())
}

/// `sizes` are the values of the body's symbols, and then the length.
pub(crate) fn run(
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
    let mut is_first = true;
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
        // Only now is it sure that the body's sizes must be legal.
        if let (true, Engine::Cpu(executable)) = (std::mem::take(&mut is_first), &body.engine) {
            let (steps, outputs) = (step + 1..length, &mut outputs[..]);
            let progress =
                Progress { scan, carries: &mut carries, sequences: xs, shared, outputs, steps };
            if executable.can_repeat(&progress) {
                executable.repeat(progress, sizes)?;
                break;
            }
        }
    }
    Ok([carries, outputs].concat())
}

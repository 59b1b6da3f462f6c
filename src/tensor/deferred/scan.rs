//! Scans outside any trace. A body is cached as other deferred work is, so its numbers, and the sizes that
//! are seen to change, are inputs.

use std::sync::Arc;

use cranegrad_ir::passes::{InlineComposites, Pass};
use cranegrad_ir::{CallKind, Graph, Op, Scan, Symbol, Type};

use super::OPTIONS;
use super::graph_key::{self, KeyBuilder};
use crate::error::{IrResult, Result};
use crate::program::Program;
use crate::program::scan::{Form, call_of};
use crate::runtime::cache::Cache;
use crate::runtime::device::Device;
use crate::runtime::memory::{Array, Layout};

/// The scans whose bodies are no deferred work. Each is compiled once, whatever its length.
static NESTED: Cache<(Graph, Device, Arc<Program>)> = Cache::new(64);

/// The opaque call that runs `scan` on `device`, whose results have these types.
pub(super) fn as_call(scan: &Scan, results: Vec<Type>, device: Device) -> Result<Op> {
    let inline = InlineComposites { keeps: &|composite, _, _| composite.result_count() == 1 };
    let body = inline.run(&scan.body).lift()?;
    let length = scan.length.constant();
    // Deferred work has only primitives, and composites with one result.
    if body.has_definitions() || body.has_call(&|call| !matches!(call.kind, CallKind::Composite(_)))
    {
        let program = program_of(scan, device)?;
        let run = move |operands: &[Array], sizes: &[i64], _: &[Type]| {
            program.run(&mut operands.to_vec(), sizes)
        };
        return Ok(call_of(scan, results, run));
    }
    let own = scan.clone();
    Ok(call_of(scan, results, move |operands, _, _| {
        let [carries, xs, shared] = own.parts(operands);
        let first_row = |x: &Array| match length {
            0 => Array::zeros(x.gpu(), x.dtype(), &x.dims()[1..]),
            _ => Ok(x.row(0)),
        };
        let rows = xs.iter().map(first_row).collect::<Result<Vec<_>>>()?;
        let key = key_of(&body, [carries, &rows, shared].concat())?.scanned(Form::of(&own));
        let wanted: Vec<_> = body.results().iter().map(|result| result.index()).collect();
        let program = graph_key::program(key, &wanted, device, || true)?;
        let (entry, mut sizes, mut inputs) = program.expect("it is worth compiling");
        // The body's constants follow its parameters, as further shared operands.
        inputs[..operands.len()].clone_from_slice(operands);
        sizes.push(length);
        entry.program.run(&mut inputs, &sizes)
    }))
}

fn program_of(scan: &Scan, device: Device) -> Result<Arc<Program>> {
    let length = Symbol(scan.body.symbol_count() as u32);
    let graph = Form::of(scan).around(scan.body.clone(), length).lift()?;
    let layouts = vec![Layout::RowMajor; graph.params().len()];
    let compile = || Program::compile(&graph, &layouts, OPTIONS.on(device)?).map(Arc::new);
    // Equal graphs may call different code.
    if graph.has_call(&|call| matches!(call.kind, CallKind::Opaque { .. })) {
        return compile();
    }
    let make = || Ok((graph.clone(), device, compile()?));
    Ok(NESTED.find_or_insert(|entry| entry.1 == device && entry.0 == graph, make)?.2.clone())
}

/// The key of `body`. Each node has the number of the value that it gives.
fn key_of(body: &Graph, arguments: Vec<Array>) -> Result<KeyBuilder> {
    let mut key = KeyBuilder::default();
    arguments.into_iter().for_each(|argument| key.input(argument));
    for inst in body.insts() {
        let operands = inst.operands.iter().map(|operand| operand.index());
        key.step(&inst.op, &inst.origin, operands, body.ty(inst.result()))?;
    }
    Ok(key)
}

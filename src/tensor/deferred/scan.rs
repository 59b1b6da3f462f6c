//! Scans outside any trace. A body is cached as other deferred work is, so its numbers, and the sizes that
//! are seen to change, are inputs.

use cranegrad_ir::passes::{InlineComposites, Pass};
use cranegrad_ir::{CallKind, Graph, Op, Scan, Type};

use super::OPTIONS;
use super::graph_key::{self, KeyBuilder};
use crate::error::{IrResult, Result};
use crate::program::scan::{call_of, compile, run};
use crate::runtime::device::Device;
use crate::runtime::memory::Array;

/// The opaque call that runs `scan` on `device`, whose results have these types.
pub(super) fn as_call(scan: &Scan, results: Vec<Type>, device: Device) -> Result<Op> {
    let inline = InlineComposites { keeps: &|composite, _, _| composite.result_count() == 1 };
    let body = inline.run(&scan.body).lift()?;
    let length = scan.length.constant();
    // Deferred work has only primitives, and composites with one result.
    if body.has_definitions() || body.has_call(&|call| !matches!(call.kind, CallKind::Composite(_)))
    {
        return compile(scan, results, OPTIONS.on(device)?);
    }
    let own = scan.clone();
    Ok(call_of(scan, results, move |operands, _, types| {
        let [carries, xs, shared] = own.parts(operands);
        let first_row = |x: &Array| match length {
            0 => Array::zeros(x.gpu(), x.dtype(), &x.dims()[1..]),
            _ => Ok(x.row(0)),
        };
        let rows = xs.iter().map(first_row).collect::<Result<Vec<_>>>()?;
        let key = key_of(&body, [carries, &rows, shared].concat())?;
        let wanted: Vec<_> = body.results().iter().map(|result| result.index()).collect();
        let program = graph_key::program(key, &wanted, device, || true)?;
        let (entry, mut sizes, mut inputs) = program.expect("it is worth compiling");
        // The body's constants follow its parameters, as further shared operands.
        inputs[..operands.len()].clone_from_slice(operands);
        sizes.push(length);
        run(&own, &entry.program, &inputs, &sizes, types)
    }))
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

//! From the loop IR to Cranelift IR.
//!
//! Indices are scalars. Elements are always vectors of four lanes: see `vector`. `vector_loop` unrolls
//! an innermost loop and gives it a tail, and `memory` moves elements in and out. Where the processor
//! has wider vectors, `wide` calls an assembled routine in place of most innermost loops.

mod call;
mod index;
mod integer;
mod memory;
mod vector;
mod vector_loop;
mod wide;

use std::collections::HashMap;
use std::mem::offset_of;

use cranegrad_ir::poly::Atom;
use cranelift::codegen::ir::{BlockArg, FuncRef, Function, StackSlot};
use cranelift::codegen::isa::CallConv;
use cranelift::prelude::types::I64;
use cranelift::prelude::{AbiParam, Block, FunctionBuilder, FunctionBuilderContext, InstBuilder};
use cranelift::prelude::{IntCC, MemFlagsData, Signature, Value};

use super::code::IndexFault;
use super::machine::Machine;
use super::stream::StreamPolicy;
use crate::error::Result;
use crate::lower::loops::{Index, Kernel, Loop, Stmt, Var};
use crate::lower::thresholds::Thresholds;
use vector::Pack;

/// What a kernel's function needs before it can run.
pub(super) struct Emitted {
    pub scratch_bytes: Index,
    /// The code of each wide routine that the function calls. None has a name yet.
    pub routines: Vec<(FuncRef, Vec<u8>)>,
}

/// Writes `kernel` into the empty `function`, which then is a `code::KernelFn`.
pub(super) fn kernel(
    kernel: &Kernel,
    machine: &Machine,
    thresholds: &Thresholds,
    function: &mut Function,
    context: &mut FunctionBuilderContext,
) -> Result<Emitted> {
    let config = machine.isa.frontend_config();
    function.signature = signature(6, config.default_call_conv);
    let mut b = FunctionBuilder::new(function, context);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let [buffers, symbols, scratch, task, streams, fault] =
        b.block_params(entry).try_into().expect("six");

    let (scratch_offsets, scratch_bytes) = memory::scratch_layout(kernel);
    let mut emitter = Emitter {
        b,
        kernel,
        buffers,
        symbols,
        scratch,
        scratch_offsets,
        atoms: vec![(Atom::Var(Var::Task), task)],
        regs: Vec::new(),
        is_uniform: true,
        outcome: Ok(()),
        fault_block: None,
        wide_masks: HashMap::new(),
        machine,
        streaming: StreamPolicy::new(kernel, machine.width, thresholds),
        streams,
        frame: None,
        routines: Vec::new(),
    };
    emitter.block(&kernel.body);

    let Emitter { mut b, fault_block, routines, outcome, .. } = emitter;
    b.ins().return_(&[]);
    if let Some(block) = fault_block {
        b.switch_to_block(block);
        let fields = [
            offset_of!(IndexFault, site),
            offset_of!(IndexFault, index),
            offset_of!(IndexFault, bound),
        ];
        for (offset, value) in fields.into_iter().zip(b.block_params(block).to_vec()) {
            b.ins().store(MemFlagsData::trusted(), value, fault, offset as i32);
        }
        b.ins().return_(&[]);
    }
    b.seal_all_blocks();
    b.finalize(config);
    outcome.map(|()| Emitted { scratch_bytes, routines })
}

/// A C function of `words` pointers or integers, with no result.
fn signature(words: usize, convention: CallConv) -> Signature {
    Signature { params: vec![AbiParam::new(I64); words], ..Signature::new(convention) }
}

struct Emitter<'a> {
    b: FunctionBuilder<'a>,
    kernel: &'a Kernel,
    buffers: Value,
    symbols: Value,
    scratch: Value,
    /// In bytes, for each scratch memory.
    scratch_offsets: Vec<Index>,
    /// The loop variables in scope, and the other atoms that are already computed there.
    atoms: Vec<(Atom<Var>, Value)>,
    /// The registers of the current vector loop.
    regs: Vec<Option<Pack>>,
    /// Whether the code being emitted does one iteration, with the same element in every lane.
    is_uniform: bool,
    /// An error here means that the code must not run.
    outcome: Result<()>,
    fault_block: Option<Block>,
    /// For the result of each comparison of 64-bit lanes, its two halves before they were narrowed.
    wide_masks: HashMap<Value, [Value; 2]>,
    machine: &'a Machine,
    /// The fields from here on are for wide routines.
    streaming: StreamPolicy,
    streams: Value,
    frame: Option<StackSlot>,
    routines: Vec<(FuncRef, Vec<u8>)>,
}

impl Emitter<'_> {
    fn block(&mut self, stmts: &[Stmt]) {
        for stmt in stmts {
            self.scoped(|this| match stmt {
                Stmt::Loop(outer) => this.outer_loop(outer),
                Stmt::VectorLoop(vector_loop) => this.vector_loop(vector_loop),
            });
        }
    }

    fn outer_loop(&mut self, outer: &Loop<Stmt>) {
        let start = self.index(&outer.start);
        let body = |this: &mut Self, position| {
            this.bind(outer.var, position);
            this.block(&outer.body);
        };
        if &outer.end - &outer.start == 1 {
            return body(self, start);
        }
        let end = self.index(&outer.end);
        self.repeat(start, end, 1, &[], |this, position, _| {
            body(this, position);
            Vec::new()
        });
    }

    /// Runs `body` at `start`, `start + step` and so on, while a whole step fits before `end`. `body`
    /// maps the carried values to their next ones. Gives the position reached, and the last values.
    fn repeat(
        &mut self,
        start: Value,
        end: Value,
        step: i64,
        carried: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> (Value, Vec<Value>) {
        let [again, exit] = [(); 2].map(|()| self.block_taking(&[&[start], carried].concat()));
        let last_start = self.b.ins().iadd_imm_s(end, -step);
        let branch = |this: &mut Self, position: Value, carried: &[Value]| {
            let args: Vec<_> =
                [&[position], carried].concat().into_iter().map(BlockArg::Value).collect();
            let fits = this.b.ins().icmp(IntCC::SignedLessThanOrEqual, position, last_start);
            this.b.ins().brif(fits, again, &args, exit, &args);
        };
        branch(self, start, carried);

        self.b.switch_to_block(again);
        let params = self.b.block_params(again).to_vec();
        let carried = self.scoped(|this| body(this, params[0], &params[1..]));
        let next = self.b.ins().iadd_imm_s(params[0], step);
        branch(self, next, &carried);

        self.b.switch_to_block(exit);
        let params = self.b.block_params(exit);
        (params[0], params[1..].to_vec())
    }

    /// A new block with a parameter like each of `values`.
    fn block_taking(&mut self, values: &[Value]) -> Block {
        let block = self.b.create_block();
        for &value in values {
            self.b.append_block_param(block, self.b.func.dfg.value_type(value));
        }
        block
    }

    /// Stops the task, reporting `site`, unless `index` is in `0..bound`.
    fn check(&mut self, index: Value, bound: Value, site: usize) {
        let report = [self.b.ins().iconst(I64, site as i64), index, bound];
        let fault = self.fault_block.unwrap_or_else(|| self.block_taking(&report));
        self.fault_block = Some(fault);
        self.b.set_cold_block(fault);
        let next = self.b.create_block();
        let in_range = self.b.ins().icmp(IntCC::UnsignedLessThan, index, bound);
        self.b.ins().brif(in_range, next, &[], fault, &report.map(BlockArg::Value));
        self.b.switch_to_block(next);
    }
}

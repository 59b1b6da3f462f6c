//! Calling the wide routine of a vector loop.

use cranelift::codegen::ir::{ExtFuncData, ExternalName};
use cranelift::codegen::isa::CallConv;
use cranelift::prelude::types::I64;
use cranelift::prelude::{InstBuilder, IntCC, MemFlagsData, StackSlotData, StackSlotKind, Value};

use super::vector::vector_type;
use super::{Emitter, signature};
use crate::backend::cpu::wide::{CACHE_LINE, Request, Routine, Width, Word};
use crate::lower::loops::{Class, IndexExt, VectorLoop};

impl Emitter<'_> {
    /// Runs the iterations of `vector_loop` from `start` up to `end`, of which there are some.
    pub(super) fn wide_vector_loop(
        &mut self,
        vector_loop: &VectorLoop,
        width: Width,
        [start, end]: [Value; 2],
    ) {
        let varying = vector_loop.varying();
        for (reg, def) in vector_loop.defs().filter(|(reg, _)| !varying.reg(*reg)) {
            self.regs[reg.index()] = Some(self.define(def, None));
        }
        let request = Request { kernel: self.kernel, vector_loop, streamed: &[] };
        let [cached, done] = [(); 2].map(|()| self.b.create_block());
        if let Some((streamed, min_count)) = self.streaming.streamed(self.kernel, vector_loop) {
            let count = self.b.ins().isub(end, start);
            let is_long =
                self.b.ins().icmp_imm_s(IntCC::SignedGreaterThanOrEqual, count, min_count);
            let streams = self.b.ins().icmp_imm_s(IntCC::NotEqual, self.streams, 0);
            let streams = self.b.ins().band(is_long, streams);
            let streaming = self.b.create_block();
            self.b.ins().brif(streams, streaming, &[], cached, &[]);
            self.b.switch_to_block(streaming);
            self.scoped(|this| {
                let offset =
                    this.index(&streamed[0].offset.replace(vector_loop.var, &vector_loop.start));
                let routine = width.assemble(&Request { streamed: &streamed, ..request });
                let before = this.b.ins().band_imm_s(offset, routine.alignment as i64 - 1);
                let origin = this.b.ins().isub(start, before);
                this.call_routine(vector_loop, routine, width, [origin, start, end]);
            });
            self.b.ins().jump(done, &[]);
        } else {
            self.b.ins().jump(cached, &[]);
        }
        self.b.switch_to_block(cached);
        self.scoped(|this| {
            this.call_routine(vector_loop, width.assemble(&request), width, [start, start, end])
        });
        self.b.ins().jump(done, &[]);
        self.b.switch_to_block(done);
    }

    /// The routine's position 0 stands for the iteration `origin`.
    fn call_routine(
        &mut self,
        vector_loop: &VectorLoop,
        routine: Routine,
        width: Width,
        [origin, start, end]: [Value; 3],
    ) {
        let frame = self.frame(routine.frame_bytes);
        self.bind(vector_loop.var, origin);
        let [first, count] = [start, end].map(|bound| self.b.ins().isub(bound, origin));
        let (lanes, alignment) = (width.lanes() as i64, routine.alignment as i64);
        for (number, word) in (0..).zip(&routine.frame) {
            let value = match word {
                Word::Count => count,
                Word::Begin => self.b.ins().band_imm_s(first, -lanes),
                Word::Skipped => self.b.ins().band_imm_s(first, lanes - 1),
                Word::FirstLine => {
                    let within = self.b.ins().iadd_imm_s(first, alignment - 1);
                    self.b.ins().band_imm_s(within, -alignment)
                }
                Word::LastLine => self.b.ins().band_imm_s(count, -alignment),
                Word::Left => self.b.ins().band_imm_s(count, lanes - 1),
                Word::Pointer(access) => self.pointer_to(access),
                Word::First(index) => self.index(index),
                Word::Invariant(reg) => self.lane(self.reg(*reg), 0),
                Word::Total(_) => continue,
            };
            self.b.ins().store(MemFlagsData::trusted(), value, frame, 8 * number);
        }

        let signature = self.b.import_signature(signature(1, CallConv::SystemV));
        // Whoever defines the routine gives it its name.
        let name = ExternalName::default();
        let callee = ExtFuncData { name, signature, colocated: false, patchable: false };
        let callee = self.b.import_function(callee);
        self.b.ins().call(callee, &[frame]);
        self.routines.push((callee, routine.code));

        for (number, word) in (0..).zip(&routine.frame) {
            let Word::Total(store) = word else { continue };
            let class = Class::of(self.kernel.dtype(store.access.memory));
            let ty = vector_type(class).lane_type();
            let total = self.by_lanes(class, |this, _| {
                this.b.ins().load(ty, MemFlagsData::trusted(), frame, 8 * number)
            });
            let location = self.location_of(&store.access);
            self.combine(location, store.combine, total);
        }
    }

    /// At least `bytes` of the stack, from the start of a cache line. All routines share this frame.
    fn frame(&mut self, bytes: usize) -> Value {
        let empty = StackSlotData::new(StackSlotKind::ExplicitSlot, 0, 4);
        let slot = *self.frame.get_or_insert_with(|| self.b.create_sized_stack_slot(empty));
        let size = &mut self.b.func.sized_stack_slots[slot].size;
        *size = (*size).max(bytes as u32 + CACHE_LINE as u32);
        let inside = self.b.ins().stack_addr(I64, slot, CACHE_LINE as i32 - 1);
        self.b.ins().band_imm_s(inside, -(CACHE_LINE as i64))
    }
}

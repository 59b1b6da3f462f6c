//! The calls of maths functions that tiling leaves: those on one element, and those alone in a loop.

use cranegrad_ir::{CompareOp, DType, FloatFormat, Scalar, UnaryOp};
use cranelift::prelude::types::I64;
use cranelift::prelude::{InstBuilder, StackSlotData, StackSlotKind, Value};

use super::memory::Location;
use super::vector::Pack;
use super::{Emitter, signature};
use crate::backend::cpu::maths::{SharedFunction, needs_library, trig_limit};
use crate::lower::loops::{Access, Action, Body, Class, Def, Expr, IndexExt, Reg, VectorLoop};
use crate::lower::math::{self, MathFunction};

impl Emitter<'_> {
    /// Computes `function` of one element.
    pub(super) fn call(&mut self, function: MathFunction, args: [Pack; 2]) -> Pack {
        let class = args[0].class;
        if !needs_library(function, class) {
            return self.formula(function, args);
        }
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 24, 3);
        let slot = self.b.create_sized_stack_slot(slot);
        let pointers = [0, 8, 16].map(|offset| self.b.ins().stack_addr(I64, slot, offset));
        let [out, x, y] = pointers.map(|pointer| Location::one(class.dtype(), pointer));
        let done = self.b.create_block();
        if matches!(function, MathFunction::Sin | MathFunction::Cos) {
            // A call for each element would take three times as long, so only large angles make one.
            let result = self.formula(function, args);
            self.store(out, result);
            let limit = Scalar::Float(trig_limit(class, self.machine)).to_bits(class.dtype());
            let limit = self.constant(class, limit);
            let magnitude = self.unary(UnaryOp::Abs, args[0]);
            let is_large = self.compare(CompareOp::Lt, limit, magnitude);
            let is_large = self.lane(is_large, 0);
            let large = self.b.create_block();
            self.b.ins().brif(is_large, large, &[], done, &[]);
            self.b.switch_to_block(large);
        }
        self.store(x, args[0]);
        self.store(y, args[1]);
        let one = self.b.ins().iconst(I64, 1);
        self.call_shared(function, class, pointers, one);
        self.b.ins().jump(done, &[]);
        self.b.switch_to_block(done);
        self.load(out)
    }

    fn formula(&mut self, function: MathFunction, args: [Pack; 2]) -> Pack {
        let formula = math::formula(function, args[0].class, self.machine.isa.has_native_fma());
        self.inline(&formula.expect("it has a formula"), &args)
    }

    /// Converts `x` to or from the narrow float `dtype`, for which Cranelift has no instruction.
    pub(super) fn convert_narrow(
        &mut self,
        conversion: fn(&mut Body, Reg, FloatFormat) -> Reg,
        dtype: DType,
        x: Pack,
    ) -> Pack {
        let mut body = Body::default();
        let argument = body.push(x.class, Expr::Index(0.into()));
        conversion(&mut body, argument, dtype.narrow_format().expect("it is a narrow float"));
        self.inline(&body, &[x])
    }

    /// The last register of `body`, whose first are `args`.
    fn inline(&mut self, body: &Body, args: &[Pack]) -> Pack {
        let outer = std::mem::replace(&mut self.regs, args.iter().copied().map(Some).collect());
        for def in body.defs().skip(args.len()) {
            let value = self.define(def, None);
            self.regs.push(Some(value));
        }
        std::mem::replace(&mut self.regs, outer).pop().flatten().expect("the result comes last")
    }

    /// Emits a loop that fission made for a call. The loop starts at 0, loads consecutive arguments, and
    /// stores the results to a slot.
    pub(super) fn lone_call(&mut self, vector_loop: &VectorLoop, len: Value) {
        let [
            ..,
            Action::Let(_, Def { class, expr: Expr::Call(function, args) }),
            Action::Store(store),
        ] = &vector_loop.body[..]
        else {
            return; // Nothing reads the results.
        };
        let [x, y] = [args[0], args[args.len() - 1]].map(|arg| {
            match vector_loop.defs().find(|&(reg, _)| reg == arg) {
                Some((_, Def { expr: Expr::Load(access), .. })) => access,
                _ => unreachable!("each argument is loaded"),
            }
        });
        let pointers = [&store.access, x, y].map(|own| {
            let offset = own.offset.replace(vector_loop.var, &0.into());
            self.pointer_to(&Access { memory: own.memory, offset })
        });
        self.call_shared(*function, *class, pointers, len);
    }

    /// `pointers` are to `len` results, first arguments and second arguments.
    fn call_shared(
        &mut self,
        function: MathFunction,
        class: Class,
        [out, x, y]: [Value; 3],
        len: Value,
    ) {
        let shared = match SharedFunction::get(function, class, self.machine) {
            Ok(shared) => shared,
            Err(error) => {
                self.outcome = Err(error);
                return;
            }
        };
        let [apply, shared] = [shared.apply as usize, std::ptr::from_ref(shared) as usize]
            .map(|address| self.b.ins().iconst(I64, address as i64));
        let signature = self.b.import_signature(signature(5, self.b.func.signature.call_conv));
        self.b.ins().call_indirect(signature, apply, &[shared, out, x, y, len]);
    }
}

//! Innermost loops in AVX2 or AVX-512, which a kernel calls as routines.
//!
//! Cranelift's vectors end at 128 bits, and it has neither non-temporal stores nor prefetches. So a
//! vector loop over consecutive elements is assembled here. Cranelift compiles all around it: the outer
//! loops, indices and checks, what does not vary, and any vector loop that is not [taken](takes).
//!
//! `unroll` and `select` make vector code of the body, `allocate` gives it registers, `assemble` and
//! `encode` make it bytes, and `routine` puts the loops around it.

mod allocate;
mod assemble;
mod bytes;
mod encode;
mod inst;
mod opcodes;
mod routine;
mod select;
mod unroll;

use cranegrad_ir::{BinaryOp, ReduceOp};

use crate::lower::loops::{Access, Class, Def, Expr, Index, Kernel, Reg, Shift, Store, VectorLoop};

pub(super) use bytes::{BYTE_LANES, has_byte_lanes, is_of_bytes};

/// A shorter vector loop is over before a call would have paid.
const MIN_COUNT: i64 = 8;
pub(super) const CACHE_LINE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Width {
    Avx2,
    Avx512,
}

pub(super) struct Request<'a> {
    pub kernel: &'a Kernel,
    pub vector_loop: &'a VectorLoop,
    /// The stores that are non-temporal wherever they fill a cache line. If there are any,
    /// position 0 must start a line of each, and the count must be at least 128.
    pub streamed: &'a [Access],
}

/// A System V function of one argument: a frame of `frame_bytes` that starts on a cache line.
pub(super) struct Routine {
    pub code: Vec<u8>,
    /// What is in each of the frame's first 64-bit words.
    pub frame: Vec<Word>,
    pub frame_bytes: usize,
    /// The iterations that make whole vectors, and whole cache lines of each streamed store.
    pub alignment: usize,
}

/// A routine counts positions from 0. Unless it streams, that is the vector loop's first iteration.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Word {
    /// The position after the last iteration.
    Count,
    /// The position of the vector that has the first iteration.
    Begin,
    /// The lanes before the first iteration in that vector.
    Skipped,
    /// The first and the last multiple of the routine's alignment, from the first iteration to `Count`.
    FirstLine,
    LastLine,
    /// What `Count` leaves after whole vectors.
    Left,
    /// Where an access would be at position 0.
    Pointer(Access),
    /// What an index would be at position 0.
    First(Index),
    /// A register that does not vary.
    Invariant(Reg),
    /// Set by the routine: what is to be combined into the one element of a store.
    Total(Store),
}

impl Word {
    /// The positions of the words that every frame starts with.
    const COUNT: usize = 0;
    const SKIPPED: usize = 1;
    const LEFT: usize = 2;
}

impl Width {
    /// How many iterations a vector does.
    pub fn lanes(self) -> usize {
        self.bytes() / 4
    }

    fn bytes(self) -> usize {
        if self == Width::Avx2 { 32 } else { 64 }
    }

    fn registers(self) -> usize {
        if self == Width::Avx2 { 16 } else { 32 }
    }

    /// The vector loop must be [taken](takes), and make no call that varies.
    pub fn assemble(self, request: &Request) -> Routine {
        let Request { vector_loop, streamed, .. } = request;
        // A non-temporal store faults unless it is aligned, and only the first one's offset is looked at.
        debug_assert!(streamed.iter().all(|access| access.offset == streamed[0].offset));
        debug_assert!(takes(request.kernel, vector_loop), "the vector loop has no routine");
        let has_byte_lanes = has_byte_lanes(request.kernel, vector_loop);
        debug_assert!(!has_byte_lanes || streamed.is_empty());
        routine::assemble(request, if has_byte_lanes { Width::Avx2 } else { self })
    }
}

/// Whether `vector_loop` is worth a routine, and but for its calls can have one.
pub(super) fn takes(kernel: &Kernel, vector_loop: &VectorLoop) -> bool {
    let varying = vector_loop.varying();
    let mut classes = vec![Class::Bool; vector_loop.reg_count()];
    vector_loop.defs().for_each(|(reg, def)| classes[reg.index()] = def.class);
    let moves_by = |index: &Index, step: i64| varying.stride(index).is_some_and(|own| own == step);
    let has_instruction = |op, class| match op {
        BinaryOp::Quot | BinaryOp::Rem | BinaryOp::Shl | BinaryOp::Shr => false,
        _ => (op, class) != (BinaryOp::Mul, Class::I64),
    };
    let computes = |&Def { class, ref expr }: &Def| match *expr {
        Expr::Index(ref index) => moves_by(index, 1) || moves_by(index, -1),
        Expr::Load(ref access) => moves_by(&access.offset, 1),
        Expr::Checked { .. } | Expr::Running(_) => false,
        Expr::Binary(op, _) => has_instruction(op, class),
        Expr::Shift(shift, ..) => (shift, class) != (Shift::RightSigned, Class::I64),
        Expr::Convert(x) => class != Class::I64 || classes[x.index()] == Class::I32,
        _ => true,
    };
    let stores = |Store { access, combine, .. }: &Store| {
        let combines =
            |op: ReduceOp| has_instruction(op.combiner(), Class::of(kernel.dtype(access.memory)));
        let is_total = combine.is_some() && moves_by(&access.offset, 0);
        (is_total || moves_by(&access.offset, 1)) && combine.is_none_or(combines)
    };
    vector_loop.count().is_none_or(|count| count >= MIN_COUNT)
        && vector_loop.defs().all(|(reg, def)| !varying.reg(reg) || computes(def))
        && vector_loop.stores().all(stores)
}

#[cfg(test)]
#[path = "../../../../tests/x86/mod.rs"]
mod x86_tests;

//! Rows of an operand of attention in shared memory. Elements beyond the operand's edges are zero.

use cranegrad_ir::DType;

use crate::backend::cuda::ptx::Emitter;
use crate::backend::cuda::ptx::index::Unroll;
use crate::backend::cuda::ptx::memory::{Pointer, as_moved};
use crate::backend::cuda::ptx::writer::{Guard, RegKind, Value, emit};
use crate::lower::loops::{Index, Memory, Var};
use crate::lower::plan::Batched;

/// The number of a vector in the slab.
const VECTOR: Var = Var::Loop(3);
/// How many loads a thread starts before it waits for the first.
const LOADS_AT_ONCE: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Slab<'s> {
    pub operand: &'s Batched,
    /// The start of the operand's matrix, and that of the slab.
    pub from: Pointer,
    pub start: Pointer,
    pub rows: u32,
    pub pitch: u32,
    pub width: u32,
    /// How many consecutive elements a thread loads at once.
    pub vector: u32,
}

impl Slab<'_> {
    /// The width with its zeros, which suits tensor cores.
    pub fn columns(&self) -> u32 {
        self.width.next_multiple_of(16)
    }
}

impl Emitter {
    /// The first element of one `matrix` of `array`.
    pub(super) fn matrix_of(&mut self, array: &Batched, matrix: Value) -> Pointer {
        let offsets = [self.index(&array.offset), self.offset_along(&array.batch, matrix)];
        let buffer = self.pointers[&Memory::Buffer(array.buffer)];
        offsets.into_iter().fold(buffer, |pointer, offset| self.advance(pointer, offset))
    }

    /// Fills `slab` with the rows from `first` on. `strays` gets a bit that is set for any
    /// element of this thread's that is not finite.
    pub(super) fn fill(&mut self, slab: &Slab, first: Value, strays: Option<Value>) {
        let &Slab { operand, from, start, rows, pitch, width, vector } = slab;
        let (per_row, threads) = (slab.columns() / vector, self.group.lanes);
        let (count, len) = (rows * per_row, self.index(&operand.dims[0].0));
        let at_once = count.div_ceil(threads).min(LOADS_AT_ONCE);
        let range = [self.group.thread, count.into(), (at_once * threads).into()];
        self.repeat(range, Unroll::Never, |e, number| {
            let load = |turn: u32| {
                let number = e.w.int("add", number, turn * threads);
                let row = Index::var(VECTOR).floor_div(i64::from(per_row));
                let row = e.with_var(VECTOR, number, |e| e.index(&row));
                let column = e.w.scaled(row, -i64::from(per_row), number);
                let position = [e.w.int("add", first, row), e.w.int("mul.lo", column, vector)];
                let in_slab = Guard(Some(e.w.test("lt", number, count)));
                let (mut guard, mut from) = (in_slab, from);
                for (dim, end) in [len, width.into()].into_iter().enumerate() {
                    let is_within = e.w.test("lt", position[dim], end);
                    guard = guard.and(&mut e.w, is_within);
                    let offset = e.offset_along(&operand.dims[dim..=dim], position[dim]);
                    from = e.advance(from, offset);
                }
                let (from, count) = as_moved(from, vector, start.dtype);
                let offset = e.w.scaled(row, pitch.into(), position[1]);
                (e.advance(start, offset), e.load(from, count, guard), in_slab)
            };
            for (to, values, in_slab) in Vec::from_iter((0..at_once).map(load)) {
                if let Some(strays) = strays {
                    for &bits in &values {
                        let found = match start.dtype.bytes() {
                            2 => e.strays_of_pair(start.dtype, bits),
                            _ => e.stray(from.dtype, bits),
                        };
                        emit!(e.w, "or.b32 {strays}, {strays}, {found}");
                    }
                }
                e.store_moved(to, from.dtype, vector, values, in_slab);
            }
        });
    }

    /// An exponent of all ones carries into the sign's place if one is added to it.
    fn strays_of_pair(&mut self, dtype: DType, pair: Value) -> Value {
        let one: u32 = if dtype == DType::F16 { 0x400 } else { 0x80 };
        let [exponents, ones, signs] =
            [0x8000 - one, one, 0x8000].map(|half| Value::from(half * 0x1_0001));
        let exponents = self.w.op(RegKind::B32, "and.b32", &[pair, exponents]);
        let sums = self.w.op(RegKind::B32, "add.u32", &[exponents, ones]);
        self.w.op(RegKind::B32, "and.b32", &[sums, signs])
    }

    fn stray(&mut self, dtype: DType, bits: Value) -> Value {
        let element = self.decode(dtype, bits);
        let is_finite = self.is_finite(element);
        self.w.choose(RegKind::B32, is_finite, [0.into(), 1.into()])
    }
}

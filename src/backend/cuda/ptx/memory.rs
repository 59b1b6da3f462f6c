//! Loads, stores and atomics, of up to 16 bytes at a time.

use std::fmt::{self, Display, Formatter};

use cranegrad_ir::DType;
use smallvec::{SmallVec, smallvec};

use super::writer::{Guard, Kind, List, Value, emit};
use super::{Binding, Emitter, Parameter, Usage, VECTOR_BYTES};
use crate::lower::loops::{Class, Memory};

/// An instruction holds a displacement of 24 bits.
const MAX_DISPLACEMENT: i64 = 1 << 20;

/// Consecutive elements.
pub(super) type Run = SmallVec<[Value; 8]>;

/// An element, and so those after it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub space: Space,
    pub address: Address,
    pub dtype: DType,
}

/// A register, plus a number of bytes that fits in an instruction. It prints as an operand.
#[derive(Clone, Copy)]
pub(super) struct Address(Value, i32);

impl Place {
    pub fn new(space: Space, address: Value, dtype: DType) -> Place {
        Place { space, address: Address(address, 0), dtype }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Address(base, 0) => write!(f, "[{base}]"),
            Address(base, bytes) => write!(f, "[{base}+{bytes}]"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Space {
    Global,
    /// Global memory that nothing writes while the kernel runs.
    Unchanging,
    Shared,
    /// There is one element, and it is in this register.
    Register(Value),
}

impl Space {
    fn name(self) -> &'static str {
        match self {
            Space::Global => "global",
            Space::Unchanging => "global.nc",
            Space::Shared => "shared",
            Space::Register(_) => unreachable!("a register has no address"),
        }
    }
}

/// The type that moves one element, and extends it as its class wants.
fn element_type(dtype: DType) -> &'static str {
    match dtype {
        DType::I8 => "s8",
        DType::I16 => "s16",
        DType::F32 => "f32",
        DType::F64 => "f64",
        _ => ["u8", "u16", "u32", "u64"][dtype.bytes().ilog2() as usize],
    }
}

impl Emitter {
    /// Has `memory` stand for the buffer of `binding`.
    pub(super) fn bind_buffer(
        &mut self,
        memory: Memory,
        Binding { buffer, dtype, usage }: Binding,
    ) {
        let address = self.w.parameter(Parameter::Buffer(buffer));
        let space = match usage {
            Usage::Read => Space::Unchanging,
            Usage::Written | Usage::Aliased => Space::Global,
            Usage::Scalar => {
                let (kind, mut bits) =
                    (Kind::of(Class::of(dtype)), self.w.parameter(Parameter::Bits(buffer)));
                if kind.bits() == 32 {
                    bits = self.w.op(Kind::B32, "cvt.u32.u64", &[bits]);
                }
                let value = self.w.op(kind, format_args!("mov.b{}", kind.bits()), &[bits]);
                let is_stored = self.w.test("ne", address, 0);
                emit!(
                    self.w,
                    "@{is_stored} ld.global.nc.{} {value}, [{address}]",
                    element_type(dtype)
                );
                Space::Register(value)
            }
        };
        self.places.insert(memory, Place::new(space, address, dtype));
    }

    /// The element that is `offset` further on than `place`.
    pub(super) fn advance(&mut self, place: Place, offset: impl Into<Value>) -> Place {
        let (Address(base, bytes), size) = (place.address, place.dtype.bytes() as i64);
        let address = match offset.into() {
            Value::Int(near)
                if (0..MAX_DISPLACEMENT).contains(&near.saturating_add(bytes.into()))
                    && near >= 0 =>
            {
                Address(base, bytes + (near * size) as i32)
            }
            offset => Address(self.w.scaled(offset, size, base), bytes),
        };
        Place { address, ..place }
    }

    /// The address of `place`, as a number.
    pub(super) fn address(&mut self, Place { address: Address(base, bytes), .. }: Place) -> Value {
        self.w.int("add", base, Value::Int(bytes.into()))
    }

    /// `count` elements, which must be aligned together, or to 16 bytes if they take more. Where the
    /// guard fails, they are zero.
    pub(super) fn load(&mut self, place: Place, count: usize, guard: Guard) -> Run {
        let Place { space, address, dtype } = place;
        if let Space::Register(value) = space {
            return smallvec![value; count];
        }
        if let Some(per_word) = packing(dtype, count) {
            let (bits, is_signed) = (32 / per_word as u32, matches!(dtype, DType::I8 | DType::I16));
            let name = if is_signed { "bfe.s32" } else { "bfe.u32" };
            let words = self.load(Place { dtype: DType::I32, ..place }, count / per_word, guard);
            let fields = words
                .iter()
                .flat_map(|&word| (0..32).step_by(bits as usize).map(move |at| (word, at)));
            return fields
                .map(|(word, at)| self.w.op(Kind::B32, name, &[word, at.into(), bits.into()]))
                .collect();
        }
        let kind = Kind::of(Class::of(dtype));
        let mut fresh =
            || if guard.0.is_some() { self.w.constant(kind, 0) } else { self.w.register(kind) };
        let values: Run = (0..count).map(|_| fresh()).collect();
        for (address, ty, piece) in pieces(address, dtype, &values) {
            emit!(self.w, "{guard}ld.{}.{ty} {piece}, {address}", space.name());
        }
        values
    }

    /// The counterpart of [`Emitter::load`].
    pub(super) fn store(&mut self, place: Place, values: &[Value], guard: Guard) {
        let Place { space, address, dtype } = place;
        let values: Run = values.iter().map(|&value| self.word(value)).collect();
        if let Some(per_word) = packing(dtype, values.len()) {
            let bits = 32 / per_word as u32;
            let pack = |fields: &[Value]| {
                let insert = |word, (&field, number): (&Value, u32)| {
                    self.w.op(
                        Kind::B32,
                        "bfi.b32",
                        &[field, word, (number * bits).into(), bits.into()],
                    )
                };
                fields[1..].iter().zip(1..).fold(fields[0], insert)
            };
            let words: Run = values.chunks(per_word).map(pack).collect();
            return self.store(Place { dtype: DType::I32, ..place }, &words, guard);
        }
        for (address, ty, piece) in pieces(address, dtype, &values) {
            emit!(self.w, "{guard}st.{}.{ty} {address}, {piece}", space.name());
        }
    }

    /// Adds to an element of at least 32 bits, whatever other lanes add to it.
    pub(super) fn add_atomically(
        &mut self,
        Place { space, address, dtype }: Place,
        value: Value,
        guard: Guard,
    ) {
        assert!(dtype.bytes() >= 4, "narrow scatters have been widened");
        emit!(self.w, "{guard}red.{}.add.{} {address}, {value}", space.name(), element_type(dtype));
    }
}

/// How many of `count` elements go in each word, if they are narrow and fill words.
fn packing(dtype: DType, count: usize) -> Option<usize> {
    (dtype.bytes() < 4 && count * dtype.bytes() >= 4).then(|| 4 / dtype.bytes())
}

/// The address, the type and the operand of each instruction that moves `values`.
fn pieces(
    first: Address,
    dtype: DType,
    values: &[Value],
) -> impl Iterator<Item = (Address, String, String)> {
    let (len, ty) = (VECTOR_BYTES / dtype.bytes().max(4), element_type(dtype));
    let addresses = (first.1..).step_by(VECTOR_BYTES).map(move |bytes| Address(first.0, bytes));
    values.chunks(len).zip(addresses).map(move |(piece, address)| match piece {
        [only] => (address, ty.into(), only.to_string()),
        _ => (address, format!("v{}.{ty}", piece.len()), format!("{{{}}}", List(piece))),
    })
}

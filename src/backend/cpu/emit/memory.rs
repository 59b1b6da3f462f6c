//! Addresses, loads and stores. Narrow elements are extended on the way in, and cut on the way out.

use cranegrad_ir::{DType, UnaryOp};
use cranelift::prelude::types::{I8X16, I32, I32X4, I64, I64X2};
use cranelift::prelude::{InstBuilder, MemFlagsData, Type, Value};

use super::Emitter;
use super::vector::{LANES, Pack, reinterpret, vector_type};
use crate::lower::loops::{Access, Class, Index, Kernel, Memory};

/// Elements are aligned to their own size only, and never out of bounds.
const UNALIGNED: MemFlagsData = MemFlagsData::new().with_notrap();
/// What a kernel is called with never changes, so its loads may be moved out of loops.
const CONSTANT: MemFlagsData = MemFlagsData::trusted().with_readonly().with_can_move();

/// The byte offset of each scratch memory, and the total. Each starts on a cache line. The memories
/// of static size come first, so that their offsets fit in addressing modes.
pub(super) fn scratch_layout(kernel: &Kernel) -> (Vec<Index>, Index) {
    let mut order: Vec<_> = kernel.scratch.iter().enumerate().collect();
    order.sort_by_key(|(_, (_, len))| len.as_const().is_none());
    let (mut offsets, mut total) = (vec![Index::from(0); order.len()], Index::from(0));
    for (number, (dtype, len)) in order {
        offsets[number] = total.clone();
        total = total + (len * dtype.bytes() as i64).ceil_div(64) * 64;
    }
    (offsets, total)
}

/// Where the lanes of a pack are in memory.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub dtype: DType,
    pub pointer: Value,
    /// Bytes to add to `pointer`.
    pub displacement: i32,
    /// The bytes from one lane to the next.
    pub stride: LaneStride,
}

impl Location {
    /// The one element at `pointer`.
    pub fn one(dtype: DType, pointer: Value) -> Location {
        Location { dtype, pointer, displacement: 0, stride: LaneStride::Static(0) }
    }
}

#[derive(Clone, Copy)]
pub(super) enum LaneStride {
    Static(i32),
    Dynamic(Value),
}

impl Emitter<'_> {
    /// The offset of `access` in bytes, from the start of its buffer or of all scratch.
    pub(super) fn byte_offset(&self, Access { memory, offset }: &Access) -> Index {
        let offset = offset * self.kernel.dtype(*memory).bytes() as i64;
        match memory {
            Memory::Buffer(_) => offset,
            Memory::Scratch(number) => offset + &self.scratch_offsets[*number],
        }
    }

    /// The address at `byte_offset` for `memory`.
    pub(super) fn pointer(&mut self, memory: Memory, byte_offset: &Index) -> Value {
        let start = match memory {
            Memory::Buffer(n) => self.b.ins().load(I64, CONSTANT, self.buffers, 8 * n as i32),
            Memory::Scratch(_) => self.scratch,
        };
        if *byte_offset == 0 {
            return start;
        }
        let offset = self.index(byte_offset);
        self.b.ins().iadd(start, offset)
    }

    pub(super) fn pointer_to(&mut self, access: &Access) -> Value {
        self.pointer(access.memory, &self.byte_offset(access))
    }

    /// The location of one element.
    pub(super) fn location_of(&mut self, access: &Access) -> Location {
        Location::one(self.kernel.dtype(access.memory), self.pointer_to(access))
    }

    pub(super) fn load(&mut self, location: Location) -> Pack {
        let class =
            if location.dtype == DType::Bool { Class::I32 } else { Class::of(location.dtype) };
        let loaded = if self.is_contiguous(location) {
            self.by_halves(class, |this, half| this.load_vector(location, half))
        } else if let Some(shuffled) = self.load_close_words(location) {
            Pack::of(class, shuffled)
        } else {
            self.by_lanes(class, |this, lane| this.load_scalar(location, lane))
        };
        if location.dtype != DType::Bool {
            return loaded;
        }
        // A stored bool is 0 or 1.
        Pack { class: Class::Bool, ..self.unary(UnaryOp::Neg, loaded) }
    }

    pub(super) fn store(&mut self, location: Location, mut pack: Pack) {
        if pack.class == Class::Bool {
            pack = self.unary(UnaryOp::Neg, Pack { class: Class::I32, ..pack });
        }
        let (Location { pointer, displacement, .. }, bytes) = (location, location.dtype.bytes());
        if !self.is_contiguous(location) {
            for lane in 0..if self.is_uniform { 1 } else { LANES } {
                let (scalar, (pointer, displacement)) =
                    (self.lane(pack, lane), self.lane_address(location, lane));
                let scalar =
                    if bytes < 4 { self.b.ins().ireduce(integer(bytes), scalar) } else { scalar };
                self.b.ins().store(UNALIGNED, scalar, pointer, displacement);
            }
        } else if bytes < 4 {
            let low_bytes = |byte: usize| (byte / bytes % LANES * 4 + byte % bytes) as u8;
            let packed =
                self.shuffle_bytes(pack.halves, low_bytes, if bytes == 1 { I32X4 } else { I64X2 });
            let packed = self.b.ins().extractlane(packed, 0);
            self.b.ins().store(UNALIGNED, packed, pointer, displacement);
        } else {
            for (half, &vector) in (0..).zip(&pack.halves[..bytes / 4]) {
                self.b.ins().store(UNALIGNED, vector, pointer, displacement + 16 * half);
            }
        }
    }

    fn is_contiguous(&self, location: Location) -> bool {
        !self.is_uniform
            && matches!(location.stride, LaneStride::Static(bytes) if bytes == location.dtype.bytes() as i32)
    }

    fn lane_address(&mut self, location: Location, lane: usize) -> (Value, i32) {
        match location.stride {
            LaneStride::Static(bytes) => {
                (location.pointer, location.displacement + lane as i32 * bytes)
            }
            LaneStride::Dynamic(_) if lane == 0 => (location.pointer, location.displacement),
            LaneStride::Dynamic(bytes) => {
                let distance = self.scale(bytes, lane as i64);
                (self.b.ins().iadd(location.pointer, distance), location.displacement)
            }
        }
    }

    /// Elements of 32 bits that are reversed or alternate, from whole vectors that lie between the outermost.
    fn load_close_words(&mut self, location: Location) -> Option<Value> {
        let (starts, words) = match location.stride {
            _ if self.is_uniform || location.dtype.bytes() != 4 => return None,
            LaneStride::Static(-4) => ([-12, -12], [3, 2, 1, 0]),
            LaneStride::Static(8) => ([0, 12], [0, 2, 5, 7]),
            _ => return None,
        };
        let vectors = starts.map(|start| {
            self.load_vector(
                Location { displacement: location.displacement + start, ..location },
                0,
            )
        });
        Some(self.shuffle_words(vectors, words, vector_type(Class::of(location.dtype))))
    }

    fn load_scalar(&mut self, location: Location, lane: usize) -> Value {
        let ((pointer, displacement), bytes) =
            (self.lane_address(location, lane), location.dtype.bytes());
        let ty = if bytes < 4 {
            integer(bytes)
        } else {
            vector_type(Class::of(location.dtype)).lane_type()
        };
        let scalar = self.b.ins().load(ty, UNALIGNED, pointer, displacement);
        match bytes {
            4.. => scalar,
            _ if is_signed(location.dtype) => self.b.ins().sextend(I32, scalar),
            _ => self.b.ins().uextend(I32, scalar),
        }
    }

    fn load_vector(
        &mut self,
        Location { dtype, pointer, displacement, .. }: Location,
        half: usize,
    ) -> Value {
        match dtype.bytes() {
            1 => {
                let word = self.b.ins().load(I32, UNALIGNED, pointer, displacement);
                let bytes = self.b.ins().scalar_to_vector(I32X4, word);
                (0..2).fold(reinterpret(&mut self.b, bytes, I8X16), |lanes, _| {
                    match is_signed(dtype) {
                        true => self.b.ins().swiden_low(lanes),
                        false => self.b.ins().uwiden_low(lanes),
                    }
                })
            }
            2 if is_signed(dtype) => self.b.ins().sload16x4(UNALIGNED, pointer, displacement),
            2 => self.b.ins().uload16x4(UNALIGNED, pointer, displacement),
            _ => {
                // Without AVX, Cranelift would fold a load of floats into a comparison that needs
                // an aligned address. It folds nothing through a cast.
                let bytes =
                    self.b.ins().load(I8X16, UNALIGNED, pointer, displacement + 16 * half as i32);
                reinterpret(&mut self.b, bytes, vector_type(Class::of(dtype)))
            }
        }
    }
}

fn is_signed(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::I16)
}

fn integer(bytes: usize) -> Type {
    Type::int_with_byte_size(bytes as u16).expect("1 or 2 bytes")
}

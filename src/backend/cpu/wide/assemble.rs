//! Vector code with registers, as the instructions of AVX2 or AVX-512.

use super::allocate::{Allocated, allocate};
use super::encode::{ConditionCode, Encoder, Fields, Gpr, Masking, Opcode, Rm, VectorReg};
use super::inst::{Elements, InstKind, VectorInst};
use super::opcodes::{self, MulAdd};
use super::unroll::ActiveLanes;
use super::{Width, Word};

/// The routine's one argument. Like every general register in use, it is the callee's to overwrite.
const FRAME: Gpr = Gpr(7);
pub(super) const POSITION: Gpr = Gpr(0);
/// In a loop, the last position at which an unrolled iteration fits. Elsewhere it counts lanes.
pub(super) const LIMIT: Gpr = Gpr(6);
/// The registers of the first few pointers. The others are read from the frame at each use.
pub(super) const POINTERS: [Gpr; 4] = [Gpr(1), Gpr(2), Gpr(8), Gpr(9)];
const ADDRESS: Gpr = Gpr(11);
const ELEMENT: Gpr = Gpr(10);
/// The one mask register in use, as a field of an instruction.
const K: VectorReg = 1;

pub(super) struct Assembler {
    pub e: Encoder,
    pub width: Width,
    pub has_byte_lanes: bool,
    /// The words of the frame that [`POINTERS`] hold.
    pub pointers: Vec<usize>,
    /// Where each persistent value is.
    pub homes: Vec<Rm>,
    /// How many registers are left for locals.
    pub registers: usize,
    /// Where the frame's spare vectors begin, and how far they are used. The first is for passing
    /// through; the others take what is spilled.
    pub spare: std::ops::Range<usize>,
}

pub(super) fn in_frame(offset: usize) -> Rm {
    Rm::Memory { base: FRAME, index: None, displacement: offset as i32 }
}

pub(super) fn word(number: usize) -> Rm {
    in_frame(8 * number)
}

impl Assembler {
    pub fn block(&mut self, insts: &[VectorInst], active: ActiveLanes) {
        let (bytes, spare) = (self.width.bytes(), &mut self.spare);
        let slot = |number: usize| {
            let offset = spare.start + (number + 1) * bytes;
            spare.end = spare.end.max(offset + bytes);
            in_frame(offset)
        };
        for step in allocate(insts, self.registers, &self.homes, slot) {
            match step {
                Allocated::Move { to, from } => self.copy(to, from),
                Allocated::VectorInst { inst, result, operands } => {
                    self.inst(inst.kind, result, &operands, active);
                }
            }
        }
    }

    /// Copies a vector between two places, of which one is a register.
    pub fn copy(&mut self, to: Rm, from: Rm) {
        match to {
            _ if to == from => {}
            Rm::Register(to) => self.op(opcodes::LOAD, to, 0, from),
            _ => self.op(opcodes::STORE, register(from), 0, to),
        }
    }

    pub fn op(&mut self, opcode: Opcode, reg: VectorReg, vvvv: VectorReg, rm: Rm) {
        self.e.vector(opcode, self.fields(reg, vvvv, rm));
    }

    fn fields(&self, reg: VectorReg, vvvv: VectorReg, rm: Rm) -> Fields {
        Fields { reg, vvvv, rm, bytes: self.width.bytes(), masking: Masking::None }
    }

    fn inst(&mut self, kind: InstKind, result: VectorReg, operands: &[Rm], active: ActiveLanes) {
        let has_k = self.width == Width::Avx512;
        match (kind, operands) {
            (InstKind::Plain(opcode), &[x]) => self.op(opcode, result, 0, x),
            (InstKind::Test(opcode), &[a, b]) if has_k => {
                self.op(opcode, K, register(a), b);
                self.op(opcodes::k_to_lanes(opcode.w[1]), result, 0, Rm::Register(K));
            }
            (InstKind::Plain(opcode) | InstKind::Test(opcode), &[a, b]) => {
                self.op(opcode, result, register(a), b);
            }
            (InstKind::Shift(opcode, reg), &[x]) => self.op(opcode, reg, result, x),
            (InstKind::MulAdd { is_wide }, &[a, b, c]) => self.mul_add(result, [a, b, c], is_wide),
            (InstKind::Blend, &[mask, if_false, if_true]) if has_k => {
                let operands = [mask, mask, if_false, if_true];
                self.inst(InstKind::TestAndBlend(opcodes::TEST_BITS), result, &operands, active);
            }
            (InstKind::Blend, &[mask, if_false, if_true]) => {
                let opcode = opcodes::BLEND.with(register(mask) << 4);
                self.op(opcode, result, register(if_false), if_true);
            }
            (InstKind::TestAndBlend(opcode), &[a, b, if_false, if_true]) => {
                self.op(opcode, K, register(a), b);
                let fields = self.fields(result, register(if_false), if_true);
                let fields = Fields { masking: Masking::Merge, ..fields };
                self.e.vector(opcodes::blend_by_k(opcode.w[1]), fields);
            }
            (InstKind::Position, []) => {
                self.e.store(8, in_frame(self.spare.start), POSITION);
                self.op(opcodes::splat(true), result, 0, in_frame(self.spare.start));
            }
            (InstKind::Load(elements), []) => {
                let address = self.address(elements);
                let opcode =
                    if self.has_byte_lanes { opcodes::LOAD } else { opcodes::load(elements.dtype) };
                self.op(opcode, result, 0, address);
            }
            (InstKind::LoadHalves(elements), []) => {
                let address = self.address(elements);
                self.op(opcodes::HALF_TO_SINGLE, result, 0, address);
            }
            (InstKind::ToHalves, &[x]) => {
                self.op(opcodes::SINGLE_TO_HALF, register(x), 0, Rm::Register(result))
            }
            (InstKind::Load(elements), &[mask]) => self.load_part(result, elements, mask, active),
            (InstKind::Store { elements, streams }, &[x]) => {
                let address = self.address(elements);
                self.store(address, register(x), self.bytes_of(elements), streams);
            }
            (InstKind::Store { elements, .. }, &[x, mask]) => {
                self.store_part(elements, register(x), mask, active)
            }
            (InstKind::Prefetch(elements), []) => {
                let address = self.address(elements);
                self.e.prefetch(address);
            }
            (InstKind::Set(number), &[x]) => self.copy(self.homes[number], x),
            (InstKind::Return(number), &[x]) => self.store(word(number), register(x), 8, false),
            _ => unreachable!("the operands do not fit the instruction"),
        }
    }

    fn mul_add(&mut self, result: VectorReg, [a, b, c]: [Rm; 3], is_wide: bool) {
        let overwritten = Rm::Register(result);
        let [a, b] = if b == overwritten { [b, a] } else { [a, b] };
        let (form, vvvv, rm) = match c {
            _ if c == overwritten || a != overwritten => {
                self.copy(overwritten, c);
                (MulAdd::Addend, a, b)
            }
            Rm::Register(_) => (MulAdd::FactorByMemory, c, b),
            _ => (MulAdd::FactorPlusMemory, b, c),
        };
        self.op(opcodes::mul_add(form, is_wide), result, register(vvvv), rm);
    }

    fn address(&mut self, Elements { pointer, dtype, ahead }: Elements) -> Rm {
        let held = self.pointers.iter().position(|&word| word == pointer);
        let base = held.map_or(ADDRESS, |position| POINTERS[position]);
        if held.is_none() {
            self.e.load(8, ADDRESS, word(pointer));
        }
        let displacement = (ahead * dtype.bytes()) as i32;
        Rm::Memory { base, index: Some((POSITION, dtype.bytes())), displacement }
    }

    fn bytes_of(&self, elements: Elements) -> usize {
        if self.has_byte_lanes {
            self.width.bytes()
        } else {
            self.width.lanes() * elements.dtype.bytes().min(4)
        }
    }

    /// Stores the first `bytes` bytes of `x`.
    fn store(&mut self, address: Rm, x: VectorReg, bytes: usize, streams: bool) {
        let opcode = match bytes {
            8 => opcodes::STORE_LOW_WORD,
            _ if streams => opcodes::STREAM,
            _ => opcodes::STORE,
        };
        self.e.vector(opcode, Fields { bytes: bytes.max(16), ..self.fields(x, 0, address) });
    }

    /// The lanes that `mask` leaves out are not read, and get any value.
    fn load_part(&mut self, result: VectorReg, elements: Elements, mask: Rm, active: ActiveLanes) {
        let (address, size) = (self.address(elements), elements.dtype.bytes());
        let opcode = opcodes::load(elements.dtype);
        if self.width == Width::Avx512 {
            self.op(opcodes::TEST_BITS, K, register(mask), mask);
            let fields = Fields { masking: Masking::Zero, ..self.fields(result, 0, address) };
            self.e.vector(opcode, fields);
        } else if size >= 4 {
            self.op(opcodes::MASKED_LOAD, result, register(mask), address);
        } else {
            self.e.load_address(ADDRESS, address);
            self.copy_lanes((FRAME, self.spare.start), (ADDRESS, 0), size, active);
            self.op(opcode, result, 0, in_frame(self.spare.start));
        }
    }

    fn store_part(&mut self, elements: Elements, x: VectorReg, mask: Rm, active: ActiveLanes) {
        let (address, size) = (self.address(elements), elements.dtype.bytes());
        if self.width == Width::Avx512 {
            self.op(opcodes::TEST_BITS, K, register(mask), mask);
            let opcode = if size < 4 { opcodes::store_narrow(size) } else { opcodes::STORE };
            let (bytes, masking) = (self.bytes_of(elements), Masking::Merge);
            self.e.vector(opcode, Fields { bytes, masking, ..self.fields(x, 0, address) });
        } else if size >= 4 {
            self.op(opcodes::MASKED_STORE, x, register(mask), address);
        } else {
            self.e.load_address(ADDRESS, address);
            self.copy(in_frame(self.spare.start), Rm::Register(x));
            self.copy_lanes((ADDRESS, 0), (FRAME, self.spare.start), size, active);
        }
    }

    /// Copies the `active` elements one by one: AVX2 has no mask for those of one or two bytes.
    fn copy_lanes(
        &mut self,
        to: (Gpr, usize),
        from: (Gpr, usize),
        size: usize,
        active: ActiveLanes,
    ) {
        let lane = |(base, offset): (Gpr, usize)| Rm::Memory {
            base,
            index: Some((LIMIT, size)),
            displacement: offset as i32,
        };
        match active {
            ActiveLanes::Head => self.e.load(8, LIMIT, word(Word::SKIPPED)),
            _ => self.e.clear(LIMIT),
        }
        let again = self.e.position();
        self.e.load(size, ELEMENT, lane(from));
        self.e.store(size, lane(to), ELEMENT);
        self.e.add(LIMIT, 1);
        match active {
            ActiveLanes::Head => {
                self.e.compare_with(Rm::Register(LIMIT.0), self.width.lanes() as i32)
            }
            _ => self.e.compare(LIMIT, word(Word::LEFT)),
        }
        self.e.jump_back(ConditionCode::Less, again);
    }
}

fn register(place: Rm) -> VectorReg {
    match place {
        Rm::Register(register) => register,
        _ => unreachable!("this operand is given a register"),
    }
}

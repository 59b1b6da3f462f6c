//! Vector code with registers, as the instructions of AVX2 or AVX-512.

use super::allocate::{Allocated, allocate};
use super::encode::{Condition, Encoder, Fields, Gpr, Masking, Opcode, Rm, Vector};
use super::inst::{Form, Inst, Run};
use super::opcodes::{self, MulAdd};
use super::turn::Extent;
use super::{Width, Word};

/// The routine's one argument. All these registers are the callee's to overwrite.
const FRAME: Gpr = Gpr(7);
pub(super) const POSITION: Gpr = Gpr(0);
/// In a loop, the last position at which a turn fits. Elsewhere it counts lanes.
pub(super) const LIMIT: Gpr = Gpr(6);
/// For the first few pointers. The others are read from the frame at each use.
pub(super) const POINTERS: [Gpr; 4] = [Gpr(1), Gpr(2), Gpr(8), Gpr(9)];
const ADDRESS: Gpr = Gpr(11);
const ELEMENT: Gpr = Gpr(10);
/// The one mask register in use, as a field of an instruction.
const K: Vector = 1;

pub(super) struct Assembler {
    pub e: Encoder,
    pub width: Width,
    /// The words of the frame that [`POINTERS`] hold.
    pub pointers: Vec<usize>,
    /// Where each lasting value is.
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
    pub fn block(&mut self, insts: &[Inst], extent: Extent) {
        let (bytes, spare) = (self.width.bytes(), &mut self.spare);
        let slot = |number: usize| {
            let offset = spare.start + (number + 1) * bytes;
            spare.end = spare.end.max(offset + bytes);
            in_frame(offset)
        };
        for step in allocate(insts, self.registers, &self.homes, slot) {
            match step {
                Allocated::Move { to, from } => self.copy(to, from),
                Allocated::Inst { inst, result, operands } => {
                    self.inst(inst.form, result, &operands, extent);
                }
            }
        }
    }

    /// Between two places, of which one is a register.
    pub fn copy(&mut self, to: Rm, from: Rm) {
        match to {
            _ if to == from => {}
            Rm::Register(to) => self.op(opcodes::LOAD, to, 0, from),
            _ => self.op(opcodes::STORE, register(from), 0, to),
        }
    }

    pub fn op(&mut self, opcode: Opcode, reg: Vector, vvvv: Vector, rm: Rm) {
        self.e.vector(opcode, self.fields(reg, vvvv, rm));
    }

    fn fields(&self, reg: Vector, vvvv: Vector, rm: Rm) -> Fields {
        Fields { reg, vvvv, rm, bytes: self.width.bytes(), masking: Masking::None }
    }

    fn inst(&mut self, form: Form, result: Vector, operands: &[Rm], extent: Extent) {
        let has_k = self.width == Width::Avx512;
        match (form, operands) {
            (Form::Plain(opcode), &[x]) => self.op(opcode, result, 0, x),
            (Form::Test(opcode), &[a, b]) if has_k => {
                self.op(opcode, K, register(a), b);
                self.op(opcodes::k_to_lanes(opcode.w[1]), result, 0, Rm::Register(K));
            }
            (Form::Plain(opcode) | Form::Test(opcode), &[a, b]) => {
                self.op(opcode, result, register(a), b);
            }
            (Form::Shift(opcode, kind), &[x]) => self.op(opcode, kind, result, x),
            (Form::MulAdd { is_wide }, &[a, b, c]) => self.mul_add(result, [a, b, c], is_wide),
            (Form::Blend, &[mask, if_false, if_true]) if has_k => {
                let operands = [mask, mask, if_false, if_true];
                self.inst(Form::TestAndBlend(opcodes::TEST_BITS), result, &operands, extent);
            }
            (Form::Blend, &[mask, if_false, if_true]) => {
                let opcode = opcodes::BLEND.with(register(mask) << 4);
                self.op(opcode, result, register(if_false), if_true);
            }
            (Form::TestAndBlend(opcode), &[a, b, if_false, if_true]) => {
                self.op(opcode, K, register(a), b);
                let fields = self.fields(result, register(if_false), if_true);
                let fields = Fields { masking: Masking::Merge, ..fields };
                self.e.vector(opcodes::blend_by_k(opcode.w[1]), fields);
            }
            (Form::Position, []) => {
                self.e.store(8, in_frame(self.spare.start), POSITION);
                self.op(opcodes::splat(true), result, 0, in_frame(self.spare.start));
            }
            (Form::Load(run), []) => {
                let address = self.address(run);
                self.op(opcodes::load(run.dtype), result, 0, address);
            }
            (Form::Load(run), &[mask]) => self.load_part(result, run, mask, extent),
            (Form::Store { run, streams }, &[x]) => {
                let address = self.address(run);
                self.store(address, register(x), self.bytes_of(run), streams);
            }
            (Form::Store { run, .. }, &[x, mask]) => {
                self.store_part(run, register(x), mask, extent)
            }
            (Form::Prefetch(run), []) => {
                let address = self.address(run);
                self.e.prefetch(address);
            }
            (Form::Set(number), &[x]) => self.copy(self.homes[number], x),
            (Form::Return(number), &[x]) => self.store(word(number), register(x), 8, false),
            _ => unreachable!("the operands do not fit the form"),
        }
    }

    fn mul_add(&mut self, result: Vector, [a, b, c]: [Rm; 3], is_wide: bool) {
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

    fn address(&mut self, Run { pointer, dtype, ahead }: Run) -> Rm {
        let held = self.pointers.iter().position(|&word| word == pointer);
        let base = held.map_or(ADDRESS, |position| POINTERS[position]);
        if held.is_none() {
            self.e.load(8, ADDRESS, word(pointer));
        }
        let displacement = (ahead * dtype.bytes()) as i32;
        Rm::Memory { base, index: Some((POSITION, dtype.bytes())), displacement }
    }

    fn bytes_of(&self, run: Run) -> usize {
        self.width.lanes() * run.dtype.bytes().min(4)
    }

    /// Stores the first `bytes` bytes of `x`.
    fn store(&mut self, address: Rm, x: Vector, bytes: usize, streams: bool) {
        let opcode = match bytes {
            8 => opcodes::STORE_LOW_WORD,
            _ if streams => opcodes::STREAM,
            _ => opcodes::STORE,
        };
        self.e.vector(opcode, Fields { bytes: bytes.max(16), ..self.fields(x, 0, address) });
    }

    /// The lanes that `mask` leaves out are not read, and get any value.
    fn load_part(&mut self, result: Vector, run: Run, mask: Rm, extent: Extent) {
        let (address, opcode) = (self.address(run), opcodes::load(run.dtype));
        if self.width == Width::Avx512 {
            self.op(opcodes::TEST_BITS, K, register(mask), mask);
            self.e.vector(
                opcode,
                Fields { masking: Masking::Zero, ..self.fields(result, 0, address) },
            );
        } else if run.dtype.bytes() >= 4 {
            self.op(opcodes::MASKED_LOAD, result, register(mask), address);
        } else {
            self.e.load_address(ADDRESS, address);
            self.copy_lanes((FRAME, self.spare.start), (ADDRESS, 0), run.dtype.bytes(), extent);
            self.op(opcode, result, 0, in_frame(self.spare.start));
        }
    }

    fn store_part(&mut self, run: Run, x: Vector, mask: Rm, extent: Extent) {
        let (address, size) = (self.address(run), run.dtype.bytes());
        if self.width == Width::Avx512 {
            self.op(opcodes::TEST_BITS, K, register(mask), mask);
            let opcode = if size < 4 { opcodes::store_narrow(size) } else { opcodes::STORE };
            let (bytes, masking) = (self.bytes_of(run), Masking::Merge);
            self.e.vector(opcode, Fields { bytes, masking, ..self.fields(x, 0, address) });
        } else if size >= 4 {
            self.op(opcodes::MASKED_STORE, x, register(mask), address);
        } else {
            self.e.load_address(ADDRESS, address);
            self.copy(in_frame(self.spare.start), Rm::Register(x));
            self.copy_lanes((ADDRESS, 0), (FRAME, self.spare.start), size, extent);
        }
    }

    /// Copies the elements of `extent` one by one: AVX2 has no mask for those of one or two bytes.
    fn copy_lanes(&mut self, to: (Gpr, usize), from: (Gpr, usize), size: usize, extent: Extent) {
        let lane = |(base, offset): (Gpr, usize)| Rm::Memory {
            base,
            index: Some((LIMIT, size)),
            displacement: offset as i32,
        };
        match extent {
            Extent::Head => self.e.load(8, LIMIT, word(Word::SKIPPED)),
            _ => self.e.clear(LIMIT),
        }
        let again = self.e.position();
        self.e.load(size, ELEMENT, lane(from));
        self.e.store(size, lane(to), ELEMENT);
        self.e.add(LIMIT, 1);
        match extent {
            Extent::Head => self.e.compare_with(Rm::Register(LIMIT.0), self.width.lanes() as i32),
            _ => self.e.compare(LIMIT, word(Word::LEFT)),
        }
        self.e.jump_back(Condition::Less, again);
    }
}

fn register(place: Rm) -> Vector {
    match place {
        Rm::Register(register) => register,
        _ => unreachable!("this operand is given a register"),
    }
}

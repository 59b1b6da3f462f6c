//! A whole routine: where its persistent values live, and the loops around its body.

use std::cmp::Reverse;

use super::allocate::MIN_REGISTERS;
use super::assemble::{Assembler, LIMIT, POINTERS, POSITION, in_frame, word};
use super::encode::{ConditionCode, Encoder, Rm};
use super::inst::{Persistent, VReg, VectorInst, pressure};
use super::unroll::{ActiveLanes, Unroller};
use super::{CACHE_LINE, Request, Routine, Width, Word, opcodes};

/// The most vectors in an unrolled iteration: enough to hide the latency of a multiply-add.
const MAX_COPIES: usize = 4;
/// More instructions in an unrolled iteration would crowd the processor's cache of decoded instructions.
const MAX_UNROLLED: usize = 400;
/// So many instructions are more than a processor overlaps with those of the next iteration.
const LONG_BODY: usize = 24;

/// A loop: the word that it runs up to, its step, and its body.
type Repeat = (usize, usize, Vec<VectorInst>);

pub(super) fn assemble(request: &Request, width: Width) -> Routine {
    let mut unroller = Unroller::new(request, width);
    let lanes = unroller.s.lanes();
    let streams = !request.streamed.is_empty();
    let single = unroller.single(ActiveLanes::Whole);
    // A streaming routine skips lanes to reach a cache line, so any count may come.
    let count = request.vector_loop.count().filter(|_| !streams).map(|count| count as usize);
    let per_copy = pressure(&single, unroller.s.locals) + unroller.carried();
    let fit = ((width.registers() - 2) / per_copy.max(1)).min(MAX_UNROLLED / single.len().max(1));
    // A long body is one chain of latencies, which costs more than the spills of a second copy do.
    let fit = if (LONG_BODY..=MAX_UNROLLED / 2).contains(&single.len()) { fit.max(2) } else { fit };
    let vectors = count.map_or(MAX_COPIES, |count| count / lanes);
    let interleaved = 1 << fit.min(vectors).clamp(1, MAX_COPIES).ilog2();
    // A sum is grouped alike whatever is fused with it, and whether or not its length is static.
    let copies = match unroller.has_float_sum() {
        true if vectors >= MAX_COPIES => MAX_COPIES,
        true => 1,
        false => interleaved,
    };

    let start = unroller.start(copies);
    let sizes = request.streamed.iter().map(|access| request.kernel.dtype(access.memory).bytes());
    let alignment = sizes.map(|bytes| CACHE_LINE / bytes).fold(lanes, usize::max);
    let mut loops: Vec<Repeat> = Vec::new();
    let (end, active) = if streams {
        (unroller.word(Word::LastLine), ActiveLanes::Lines)
    } else {
        (Word::COUNT, ActiveLanes::Whole)
    };
    if copies > 1 {
        loops.push((end, copies * lanes, unroller.unrolled(copies, interleaved, active)));
    }
    if copies == 1 || count.is_none_or(|count| count % (copies * lanes) >= lanes) {
        loops.push((end, lanes, unroller.single(active)));
    }
    let first_line =
        (alignment > lanes).then(|| (unroller.word(Word::FirstLine), lanes, single.clone()));
    loops.extend((alignment > lanes).then_some((Word::COUNT, lanes, single)));
    let edges = streams.then(|| {
        (unroller.last_line(), unroller.word(Word::Begin), unroller.single(ActiveLanes::Head))
    });
    let has_tail = !unroller.s.has_byte_lanes && count.is_none_or(|count| count % lanes > 0);
    let tail = has_tail.then(|| unroller.single(ActiveLanes::Tail));
    let finish = unroller.finish(copies);

    let (mut a, constants) = prologue(&unroller, &loops[0].2);
    a.block(&start, ActiveLanes::Whole);
    if let Some((last_line, begin, head)) = edges {
        a.e.load(8, POSITION, word(end));
        block_if_short(&mut a, &last_line, ActiveLanes::Whole);
        a.e.load(8, POSITION, word(begin));
        a.e.compare_with(word(Word::SKIPPED), 0);
        let is_aligned = a.e.jump(ConditionCode::Equal);
        a.block(&head, ActiveLanes::Head);
        a.e.add(POSITION, lanes as i32);
        a.e.land(is_aligned);
    }
    first_line.iter().chain(&loops).for_each(|own| repeat(&mut a, own));
    if let Some(tail) = tail {
        block_if_short(&mut a, &tail, ActiveLanes::Tail);
    }
    a.block(&finish, ActiveLanes::Whole);
    let frame = unroller.frame.into_iter().collect();
    Routine { code: a.e.finish(&constants), frame, frame_bytes: a.spare.end, alignment }
}

/// Gives each persistent value a home and puts it there. Those that `hottest` reads most get the
/// registers that it can spare. Also gives the constants.
fn prologue(unroller: &Unroller, hottest: &[VectorInst]) -> (Assembler, Vec<u8>) {
    let (width, persistent) = (unroller.s.width, &unroller.s.persistent);
    let mut reads = vec![0; persistent.len()];
    for operand in hottest.iter().flat_map(|inst| &inst.operands) {
        if let VReg::Persistent(number) = operand {
            reads[*number] += 1;
        }
    }
    let mut pinned: Vec<_> = (0..persistent.len()).filter(|&number| reads[number] > 0).collect();
    pinned.sort_by_key(|&n| {
        Reverse((matches!(persistent[n], Persistent::Accumulator { .. }), reads[n]))
    });
    let needed = (pressure(hottest, unroller.s.locals) + 1).max(MIN_REGISTERS);
    pinned.truncate(width.registers().saturating_sub(needed));
    let registers = width.registers() - pinned.len();

    let is_pointer = |number: &usize| matches!(unroller.frame[*number], Word::Pointer(_));
    let pointers = (0..unroller.frame.len()).filter(is_pointer).take(POINTERS.len()).collect();
    let first = (8 * unroller.frame.len()).next_multiple_of(width.bytes());
    let (e, homes) = (Encoder::new(width == Width::Avx512), Vec::new());
    let mut a = Assembler {
        e,
        width,
        has_byte_lanes: unroller.s.has_byte_lanes,
        pointers,
        homes,
        registers,
        spare: first..first,
    };
    let mut constants = Vec::new();
    for (number, value) in persistent.iter().enumerate() {
        let position = pinned.iter().position(|&own| own == number);
        let register = position.map(|position| (registers + position) as u8);
        let mut home = || {
            register.map(Rm::Register).unwrap_or_else(|| {
                a.spare.start += width.bytes();
                in_frame(a.spare.start - width.bytes())
            })
        };
        let home = match *value {
            Persistent::Constant(ref bytes) => {
                let stored = Rm::Constant(constants.len());
                constants.extend(bytes);
                let home = register.map_or(stored, Rm::Register);
                a.copy(home, stored);
                home
            }
            Persistent::Splat { word: number, is_wide } => {
                let (home, through) = (home(), register.unwrap_or(0));
                a.op(opcodes::splat(is_wide), through, 0, word(number));
                a.copy(home, Rm::Register(through));
                home
            }
            Persistent::Accumulator { .. } => home(),
        };
        a.homes.push(home);
    }
    a.spare.end = a.spare.start + width.bytes();
    for (&number, register) in a.pointers.iter().zip(POINTERS) {
        a.e.load(8, register, word(number));
    }
    a.e.clear(POSITION);
    (a, constants)
}

/// Runs `insts` if the position is short of the count.
fn block_if_short(a: &mut Assembler, insts: &[VectorInst], active: ActiveLanes) {
    a.e.compare(POSITION, word(Word::COUNT));
    let is_done = a.e.jump(ConditionCode::AtLeast);
    a.block(insts, active);
    a.e.land(is_done);
}

fn repeat(a: &mut Assembler, &(end, step, ref body): &Repeat) {
    a.e.load(8, LIMIT, word(end));
    a.e.add(LIMIT, -(step as i32));
    a.e.compare(POSITION, Rm::Register(LIMIT.0));
    let is_done = a.e.jump(ConditionCode::Greater);
    let again = a.e.position();
    a.block(body, ActiveLanes::Whole);
    a.e.add(POSITION, step as i32);
    a.e.compare(POSITION, Rm::Register(LIMIT.0));
    a.e.jump_back(ConditionCode::AtMost, again);
    a.e.land(is_done);
}

//! A whole routine: where its lasting values live, and the loops around its turns.

use std::cmp::Reverse;

use super::allocate::MIN_REGISTERS;
use super::assemble::{Assembler, LIMIT, POINTERS, POSITION, in_frame, word};
use super::encode::{Condition, Encoder, Rm};
use super::inst::{Inst, Lasting, Value, pressure};
use super::turn::{Extent, Turns};
use super::{Request, Routine, Width, Word, opcodes};

/// The most vectors in a turn: enough to hide the latency of a multiply-add.
const MAX_COPIES: usize = 4;
/// A longer turn would crowd the processor's cache of decoded instructions.
const MAX_TURN: usize = 400;

pub(super) fn assemble(request: &Request, width: Width) -> Routine {
    let (mut turns, lanes) = (Turns::new(request, width), width.lanes());
    let single = turns.turn(1, Extent::Whole);
    // A streaming routine skips lanes to reach an aligned address, so any count may come.
    let count = request.sweep.count().filter(|_| request.streamed.is_empty());
    let count = count.map(|count| count as usize);

    let per_copy = pressure(&single, turns.s.locals) + turns.carried();
    let fit = ((width.registers() - 2) / per_copy.max(1)).min(MAX_TURN / single.len().max(1));
    let copies = 1 << fit.min(count.map_or(MAX_COPIES, |n| n / lanes)).clamp(1, MAX_COPIES).ilog2();
    let start = turns.start(copies);
    let head = (!request.streamed.is_empty()).then(|| turns.turn(1, Extent::Head));
    let mut loops = Vec::new();
    if copies > 1 {
        loops.push((copies * lanes, turns.turn(copies, Extent::Whole)));
    }
    if copies == 1 || count.is_none_or(|count| count % (copies * lanes) >= lanes) {
        loops.push((lanes, single));
    }
    let tail = count.is_none_or(|count| count % lanes > 0).then(|| turns.turn(1, Extent::Tail));
    let finish = turns.finish(copies);

    let (mut a, constants) = prologue(&turns, &loops[0].1);
    a.block(&start, Extent::Whole);
    if let Some(head) = head {
        a.e.compare_with(word(Word::SKIPPED), 0);
        let is_aligned = a.e.jump(Condition::Equal);
        a.block(&head, Extent::Head);
        a.e.add(POSITION, lanes as i32);
        a.e.land(is_aligned);
    }
    loops.iter().for_each(|(step, turn)| repeat(&mut a, turn, *step as i32));
    if let Some(tail) = tail {
        a.e.compare(POSITION, word(Word::COUNT));
        let is_done = a.e.jump(Condition::AtLeast);
        a.block(&tail, Extent::Tail);
        a.e.land(is_done);
    }
    a.block(&finish, Extent::Whole);
    let frame = turns.frame.into_iter().collect();
    Routine { code: a.e.finish(&constants), frame, frame_bytes: a.spare.end }
}

/// Gives each lasting value a home and puts it there. Those that `hottest` reads most get the
/// registers that it can spare. Also gives the constants.
fn prologue(turns: &Turns, hottest: &[Inst]) -> (Assembler, Vec<u8>) {
    let (width, lasting) = (turns.s.width, &turns.s.lasting);
    let mut reads = vec![0; lasting.len()];
    for operand in hottest.iter().flat_map(|inst| &inst.operands) {
        if let Value::Lasting(number) = operand {
            reads[*number] += 1;
        }
    }
    let mut pinned: Vec<_> = (0..lasting.len()).filter(|&number| reads[number] > 0).collect();
    pinned.sort_by_key(|&n| Reverse((matches!(lasting[n], Lasting::Total { .. }), reads[n])));
    let needed = (pressure(hottest, turns.s.locals) + 1).max(MIN_REGISTERS);
    pinned.truncate(width.registers().saturating_sub(needed));
    let registers = width.registers() - pinned.len();

    let is_pointer = |number: &usize| matches!(turns.frame[*number], Word::Pointer(_));
    let pointers = (0..turns.frame.len()).filter(is_pointer).take(POINTERS.len()).collect();
    let first = (8 * turns.frame.len()).next_multiple_of(width.bytes());
    let (e, homes) = (Encoder::new(width == Width::Avx512), Vec::new());
    let mut a = Assembler { e, width, pointers, homes, registers, spare: first..first };
    let mut constants = Vec::new();
    for (number, value) in lasting.iter().enumerate() {
        let position = pinned.iter().position(|&own| own == number);
        let register = position.map(|position| (registers + position) as u8);
        let mut home = || {
            register.map(Rm::Register).unwrap_or_else(|| {
                a.spare.start += width.bytes();
                in_frame(a.spare.start - width.bytes())
            })
        };
        let home = match *value {
            Lasting::Constant(ref bytes) => {
                let stored = Rm::Constant(constants.len());
                constants.extend(bytes);
                let home = register.map_or(stored, Rm::Register);
                a.copy(home, stored);
                home
            }
            Lasting::Splat { word: number, is_wide } => {
                let (home, through) = (home(), register.unwrap_or(0));
                a.op(opcodes::splat(is_wide), through, 0, word(number));
                a.copy(home, Rm::Register(through));
                home
            }
            Lasting::Total { .. } => home(),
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

/// Runs `turn`, which does `step` iterations, for as long as those remain.
fn repeat(a: &mut Assembler, turn: &[Inst], step: i32) {
    a.e.load(8, LIMIT, word(Word::COUNT));
    a.e.add(LIMIT, -step);
    a.e.compare(POSITION, Rm::Register(LIMIT.0));
    let is_done = a.e.jump(Condition::Greater);
    let again = a.e.position();
    a.block(turn, Extent::Whole);
    a.e.add(POSITION, step);
    a.e.compare(POSITION, Rm::Register(LIMIT.0));
    a.e.jump_back(Condition::AtMost, again);
    a.e.land(is_done);
}

//! The scalar instructions, the jumps, and the end of a routine.

use super::super::encode::ConditionCode::{self, AtLeast, AtMost, Equal, Greater, Less};
use super::*;

const IMMEDIATES: [i32; 7] = [0, 1, -1, 127, 128, i32::MAX, i32::MIN];

fn gpr(bytes: usize, reg: u8) -> String {
    let full = GPRS[usize::from(reg)];
    match (reg, bytes) {
        (_, 8) => full.into(),
        (8.., 4) => format!("{full}d"),
        (8.., 2) => format!("{full}w"),
        (8.., _) => format!("{full}b"),
        (_, 4) => format!("e{}", &full[1..]),
        (_, 2) => full[1..].into(),
        _ => format!("{}l", full[1..].trim_end_matches('x')),
    }
}

fn operand(bytes: usize, rm: Rm) -> String {
    if let Rm::Register(reg) = rm { gpr(bytes, reg) } else { memory(bytes, rm) }
}

fn operands() -> impl Iterator<Item = Rm> {
    (0..16).map(Rm::Register).chain(addresses())
}

#[test]
fn moves_and_comparisons_take_every_register_and_address() {
    let mut checker = Checker::new();
    for (reg, rm) in (0..16).flat_map(|reg| operands().map(move |rm| (reg, rm))) {
        for bytes in [1, 2, 4, 8] {
            let (register, other) = (gpr(bytes, reg), operand(bytes, rm));
            checker
                .check(false, &format!("mov {register},{other}"), |e| e.load(bytes, Gpr(reg), rm));
            checker
                .check(false, &format!("mov {other},{register}"), |e| e.store(bytes, rm, Gpr(reg)));
        }
        let register = gpr(8, reg);
        checker.check(false, &format!("cmp {register},{}", operand(8, rm)), |e| {
            e.compare(Gpr(reg), rm)
        });
        if !matches!(rm, Rm::Register(_)) {
            checker.check(false, &format!("lea {register},{}", address(rm)), |e| {
                e.load_address(Gpr(reg), rm)
            });
        }
    }
}

#[test]
fn every_base_goes_with_every_index_and_scale() {
    let mut checker = Checker::new();
    for (base, index) in (0..16).flat_map(|base| (0..16).map(move |index| (Gpr(base), Gpr(index))))
    {
        for scale in [1, 2, 4, 8].into_iter().filter(|_| gpr(8, index.0) != "rsp") {
            let rm = Rm::Memory { base, index: Some((index, scale)), displacement: -8 };
            checker.check(false, &format!("prefetcht0 {}", memory(1, rm)), |e| e.prefetch(rm));
        }
    }
    for rm in addresses() {
        checker.check(false, &format!("prefetcht0 {}", memory(1, rm)), |e| e.prefetch(rm));
    }
}

#[test]
fn immediates_keep_their_sign() {
    let mut checker = Checker::new();
    for value in IMMEDIATES {
        for reg in 0..16 {
            checker
                .check(false, &format!("add {},{value}", gpr(8, reg)), |e| e.add(Gpr(reg), value));
        }
        for rm in operands() {
            checker.check(false, &format!("cmp {},{value}", operand(8, rm)), |e| {
                e.compare_with(rm, value)
            });
        }
    }
}

#[test]
fn every_register_is_cleared() {
    let mut checker = Checker::new();
    for reg in 0..16 {
        checker.check(false, &format!("xor {0},{0}", gpr(4, reg)), |e| e.clear(Gpr(reg)));
    }
}

fn jump_name(condition: ConditionCode) -> &'static str {
    match condition {
        Equal => "je",
        Less => "jl",
        AtLeast => "jge",
        AtMost => "jle",
        Greater => "jg",
    }
}

#[test]
fn jumps_reach_their_targets_and_constants_follow_the_return() {
    let mut checker = Checker::new();
    for condition in [Equal, Less, AtLeast, AtMost, Greater] {
        for length in [0, 1, 100] {
            let mut e = Encoder::new(false);
            e.clear(Gpr(0));
            let forward = e.jump(condition);
            let again = e.position();
            (0..length).for_each(|_| e.clear(Gpr(1)));
            e.jump_back(condition, again);
            e.land(forward);
            let done = e.position();
            e.load(8, Gpr(0), Rm::Constant(2));
            let code = e.finish(&[1, 2, 3]);

            let (text, constants) = code.split_at(code.len() - 3);
            assert_eq!((text.len() % 64, constants), (0, &[1, 2, 3][..]));
            let name = jump_name(condition);
            let mut expected = vec!["xor eax,eax".into(), format!("{name} {done}")];
            expected.extend(vec!["xor ecx,ecx".into(); length]);
            expected.push(format!("{name} {again}"));
            expected.push(format!("mov rax,qword ptr [{}]", text.len() + 2));
            expected.extend(["vzeroupper".into(), "ret".into()]);
            let decoded = Decoder::new(64, text, DecoderOptions::NONE).into_iter();
            let found: Vec<_> = decoded.map(|instruction| checker.text(&instruction)).collect();
            let (body, padding) = found.split_at(expected.len());
            assert_eq!(body, expected);
            assert!(padding.iter().all(|line| line == "int3"), "{padding:?}");
        }
    }
}

#[test]
fn no_method_of_the_encoder_goes_unchecked() {
    let tests =
        [include_str!("mod.rs"), include_str!("scalar.rs"), include_str!("vector.rs")].concat();
    let methods = public_items(include_str!("../../src/backend/cpu/wide/encode.rs"));
    assert!(methods.contains(&"prefetch"));
    for method in methods {
        let is_called =
            ["e.", "Encoder::"].iter().any(|on| tests.contains(&format!("{on}{method}(")));
        assert!(is_called, "no test calls Encoder::{method}");
    }
}

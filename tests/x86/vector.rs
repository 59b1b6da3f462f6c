//! Every vector opcode, under VEX and EVEX.

use std::fs;
use std::panic::catch_unwind;

use cranegrad_ir::{BinaryOp, CompareOp, DType};

use super::super::encode::{Fields, Masking, Opcode};
use super::super::opcodes::*;
use super::*;
use crate::lower::loops::Shift;
use Operands::*;

/// The operands of an instruction, in Intel's order.
#[derive(Clone, Copy, PartialEq)]
enum Operands {
    /// `reg, rm`
    Unary,
    /// `reg, vvvv, rm`
    Binary,
    /// `reg, rm`, where `rm` is so many times shorter.
    Widening(usize),
    /// `reg, rm`, where `reg` is half as long.
    Narrowing,
    /// `rm, reg`, where `rm` is half as long.
    NarrowingStore,
    /// `reg, memory` of so many bytes.
    Splat(usize),
    /// `memory, reg`, of any length.
    Store,
    /// `memory, reg`, of any length, with no mask.
    UnmaskedStore,
    /// `memory, reg`, of the first 8 bytes.
    LowStore,
    /// `reg, vvvv, memory`
    MaskedLoad,
    /// `memory, vvvv, reg`
    MaskedStore,
    /// `reg, vvvv, rm`, where EVEX makes `reg` a mask register.
    Comparison,
    /// `reg, rm`, where `rm` is a mask register.
    FromMask,
    /// `vvvv, rm`, with this number in `reg`.
    Shifting(u8),
}

/// One opcode, and what it must decode as.
struct Form {
    /// The item of `opcodes.rs` that gives it.
    item: &'static str,
    opcode: Opcode,
    /// Its mnemonic under VEX and under EVEX, or "" if it does not exist there.
    mnemonics: [String; 2],
    operands: Operands,
    /// What follows the other operands.
    suffix: String,
}

/// Adds rows of an opcode, its mnemonic or one for each of VEX and EVEX, its operands, and any immediate.
macro_rules! add {
    ($forms:ident; $($opcode:expr => $vex:literal $(| $evex:literal)?, $operands:expr $(, $last:expr)?;)*) => {$(
        let mnemonics = [format!($vex) $(, format!($evex))?];
        $forms.push(Form {
            item: first_word(stringify!($opcode)),
            opcode: $opcode,
            mnemonics: [mnemonics[0].clone(), mnemonics[mnemonics.len() - 1].clone()],
            operands: $operands,
            suffix: String::new() $(+ &format!(",{}", $last))?,
        });
    )*};
}

fn fixed_forms() -> Vec<Form> {
    let mut forms = Vec::new();
    add! { forms;
        LOAD => "vmovups", Unary;
        STORE => "vmovups", Store;
        STREAM => "vmovntps", UnmaskedStore;
        STORE_LOW_WORD => "vmovq", LowStore;
        MASKED_LOAD => "vmaskmovps" | "", MaskedLoad;
        MASKED_STORE => "vmaskmovps" | "", MaskedStore;
        store_narrow(1) => "" | "vmovdqu8", Store;
        store_narrow(2) => "" | "vmovdqu16", Store;
        AND => "vandps", Binary;
        OR => "vorps", Binary;
        XOR => "vxorps", Binary;
        INT_MUL => "vpmulld", Binary;
        INT_MIN => "vpminsd", Binary;
        INT_MAX => "vpmaxsd", Binary;
        INT_TO_SINGLE => "vcvtdq2ps", Unary;
        EXTEND_INTS => "vpmovsxdq", Widening(2);
        SINGLE_TO_DOUBLE => "vcvtps2pd", Widening(2);
        DOUBLE_TO_SINGLE => "vcvtpd2ps", Narrowing;
        HALF_TO_SINGLE => "vcvtph2ps", Widening(2);
        SINGLE_TO_HALF => "vcvtps2ph", NarrowingStore, 0;
        byte_binary(BinaryOp::Add) => "vpaddb" | "", Binary;
        byte_binary(BinaryOp::Sub) => "vpsubb" | "", Binary;
        byte_binary(BinaryOp::Min) => "vpminub" | "", Binary;
        byte_binary(BinaryOp::Max) => "vpmaxub" | "", Binary;
        SHUFFLE_BYTES => "vpshufb", Binary;
        SHUFFLE_LANES.with(0x4e) => "vshufps", Binary, 0x4e;
        PERMUTE => "vpermd", Binary;
        PICK_HALVES.with(0x20) => "vperm2f128" | "", Binary, 0x20;
        PICK_QUARTERS.with(0x44) => "" | "vshuff32x4", Binary, 0x44;
        PICK_QUARTERS.with(0xb1) => "" | "vshuff32x4", Binary, 0xb1_u8 as i8;
        BLEND.with(3 << 4) => "vblendvps" | "", Binary, "ymm3";
        BLEND.with(15 << 4) => "vblendvps" | "", Binary, "ymm15";
        TEST_BITS => "" | "vptestmd", Comparison;
    }
    for &dtype in DType::ALL {
        let (mnemonic, operands) = match dtype {
            DType::I8 => ("vpmovsxbd", Widening(4)),
            DType::I16 => ("vpmovsxwd", Widening(2)),
            DType::Bool | DType::U8 | DType::F8E4M3 | DType::F8E5M2 => ("vpmovzxbd", Widening(4)),
            DType::F16 | DType::BF16 => ("vpmovzxwd", Widening(2)),
            DType::I32 | DType::I64 | DType::F32 | DType::F64 => ("vmovups", Unary),
            #[allow(unreachable_patterns)]
            _ => panic!("no load is expected for {dtype}"),
        };
        add! { forms; load(dtype) => "{mnemonic}", operands; }
    }
    forms
}

/// The forms that exist for elements of both 32 and 64 bits.
fn sized_forms(wide: bool) -> Vec<Form> {
    let mut forms = Vec::new();
    let (float, int, bytes) = if wide { ("d", "q", 8) } else { ("s", "d", 4) };
    add! { forms;
        blend_by_k(wide) => "" | "vblendmp{float}", Binary;
        k_to_lanes(wide) => "" | "vpmovm2{int}", FromMask;
        splat(wide) => "vbroadcasts{float}", Splat(bytes);
        int_add(wide) => "vpadd{int}", Binary;
        int_sub(wide) => "vpsub{int}", Binary;
        sqrt(wide) => "vsqrtp{float}", Unary;
        either_is_nan(wide) => "vcmpunordp{float}", Comparison;
        int_equal(wide) => "vpcmpeq{int}", Comparison;
        int_greater(wide) => "vpcmpgt{int}", Comparison;
    }
    // Bit 3 of the immediate suppresses the precision exception.
    for (mode, immediate) in [(0, 0b1000), (1, 0b1001), (2, 0b1010), (3, 0b1011)] {
        add! { forms; round(mode, wide) => "vroundp{float}" | "vrndscalep{float}", Unary, immediate; }
    }
    for &op in BinaryOp::ALL.iter().filter(|&&op| catch_unwind(|| float_binary(op, wide)).is_ok()) {
        add! { forms; float_binary(op, wide) => "v{op}p{float}", Binary; }
    }
    for &op in CompareOp::ALL {
        let name = if op == CompareOp::Ne { "neq" } else { op.name() };
        add! { forms; float_test(op, wide) => "vcmp{name}p{float}", Comparison; }
    }
    for form in [MulAdd::FactorByMemory, MulAdd::FactorPlusMemory, MulAdd::Addend] {
        let order = match form {
            MulAdd::FactorByMemory => 132,
            MulAdd::FactorPlusMemory => 213,
            MulAdd::Addend => 231,
        };
        add! { forms; mul_add(form, wide) => "vfmadd{order}p{float}", Binary; }
    }
    for direction in [Shift::Left, Shift::Right, Shift::RightSigned] {
        let name = match direction {
            Shift::Left => "sll",
            Shift::Right => "srl",
            // `takes` refuses it, since AVX2 has no such instruction.
            Shift::RightSigned if wide => continue,
            Shift::RightSigned => "sra",
        };
        for amount in [0, 8 * bytes as u32 - 1] {
            let reg = shift(direction, amount, wide).1;
            add! { forms; shift(direction, amount, wide).0 => "vp{name}{int}", Shifting(reg), amount; }
        }
    }
    forms
}

fn vector_register(bytes: usize, number: u8) -> String {
    format!("{}mm{number}", ["x", "y", "z"][bytes.max(16).ilog2() as usize - 4])
}

impl Form {
    /// The instruction with these fields, if it takes them.
    fn expected(
        &self,
        is_evex: bool,
        Fields { reg, vvvv, rm, bytes, masking }: Fields,
    ) -> Option<String> {
        let (full, is_masked) = (if is_evex { 64 } else { 32 }, masking != Masking::None);
        let to_mask = is_evex && self.operands == Comparison;
        let is_memory = !matches!(rm, Rm::Register(_));
        let takes = match self.operands {
            Store => is_memory && masking != Masking::Zero,
            UnmaskedStore => is_memory && !is_masked,
            LowStore => is_memory && !is_masked && bytes == 16,
            _ if bytes != full => false,
            NarrowingStore => !is_masked,
            Splat(_) | MaskedLoad | MaskedStore => is_memory,
            Comparison => !to_mask || (reg < 8 && masking != Masking::Zero),
            FromMask => matches!(rm, Rm::Register(..8)) && !is_masked,
            Shifting(own) => reg == own && (is_evex || !is_memory),
            Unary | Binary | Widening(_) | Narrowing => true,
        };
        let has_vvvv =
            matches!(self.operands, Binary | MaskedLoad | MaskedStore | Comparison | Shifting(_));
        if !takes || (vvvv != 0 && !has_vvvv) {
            return None;
        }

        let other = |bytes| match rm {
            Rm::Register(number) if self.operands == FromMask => format!("k{number}"),
            Rm::Register(number) => vector_register(bytes, number),
            _ => memory(bytes, rm),
        };
        let own = if to_mask { format!("k{reg}") } else { vector_register(bytes, reg) };
        let vvvv = vector_register(bytes, vvvv);
        let mut operands = match self.operands {
            Unary | FromMask => vec![own, other(bytes)],
            Binary | MaskedLoad | Comparison => vec![own, vvvv, other(bytes)],
            Widening(factor) => vec![own, other(bytes / factor)],
            Narrowing => vec![vector_register(bytes / 2, reg), other(bytes)],
            NarrowingStore => vec![other(bytes / 2), own],
            Splat(element) => vec![own, other(element)],
            Store | UnmaskedStore => vec![other(bytes), own],
            LowStore => vec![other(8), own],
            MaskedStore => vec![other(bytes), vvvv, own],
            Shifting(_) => vec![vvvv, other(bytes)],
        };
        operands[0] += match masking {
            Masking::None => "",
            Masking::Merge => "{k1}",
            Masking::Zero => "{k1}{z}",
        };
        Some(format!(
            "{} {}{}",
            self.mnemonics[usize::from(is_evex)],
            operands.join(","),
            self.suffix
        ))
    }

    /// Checks each value of each field, at each length and with each mask that the instruction takes.
    fn check(&self, is_evex: bool, checker: &mut Checker) {
        let (registers, lengths, maskings): (_, &[_], &[_]) = match is_evex {
            true => (32, &[16, 32, 64], &[Masking::None, Masking::Merge, Masking::Zero]),
            false => (16, &[16, 32], &[Masking::None]),
        };
        let reg = if let Shifting(reg) = self.operands { reg } else { 1 };
        let far = Rm::Memory { base: Gpr(11), index: Some((Gpr(8), 4)), displacement: 64 };
        let mut choices = Vec::new();
        for number in 0..registers {
            choices.push((reg, 0, Rm::Register(number)));
            for rm in [Rm::Register(2), far] {
                choices.extend([(number, 0, rm), (reg, number, rm)]);
            }
            choices.push((number, number ^ 11, Rm::Register(registers - 1 - number)));
        }
        choices.extend(addresses().into_iter().map(|rm| (reg, 0, rm)));

        let mut count = 0;
        for (&bytes, &masking) in
            lengths.iter().flat_map(|bytes| maskings.iter().map(move |own| (bytes, own)))
        {
            for &(reg, vvvv, rm) in &choices {
                let fields = Fields { reg, vvvv, rm, bytes, masking };
                let Some(expected) = self.expected(is_evex, fields) else { continue };
                let prefix = checker.check(is_evex, &expected, |e| e.vector(self.opcode, fields));
                assert_eq!(prefix == 0x62, is_evex, "{expected}");
                count += 1;
            }
        }
        assert!(count >= registers.into(), "{} was checked only {count} times", self.item);
    }
}

fn forms() -> impl Iterator<Item = Form> {
    [fixed_forms(), sized_forms(false), sized_forms(true)].into_iter().flatten()
}

fn check_all(is_evex: bool) {
    let mut checker = Checker::new();
    for form in forms().filter(|form| !form.mnemonics[usize::from(is_evex)].is_empty()) {
        form.check(is_evex, &mut checker);
    }
}

#[test]
fn each_vex_form_decodes_as_its_instruction() {
    check_all(false);
}

#[test]
fn each_evex_form_decodes_as_its_instruction() {
    check_all(true);
}

#[test]
fn no_opcode_goes_unchecked() {
    let checked: Vec<_> = forms().map(|form| form.item).collect();
    let items = public_items(include_str!("../../src/backend/cpu/wide/opcodes.rs"));
    assert!(items.contains(&"LOAD") && items.contains(&"sqrt") && items.contains(&"shift"));
    for item in items.into_iter().filter(|&item| item != "with") {
        assert!(checked.contains(&item), "opcodes::{item} has no row in tests/x86/vector.rs");
    }
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/backend/cpu/wide")).unwrap()
    {
        let path = entry.unwrap().path();
        let makes_opcodes = fs::read_to_string(&path).unwrap().contains("Opcode {");
        let may = path.ends_with("opcodes.rs") || path.ends_with("encode.rs");
        assert!(may || !makes_opcodes, "{} makes an opcode outside opcodes.rs", path.display());
    }
}

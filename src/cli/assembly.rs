//! Machine code as text.

use std::collections::BTreeSet;

use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind};

use crate::backend::cpu::MachineCode;

const CONSTANTS_PER_LINE: usize = 16;

/// The disassembly of `code`. Each line has an offset, and a `>` if something jumps there.
pub(super) fn listing(code: &MachineCode) -> String {
    let MachineCode { name, bytes, relocations, listing } = code;
    let mut text = format!("; {name}, {} bytes\n", bytes.len());
    if let Some(listing) = listing {
        return text + listing;
    }
    let (insts, targets) = decode(bytes);
    let mut formatter = formatter();
    for inst in &insts {
        let (start, end) = (inst.ip() as usize, inst.next_ip() as usize);
        let mark = if targets.contains(&inst.ip()) { '>' } else { ' ' };
        text += &format!("{start:#06x} {mark} ");
        formatter.format(inst, &mut text);
        for (_, callee) in relocations.iter().filter(|(offset, _)| (start..end).contains(offset)) {
            text += &format!("  ; the address of {callee}");
        }
        text.push('\n');
    }
    let read = insts.iter().filter(|inst| inst.is_ip_rel_memory_operand());
    let constants = read.map(|inst| inst.ip_rel_memory_address() as usize).min();
    for start in (constants.unwrap_or(bytes.len())..bytes.len()).step_by(CONSTANTS_PER_LINE) {
        let own = bytes[start..].iter().take(CONSTANTS_PER_LINE);
        let own: String = own.map(|byte| format!(" {byte:02x}")).collect();
        text += &format!("{start:#06x}   .bytes {own}\n");
    }
    text
}

/// The instructions, and the targets of their jumps. Constants follow the last that can be reached.
fn decode(bytes: &[u8]) -> (Vec<Instruction>, BTreeSet<u64>) {
    let (mut insts, mut targets) = (Vec::new(), BTreeSet::new());
    for inst in Decoder::new(64, bytes, DecoderOptions::NONE) {
        insts.push(inst);
        if inst.op0_kind() == OpKind::NearBranch64 && inst.mnemonic() != Mnemonic::Call {
            targets.insert(inst.near_branch_target());
        }
        let stops = matches!(inst.mnemonic(), Mnemonic::Ret | Mnemonic::Jmp | Mnemonic::Ud2);
        if stops && targets.last().is_none_or(|&last| last < inst.next_ip()) {
            break;
        }
    }
    (insts, targets)
}

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(8);
    formatter
}

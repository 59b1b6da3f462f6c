//! The x86 encoder against the decoder of `iced-x86`: `cargo test --lib x86`. No code is run.
//!
//! Each expectation is the instruction as Intel's manual writes it, so none repeats a byte of the encoder's.

mod scalar;
mod vector;

use iced_x86::{
    Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, MemorySizeOptions,
};

use super::encode::{Encoder, Gpr, Rm};

const GPRS: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
/// Where the constants of a routine of one instruction begin.
const CONSTANTS: usize = 64;

struct Checker(IntelFormatter);

impl Checker {
    fn new() -> Checker {
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_memory_size_options(MemorySizeOptions::Always);
        options.set_number_base(iced_x86::NumberBase::Decimal);
        options.set_always_show_scale(true);
        options.set_signed_immediate_operands(true);
        options.set_show_branch_size(false);
        options.set_branch_leading_zeros(false);
        Checker(formatter)
    }

    fn text(&mut self, instruction: &Instruction) -> String {
        let mut text = String::new();
        self.0.format(instruction, &mut text);
        text
    }

    /// Asserts that `emit` gives the `expected` instruction and no further byte, and gives its first byte.
    #[track_caller]
    fn check(&mut self, is_evex: bool, expected: &str, emit: impl FnOnce(&mut Encoder)) -> u8 {
        let mut e = Encoder::new(is_evex);
        emit(&mut e);
        let len = e.position();
        let code = e.finish(&[]);
        let instruction = Decoder::new(64, &code, DecoderOptions::NONE).decode();
        let found = (&*self.text(&instruction), instruction.len());
        assert_eq!(found, (expected, len), "{:02x?}", &code[..len]);
        code[0]
    }
}

/// Every base with and without an index, every index and scale, and displacements of every size.
fn addresses() -> Vec<Rm> {
    let memory = |base, index, displacement| Rm::Memory { base: Gpr(base), index, displacement };
    let mut all = vec![Rm::Constant(0), Rm::Constant(4096)];
    for reg in 0..16 {
        all.push(memory(reg, None, 0));
        let index = if GPRS[usize::from(reg)] == "rsp" { 12 } else { reg };
        all.extend(
            [1, 2, 4, 8]
                .map(|scale| memory(reg ^ (scale as u8 + 3), Some((Gpr(index), scale)), 24)),
        );
    }
    // EVEX would multiply a short displacement by the size of the operand, so these include such multiples.
    let displacements = [
        1,
        -1,
        4,
        8,
        16,
        32,
        64,
        -64,
        127,
        128,
        -128,
        -129,
        127 * 64,
        128 * 64,
        i32::MAX,
        i32::MIN,
    ];
    for displacement in displacements {
        all.extend([None, Some((Gpr(0), 4))].map(|index| memory(7, index, displacement)));
    }
    all
}

fn address(rm: Rm) -> String {
    match rm {
        Rm::Memory { base, index, displacement } => {
            let index =
                index.map(|(index, scale)| format!("+{}*{scale}", GPRS[usize::from(index.0)]));
            let displacement = (displacement != 0).then(|| format!("{displacement:+}"));
            let [index, displacement] = [index, displacement].map(Option::unwrap_or_default);
            format!("[{}{index}{displacement}]", GPRS[usize::from(base.0)])
        }
        Rm::Constant(offset) => format!("[{}]", CONSTANTS + offset),
        Rm::Register(_) => unreachable!("a register has no address"),
    }
}

fn memory(bytes: usize, rm: Rm) -> String {
    let sizes = ["byte", "word", "dword", "qword", "xmmword", "ymmword", "zmmword"];
    format!("{} ptr {}", sizes[bytes.ilog2() as usize], address(rm))
}

/// The names of the public functions and constants in `source`.
fn public_items(source: &str) -> Vec<&str> {
    let items = source.lines().filter_map(|line| line.trim().strip_prefix("pub "));
    let items = items.filter(|item| item.starts_with("fn ") || item.starts_with("const "));
    items
        .map(|item| first_word(item.trim_start_matches("const ").trim_start_matches("fn ")))
        .collect()
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

//! What the fuzz targets share, and the generator of sequences of public calls.

pub mod sequences;

use std::sync::Once;

use cranegrad::ir::generate::{Choices, Fault, Flavour, Options, Program, search};

/// Tries `property` on the program that `bytes` lead to, with one of these `flavours`, and one of
/// these `budgets` of elements. If it fails, prints the shrunk program as an IR file, and aborts.
pub fn fuzz(
    bytes: &[u8],
    flavours: &[Flavour],
    budgets: &[usize],
    property: impl Fn(&Program) -> Result<(), Fault>,
) {
    let_panics_unwind();
    let mut choices = Choices::from_bytes(bytes);
    let options = Options::new(choices.pick(flavours))
        .max_elements(choices.pick(budgets))
        .max_steps(choices.pick(&[4, 12, 24]));
    let options = if choices.below(4) == 3 { options.failing() } else { options };
    if let Err(failure) = search(choices, &options, property) {
        eprintln!("Save this in tests/filetests/:\n\n{failure}");
        std::process::abort();
    }
}

/// Checks the sequence of calls that `bytes` lead to. If it fails, prints it shrunk, and aborts.
pub fn fuzz_sequence(bytes: &[u8]) {
    let_panics_unwind();
    if let Err(failure) = sequences::check(bytes) {
        eprintln!("{failure:?}");
        std::process::abort();
    }
}

/// libFuzzer's hook aborts at a panic, before the input could shrink.
fn let_panics_unwind() {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| std::panic::set_hook(Box::new(|_| {})));
}

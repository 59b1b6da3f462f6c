//! What the fuzz targets on generated programs share.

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
    // libFuzzer's hook aborts at a panic, before the program could shrink.
    static QUIET: Once = Once::new();
    QUIET.call_once(|| std::panic::set_hook(Box::new(|_| {})));

    let mut choices = Choices::from_bytes(bytes);
    let options = Options::new(choices.pick(flavours))
        .max_elements(choices.pick(budgets))
        .max_steps(choices.pick(&[4, 12, 24]));
    if let Err(failure) = search(choices, &options, property) {
        eprintln!("Save this in tests/filetests/:\n\n{failure}");
        std::process::abort();
    }
}

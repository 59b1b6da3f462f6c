//! Compiled code gives what the interpreter does.

#![no_main]

use cranegrad::ir::generate::Flavour;
use cranegrad::testing::compiled_code_agrees;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The interpreter takes long over a large program, so most are small.
    let budgets = [&[64; 20][..], &[300; 30], &[1500; 10], &[10_000; 3], &[150_000]].concat();
    cranegrad_fuzz::fuzz(bytes, Flavour::ALL, &budgets, compiled_code_agrees);
});

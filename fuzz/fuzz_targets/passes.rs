//! Each pass, in any legal order, gives a valid graph that means the same to the interpreter.

#![no_main]

use cranegrad::ir::generate::{Flavour, properties};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    cranegrad_fuzz::fuzz(bytes, Flavour::ALL, &[16, 64, 200], properties::passes_in_any_order);
});

//! A generated graph prints and parses back exactly, before and after it is optimised.

#![no_main]

use cranegrad::ir::generate::{Flavour, properties};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    cranegrad_fuzz::fuzz(bytes, Flavour::ALL, &[16, 200], properties::printing);
});

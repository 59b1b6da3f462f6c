//! A sequence of public calls means the same in `jit`, by tape and split, and keeps no memory.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cranegrad_fuzz::fuzz_sequence(bytes));

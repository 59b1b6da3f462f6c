//! Both modes of differentiation agree with finite differences, and compiled gradients with interpreted ones.

#![no_main]

use cranegrad::ir::generate::{Flavour, properties};
use cranegrad::testing::compiled_code_agrees;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    cranegrad_fuzz::fuzz(bytes, &[Flavour::Differentiable], &[16, 64, 300], |program| {
        properties::derivatives(program)?;
        properties::with_gradients(program)?.as_ref().map_or(Ok(()), compiled_code_agrees)
    });
});

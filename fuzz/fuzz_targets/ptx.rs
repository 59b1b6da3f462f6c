//! Simulated PTX gives what the interpreter does.

#![no_main]

use std::sync::LazyLock;

use cranegrad::Device;
use cranegrad::cuda::Architecture;
use cranegrad::ir::generate::Flavour;
use cranegrad::testing::compiled_code_agrees_on;

static GPUS: LazyLock<Vec<Device>> =
    LazyLock::new(|| Architecture::ALL.iter().copied().map(simulated_gpu::new).collect());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The interpreter and the simulator take long over a large program, so most are small.
    let budgets = [&[64; 20][..], &[300; 25], &[1500; 15], &[10_000; 3], &[50_000]].concat();
    cranegrad_fuzz::fuzz(bytes, Flavour::ALL, &budgets, |program| {
        compiled_code_agrees_on(program, GPUS[(program.seed % GPUS.len() as u64) as usize])
    });
});

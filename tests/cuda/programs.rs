//! Generated programs, on a GPU against the interpreter.

use cranegrad::ir::generate::{
    Choices, Failure, Fault, Flavour, Options, Program, properties, search,
};
use cranegrad::testing::{compiled_code_agrees_on, strategies};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::gpus;

fn scaled(count: u32) -> u32 {
    count * std::env::var("CRANEGRAD_SEEDS").map_or(1, |factor| factor.parse().unwrap())
}

/// On the GPU that the program's seed picks.
fn agrees(program: &Program) -> Result<(), Fault> {
    compiled_code_agrees_on(program, gpus()[(program.seed % gpus().len() as u64) as usize])
}

fn holds(
    count: u32,
    options: Options,
    property: fn(&Program) -> Result<(), Fault>,
) -> Result<(), Failure> {
    (0..scaled(count))
        .try_for_each(|seed| search(Choices::from_seed(seed.into()), &options, property))
}

#[test]
fn exact_programs_give_the_same_bits() -> Result<(), Failure> {
    holds(400, Options::new(Flavour::Exact), agrees)
}

#[test]
fn smooth_programs_agree() -> Result<(), Failure> {
    holds(200, Options::new(Flavour::Smooth), agrees)
}

#[test]
fn programs_with_writes_agree() -> Result<(), Failure> {
    holds(150, Options::new(Flavour::Aliased), agrees)
}

#[test]
fn programs_at_the_edges_agree() -> Result<(), Failure> {
    holds(150, Options::new(Flavour::Edge).max_elements(300), agrees)
}

#[test]
fn a_program_that_gives_an_infinite_value_no_weight_agrees() -> Result<(), Failure> {
    let options = Options::new(Flavour::Edge).max_elements(300);
    search(Choices::from_seed(8609), &options, agrees)
}

#[test]
fn failing_programs_keep_their_error_and_change_nothing() -> Result<(), Failure> {
    let failing = |flavour| Options::new(flavour).max_elements(300).failing();
    Flavour::ALL.iter().try_for_each(|&flavour| holds(40, failing(flavour), agrees))
}

#[test]
fn gradients_agree() -> Result<(), Failure> {
    holds(100, Options::new(Flavour::Differentiable), |program| {
        properties::with_gradients(program)?.as_ref().map_or(Ok(()), agrees)
    })
}

#[test]
fn programs_large_enough_for_whole_blocks_agree() -> Result<(), Failure> {
    holds(20, Options::new(Flavour::Exact).max_elements(40_000), agrees)
}

proptest! {
    #![proptest_config(Config {
        cases: scaled(60),
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    })]

    #[test]
    fn long_programs_agree(program in strategies::program(Options::new(Flavour::Exact).max_elements(200).max_steps(40))) {
        agrees(&program).map_err(|fault| TestCaseError::fail(format!("{fault}\n{program}")))?;
    }
}

#[test]
fn the_programs_that_once_failed_pass() -> Result<(), Fault> {
    for entry in std::fs::read_dir("tests/filetests")? {
        let program: Program = std::fs::read_to_string(entry?.path())?.parse()?;
        gpus().iter().try_for_each(|&gpu| compiled_code_agrees_on(&program, gpu))?;
    }
    Ok(())
}

//! Compiled code against the interpreter, on generated programs and on those that once failed.

use cranegrad::ir::generate::{
    Choices, Failure, Fault, Flavour, Options, Program, properties, search,
};
use cranegrad::ir::passes::PIPELINE;
use cranegrad::testing::compiled_code_agrees;
use proptest::prelude::*;

use crate::{scaled, seeded};

type Property = fn(&Program) -> Result<(), Fault>;

fn holds(count: u32, options: Options, property: Property) -> Result<(), Failure> {
    (0..scaled(count))
        .try_for_each(|seed| search(Choices::from_seed(seed.into()), &options, property))
}

fn gradients_agree(program: &Program) -> Result<(), Fault> {
    properties::with_gradients(program)?.as_ref().map_or(Ok(()), compiled_code_agrees)
}

#[test]
fn exact_programs_give_the_same_bits() -> Result<(), Failure> {
    holds(600, Options::new(Flavour::Exact), compiled_code_agrees)
}

#[test]
fn smooth_programs_agree() -> Result<(), Failure> {
    holds(300, Options::new(Flavour::Smooth), compiled_code_agrees)
}

#[test]
fn programs_with_writes_agree() -> Result<(), Failure> {
    holds(300, Options::new(Flavour::Aliased), compiled_code_agrees)
}

#[test]
fn programs_at_the_edges_agree() -> Result<(), Failure> {
    holds(400, Options::new(Flavour::Edge).max_elements(300), compiled_code_agrees)
}

#[test]
fn failing_programs_keep_their_error_and_change_nothing() -> Result<(), Failure> {
    let failing = |flavour| Options::new(flavour).max_elements(300).failing();
    Flavour::ALL.iter().try_for_each(|&flavour| holds(80, failing(flavour), compiled_code_agrees))
}

#[test]
fn compiled_gradients_agree() -> Result<(), Failure> {
    holds(200, Options::new(Flavour::Differentiable), gradients_agree)
}

#[test]
fn programs_large_enough_for_threads_agree() -> Result<(), Failure> {
    holds(30, Options::new(Flavour::Exact).max_elements(200_000), compiled_code_agrees)?;
    holds(20, Options::new(Flavour::Smooth).max_elements(200_000), compiled_code_agrees)
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn long_programs_agree(program in cranegrad::testing::strategies::program(Options::new(Flavour::Exact).max_elements(200).max_steps(40))) {
        compiled_code_agrees(&program).map_err(|fault| TestCaseError::fail(format!("{fault}\n{program}")))?;
    }
}

/// Each file is in the form that a fuzzer or a test prints, and must have every property.
#[test]
fn the_programs_that_once_failed_pass() -> Result<(), Fault> {
    let all: [Property; 6] = [
        properties::printing,
        |program| properties::passes(program, PIPELINE),
        properties::passes_in_any_order,
        properties::derivatives,
        compiled_code_agrees,
        gradients_agree,
    ];
    let mut count = 0;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/filetests"))? {
        let path = entry?.path();
        let outcome = std::fs::read_to_string(&path)?
            .parse()
            .and_then(|program| all.iter().try_for_each(|property| property(&program)));
        outcome.map_err(|fault| format!("{}: {fault}", path.display()))?;
        count += 1;
    }
    assert!(count > 0);
    Ok(())
}

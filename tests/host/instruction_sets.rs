//! Processors with less than this one has. The choice is made once, so each gets a process.

use cranegrad::custom::InstructionSet;
use cranegrad::ir::generate::{Choices, Failure, Flavour, Options, search};
use cranegrad::testing::compiled_code_agrees;
use cranegrad::{ErrorKind, Tensor, jit};

use crate::support::{assert_fails, assert_like_interpreter, process, vector, wave};

const LIMIT: &str = "CRANEGRAD_INSTRUCTION_SET";

/// Whether this is the process for `limit`. If not, runs the present test in one.
pub fn is_limited_to(limit: &str) -> bool {
    if std::env::var(LIMIT).is_ok_and(|own| own == limit) {
        return true;
    }
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let mut child = process::command(std::env::current_exe().unwrap());
    let output = child.args(["--exact", &test]).env(LIMIT, limit).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{}\n{text}", output.status);
    false
}

fn programs_agree() -> Result<(), Failure> {
    // Odd rows start at every alignment, which without AVX some instructions mind.
    let model = |args: &[Tensor]| args[0].relu()?.linear(&args[1], None)?.gelu()?.softmax(1);
    assert_like_interpreter(&model, &[wave(&[9, 67]), wave(&[71, 67])], 1e-5);
    let cases = (0..200).zip(Flavour::ALL.iter().cycle());
    cases.into_iter().try_for_each(|(seed, &flavour)| {
        let options = Options::new(flavour).max_elements(if seed % 5 == 0 { 3000 } else { 300 });
        search(Choices::from_seed(seed), &options, compiled_code_agrees)
    })
}

#[test]
fn without_avx2_and_fma() -> Result<(), Failure> {
    if !is_limited_to("baseline") {
        return Ok(());
    }
    assert_eq!(InstructionSet::current(), InstructionSet::Baseline);
    let report = jit(|x: &Tensor| x.square()?.add(1)).inspect(&wave(&[100])).unwrap();
    let clif = &report.kernels[0].clif;
    assert!(!clif.contains("call") && !clif.contains("fma"), "{clif}");
    programs_agree()
}

#[test]
fn without_avx512() -> Result<(), Failure> {
    if !is_limited_to("avx2") {
        return Ok(());
    }
    assert!(InstructionSet::current() <= InstructionSet::Avx2);
    programs_agree()
}

#[test]
fn an_unknown_set_is_an_error() {
    if is_limited_to("mmx") {
        let exp = jit(|x: &Tensor| x.exp());
        assert_fails(exp.call(&vector(&[1.0])), ErrorKind::Argument, LIMIT);
    }
}

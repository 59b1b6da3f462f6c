//! The pipeline keeps the meaning of a generated graph, as the interpreter defines it.

#![no_main]

use std::error::Error;

use cranegrad_ir::generate::{Choices, Flavour, Options, Program};
use cranegrad_ir::{interpret, passes};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut choices = Choices::from_bytes(bytes);
    let flavour = choices.pick(&[Flavour::Exact, Flavour::Smooth]);
    let options = Options { max_elements: 64, ..Options::new(flavour) };
    let program = Program::generate(&mut choices, &options);
    if let Err(fault) = check(&program) {
        panic!("{fault}\n{program}");
    }
});

fn check(program: &Program) -> Result<(), Box<dyn Error>> {
    let optimised = passes::run(passes::PIPELINE, &program.graph, |_, _, _| {})?;
    optimised.verify()?;
    let expected = interpret(&program.graph, &program.inputs)?;
    Ok(program.compare(&expected, &interpret(&optimised, &program.inputs)?)?)
}

//! Compiled code against the interpreter, on a generated program.

use cranegrad_ir::generate::{Choices, Fault, Flavour, Program};
use cranegrad_ir::{Literal, Scalar};

use super::FILLER;
use crate::error::{Error, ErrorKind};
use crate::lower::thresholds::Thresholds;
use crate::program::{self, Backend, Options};
use crate::runtime::device::Device;
use crate::runtime::memory::Array;

/// The property that the program, compiled, gives what the interpreter does, or fails as that does
/// and changes no input. Its seed picks the layouts of its inputs, three times in four a
/// [checked](Backend::Checked) run, and every other time the optimisations that are otherwise kept for
/// large data.
pub fn compiled_code_agrees(program: &Program) -> Result<(), Fault> {
    compiled_code_agrees_on(program, Device::Cpu)
}

/// [`compiled_code_agrees`] on `device`. The seed also picks whether a scalar is there or in CPU memory.
pub fn compiled_code_agrees_on(program: &Program, device: Device) -> Result<(), Fault> {
    let mut choices = Choices::from_seed(program.seed);
    let inputs = program.inputs.iter().map(|input| stored(input, device, &mut choices));
    let mut inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let layouts: Vec<_> = inputs.iter().map(Array::layout).collect();
    // A checked run moves its inputs, so only a plain one shows a write to a buffer that is shared.
    let backend = if choices.below(4) == 0 { Backend::Compiled } else { Backend::Checked };
    let shared = (backend == Backend::Compiled).then(|| inputs.clone());
    let options = Options::new(backend);
    let thresholds = match (choices.below(2), program.flavour) {
        (0, _) => options.thresholds,
        // Each product is then held to its own rounding, and Winograd's method only bounds a window's.
        (_, Flavour::Edge) => &Thresholds { allows_winograd: false, ..Thresholds::MINIATURE },
        _ => &Thresholds::MINIATURE,
    };
    let options = Options { thresholds, ..options }.on(device)?;
    let is_refusal = |error: &Error| error.kind() == ErrorKind::Shape && program.has_huge_sizes();
    let compiled = match program::Program::compile(&program.graph, &layouts, options) {
        Err(error) if is_refusal(&error) => return Ok(()),
        compiled => compiled?,
    };
    let results = compiled.run(&mut inputs, &program.sizes);
    let has_failed = results.is_err();
    if !results.as_ref().is_err_and(is_refusal) {
        program.compare_run(results.and_then(|all| all.iter().map(Array::to_literal).collect()))?;
    }

    // A program may use up only the inputs that it says it does, only if it has them to itself, and
    // only if it succeeds.
    for (input, array) in shared.as_ref().unwrap_or(&inputs).iter().enumerate() {
        let is_kept = has_failed || shared.is_some() || !compiled.overwrites(input);
        if is_kept && array.to_literal()? != program.inputs[input] {
            return Err(format!("input {input} has changed").into());
        }
    }
    Ok(())
}

/// `literal`, stored in row-major order or, with gaps and an offset, in a rotated order of its dims.
fn stored(literal: &Literal, device: Device, choices: &mut Choices) -> Result<Array, Fault> {
    let dims = literal.dims();
    if dims.is_empty() && device != Device::Cpu && choices.below(2) == 0 {
        return Ok(Array::from_literal(literal)?);
    } else if dims.is_empty() || choices.below(3) > 0 {
        return Ok(Array::from_literal(literal)?.to(device)?);
    }
    let (first, offset) = (choices.below(dims.len()), choices.below(3));
    let (mut strides, mut span) = (vec![0; dims.len()], 1 + choices.below(2));
    for dim in (first..dims.len()).chain(0..first).rev() {
        strides[dim] = span;
        span = span * dims[dim] + choices.below(2);
    }
    let mut storage = vec![Scalar::Int(FILLER.into()); offset + span];
    super::scatter(literal.elements(), dims, &strides, &mut storage[offset..]);
    let storage = Literal::new(literal.dtype(), &[storage.len()], storage)?;
    Ok(Array::from_literal(&storage)?.to(device)?.restride(dims, &strides, offset)?)
}

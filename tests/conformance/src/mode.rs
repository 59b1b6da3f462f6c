//! The ways to run a case, forward and backward.

use cranegrad::cuda::Architecture;
use cranegrad::{Backend, Report, Result, Tensor, Tree, backward, eval, jit, vjp};

use crate::case::Case;
use crate::evaluate::Values;
use crate::failure::{Failure, fail};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// One compiled program.
    Jit,
    /// The same, with guard zones and poison.
    Checked,
    /// The same, in the reference interpreter.
    Interpreter,
    /// Define by run: the outputs are read, and then `backward` is called.
    Tape,
    /// Two compiled programs.
    Split,
}

#[derive(Tree)]
pub struct Arguments {
    /// Those that are not differentiated are frozen.
    pub inputs: Vec<Tensor>,
    /// For each output, if it has one.
    pub cotangents: Vec<Option<Tensor>>,
}

#[derive(Tree)]
pub struct Results {
    pub outputs: Vec<Tensor>,
    /// One for each input that is differentiated.
    pub gradients: Vec<Tensor>,
}

/// Runs the case once more each time, with whatever was compiled before.
pub type Runner<'a> = Box<dyn Fn() -> Result<Results> + 'a>;

impl Mode {
    pub fn runner<'a>(self, case: &'a Case, arguments: &'a Arguments) -> Runner<'a> {
        match self {
            Mode::Jit | Mode::Checked | Mode::Interpreter => {
                let function =
                    jit(|arguments: &Arguments| joint(case, arguments)).backend(self.backend());
                Box::new(move || function.call(arguments))
            }
            Mode::Tape => Box::new(|| by_tape(case, arguments)),
            Mode::Split => {
                let function = jit(|inputs: &Vec<Tensor>| forward(case, inputs));
                Box::new(move || {
                    let (outputs, pullback) = function.vjp(&arguments.inputs)?;
                    let gradients = pullback.call(&cotangents(&outputs, arguments)?)?;
                    Ok(Results { outputs, gradients: chosen(case, &gradients) })
                })
            }
        }
    }

    /// The case's programs, for their device or else `architecture`. The tape's cannot be inspected.
    pub fn inspect(
        self,
        case: &Case,
        arguments: &Arguments,
        architecture: Option<Architecture>,
    ) -> Result<Vec<Report>, Failure> {
        Ok(match self {
            Mode::Jit if let Some(architecture) = architecture => {
                vec![jit(|own: &Arguments| joint(case, own)).inspect_ptx(arguments, architecture)?]
            }
            _ if architecture.is_some() => fail!("only `jit` can be inspected for the simulator"),
            Mode::Tape => fail!("the mode `tape` has nothing to inspect"),
            Mode::Split => {
                let function = jit(|inputs: &Vec<Tensor>| forward(case, inputs));
                <[_; 2]>::from(function.inspect_vjp(&arguments.inputs)?).into()
            }
            _ => {
                let function = jit(|arguments: &Arguments| joint(case, arguments));
                vec![function.backend(self.backend()).inspect(arguments)?]
            }
        })
    }

    fn backend(self) -> Backend {
        match self {
            Mode::Interpreter => Backend::Interpreter,
            Mode::Checked => Backend::Checked,
            _ => Backend::Compiled,
        }
    }
}

/// With no gradient to find, nothing is differentiated, so the interpreter sees the writes.
fn joint(case: &Case, arguments: &Arguments) -> Result<Results> {
    if case.differentiated().next().is_none() {
        return Ok(Results { outputs: forward(case, &arguments.inputs)?, gradients: Vec::new() });
    }
    let (outputs, pullback) = vjp(&arguments.inputs, |inputs| forward(case, inputs))?;
    let gradients = pullback.call(&cotangents(&outputs, arguments)?)?;
    Ok(Results { outputs, gradients: chosen(case, &gradients) })
}

fn by_tape(case: &Case, arguments: &Arguments) -> Result<Results> {
    let outputs = forward(case, &arguments.inputs)?;
    eval(&outputs)?;
    let pairs = outputs.iter().cloned().zip(cotangents(&outputs, arguments)?);
    let seeded: (Vec<_>, Vec<_>) =
        pairs.filter(|(y, _)| !y.is_frozen() && y.requires_grad()).unzip();
    if !seeded.0.is_empty() {
        backward(&seeded.0, &seeded.1)?;
    }
    let gradient = |leaf: Tensor| leaf.take_grad().map_or_else(|| leaf.full_like(0), Ok);
    Ok(Results {
        outputs,
        gradients: chosen(case, &arguments.inputs)
            .into_iter()
            .map(gradient)
            .collect::<Result<_>>()?,
    })
}

/// The outputs. Those from which no gradient flows back are frozen.
pub fn forward(case: &Case, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut values = Values::default();
    for (input, tensor) in case.inputs.iter().zip(inputs) {
        values.bind(&input.name, tensor.frozen(false));
    }
    values.run(&case.steps, 0..case.steps.len())?;
    let is_unseeded =
        |at: usize| case.outputs.get(at).is_some_and(|output| output.cotangent.is_none());
    let output = |(at, name): (usize, &String)| Ok(values.named(name)?.frozen(is_unseeded(at)));
    case.result_names().into_iter().enumerate().map(output).collect()
}

/// An error case has no cotangents, but its backward pass must run: each result gets ones.
fn cotangents(outputs: &[Tensor], arguments: &Arguments) -> Result<Vec<Tensor>> {
    let cotangent = |(at, output): (usize, &Tensor)| match arguments.cotangents.get(at) {
        Some(given) => Ok(given.as_ref().unwrap_or(output).clone()),
        None => Tensor::ones(output.sizes(), output.dtype()),
    };
    outputs.iter().enumerate().map(cotangent).collect()
}

fn chosen(case: &Case, for_each_input: &[Tensor]) -> Vec<Tensor> {
    case.differentiated().map(|at| for_each_input[at].clone()).collect()
}

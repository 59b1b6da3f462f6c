//! A case as one compiled function, from inputs and cotangents to outputs and gradients.

use std::str::FromStr;

use cranegrad::{Backend, ErrorKind, Jit, Tensor, Tree, jit, vjp_with_aux};

use crate::case::Case;
use crate::compare::compare;
use crate::evaluate::Values;
use crate::failure::{Context, Failure, Result, fail};
use crate::suite::Suite;

/// How programs are run.
#[derive(Clone, Copy)]
pub enum Mode {
    Jit,
    Interpreter,
}

impl FromStr for Mode {
    type Err = Failure;

    fn from_str(name: &str) -> Result<Mode> {
        match name {
            "jit" => Ok(Mode::Jit),
            "interpreter" => Ok(Mode::Interpreter),
            _ => fail!("the mode must be `jit` or `interpreter`, not `{name}`"),
        }
    }
}

#[derive(Tree)]
pub struct Arguments {
    inputs: Vec<Tensor>,
    /// One for each output that has one.
    cotangents: Vec<Tensor>,
}

#[derive(Tree)]
pub struct Results {
    outputs: Vec<Tensor>,
    /// One for each input that is differentiated.
    gradients: Vec<Tensor>,
}

/// A case with its tensors loaded.
pub struct Trial<'a> {
    case: Case,
    suite: &'a Suite,
    /// What each input is a view of, or the input itself.
    storages: Vec<Tensor>,
    pub arguments: Arguments,
}

impl<'a> Trial<'a> {
    pub fn new(case: Case, suite: &'a Suite) -> Result<Self> {
        let load = |key: &String| suite.tensor(key)?.to_tensor();
        let storages = case.inputs.iter().map(|input| load(&input.tensor));
        let storages = storages.collect::<Result<Vec<_>>>()?;
        let inputs = case.inputs.iter().zip(&storages).map(|(input, storage)| match &input.view {
            Some(view) => storage.as_strided(&view.shape, &view.strides, view.offset),
            None => Ok(storage.clone()),
        });
        let cotangents = case.outputs.iter().filter_map(|output| output.cotangent.as_ref());
        let arguments = Arguments {
            inputs: inputs.collect::<Result<_, _>>()?,
            cotangents: cotangents.map(load).collect::<Result<_>>()?,
        };
        Ok(Trial { case, suite, storages, arguments })
    }

    /// The function to call with [`Trial::arguments`]. Being opaque, it cannot infer their type.
    pub fn function(&self, mode: Mode) -> Jit<impl Fn(&Arguments) -> cranegrad::Result<Results>> {
        let backend = match mode {
            Mode::Jit => Backend::Cpu,
            Mode::Interpreter => Backend::Interpreter,
        };
        jit(|arguments: &Arguments| forward_and_backward(&self.case, arguments)).backend(backend)
    }

    /// Whether `outcome`, and the state of the inputs after it, are what the case expects.
    pub fn judge(&self, outcome: cranegrad::Result<Results>) -> Result<()> {
        match (outcome, &self.case.error) {
            (Ok(results), None) => self.check_results(&results).and_then(|()| self.check_inputs()),
            (Ok(_), Some(kind)) => fail!("it ran, but must be refused ({kind})"),
            (Err(error), Some(_)) if error.kind() != ErrorKind::Internal => Ok(()),
            (Err(error), _) => Err(error.into()),
        }
    }

    fn check_results(&self, results: &Results) -> Result<()> {
        let case = &self.case;
        for (output, got) in case.outputs.iter().zip(&results.outputs) {
            self.check(got, &output.tensor, case.tol).about(format!("output {}", output.name))?;
        }
        for (name, key) in &case.grads {
            let subject = format!("gradient of {name}");
            let slot = case.differentiated().position(|input| case.inputs[input].name == *name);
            let slot = slot.ok_or("the case does not ask for it").about(&subject)?;
            self.check(&results.gradients[slot], key, case.tol).about(&subject)?;
        }
        Ok(())
    }

    fn check_inputs(&self) -> Result<()> {
        self.case.inputs.iter().enumerate().try_for_each(|(position, input)| {
            let verdict = match self.case.after.get(&input.name) {
                Some(key) => self.check(&self.arguments.inputs[position], key, self.case.tol),
                None => self.check(&self.storages[position], &input.tensor, 0.0),
            };
            verdict.about(format!("input {} afterwards", input.name))
        })
    }

    fn check(&self, got: &Tensor, key: &str, tol: f64) -> Result<()> {
        compare(got, self.suite.tensor(key)?, tol)
    }
}

fn forward_and_backward(case: &Case, arguments: &Arguments) -> cranegrad::Result<Results> {
    let params: Vec<_> = case.differentiated().map(|at| arguments.inputs[at].clone()).collect();
    if params.is_empty() {
        return Ok(Results { outputs: forward(case, &arguments.inputs)?, gradients: Vec::new() });
    }
    // An error case has no cotangents, but its backward pass must run: each result gets ones.
    let is_refused = case.error.is_some();
    let ((seeded, outputs), pullback) = vjp_with_aux(&params, |params| {
        let mut inputs = arguments.inputs.clone();
        case.differentiated().zip(params).for_each(|(at, param)| inputs[at] = param.clone());
        let outputs = forward(case, &inputs)?;
        let is_seeded = |&at: &usize| is_refused || case.outputs[at].cotangent.is_some();
        let seeded = (0..outputs.len()).filter(is_seeded).map(|at| outputs[at].clone());
        Ok((seeded.collect::<Vec<_>>(), outputs))
    })?;
    let cotangents = match is_refused {
        true => cranegrad::tree::map(&seeded, |output| output.full_like(1))?,
        false => arguments.cotangents.clone(),
    };
    Ok(Results { outputs, gradients: pullback.call(&cotangents)? })
}

fn forward(case: &Case, inputs: &[Tensor]) -> cranegrad::Result<Vec<Tensor>> {
    let mut values = Values::default();
    for (input, tensor) in case.inputs.iter().zip(inputs) {
        values.bind(&input.name, tensor.clone())?;
    }
    values.run(&case.steps, 0..case.steps.len())?;
    case.result_names().into_iter().map(|name| values.named(name).cloned()).collect()
}

//! A case with its tensors loaded, and the verdict on its results.

use cranegrad::{DType, ErrorKind, Tensor};

use crate::case::{Case, Input};
use crate::compare::compare;
use crate::failure::{Context, Result, fail};
use crate::mode::{Arguments, Mode, Results, Runner};
use crate::suite::Suite;

pub struct Trial<'a> {
    pub case: Case,
    pub arguments: Arguments,
    suite: &'a Suite,
    mode: Mode,
}

impl<'a> Trial<'a> {
    pub fn new(case: Case, suite: &'a Suite, mode: Mode) -> Result<Self> {
        let argument = |input: &Input| {
            let tensor = load(input, suite)?.frozen(!input.grad);
            Ok(if input.grad && mode == Mode::Tape { tensor.with_grad()? } else { tensor })
        };
        let cotangents = case.outputs.iter().map(|output| {
            output.cotangent.as_ref().map(|key| suite.tensor(key)?.to_tensor()).transpose()
        });
        let arguments = Arguments {
            inputs: case.inputs.iter().map(argument).collect::<Result<_>>()?,
            cotangents: cotangents.collect::<Result<_>>()?,
        };
        Ok(Trial { case, arguments, suite, mode })
    }

    /// The suite's first case. If it `is_dynamic`, so is each leading size that equals the first.
    pub fn first(suite: &'a Suite, mode: Mode, is_dynamic: bool) -> Result<Self> {
        let mut trial = Trial::new(suite.first_case()?, suite, mode)?;
        let Arguments { inputs, cotangents } = &mut trial.arguments;
        let leading = |tensor: &Tensor| tensor.shape().first().copied();
        let size = inputs.first().and_then(leading).filter(|_| is_dynamic);
        for tensor in inputs.iter_mut().chain(cotangents.iter_mut().flatten()) {
            if size.is_some() && leading(tensor) == size {
                *tensor = tensor.dynamic(0)?;
            }
        }
        Ok(trial)
    }

    pub fn runner(&self) -> Runner<'_> {
        self.mode.runner(&self.case, &self.arguments)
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
        self.case.inputs.iter().zip(&self.arguments.inputs).try_for_each(|(input, tensor)| {
            let verdict = || match self.case.after.get(&input.name) {
                Some(key) => self.check(tensor, key, self.case.tol),
                None if input.view.is_none() => self.check(tensor, &input.tensor, 0.0),
                None if bits(tensor)? == bits(&load(input, self.suite)?)? => Ok(()),
                None => fail!("it has changed"),
            };
            verdict().about(format!("input {} afterwards", input.name))
        })
    }

    fn check(&self, got: &Tensor, key: &str, tol: f64) -> Result<()> {
        compare(got, self.suite.tensor(key)?, tol)
    }
}

fn load(input: &Input, suite: &Suite) -> Result<Tensor> {
    let storage = suite.tensor(&input.tensor)?.to_tensor()?;
    let Some(view) = &input.view else { return Ok(storage) };
    Ok(Tensor::from_strided(&storage, &view.shape, &view.strides, view.offset)?)
}

fn bits(tensor: &Tensor) -> Result<Vec<i64>> {
    Ok(match tensor.dtype().is_float() {
        true => {
            tensor.to(DType::F64)?.to_vec()?.into_iter().map(|x: f64| x.to_bits() as i64).collect()
        }
        false => tensor.to(DType::I64)?.to_vec()?,
    })
}

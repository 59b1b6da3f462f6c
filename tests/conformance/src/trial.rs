//! A case with its tensors loaded, and the verdict on its results.

use cranegrad::{DType, Device, ErrorKind, Tensor};

use crate::case::{Case, Input};
use crate::compare::compare;
use crate::failure::{Context, Result, fail};
use crate::mode::{Arguments, Mode, Results, Runner, forward};
use crate::suite::Suite;

/// How cases are run.
#[derive(Clone, Copy)]
pub struct Setting {
    pub mode: Mode,
    pub device: Device,
    /// Whether each leading size that equals the first is dynamic.
    pub is_dynamic: bool,
}

pub struct Trial<'a> {
    pub case: Case,
    pub arguments: Arguments,
    suite: &'a Suite,
    setting: Setting,
}

impl<'a> Trial<'a> {
    pub fn new(case: Case, suite: &'a Suite, setting: Setting) -> Result<Self> {
        let recorded = |key: &str, _: &[Tensor], _| {
            Ok(suite.tensor(key)?.to_tensor()?.to_device(setting.device)?)
        };
        Trial::with_cotangents(case, suite, setting, recorded)
    }

    pub fn first(suite: &'a Suite, setting: Setting) -> Result<Self> {
        Trial::new(suite.first_case()?, suite, setting)
    }

    /// The first case, to be compiled but not run. So the suite need hold only its inputs.
    pub fn outline(suite: &'a Suite, setting: Setting) -> Result<Self> {
        let case = suite.first_case()?;
        let zeros = |_: &str, inputs: &[Tensor], output: usize| {
            let copies = cranegrad::tree::map(&inputs.to_vec(), Tensor::copied)?;
            Ok(forward(&case, &copies)?[output].full_like(0)?.copied()?)
        };
        Trial::with_cotangents(suite.first_case()?, suite, setting, zeros)
    }

    /// `cotangent` gets the key of one, the inputs, and the number of its output.
    fn with_cotangents(
        case: Case,
        suite: &'a Suite,
        setting: Setting,
        cotangent: impl Fn(&str, &[Tensor], usize) -> Result<Tensor>,
    ) -> Result<Self> {
        let Setting { mode, device, is_dynamic } = setting;
        let argument = |input: &Input| {
            let tensor = load(input, suite, device)?.frozen(!input.grad);
            Ok(if input.grad && mode == Mode::Tape { tensor.with_grad()? } else { tensor })
        };
        let mut inputs = case.inputs.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let cotangents = case.outputs.iter().enumerate().map(|(number, output)| {
            output.cotangent.as_ref().map(|key| cotangent(key, &inputs, number)).transpose()
        });
        let mut cotangents = cotangents.collect::<Result<Vec<_>>>()?;

        let leading = |tensor: &Tensor| tensor.shape().first().copied();
        let size = inputs.first().and_then(leading).filter(|_| is_dynamic);
        for tensor in inputs.iter_mut().chain(cotangents.iter_mut().flatten()) {
            if size.is_some() && leading(tensor) == size {
                *tensor = tensor.dynamic(0)?;
            }
        }
        Ok(Trial { case, arguments: Arguments { inputs, cotangents }, suite, setting })
    }

    pub fn runner(&self) -> Runner<'_> {
        self.setting.mode.runner(&self.case, &self.arguments)
    }

    /// Whether `outcome`, and the state of the inputs after it, are what the case expects.
    pub fn judge(&self, outcome: cranegrad::Result<Results>) -> Result<()> {
        match (outcome, &self.case.error) {
            (Ok(results), None) => self.check_results(&results).and_then(|()| self.check_inputs()),
            (Ok(_), Some(kind)) => fail!("it ran, but must be refused ({kind})"),
            (Err(error), Some(_))
                if !matches!(error.kind(), ErrorKind::Internal | ErrorKind::Device) =>
            {
                Ok(())
            }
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
                None if bits(tensor)? == bits(&load(input, self.suite, Device::Cpu)?)? => Ok(()),
                None => fail!("it has changed"),
            };
            verdict().about(format!("input {} afterwards", input.name))
        })
    }

    fn check(&self, got: &Tensor, key: &str, tol: f64) -> Result<()> {
        compare(&on_host(got)?, self.suite.tensor(key)?, tol)
    }
}

fn on_host(tensor: &Tensor) -> Result<Tensor> {
    Ok(tensor.detach()?.to_device(Device::Cpu)?)
}

fn load(input: &Input, suite: &Suite, device: Device) -> Result<Tensor> {
    let storage = suite.tensor(&input.tensor)?.to_tensor()?.to_device(device)?;
    let Some(view) = &input.view else { return Ok(storage) };
    Ok(Tensor::from_strided(&storage, &view.shape, &view.strides, view.offset)?)
}

fn bits(tensor: &Tensor) -> Result<Vec<i64>> {
    let tensor = on_host(tensor)?;
    Ok(match tensor.dtype().is_float() {
        true => {
            tensor.to(DType::F64)?.to_vec()?.into_iter().map(|x: f64| x.to_bits() as i64).collect()
        }
        false => tensor.to(DType::I64)?.to_vec()?,
    })
}

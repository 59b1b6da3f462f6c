//! The ways to run a script.

use cranegrad::{DType, Error, Result, Tensor, backward, jit, vjp};

use super::calls::{Scope, Style};
use super::script::{Input, Number, Script, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// By tape, one call at a time, so that nothing fuses. The others are compared with this.
    Stepwise,
    Tape,
    /// Forward and backward in one program, with static sizes and the numbers as constants.
    Jit,
    /// The same, with a dynamic batch and the numbers as arguments.
    DynamicJit,
    /// Forward and backward as two programs, with the numbers as arguments. The batch turns dynamic.
    Split,
}

pub enum Outcome {
    Gave(Results),
    Failed(Error),
    /// It broke a promise that needs no comparison.
    Broken(String),
}

pub struct Results {
    pub outputs: Vec<Values>,
    pub gradients: Vec<Values>,
    /// What the inputs hold afterwards.
    pub inputs: Vec<Values>,
}

#[derive(Debug, PartialEq)]
pub struct Values {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Vec<f64>,
}

type Tensors = Vec<Tensor>;
/// The inputs, the lists of indices, and a tensor of the batch's size.
type Arguments = (Tensors, Tensors, Tensor);

impl Values {
    fn of_all(tensors: &[Tensor]) -> Result<Vec<Values>> {
        let values = |x: &Tensor| {
            let elements = cranegrad::no_grad(|| x.to(DType::F64))?.to_vec()?;
            Ok(Values { dtype: x.dtype(), shape: x.shape(), elements })
        };
        tensors.iter().map(values).collect()
    }
}

impl Input {
    pub fn tensor(&self, batch: usize, has_sums: bool) -> Result<Tensor> {
        let shape: &[usize] = match self.shape {
            Shape::Batch => &[batch],
            Shape::BatchByThree => &[batch, 3],
            Shape::Transposed => &[3, batch],
            Shape::Three => &[3],
            Shape::Scalar => &[],
        };
        // Sums of halves are exact, and tenths make every other operation round.
        let unit = if !self.dtype.is_float() {
            1.0
        } else if has_sums {
            0.5
        } else {
            0.3
        };
        let lowest = if self.seed.is_multiple_of(2) { 0.0 } else { -3.0 };
        let element = |at: usize| (((at + self.seed) * (3 + self.seed) % 7) as f64 + lowest) * unit;
        let x = Tensor::from_vec((0..shape.iter().product()).map(element).collect(), shape)?;
        let x = x.to(self.dtype)?;
        let x = if matches!(self.shape, Shape::Transposed) { x.transpose(0, 1)? } else { x };
        Ok(x.frozen(!self.is_trainable))
    }

    fn batch_dim(&self) -> Option<i64> {
        (!matches!(self.shape, Shape::Three | Shape::Scalar)).then_some(0)
    }
}

impl Script {
    fn arguments(&self, batch: usize) -> Result<Arguments> {
        let inputs = self.inputs.iter().map(|input| input.tensor(batch, self.has_sums));
        let indices = self.indices.iter().map(|list| Tensor::from_slice(list, [list.len()]));
        let counter = Tensor::from_vec(vec![0_i64; batch], [batch])?;
        Ok((inputs.collect::<Result<_>>()?, indices.collect::<Result<_>>()?, counter))
    }

    fn numbers(&self) -> Tensors {
        let tensor = |number: &Number| match *number {
            Number::Int(value) => Tensor::from(value).frozen(true),
            Number::Float(value) => Tensor::from(value).frozen(true),
        };
        self.numbers.iter().map(tensor).collect()
    }

    fn apply(
        &self,
        style: Style,
        (inputs, indices, counter): &Arguments,
        numbers: &[Tensor],
    ) -> Result<Tensors> {
        let var = |(x, input): (&Tensor, &Input)| {
            if input.is_trainable { x.copied() } else { Ok(x.frozen(false)) }
        };
        let vars = inputs.iter().zip(&self.inputs).map(var).collect::<Result<_>>()?;
        let numbers = &Vec::from_iter(numbers.iter().map(|number| number.frozen(false)));
        let mut scope = Scope { style, vars, numbers, indices, batch: counter.size(0)? };
        scope.run(&self.steps)?;
        Ok(self.outputs.iter().map(|&(var, _)| scope.vars[var].clone()).collect())
    }

    /// The outputs, and each input as a leaf if it is trainable.
    fn on_tape(
        &self,
        style: Style,
        (inputs, indices, counter): &Arguments,
    ) -> Result<(Tensors, Tensors)> {
        let leaf = |x: &Tensor| if x.is_frozen() { Ok(x.clone()) } else { x.with_grad() };
        let arguments =
            (inputs.iter().map(leaf).collect::<Result<_>>()?, indices.clone(), counter.clone());
        Ok((self.apply(style, &arguments, &self.numbers())?, arguments.0))
    }
}

fn cotangents(outputs: &[Tensor]) -> Result<Tensors> {
    let like = |y: &Tensor| {
        Tensor::arange(y.numel())?.remainder(3)?.add(1)?.reshape(y.sizes())?.to(y.dtype())
    };
    outputs.iter().map(like).collect()
}

impl Way {
    /// One call for each of `batches`, of the same function.
    pub fn run(self, script: &Script, batches: &[usize]) -> Vec<Outcome> {
        let constants = script.numbers();
        let both = |arguments: &Arguments, numbers: &[Tensor]| {
            let (outputs, pullback) =
                vjp(arguments, |own| script.apply(Style::Traced, own, numbers))?;
            let gradients = pullback.call(&cotangents(&outputs)?)?.0;
            Ok((outputs, gradients))
        };
        let with_constants = jit(|arguments: &Arguments| both(arguments, &constants));
        let with_arguments =
            jit(|(arguments, numbers): (&Arguments, &Tensors)| both(arguments, numbers));
        let forward = jit(|(arguments, numbers): (&Arguments, &Tensors)| {
            script.apply(Style::Traced, arguments, numbers)
        });

        let call = |&batch: &usize| {
            let arguments = script.arguments(batch)?;
            let before = Values::of_all(&arguments.0)?;
            let results = match self {
                Way::Stepwise => return by_tape(script, Style::Plain, &arguments),
                Way::Tape => return by_tape(script, Style::OnTape, &arguments),
                Way::Jit => with_constants.call(&arguments),
                Way::DynamicJit => with_arguments.call((&dynamic(script, &arguments)?, &constants)),
                Way::Split => {
                    forward.vjp((&arguments, &constants)).and_then(|(outputs, pullback)| {
                        let gradients = pullback.call(&cotangents(&outputs)?)?.0.0;
                        Ok((outputs, gradients))
                    })
                }
            };
            if results.is_err() && Values::of_all(&arguments.0)? != before {
                return Ok(Outcome::Broken("a call that failed has changed an input".into()));
            }
            let (outputs, gradients) = results?;
            gave(&outputs, &gradients, &arguments.0)
        };
        batches.iter().map(|batch| call(batch).unwrap_or_else(Outcome::Failed)).collect()
    }
}

fn dynamic(script: &Script, (inputs, indices, counter): &Arguments) -> Result<Arguments> {
    let marked = |(x, input): (&Tensor, &Input)| {
        input.batch_dim().map_or(Ok(x.clone()), |dim| x.dynamic(dim))
    };
    let inputs = inputs.iter().zip(&script.inputs).map(marked).collect::<Result<_>>()?;
    let indices = indices.iter().map(|list| list.independent(0)).collect::<Result<_>>()?;
    Ok((inputs, indices, counter.dynamic(0)?))
}

fn by_tape(script: &Script, style: Style, arguments: &Arguments) -> Result<Outcome> {
    let (outputs, leaves) = script.on_tape(style, arguments)?;
    for (number, (output, &(_, is_tracked))) in outputs.iter().zip(&script.outputs).enumerate() {
        if is_tracked && !output.requires_grad() {
            return Ok(Outcome::Broken(format!("output {number} has fallen off the tape")));
        }
    }
    if outputs.iter().any(Tensor::requires_grad) {
        backward(&outputs, &cotangents(&outputs)?)?;
    }
    let gradients = leaves.iter().map(|leaf| leaf.grad().map_or_else(|| leaf.full_like(0), Ok));
    gave(&outputs, &gradients.collect::<Result<Tensors>>()?, &arguments.0)
}

fn gave(outputs: &[Tensor], gradients: &[Tensor], inputs: &[Tensor]) -> Result<Outcome> {
    let [outputs, gradients, inputs] = [outputs, gradients, inputs].map(Values::of_all);
    Ok(Outcome::Gave(Results { outputs: outputs?, gradients: gradients?, inputs: inputs? }))
}

/// A loss that a training loop might keep, once it has been read and `backward` has run.
pub fn kept_loss(script: &Script) -> Result<Tensor> {
    let (outputs, _) = script.on_tape(Style::OnTape, &script.arguments(script.batches[0])?)?;
    // A mere sum of one element may share a larger tensor's memory, until it is overdue.
    let loss = outputs[0].to(DType::F64)?.square()?.sum_all()?;
    loss.item::<f64>()?;
    if loss.requires_grad() {
        loss.backward()?;
    }
    Ok(loss)
}

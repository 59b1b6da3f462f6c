//! The `custom` step, as a custom op.

use std::sync::Arc;

use cranegrad::custom::{Context, CustomOp, Opaque};
use cranegrad::{Result, Tensor};
use serde::Deserialize;

use crate::evaluate::{Values, runner_fault};
use crate::step::Step;

/// The op's outputs are what forward returns, and then the intermediates that it saves.
#[derive(Clone)]
pub struct Custom {
    pub blocks: Arc<Blocks>,
    pub is_traceable: bool,
}

#[derive(Deserialize)]
pub struct Blocks {
    forward: Forward,
    backward: Backward,
}

#[derive(Deserialize)]
struct Forward {
    params: Vec<String>,
    steps: Vec<Step>,
    returns: Vec<String>,
    save: Vec<String>,
}

#[derive(Deserialize)]
struct Backward {
    saved: Vec<String>,
    params: Vec<String>,
    steps: Vec<Step>,
    returns: Vec<Option<String>>,
}

impl Custom {
    pub fn apply(self, inputs: Vec<&Tensor>) -> Result<Vec<Tensor>> {
        let count = self.blocks.forward.returns.len();
        self.call(inputs).map(|mut outputs| outputs.drain(..count).collect())
    }

    fn output_names(&self) -> impl Iterator<Item = &String> {
        let Forward { params, returns, save, .. } = &self.blocks.forward;
        returns
            .iter()
            .chain(save.iter().filter(|name| !params.contains(name) && !returns.contains(name)))
    }

    /// Whether backward writes to what forward saved as `name`, directly or through views.
    fn is_written_later(&self, name: &String) -> bool {
        let Blocks { forward, backward } = &*self.blocks;
        let saved = forward.save.iter().zip(&backward.saved).filter(|pair| pair.0 == name);
        let mut aliases: Vec<_> = saved.map(|pair| pair.1).collect();
        backward.steps.iter().any(|step| {
            let is_on_alias = step.input.as_ref().is_some_and(|input| aliases.contains(&input));
            aliases.extend(step.out.iter().filter(|_| is_on_alias && step.op.is_view()));
            is_on_alias && step.writes
        })
    }

    fn run<'a>(
        &self,
        steps: &[Step],
        bound: impl Iterator<Item = (&'a String, &'a Tensor)>,
    ) -> Result<Values> {
        let mut values = Values::default();
        for (name, tensor) in bound {
            if !self.is_traceable && !tensor.is_contiguous() {
                return Err(runner_fault(format_args!("the opaque op got a strided {name}")));
            }
            values.bind(name, tensor.clone());
        }
        values.run(steps, 0..steps.len()).map(|()| values)
    }
}

impl CustomOp for Custom {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let forward = &self.blocks.forward;
        let values = self.run(&forward.steps, forward.params.iter().zip(inputs))?;
        self.output_names().map(|name| values.named(name).cloned()).collect()
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        let forward = &self.blocks.forward;
        for name in &forward.save {
            let mut known =
                forward.params.iter().zip(inputs).chain(self.output_names().zip(outputs));
            let (_, tensor) =
                known.find(|pair| pair.0 == name).ok_or_else(|| runner_fault("too few inputs"))?;
            if self.is_written_later(name) {
                context.save_mut(tensor)
            } else {
                context.save(tensor)
            }
        }
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let Blocks { forward, backward } = &*self.blocks;
        let (mut kept, mut live) = (context.saved().iter(), context.saved_mut().iter());
        let saved = forward
            .save
            .iter()
            .filter_map(|name| if self.is_written_later(name) { live.next() } else { kept.next() });
        let bound = backward.saved.iter().zip(saved).chain(backward.params.iter().zip(grads));
        let values = self.run(&backward.steps, bound)?;
        let gradient = |name: &Option<String>| {
            name.as_ref().map(|name| values.named(name).cloned()).transpose()
        };
        backward.returns.iter().map(gradient).collect()
    }

    /// A case does not state the outputs' types, so forward is traced on zeros to find them.
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        if self.is_traceable {
            return Ok(None);
        }
        let zeros = inputs.iter().map(|input| Tensor::zeros(input.sizes(), input.dtype()));
        let outputs = self.forward(&zeros.collect::<Result<Vec<_>>>()?)?;
        Ok(Some(outputs.iter().fold(Opaque::default().accepts_cuda(), Opaque::output_like)))
    }
}

//! [burn](burn_tensor)'s modules [compiled](compile), and functions [as its ops](apply), on its `flex` back end.
//! `docs/burn.md` is the guide.

mod any;
mod capture;
mod compiled;
mod contents;
mod fields;
mod graph;
mod program;
mod recording;
mod storage;
mod tensors;
mod translate;

use burn_dispatch::DispatchAutodiffContext as Context;

pub use self::any::AnyTensor;
pub use self::compiled::{Compiled, compile};
use self::graph::Reach;
use self::storage::Input;
pub use self::tensors::Tensors;
use crate::interop::adapter::{self, refusal};
use crate::interop::host::Function;
use crate::{ErrorKind, Result};

/// The outputs of `function` for `inputs`, which burn's `backward` differentiates.
///
/// The inputs are read where they lie, unless a stride is negative. Those in `u32` reach the function as `i64`,
/// and an output of rank 0 comes back with the shape `[1]`. The outputs have autodiff if any input has. Only
/// inputs that burn tracks get gradients, and if there is none, nothing is saved.
///
/// # Errors
/// If the function fails, a tensor is not on `flex`, one side lacks its dtype, or the inputs differ in their
/// checkpointing. burn's `backward` cannot return an error, so one that arises there is a panic.
pub fn apply(function: &Function, inputs: &[AnyTensor]) -> Result<Vec<AnyTensor>> {
    apply_reaching(function, inputs, None)
}

fn apply_reaching(
    function: &Function,
    inputs: &[AnyTensor],
    reach: Option<Reach>,
) -> Result<Vec<AnyTensor>> {
    let context = shared_context(inputs)?;
    let read = |(number, input)| Input::new(number, input);
    let lent = inputs.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?;
    let (outputs, saved) = adapter::forward(function, &Input::views(&lent)?)?;
    Ok(graph::attach(inputs, lent, outputs, saved, context, reach))
}

fn shared_context(inputs: &[AnyTensor]) -> Result<Context> {
    let mut enabled = inputs.iter().filter(|input| input.context() != Context::Disabled);
    let Some(first) = enabled.next() else { return Ok(Context::Disabled) };
    let Some(other) = enabled.find(|input| input.context() != first.context()) else {
        return Ok(first.context());
    };
    let cause =
        format!("the inputs {first:?} and {other:?} differ in their gradient checkpointing");
    Err(refusal(ErrorKind::Device, cause))
}

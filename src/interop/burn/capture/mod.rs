//! Recording a forward, and burn's backward of it, on burn's capture device.
//!
//! A tensor that is moved to that device loses its autodiff, and with it dropout, batch norm's training form and
//! `detach`. So nothing is moved that needs autodiff: each such tensor gets a stand-in that has autodiff over the
//! capture back end. Layers then take their training forms, and burn's backward can be recorded too.

mod backward;
mod device;
mod draw;
mod stand_in;
mod twin;

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn_core::module::Module;
use burn_dispatch::DispatchAutodiffContext as Context;
use burn_flex::FlexTensor;
use burn_tensor::Device;

pub use self::draw::Draw;
use self::twin::Twin;
use super::compiled::Forward;
use super::contents::Contents;
use super::recording::Recording;
use super::tensors::{listed, refilled};
use super::{AnyTensor, Tensors};
use crate::error::{Result, error};

pub struct Captured<O> {
    /// Its inputs are the module's tensors, the arguments, the constants and the draws. Its outputs are the
    /// tensors of `output`, and then the running states that are `updated`.
    pub recording: Recording,
    pub contents: Contents,
    /// The fields that are bare tensors, and what the forward made from data.
    pub constants: Vec<AnyTensor>,
    pub draws: Vec<Draw>,
    /// What the forward gave, with tensors that have no values.
    pub output: O,
    /// Positions among the module's tensors.
    pub updated: Vec<usize>,
    /// Whether the module has fields that are bare tensors.
    pub has_fields: bool,
}

/// Records `forward` of `module` and `input`, whose tensors are `arguments`.
pub fn capture<M: Module, I: Tensors, O: Tensors>(
    forward: &Forward<M, I, O>,
    module: &M,
    input: I,
    arguments: &[AnyTensor],
) -> Result<Captured<O>> {
    let (mut captured, graph) =
        device::record(|device| run(forward, module, input, arguments, device))?;
    let recording = &mut captured.recording;
    for (id, data) in graph.values {
        recording.inputs.push(id);
        let constant = AnyTensor::untracked(FlexTensor::from_data(data), Context::Disabled);
        captured.constants.push(constant);
    }
    captured.draws = graph.graph.operations.iter().filter_map(Draw::of).collect();
    recording.inputs.extend(captured.draws.iter().map(Draw::id));
    recording.gradients.resize(recording.inputs.len(), None);
    recording.operations = graph.graph.operations;
    recording.renumber();
    Ok(captured)
}

/// Runs forward and backward within a scope of `device`. What only the scope knows is left empty.
fn run<M: Module, I: Tensors, O: Tensors>(
    forward: &Forward<M, I, O>,
    module: &M,
    input: I,
    arguments: &[AnyTensor],
    device: &Device,
) -> Result<Captured<O>> {
    let twin = Twin::new(module, device)?;
    let stand_in =
        |argument| Ok(stand_in::with_autodiff_of(stand_in::blank(argument, device)?, argument));
    let arguments = arguments.iter().map(stand_in).collect::<Result<Vec<_>>>()?;
    let (output, mut outputs) = listed(forward(&twin.module, refilled(input, &arguments)?))?;

    let inputs = [&twin.stand_ins[..], &arguments].concat();
    let (mut cotangents, gradients) = backward::record(&inputs, &outputs);
    let has_autodiff = inputs.iter().any(|input| input.context() != Context::Disabled);
    let (updated, states): (Vec<_>, Vec<_>) = twin.updates(has_autodiff)?.into_iter().unzip();
    outputs.extend(states);
    cotangents.resize(outputs.len(), None);

    let ids = |all: &[AnyTensor]| all.iter().map(stand_in::id).collect::<Result<Vec<_>>>();
    let (inputs, outputs) = (ids(&inputs)?, ids(&outputs)?);
    Ok(Captured {
        recording: Recording { operations: Vec::new(), inputs, outputs, cotangents, gradients },
        contents: twin.original,
        constants: Vec::new(),
        draws: Vec::new(),
        output,
        updated,
        has_fields: twin.has_fields,
    })
}

/// Runs `body`, in which burn reports whatever it cannot do by a panic.
pub fn caught<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(error!(
            Panic,
            "the forward panicked while it was recorded ({message}). If it works uncompiled, it does what a \
             recording cannot: read a computed value, as `one_hot` and `CTCLoss` do; use a tensor or a device \
             from outside its module and input; move a tensor to a device or off autodiff; or train one batch \
             norm twice"
        ))
    })
}

//! The check on a module with fields that are bare tensors, such as a table of positions.
//!
//! Such a field can reach the capture device only without autodiff. A recording would thus lose its gradient,
//! and the training form of a layer whose input comes from such fields alone. So each new recording of such a
//! module is compared with one run of burn's own forward.

use burn_backend::Distribution;
use burn_core::module::Module;
use burn_dispatch::BackendTensor::{Autodiff, Float};
use burn_dispatch::DispatchAutodiffContext as Context;
use burn_tensor::{DType, Device, Tensor};

use super::capture::{Draw, caught};
use super::compiled::Forward;
use super::contents::Contents;
use super::tensors::{listed, refilled};
use super::{AnyTensor, Tensors};
use crate::error::{Result, ensure, error};

/// Another thread that draws from burn's one generator makes a comparison fail, but never pass.
const ATTEMPTS: usize = 3;

pub struct Call<'a, M, I> {
    pub module: &'a M,
    pub contents: &'a Contents,
    pub input: I,
    pub arguments: &'a [AnyTensor],
}

/// Fails unless no field needs a gradient, and `forward` makes just these `draws`, and changes no running state
/// but those at the positions `updated`. If a layer is set to train, this reseeds burn's generator, from itself.
pub fn check<M: Module, I: Tensors + Clone, O: Tensors>(
    forward: &Forward<M, I, O>,
    call: Call<M, I>,
    draws: &[Draw],
    updated: &[usize],
) -> Result<()> {
    let mut tensors = call.contents.tensors.iter().chain(call.arguments);
    let has_autodiff = tensors.any(|tensor| tensor.context() != Context::Disabled)
        || call.module.devices().iter().any(Device::is_autodiff);
    if !has_autodiff || !call.contents.flags.contains(&true) {
        return rehearse(forward, &call, updated);
    }
    let device = Device::flex();
    for _ in 0..ATTEMPTS {
        let seed = next_number(&device);
        device.seed(seed);
        rehearse(forward, &call, updated)?;
        let after_burn = next_number(&device);
        device.seed(seed);
        draws.iter().for_each(|draw| drop(draw.sample()));
        if next_number(&device) == after_burn {
            return Ok(());
        }
    }
    Err(error!(
        Argument,
        "burn draws random numbers that cannot be recorded: dropout or noise is applied to a field that is a \
         bare tensor, or another thread draws meanwhile; make the field a `Param` with no gradient"
    ))
}

/// Runs burn's own forward with nothing tracked that the recording knows of, and undoes its updates.
fn rehearse<M: Module, I: Tensors + Clone, O: Tensors>(
    forward: &Forward<M, I, O>,
    Call { module, contents, input, arguments }: &Call<M, I>,
    updated: &[usize],
) -> Result<()> {
    let detached = |all: &[AnyTensor]| Vec::from_iter(all.iter().map(AnyTensor::detached));
    let input = refilled(input.clone(), &detached(arguments))?;
    let frozen = contents.put_into((*module).clone(), &detached(&contents.tensors));
    let outcome = caught(|| listed(forward(&frozen, input)));
    let after = Contents::of(&module.valid());
    contents.put_into(frozen, &contents.tensors);

    ensure!(
        outcome?.1.iter().all(|output| output.tracked().is_none()),
        Gradient,
        "a field that is a bare tensor needs a gradient; make it a `Param`"
    );
    for (position, (before, after)) in contents.tensors.iter().zip(&after.tensors).enumerate() {
        ensure!(
            updated.contains(&position) || bytes(before) == bytes(after),
            Argument,
            "burn updates a running state, {before:?}, in a way that cannot be recorded: batch norm is applied \
             to a field that is a bare tensor; make the field a `Param` with no gradient"
        );
    }
    Ok(())
}

/// The storage of a tensor of floats, as every running state is.
fn bytes(tensor: &AnyTensor) -> Option<&[u8]> {
    match tensor.on_flex()? {
        Autodiff(tensor) => Some(tensor.primitive().bytes()),
        Float(tensor) => Some(tensor.bytes()),
        _ => None,
    }
}

fn next_number(device: &Device) -> u64 {
    let distribution = Distribution::Uniform(0.0, 2_f64.powi(52));
    Tensor::<1>::random([1], distribution, (device, DType::F64)).into_scalar::<f64>() as u64
}

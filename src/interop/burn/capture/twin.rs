//! A copy of the user's module on the capture device, which shares nothing with it.

use burn_core::module::Module;
use burn_tensor::Device;

use super::stand_in::{self, is_recorded};
use crate::error::{Result, ensure};
use crate::interop::burn::AnyTensor;
use crate::interop::burn::contents::Contents;

pub struct Twin<M> {
    pub module: M,
    /// Those of the user's module.
    pub original: Contents,
    /// One for each of the original's tensors.
    pub stand_ins: Vec<AnyTensor>,
    pub has_fields: bool,
    /// A copy that shares the running states of `module`, and has all else on `flex`.
    observer: M,
    /// The positions of the running states among the tensors.
    states: Vec<usize>,
}

impl<M: Module> Twin<M> {
    pub fn new(user: &M, device: &Device) -> Result<Twin<M>> {
        // Unlike a clone, this has running states of its own. It also settles the updates that burn has put off,
        // so it comes before the user's are read.
        let observer = user.valid();
        let original = Contents::of(user);
        let blank = |real| stand_in::blank(real, device);
        let mut stand_ins = original.tensors.iter().map(blank).collect::<Result<Vec<_>>>()?;
        let module = original.put_into(observer.clone(), &stand_ins);
        let observed = Contents::of(&observer);
        ensure!(
            observed.ids == original.ids,
            Argument,
            "the module's `valid` changes its parameters"
        );

        // Only what has no autodiff can be moved, and only a move reaches the fields that are bare tensors.
        let has_fields = module.devices().iter().any(|own| own != device);
        let module = if has_fields { module.to_device(device) } else { module };

        // Batch norm moves its running states to its input's device, so they stay without autodiff.
        let mut states = Vec::new();
        for (position, real) in original.tensors.iter().enumerate() {
            if is_recorded(&observed.tensors[position]) {
                states.push(position);
            } else {
                stand_ins[position] = stand_in::with_autodiff_of(stand_ins[position].clone(), real);
            }
        }
        let module = original.put_into(module, &stand_ins);
        Ok(Twin { module, original, stand_ins, has_fields, observer, states })
    }

    /// The position and the new value of each running state that the forward has updated.
    pub fn updates(&self, has_autodiff: bool) -> Result<Vec<(usize, AnyTensor)>> {
        if self.states.is_empty() {
            return Ok(Vec::new());
        }
        let (settled, ids) = (self.settled(has_autodiff), &self.original.ids);
        let mut updates = Vec::new();
        for &position in &self.states {
            let state = &settled[position];
            if stand_in::id(state)? != stand_in::id(&self.stand_ins[position])? {
                let holders = ids.iter().filter(|&&id| id == ids[position]).count();
                ensure!(
                    holders == 1,
                    Alias,
                    "{holders} layers share a running state that is updated, {state:?}"
                );
                updates.push((position, state.clone()));
            }
        }
        Ok(updates)
    }

    /// The observer's tensors. A visitor sees an update only after `valid` or `train`, and neither can add
    /// autodiff to a tensor on the capture device, or take it away.
    fn settled(&self, has_autodiff: bool) -> Vec<AnyTensor> {
        if !has_autodiff {
            return Contents::of(&self.observer.valid()).tensors;
        }
        let mut tensors = Contents::of(&self.observer).tensors;
        for &position in &self.states {
            tensors[position] = stand_in::with_autodiff(tensors[position].clone(), false);
        }
        Contents::of(&self.original.put_into(self.observer.clone(), &tensors).train()).tensors
    }
}

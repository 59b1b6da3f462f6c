//! What a forward call leaves for its backward.

use std::fmt;
use std::sync::Arc;

use cranegrad_ir::{DType, Type};

use super::fingerprint::fingerprint;
use super::function::enter;
use super::programs::{Compiled, HostProgram, declined};
use super::view::Decoding;
use super::{Output, View, ViewMut};
use crate::error::{Result, ensure};
use crate::runtime::memory::Dims;
use crate::tensor::Tensor;
use crate::transforms::jit::SplitCall;

/// The values that one [`forward`](super::Function::forward) has saved, and the program that finishes it.
///
/// A `Saved` borrows nothing, so a host's tape can hold it. It has no copy of any input: the host keeps
/// those, and lends them again.
#[derive(Clone)]
pub struct Saved {
    compiled: Arc<Compiled>,
    sizes: Vec<i64>,
    inputs: Vec<(Type, Decoding)>,
    /// A hash of each input, unless none is tracked.
    fingerprints: Vec<u64>,
    /// The type of each tracked input.
    gradients: Vec<Output>,
    values: Vec<Tensor>,
}

impl Saved {
    pub(super) fn new(
        compiled: Arc<Compiled>,
        sizes: Vec<i64>,
        views: &[View],
        leaves: &[Tensor],
        values: Vec<Tensor>,
    ) -> Result<Saved> {
        let tracked = leaves.iter().filter(|leaf| leaf.is_trainable());
        let gradients: Vec<_> =
            tracked.map(|leaf| Output { dtype: leaf.dtype(), shape: leaf.shape() }).collect();
        let fingerprints = match gradients.is_empty() {
            true => Vec::new(),
            false => views.iter().map(fingerprint).collect::<Result<_>>()?,
        };
        let inputs = described(views, leaves);
        Ok(Saved { compiled, sizes, inputs, fingerprints, gradients, values })
    }

    /// What the gradient of each input that was tracked is like, in their order.
    pub fn gradients(&self) -> &[Output] {
        &self.gradients
    }

    /// The size of the saved values.
    pub fn bytes(&self) -> usize {
        self.values.iter().map(|value| value.numel().get() as usize * value.dtype().bytes()).sum()
    }

    /// Fills `gradients`, one for each input that was tracked. It can be called again.
    ///
    /// `inputs` must have the values that forward got. A change is an error, if it is to an input of at
    /// most 16,384 elements, or to one of the 2,049 that are sampled of a larger one.
    ///
    /// There is a cotangent for each output, of its dtype and shape. That of an output which is no float
    /// is ignored. An output with `None` adds nothing to the gradients, even where its derivative is
    /// infinite.
    pub fn backward(
        &self,
        inputs: &[View],
        cotangents: &[Option<View>],
        gradients: &mut [ViewMut],
    ) -> Result<()> {
        enter(inputs, |leaves| {
            let are_alike = described(inputs, leaves) == self.inputs;
            ensure!(are_alike, Argument, "the inputs are not like those of forward");
            for (number, (input, &earlier)) in inputs.iter().zip(&self.fingerprints).enumerate() {
                ensure!(
                    fingerprint(input)? == earlier,
                    Argument,
                    "input {number} has changed since forward; change it only after backward"
                );
            }
            let (seeds, absent) = self.seeds(cotangents)?;
            let types =
                Vec::from_iter(self.gradients.iter().map(|ty| (ty.dtype, ty.shape[..].into())));
            let destinations = ViewMut::lend_all(gradients, &types, "gradient")?;
            let HostProgram::Split(halves) = &self.compiled.program else { return Ok(()) };
            let args = SplitCall { leaves: leaves.into(), sizes: self.sizes.clone() };
            let results = halves.backward(&seeds, &absent, &args, &self.values, &destinations)?;
            results.map(drop).ok_or_else(declined)
        })
    }

    /// The cotangent of each float output, and whether it only stands in for an absent one.
    fn seeds(&self, cotangents: &[Option<View>]) -> Result<(Vec<Tensor>, Vec<bool>)> {
        let outputs = self.compiled.outputs(&self.sizes)?;
        let (given, wanted) = (cotangents.len(), outputs.len());
        ensure!(given == wanted, Argument, "there are {given} cotangents for {wanted} outputs");
        let seed = |(number, (dtype, shape)): (usize, &(DType, Dims))| {
            let Some(view) = &cotangents[number] else {
                return Ok((Tensor::zeros([0_usize; 0], *dtype)?.expand(&shape[..])?, true));
            };
            let seed = view.decoding.apply(&view.leaf())?;
            let misfit =
                |x| format!("output {number} is {dtype}{shape:?}, but its cotangent is {x}");
            ensure!(seed.dtype() == *dtype, DType, "{}", misfit(seed.describe()));
            ensure!(seed.shape() == shape[..], Shape, "{}", misfit(seed.describe()));
            Ok((seed, false))
        };
        outputs.iter().enumerate().filter(|(_, (dtype, _))| dtype.is_float()).map(seed).collect()
    }
}

fn described(views: &[View], leaves: &[Tensor]) -> Vec<(Type, Decoding)> {
    leaves.iter().zip(views).map(|(leaf, view)| (leaf.ty().clone(), view.decoding)).collect()
}

impl fmt::Debug for Saved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saved").field("values", &self.values).finish_non_exhaustive()
    }
}

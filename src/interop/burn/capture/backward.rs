//! Recording burn's backward, from a stand-in for each output's cotangent.

use burn_autodiff::NodeId;
use burn_autodiff::checkpoint::base::Checkpointer;
use burn_autodiff::checkpoint::strategy::NoCheckpointing;
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, Ops};
use burn_backend::TensorMetadata;
use burn_backend::ops::FloatTensorOps;
use burn_backend::tensor::FloatTensor;
use burn_dispatch::backends::Capture;
use burn_ir::TensorId;

use super::stand_in::{Differentiable, tracked};
use crate::interop::burn::AnyTensor;

type Ids = Vec<Option<TensorId>>;

/// The cotangent of each output that is tracked, and the gradient of each input that burn gives one.
pub fn record(inputs: &[AnyTensor], outputs: &[AnyTensor]) -> (Ids, Ids) {
    let (mut cotangents, mut root) = (Vec::new(), None::<Differentiable>);
    for output in outputs {
        let Some(output) = tracked(output) else {
            cotangents.push(None);
            continue;
        };
        let cotangent =
            Capture::float_empty(output.shape(), &output.device(), output.dtype().into());
        cotangents.push(Some(cotangent.id()));
        let parents = [output.node(), root.as_ref().unwrap_or(output).node()];
        let seed = Seed { output: output.id(), cotangent: cotangent.clone() };
        root = Some(seed.prepare::<NoCheckpointing>(parents).compute_bound().stateless(cotangent));
    }
    let gradients = root.map(Differentiable::backward);
    let gradient = |input| Some(tracked(input)?.grad(gradients.as_ref()?)?.id());
    (cotangents, inputs.iter().map(gradient).collect())
}

/// A step that gives an output its cotangent. Its other parent is the seed before, so one pass runs them all.
#[derive(Debug)]
struct Seed {
    output: NodeId,
    cotangent: FloatTensor<Capture>,
}

impl Backward<Capture, 2> for Seed {
    type State = ();

    fn backward(self, _: Ops<(), 2>, gradients: &mut Gradients, _: &mut Checkpointer) {
        gradients.register::<Capture>(self.output, self.cotangent);
    }
}

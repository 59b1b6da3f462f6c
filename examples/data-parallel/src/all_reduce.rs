//! MPI's all-reduce as a custom op.

use cranegrad::custom::{Context, CustomOp, Opaque};
use cranegrad::{Result, Tensor, Tree, tree};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::CommunicatorCollectives;

/// The sum of an `f32` tensor over all ranks. MPI must have been initialised.
pub struct AllReduce;

impl CustomOp for AllReduce {
    /// Not `pure`: a call that one rank merged, dropped or repeated would leave the others waiting.
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(Some(Opaque::default().output_like(&inputs[0])))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let own = inputs[0].as_slice::<f32>()?;
        let sum = Tensor::build(inputs[0].shape(), |sum: &mut [f32]| {
            SimpleCommunicator::world().all_reduce_into(&own[..], sum, SystemOperation::sum());
            Ok(())
        })?;
        Ok(vec![sum])
    }

    fn save(&self, _: &mut Context, _: &[Tensor], _: &[Tensor]) -> Result<()> {
        Ok(())
    }

    /// Each rank's input reaches every rank's output, so the gradients are summed too.
    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(self.forward(grads)?.into_iter().map(Some).collect())
    }
}

/// Sums each tensor of `own` over all ranks, in one message.
pub fn sum_over_ranks<T: Tree>(own: &T) -> Result<T> {
    let flat =
        tree::leaves(own).iter().map(|leaf| leaf.reshape([-1])).collect::<Result<Vec<_>>>()?;
    let sums = AllReduce.call([Tensor::cat(flat, 0)?])?;
    let mut end = 0;
    tree::map(own, |leaf| {
        let len = leaf.numel().get();
        end += len;
        sums[0].narrow(0, end - len, len)?.reshape(leaf.sizes())
    })
}

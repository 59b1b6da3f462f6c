//! One call, as steps of burn's graph.
//!
//! A step has one output, and its number of inputs is in its type, so a call takes several:
//!
//! ```text
//! tracked input ─► link ─► link ─► hub ─┬─► outlet: a float output
//! tracked input ────────────┘           └─► outlet: a float output
//! ```
//!
//! Links and the hub have stand-ins for tensors, and no gradient flows through them: they only order the steps.
//! Going backward, each outlet leaves its cotangent for the hub, which runs the compiled backward and
//! registers the inputs' gradients. burn consumes a step as it runs it, so at most one pass reaches the hub.

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use burn_autodiff::NodeId;
use burn_autodiff::checkpoint::base::Checkpointer;
use burn_autodiff::checkpoint::strategy::NoCheckpointing;
use burn_autodiff::grads::Gradients;
use burn_autodiff::ops::{Backward, Ops};
use burn_dispatch::DispatchAutodiffContext as Context;
use burn_flex::{Flex, FlexTensor};
use burn_tensor::TensorData;

use super::any::{AnyTensor, Recorded};
use super::storage::{Input, adopt, unflipped, view};
use crate::Result;
use crate::interop::adapter::{self, Filled};
use crate::interop::host::Saved;

/// For each tracked input, the outputs that its gradient comes from.
pub type Reach = Arc<[Vec<usize>]>;

/// The tensors of `outputs`, with the floats joined to the graph of the tracked `inputs`, which were `lent`.
/// With a `reach`, an input gets no gradient, rather than zeros, unless the loss uses one of its outputs.
pub fn attach(
    inputs: &[AnyTensor],
    lent: Vec<Input>,
    outputs: Vec<Filled>,
    saved: Saved,
    context: Context,
    reach: Option<Reach>,
) -> Vec<AnyTensor> {
    let tracked: Vec<_> = inputs.iter().filter_map(AnyTensor::tracked).collect();
    let Some((&first, others)) = tracked.split_first() else {
        let untracked = |output| AnyTensor::untracked(adopt(output), context);
        return outputs.into_iter().map(untracked).collect();
    };
    let stand_in = FlexTensor::from_data(TensorData::from([0.0_f32]));
    let link = |last, &input| GraphOp::Link.record([&last, input], stand_in.clone());
    let last = others.iter().fold(first.clone(), link);

    let (sender, cotangents) = channel();
    let ranks = outputs.iter().map(|output| output.shape.len()).collect();
    let tracked = tracked.iter().map(|input| input.id()).collect();
    let call = BurnCall { inputs: lent, tracked, reach, saved, ranks, cotangents };
    let hub = GraphOp::Hub(Box::new(call)).record([&last], stand_in);

    let outlet = |(number, output): (usize, FlexTensor)| {
        if !output.dtype().is_float() {
            return AnyTensor::untracked(output, context);
        }
        let output = GraphOp::Outlet(number, sender.clone()).record([&hub], output);
        AnyTensor::recorded(output, context)
    };
    outputs.into_iter().map(adopt).enumerate().map(outlet).collect()
}

enum GraphOp {
    Link,
    Hub(Box<BurnCall>),
    /// The output of this number.
    Outlet(usize, Sender<(usize, FlexTensor)>),
}

impl GraphOp {
    fn record<const N: usize>(self, parents: [&Recorded; N], output: FlexTensor) -> Recorded {
        // A compute-bound step is never recomputed, so the checkpointing strategy makes no difference.
        let prepared = self.prepare::<NoCheckpointing>(parents.map(Recorded::node));
        prepared.compute_bound().stateless(output)
    }
}

impl<const N: usize> Backward<Flex, N> for GraphOp {
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        match self {
            GraphOp::Link => {}
            GraphOp::Hub(call) => {
                let results = call
                    .backward()
                    .unwrap_or_else(|error| panic!("cranegrad's backward failed: {error}"));
                for (input, gradient) in results {
                    gradients.register::<Flex>(input, adopt(gradient));
                }
            }
            GraphOp::Outlet(number, hub) => {
                let cotangent = unflipped(gradients.consume::<Flex>(&ops.node));
                hub.send((number, cotangent)).expect("burn runs a step before its parent");
            }
        }
    }
}

impl fmt::Debug for GraphOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cranegrad")
    }
}

/// What the hub holds.
struct BurnCall {
    inputs: Vec<Input>,
    tracked: Vec<NodeId>,
    reach: Option<Reach>,
    saved: Saved,
    /// The rank of each output as the function has it, which may be 0.
    ranks: Vec<usize>,
    cotangents: Receiver<(usize, FlexTensor)>,
}

impl BurnCall {
    fn backward(&self) -> Result<Vec<(NodeId, Filled)>> {
        let given: Vec<_> = self.cotangents.try_iter().collect();
        let mut cotangents = vec![None; self.ranks.len()];
        for &(number, ref cotangent) in &given {
            cotangents[number] = Some(view(number, cotangent, self.ranks[number])?);
        }
        let gradients = adapter::backward(&self.saved, &Input::views(&self.inputs)?, &cotangents)?;
        let is_reached = |input: usize| {
            let is_used = |&output: &usize| cotangents[output].is_some();
            self.reach.as_ref().is_none_or(|reach| reach[input].iter().any(is_used))
        };
        let all = self.tracked.iter().copied().zip(gradients).enumerate();
        Ok(all.filter(|&(input, _)| is_reached(input)).map(|(_, gradient)| gradient).collect())
    }
}

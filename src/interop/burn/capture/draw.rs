//! Random tensors. `flex` draws them, in the order of the recording, so a seed gives what it gives without us.

use burn_backend::ops::{FloatTensorOps, IntTensorOps};
use burn_dispatch::DispatchAutodiffContext as Context;
use burn_flex::{Flex, FlexDevice};
use burn_ir::{FloatOperationIr, NumericOperationIr, OperationIr, RandomOpIr, TensorId};

use crate::interop::burn::AnyTensor;

pub struct Draw(RandomOpIr);

impl Draw {
    pub fn of(operation: &OperationIr) -> Option<Draw> {
        match operation {
            OperationIr::Float(_, FloatOperationIr::Random(op))
            | OperationIr::NumericInt(_, NumericOperationIr::IntRandom(op)) => {
                Some(Draw(op.clone()))
            }
            _ => None,
        }
    }

    pub fn id(&self) -> TensorId {
        self.0.out.id
    }

    pub fn sample(&self) -> AnyTensor {
        let RandomOpIr { out, distribution } = self.0.clone();
        let tensor = match out.dtype.is_float() {
            true => Flex::float_random(out.shape, distribution, &FlexDevice, out.dtype.into()),
            false => Flex::int_random(out.shape, distribution, &FlexDevice, out.dtype.into()),
        };
        AnyTensor::untracked(tensor, Context::Disabled)
    }
}

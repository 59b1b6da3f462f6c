//! What authors of operations need beside the trait.

use crate::tensor::trace::Mode;
use crate::{Device, Tensor};

/// Whether a [route](super::CustomOp::route) should prefer an opaque CPU kernel on `inputs` to a
/// traceable way. Not on a GPU, nor in a [strict](crate::Jit::strict) function, nor for the
/// interpreter, which checks such kernels.
pub fn is_opaque_welcome<'a>(inputs: impl IntoIterator<Item = &'a Tensor>) -> bool {
    let mode = Mode::current();
    let is_on_cpu = inputs.into_iter().all(|input| input.device() == Device::Cpu);
    is_on_cpu && !mode.is_strict && !mode.is_interpreted && !mode.is_for_ptx
}

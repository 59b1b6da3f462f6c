//! Tensors on the capture device that have a real one's type, and no values.

use burn_autodiff::Autodiff;
use burn_backend::TensorMetadata;
use burn_backend::ops::{BoolTensorOps, FloatTensorOps, IntTensorOps};
use burn_backend::tensor::FloatTensor;
use burn_dispatch::backends::Capture;
use burn_dispatch::{BackendTensor, Dispatch, DispatchTensor, DispatchTensorKind as Kind};
use burn_dispatch::{DispatchAutodiffContext as Context, GradientCheckpointingStrategy};
use burn_ir::TensorId;
use burn_tensor::{DType, Device};

use crate::error::{Result, ensure, error};
use crate::interop::burn::AnyTensor;

/// A float on the capture device, with its node in burn's graph.
pub type Differentiable = FloatTensor<Autodiff<Capture>>;

/// A stand-in for `real`, without autodiff.
pub fn blank(real: &AnyTensor, device: &Device) -> Result<AnyTensor> {
    ensure!(real.on_flex().is_some(), Device, "{real:?} is on another back end than `flex`");
    let (shape, device) = (real.0.shape(), device.as_dispatch());
    Ok(AnyTensor(match real.0.dtype() {
        DType::QFloat(_) => return Err(error!(DType, "{real:?} must be dequantized")),
        dtype if dtype.is_float() => Dispatch::float_empty(shape, device, dtype.into()),
        dtype if dtype.is_bool() => Dispatch::bool_empty(shape, device, dtype.into()),
        dtype => Dispatch::int_empty(shape, device, dtype.into()),
    }))
}

/// `blank` with autodiff if `real` has it, and tracked if that is.
pub fn with_autodiff_of(blank: AnyTensor, real: &AnyTensor) -> AnyTensor {
    match real.context() {
        Context::Disabled => blank,
        Context::Enabled(_) => with_autodiff(blank, real.tracked().is_some()),
    }
}

/// burn has no conversion that gives such a tensor, but it dispatches every operation on one.
pub fn with_autodiff(blank: AnyTensor, is_tracked: bool) -> AnyTensor {
    let kind = match blank.0.kind {
        Kind::Capture(BackendTensor::Float(tensor)) => {
            let tensor = Differentiable::new(tensor);
            let tensor = if is_tracked { tensor.require_grad() } else { tensor };
            Kind::Autodiff(Box::new(Kind::Capture(BackendTensor::Autodiff(tensor))))
        }
        kind => kind,
    };
    // What to recompute is the compiler's choice.
    let autodiff = Context::Enabled(GradientCheckpointingStrategy::Disabled);
    AnyTensor(DispatchTensor { kind, autodiff })
}

pub fn is_recorded(tensor: &AnyTensor) -> bool {
    matches!(tensor.backend(), Kind::Capture(_))
}

/// The tensor, if it needs a gradient.
pub fn tracked(tensor: &AnyTensor) -> Option<&Differentiable> {
    match tensor.backend() {
        Kind::Capture(BackendTensor::Autodiff(tensor)) if tensor.is_tracked() => Some(tensor),
        _ => None,
    }
}

/// The tensor's name in the recording.
pub fn id(tensor: &AnyTensor) -> Result<TensorId> {
    use BackendTensor::{Autodiff, Bool, Float, Int};
    match tensor.backend() {
        Kind::Capture(Autodiff(tensor)) => Ok(tensor.primitive().id()),
        Kind::Capture(Float(tensor) | Int(tensor) | Bool(tensor)) => Ok(tensor.id()),
        _ => Err(error!(
            Device,
            "the forward gave {tensor:?}, which is from outside its module and input"
        )),
    }
}

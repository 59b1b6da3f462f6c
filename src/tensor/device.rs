//! Which device a tensor is on, and moving it.

use super::{Backing, Tensor};
use crate::error::{Result, ensure};
use crate::runtime::device::Device;
use crate::tensor::deferred;
use crate::tensor::tape::Variable;
use crate::tensor::trace::{self, named};

impl Tensor {
    /// The device that this tensor is on. In a trace, that is where the function will run.
    pub fn device(&self) -> Device {
        self.placement().or_else(trace::device).unwrap_or_default()
    }

    /// This tensor if it is on `device`, and otherwise a contiguous copy there.
    ///
    /// An operation runs where its operands are, and it is an error if they are on different devices.
    /// But numbers, CPU tensors of rank 0 and what is made only from those, as
    /// [`zeros`](Tensor::zeros) and random draws are, go wherever they are used.
    ///
    /// No gradient crosses between devices, so a tensor that requires one cannot be moved, and nor can
    /// any in a trace. [`tree::map`](crate::tree::map) moves a whole model.
    ///
    /// ```
    /// use cranegrad::{Device, Tensor};
    ///
    /// let device = if Device::Cuda(0).synchronize().is_ok() { Device::Cuda(0) } else { Device::Cpu };
    /// let x = Tensor::from_slice(&[1.0_f32, 2.0], [2])?.to_device(device)?;
    /// let y = x.mul(3)?;
    /// assert_eq!((y.device(), y.to_vec::<f32>()?), (device, vec![3.0, 6.0]));
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    pub fn to_device(&self, device: Device) -> Result<Tensor> {
        named("to_device", [self], || {
            let own = self.device();
            if own == device {
                return Ok(self.clone());
            }
            ensure!(
                !trace::is_open(),
                Device,
                "it is on {own}, and a trace cannot move it to {device}"
            );
            let Variable { lazy, link } = self.operand()?;
            ensure!(
                link.is_none(),
                Gradient,
                "no gradient would come back from {device}; move it before `with_grad`, or detach it"
            );
            let moved = Tensor::from_variable(deferred::moved(&lazy, device)?.into());
            Ok(moved.marked_like(self).unreached_if(self.is_unreached()))
        })
    }

    /// This tensor's device, unless it goes wherever it is used.
    pub(crate) fn placement(&self) -> Option<Device> {
        match self.root().backing() {
            Backing::Stored(storage) => storage.placement(),
            Backing::Traced(_) => trace::device(),
            _ => None,
        }
    }

    /// This new tensor, on the GPU of `other` if it could go anywhere.
    pub(crate) fn beside(self, other: &Tensor) -> Result<Tensor> {
        let is_on_gpu = matches!(other.placement(), Some(Device::Cuda(_)));
        if !is_on_gpu || trace::is_open() || self.placement().is_some() {
            return Ok(self);
        }
        let Variable { lazy, link } = self.variable()?;
        let lazy = lazy.kept_on(other.placement())?;
        Ok(Tensor::from_variable(Variable { lazy, link }).marked_like(&self))
    }
}

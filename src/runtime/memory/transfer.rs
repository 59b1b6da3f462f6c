//! Arrays on GPUs, and copies to and from them.

use std::sync::Arc;

use cranegrad_ir::DType;

use super::{Array, Buffer};
use crate::error::Result;
use crate::runtime::device::Device;
use crate::runtime::driver::{Argument, Gpu};

impl Array {
    /// This array, which must be on a GPU, as the argument of a kernel there.
    pub fn as_argument(&self) -> Argument {
        Argument::Range(self.remote().expect("it is on the GPU").1, self.span_bytes())
    }

    /// A row-major array of zeros. The dims must be a legal shape.
    pub fn zeros(gpu: Option<&'static Gpu>, dtype: DType, dims: &[usize]) -> Result<Array> {
        let bytes = dims.iter().product::<usize>() * dtype.bytes();
        let buffer = Buffer::on(gpu, bytes)?;
        // SAFETY: the buffer is new and has that many bytes, and zero bits are a value of each dtype.
        unsafe {
            match buffer.remote() {
                Some(_) if bytes == 0 => {}
                Some((gpu, address)) => gpu.driver.clear(address, bytes)?,
                None => buffer.as_ptr().write_bytes(0, bytes),
            }
            Ok(Array::from_buffer(Arc::new(buffer), dtype, dims.into()))
        }
    }

    pub fn gpu(&self) -> Option<&'static Gpu> {
        self.buffer.remote().map(|(gpu, _)| gpu)
    }

    pub fn device(&self) -> Device {
        self.gpu().map_or(Device::Cpu, |gpu| gpu.device)
    }

    /// The GPU that it is on, if it is on one, and the address of its first element there.
    pub fn remote(&self) -> Option<(&'static Gpu, u64)> {
        self.buffer.remote().map(|(gpu, start)| (gpu, start + self.offset_bytes() as u64))
    }

    /// This array if it is on `device`, and otherwise a copy there with the same strides.
    pub fn to(&self, device: Device) -> Result<Array> {
        if self.device() == device { Ok(self.clone()) } else { self.copied(Gpu::of(device)?) }
    }

    /// A copy with the same strides, in a buffer of its own.
    pub fn copied(&self, gpu: Option<&'static Gpu>) -> Result<Array> {
        let buffer = Buffer::on(gpu, self.span_bytes())?;
        // SAFETY: the new buffer has room for the span and is unshared. Once that is copied into it,
        // it holds each position of the new array.
        unsafe {
            let (dims, strides) = (self.dims().into(), self.strides().into());
            let copy = Array::strided(buffer.into(), self.dtype(), dims, strides);
            self.copy_span_to(&copy).map(|()| copy)
        }
    }

    /// # Safety
    /// From its first element on, `target` must have room for this array's span, which it must not
    /// overlap, and nothing else may be using that room.
    pub(super) unsafe fn copy_span_to(&self, target: &Array) -> Result<()> {
        let bytes = self.span_bytes();
        // SAFETY: the span is that many initialised bytes, and the caller vouches for the target. A
        // driver needs a slice, so the CPU memory is initialised for it.
        unsafe {
            match (self.remote(), target.remote()) {
                _ if bytes == 0 => Ok(()),
                (None, None) => {
                    target.as_ptr().cast_mut().copy_from_nonoverlapping(self.as_ptr(), bytes);
                    Ok(())
                }
                (None, Some((gpu, to))) => {
                    gpu.driver.upload(to, std::slice::from_raw_parts(self.as_ptr(), bytes))
                }
                (Some((gpu, from)), None) => {
                    let start = target.as_ptr().cast_mut();
                    start.write_bytes(0, bytes);
                    gpu.driver.download(std::slice::from_raw_parts_mut(start, bytes), from)
                }
                (Some((gpu, from)), Some((other, to))) if gpu == other => {
                    gpu.driver.copy(to, from, bytes)
                }
                (Some(_), Some(_)) => self.copied(None)?.copy_span_to(target),
            }
        }
    }
}

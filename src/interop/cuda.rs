//! NVIDIA GPUs. `docs/cuda.md` is the guide.
//!
//! Move tensors there with [`to_device`](crate::Tensor::to_device), and everything runs as it does on
//! the CPU. That takes the `cuda` feature, and a driver at run time. This module has what is needed
//! beyond that: a way to launch PTX of your own, and the targets of
//! [`inspect_ptx`](crate::Jit::inspect_ptx).

use cranegrad_ir::DType;

use crate::error::{Result, ensure, error};
pub use crate::runtime::device::Architecture;
use crate::runtime::driver::{self, Gpu, Shape};
use crate::runtime::memory::{Array, static_dims};
use crate::tensor::deferred::{self, LazyValue};
use crate::tensor::{Access, Tensor, checked_type, trace};

/// A kernel in PTX of your own, for the body of an opaque op that
/// [accepts CUDA](crate::custom::Opaque::accepts_cuda). It is compiled at its first launch on a device.
#[derive(Clone, Debug)]
pub struct Kernel {
    ptx: String,
    entry: String,
    shared_bytes: u32,
}

/// What a [`Kernel`] gets for one of its parameters.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// The address of the tensor's elements, in row-major order and aligned to their size.
    Input(&'a Tensor),
    /// The address of a new row-major tensor of zeros, with this dtype and shape.
    Output(DType, &'a [usize]),
    /// A 32-bit integer.
    I32(i32),
    /// A 64-bit integer.
    I64(i64),
    /// A single-precision float.
    F32(f32),
    /// A double-precision float.
    F64(f64),
}

impl Kernel {
    /// The kernel called `entry` in the module `ptx`.
    pub fn new(ptx: impl Into<String>, entry: impl Into<String>) -> Kernel {
        Kernel { ptx: ptx.into(), entry: entry.into(), shared_bytes: 0 }
    }

    /// This kernel with so many bytes of dynamic shared memory for each block. By default it has none.
    /// It may have as much as the GPU allows, which is at least 64 KB with its static memory.
    pub fn shared_bytes(self, shared_bytes: u32) -> Kernel {
        Kernel { shared_bytes, ..self }
    }

    /// Starts the kernel on the GPU of its inputs, in order with all other work there, and gives its
    /// outputs. They have no gradient. A `grid` with no blocks does nothing.
    ///
    /// # Safety
    /// The `arguments` must be as many as the kernel's parameters, and as wide. It must stay within their
    /// elements, write only to outputs, and leave each `bool` 0 or 1.
    pub unsafe fn launch(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        arguments: &[Argument],
    ) -> Result<Vec<Tensor>> {
        let inputs = arguments.iter().filter_map(|argument| match argument {
            Argument::Input(tensor) => Some(*tensor),
            _ => None,
        });
        trace::named(&self.entry, inputs.clone(), || {
            ensure!(!trace::is_open(), TracedData, "a trace has no data to launch a kernel on");
            let lazies = inputs.map(|input| deferred::row_major(&input.variable()?.lazy));
            let lazies = lazies.collect::<Result<Vec<_>>>()?;
            let gpu = Gpu::of(LazyValue::common_placement(&lazies)?.unwrap_or_default())?;
            let gpu = gpu.ok_or_else(|| error!(Device, "no input is on a GPU"))?;
            let function = gpu.function(&self.ptx, &self.entry)?;

            let inputs = deferred::arrays(&lazies)?.into_iter().map(|input| input.to(gpu.device));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let mut outputs = Vec::new();
            let mut remaining = inputs.iter();
            let argument = |argument: &Argument| {
                Ok(match *argument {
                    Argument::Input(_) => remaining.next().expect("they were listed").as_argument(),
                    Argument::Output(dtype, shape) => {
                        let dims = static_dims(&checked_type(dtype, shape)?)?;
                        outputs.push_mut(Array::zeros(Some(gpu), dtype, &dims)?).as_argument()
                    }
                    Argument::I32(value) => driver::Argument::Narrow(value as u32),
                    Argument::I64(value) => driver::Argument::Wide(value as u64),
                    Argument::F32(value) => driver::Argument::Narrow(value.to_bits()),
                    Argument::F64(value) => driver::Argument::Wide(value.to_bits()),
                })
            };
            let arguments = arguments.iter().map(argument).collect::<Result<Vec<_>>>()?;
            if !grid.contains(&0) {
                let shape = Shape { grid, block, shared_bytes: self.shared_bytes };
                // SAFETY: by the caller's promise, and nothing else has the outputs yet.
                unsafe { function.launch(shape, &arguments)? };
            }
            Ok(outputs.into_iter().map(|output| Tensor::from_array(output, Access::Free)).collect())
        })
    }
}

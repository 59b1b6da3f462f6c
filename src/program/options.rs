//! How a program is to be compiled, and for what.

use crate::backend::{cpu_target, cuda_target};
use crate::error::Result;
use crate::lower::target::Target;
use crate::lower::thresholds::Thresholds;
use crate::runtime::device::{Architecture, Device};
use crate::runtime::driver::Gpu;

/// What runs a [`Jit`](crate::Jit) function's programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Fused kernels, on the [device](crate::Device) that the tensors are on. The default.
    Compiled,
    /// Compiled code, on the CPU with guard zones around its buffers and poison in fresh ones. A write out
    /// of bounds is then an error, and a read of what was never written gives NaN or -1. Each call also traces the
    /// function again, and fails if it has changed. Slower: for tests.
    Checked,
    /// The reference interpreter, on the graph as it was traced. Very slow: for checking results.
    Interpreter,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Options {
    pub backend: Backend,
    pub processor: Processor,
    pub thresholds: &'static Thresholds,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Processor {
    Cpu,
    Gpu(&'static Gpu),
    /// A GPU that need not exist. Such a program is only described.
    Ptx(Architecture),
}

impl Options {
    /// For the CPU.
    pub const fn new(backend: Backend) -> Options {
        Options { backend, processor: Processor::Cpu, thresholds: &Thresholds::REAL }
    }

    pub fn on(self, device: Device) -> Result<Options> {
        Ok(Options { processor: Gpu::of(device)?.map_or(Processor::Cpu, Processor::Gpu), ..self })
    }

    pub(super) fn target(self) -> Target {
        match self.processor.architecture() {
            Some(architecture) => cuda_target(architecture, *self.thresholds),
            None => cpu_target(*self.thresholds),
        }
    }
}

impl Processor {
    pub fn gpu(self) -> Option<&'static Gpu> {
        if let Processor::Gpu(gpu) = self { Some(gpu) } else { None }
    }

    pub fn architecture(self) -> Option<Architecture> {
        match self {
            Processor::Cpu => None,
            Processor::Gpu(gpu) => Some(gpu.driver.architecture()),
            Processor::Ptx(architecture) => Some(architecture),
        }
    }
}

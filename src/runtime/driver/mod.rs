//! The little that cranegrad asks of a GPU's driver. It is no part of the stable API.
//!
//! A driver does what it is asked in order, as one stream does. So memory may be given to later work
//! as soon as the earlier work on it has been *started*.

mod blas;
#[cfg(feature = "cuda")]
mod cublas;
mod gpu;
#[cfg(feature = "cuda")]
mod graph;
#[cfg(feature = "cuda")]
mod libcuda;
#[cfg(feature = "cuda")]
mod nvidia;

use std::any::Any;
use std::sync::Arc;

pub use blas::{Blas, Gemm, Matrices};
pub(crate) use gpu::Gpu;
#[cfg(feature = "unstable-driver")]
pub use gpu::install;

use crate::Result;
use crate::runtime::device::Architecture;

/// Memory by address, and modules.
///
/// # Safety
/// Each method must do what it says, and touch no CPU memory but what it is given.
pub unsafe trait Driver: Send + Sync {
    /// The latest architecture that the device can run.
    fn architecture(&self) -> Architecture;

    /// Allocates at least one byte, aligned to 256, and gives the address.
    fn allocate(&self, bytes: usize) -> Result<u64>;

    /// Frees an allocation, once the work that has been started is done.
    ///
    /// # Safety
    /// The allocation must not be used again.
    unsafe fn free(&self, address: u64);

    /// Copies from CPU memory.
    ///
    /// # Safety
    /// Each range must lie in one allocation, and what is written must be free to change.
    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()>;

    /// Copies to CPU memory, once the work that has been started is done.
    ///
    /// # Safety
    /// Each range must lie in one allocation, and what is written must be free to change.
    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()>;

    /// Copies between ranges that do not overlap.
    ///
    /// # Safety
    /// Each range must lie in one allocation, and what is written must be free to change.
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;

    /// Sets a range to zero.
    ///
    /// # Safety
    /// Each range must lie in one allocation, and what is written must be free to change.
    unsafe fn clear(&self, to: u64, bytes: usize) -> Result<()>;

    /// Says that a range will be written before it is next read, which a simulator can check.
    fn discard(&self, _address: u64, _bytes: usize) {}

    /// Compiles `ptx`, and finds its `entry`.
    fn load(&self, ptx: &str, entry: &str) -> Result<Box<dyn Function>>;

    /// A graph that does `launches` of this driver's kernels, one after another.
    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Graph>>;

    /// A library of matmuls, if the machine has one.
    fn blas(&self) -> Option<&dyn Blas>;

    /// Waits for the work that has been started.
    fn synchronize(&self) -> Result<()>;
}

/// A kernel that has been loaded.
pub trait Function: Any + Send + Sync {
    /// Starts the kernel.
    ///
    /// # Safety
    /// The arguments must be like its parameters, and it must write only to what is free to change.
    unsafe fn launch(&self, shape: Shape, arguments: &[Argument]) -> Result<()>;
}

/// Launches that start as one.
pub trait Graph: Send {
    /// Gives the launch of this `number` the arguments of `launch`, which has the same kernel and shape. What has
    /// already started keeps its own.
    fn replace(&mut self, number: usize, launch: &Launch) -> Result<()>;

    /// Starts the launches.
    ///
    /// # Safety
    /// Each must be safe to [start](Function::launch) after those before it.
    unsafe fn launch(&mut self) -> Result<()>;
}

/// A kernel, with what it is started with.
#[derive(Clone)]
pub struct Launch {
    /// The kernel.
    pub function: Arc<dyn Function>,
    /// Its threads.
    pub shape: Shape,
    /// The value of each of its parameters.
    pub arguments: Vec<Argument>,
}

/// The threads of a launch.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "cuda"), allow(dead_code, reason = "only a driver reads it"))]
pub struct Shape {
    /// How many blocks there are.
    pub grid: [u32; 3],
    /// How many threads each block has.
    pub block: [u32; 3],
    /// How much dynamic shared memory each block has.
    pub shared_bytes: u32,
}

/// The value of one parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code, reason = "only a simulator reads how far a range reaches")]
pub enum Argument {
    /// An address, from which the kernel reaches no more than so many bytes.
    Range(u64, usize),
    /// The bits of a 64-bit number.
    Wide(u64),
    /// The bits of a 32-bit number.
    Narrow(u32),
}

impl Argument {
    /// What the kernel gets.
    pub fn bits(self) -> u64 {
        match self {
            Argument::Range(bits, _) | Argument::Wide(bits) => bits,
            Argument::Narrow(bits) => bits.into(),
        }
    }
}

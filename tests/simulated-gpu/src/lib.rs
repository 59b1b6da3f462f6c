//! The PTX simulator, behind the interface that cranegrad has to a real driver. It is for tests.
//!
//! A launch gets a copy of each range that it is given, in an allocation of its own. So a kernel that
//! strays into its neighbour in the arena fails, as does one that reads what an earlier tenant left.
//! Blocks and warps run in another order at each launch. An `sm_89` one has a library of matmuls.
//!
//! If `CRANEGRAD_SAVE_PTX` names a folder, each module is also written there, for NVIDIA's assembler.

mod confined;

use std::any::Any;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cranegrad::cuda::Architecture;
use cranegrad::driver::{self, Argument, Blas, Driver, Function, Gemm, Graph, Launch, Shape};
use cranegrad::{DType, Device, Error, ErrorKind, Result};
pub use ptx_sim::Counts;
use ptx_sim::{Float, Matrices, Module, Order};

use confined::Confined;

/// What a simulated GPU has been asked to do.
#[derive(Default)]
pub struct Log {
    /// How many modules it has loaded.
    pub loads: AtomicU64,
    /// How many graphs it has launched, and kernels that are in none.
    pub launches: AtomicU64,
    /// How often a real one would have had to finish its work first: for a copy to or from the host, say.
    pub waits: AtomicU64,
    /// How many allocations it has made.
    pub allocations: AtomicU64,
    /// How many launches in graphs have been given new arguments.
    pub replacements: AtomicU64,
    /// How many matmuls its library has done.
    pub library_products: AtomicU64,
    /// How many bytes it has copied or cleared without a kernel.
    pub copied_bytes: AtomicU64,
    /// The counts of each kernel that has run, if it is [counting].
    pub kernels: Mutex<Vec<Counts>>,
}

/// A new simulated GPU of this `architecture`, with ample memory.
pub fn new(architecture: Architecture) -> Device {
    with_log(architecture, 1 << 32).0
}

/// The same, with `capacity` bytes of memory, and its log.
pub fn with_log(architecture: Architecture, capacity: usize) -> (Device, Arc<Log>) {
    install(architecture, ptx_sim::Device::new(capacity))
}

/// A slower one, whose log has the counts of each kernel.
pub fn counting(architecture: Architecture) -> (Device, Arc<Log>) {
    let mut device = ptx_sim::Device::new(1 << 32);
    device.start_counting();
    install(architecture, device)
}

fn install(architecture: Architecture, mut device: ptx_sim::Device) -> (Device, Arc<Log>) {
    device.set_step_budget(1 << 30);
    // Every GPU that is supported allows so much.
    device.set_shared_limit(64 << 10);
    let simulator =
        Simulator { architecture, device: Arc::new(device.into()), log: Arc::default() };
    (driver::install(simulator.clone()), simulator.log)
}

#[derive(Clone)]
struct Simulator {
    architecture: Architecture,
    device: Arc<Mutex<ptx_sim::Device>>,
    log: Arc<Log>,
}

struct Kernel {
    simulator: Simulator,
    ptx: String,
    module: Module,
    entry: String,
}

impl Simulator {
    fn device(&self) -> MutexGuard<'_, ptx_sim::Device> {
        self.device.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn after_waiting(&self) -> MutexGuard<'_, ptx_sim::Device> {
        self.log.waits.fetch_add(1, Ordering::Relaxed);
        self.device()
    }
}

// SAFETY: the simulator is safe code.
unsafe impl Driver for Simulator {
    fn architecture(&self) -> Architecture {
        self.architecture
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        self.log.allocations.fetch_add(1, Ordering::Relaxed);
        self.device().allocate(bytes).map_err(failure)
    }

    unsafe fn free(&self, address: u64) {
        self.after_waiting().free(address).expect("it was allocated");
    }

    unsafe fn upload(&self, to: u64, from: &[u8]) -> Result<()> {
        self.log.copied_bytes.fetch_add(from.len() as u64, Ordering::Relaxed);
        self.after_waiting().copy_in(to, from).map_err(failure)
    }

    unsafe fn download(&self, to: &mut [u8], from: u64) -> Result<()> {
        self.log.copied_bytes.fetch_add(to.len() as u64, Ordering::Relaxed);
        self.after_waiting().copy_out(to, from).map_err(failure)
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.log.copied_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        self.device().copy(to, from, bytes).map_err(failure)
    }

    unsafe fn clear(&self, to: u64, bytes: usize) -> Result<()> {
        self.log.copied_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        self.device().fill(to, 0, bytes).map_err(failure)
    }

    fn discard(&self, address: u64, bytes: usize) {
        self.device().mark_unwritten(address, bytes).expect("it was allocated");
    }

    fn load(&self, ptx: &str, entry: &str) -> Result<Box<dyn Function>> {
        let module = Module::parse(ptx).map_err(|error| failure_in(ptx, error))?;
        self.log.loads.fetch_add(1, Ordering::Relaxed);
        save(ptx)?;
        Ok(Box::new(Kernel {
            simulator: self.clone(),
            ptx: ptx.into(),
            module,
            entry: entry.into(),
        }))
    }

    fn record(&self, launches: &[Launch]) -> Result<Box<dyn Graph>> {
        Ok(Box::new(Recording { log: self.log.clone(), launches: launches.into() }))
    }

    fn blas(&self) -> Option<&dyn Blas> {
        (self.architecture == Architecture::Sm89).then_some(self)
    }

    fn synchronize(&self) -> Result<()> {
        drop(self.after_waiting());
        Ok(())
    }
}

impl Blas for Simulator {
    unsafe fn multiply(&self, gemm: &Gemm) -> Result<()> {
        self.log.library_products.fetch_add(1, Ordering::Relaxed);
        let matrices = gemm.matrices.map(|own| {
            let float = match own.dtype {
                DType::F16 => Float::F16,
                DType::BF16 => Float::Bf16,
                DType::F32 => Float::F32,
                _ => Float::F64,
            };
            let (leading, stride) = (own.leading as u64, own.stride as u64);
            Matrices {
                address: own.address,
                float,
                is_transposed: own.is_transposed,
                leading,
                stride,
            }
        });
        self.device().gemm(gemm.sizes.map(|size| size as u64), matrices).map_err(failure)
    }
}

struct Recording {
    log: Arc<Log>,
    launches: Vec<Launch>,
}

impl Graph for Recording {
    fn replace(&mut self, number: usize, launch: &Launch) -> Result<()> {
        self.log.replacements.fetch_add(1, Ordering::Relaxed);
        self.launches[number].arguments.clone_from(&launch.arguments);
        Ok(())
    }

    unsafe fn launch(&mut self) -> Result<()> {
        let first = self.log.launches.fetch_add(1, Ordering::Relaxed);
        (first..).zip(&self.launches).try_for_each(|(number, launch)| {
            let function: &dyn Any = &*launch.function;
            let kernel: &Kernel = function.downcast_ref().expect("a simulator has loaded it");
            kernel.run(number, launch.shape, &launch.arguments)
        })
    }
}

impl Function for Kernel {
    unsafe fn launch(&self, shape: Shape, arguments: &[Argument]) -> Result<()> {
        self.run(self.simulator.log.launches.fetch_add(1, Ordering::Relaxed), shape, arguments)
    }
}

impl Kernel {
    /// `number` picks the order of blocks and warps.
    fn run(&self, number: u64, shape: Shape, arguments: &[Argument]) -> Result<()> {
        let device = &mut *self.simulator.device();
        device.set_order(
            [Order::Forward, Order::Reverse, Order::Seeded(number)][number as usize % 3],
        );
        let confined = Confined::new(device, arguments)?;
        let parameters: Vec<_> = confined.parameters.iter().map(Vec::as_slice).collect();
        let Shape { grid, block, shared_bytes } = shape;
        let outcome = device.launch(
            &self.module,
            &self.entry,
            grid,
            block,
            shared_bytes as usize,
            &parameters,
        );
        confined.release(device)?;
        self.simulator
            .log
            .kernels
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(device.take_counts());
        outcome.map_err(|error| failure_in(&self.ptx, error))
    }
}

fn save(ptx: &str) -> Result<()> {
    let Some(folder) = std::env::var_os("CRANEGRAD_SAVE_PTX") else { return Ok(()) };
    let name = format!("{:016x}.ptx", BuildHasherDefault::<DefaultHasher>::new().hash_one(ptx));
    let saved = std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(Path::new(&folder).join(name), ptx));
    saved.map_err(|error| {
        Error::new(ErrorKind::Internal, format_args!("cannot save the PTX: {error}"))
    })
}

/// Whatever the simulator refuses is a fault in cranegrad, so no test can take it for an error that it expects.
fn failure(error: ptx_sim::Error) -> Error {
    let is_full = error.kind == ptx_sim::ErrorKind::OutOfMemory;
    Error::new(if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Internal }, error)
}

fn failure_in(ptx: &str, error: ptx_sim::Error) -> Error {
    let line = error.line.and_then(|line| ptx.lines().nth(line as usize - 1)).unwrap_or_default();
    Error::new(ErrorKind::Internal, format_args!("{error}: `{}`", line.trim()))
}

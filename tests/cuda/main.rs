//! The CUDA back end, in the simulator. With `CRANEGRAD_DEVICE=cuda`, most of it runs on a real GPU.

mod attention;
mod comparisons;
mod convolutions;
mod counts;
mod custom;
mod devices;
mod families;
mod kernels;
mod library;
mod matmuls;
mod numbers;
mod programs;
mod runtime;
#[path = "../support/mod.rs"]
mod support;
mod workloads;

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use cranegrad::cuda::Architecture;
use cranegrad::{Device, Result, Tensor, Tree, tree};

use simulated_gpu::{Counts, Log};

use support::{Function, Way, is_close, scale, values};

/// A GPU of each architecture, or else the real one.
fn gpus() -> &'static [Device] {
    static GPUS: LazyLock<Vec<Device>> =
        LazyLock::new(|| match std::env::var("CRANEGRAD_DEVICE") {
            Ok(name) => vec![name.parse().unwrap()],
            Err(_) => Architecture::ALL.iter().copied().map(simulated_gpu::new).collect(),
        });
    &GPUS
}

/// The latest of those.
fn gpu() -> Device {
    gpus()[gpus().len() - 1]
}

/// A simulated GPU that counts what its kernels do.
struct Meter {
    device: Device,
    log: Arc<Log>,
}

impl Meter {
    fn new() -> Meter {
        let (device, log) = simulated_gpu::counting(Architecture::Sm80);
        Meter { device, log }
    }

    /// What `work` gives, and the counts of each of its kernels.
    fn kernels<T: Tree>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, Vec<Counts>)> {
        self.log.kernels.lock().unwrap().clear();
        let results = work()?;
        cranegrad::eval(&results)?;
        Ok((results, std::mem::take(&mut self.log.kernels.lock().unwrap())))
    }

    /// Their sums. Copies that are no kernels count as bytes that are moved.
    fn total<T: Tree>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, Counts)> {
        self.log.copied_bytes.store(0, Ordering::Relaxed);
        let (results, kernels) = self.kernels(work)?;
        let moved_bytes = self.log.copied_bytes.load(Ordering::Relaxed);
        Ok((
            results,
            kernels.into_iter().chain([Counts { moved_bytes, ..Counts::default() }]).sum(),
        ))
    }
}

/// The size of all the elements of `tensors`.
fn bytes(tensors: &impl Tree) -> u64 {
    tree::leaves(tensors).iter().map(|x| x.numel().get() as u64 * x.dtype().bytes() as u64).sum()
}

fn on<T: Tree>(device: Device, tensors: &T) -> T {
    tree::map(tensors, |x| x.to_device(device)).unwrap()
}

/// Asserts that `got` is on a GPU, and is `want` to within `tolerance` of each tensor's largest finite
/// element. Infinities and NaN must match.
#[track_caller]
fn assert_same<T: Tree>(got: &T, want: &T, tolerance: f64) {
    let (got, want) = (tree::leaves(got), tree::leaves(want));
    assert_eq!(got.len(), want.len());
    for (number, (got, want)) in got.iter().zip(want).enumerate() {
        assert!(got.is_frozen() || got.device() != Device::Cpu, "result {number} is on the CPU");
        assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()));
        let got = values(&got.detach().unwrap().to_device(Device::Cpu).unwrap());
        let want = values(&want);
        let margin = tolerance * scale(&want);
        let agree = |a: f64, b: f64| is_close(a, b, margin) || (a.is_nan() && b.is_nan());
        let wrong = got.into_iter().zip(want).enumerate().find(|&(_, (a, b))| !agree(a, b));
        assert!(wrong.is_none(), "result {number}: {wrong:?}");
    }
}

/// Asserts that the output and the gradients of `function` on `device` are those on the CPU.
#[track_caller]
fn assert_like_cpu(
    device: Device,
    way: Way,
    function: Function,
    args: &[Tensor],
    tolerance: f64,
) -> Result<()> {
    // A plain sum would hide what goes to the wrong place.
    let weighted = |args: &[Tensor]| {
        let output = function(args)?;
        let weights =
            Tensor::arange(output.numel())?.bitwise_and(7)?.sub(3.5)?.to(output.dtype())?;
        output.mul(weights.reshape(output.sizes())?)
    };
    let got = way.run(&weighted, &on(device, &args.to_vec()))?;
    assert_same(&got, &Way::Jit.run(&weighted, args)?, tolerance);
    Ok(())
}

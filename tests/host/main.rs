//! The engine as a guest in someone else's program: its threads, its stack, its bad input.

mod allocations;
mod bits;
#[path = "../support/chains.rs"]
mod chains;
mod failure;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod float_mode;
mod instruction_sets;
mod limits;
mod maths;
mod overflow;
mod pools;
mod scale;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod updates;

use std::panic::resume_unwind;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use cranegrad::custom::{Context, CustomOp, Opaque};
use cranegrad::{Result, Tensor, Tree};

/// Runs `body` on a thread with so many bytes of stack. A deadlock fails the test, and does not
/// hang the run.
fn on_a_thread<R: Send + 'static>(stack: usize, body: impl FnOnce() -> R + Send + 'static) -> R {
    let (running, ended) = channel::<()>();
    let run = move || (body(), drop(running)).0;
    let thread = thread::Builder::new().stack_size(stack).spawn(run).unwrap();
    let outcome = ended.recv_timeout(Duration::from_secs(600));
    assert_eq!(outcome, Err(RecvTimeoutError::Disconnected), "it is stuck");
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// The stack of Windows' main thread.
const STACK: usize = 1 << 20;

fn pool(threads: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

/// Unlike floats, these tell the two zeros apart, and a NaN equals itself.
fn bits(tree: &impl Tree) -> Vec<u64> {
    support::values(tree).into_iter().map(f64::to_bits).collect()
}

/// A pure opaque op, whose output is like its input.
struct Kernel(fn(&Tensor) -> Result<Tensor>);

impl Kernel {
    fn apply(self, x: &Tensor) -> Result<Tensor> {
        Ok(self.call([x])?.remove(0))
    }
}

impl CustomOp for Kernel {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.0(&inputs[0])?])
    }

    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(grads[0].clone())])
    }

    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(Some(Opaque::default().output_like(&inputs[0]).strided_input(0).pure()))
    }
}

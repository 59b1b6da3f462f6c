//! Trains on several MPI ranks, and checks that the losses are those of one process.
//!
//! ```text
//! bash examples/data-parallel/run.sh
//! ```
//!
//! `all_reduce.rs` has the custom op, and `train.rs` the compiled step.

mod train;

use std::io::{self, Write};
use std::process::ExitCode;

use cranegrad::custom::CustomOp;
use cranegrad::{DType, Tensor, Threads, grad, jit};
use data_parallel::AllReduce;
use mpi::Threading;
use mpi::traits::Communicator;

use train::ROWS;

/// An error of cranegrad, of the output, or of a check.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The ranks add the same numbers as one process does, in another order.
const TOLERANCE: f32 = 1e-4;
const STEPS_A_LINE: usize = 20;

fn main() -> ExitCode {
    // The op's calls come one at a time, on whichever thread calls the step.
    let Some((universe, Threading::Serialized | Threading::Multiple)) =
        mpi::initialize_with_threading(Threading::Serialized)
    else {
        let _ = writeln!(io::stderr(), "error: MPI did not start with MPI_THREAD_SERIALIZED");
        return ExitCode::FAILURE;
    };
    let world = universe.world();
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    let mut out: Box<dyn Write> = match rank {
        0 => Box::new(io::stdout()),
        _ => Box::new(io::sink()),
    };
    let Err(error) = run(rank, ranks, &mut out) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "error on rank {rank}: {error}");
    // The other ranks may be waiting for this one.
    world.abort(1)
}

fn run(rank: usize, ranks: usize, out: &mut impl Write) -> Result<()> {
    if !(2..=ROWS).contains(&ranks) {
        return Err(format!("this takes 2 to {ROWS} ranks, not {ranks}: use `mpirun -n 2`").into());
    }
    // The ranks share the machine's cores.
    Threads::new(1)?.set_default();

    check_backward(rank, ranks)?;
    let together = train::losses(rank * ROWS / ranks..(rank + 1) * ROWS / ranks)?;
    let alone = train::losses(0..ROWS)?;

    let mut largest = 0.0_f32;
    for (step, (got, want)) in (1..).zip(together.iter().zip(&alone)) {
        if step == 1 || step % STEPS_A_LINE == 0 {
            writeln!(out, "step {step:>3}  {ranks} ranks {got:.6}  one process {want:.6}")?;
        }
        let error = (got / want - 1.0).abs();
        if error.is_nan() || error > TOLERANCE {
            return Err(format!("the loss at step {step} is {got}, but {want} alone").into());
        }
        largest = largest.max(error);
    }
    Ok(writeln!(out, "the losses agree: the largest relative error is {largest:.1e}")?)
}

/// Training never differentiates the op. If rank `n` weighs the sum by `n + 1`, then each rank's
/// gradient is the total of those weights.
fn check_backward(rank: usize, ranks: usize) -> Result<()> {
    let weight = (rank + 1) as f64;
    let slope = jit(|x: &Tensor| grad(x, |x| AllReduce.call([x])?[0].mul(weight)?.sum_all()));
    let got: f32 = slope.call(&Tensor::ones([1], DType::F32)?)?.item()?;
    let want = (1..=ranks).sum::<usize>() as f32;
    if got != want {
        return Err(format!("the gradient of the all-reduce is {got}, not {want}").into());
    }
    Ok(())
}

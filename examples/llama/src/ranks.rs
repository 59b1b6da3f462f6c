//! The processes that train together under `mpirun`, or this one alone.

use cranegrad::Tensor;
use pretrained::Result;

#[derive(Clone, Copy)]
pub struct Ranks {
    pub own: usize,
    pub count: usize,
}

impl Ranks {
    pub const ALONE: Ranks = Ranks { own: 0, count: 1 };

    /// The mean of each of `own` over all ranks.
    pub fn mean(self, own: Vec<Tensor>) -> cranegrad::Result<Vec<Tensor>> {
        #[cfg(feature = "mpi")]
        if self.count > 1 {
            return data_parallel::sum_over_ranks(&own)?
                .iter()
                .map(|sum| sum.div(self.count as f64))
                .collect();
        }
        Ok(own)
    }
}

#[cfg(feature = "mpi")]
pub fn on_each(work: impl FnOnce(Ranks) -> Result<()>) -> Result<()> {
    use mpi::Threading;
    use mpi::traits::Communicator;

    if !is_launched() {
        return work(Ranks::ALONE);
    }
    // The all-reduces come one at a time, on whichever thread calls the step.
    let Some((universe, Threading::Serialized | Threading::Multiple)) =
        mpi::initialize_with_threading(Threading::Serialized)
    else {
        return Err("MPI did not start with MPI_THREAD_SERIALIZED".into());
    };
    let world = universe.world();
    let outcome = work(Ranks { own: world.rank() as usize, count: world.size() as usize });
    if outcome.is_err() {
        // To finalise would wait for ranks that wait for this one. The launcher stops them when it exits.
        std::mem::forget(universe);
    }
    outcome
}

#[cfg(not(feature = "mpi"))]
pub fn on_each(work: impl FnOnce(Ranks) -> Result<()>) -> Result<()> {
    if is_launched() {
        return Err("to train under `mpirun`, build with `--features mpi`".into());
    }
    work(Ranks::ALONE)
}

/// Whether the launcher of Open MPI, MPICH or Slurm has started this process.
fn is_launched() -> bool {
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
}

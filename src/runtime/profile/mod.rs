//! Where the time of compiled programs goes.

mod table;

use std::cell::RefCell;
use std::time::Duration;

use indexmap::IndexMap;

use crate::runtime::on_exit;

thread_local! {
    /// While [`profile`] runs: the steps so far, by their program and their place in it.
    static STEPS: RefCell<Option<IndexMap<(u64, usize), StepProfile>>> = const { RefCell::new(None) };
}

/// Runs `work`, and times each step of the programs that it runs on this thread.
///
/// Work that is deferred counts only if its values are read within `work`. Compiling is left out.
/// A GPU is made to finish each step before the next starts.
///
/// ```
/// use cranegrad::{Tensor, jit, profile};
///
/// let layer = jit(|(x, w): (&Tensor, &Tensor)| x.matmul(w)?.tanh());
/// let x = Tensor::from_slice(&[0.5_f32; 64], [8, 8])?;
/// let (result, profile) = profile(|| (0..10).try_for_each(|_| layer.call((&x, &x)).map(drop)));
/// result?;
/// println!("{profile}");
/// let matmul = &profile.steps[0];
/// assert_eq!((matmul.runs, matmul.flops), (10, 10 * 2 * 8 * 8 * 8));
/// assert_eq!(profile.steps[1].ops, ["tanh"]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn profile<R>(work: impl FnOnce() -> R) -> (R, Profile) {
    let enclosing = STEPS.replace(Some(IndexMap::new()));
    let _restore = on_exit(|| STEPS.set(enclosing));
    let result = work();
    (result, Profile { steps: STEPS.take().unwrap_or_default().into_values().collect() })
}

/// What [`profile`] found. It prints as tables of the forward steps, the backward ones and the
/// [scopes](crate::named_scope), slowest first. Steps with the same operations and shapes share a row.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// In the order in which they first ran.
    pub steps: Vec<StepProfile>,
}

/// One step of one program. The figures are totals over its runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepProfile {
    /// What it is.
    pub kind: StepKind,
    /// The operations that have a part in it.
    pub ops: Vec<String>,
    /// Those of its first two operands, or for a kernel, the extents of its loops.
    pub shapes: Vec<Vec<usize>>,
    /// The [named scope](crate::named_scope) that its last operation was in, or nothing.
    pub scope: String,
    /// Whether it computes part of a gradient.
    pub is_backward: bool,
    /// How often it ran.
    pub runs: u64,
    /// How long that took.
    pub time: Duration,
    /// The size of the buffers that it reads or writes, each counted once and whole.
    pub bytes: u64,
    /// The floating-point operations of its matmuls, or of a composite's definition. A kernel may skip
    /// some, as it does hidden keys.
    pub flops: u64,
}

/// The sorts of step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StepKind {
    /// A fused kernel.
    Kernel,
    /// A batch of matmuls.
    Product,
    /// A tiled group: matmuls and kernels that run together on a tile of rows at a time.
    Band,
    /// A composite that has a kernel of its own, as attention and convolution have on the CPU.
    Composite,
    /// An opaque op, a scan, or a sort on a GPU. The programs that it runs are not listed apart.
    Call,
}

impl StepProfile {
    fn add(&mut self, other: &StepProfile) {
        self.runs += other.runs;
        self.time += other.time;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.flops = self.flops.saturating_add(other.flops);
    }

    /// `bytes` over `time`, in GB/s.
    pub fn gigabytes_per_second(&self) -> f64 {
        self.bytes as f64 / self.time.as_nanos().max(1) as f64
    }

    /// `flops` over `time`, in GFLOP/s.
    pub fn gigaflops_per_second(&self) -> f64 {
        self.flops as f64 / self.time.as_nanos().max(1) as f64
    }
}

/// Whether steps are being timed.
pub(crate) fn is_on() -> bool {
    STEPS.try_with(|steps| steps.borrow().is_some()).unwrap_or(false)
}

/// Runs a step. If that is being profiled, `describe` says what one run of it is.
pub(crate) fn timed<R>(
    key: (u64, usize),
    step: impl FnOnce() -> R,
    describe: impl FnOnce() -> StepProfile,
) -> R {
    let Some(mut steps) = STEPS.try_with(RefCell::take).ok().flatten() else { return step() };
    let start = std::time::Instant::now();
    let result = step();
    let time = start.elapsed();
    let one = describe();
    let unused = || StepProfile { runs: 0, bytes: 0, flops: 0, ..one.clone() };
    let total = steps.entry(key).or_insert_with(unused);
    total.add(&StepProfile { time, ..one });
    STEPS.set(Some(steps));
    result
}

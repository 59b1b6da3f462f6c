//! Where the time of compiled programs goes.

use std::cell::RefCell;
use std::fmt;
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

/// What [`profile`] found. It prints as a table, with the slowest step first.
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
    /// How often it ran.
    pub runs: u64,
    /// How long that took.
    pub time: Duration,
    /// The size of the buffers that it reads or writes, each counted once and whole.
    pub bytes: u64,
    /// The floating-point operations of its matmuls.
    pub flops: u64,
}

/// The sorts of step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepKind {
    /// A fused kernel.
    Kernel,
    /// A batch of matmuls.
    Product,
    /// A tiled group: matmuls and kernels that run together on a tile of rows at a time, as attention's do.
    Band,
    /// An opaque op, a sort or a scan. The programs that it runs are not listed apart.
    Call,
}

impl StepProfile {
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
    total.runs += 1;
    total.time += time;
    total.bytes = total.bytes.saturating_add(one.bytes);
    total.flops = total.flops.saturating_add(one.flops);
    STEPS.set(Some(steps));
    result
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: Duration = self.steps.iter().map(|step| step.time).sum();
        let mut steps: Vec<_> = self.steps.iter().enumerate().collect();
        steps.sort_by_key(|(_, step)| std::cmp::Reverse(step.time));
        writeln!(f, "step  kind      share    runs   ms a run  rate            ops")?;
        for (number, step) in steps {
            let rate = match step.flops {
                0 => format!("{:6.1} GB/s", step.gigabytes_per_second()),
                _ => format!("{:6.1} GFLOP/s", step.gigaflops_per_second()),
            };
            let share = 100.0 * step.time.as_secs_f64() / total.as_secs_f64().max(1e-9);
            let each = 1e3 * step.time.as_secs_f64() / step.runs.max(1) as f64;
            let kind = format!("{:?}", step.kind).to_lowercase();
            let (runs, ops) = (step.runs, step.ops.join(", "));
            writeln!(f, "{number:>4}  {kind:<8}{share:6.1}%{runs:>8}{each:11.4}  {rate:<16}{ops}")?;
        }
        write!(f, "{:.3} ms in all", 1e3 * total.as_secs_f64())
    }
}

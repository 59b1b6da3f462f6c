//! Running suites, and counting the cases that pass.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use crate::case::Case;
use crate::failure::{Context, Result, fail};
use crate::suite::{self, Suite};
use crate::trial::{Setting, Trial};

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
}

/// Runs the first case below `paths` and each `every`th after it, and says whether all passed. Those that `tally`
/// counts have been run.
pub fn run(
    paths: &[PathBuf],
    every: NonZeroUsize,
    setting: Setting,
    mut tally: Tally,
) -> Result<bool> {
    let suites = paths.iter().map(|path| suite::find(path)).collect::<Result<Vec<_>>>()?;
    let (done, mut numbers) = (tally.passed + tally.failed, 0_usize..);
    for path in suites.iter().flatten() {
        let suite = Suite::load(path)?;
        let is_due = |number: usize| number % every == 0 && number / every >= done;
        for (line, _) in suite.lines.iter().zip(&mut numbers).filter(|(_, number)| is_due(*number))
        {
            let outcome = surviving_panics(|| run_case(line, &suite, setting));
            // A kernel's fault shows only at a later call, which would otherwise be another case's.
            let fault = setting.device.synchronize().err();
            match fault.clone().map_or(outcome, |fault| Err(fault.into())) {
                Ok(()) => tally.passed += 1,
                Err(failure) => {
                    let id = Case::id(line).unwrap_or_else(|| path.display().to_string());
                    println!("FAIL {id}: {failure}");
                    tally.failed += 1;
                }
            }
            if fault.is_some() {
                return restart(tally);
            }
        }
    }
    println!("{} passed, {} failed", tally.passed, tally.failed);
    Ok(tally.failed == 0)
}

/// Goes on in a new process, since this one has lost its GPU.
#[cfg(unix)]
fn restart(Tally { passed, failed }: Tally) -> Result<bool> {
    use std::os::unix::process::CommandExt;

    let mut runner = std::process::Command::new(std::env::current_exe().about("the runner")?);
    runner.args(std::env::args_os().skip(1)).arg("--resume");
    Err(runner.args([passed, failed].map(|count| count.to_string())).exec()).about("restarting")
}

#[cfg(not(unix))]
fn restart(Tally { passed, failed }: Tally) -> Result<bool> {
    Err("the GPU is lost").about(format_args!("to go on, add `--resume {passed} {failed}`"))
}

fn run_case(line: &str, suite: &Suite, setting: Setting) -> Result<()> {
    let trial = Trial::new(Case::parse(line)?, suite, setting)?;
    trial.judge(trial.runner()())
}

/// Runs `body`, with a panic turned into its failure.
pub fn surviving_panics<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        fail!("panicked: {}", formatted.or(panic.downcast_ref().copied()).unwrap_or("no message"))
    })
}

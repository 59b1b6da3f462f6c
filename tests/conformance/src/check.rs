//! Running suites, and counting the cases that pass.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use crate::case::Case;
use crate::failure::{Result, fail};
use crate::suite::{self, Suite};
use crate::trial::{Setting, Trial};

/// Runs the first case below `paths` and each `every`th after it, and says whether all passed.
pub fn run(paths: &[PathBuf], every: NonZeroUsize, setting: Setting) -> Result<bool> {
    let suites = paths.iter().map(|path| suite::find(path)).collect::<Result<Vec<_>>>()?;
    let (mut passed, mut failed, mut numbers) = (0, 0, 0_usize..);
    for path in suites.iter().flatten() {
        let suite = Suite::load(path)?;
        let sample =
            suite.lines.iter().zip(&mut numbers).filter(|(_, number)| *number % every == 0);
        for (line, _) in sample {
            match surviving_panics(|| run_case(line, &suite, setting)) {
                Ok(()) => passed += 1,
                Err(failure) => {
                    let id = Case::id(line).unwrap_or_else(|| path.display().to_string());
                    println!("FAIL {id}: {failure}");
                    failed += 1;
                }
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    Ok(failed == 0)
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

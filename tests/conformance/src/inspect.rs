//! Showing how the first case of a suite is compiled.

use std::fs;
use std::path::Path;

use cranegrad::Report;

use crate::failure::{Context, Result};
use crate::mode::Mode;
use crate::suite::Suite;
use crate::trial::Trial;

/// Prints the summary, and writes the text of each stage into `folder`.
pub fn run(path: &Path, folder: Option<&Path>, mode: Mode, is_dynamic: bool) -> Result<()> {
    let suite = Suite::load(path)?;
    let trial = Trial::first(&suite, mode, is_dynamic)?;
    for (report, subfolder) in
        mode.inspect(&trial.case, &trial.arguments)?.iter().zip(["", "backward"])
    {
        println!("{report}");
        folder.map_or(Ok(()), |folder| write_stages(report, &folder.join(subfolder)))?;
    }
    Ok(())
}

fn write_stages(report: &Report, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).about_file(folder)?;
    let write = |name: String, text: &str| fs::write(folder.join(&name), text).about(name);
    for (number, pass) in report.passes.iter().enumerate() {
        write(format!("pass-{number:02}-{}.ir", pass.name), &pass.ir)?;
    }
    for (number, kernel) in report.kernels.iter().enumerate() {
        write(format!("kernel-{number:03}.loops"), &kernel.loops)?;
        write(format!("kernel-{number:03}.clif"), &kernel.clif)?;
    }
    Ok(())
}

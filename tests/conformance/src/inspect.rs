//! Showing how the first case of a suite is compiled.

use std::fs;
use std::path::Path;

use cranegrad::cuda::Architecture;
use cranegrad::{Device, Report};

use crate::failure::{Context, Result};
use crate::suite::Suite;
use crate::trial::{Setting, Trial};

/// Prints the summary, and writes the text of each stage into `folder`. For a `simulated`
/// architecture, the data stays on the host.
pub fn run(
    path: &Path,
    folder: Option<&Path>,
    setting: Setting,
    simulated: Option<Architecture>,
) -> Result<()> {
    let suite = Suite::load(path)?;
    let device = if simulated.is_some() { Device::Cpu } else { setting.device };
    let trial = Trial::outline(&suite, Setting { device, ..setting })?;
    for (report, subfolder) in
        setting.mode.inspect(&trial.case, &trial.arguments, simulated)?.iter().zip(["", "backward"])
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
    for (number, module) in report.ptx.iter().enumerate() {
        write(format!("module-{number:03}.ptx"), module)?;
    }
    for (number, kernel) in report.kernels.iter().enumerate() {
        write(format!("kernel-{number:03}.loops"), &kernel.loops)?;
        if report.ptx.is_empty() {
            write(format!("kernel-{number:03}.clif"), &kernel.clif)?;
        }
    }
    Ok(())
}

//! Runs recorded cases through cranegrad's public API, and compares with PyTorch's answers.
//!
//! | module | job |
//! | --- | --- |
//! | [`cli`] | the command line |
//! | [`suite`], [`case`], [`step`], [`op`], [`recorded`] | the files, as types |
//! | [`apply`], [`layer`], [`custom`], [`evaluate`], [`gradient`] | steps, as calls into cranegrad |
//! | [`mode`], [`site`] | the ways to run a case, and where |
//! | [`trial`], [`compare`] | a loaded case, and the verdict on its results |
//! | [`memory`] | the peak of what is allocated |
//! | [`onnx`] | cases in the layout of ONNX's own tests |
//! | [`check`], [`mod@bench`], [`inspect`] | the commands |

mod apply;
mod bench;
mod case;
mod check;
mod cli;
mod compare;
mod custom;
mod evaluate;
mod failure;
mod families;
mod gradient;
mod inspect;
mod layer;
mod memory;
mod mode;
mod onnx;
mod op;
mod recorded;
mod site;
mod step;
mod suite;
mod trial;

use std::process::ExitCode;

use clap::Parser;

use cli::{Command, Options};
use failure::Result;
use site::Site;
use trial::Setting;

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(failure) => {
            eprintln!("conformance: {failure}");
            ExitCode::from(2)
        }
    }
}

/// Whether every result was right.
fn run(options: &Options) -> Result<bool> {
    let (command, site) = (options.command()?, options.site());
    if let Some(count) = options.threads {
        cranegrad::Threads::new(count)?.set_default();
    }
    let device = site.open(options.arch)?;
    let setting = Setting { mode: options.mode(), device, is_dynamic: options.dynamic };
    match command {
        Command::Check { paths, every } => check::run(paths, every, setting, options.tally()),
        Command::CheckOnnx { folder, every } => onnx::check(folder, every, setting),
        Command::BenchOnnx { case, is_profiled } => {
            onnx::bench(case, setting, options.seconds, is_profiled).map(|()| true)
        }
        Command::Bench { suite } => Ok(bench::run(suite, setting, options.seconds)),
        Command::Profile { suite } => {
            bench::print_profile(suite, setting, options.seconds).map(|()| true)
        }
        Command::Variants { suite } => bench::print_variants(suite, setting).map(|()| true),
        Command::Inspect { suite, folder } => {
            let simulated = (site == Site::Simulator).then_some(options.arch);
            inspect::run(suite, folder, setting, simulated).map(|()| true)
        }
    }
}

//! The command line, which `docs/cli.md` describes. It is in the library so that it can use what is
//! private there, and is no part of the API.

mod assembly;
mod bench;
mod check;
mod emit;
mod failure;
mod grad;
mod gradcheck;
mod inputs;
mod logging;
mod names;
mod opt;
mod output;
mod picture;
mod rewrite;
mod run;
mod sizes;
mod source;

use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};

use failure::{Result, Status};

const AFTER_HELP: &str = "\
Examples:
  cranegrad check model.ir
  cranegrad run model.ir --inputs weights.safetensors -o results.safetensors
  cranegrad run model.onnx --inputs in.safetensors -o out.safetensors
  cranegrad grad model.ir --wrt w | cranegrad run - --size s0=8
  cranegrad emit dot model.ir | dot -Tsvg > model.svg

Exit status:
  0  success
  1  the program is invalid, or the command cannot take it
  2  the command line is wrong
  3  the inputs or the sizes do not fit the program
  4  the run failed: a bad index, a failed check, or too little memory
  5  gradcheck found a disagreement
  6  a file could not be read or written, or is not safetensors
  7  the device is absent or has failed
  8  a fault in cranegrad";

/// Checks, transforms, compiles and runs programs in cranegrad's IR, and ONNX models
#[derive(Parser)]
#[command(name = "cranegrad", version, after_help = AFTER_HELP)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// Log each compilation to standard error; twice, each pass too. Overrides RUST_LOG
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Check),
    Opt(opt::Opt),
    Grad(grad::Grad),
    Run(run::RunCommand),
    Emit(emit::Emit),
    Gradcheck(gradcheck::Gradcheck),
    Bench(bench::Bench),
}

/// Does what the process's arguments ask for.
pub fn main() -> ExitCode {
    let CommandLine { command, verbose } = CommandLine::parse();
    logging::start(verbose);
    match std::panic::catch_unwind(|| command.execute()) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(failure)) => {
            output::to_stderr(&failure);
            ExitCode::from(failure.status as u8)
        }
        Err(_) => ExitCode::from(Status::Internal as u8),
    }
}

impl Command {
    fn execute(self) -> Result<()> {
        match self {
            Command::Check(command) => command.execute(),
            Command::Opt(command) => command.execute(),
            Command::Grad(command) => command.execute(),
            Command::Run(command) => command.execute(),
            Command::Emit(command) => command.execute(),
            Command::Gradcheck(command) => command.execute(),
            Command::Bench(command) => command.execute(),
        }
    }
}

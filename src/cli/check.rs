//! `cranegrad check`.

use std::path::{Path, PathBuf};

use cranegrad_ir::Value;

use super::failure::{Result, Status};
use super::output::{counted, list, to_stderr, to_stdout};
use super::rewrite::{all_insts, functional};
use super::source::{Source, onnx};

/// Parse and verify programs, and print the signature of each
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cranegrad check model.ir
  cranegrad check --quiet *.ir")]
pub(super) struct Check {
    /// IR or ONNX files, or `-` for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print only errors
    #[arg(short, long)]
    quiet: bool,
}

impl Check {
    /// Every file is checked, and the last failure gives the status.
    pub fn execute(self) -> Result<()> {
        let mut outcome = Ok(());
        for file in &self.files {
            match summary(file) {
                Ok(_) if self.quiet => {}
                Ok(line) => to_stdout(&line)?,
                Err(failure) => {
                    // `main` prints the last failure.
                    outcome.unwrap_or_else(to_stderr);
                    outcome = Err(failure);
                }
            }
        }
        outcome
    }
}

fn summary(path: &Path) -> Result<String> {
    if onnx::is_model(path) {
        let model = onnx::load(path)?;
        return Ok(format!(
            "{}: {model}; {}\n",
            path.display(),
            counted(model.weights.len(), "weight")
        ));
    }
    let source = Source::parse(path)?;
    let (graph, file) = (&source.graph, &source.file);
    let invalid = |cause: String| Status::Program.because(format_args!("{file}: {cause}"));
    graph.verify().map_err(|cause| invalid(cause.to_string()))?;
    let written = functional(graph).map_err(|cause| invalid(cause.to_string()))?.written;

    let typed = |values: &[Value], names: &[String]| {
        list(values.iter().zip(names).map(|(&x, name)| format!("{name}: {}", graph.ty(x))))
    };
    let params = typed(graph.params(), &source.names.params);
    let results = typed(graph.results(), &source.names.results);
    let length = counted(all_insts(graph).len(), "instruction");
    let writes = match written.is_empty() {
        true => String::new(),
        false => format!("; writes {}", list(written.iter().map(|&at| &source.names.params[at]))),
    };
    Ok(format!("{file}: ({params}) -> ({results}); {length}{writes}\n"))
}

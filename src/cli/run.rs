//! `cranegrad run`, and what `bench` shares with it.

use std::path::PathBuf;

use cranegrad_ir::passes::written_params;

use super::failure::{Result, Status};
use super::inputs::Inputs;
use super::output::to_stdout;
use super::sizes;
use super::source::Source;
use crate::library::safetensors;
use crate::program::{Options, Program};
use crate::runtime::memory::Array;
use crate::tensor::deferred::LazyValue;
use crate::{Backend, Device, Tensor, Threads};

/// Run a program, and print or save its results
///
/// A parameter %x that the program writes gives a further result, x.final.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cranegrad run model.ir --size s0=8 --seed 1
  cranegrad run model.ir -i weights.safetensors -i batch.safetensors -o results.safetensors
  cranegrad run model.ir -i weights.safetensors --random --device cuda
  cranegrad run model.onnx --inputs in.safetensors -o out.safetensors
  cranegrad run model.ir --backend interpreter")]
pub(super) struct RunCommand {
    #[command(flatten)]
    args: RunArgs,
    /// Save the results in this safetensors file, in place of printing them
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(super) struct RunArgs {
    /// An IR or ONNX file, or `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    /// Where to run: cpu, cuda or cuda:N
    #[arg(short, long, default_value = "cpu")]
    pub device: Device,
    /// What runs the program
    #[arg(short, long, default_value = "compiled")]
    backend: BackendName,
    /// How many threads to use on the CPU [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum BackendName {
    /// Fused kernels
    Compiled,
    /// Fused kernels, with guard zones around buffers and poison in fresh ones
    Checked,
    /// The reference interpreter, which is very slow
    Interpreter,
}

/// All that a run needs.
pub(super) struct Job {
    pub source: Source,
    pub options: Options,
    pub inputs: Vec<Array>,
    pub sizes: Vec<i64>,
}

impl RunArgs {
    /// Reads the program and its inputs, starts the threads and opens the device.
    pub fn open(&self, default_size: i64) -> Result<Job> {
        let (source, tensors) = self.inputs.open(&self.file)?;
        if let Some(count) = self.threads {
            Threads::new(count.into())?.set_default();
        }
        let backend = match self.backend {
            BackendName::Compiled => Backend::Compiled,
            BackendName::Checked => Backend::Checked,
            BackendName::Interpreter => Backend::Interpreter,
        };
        if backend != Backend::Compiled && self.device != Device::Cpu {
            return Err(Status::Usage.because("only the compiled back end runs on a GPU"));
        }
        let options = Options::new(backend).on(self.device)?;
        let (inputs, sizes) = self.inputs.bind(&source, &tensors, default_size)?;
        Ok(Job { source, options, inputs, sizes })
    }
}

pub(super) fn compile(source: &Source, inputs: &[Array], options: Options) -> Result<Program> {
    let layouts: Vec<_> = inputs.iter().map(Array::layout).collect();
    Ok(Program::compile(&source.labelled()?, &layouts, options)?)
}

pub(super) fn tensor_of(array: Array) -> Tensor {
    Tensor::from_variable(LazyValue::known(array).into())
}

impl RunCommand {
    pub fn execute(self) -> Result<()> {
        let Job { source, options, mut inputs, sizes } = self.args.open(sizes::SMALL)?;
        let program = compile(&source, &inputs, options)?;
        let results = program.run(&mut inputs, &sizes).map_err(|error| source.blame(error))?;
        let results = results.iter().map(|result| result.to(Device::Cpu).map(tensor_of));
        let results = results.collect::<crate::Result<Vec<_>>>()?;

        let mut names = source.names;
        names.add_written(&written_params(&source.graph));
        let mut named = names.results.iter().zip(&results);
        if let Some(path) = self.output.filter(|path| path.as_os_str() != "-") {
            return Ok(safetensors::save(path, named)?);
        }
        named.try_for_each(|(name, x)| to_stdout(&format!("{name}: {}\n{x}\n", x.ty())))
    }
}

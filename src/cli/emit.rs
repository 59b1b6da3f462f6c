//! `cranegrad emit`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cranegrad_ir::Graph;

use super::failure::{Result, Status};
use super::output::{Destination, counted, list, to_stderr};
use super::sizes::{self, SizeArgs};
use super::source::Source;
use super::{assembly, picture};
use crate::program::{Options, Processor, Program};
use crate::runtime::device::Architecture;
use crate::runtime::memory::Layout;
use crate::{Backend, Report};

/// Print what the compiler makes of a program
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cranegrad emit loops model.ir
  cranegrad emit asm model.ir --only 2
  cranegrad emit ptx model.ir --arch sm_90 --size s0=4096 --only 0 -o kernel.ptx
  cranegrad emit dot model.ir | dot -Tsvg > model.svg")]
pub(super) struct Emit {
    /// What to print
    form: Listing,
    /// An IR or ONNX file, or `-` for standard input
    file: PathBuf,
    /// Compile for a GPU: sm_75, sm_80, sm_89 or sm_90 [default: the CPU, or for ptx sm_80]
    #[arg(short, long)]
    arch: Option<Architecture>,
    /// Print only the kernel or the PTX module with this number
    #[arg(long, value_name = "N")]
    only: Option<usize>,
    #[command(flatten)]
    sizes: SizeArgs,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Listing {
    /// The loops of each fused kernel
    Loops,
    /// Cranelift's IR of each
    Clif,
    /// This processor's machine code for each, and for the vector loops that it calls
    Asm,
    /// A PTX module for each kernel, matrix product and sort. It needs no GPU
    Ptx,
    /// A Graphviz picture, with kernels as clusters and inserted copies marked
    Dot,
}

impl Emit {
    pub fn execute(self) -> Result<()> {
        if self.arch.is_some() && matches!(self.form, Listing::Clif | Listing::Asm) {
            let cause = "--arch names a GPU, but clif and asm are for the CPU";
            return Err(Status::Usage.because(cause));
        }
        if self.only.is_some() && self.form == Listing::Dot {
            return Err(Status::Usage.because("--only does not apply to dot"));
        }
        let source = Source::read(&self.file, &self.sizes, &Default::default())?;
        source.check_calls(false)?;
        let parts = match self.form {
            Listing::Dot => vec![picture::draw(&source, &self.compile(&source.graph)?.1)?],
            Listing::Ptx => self.modules(&source)?,
            Listing::Loops | Listing::Clif | Listing::Asm => {
                self.kernels(&source.labelled()?, "")?
            }
        };
        if parts.is_empty() {
            to_stderr("note: the program has no kernel; products on the CPU and calls are none");
        }
        let Some(number) = self.only else { return self.destination.write(&parts.join("\n")) };
        let Some(part) = parts.get(number) else {
            let count =
                counted(parts.len(), if self.form == Listing::Ptx { "module" } else { "kernel" });
            let cause = format!("--only {number}: the program has {count}, counted from 0");
            return Err(Status::Usage.because(cause));
        };
        self.destination.write(part)
    }

    fn compile(&self, graph: &Graph) -> Result<(Program, Report)> {
        let architecture = self.arch.or((self.form == Listing::Ptx).then_some(Architecture::Sm80));
        let processor = architecture.map_or(Processor::Cpu, Processor::Ptx);
        let options = Options { processor, ..Options::new(Backend::Compiled) };
        let layouts = vec![Layout::RowMajor; graph.params().len()];
        let mut report = Report::default();
        Ok((Program::compile_with(graph, &layouts, options, &[], Some(&mut report))?, report))
    }

    /// The PTX modules, which depend on the sizes.
    fn modules(&self, source: &Source) -> Result<Vec<String>> {
        let sizes = self.sizes.resolve(source, &[], sizes::TYPICAL)?;
        let (program, mut report) = self.compile(&source.labelled()?)?;
        program.describe_for_gpu(&sizes, &mut report)?;
        let titled =
            |(number, text): (_, &String)| format!("// module {number}\n{}\n", text.trim_end());
        Ok(report.ptx.iter().enumerate().map(titled).collect())
    }

    /// The different kernels of `graph`, and then those of its scans, whose titles start with `within`.
    fn kernels(&self, graph: &Graph, within: &str) -> Result<Vec<String>> {
        let report = self.compile(graph)?.1;
        let launches = report.internals.launched.iter().zip(&report.kernels);
        let mut parts = Vec::new();
        for (&number, kernel) in BTreeMap::from_iter(launches.rev()) {
            let titled = |text: &str| {
                format!("; kernel {number}: {}\n{}\n", list(&kernel.ops), text.trim_end())
            };
            let text = match self.form {
                Listing::Asm => {
                    let listings = report.internals.code[number].iter().map(assembly::listing);
                    Vec::from_iter(listings).join("\n")
                }
                Listing::Clif => titled(&kernel.clif),
                _ => titled(&kernel.loops),
            };
            parts.push(format!("{within}{text}"));
        }
        let last = report.passes.last().expect("the graph itself is a stage");
        let last: Graph = last.ir.parse().map_err(|cause| Status::Internal.because(cause))?;
        for (number, scan) in last.insts().iter().filter_map(|inst| inst.op.as_scan()).enumerate() {
            parts.extend(self.kernels(&scan.body, &format!("{within}; in scan {number}\n"))?);
        }
        Ok(parts)
    }
}

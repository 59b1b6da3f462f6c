//! `cranegrad grad`.

use std::path::PathBuf;

use cranegrad_ir::passes::{Functional, InlineCalls, Pass, RemoveDead};
use cranegrad_ir::{Builder, Graph, TypeError, autodiff};

use super::failure::Result;
use super::output::Destination;
use super::rewrite::functional;
use super::sizes::SizeArgs;
use crate::error::IrResult;

/// Differentiate a program, and print one that gives its results and then the gradients
///
/// The gradients are those of the sum of the results' elements. That of %x is called %x.grad.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cranegrad grad loss.ir --wrt weight,bias | cranegrad opt -
  cranegrad grad layer.ir --cotangents -o backward.ir
  cranegrad grad loss.ir | cranegrad grad - --of x.grad")]
pub(super) struct Grad {
    /// An IR or ONNX file, or `-` for standard input
    file: PathBuf,
    /// The parameters to differentiate by [default: every float]
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    wrt: Vec<String>,
    /// The results to differentiate [default: every float]
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    of: Vec<String>,
    /// Weigh each result %y by a further parameter, %y.cotangent
    #[arg(long)]
    cotangents: bool,
    /// Use forward mode: take each %x.tangent, and give each %y.tangent
    #[arg(long, conflicts_with = "cotangents")]
    forward: bool,
    /// Differentiate the bodies of calls, in place of leaving their hand-written derivatives
    #[arg(long)]
    inline_calls: bool,
    #[command(flatten)]
    sizes: SizeArgs,
    #[command(flatten)]
    destination: Destination,
}

impl Grad {
    pub fn execute(self) -> Result<()> {
        let source = self.sizes.read_symbolic(&self.file)?;
        let mut names = source.names.clone();
        let wrt = source.floats((source.graph.params(), &names.params), &self.wrt, "--wrt")?;
        let mut of = source.floats((source.graph.results(), &names.results), &self.of, "--of")?;
        let Functional { graph, written, .. } = functional(&source.graph)?;
        names.add_written(&written);
        of.resize(names.results.len(), false);
        let derivative = self.derivative(graph, &wrt, &of).lift().map_err(|e| source.blame(e))?;

        let suffixed = |names: &[String], mask: &[bool], suffix: &str| -> Vec<_> {
            let chosen = names.iter().zip(mask).filter(|(_, is_chosen)| **is_chosen);
            chosen.map(|(name, _)| format!("{name}.{suffix}")).collect()
        };
        if self.forward {
            names.params.extend(suffixed(&names.params, &wrt, "tangent"));
            names.results.extend(suffixed(&names.results, &of, "tangent"));
        } else {
            if self.cotangents {
                names.params.extend(suffixed(&names.results, &of, "cotangent"));
            }
            names.results.extend(suffixed(&names.params, &wrt, "grad"));
        }
        self.destination.write(&names.print(&derivative)?)
    }

    /// The derivative is not optimised, since that would drop each `detach`, which a further one needs.
    fn derivative(&self, graph: Graph, wrt: &[bool], of: &[bool]) -> Result<Graph, TypeError> {
        let graph = if self.inline_calls { InlineCalls.run(&graph)? } else { graph };
        RemoveDead.run(&match (self.forward, self.cotangents) {
            (true, _) => autodiff::jvp(&graph, wrt, of)?,
            (_, true) => autodiff::vjp(&graph, wrt, of)?.joint()?,
            _ => with_ones(&autodiff::vjp(&graph, wrt, of)?.joint()?, wrt.len())?,
        })
    }
}

/// `graph`, with ones for all but the first `kept` parameters.
fn with_ones(graph: &Graph, kept: usize) -> Result<Graph, TypeError> {
    let mut b = Builder::new();
    let args = graph.params().iter().enumerate().map(|(position, &param)| {
        let ty = graph.ty(param).clone();
        if position < kept { Ok(b.param(ty)) } else { b.full(1.0, ty) }
    });
    let args = args.collect::<Result<Vec<_>, _>>()?;
    let results = b.inline(graph, &args)?;
    Ok(b.finish(results))
}

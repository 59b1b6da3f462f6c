//! `cranegrad opt`.

use std::path::PathBuf;

use cranegrad_ir::passes::{self, Functional, Pass};
use cranegrad_ir::{CallKind, Graph, Op};

use super::failure::{Result, Status};
use super::output::{Destination, to_stderr};
use super::rewrite::all_insts;
use super::sizes::SizeArgs;
use super::source::Source;
use crate::lower::thresholds::Thresholds;

/// Run passes on a program, and print the result
///
/// Differentiate first: passes keep values, but drop each `detach` and hand-written backward.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cranegrad opt model.ir
  cranegrad opt model.ir --passes simplify,remove-dead
  cranegrad opt model.ir --passes insert-clones --explain")]
pub(super) struct Opt {
    /// An IR or ONNX file, or `-` for standard input
    file: PathBuf,
    /// The passes to run, in order
    #[arg(short, long, value_delimiter = ',', value_name = "PASS,...")]
    #[arg(default_value = "insert-clones,functionalise,pipeline")]
    passes: Vec<PassName>,
    /// Say in comments why each copy was inserted
    #[arg(long)]
    explain: bool,
    #[command(flatten)]
    sizes: SizeArgs,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PassName {
    /// Copy a call's result where a write could show that it is not fresh
    InsertClones,
    /// Turn writes into updates, and written parameters into further results
    Functionalise,
    /// The next six, and remove-dead again
    Pipeline,
    /// Replace each call with its body
    InlineCalls,
    /// Drop what no result or effect needs
    RemoveDead,
    /// Do arithmetic on narrow floats in f32
    WidenFloats,
    /// Evaluate functions and views of constants
    FoldConstants,
    /// Drop identities and copies, and join views
    Simplify,
    /// Compute a repeated instruction once
    MergeCommon,
    /// Replace each composite with its body, and each call too
    InlineComposites,
    /// Copy an operand whose strides an opaque call cannot take
    InsertContiguous,
    /// Replace each permute_blocks with a concat
    JoinBlocks,
    /// Compute large values again, so as to hold fewer across a matmul
    ReleaseEarly,
}

impl Opt {
    pub fn execute(self) -> Result<()> {
        let Source { mut graph, mut names, .. } = self.sizes.read_symbolic(&self.file)?;
        let refused = |name, cause| Status::Program.because(format_args!("{name}: {cause}"));
        let (mut comments, mut has_dropped_rule) = (String::new(), false);
        for choice in self.passes {
            let chosen: &[&dyn Pass] = match choice {
                PassName::Functionalise => {
                    let Functional { graph: functional, written, .. } =
                        passes::functionalise(&graph).map_err(|e| refused("functionalise", e))?;
                    names.add_written(&written);
                    graph = functional;
                    continue;
                }
                PassName::InsertClones => &[&passes::InsertClones],
                PassName::Pipeline => passes::PIPELINE,
                PassName::InlineCalls => &[&passes::InlineCalls],
                PassName::RemoveDead => &[&passes::RemoveDead],
                PassName::WidenFloats => &[&passes::WidenFloats],
                PassName::FoldConstants => &[&passes::FoldConstants],
                PassName::Simplify => &[&passes::Simplify],
                PassName::MergeCommon => &[&passes::MergeCommon],
                PassName::InlineComposites => {
                    &[&passes::InlineComposites { keeps: &|_, _, _| false }]
                }
                PassName::InsertContiguous => &[&passes::InsertContiguous::default()],
                PassName::JoinBlocks => &[&passes::JoinBlocks],
                PassName::ReleaseEarly => {
                    &[&const { passes::ReleaseEarly::new(Thresholds::REAL.released_bytes) }]
                }
            };
            for pass in chosen {
                let after = pass.run(&graph).map_err(|cause| refused(pass.name(), cause))?;
                tracing::trace!(
                    pass = pass.name(),
                    instructions = after.insts().len(),
                    "ran a pass"
                );
                for line in self.explain.then(|| pass.explain(&graph)).into_iter().flatten() {
                    // A callee's name may hold a line break, which would end the comment.
                    comments += &format!("; {}: {}\n", pass.name(), line.replace('\n', " "));
                }
                has_dropped_rule |= derivative_rules(&after) < derivative_rules(&graph);
                graph = after;
            }
        }
        if has_dropped_rule {
            to_stderr(
                "note: a `detach` or a hand-written backward is gone, so run `grad` before `opt`, not after",
            );
        }
        self.destination.write(&(comments + &names.print(&graph)?))
    }
}

/// How many instructions have a derivative other than that of their values.
fn derivative_rules(graph: &Graph) -> usize {
    let has_rule = |op: &Op| match op {
        Op::Detach => true,
        Op::Update(views) => views.contains(&Op::Detach),
        Op::Call(call) => matches!(call.kind, CallKind::Traced { outputs: 1.., .. }),
        _ => false,
    };
    all_insts(graph).into_iter().filter(|inst| has_rule(&inst.op)).count()
}

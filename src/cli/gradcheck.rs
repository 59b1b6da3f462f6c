//! `cranegrad gradcheck`.

use std::path::PathBuf;

use cranegrad_ir::passes::{InlineCalls, Pass};

use super::failure::{Failure, Result, Status};
use super::inputs::Inputs;
use super::output::{counted, to_stdout};
use super::rewrite::{functional, in_f64_at};
use super::run::tensor_of;
use super::sizes;
use super::source::Source;
use crate::tensor::trace;
use crate::tensor::tree::Visitor;
use crate::testing::{Discrepancy, GradcheckOptions, gradcheck_with};
use crate::{DType, Tensor, Tree};

/// Compare a program's gradients with finite differences, forward mode and the interpreter
///
/// Every float becomes f64. The body of a call is differentiated, since text holds no hand-written
/// backward.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cranegrad gradcheck loss.ir --order 2
  cranegrad gradcheck loss.ir --wrt weight --range 0.5..2")]
pub(super) struct Gradcheck {
    /// An IR or ONNX file, or `-` for standard input
    file: PathBuf,
    /// The parameters to differentiate by [default: every float]
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    wrt: Vec<String>,
    /// The highest order of derivative to check
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=8))]
    order: u8,
    /// How far finite differences move an element
    #[arg(long, default_value = "1e-6", value_parser = positive)]
    step: f64,
    /// The relative tolerance
    #[arg(long, default_value = "1e-5", value_parser = tolerance)]
    rtol: f64,
    /// The absolute tolerance
    #[arg(long, default_value = "1e-7", value_parser = tolerance)]
    atol: f64,
    /// The most elements of one parameter to move
    #[arg(long, default_value = "1000", value_name = "N")]
    max_elements: std::num::NonZeroUsize,
    #[command(flatten)]
    inputs: Inputs,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let legal = text.parse().ok().filter(|value| (0.0..f64::INFINITY).contains(value));
    legal.ok_or("expected a finite number that is not negative")
}

fn positive(text: &str) -> Result<f64, &'static str> {
    tolerance(text).ok().filter(|&value| value > 0.0).ok_or("expected a finite number above 0")
}

impl Gradcheck {
    pub fn execute(self) -> Result<()> {
        let (source, tensors) = self.inputs.open(&self.file)?;
        let wrt =
            source.floats((source.graph.params(), &source.names.params), &self.wrt, "--wrt")?;
        let (inputs, sizes) = self.inputs.bind(&source, &tensors, sizes::SMALL)?;
        let graph = in_f64_at(&InlineCalls.run(&functional(&source.labelled()?)?.graph)?, &sizes)?;
        let param = |(input, varies): (_, bool)| {
            let x = tensor_of(input);
            Ok(if x.dtype().is_float() { x.to(DType::F64)? } else { x }.frozen(!varies))
        };
        let params = inputs.into_iter().zip(wrt).map(param).collect::<crate::Result<Vec<_>>>()?;

        let options = (GradcheckOptions::default().order(self.order.into()).step(self.step))
            .tolerance(self.rtol, self.atol)
            .max_elements(self.max_elements.get());
        let outcome = gradcheck_with(&params, options, |params| trace::replay(&graph, params));
        let coverage = outcome.map_err(|error| match Discrepancy::of(&error) {
            Some(found) => disagreement(&source, &params, found.clone()),
            None => source.blame(error),
        })?;
        let elements = counted(coverage.elements, "element");
        let verdict = format!("the gradients agree at {elements}, up to order {}", self.order);
        to_stdout(&format!("{}: {verdict}\n", source.file))
    }
}

/// The failure that reports `found` with the names that the file uses.
fn disagreement(source: &Source, params: &Vec<Tensor>, mut found: Discrepancy) -> Failure {
    let visitor = Visitor::naming(|visitor| visitor.field(&"params", |own| params.visit(own)));
    let position = visitor.names.and_then(|own| own.leaves.iter().position(|x| *x == found.name));
    let param = position.map(|position| source.graph.params()[position]);
    found.name =
        position.map_or(found.name, |position| format!("%{}", source.names.params[position]));
    let hint = match found.expected.is_nan() || found.found.is_nan() {
        true => "; if the inputs are outside a function's domain, try --range",
        false => "",
    };
    let failure = Status::Gradient.because(format_args!("{found}{hint}"));
    failure.at(param.and_then(|param| source.declaration(param)))
}

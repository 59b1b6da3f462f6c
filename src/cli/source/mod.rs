//! A program from a file, and the locations in it that failures point to.

pub(super) mod onnx;
mod text;

use std::collections::BTreeMap;
use std::path::Path;

use cranegrad_ir::{CallKind, Graph, Inst, Op, Origin, SourceMap, Value};

use super::failure::{Failure, Location, Result, Status};
use super::names::{self, Names};
use super::rewrite::{all_insts, with_origins};
use super::sizes::SizeArgs;
use crate::Tensor;
use crate::error::{Error, ErrorKind};
use text::Text;

pub(super) struct Source {
    pub file: String,
    pub graph: Graph,
    pub names: Names,
    /// The values that the file holds for parameters, as an ONNX model does for its weights.
    pub stored: BTreeMap<String, Tensor>,
    /// Absent for an ONNX model.
    text: Option<(Text, SourceMap)>,
}

impl Source {
    /// Parses IR, or traces an ONNX model. That takes its sizes from the `given` inputs, or else `sizes`.
    pub fn read(path: &Path, sizes: &SizeArgs, given: &BTreeMap<String, Tensor>) -> Result<Source> {
        if onnx::is_model(path) { onnx::trace(path, sizes, given) } else { Source::parse(path) }
    }

    /// Reads a file of IR, or standard input for the path `-`.
    pub fn parse(path: &Path) -> Result<Source> {
        let text = Text::read(path)?;
        let (graph, map) = SourceMap::parse(&text.contents).map_err(|error| {
            Status::Program.because(error.message).at(text.location(error.line, error.column))
        })?;
        let (file, names) = (text.file.clone(), Names::of(&graph, &map));
        Ok(Source { file, graph, names, stored: BTreeMap::new(), text: Some((text, map)) })
    }

    pub fn is_onnx(&self) -> bool {
        self.text.is_none()
    }

    pub fn declaration(&self, value: Value) -> Option<Location> {
        self.text.as_ref().map(|(text, map)| text.location_at(map.values[value.index()].1))
    }

    /// `failure`, at the first instruction that `is_at_fault` accepts, if there is one.
    pub fn at_inst(&self, failure: Failure, is_at_fault: impl Fn(&Inst) -> bool) -> Failure {
        let found = self.written_insts().find(|(inst, ..)| is_at_fault(inst));
        failure.at(found.map(|(_, text, offset)| text.location_at(offset)))
    }

    /// The instructions that have a place in a text.
    fn written_insts(&self) -> impl Iterator<Item = (&Inst, &Text, usize)> {
        self.text.iter().flat_map(|(text, map)| {
            let insts = all_insts(&self.graph).into_iter().zip(&map.insts);
            insts.map(move |(inst, &offset)| (inst, text, offset))
        })
    }

    /// Which of `values` an `option` has `chosen` by their `names`; with none chosen, every float.
    pub fn floats(
        &self,
        (values, names): (&[Value], &[String]),
        chosen: &[String],
        option: &str,
    ) -> Result<Vec<bool>> {
        let is_float = |value: &Value| self.graph.ty(*value).dtype.is_float();
        let mut mask: Vec<_> = values.iter().map(|x| chosen.is_empty() && is_float(x)).collect();
        for name in chosen {
            let position = names::position(names, name, option)?;
            let (value, ty) = (values[position], self.graph.ty(values[position]));
            if !is_float(&value) {
                let cause = format!("{option}: `{name}` is {ty}, and only floats have derivatives");
                return Err(Status::Usage.because(cause).at(self.declaration(value)));
            }
            mask[position] = true;
        }
        match mask.contains(&true) {
            true => Ok(mask),
            false => Err(Status::Program.because(format_args!("there is no float for {option}"))),
        }
    }

    /// Refuses a graph that cannot be compiled or, if it `must_run`, be run.
    pub fn check_calls(&self, must_run: bool) -> Result<()> {
        for (inst, text, offset) in self.written_insts() {
            let Some(call) = inst.op.as_call() else { continue };
            let why = match call.kind {
                CallKind::Opaque { .. } if must_run => {
                    "it is opaque, and text holds no code for it"
                }
                CallKind::Derivative { .. } => {
                    "text holds no code for its hand-written derivative; try `grad --inline-calls`"
                }
                _ => continue,
            };
            let failure = Status::Program.because(format_args!("{}: {why}", call.callee.name));
            return Err(failure.at(text.location_at(offset)));
        }
        Ok(())
    }

    /// The graph, with an origin for each instruction. So kernels have names, and
    /// [`Source::blame`] can find what failed in a run.
    pub fn labelled(&self) -> Result<Graph> {
        if self.is_onnx() {
            return Ok(self.graph.clone());
        }
        let mut origins = self.written_insts().map(|(inst, text, offset)| {
            Origin::new(&tag(inst, text, offset).unwrap_or_else(|| inst.label().into()))
        });
        Ok(with_origins(&self.graph, &mut |_| origins.next())?)
    }

    /// `error`, at the instruction that it names.
    pub fn blame(&self, error: Error) -> Failure {
        let message = error.to_string();
        for (inst, text, offset) in self.written_insts() {
            // Each scan around it has put its own name first.
            let tag = tag(inst, text, offset).map(|tag| tag + ": ");
            if let Some((_, cause)) = tag.and_then(|tag| message.split_once(&tag)) {
                let failure = Status::Run.because(format_args!("{}: {cause}", inst.label()));
                return failure.at(text.location_at(offset));
            }
        }
        let callee = error.op().filter(|_| error.kind() == ErrorKind::Gradient).map(String::from);
        self.at_inst(error.into(), |inst| {
            inst.op.as_call().is_some_and(|call| Some(&call.callee.name) == callee.as_ref())
        })
    }
}

/// The origin of `inst`, if it can fail on data.
fn tag(inst: &Inst, text: &Text, offset: usize) -> Option<String> {
    (inst.op.indexed_dim().is_some() || matches!(inst.op, Op::Check(_)))
        .then(|| format!("{}_on_line_{}", inst.label(), text.line_of(offset)))
}

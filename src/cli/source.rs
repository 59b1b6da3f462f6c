//! An IR file, and the locations in it that failures point to.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use cranegrad_ir::{CallKind, Graph, Inst, MAX_TEXT_BYTES, Op, Origin, SourceMap, Value};

use super::failure::{Failure, Location, Result, Status};
use super::names::{self, Names};
use super::rewrite::{all_insts, with_origins};
use crate::error::{Error, ErrorKind};

pub(super) struct IrFile {
    pub graph: Graph,
    pub names: Names,
    map: SourceMap,
    text: Text,
}

struct Text {
    file: String,
    /// The text, without any byte order mark.
    contents: String,
    line_starts: Vec<usize>,
}

impl Text {
    /// Bytes that are not UTF-8 are replaced. So they do no harm in a comment, and are a parse error
    /// in code.
    fn read(path: &Path) -> Result<Text> {
        let limit = MAX_TEXT_BYTES as u64 + 1;
        let mut bytes = Vec::new();
        let (file, outcome) = if path.as_os_str() == "-" {
            ("<stdin>".into(), io::stdin().take(limit).read_to_end(&mut bytes))
        } else {
            let read = |file: File| file.take(limit).read_to_end(&mut bytes);
            (path.display().to_string(), File::open(path).and_then(read))
        };
        outcome
            .map_err(|cause| Status::File.because(format_args!("cannot read {file}: {cause}")))?;
        let contents = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
        let breaks = contents.match_indices('\n').map(|(offset, _)| offset + 1);
        Ok(Text { file, line_starts: [0].into_iter().chain(breaks).collect(), contents })
    }

    fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    fn location(&self, line: usize, column: usize) -> Location {
        let text = self.contents[self.line_starts[line - 1]..].lines().next().unwrap_or_default();
        Location { file: self.file.clone(), line, column, text: text.into() }
    }

    fn location_at(&self, offset: usize) -> Location {
        let line = self.line_of(offset);
        self.location(line, self.contents[self.line_starts[line - 1]..offset].chars().count() + 1)
    }
}

impl IrFile {
    /// Reads and parses a file, or standard input for the path `-`.
    pub fn read(path: &Path) -> Result<IrFile> {
        let text = Text::read(path)?;
        let (graph, map) = SourceMap::parse(&text.contents).map_err(|error| {
            Status::Program.because(error.message).at(text.location(error.line, error.column))
        })?;
        Ok(IrFile { names: Names::of(&graph, &map), graph, map, text })
    }

    pub fn file(&self) -> &str {
        &self.text.file
    }

    /// The name of `value`, with its `%`.
    pub fn name(&self, value: Value) -> String {
        format!("%{}", self.map.values[value.index()].0)
    }

    pub fn declaration(&self, value: Value) -> Location {
        self.text.location_at(self.map.values[value.index()].1)
    }

    /// `failure`, at the first instruction that `is_at_fault` accepts, if there is one.
    pub fn at_inst(&self, failure: Failure, is_at_fault: impl Fn(&Inst) -> bool) -> Failure {
        let found = self.insts().find(|(inst, _)| is_at_fault(inst));
        Failure { location: found.map(|(_, offset)| self.text.location_at(offset)), ..failure }
    }

    fn insts(&self) -> impl Iterator<Item = (&Inst, usize)> {
        all_insts(&self.graph).into_iter().zip(self.map.insts.iter().copied())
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
        for (inst, offset) in self.insts() {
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
            return Err(failure.at(self.text.location_at(offset)));
        }
        Ok(())
    }

    /// The graph, with an origin for each instruction. So kernels have names, and
    /// [`IrFile::blame`] can find what failed in a run.
    pub fn labelled(&self) -> Result<Graph> {
        let mut origins = self.insts().map(|(inst, offset)| {
            Origin::new(&self.tag(inst, offset).unwrap_or_else(|| inst.label().into()))
        });
        Ok(with_origins(&self.graph, &mut |_| origins.next())?)
    }

    /// The origin of `inst`, if it can fail on data.
    fn tag(&self, inst: &Inst, offset: usize) -> Option<String> {
        (inst.op.indexed_dim().is_some() || matches!(inst.op, Op::Check(_)))
            .then(|| format!("{}_on_line_{}", inst.label(), self.text.line_of(offset)))
    }

    /// `error`, at the instruction that it names.
    pub fn blame(&self, error: Error) -> Failure {
        let message = error.to_string();
        for (inst, offset) in self.insts() {
            // Each scan around it has put its own name first.
            let tag = self.tag(inst, offset).map(|tag| tag + ": ");
            if let Some((_, cause)) = tag.and_then(|tag| message.split_once(&tag)) {
                let failure = Status::Run.because(format_args!("{}: {cause}", inst.label()));
                return failure.at(self.text.location_at(offset));
            }
        }
        let callee = error.op().filter(|_| error.kind() == ErrorKind::Gradient).map(String::from);
        self.at_inst(error.into(), |inst| {
            inst.op.as_call().is_some_and(|call| Some(&call.callee.name) == callee.as_ref())
        })
    }
}

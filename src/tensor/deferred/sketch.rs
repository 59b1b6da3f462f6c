//! The cache of programs for deferred work.
//!
//! The key is a *sketch*: the operations and how they connect. Data and constants are inputs, and
//! sizes are kept beside it, so that a loop finds its program again whatever of those changes.

use std::hash::BuildHasher;
use std::sync::Arc;

use cranegrad_ir::{Builder, DType, Graph, Op, Origin, Size, Type, TypeError};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::sizes::Pattern;
use crate::error::{IrResult, Result};
use crate::program::Program;
use crate::runtime::activity;
use crate::runtime::cache::Cache;
use crate::runtime::device::Device;
use crate::runtime::memory::{Array, Layout};

static PROGRAMS: Cache<Entry> = Cache::new(256);

pub(super) struct Entry {
    sketch: Sketch,
    pattern: Pattern,
    layouts: Vec<Layout>,
    pub program: Program,
    /// The line that takes each input.
    pub input_positions: Vec<usize>,
}

#[derive(Default, PartialEq)]
struct Sketch {
    hash: u64,
    device: Device,
    lines: Vec<Line>,
    results: Vec<usize>,
}

/// One value. Its op's sizes and then its own are the next of the work's numbers.
#[derive(PartialEq, Hash)]
struct Line {
    /// With all its sizes 0. An input has none, and a constant broadcasts an input.
    op: Option<Op>,
    operands: SmallVec<[usize; 3]>,
    origin: Option<Origin>,
    dtype: DType,
    rank: usize,
}

/// Work that is being listed.
#[derive(Default)]
pub(super) struct Draft {
    sketch: Sketch,
    numbers: Vec<i64>,
    inputs: Vec<Array>,
    input_positions: Vec<usize>,
}

impl Draft {
    pub fn input(&mut self, array: Array) {
        let (dtype, rank) = (array.dtype(), array.dims().len());
        self.numbers.extend(array.dims().iter().map(|&size| size as i64));
        self.take(array);
        self.sketch.lines.push(Line {
            op: None,
            operands: SmallVec::new(),
            origin: None,
            dtype,
            rank,
        });
    }

    fn take(&mut self, array: Array) {
        self.inputs.push(array);
        self.input_positions.push(self.sketch.lines.len());
    }

    /// Lists `op` of earlier lines, which gives a value of the type `ty`.
    pub fn step(
        &mut self,
        op: &Op,
        origin: &Option<Origin>,
        operands: impl Iterator<Item = usize>,
        ty: &Type,
    ) -> Result<()> {
        let mut blank = |size: &Size| (self.numbers.push(size.constant()), Size::from(0)).1;
        let op = match op {
            Op::Const(value, _) => {
                let op = Op::Broadcast(ty.shape.iter().map(blank).collect());
                self.take(Array::scalar(*value, ty.dtype)?);
                op
            }
            _ => op.map_sizes(&mut blank),
        };
        self.numbers.extend(ty.shape.iter().map(Size::constant));
        let (operands, origin) = (operands.collect(), origin.clone());
        self.sketch.lines.push(Line {
            op: Some(op),
            operands,
            origin,
            dtype: ty.dtype,
            rank: ty.rank(),
        });
        Ok(())
    }
}

/// A program, the values of its symbols, and its inputs.
type Prepared = (Arc<Entry>, Vec<i64>, Vec<Array>);

/// The program that gives the lines at `results`.
/// None if it would have to be compiled, and that is not `is_worthwhile`.
pub(super) fn program(
    draft: Draft,
    results: &[usize],
    device: Device,
    is_worthwhile: impl FnOnce() -> bool,
) -> Result<Option<Prepared>> {
    let Draft { mut sketch, numbers, inputs, input_positions } = draft;
    (sketch.results, sketch.device) = (results.into(), device);
    sketch.hash = FxBuildHasher.hash_one((&sketch.lines, results));
    let serves = |entry: &Entry| {
        let fits = entry.sketch == sketch && entry.misfit(&inputs).is_none();
        fits.then(|| entry.pattern.bind(&numbers).ok())?
    };
    if let Some((entry, sizes)) = PROGRAMS.find(serves) {
        return Ok(Some((entry, sizes, inputs)));
    }
    if !is_worthwhile() {
        return Ok(None);
    }

    let earlier = PROGRAMS.entries().into_iter().max_by_key(|entry| entry.sketch.likeness(&sketch));
    let earlier = earlier.filter(|entry| entry.sketch.likeness(&sketch) > 0);
    let widened = earlier
        .as_ref()
        .filter(|entry| entry.sketch == sketch)
        .map(|entry| entry.pattern.widened(&numbers));
    // A size that was broadcast in one call and not in another can be no symbol.
    let (graph, pattern) = match widened.map(|pattern| (sketch.graph(&pattern), pattern)) {
        Some((Ok(graph), pattern)) => (graph, pattern),
        _ => (sketch.graph(&Pattern::exactly(&numbers)).lift()?, Pattern::exactly(&numbers)),
    };
    if let Some(earlier) = earlier {
        let name = sketch.lines.last().map_or("", Line::label);
        let change = earlier.change(&sketch, &numbers, &inputs);
        activity::note_recompile(format!("deferred work ending in `{name}`: {change}"));
    }
    let layouts: Vec<_> = inputs.iter().map(Array::layout).collect();
    let program = Program::compile(&graph, &layouts, super::OPTIONS.on(device)?)?;
    let sizes = pattern.bind(&numbers).expect("a pattern fits the numbers that it was made for");
    let entry = PROGRAMS.insert(Entry { sketch, pattern, layouts, program, input_positions });
    Ok(Some((entry, sizes, inputs)))
}

impl Sketch {
    fn graph(&self, pattern: &Pattern) -> Result<Graph, TypeError> {
        let (mut b, mut values, mut sizes) = (Builder::new(), Vec::new(), pattern.sizes());
        for line in &self.lines {
            let mut next = || sizes.next().expect("a size for each that was listed");
            let op = line.op.as_ref().map(|op| op.map_sizes(&mut |_| next()));
            let ty = Type::new(line.dtype, std::iter::repeat_with(next).take(line.rank));
            let mut operands: Vec<_> =
                line.operands.iter().map(|&operand| values[operand]).collect();
            b.set_origin(line.origin.clone());
            let value = match op {
                None => b.param(ty.clone()),
                Some(op) => {
                    operands.extend(
                        (op.is_view() && operands.is_empty())
                            .then(|| b.param(Type::scalar(ty.dtype))),
                    );
                    b.push(op, &operands)?
                }
            };
            // The sum of two symbols, say, goes on under the name that its users know it by.
            values.push(b.reshape(value, &ty.shape)?);
        }
        Ok(b.finish(self.results.iter().map(|&result| values[result])))
    }

    /// How good a precedent this is for `other`: 0 unless both end in the same operation.
    fn likeness(&self, other: &Sketch) -> usize {
        let label = |sketch: &Sketch| sketch.lines.last().map(|line| line.label().to_owned());
        match () {
            _ if self == other => usize::MAX,
            _ if label(self) == label(other) => 1 + self.shared_lines(other),
            _ => 0,
        }
    }

    fn shared_lines(&self, other: &Sketch) -> usize {
        self.lines.iter().zip(&other.lines).take_while(|(own, other)| own == other).count()
    }

    /// The line that has the number at `position`.
    fn line_of(&self, mut position: usize) -> Option<(usize, &Line)> {
        self.lines.iter().enumerate().find(|(_, line)| {
            let mut count = line.rank;
            line.op.as_ref().map(|op| op.map_sizes(&mut |size| (count += 1, size.clone()).1));
            position.checked_sub(count).map(|rest| position = rest).is_none()
        })
    }
}

impl Line {
    fn label(&self) -> &str {
        let primitive = self.op.as_ref().map_or("input", Op::name);
        self.origin.as_ref().map_or(primitive, Origin::as_str)
    }

    fn describe(&self) -> String {
        let Line { operands, dtype, rank, .. } = self;
        format!("`{}` of the values {operands:?} ({dtype}, rank {rank})", self.label())
    }
}

impl Entry {
    /// The first of `inputs` whose layout the program cannot read.
    fn misfit(&self, inputs: &[Array]) -> Option<usize> {
        inputs.iter().zip(&self.layouts).position(|(input, layout)| !input.fits(layout))
    }

    /// Why this entry does not serve that work.
    fn change(&self, sketch: &Sketch, numbers: &[i64], inputs: &[Array]) -> String {
        if self.sketch.device != sketch.device {
            return format!("the device changed from {} to {}", self.sketch.device, sketch.device);
        }
        if self.sketch != *sketch {
            let at = self.sketch.shared_lines(sketch);
            let describe = |sketch: &Sketch| sketch.lines.get(at).map(Line::describe);
            return match (describe(&self.sketch), describe(sketch)) {
                (None, None) => format!(
                    "the values to keep changed from {:?} to {:?}",
                    self.sketch.results, sketch.results
                ),
                (old, new) => {
                    let [old, new] = [old, new].map(|line| line.unwrap_or("nothing".into()));
                    format!("value {at} changed from {old} to {new}")
                }
            };
        }
        if let Some(input) = self.misfit(inputs) {
            let (old, new) = (&self.layouts[input], inputs[input].layout());
            return format!("the layout of input {input} changed from {old} to {new}");
        }
        let position = self.pattern.bind(numbers).err().unwrap_or(0);
        let (at, name) = sketch.line_of(position).map_or((0, ""), |(at, line)| (at, line.label()));
        let old = self.pattern.sizes().nth(position).unwrap_or(0.into());
        format!(
            "a size of value {at} (`{name}`) changed from {old} to {}",
            numbers.get(position).unwrap_or(&0)
        )
    }
}

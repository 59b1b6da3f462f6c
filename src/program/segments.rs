//! A graph in which data decides sizes, as programs that run in turn. Each is planned once its sizes are known.
//!
//! A `define` ends the earliest segment that can compute its operand, so those that do not depend on each
//! other share one. Other work waits for the segment that first needs it, and fuses there.

use std::collections::{BTreeMap, BTreeSet};

use cranegrad_ir::{
    Builder, CompareOp, DType, Graph, Inst, MAX_ELEMENTS, Op, Scalar, Size, Symbol, TypeError,
    Value,
};

use super::Program;
use crate::error::{Error, IrResult, Result};
use crate::runtime::memory::{Array, Layout};

pub(super) struct Segments {
    segments: Vec<(Segment, Program)>,
    value_count: usize,
    /// For each value of the whole graph, the last segment that takes it.
    last_takers: BTreeMap<Value, usize>,
}

/// What a segment takes and gives, as values of the whole graph, whose parameters are the first.
struct Segment {
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    /// The outputs that give symbols their values, and the names of their instructions.
    definitions: Vec<(Value, Symbol, String)>,
}

impl Segments {
    /// Cuts the optimised `graph`, whose inputs have these `layouts`, and has each part compiled.
    pub fn new(
        graph: &Graph,
        layouts: &[Layout],
        mut compile: impl FnMut(&Graph, &[Layout]) -> Result<Program>,
    ) -> Result<Segments> {
        let placement = Placement::of(graph);
        let (mut segments, mut last_takers) = (Vec::new(), BTreeMap::new());
        // From the last, since a segment gives what the later ones take.
        for number in (0..placement.count).rev() {
            let (segment, part) = placement.cut(graph, number, &last_takers).lift()?;
            let layout =
                |input: &Value| layouts.get(input.index()).cloned().unwrap_or(Layout::RowMajor);
            let program = compile(&part, &segment.inputs.iter().map(layout).collect::<Vec<_>>())?;
            for &input in &segment.inputs {
                last_takers.entry(input).or_insert(number);
            }
            segments.push((segment, program));
        }
        segments.reverse();
        Ok(Segments { segments, value_count: graph.value_count(), last_takers })
    }

    /// The inputs that a run uses up. Only the last segment may, since a failure must change nothing.
    pub fn used_up(&self) -> BTreeSet<usize> {
        let (last, program) = self.segments.last().expect("there is a segment");
        let inputs = last.inputs.iter().enumerate().filter(|&(at, _)| program.overwrites(at));
        inputs.map(|(_, input)| input.index()).collect()
    }

    /// `sizes` has a place for each symbol.
    pub fn run(&self, inputs: &mut [Array], sizes: &[i64]) -> Result<Vec<Array>> {
        let (mut sizes, mut known) = (sizes.to_vec(), vec![None; self.value_count]);
        let ((last, last_program), earlier) =
            self.segments.split_last().expect("there is a segment");
        for (number, (segment, program)) in earlier.iter().enumerate() {
            let operand = |x: &Value| match inputs.get(x.index()) {
                Some(input) => Some(input.clone()),
                None if self.last_takers[x] == number => known[x.index()].take(),
                None => known[x.index()].clone(),
            };
            let operands: Option<Vec<_>> = segment.inputs.iter().map(operand).collect();
            let results =
                program.run(&mut operands.expect("an earlier segment gave it"), &sizes)?;
            segment
                .outputs
                .iter()
                .zip(results)
                .for_each(|(x, result)| known[x.index()] = Some(result));
            for (value, symbol, name) in &segment.definitions {
                let size = size_in(known[value.index()].as_ref().expect("it is an output"))?;
                if !(0..=MAX_ELEMENTS).contains(&size) {
                    return Err(Error::failed_check(name, &format!("{size} is no size")));
                }
                sizes[symbol.0 as usize] = size;
            }
        }

        // An input can be overwritten only while nothing else holds it, so the last segment borrows them.
        let stand_in = Array::scalar(Scalar::Int(0), DType::I64)?;
        let operand = |x: &Value| match inputs.get_mut(x.index()) {
            Some(input) => std::mem::replace(input, stand_in.clone()),
            None => known[x.index()].take().expect("an earlier segment gave it"),
        };
        let mut operands: Vec<_> = last.inputs.iter().map(operand).collect();
        let results = last_program.run(&mut operands, &sizes);
        for (x, operand) in last.inputs.iter().zip(operands) {
            if let Some(input) = inputs.get_mut(x.index()) {
                *input = operand;
            }
        }
        results
    }
}

/// The one element of an `i64` array.
pub(super) fn size_in(array: &Array) -> Result<i64> {
    Ok(array.collect(|bits| bits as i64)?[0])
}

/// The segment of each instruction.
struct Placement {
    count: usize,
    segments: Vec<usize>,
    /// The positions of the `define`s that give their symbols a value. The others only check it.
    defining: BTreeSet<usize>,
}

impl Placement {
    fn of(graph: &Graph) -> Placement {
        let mut placement = Placement::earliest(graph);
        let mut first_uses = vec![placement.count - 1; graph.value_count()];
        for (inst, segment) in graph.insts().iter().zip(&mut placement.segments).rev() {
            if !inst.op.has_effects() && !inst.op.has_checks() {
                *segment =
                    inst.results.iter().map(|x| first_uses[x.index()]).min().unwrap_or(*segment);
            }
            for operand in &inst.operands {
                first_uses[operand.index()] = first_uses[operand.index()].min(*segment);
            }
        }
        placement
    }

    fn earliest(graph: &Graph) -> Placement {
        let mut known_from = BTreeMap::new();
        for size in graph.params().iter().flat_map(|&param| &graph.ty(param).shape) {
            size.for_each_var(|symbol| known_from.extend([(symbol, 0)]));
        }
        let mut placement = Placement { count: 1, segments: Vec::new(), defining: BTreeSet::new() };
        let (mut ready, mut last_effect) = (vec![0; graph.value_count()], 0);
        for (position, inst) in graph.insts().iter().enumerate() {
            let mut segment = inst.operands.iter().map(|x| ready[x.index()]).max().unwrap_or(0);
            if let Op::Define(symbol) = inst.op
                && !known_from.contains_key(&symbol)
            {
                known_from.insert(symbol, segment + 1);
                placement.defining.insert(position);
                placement.count = placement.count.max(segment + 2);
            } else {
                let symbols = graph.symbols_of(inst).into_iter();
                segment = symbols
                    .map(|symbol| *known_from.entry(symbol).or_default())
                    .fold(segment, usize::max);
            }
            if inst.op.has_effects() {
                segment = segment.max(last_effect);
                last_effect = segment;
            }
            inst.results.iter().for_each(|result| ready[result.index()] = segment);
            placement.segments.push(segment);
        }
        placement
    }

    /// The segment with this `number`, and its graph. Later ones take the keys of `taken`.
    fn cut(
        &self,
        graph: &Graph,
        number: usize,
        taken: &BTreeMap<Value, usize>,
    ) -> Result<(Segment, Graph), TypeError> {
        let own =
            || graph.insts().iter().enumerate().filter(|&(at, _)| self.segments[at] == number);
        let definition = |(at, inst): (usize, &Inst)| match inst.op {
            Op::Define(symbol) if self.defining.contains(&at) => {
                Some((inst.result(), symbol, inst.label().into()))
            }
            _ => None,
        };
        let definitions: Vec<_> = own().filter_map(definition).collect();
        let is_given =
            |x: &Value| taken.contains_key(x) || definitions.iter().any(|own| own.0 == *x);
        let outputs: Vec<_> = match number + 1 == self.count {
            true => graph.results().into(),
            false => {
                own().flat_map(|(_, inst)| inst.results.iter().copied()).filter(is_given).collect()
            }
        };

        // Views and generators cost nothing, so each segment has its own.
        let (mut needed, mut insts) = (BTreeSet::from_iter(outputs.iter().copied()), Vec::new());
        for (at, inst) in graph.insts().iter().enumerate().rev() {
            let is_free = inst.op.is_view() || inst.op.is_generator();
            let is_here =
                if is_free { needed.contains(&inst.result()) } else { self.segments[at] == number };
            if is_here {
                for result in &inst.results {
                    needed.remove(result);
                }
                needed.extend(&inst.operands);
                insts.push((at, inst));
            }
        }

        let mut b = Builder::new();
        let mut copies: BTreeMap<_, _> =
            needed.iter().map(|&x| (x, b.param(graph.ty(x).clone()))).collect();
        for (at, inst) in insts.into_iter().rev() {
            b.set_origin(inst.origin.clone());
            let operands: Vec<_> = inst.operands.iter().map(|x| copies[x]).collect();
            let results = match inst.op {
                Op::Define(_) if self.defining.contains(&at) => [operands[0]].into(),
                Op::Define(symbol) => [checked_again(&mut b, symbol, operands[0])?].into(),
                _ => b.push_all(inst.op.clone(), &operands)?,
            };
            copies.extend(inst.results.iter().copied().zip(results));
        }
        let part = b.finish(outputs.iter().map(|x| copies[x]));
        Ok((Segment { inputs: needed.into_iter().collect(), outputs, definitions }, part))
    }
}

/// `value`, which must be that of `symbol`, as it is when backward computes it again.
fn checked_again(b: &mut Builder, symbol: Symbol, value: Value) -> Result<Value, TypeError> {
    let known = b.push(Op::Size(Size::var(symbol)), &[])?;
    let is_same = b.compare(CompareOp::Eq, value, known)?;
    b.push(Op::Check(format!("{symbol} cannot become {{}}").into()), &[is_same, value])
        .map(|_| value)
}

/// `graph`, which also gives the value of each of `symbols`.
pub(super) fn giving(graph: &Graph, symbols: &[Symbol]) -> Result<Graph, TypeError> {
    let mut b = Builder::new();
    let params: Vec<_> =
        graph.params().iter().map(|&param| b.param(graph.ty(param).clone())).collect();
    let mut results = b.inline(graph, &params)?;
    for &symbol in symbols {
        results.push(b.push(Op::Size(Size::var(symbol)), &[])?);
    }
    Ok(b.finish(results))
}

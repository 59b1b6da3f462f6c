//! Following absent derivatives through the steps of a scan.
//!
//! Which of them a step has depends only on its position and on any guard. So the flags are
//! computed ahead, and the scan takes those that its gates read as further sequences. A scan in
//! which no absent derivative is scaled stays as it is, and its flags are dead code.
//!
//! A loop that its carry ends may have any length, so it has no flags: it takes zeros for present.

use std::collections::HashMap;

use super::presence::Presence::{Always, Never, Primal, When};
use super::presence::{MaybeAbsent, Presence};
use super::{Walk, inline};
use crate::passes::{Pass, RemoveDead, needed_for};
use crate::{Builder, CompareOp, DType, Graph, Guard, Op, ReduceOp, Scan, Size, Type};
use crate::{Result, Results, UnaryOp, Value};

/// Each gated graph so far and the presence of its results, by its scan's address and the presence of its
/// parameters. A scan tries its body more than once, so without these, nested scans would take exponential time.
#[derive(Default)]
pub struct GatedBodies(HashMap<(*const Scan, Presences), (Graph, Presences)>);

type Presences = Vec<Presence<()>>;

/// Appends `scan`, with the gates that it needs.
pub fn push(
    b: &mut Builder,
    scan: &Scan,
    operands: &[MaybeAbsent],
    walk: &mut Walk,
) -> Result<Results<MaybeAbsent>> {
    let step = GatedBody::settled(b.graph(), scan, operands, walk)?;
    let flags = step.flags(b, operands)?;
    let values: Vec<_> = operands.iter().map(|operand| operand.value).collect();
    let values = step.values(b, &values, &flags.operands)?;
    let item = |(value, (presence, rows))| {
        Ok(MaybeAbsent { rows, ..MaybeAbsent::new(b, value, presence)? })
    };
    values.into_iter().zip(flags.results).map(item).collect()
}

/// The body of a scan, with gates.
struct GatedBody<'a> {
    scan: &'a Scan,
    /// The gated body. After the body's parameters, it takes the flags of those at `flagged`. After the
    /// body's results, it gives a flag for each of them.
    graph: Graph,
    flagged: Vec<usize>,
    /// The presence, over all steps, of each of the body's parameters and results.
    params: Vec<Presence<()>>,
    results: Vec<Presence<()>>,
}

struct Flags {
    /// For each operand at [`GatedBody::flagged`], its flag at each position.
    operands: Vec<Value>,
    /// The presence of each result, and any [`MaybeAbsent::rows`].
    results: Vec<(Presence, Option<Value>)>,
}

impl<'a> GatedBody<'a> {
    /// The step in which each carry's presence covers both the first one's and the next one's.
    fn settled(
        outer: &Graph,
        scan: &'a Scan,
        operands: &[MaybeAbsent],
        walk: &mut Walk,
    ) -> Result<Self> {
        let mut params: Vec<_> =
            operands.iter().map(|x| told(scan, x.presence.map_flag(drop))).collect();
        loop {
            let step = GatedBody::new(scan, params.clone(), walk)?;
            for carry in 0..scan.carries {
                params[carry] = match (params[carry], step.results[carry]) {
                    (own, next) if own == next => own,
                    (Primal, _) if operands[carry].as_term(outer) == Never => Never,
                    (Primal | Always, Primal | Always) => Always,
                    _ => told(scan, When(())),
                };
            }
            if params == step.params {
                return Ok(step);
            }
        }
    }

    fn new(scan: &'a Scan, params: Vec<Presence<()>>, walk: &mut Walk) -> Result<Self> {
        let key = (std::ptr::from_ref(scan), params.clone());
        if !walk.gated_bodies.0.contains_key(&key) {
            let gated = Self::graph_and_results(scan, &params, walk)?;
            walk.gated_bodies.0.insert(key.clone(), gated);
        }
        let (graph, results) = walk.gated_bodies.0[&key].clone();
        let flagged = (0..params.len()).filter(|&at| params[at] == When(())).collect();
        Ok(GatedBody { scan, graph, flagged, params, results })
    }

    fn graph_and_results(
        scan: &Scan,
        params: &[Presence<()>],
        walk: &mut Walk,
    ) -> Result<(Graph, Presences)> {
        let body = &scan.body;
        let mut b = Builder::new();
        let values = b.params_like(body, body.params());
        let mut args = Vec::new();
        for (&value, presence) in values.iter().zip(params) {
            let presence = presence.map_flag(|()| b.param(Type::scalar(DType::Bool)));
            args.push(MaybeAbsent::new(&mut b, value, presence)?);
        }
        let items = inline(&mut b, body, args, walk)?;

        let mut results = Vec::new();
        let mut flags = Vec::new();
        for (at, item) in items.iter().enumerate() {
            let is_derivative = at < scan.carries && params[at] != Primal;
            let presence = if is_derivative { item.as_term(b.graph()) } else { item.presence };
            results.push(told(scan, presence.map_flag(drop)));
            flags.push(presence.flag(&mut b)?);
        }
        Ok((b.finish(items.iter().map(|item| item.value).chain(flags)), results))
    }

    /// Appends the scan itself. `flags` are those of [`Flags::operands`].
    fn values(&self, b: &mut Builder, values: &[Value], flags: &[Value]) -> Result<Vec<Value>> {
        let results = self.graph.results()[..self.results.len()].to_vec();
        let body = RemoveDead.run(&self.graph.clone().with_results(results))?;
        let uses = body.use_counts();
        let flag_params = &body.params()[values.len()..];
        let read: Vec<_> = (0..flags.len()).filter(|&n| uses[flag_params[n].index()] > 0).collect();

        let [first, xs, shared] = self.scan.parts(values);
        let mut sequences = xs.to_vec();
        sequences.extend(read.iter().map(|&n| flags[n]));
        b.scan(
            self.scan.course(),
            [first, &sequences, shared],
            |b, [carries, mut positions, shared]| {
                let mut own_flags = vec![Never.flag(b)?; flags.len()];
                for (&n, flag) in read.iter().zip(positions.split_off(xs.len())) {
                    own_flags[n] = flag;
                }
                b.inline(&body, &[carries, positions, shared, own_flags].concat())
            },
        )
    }

    fn flags(&self, b: &mut Builder, operands: &[MaybeAbsent]) -> Result<Flags> {
        let Scan { length, carries, .. } = self.scan;
        let (carried, others) =
            self.flagged.split_at(self.flagged.partition_point(|at| at < carries));
        let mut first = Vec::new();
        for &at in carried {
            first.push(operands[at].as_term(b.graph()).flag(b)?);
        }
        let mut given = Vec::new();
        for &at in others {
            let is_sequence = at < carries + self.scan.xs;
            given.push(match operands[at].rows {
                Some(rows) if is_sequence => rows,
                _ => repeated(b, operands[at].presence, length)?,
            });
        }
        let outputs = (*carries..self.results.len()).filter(|&at| self.results[at] == When(()));
        let outputs: Vec<_> = outputs.collect();
        let found =
            self.scan_of_flags(b, operands, [&first, &given], &[carried, &outputs].concat())?;
        let (last, stacked) = found.split_at(carried.len());
        let (entering, leaving) = stacked.split_at(carried.len());

        let mut results = Vec::new();
        for (at, &output) in self.results.iter().enumerate() {
            let presence = match if at < *carries { self.params[at] } else { output } {
                Primal => Primal,
                Never => Never,
                _ if at >= *carries && *length == 0 => Never,
                Always | When(()) => Always,
            };
            results.push((presence, None));
        }
        for (&at, &rows) in outputs.iter().zip(leaving) {
            results[at] = (When(any(b, rows)?), Some(rows));
        }
        let mut sequences = Vec::new();
        for (n, &at) in carried.iter().enumerate() {
            let first = Presence::of_flag(b.graph(), first[n]);
            let (rows, last) = match self.results[at] {
                own if own == When(()) || self.scan.guard.is_some() => (entering[n], When(last[n])),
                Never => self.flags_of_settling(b, first, Never)?,
                _ => self.flags_of_settling(b, first, Always)?,
            };
            sequences.push(rows);
            results[at].0 = last;
        }
        Ok(Flags { operands: [sequences, given].concat(), results })
    }

    /// A scan that carries the flags `first`, and reads those that are `given`. `wanted` are the
    /// results that have flags. It gives the last flags, those that each step starts from, and
    /// those of the outputs.
    fn scan_of_flags(
        &self,
        b: &mut Builder,
        operands: &[MaybeAbsent],
        [first, given]: [&[Value]; 2],
        wanted: &[usize],
    ) -> Result<Vec<Value>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let all = &self.graph.results()[self.results.len()..];
        let body = needed_for(&self.graph, &wanted.iter().map(|&at| all[at]).collect::<Vec<_>>())?;
        let values: Vec<_> = operands.iter().map(|operand| operand.value).collect();
        // No flag reads a carry, so the first ones can stand in at every step.
        let [stand_ins, xs, shared] = self.scan.parts(&values);
        let parts = [first, &[xs, given].concat(), &[stand_ins, shared].concat()];
        b.scan(self.scan.course(), parts, |b, [flags, positions, fixed]| {
            let (xs, given) = positions.split_at(xs.len());
            let (carries, shared) = fixed.split_at(stand_ins.len());
            let found = b.inline(&body, &[carries, xs, shared, &flags, given].concat())?;
            let (next, outputs) = found.split_at(flags.len());
            Ok([next, &flags, outputs].concat())
        })
    }

    /// For a carry that has the presence `later` after any step, and so needs no scan of flags:
    /// its flag at each position, and its last presence.
    fn flags_of_settling(
        &self,
        b: &mut Builder,
        first: Presence,
        later: Presence,
    ) -> Result<(Value, Presence)> {
        let Scan { length, is_reversed, .. } = self.scan;
        let start = if *is_reversed { length - 1 } else { 0.into() };
        let start = b.push(Op::Size(start), &[])?;
        let positions = b.push(Op::Iota(length.clone()), &[])?;
        let starts = b.push(Op::Broadcast(b.ty(positions).shape.clone()), &[start])?;
        let is_start = b.compare(CompareOp::Eq, positions, starts)?;
        let (at_start, elsewhere) = (repeated(b, first, length)?, repeated(b, later, length)?);
        let rows = b.select(is_start, at_start, elsewhere)?;

        let last = if *length == 0 {
            first
        } else if (length - 1).is_nonnegative() {
            later
        } else {
            let steps = b.push(Op::Size(length.clone()), &[])?;
            let has_steps = b.compare_with(CompareOp::Ne, steps, 0.0)?;
            match later {
                Never => When(b.unary(UnaryOp::Not, has_steps)?).and(b, first)?,
                _ => When(has_steps).or(b, first)?,
            }
        };
        Ok((rows, last))
    }
}

/// As much of `presence` as `scan` can keep track of.
fn told(scan: &Scan, presence: Presence<()>) -> Presence<()> {
    if presence == When(()) && scan.guard == Some(Guard::Carry) { Always } else { presence }
}

fn repeated(b: &mut Builder, presence: Presence, length: &Size) -> Result {
    let flag = presence.flag(b)?;
    b.push(Op::Broadcast([length.clone()].into_iter().collect()), &[flag])
}

fn any(b: &mut Builder, flags: Value) -> Result {
    let counts = b.convert(flags, DType::I64)?;
    let count = b.reduce(ReduceOp::Sum, counts, &[0])?;
    let count = b.reshape(count, &[])?;
    b.compare_with(CompareOp::Ne, count, 0.0)
}

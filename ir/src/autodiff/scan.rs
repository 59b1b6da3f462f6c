//! The derivatives of a scan, which are scans of its body's derivatives.
//!
//! A carry that has a tangent, or a cotangent, in any step has one in all. In the others it is
//! zeros, which [`absent`](super::absent) then keeps away from slopes.

use super::call::Tangent;
use super::jvp::jvp;
use super::{Result, transposed};
use crate::{BinaryOp, Builder, Course, Guard, Scan, Value};

impl Tangent {
    /// For each parameter of the body, whether it has a tangent.
    fn varying(&self, scan: &Scan) -> Vec<bool> {
        let varies = |at| match at < scan.carries {
            true => self.varies(at),
            false => self.wrt.contains(&at),
        };
        (0..scan.body.params().len()).map(varies).collect()
    }

    /// The tangents of the results, given those of the operands at `wrt`. A result that does not vary
    /// gets a placeholder, which is never read.
    pub fn scan_tangents(
        &self,
        b: &mut Builder,
        scan: &Scan,
        operands: &[Value],
        given: &[Value],
    ) -> Result<Vec<Value>> {
        let Scan { body, carries, .. } = scan;
        let varies = self.varying(scan);
        let mut tangents = Vec::new();
        for (at, &operand) in operands.iter().enumerate() {
            tangents.push(match self.wrt.binary_search(&at) {
                _ if !varies[at] => None,
                Ok(number) => Some(given[number]),
                Err(_) => Some(b.full_like(0.0, operand)?),
            });
        }
        let primal = scan.parts(operands);
        let tangent = scan.parts(&tangents).map(present);
        let parts = [0, 1, 2].map(|part| [primal[part], &tangent[part]].concat());
        let of: Vec<_> = (0..body.results().len()).map(|at| self.varies(at)).collect();

        let results =
            b.scan(scan.course(), parts.each_ref().map(Vec::as_slice), |b, mut params| {
                let tangents = [0, 1, 2].map(|part| params[part].split_off(primal[part].len()));
                let args = [params.concat(), tangents.concat()].concat();
                let both = b.inline(&jvp(body, &varies, &of)?, &args)?;
                Ok([&both[..*carries], &both[of.len()..]].concat())
            })?;
        Ok(with_slopes(vec![operands[0]; of.len()], &of, &results[*carries..]))
    }

    /// The gradients that are not zero, with their operands' positions. One loop stores the carries
    /// that each step starts from, and another goes back over those, running each step again.
    pub fn scan_gradients(
        &self,
        b: &mut Builder,
        scan: &Scan,
        operands: &[Value],
        cotangents: &[Option<Value>],
    ) -> Result<Vec<(usize, Value)>> {
        let Scan { body, length, carries, is_reversed, .. } = scan;
        if *length == Scan::ENDLESS {
            return Err(self.refuse(
                "reverse mode needs a bound on a while loop's steps, such as `max_steps`",
            ));
        }
        let [first, xs, shared] = scan.parts(operands);
        let history = history(b, scan, operands)?;
        let is_reached = |(at, varies)| varies && self.reaches(cotangents, at);
        let wrt: Vec<_> = self.varying(scan).into_iter().enumerate().map(is_reached).collect();

        // The carries of the way back: the carries' cotangents, and the shared values' wide sums.
        let [carry_varies, x_varies, shared_varies] = scan.parts(&wrt);
        let mut start = Vec::new();
        for (&like, cotangent) in chosen(first.iter().zip(cotangents), carry_varies) {
            start.push(cotangent.map_or_else(|| b.full_like(0.0, like), Ok)?);
        }
        let (carried, mapped) = (start.len(), chosen(xs, x_varies).count());
        for &like in chosen(shared, shared_varies) {
            start.push(b.full(0.0, b.ty(like).with_dtype(b.ty(like).dtype.widened()))?);
        }
        let seeded = cotangents[*carries..].iter().map(Option::is_some);
        let of: Vec<_> = carry_varies.iter().copied().chain(seeded).collect();
        let joint = transposed(body, &wrt, &of)?.joint()?;

        let sequences = [&history, xs, &present(&cotangents[*carries..])].concat();
        let guard = Vec::from_iter(scan.guard_position().map(|at| sequences[at]));
        let sequences = [&guard[..], &sequences].concat();
        let back = Course {
            length,
            is_reversed: !is_reversed,
            guard: scan.guard.and(Some(Guard::Sequence)),
        };
        let parts = [&start, &sequences, shared];
        let results = b.scan(back, parts, |b, [carry, step, shared]| {
            let (seeds, sums) = carry.split_at(carried);
            let (primals, more_seeds) = step[guard.len()..].split_at(carries + xs.len());
            let all = b.inline(&joint, &[primals, &shared, seeds, more_seeds].concat())?;
            let (next, rest) = all[of.len()..].split_at(carried);
            let sums = sums.iter().zip(&rest[mapped..]).map(|(&sum, &g)| {
                let g = b.convert(g, b.ty(sum).dtype)?;
                b.binary(BinaryOp::Add, sum, g)
            });
            Ok([next, &sums.collect::<Result<Vec<_>>>()?, &rest[..mapped]].concat())
        })?;

        let in_order =
            [&results[..carried], &results[start.len()..], &results[carried..start.len()]].concat();
        let narrowed = |(at, g): (usize, _)| Ok((at, b.convert(g, b.ty(operands[at]).dtype)?));
        chosen(0..operands.len(), &wrt).zip(in_order).map(narrowed).collect()
    }
}

/// The carries that each step starts from, stacked. Those of a step that does not run may be zeros.
fn history(b: &mut Builder, scan: &Scan, operands: &[Value]) -> Result<Vec<Value>> {
    let parts = scan.parts(operands);
    if scan.guard.is_some() && scan.length == 1 {
        let stacked = |&x: &Value| b.reshape(x, &[&[1.into()], &b.ty(x).shape[..]].concat());
        return parts[0].iter().map(stacked).collect();
    }
    let mut results = b.scan(scan.course(), parts, |b, params| {
        let next = b.inline(&scan.body, &params.concat())?;
        Ok([&next[..scan.carries], &params[0]].concat())
    })?;
    Ok(results.split_off(scan.carries))
}

/// `values`, with `slopes` in the places that `of` marks.
pub(super) fn with_slopes(mut values: Vec<Value>, of: &[bool], slopes: &[Value]) -> Vec<Value> {
    chosen(&mut values, of).zip(slopes).for_each(|(place, &slope)| *place = slope);
    values
}

fn present(values: &[Option<Value>]) -> Vec<Value> {
    values.iter().flatten().copied().collect()
}

fn chosen<T>(items: impl IntoIterator<Item = T>, mask: &[bool]) -> impl Iterator<Item = T> {
    items.into_iter().zip(mask).filter(|(_, on)| **on).map(|(item, _)| item)
}

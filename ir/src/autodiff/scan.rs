//! The derivatives of a scan, which are scans of its body's derivatives.
//!
//! A carry that has a tangent, or a cotangent, in any step has one in all. In the others it is
//! zeros, which [`absent`](super::absent) then keeps away from slopes.

use super::call::Tangent;
use super::jvp::jvp;
use super::{Result, transposed};
use crate::{BinaryOp, Builder, Scan, Type, Value};

/// A scan, and how it is differentiated.
pub(super) struct Differentiated<'a> {
    pub scan: &'a Scan,
    pub map: &'a Tangent,
}

impl Differentiated<'_> {
    /// For each parameter of the body, whether it has a tangent.
    fn varying(&self) -> Vec<bool> {
        let varies = |at| match at < self.scan.carries {
            true => self.map.varies(at),
            false => self.map.wrt.contains(&at),
        };
        (0..self.scan.body.params().len()).map(varies).collect()
    }

    /// The tangents of the results, given those of the operands at `wrt`. A result that does not vary
    /// gets a placeholder, which is never read.
    pub fn tangents(
        &self,
        b: &mut Builder,
        operands: &[Value],
        given: &[Value],
    ) -> Result<Vec<Value>> {
        let Scan { body, carries, .. } = self.scan;
        let varies = self.varying();
        let mut tangents = Vec::new();
        for (at, &operand) in operands.iter().enumerate() {
            tangents.push(match self.map.wrt.binary_search(&at) {
                _ if !varies[at] => None,
                Ok(number) => Some(given[number]),
                Err(_) => Some(b.full_like(0.0, operand)?),
            });
        }
        let primal = self.scan.parts(operands);
        let tangent = self.scan.parts(&tangents).map(present);
        let parts = [0, 1, 2].map(|part| [primal[part], &tangent[part]].concat());
        let of: Vec<_> = (0..body.results().len()).map(|at| self.map.varies(at)).collect();

        let loops = (&self.scan.length, self.scan.is_reversed);
        let results = b.scan(loops, parts.each_ref().map(Vec::as_slice), |b, mut params| {
            let tangents = [0, 1, 2].map(|part| params[part].split_off(primal[part].len()));
            let args = [params.concat(), tangents.concat()].concat();
            let both = b.inline(&jvp(body, &varies, &of)?, &args)?;
            Ok([&both[..*carries], &both[of.len()..]].concat())
        })?;
        let mut tangents = vec![operands[0]; of.len()];
        for (tangent, &slope) in chosen(&mut tangents, &of).zip(&results[*carries..]) {
            *tangent = slope;
        }
        Ok(tangents)
    }

    /// The gradients that are not zero, with their operands' positions. One loop stores the carries
    /// that each step starts from, and another goes back over those, running each step again.
    pub fn gradients(
        &self,
        b: &mut Builder,
        operands: &[Value],
        cotangents: &[Option<Value>],
    ) -> Result<Vec<(usize, Value)>> {
        let Scan { body, length, carries, is_reversed, .. } = self.scan;
        let [first, xs, shared] = self.scan.parts(operands);
        let history = b.scan((length, *is_reversed), [first, xs, shared], |b, params| {
            let next = b.inline(body, &params.concat())?;
            Ok([&next[..*carries], &params[0]].concat())
        })?;

        let is_reached = |(at, varies)| varies && self.map.reaches(cotangents, at);
        let wrt: Vec<_> = self.varying().into_iter().enumerate().map(is_reached).collect();

        // The carries of the way back: the carries' cotangents, and the shared values' wide sums.
        let [carry_varies, x_varies, shared_varies] = self.scan.parts(&wrt);
        let mut start = Vec::new();
        for (&like, cotangent) in chosen(first.iter().zip(cotangents), carry_varies) {
            start.push(cotangent.map_or_else(|| b.full_like(0.0, like), Ok)?);
        }
        let (carried, mapped) = (start.len(), chosen(xs, x_varies).count());
        for &like in chosen(shared, shared_varies) {
            let Type { dtype, shape } = b.ty(like).clone();
            start.push(b.full(0.0, Type { dtype: dtype.widened(), shape })?);
        }
        let seeded = cotangents[*carries..].iter().map(Option::is_some);
        let of: Vec<_> = carry_varies.iter().copied().chain(seeded).collect();
        let joint = transposed(body, &wrt, &of)?.joint()?;

        let sequences = [&history[*carries..], xs, &present(&cotangents[*carries..])].concat();
        let parts = [&start, &sequences, shared];
        let results = b.scan((length, !is_reversed), parts, |b, [carry, step, shared]| {
            let (seeds, sums) = carry.split_at(carried);
            let (primals, more_seeds) = step.split_at(carries + xs.len());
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

fn present(values: &[Option<Value>]) -> Vec<Value> {
    values.iter().flatten().copied().collect()
}

fn chosen<T>(items: impl IntoIterator<Item = T>, mask: &[bool]) -> impl Iterator<Item = T> {
    items.into_iter().zip(mask).filter(|(_, on)| **on).map(|(item, _)| item)
}

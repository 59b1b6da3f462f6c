//! The derivatives of a scan, which are scans of its body's derivatives.
//!
//! A tangent that reaches one carry may reach any in later steps, so every float carry has one.

use super::{Result, jvp, vjp};
use crate::{BinaryOp, Builder, Graph, Scan, Value};

/// A scan, and which of its operands it is differentiated by.
pub(super) struct Differentiated<'a> {
    scan: &'a Scan,
    wrt: &'a [usize],
    /// For each parameter of the body, whether it has a tangent.
    varies: Vec<bool>,
}

impl<'a> Differentiated<'a> {
    pub fn new(scan: &'a Scan, wrt: &'a [usize]) -> Self {
        let is_float = floats(&scan.body, scan.body.params()).into_iter().enumerate();
        let varies =
            is_float.map(|(at, is_float)| wrt.contains(&at) || (is_float && at < scan.carries));
        Differentiated { scan, wrt, varies: varies.collect() }
    }

    /// The tangents of the results, given those of the operands at `wrt`. What stands for that of an
    /// integer is never read.
    pub fn tangents(
        &self,
        b: &mut Builder,
        operands: &[Value],
        given: &[Value],
    ) -> Result<Vec<Value>> {
        let Scan { body, carries, .. } = self.scan;
        let mut tangents = Vec::new();
        for (at, &operand) in operands.iter().enumerate() {
            let known = self.wrt.iter().position(|&other| other == at).map(|n| Ok(given[n]));
            tangents.push(
                self.varies[at]
                    .then(|| known.unwrap_or_else(|| b.full_like(0.0, operand)))
                    .transpose()?,
            );
        }
        let (primal, tangent) =
            (self.scan.parts(operands), self.scan.parts(&tangents).map(present));
        let parts = [0, 1, 2].map(|part| [primal[part], &tangent[part]].concat());
        let of = floats(body, body.results());

        let loops = (&self.scan.length, self.scan.is_reversed);
        let results = b.scan(loops, parts.each_ref().map(Vec::as_slice), |b, mut params| {
            let tangents = [0, 1, 2].map(|part| params[part].split_off(primal[part].len()));
            let both = b.inline(
                &jvp(body, &self.varies, &of)?,
                &[params.concat(), tangents.concat()].concat(),
            )?;
            Ok([&both[..*carries], &both[of.len()..]].concat())
        })?;
        let mut slopes = results[*carries..].iter();
        Ok(of
            .iter()
            .map(|&is_float| *is_float.then(|| slopes.next()).flatten().unwrap_or(&operands[0]))
            .collect())
    }

    /// The gradients of the operands at `wrt`. One loop stores the carries that each step starts
    /// from, and another goes back over those, running each step again.
    pub fn gradients(
        &self,
        b: &mut Builder,
        operands: &[Value],
        cotangents: &[Option<Value>],
    ) -> Result<Vec<Value>> {
        let Scan { body, length, carries, is_reversed, .. } = self.scan;
        let [first, xs, shared] = self.scan.parts(operands);
        let history = b.scan((length, *is_reversed), [first, xs, shared], |b, params| {
            let next = b.inline(body, &params.concat())?;
            Ok([&next[..*carries], &params[0]].concat())
        })?;

        // The carries of the way back: those of the carries' cotangents, and the shared values' sums.
        let ([carry_varies, x_varies, shared_varies], mut start) =
            (self.scan.parts(&self.varies), Vec::new());
        for (&like, cotangent) in chosen(first.iter().zip(cotangents), carry_varies) {
            start.push(cotangent.map_or_else(|| b.full_like(0.0, like), Ok)?);
        }
        let (carried, mapped) = (start.len(), chosen(xs, x_varies).count());
        for &like in chosen(shared, shared_varies) {
            start.push(b.full_like(0.0, like)?);
        }
        let seeded = cotangents[*carries..].iter().map(Option::is_some);
        let of: Vec<_> = carry_varies.iter().copied().chain(seeded).collect();
        let joint = vjp(body, &self.varies, &of)?.joint()?;

        let sequences = [&history[*carries..], xs, &present(&cotangents[*carries..])].concat();
        let results = b.scan(
            (length, !is_reversed),
            [&start, &sequences, shared],
            |b, [carry, step, shared]| {
                let ((seeds, sums), (primals, more_seeds)) =
                    (carry.split_at(carried), step.split_at(carries + xs.len()));
                let all = b.inline(&joint, &[primals, &shared, seeds, more_seeds].concat())?;
                let (next, rest) = all[of.len()..].split_at(carried);
                let sums = sums
                    .iter()
                    .zip(&rest[mapped..])
                    .map(|(&sum, &g)| b.binary(BinaryOp::Add, sum, g));
                Ok([next, &sums.collect::<Result<Vec<_>>>()?, &rest[..mapped]].concat())
            },
        )?;

        let in_order =
            [&results[..carried], &results[start.len()..], &results[carried..start.len()]].concat();
        let positions = chosen(0..operands.len(), &self.varies);
        Ok(positions
            .zip(in_order)
            .filter(|(at, _)| self.wrt.contains(at))
            .map(|(_, g)| g)
            .collect())
    }
}

fn floats(graph: &Graph, values: &[Value]) -> Vec<bool> {
    values.iter().map(|&value| graph.ty(value).dtype.is_float()).collect()
}

fn present(values: &[Option<Value>]) -> Vec<Value> {
    values.iter().flatten().copied().collect()
}

fn chosen<T>(items: impl IntoIterator<Item = T>, mask: &[bool]) -> impl Iterator<Item = T> {
    items.into_iter().zip(mask).filter(|(_, on)| **on).map(|(item, _)| item)
}

//! Nested loops and branches whose carries are swapped, repeated, kept and written in place give what
//! the interpreter does. Where each of those lies in the arena differs.

use cranegrad::{Backend, DType, Result, Tensor, cond, jit, scan, while_loop};
use proptest::prelude::*;

use crate::seeded;

const CARRIES: usize = 3;

/// How a body gets each next carry, and which of all its values it also stacks.
#[derive(Clone, Debug)]
struct Body {
    next: [Next; CARRIES],
    stacked: usize,
}

/// The numbers choose among the values so far: the carries, the row, a shared one and the earlier results.
#[derive(Clone, Debug)]
enum Next {
    Same(usize),
    Mixed(usize, usize),
    Written(usize, usize),
    Gathered(usize, usize),
    Scan(Box<Body>, usize),
    Branch(Box<Body>, usize),
    While(Box<Body>, usize),
}

fn bodies(depth: usize) -> BoxedStrategy<Body> {
    let any = || 0_usize..8;
    let mut next = prop_oneof![
        any().prop_map(Next::Same),
        (any(), any()).prop_map(|(a, b)| Next::Mixed(a, b)),
        (any(), any()).prop_map(|(a, b)| Next::Written(a, b)),
        (any(), any()).prop_map(|(a, b)| Next::Gathered(a, b)),
    ]
    .boxed();
    if depth > 0 {
        let nested = (bodies(depth - 1), any(), 0_usize..3).prop_map(|(body, at, kind)| {
            [Next::Scan, Next::Branch, Next::While][kind](body.into(), at)
        });
        next = prop_oneof![3 => next, 1 => nested].boxed();
    }
    (prop::array::uniform(next), any()).prop_map(|(next, stacked)| Body { next, stacked }).boxed()
}

impl Body {
    fn step(
        &self,
        carries: &[Tensor],
        row: &Tensor,
        shared: &Tensor,
    ) -> Result<(Vec<Tensor>, Tensor)> {
        let mut values = [carries, &[row.clone(), shared.clone()]].concat();
        for next in &self.next {
            let pick = |at: usize| &values[at % values.len()];
            let inner =
                |body: &Body, carries: &[Tensor], row: &Tensor| body.step(carries, row, shared);
            let first = |at| Vec::from_iter((at..at + CARRIES).map(|at| pick(at).clone()));
            let value = match *next {
                Next::Same(a) => pick(a).clone(),
                Next::Mixed(a, b) => pick(a).mul(3)?.add(pick(b))?.remainder(1009)?,
                Next::Written(a, b) => {
                    let copy = pick(a).copied()?;
                    copy.narrow(0, 1, 2)?.copy_(pick(b).narrow(0, 0, 2)?.add(1)?)?;
                    copy
                }
                Next::Gathered(a, b) => pick(a).gather(0, &pick(b).remainder(3)?)?,
                Next::Scan(ref body, at) => {
                    let rows = Tensor::stack(&values[..at % 3 + 1], 0)?;
                    let (last, stack) = scan(&first(at), &rows, |own, row| inner(body, own, row))?;
                    last[at % CARRIES].add(stack.sum(&[0], false)?)?.remainder(1009)?
                }
                Next::Branch(ref body, at) => {
                    let is_even = pick(at).sum_all()?.remainder(2)?.eq(0)?;
                    let taken = || Ok(inner(body, &first(at), row)?.0);
                    cond(&is_even, taken, || Ok(first(at + 1)))?.swap_remove(at % CARRIES)
                }
                Next::While(ref body, at) => {
                    let start = (pick(at).sum_all()?.remainder(4)?, first(at));
                    let step = |(left, own): &(Tensor, Vec<_>)| {
                        Ok((left.sub(1)?, inner(body, own, row)?.0))
                    };
                    while_loop(&start, None, |(left, _)| left.gt(0), step)?
                        .1
                        .swap_remove(at % CARRIES)
                }
            };
            values.push(value);
        }
        let stacked = values[self.stacked % values.len()].clone();
        Ok((values.split_off(CARRIES + 2), stacked))
    }
}

fn results(body: &Body, [length, width]: [usize; 2], backend: Backend) -> Result<Vec<Vec<i64>>> {
    let numbers = |count: usize, factor: i64| {
        Tensor::arange(count)?.mul(factor)?.remainder(101)?.to(DType::I64)
    };
    let first: Vec<_> =
        [7, 11, 13].into_iter().map(|own| numbers(width, own)).collect::<Result<_>>()?;
    let (rows, shared) =
        (numbers(length * width, 17)?.reshape([length, width])?, numbers(width, 19)?);
    let whole = jit(|(first, rows, shared): (&Vec<Tensor>, &Tensor, &Tensor)| {
        scan(first, rows, |carries, row| body.step(carries, row, shared))
    });
    let (last, stack) = whole.backend(backend).call((&first, &rows, &shared))?;
    last.iter().chain(&first).chain([&stack, &rows, &shared]).map(Tensor::to_vec).collect()
}

proptest! {
    #![proptest_config(seeded(100))]

    /// Rows of 8 are whole cache lines, which a body stores straight into.
    #[test]
    fn loops_give_the_interpreters_results(
        body in bodies(2),
        length in 0_usize..5,
        width in prop::sample::select(&[3, 8][..]),
    ) {
        let want = results(&body, [length, width], Backend::Interpreter)?;
        for backend in [Backend::Compiled, Backend::Checked] {
            prop_assert_eq!(&results(&body, [length, width], backend)?, &want);
        }
    }
}

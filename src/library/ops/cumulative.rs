//! Running products, peaks and log-sums along a dim.
//!
//! Neighbours are combined in pairs, level by level, so the work is linear. Nothing is divided or
//! subtracted, so derivatives of every order are right at zeros and infinities too.

use cranegrad_ir::{DType, Size as Extent};

use super::dims::doublings;
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::op;

/// Combines an earlier and a later element, each of `N` parts. It must be associative.
type Combine<const N: usize> = fn(&[Tensor; N], &[Tensor; N]) -> Result<[Tensor; N]>;

impl Tensor {
    /// The running products along `dim`. Integers and bools multiply as `i64`. A dynamic size compiles as
    /// for [`prod`](Tensor::prod).
    #[track_caller]
    pub fn cumprod(&self, dim: i64) -> Result<Tensor> {
        op("cumprod", [self], || {
            let factors = self.summable()?;
            let [products] = running([factors.widened()?], dim, |[a], [b]| Ok([a.mul(b)?]))?;
            products.to(factors.dtype())
        })
    }

    /// The running [`logsumexp`](Tensor::logsumexp) along `dim`.
    #[track_caller]
    pub fn logcumsumexp(&self, dim: i64) -> Result<Tensor> {
        op("logcumsumexp", [self], || {
            self.in_wide_float(|x| {
                running([x.clone()], dim, |[a], [b]| Ok([a.logaddexp(b)?])).map(|[sums]| sums)
            })
        })
    }

    /// The largest element so far along `dim`, or NaN once any is, and its `i64` position. That is the last
    /// of a tie, and gets the gradient.
    #[track_caller]
    pub fn cummax(&self, dim: i64) -> Result<(Tensor, Tensor)> {
        op("cummax", [self], || {
            let [axis] = self.axes(&[dim])?[..] else {
                return Ok((self.clone(), Tensor::from(0).to(DType::I64)?));
            };
            let start = [self.detach()?, self.coordinates(axis)?.broadcast_to(self.extents())?];
            let [_, positions] = running(start, dim, |[a, at_a], [b, at_b]| {
                let is_later = b.ge(a)?.logical_or(b.isnan()?)?;
                Ok([is_later.choose(b, a)?, is_later.choose(at_b, at_a)?])
            })?;
            Ok((self.gather(dim, &positions)?, positions))
        })
    }
}

fn running<const N: usize>(
    parts: [Tensor; N],
    dim: i64,
    combine: Combine<N>,
) -> Result<[Tensor; N]> {
    let [axis] = parts[0].axes(&[dim])?[..] else { return Ok(parts) };
    let (len, padded) = (parts[0].extents()[axis].clone(), parts[0].padded_len(axis));
    let levels = Levels { axis, len: &padded, count: doublings(&padded), combine };
    let all = levels.running(0, each(&parts, |_, x| x.extended(axis, &padded, 1))?)?;
    each(&all, |_, x| x.span(axis, 0, &len))
}

struct Levels<'a, const N: usize> {
    axis: usize,
    /// The size at level 0. It is at least 1.
    len: &'a Extent,
    count: u32,
    combine: Combine<N>,
}

impl<const N: usize> Levels<'_, N> {
    /// The running results of `parts`, each element of which stands for `2^level` of the first ones.
    fn running(&self, level: u32, parts: [Tensor; N]) -> Result<[Tensor; N]> {
        if level == self.count {
            return Ok(parts);
        }
        let (axis, pairs) = (self.axis, self.len.ceil_div(2_i64 << level));
        let paired = each(&parts, |_, x| x.in_pairs(axis, &pairs))?;
        let [evens, odds] =
            [0, 1].map(|side| each(&paired, |_, x| x.select(axis as i64 + 1, side)));
        let evens = evens?;
        let odds = self.running(level + 1, (self.combine)(&evens, &odds?)?)?;
        let rest = (&pairs - 1).at_least(0);
        let later = (self.combine)(
            &each(&odds, |_, x| x.span(axis, 0, &rest))?,
            &each(&evens, |_, x| x.span(axis, 1, &rest))?,
        )?;
        each(&parts, |part, like| {
            let dim = axis as i64;
            let evens = Tensor::cat([&evens[part].span(axis, 0, 1)?, &later[part]], dim)?;
            Tensor::stack([&evens, &odds[part]], dim + 1)?.flatten(dim, dim + 1)?.span(
                axis,
                0,
                &like.extents()[axis],
            )
        })
    }
}

fn each<const N: usize>(
    parts: &[Tensor; N],
    function: impl Fn(usize, &Tensor) -> Result<Tensor>,
) -> Result<[Tensor; N]> {
    let mut results = parts.clone();
    for (number, part) in results.iter_mut().enumerate() {
        *part = function(number, part)?;
    }
    Ok(results)
}

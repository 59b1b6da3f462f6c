//! Choosing the elements to show, and reading only those.

use cranegrad_ir::{Op, Scalar};

use crate::error::{Result, ensure};
use crate::runtime::memory::{Array, static_dims};
use crate::tensor::Tensor;
use crate::tensor::deferred::{self, LazyValue};

/// A tensor with more elements than this is summarised.
const THRESHOLD: usize = 1000;
/// How many positions a summary shows at each end of a dim.
pub(super) const EDGE: usize = 3;
/// Short dims are never cut, so a summary of many of them can still be too long to print.
const MOST_SHOWN: usize = 1 << 20;

/// What is shown of one dim.
#[derive(Clone, Copy)]
pub(super) struct Shown {
    pub len: usize,
    /// Whether positions are left out between its two edges.
    pub is_cut: bool,
}

/// The elements that are shown, in row-major order.
pub(super) struct Excerpt {
    pub dims: Vec<Shown>,
    pub elements: Vec<Scalar>,
}

impl Excerpt {
    pub fn of(tensor: &Tensor) -> Result<Excerpt> {
        let whole = tensor.variable()?.lazy;
        let sizes = static_dims(whole.ty())?;
        let is_summary = sizes.iter().product::<usize>() > THRESHOLD;
        let shown = |&size: &usize| {
            let is_cut = is_summary && size > 2 * EDGE;
            Shown { len: if is_cut { 2 * EDGE } else { size }, is_cut }
        };
        let dims: Vec<_> = sizes.iter().map(shown).collect();
        let count = dims.iter().map(|dim| dim.len).product();
        ensure!(count <= MOST_SHOWN, Shape, "even a summary would have {count} elements");

        let mut corners = vec![whole];
        for dim in (0..dims.len()).filter(|&dim| dims[dim].is_cut) {
            let both = |x| [edge(x, dim, 0), edge(x, dim, sizes[dim] - EDGE)];
            corners = corners.iter().flat_map(both).collect::<Result<_>>()?;
        }
        let read = |array: &Array| array.collect(|bits| Scalar::from_bits(bits, array.dtype()));
        let corners = deferred::arrays(&corners)?.iter().map(read).collect::<Result<Vec<_>>>()?;
        let elements = (0..count).map(|n| locate(n, &dims)).map(|(corner, at)| corners[corner][at]);
        Ok(Excerpt { elements: elements.collect(), dims })
    }
}

fn edge(lazy: &LazyValue, dim: usize, start: usize) -> Result<LazyValue> {
    let slice = Op::Slice { dim, start: (start as i64).into(), len: (EDGE as i64).into(), step: 1 };
    deferred::defer(&None, &slice, std::slice::from_ref(lazy))
}

/// The corner that holds element `n` of the excerpt, and where in that corner it is.
fn locate(mut n: usize, dims: &[Shown]) -> (usize, usize) {
    let (mut corner, mut corners, mut at, mut stride) = (0, 1, 0, 1);
    for dim in dims.iter().rev() {
        let (position, len) = (n % dim.len, if dim.is_cut { EDGE } else { dim.len });
        n /= dim.len;
        corner += position / len * corners;
        corners *= dim.len / len;
        at += position % len * stride;
        stride *= len;
    }
    (corner, at)
}

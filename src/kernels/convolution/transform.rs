//! The transforms of Winograd's F(2 × 2, 3 × 3), with a channel or a filter in each lane.

#![allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]

use crate::simd::{Float, Simd, vectorised};

/// A linear map from `N` vectors to `M`, which is applied down a square and then across it.
pub(super) trait Transform<const N: usize, const M: usize> {
    unsafe fn apply<S: Simd>(x: [S; N]) -> [S; M];
}

macro_rules! transform {
    ($(#[$doc:meta])* $name:ident: $n:literal to $m:literal, |$x:pat_param| $body:expr) => {
        $(#[$doc])*
        pub(super) struct $name;

        impl Transform<$n, $m> for $name {
            #[inline(always)]
            unsafe fn apply<S: Simd>($x: [S; $n]) -> [S; $m] {
                // SAFETY: the caller has the instructions.
                unsafe { $body }
            }
        }
    };
}

transform!(
    /// From pixels to points.
    OfInput: 4 to 4, |[a, b, c, d]| [a.sub(c), b.add(c), c.sub(b), b.sub(d)]
);
transform!(
    /// From taps to points.
    OfWeight: 3 to 4, |[a, b, c]| {
        let (ends, half) = (a.add(c), S::constant(0.5));
        [a, ends.add(b).mul(half), ends.sub(b).mul(half), c]
    }
);
transform!(
    /// From points to pixels.
    ToOutput: 4 to 2, |[a, b, c, d]| [a.add(b).add(c), b.sub(c).sub(d)]
);
transform!(
    /// The transpose of [`ToOutput`].
    OfCotangent: 2 to 4, |[a, b]| [a, a.add(b), a.sub(b), S::zero().sub(b)]
);
transform!(
    /// The transpose of [`OfWeight`].
    ToWeight: 4 to 3, |[a, b, c, d]| {
        let half = S::constant(0.5);
        let mean = b.add(c).mul(half);
        [a.add(mean), b.sub(c).mul(half), mean.add(d)]
    }
);

/// Squares of lines. Each line is whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Squares<'a, T> {
    pub start: *mut T,
    /// The offset of each square.
    pub offsets: &'a [isize],
    /// The elements from one row of a square to the next, and from one column to the next.
    pub steps: [isize; 2],
}

/// Transforms the first `len` elements of the lines of each square. Says whether all results are finite,
/// if it `CHECKS`.
///
/// # Safety
/// The instructions must exist, and so must the lines.
pub(super) unsafe fn transform<
    S: Simd,
    F: Transform<N, M>,
    const N: usize,
    const M: usize,
    const CHECKS: bool,
>(
    from: Squares<S::Float>,
    to: Squares<S::Float>,
    len: usize,
) -> bool {
    // SAFETY: the caller vouches for all of it.
    unsafe {
        vectorised!(S, {
            let mut probe = S::zero();
            for (&source, &target) in from.offsets.iter().zip(to.offsets) {
                for at in (0..len as isize).step_by(S::LANES) {
                    let (source, target) =
                        (from.start.offset(source + at), to.start.offset(target + at));
                    let mut half = [[S::zero(); N]; M];
                    for column in 0..N {
                        let mut line = [S::zero(); N];
                        for row in 0..N {
                            line[row] = S::load(source.offset(
                                row as isize * from.steps[0] + column as isize * from.steps[1],
                            ));
                        }
                        let line = F::apply(line);
                        for row in 0..M {
                            half[row][column] = line[row];
                        }
                    }
                    let mut total = S::zero();
                    for row in 0..M {
                        let line = F::apply(half[row]);
                        for column in 0..M {
                            line[column].store(target.offset(
                                row as isize * to.steps[0] + column as isize * to.steps[1],
                            ));
                            total = line[column].mul_add(S::zero(), total);
                        }
                    }
                    probe = if CHECKS { probe.add(total) } else { probe };
                }
            }
            probe.sum().is_finite()
        })
    }
}

//! Applies a maths function to a tile, in loops shaped for LLVM's vectoriser.
//!
//! The vector loops are inlined into an entry point, and so take on its instruction set.

use std::mem::MaybeUninit;
use std::slice;

use super::lane::Concrete;
use super::pair::Pair;
use crate::lower::math::{self, Real};

/// The `f32` lanes of the widest vector.
const LANES: usize = 16;

/// The elements computed in step: four vectors, enough to hide the latency of a multiply-add.
const INTERLEAVED: usize = 4 * LANES;

/// A function that vectorises. It is a type because a closure cannot be forced inline.
pub(super) trait VectorFunction {
    const IS_BINARY: bool = false;

    /// For a function with a limited range, what to call for the arguments `beyond_trig_range`.
    const FOR_LARGE_ANGLES: Option<fn(f64) -> f64> = None;

    fn at<R: Real>(x: R, y: R) -> R;
}

macro_rules! unary {
    ($name:ident, $definition:path $(, $for_large_angles:path)?) => {
        pub(super) struct $name;

        impl VectorFunction for $name {
            $(const FOR_LARGE_ANGLES: Option<fn(f64) -> f64> = Some($for_large_angles);)?

            #[inline(always)]
            fn at<R: Real>(x: R, _: R) -> R {
                $definition(x)
            }
        }
    };
}

unary!(Exp, math::exp);
unary!(Expm1, math::expm1);
unary!(Log, math::log);
unary!(Log1p, math::log1p);
unary!(Sin, math::sin, libm::sin);
unary!(Cos, math::cos, libm::cos);
unary!(Tanh, math::tanh);
unary!(Sigmoid, math::sigmoid);
unary!(Erf, math::erf);

pub(super) struct Pow;

impl VectorFunction for Pow {
    const IS_BINARY: bool = true;

    #[inline(always)]
    fn at<R: Real>(x: R, y: R) -> R {
        math::pow_single(x, y)
    }
}

/// The arguments of a routine, as slices of one length.
pub(super) struct Tile<'a, T> {
    out: &'a mut [MaybeUninit<T>],
    first: &'a [T],
    second: &'a [T],
}

impl<T: Copy> Tile<'_, T> {
    /// # Safety
    ///
    /// Unless `len` is zero, each pointer must be aligned and valid for `len` elements while the
    /// tile lives, the inputs must be initialised, and `out` must overlap neither.
    #[inline(always)]
    pub(super) unsafe fn new(
        out: *mut u8,
        first: *const u8,
        second: *const u8,
        len: usize,
    ) -> Self {
        if len == 0 {
            return Self { out: &mut [], first: &[], second: &[] };
        }
        // SAFETY: the caller promises what these slices need.
        unsafe {
            Self {
                out: slice::from_raw_parts_mut(out.cast(), len),
                first: slice::from_raw_parts(first.cast(), len),
                second: slice::from_raw_parts(second.cast(), len),
            }
        }
    }

    /// Applies a function that does not vectorise.
    pub(super) fn map_each(self, function: impl Fn(T, T) -> T) {
        for ((out, &x), &y) in self.out.iter_mut().zip(self.first).zip(self.second) {
            out.write(function(x, y));
        }
    }
}

impl<R: Concrete> Tile<'_, R> {
    #[inline(always)]
    pub(super) fn map<F: VectorFunction>(mut self) {
        match self.out.len() {
            0..4 => self.map_blocks::<F, 1>(0),
            4..LANES => self.map_blocks::<F, 4>(0),
            len => {
                let whole = len - len % INTERLEAVED;
                for start in (0..whole).step_by(INTERLEAVED) {
                    let (out, first, second) = self.block(start, INTERLEAVED);
                    map_interleaved::<R, F>(out, first, second);
                }
                self.map_blocks::<F, LANES>(whole);
            }
        }
        if let Some(function) = F::FOR_LARGE_ANGLES {
            // A fold vectorises; `any`, which can stop early, does not.
            if self.first.iter().fold(false, |found, &x| found | math::beyond_trig_range(x)) {
                redo_large_angles(self.out, self.first, function);
            }
        }
    }

    /// Covers the tile from `start` on with blocks of `N`. The last block steps back to end where
    /// the tile does, since computing some elements twice is cheaper than a scalar tail.
    #[inline(always)]
    fn map_blocks<F: VectorFunction, const N: usize>(&mut self, mut start: usize) {
        let len = self.out.len();
        while start < len {
            let (out, first, second) = self.block(start.min(len - N), N);
            map_block::<R, F, N>(out, first, second);
            start += N;
        }
    }

    #[inline(always)]
    fn block(&mut self, start: usize, len: usize) -> (&mut [MaybeUninit<R>], &[R], &[R]) {
        (&mut self.out[start..][..len], &self.first[start..][..len], &self.second[start..][..len])
    }
}

// These loops take their slices as parameters, which is how LLVM learns that they do not overlap.

#[inline(always)]
fn map_block<R: Real, F: VectorFunction, const N: usize>(
    out: &mut [MaybeUninit<R>],
    first: &[R],
    second: &[R],
) {
    for i in 0..N {
        out[i].write(F::at(first[i], second[i]));
    }
}

#[inline(always)]
fn map_interleaved<R: Real, F: VectorFunction>(
    out: &mut [MaybeUninit<R>],
    first: &[R],
    second: &[R],
) {
    for i in 0..LANES {
        let (j, k, l) = (i + LANES, i + 2 * LANES, i + 3 * LANES);
        let gather = |x: &[R]| Pair(Pair(x[i], x[j]), Pair(x[k], x[l]));
        let Pair(low, high) = F::at(gather(first), gather(second));
        out[i].write(low.0);
        out[j].write(low.1);
        out[k].write(high.0);
        out[l].write(high.1);
    }
}

#[cold]
fn redo_large_angles<R: Concrete>(
    out: &mut [MaybeUninit<R>],
    angles: &[R],
    function: fn(f64) -> f64,
) {
    for (out, &x) in out.iter_mut().zip(angles) {
        if math::beyond_trig_range(x) {
            out.write(R::constant(function(x.to_f64())));
        }
    }
}

//! Checks every routine, for each instruction set that this processor has, against a reference.

use std::f64::consts::FRAC_PI_2;
use std::ptr;

use super::*;
use Function::*;
use maths::{Element, FUNCTIONS, identical, samples};

#[path = "../../../../tests/support/maths.rs"]
mod maths;

/// The routine for each instruction set that is available, with a label for failures.
fn routines<T: Element>(function: Function) -> Vec<(String, Routine)> {
    let precision = if size_of::<T>() == 4 { Precision::Single } else { Precision::Double };
    let candidates = [
        ("baseline", true, Baseline::routine(function, precision)),
        #[cfg(target_arch = "x86_64")]
        (
            "AVX2",
            InstructionSet::detected() >= InstructionSet::Avx2,
            Avx2::routine(function, precision),
        ),
        #[cfg(target_arch = "x86_64")]
        (
            "AVX-512",
            InstructionSet::detected() >= InstructionSet::Avx512,
            Avx512::routine(function, precision),
        ),
    ];
    let available = candidates.into_iter().filter(|&(_, available, _)| available);
    available
        .map(|(set, _, routine)| (format!("{set} {precision:?} {function:?}"), routine))
        .collect()
}

/// Runs a routine, and checks that it writes nothing on either side of its output.
fn run<T: Element>(routine: Routine, xs: &[T], ys: &[T]) -> Vec<f64> {
    const GUARD: f64 = -12345.0;
    const MARGIN: usize = 17;
    assert_eq!(xs.len(), ys.len());
    let mut out = vec![T::nearest(GUARD); xs.len() + 2 * MARGIN];
    let start = out[MARGIN..].as_mut_ptr();
    // SAFETY: the routine came from `routines::<T>`, and each buffer has `xs.len()` elements.
    unsafe { routine(start.cast(), xs.as_ptr().cast(), ys.as_ptr().cast(), xs.len()) };
    let mut guards: Vec<f64> = out.into_iter().map(T::into).collect();
    let results = guards.drain(MARGIN..MARGIN + xs.len()).collect();
    assert_eq!(guards, [GUARD; 2 * MARGIN]);
    results
}

fn run_all<T: Element>(function: Function, xs: &[T], ys: &[T]) -> Vec<(String, Vec<f64>)> {
    let routines = routines::<T>(function).into_iter();
    routines.map(|(label, routine)| (label, run(routine, xs, ys))).collect()
}

fn random_arguments_are_within_bounds<T: Element>() {
    maths::check_random_arguments::<T>(run_all);
}

fn special_values_are_within_bounds<T: Element>() {
    maths::check_special_values::<T>(run_all);
}

fn landmarks_are_exact<T: Element>() {
    const INF: f64 = f64::INFINITY;
    let landmarks: [(Function, &[(f64, f64)]); 10] = [
        (Exp, &[(0.0, 1.0), (-0.0, 1.0), (-800.0, 0.0), (-T::MAX, 0.0), (-INF, 0.0)]),
        (Expm1, &[(0.0, 0.0), (-0.0, -0.0), (-40.0, -1.0), (-INF, -1.0)]),
        (Log, &[(1.0, 0.0), (0.0, -INF), (-0.0, -INF)]),
        (Log1p, &[(0.0, 0.0), (-0.0, -0.0), (-1.0, -INF)]),
        (Sin, &[(0.0, 0.0), (-0.0, -0.0), (FRAC_PI_2, 1.0)]),
        (Cos, &[(0.0, 1.0), (-0.0, 1.0), (2.0 * FRAC_PI_2, -1.0)]),
        (Tanh, &[(0.0, 0.0), (-0.0, -0.0), (20.0, 1.0), (-20.0, -1.0), (INF, 1.0), (-INF, -1.0)]),
        (Sigmoid, &[(0.0, 0.5), (40.0, 1.0), (-800.0, 0.0), (INF, 1.0), (-INF, 0.0)]),
        (Erf, &[(0.0, 0.0), (-0.0, -0.0), (6.0, 1.0), (INF, 1.0), (-INF, -1.0)]),
        (Pow, &[(0.0, 1.0), (1.0, 1.0), (-1.0, -1.0), (-2.0, 0.25), (3.0, 27.0), (-INF, 0.0)]),
    ];
    for (function, cases) in landmarks {
        for (label, routine) in routines::<T>(function) {
            for &(x, expected) in cases {
                let actual = run(routine, &[T::nearest(x)], &[T::nearest(x)])[0];
                assert!(identical(actual, expected), "{label}({x:?}) = {actual:?}");
            }
        }
    }
}

fn bounded_functions_stay_within_one<T: Element>() {
    let step = T::EPSILON.sqrt() / 4096.0;
    let around_peaks =
        (-10_000..10_000).map(|i| T::nearest(f64::from(i % 8) * FRAC_PI_2 + f64::from(i) * step));
    let xs: Vec<T> = around_peaks.chain(samples(3, 20_000)).collect();
    for (label, routine) in [Sin, Cos, Tanh, Sigmoid, Erf].into_iter().flat_map(routines::<T>) {
        let outside = run(routine, &xs, &xs).into_iter().position(|result| result.abs() > 1.0);
        assert!(outside.is_none(), "{label}({:?})", outside.map(|i| xs[i]));
    }
}

fn results_ignore_length_and_position<T: Element>() {
    let (xs, ys) = (samples::<T>(4, 512), samples::<T>(5, 512));
    for (label, routine) in FUNCTIONS.into_iter().flat_map(routines::<T>) {
        let alone: Vec<f64> =
            (0..xs.len()).map(|i| run(routine, &xs[i..=i], &ys[i..=i])[0]).collect();
        for len in (0..=130).chain([200, 255, 256]) {
            let tile = len..2 * len;
            let together = run(routine, &xs[tile.clone()], &ys[tile.clone()]);
            let same = together.iter().zip(&alone[tile]).all(|(&a, &b)| identical(a, b));
            assert!(same, "{label} on {len} elements");
        }
    }
}

macro_rules! test_both_precisions {
    ($($check:ident),*) => {$(
        mod $check {
            #[test]
            fn single() {
                super::$check::<f32>();
            }

            #[test]
            fn double() {
                super::$check::<f64>();
            }
        }
    )*};
}

test_both_precisions!(
    random_arguments_are_within_bounds,
    special_values_are_within_bounds,
    landmarks_are_exact,
    bounded_functions_stay_within_one,
    results_ignore_length_and_position
);

#[test]
fn unused_pointers_may_be_null() {
    let exp = routine(Exp, Precision::Single);
    let (zeros, mut out) = ([0.0f32; 20], [0.0f32; 20]);
    // SAFETY: the first call touches no element, and the second has its 20 in each buffer.
    unsafe {
        exp(ptr::null_mut(), ptr::null(), ptr::null(), 0);
        exp(out.as_mut_ptr().cast(), zeros.as_ptr().cast(), ptr::null(), 20);
    }
    assert_eq!(out, [1.0; 20]);
}

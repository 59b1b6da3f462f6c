//! Checks every routine, for each instruction set that this processor has, against a reference.

use std::f64::consts::{FRAC_PI_2, LN_2};
use std::fmt::Debug;
use std::ptr;

use super::*;
use Function::*;
use precise::Precise;

#[path = "../../../tests/support/precise.rs"]
mod precise;

const FUNCTIONS: [Function; 11] = [Exp, Expm1, Log, Log1p, Sin, Cos, Tanh, Sigmoid, Erf, Pow, Rem];

/// The error bounds of `docs/accuracy.md`, in ulp.
fn bound(function: Function) -> f64 {
    match function {
        Rem => 0.0,
        Pow => 1.0,
        Exp | Log | Log1p => 1.5,
        Expm1 | Sin | Cos | Erf => 2.5,
        Tanh | Sigmoid => 3.0,
    }
}

/// Precise enough to judge an `f32` result, and right wherever the result is special.
fn reference(function: Function, x: f64, y: f64) -> f64 {
    match function {
        Exp => libm::exp(x),
        Expm1 => libm::expm1(x),
        Log => libm::log(x),
        Log1p => libm::log1p(x),
        Sin => libm::sin(x),
        Cos => libm::cos(x),
        Tanh => libm::tanh(x),
        Sigmoid if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
        Sigmoid => 1.0 / (1.0 + libm::exp(-x)),
        Erf => libm::erf(x),
        // The platform's: libm's `pow` is not accurate enough.
        Pow => x.powf(y),
        Rem => libm::fmod(x, y),
    }
}

/// The result to about 80 bits or more, where `reference` has to round it.
fn precise_reference(function: Function, x: f64, y: f64) -> Option<Precise> {
    let rough = reference(function, x, y);
    let is_ordinary = |value: f64| value.is_finite() && value != 0.0;
    if !is_ordinary(x) || !is_ordinary(rough) || (function == Pow && !is_ordinary(y)) {
        return None;
    }
    let of = Precise::from;
    // Below this, two terms of a series are better than a difference that cancels.
    let is_tiny = |x: f64| x.abs() < 1e-12;
    let expm1 = |x: f64| if is_tiny(x) { of(x) * x / 2.0 + x } else { of(x).exp() - 1.0 };
    // The clamps are where the function is at its limit, to all those bits.
    Some(match function {
        Exp => of(x).exp(),
        Expm1 => expm1(x.max(-100.0)),
        Log => of(x).ln(),
        Log1p if is_tiny(x) => of(x) * x / -2.0 + x,
        Log1p => (of(x) + 1.0).ln(),
        Sin => of(x).sin(),
        Cos => of(x).cos(),
        Tanh => {
            let t = expm1(2.0 * x.clamp(-50.0, 50.0));
            t.clone() / (t + 2.0)
        }
        Sigmoid => of(1.0) / (of(-x.min(100.0)).exp() + 1.0),
        Erf if x.abs() > 8.0 => of(x.signum()),
        Erf => {
            // `e^x² erf x` has a series whose terms are all of one sign.
            let (square, terms) = (of(x) * x, 25 + (25.0 * x.abs()) as u32);
            let nest = |sum: Precise, n| sum * square.clone() / (f64::from(n) + 0.5) + 1.0;
            (1..terms).rev().fold(of(1.0), nest) * x * 2.0 / square.exp() / Precise::root_of_pi()
        }
        Pow => (of(x.abs()).ln() * y).exp() * rough.signum(),
        Rem => return None,
    })
}

trait Element: Copy + Debug + Into<f64> {
    const PRECISION: Precision;
    const EPSILON: f64;
    const MIN_POSITIVE: f64;
    const MAX: f64;

    fn nearest(value: f64) -> Self;
    fn from_low_bits(bits: u64) -> Self;
}

macro_rules! impl_element {
    ($float:ty, $precision:expr) => {
        impl Element for $float {
            const PRECISION: Precision = $precision;
            const EPSILON: f64 = <$float>::EPSILON as f64;
            const MIN_POSITIVE: f64 = <$float>::MIN_POSITIVE as f64;
            const MAX: f64 = <$float>::MAX as f64;

            fn nearest(value: f64) -> Self {
                value as _
            }

            fn from_low_bits(bits: u64) -> Self {
                Self::from_bits(bits as _)
            }
        }
    };
}

impl_element!(f32, Precision::Single);
impl_element!(f64, Precision::Double);

/// The routine for each instruction set that is available, with a label for failures.
fn routines<T: Element>(function: Function) -> Vec<(String, Routine)> {
    let precision = T::PRECISION;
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

fn identical(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

/// The error in ulp of `T`. Signs, NaN and infinities must match.
fn ulp_error<T: Element>(actual: f64, expected: f64) -> f64 {
    let rounded: f64 = T::nearest(expected).into();
    if !rounded.is_finite() || actual.is_sign_negative() != expected.is_sign_negative() {
        return if identical(actual, rounded) { 0.0 } else { f64::INFINITY };
    }
    let binade = libm::scalbn(1.0, libm::ilogb(expected.abs().max(T::MIN_POSITIVE)));
    (actual - expected).abs() / (binade * T::EPSILON)
}

/// The precise reference is slow, so it judges this many arguments as they come, and as many again
/// of those whose results are furthest from the rough reference.
const PRECISE_COUNT: usize = 2000;

fn check_accuracy<T: Element>(function: Function, xs: &[T], ys: &[T]) {
    let results: Vec<_> = routines::<T>(function)
        .into_iter()
        .map(|(label, routine)| (label, run(routine, xs, ys)))
        .collect();
    let rough: Vec<f64> =
        xs.iter().zip(ys).map(|(&x, &y)| reference(function, x.into(), y.into())).collect();
    let distance = |i: usize| {
        let errors = results.iter().map(|(_, actual)| ulp_error::<T>(actual[i], rough[i]));
        errors.map(|error| if error.is_nan() { f64::INFINITY } else { error }).fold(0.0, f64::max)
    };
    let is_double = T::PRECISION == Precision::Double;
    let mut chosen: Vec<_> = (0..xs.len()).map(|i| (i, distance(i))).collect();
    if is_double && chosen.len() > 2 * PRECISE_COUNT {
        chosen[PRECISE_COUNT..].sort_by(|a, b| b.1.total_cmp(&a.1));
        chosen.truncate(2 * PRECISE_COUNT);
    }

    let mut worst = 0.0_f64;
    for (i, distance) in chosen {
        let (x, y, rough) = (xs[i], ys[i], rough[i]);
        // An infinite distance is a wrong sign or special value, which needs no closer look.
        let precise = (is_double && distance.is_finite())
            .then(|| precise_reference(function, x.into(), y.into()))
            .flatten();
        for (label, actual) in &results {
            let actual = actual[i];
            let error = match &precise {
                Some(precise) => precise.ulps_to(actual),
                None => ulp_error::<T>(actual, rough),
            };
            assert!(
                error <= bound(function),
                "{label}({x:?}, {y:?}) = {actual:?}, which is {error} ulp from about {rough:?}"
            );
            worst = worst.max(error);
        }
    }
    println!("{:?} {function:?}: {worst:.2} ulp", T::PRECISION);
}

/// Seeded arguments, from a mixture that reaches every path.
fn samples<T: Element>(seed: u64, count: usize) -> Vec<T> {
    let mut state = seed;
    let mut next = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state ^ (state >> 32)
    };
    let mut sample = move || {
        let unit = next() as i64 as f64 / i64::MAX as f64;
        let magnitude = libm::scalbn(unit, (next() % 64) as i32 - 30);
        T::nearest(match next() % 8 {
            0 => return T::from_low_bits(next()),
            1 => unit * 1.5,
            2 => unit * 8.0,
            3 => unit * T::MAX.ln() * 1.2,
            4 => magnitude,
            5 => 1.0 + magnitude,
            // Range reduction cancels most beside these multiples.
            6 => magnitude.round() * FRAC_PI_2,
            _ => (unit * 64.0).round() * LN_2 / 2.0,
        })
    };
    (0..count).map(|_| sample()).collect()
}

fn special_values<T: Element>() -> Vec<T> {
    let tiniest = T::MIN_POSITIVE * T::EPSILON;
    let ordinary = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 1e9, 1.0 - T::EPSILON / 2.0, 1.0 + T::EPSILON];
    let extreme = [tiniest, 3.0 * tiniest, T::MIN_POSITIVE, T::MAX, f64::INFINITY, f64::NAN];
    let last_odd = [1.0 / T::EPSILON + 1.0, 2.0 / T::EPSILON - 1.0, 2.0 / T::EPSILON];
    let exp_limits = [T::MAX.ln(), T::MIN_POSITIVE.ln(), tiniest.ln(), tiniest.ln() - LN_2];
    let beside_limits = exp_limits.map(|x| [x * (1.0 - T::EPSILON), x * (1.0 + T::EPSILON)]);
    let all = [&ordinary[..], &extreme, &last_odd, beside_limits.as_flattened()].concat();
    all.into_iter().flat_map(|x| [x, -x]).map(T::nearest).collect()
}

fn random_arguments_are_within_bounds<T: Element>() {
    let (xs, ys) = (samples::<T>(1, 100_000), samples::<T>(2, 100_000));
    for function in FUNCTIONS {
        check_accuracy(function, &xs, &ys);
    }
}

fn special_values_are_within_bounds<T: Element>() {
    let values = special_values::<T>();
    let (xs, ys): (Vec<T>, Vec<T>) =
        values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y))).unzip();
    for function in FUNCTIONS {
        match function {
            Pow | Rem => check_accuracy(function, &xs, &ys),
            _ => check_accuracy(function, &values, &values),
        }
    }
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

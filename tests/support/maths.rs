//! The error bounds of the maths functions, and their check. The module above names the functions.

use std::f64::consts::{FRAC_PI_2, LN_2};
use std::fmt::Debug;

use super::Function::{self, *};
use precise::Precise;

#[path = "precise.rs"]
mod precise;

pub const FUNCTIONS: [Function; 12] =
    [Exp, Expm1, Log, Log1p, Log2, Sin, Cos, Tanh, Sigmoid, Erf, Pow, Rem];

/// The error bounds of `docs/accuracy.md`, in ulp.
fn bound(function: Function, is_double: bool) -> f64 {
    match function {
        Rem => 0.0,
        Log2 if is_double => 3.0,
        Pow | Log2 => 1.0,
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
        Log2 => libm::log2(x),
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
        Log2 => of(x).ln() / of(2.0).ln(),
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

pub trait Element: Copy + Debug + Into<f64> {
    const EPSILON: f64;
    const MIN_POSITIVE: f64;
    const MAX: f64;

    fn nearest(value: f64) -> Self;
    fn from_low_bits(bits: u64) -> Self;
}

macro_rules! impl_element {
    ($float:ty) => {
        impl Element for $float {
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

impl_element!(f32);
impl_element!(f64);

pub fn identical(a: f64, b: f64) -> bool {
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

/// Gives, for each implementation of a function, a label and its results for these arguments.
pub type Subjects<T> = fn(Function, &[T], &[T]) -> Vec<(String, Vec<f64>)>;

fn check_accuracy<T: Element>(subjects: Subjects<T>, function: Function, xs: &[T], ys: &[T]) {
    let results = subjects(function, xs, ys);
    let rough: Vec<f64> =
        xs.iter().zip(ys).map(|(&x, &y)| reference(function, x.into(), y.into())).collect();
    let distance = |i: usize| {
        let errors = results.iter().map(|(_, actual)| ulp_error::<T>(actual[i], rough[i]));
        errors.map(|error| if error.is_nan() { f64::INFINITY } else { error }).fold(0.0, f64::max)
    };
    let is_double = size_of::<T>() == 8;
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
                error <= bound(function, is_double),
                "{label}({x:?}, {y:?}) = {actual:?}, which is {error} ulp from about {rough:?}"
            );
            worst = worst.max(error);
        }
    }
    println!("{} {function:?}: {worst:.2} ulp", std::any::type_name::<T>());
}

/// Seeded arguments, from a mixture that reaches every path.
pub fn samples<T: Element>(seed: u64, count: usize) -> Vec<T> {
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

pub fn check_random_arguments<T: Element>(subjects: Subjects<T>) {
    let (xs, ys) = (samples::<T>(1, 100_000), samples::<T>(2, 100_000));
    for function in FUNCTIONS {
        check_accuracy(subjects, function, &xs, &ys);
    }
}

pub fn check_special_values<T: Element>(subjects: Subjects<T>) {
    let values = special_values::<T>();
    let (xs, ys): (Vec<T>, Vec<T>) =
        values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y))).unzip();
    for function in FUNCTIONS {
        match function {
            Pow | Rem => check_accuracy(subjects, function, &xs, &ys),
            _ => check_accuracy(subjects, function, &values, &values),
        }
    }
}

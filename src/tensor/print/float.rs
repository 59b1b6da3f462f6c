//! The digits and the notation of floats.

use cranegrad_ir::{DType, Scalar};

const DEFAULT_PRECISION: usize = 8;

/// `values` in one notation, padded on the right so that their points line up when they are
/// aligned to the right.
pub(super) fn column(values: &[f64], dtype: DType, precision: Option<usize>) -> Vec<String> {
    let (dtype, precision) = (shown_as(dtype), precision.unwrap_or(DEFAULT_PRECISION));
    let finite: Vec<_> = values.iter().copied().filter(|value| value.is_finite()).collect();
    let words = if needs_exponents(&finite, dtype) {
        scientific(&finite, dtype, precision)
    } else {
        positional(&finite, dtype, precision)
    };
    let mut words = words.into_iter();
    values.iter().filter_map(|&value| name(value).or_else(|| words.next())).collect()
}

/// `value` as NumPy prints a scalar, or with exactly `precision` digits after the point.
pub(super) fn alone(value: f64, dtype: DType, precision: Option<usize>) -> String {
    if let Some(name) = name(value) {
        return name;
    }
    if let Some(precision) = precision {
        return format!("{value:.precision$}");
    }
    let dtype = shown_as(dtype);
    let limit = if dtype == DType::F64 { 1e16 } else { positional_limit(dtype) };
    let short = shortest(value, dtype);
    if value == 0.0 || (1e-4..limit).contains(&value.abs()) {
        return if short.fract() == 0.0 { format!("{short:.1}") } else { short.to_string() };
    }
    let (mantissa, exponent) = split_exponent(&format!("{short:e}"));
    format!("{mantissa}e{exponent:+03}")
}

/// The fewest digits that tell float8s apart would mislead: 448 would be shown as 450.
fn shown_as(dtype: DType) -> DType {
    if dtype == DType::F16 { dtype } else { dtype.widened() }
}

fn name(value: f64) -> Option<String> {
    (!value.is_finite()).then(|| Scalar::Float(value).to_string())
}

/// From here on, positional notation would show more digits than `dtype` has.
fn positional_limit(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1e3,
        DType::F32 => 1e6,
        _ => 1e8,
    }
}

fn needs_exponents(finite: &[f64], dtype: DType) -> bool {
    let magnitudes = finite.iter().map(|value| value.abs()).filter(|&value| value > 0.0);
    let (min, max) = (magnitudes.clone().fold(f64::MAX, f64::min), magnitudes.fold(0.0, f64::max));
    max >= positional_limit(dtype)
        || min < rounded(1e-4, dtype)
        || rounded(max / min, dtype) > 1000.0
}

fn positional(finite: &[f64], dtype: DType, precision: usize) -> Vec<String> {
    let word = |&value: &f64| {
        let short = shortest(value, dtype).to_string();
        trimmed(if places(&short) <= precision { short } else { format!("{value:.precision$}") })
    };
    let words: Vec<_> = finite.iter().map(word).collect();
    let most = words.iter().map(|word| places(word)).max().unwrap_or(0);
    words.iter().map(|word| word.clone() + &" ".repeat(most - places(word))).collect()
}

fn scientific(finite: &[f64], dtype: DType, precision: usize) -> Vec<String> {
    let parts = |&value: &f64| {
        let short = split_exponent(&format!("{:e}", shortest(value, dtype)));
        let fits = places(&short.0) <= precision;
        let (mantissa, exponent) =
            if fits { short } else { split_exponent(&format!("{value:.precision$e}")) };
        (trimmed(mantissa), exponent)
    };
    let parts: Vec<_> = finite.iter().map(parts).collect();
    let most = parts.iter().map(|(mantissa, _)| places(mantissa)).max().unwrap_or(0);
    let width = if parts.iter().any(|(_, exponent)| exponent.abs() >= 100) { 4 } else { 3 };
    let word = |(value, (mantissa, exponent)): (&f64, (String, i32))| {
        // A mantissa is filled up with the value's true digits, which need not be zeros.
        let is_full = places(&mantissa) == most;
        let (mantissa, exponent) = if is_full {
            (mantissa, exponent)
        } else {
            split_exponent(&format!("{value:.most$e}"))
        };
        format!("{mantissa}e{exponent:+0width$}")
    };
    finite.iter().zip(parts).map(word).collect()
}

/// The decimal with the fewest digits that `dtype` rounds to `value`. Rust prints it with those.
fn shortest(value: f64, dtype: DType) -> f64 {
    let parsed = |text: String| text.parse().unwrap_or(value);
    let nearest = |value: f64, places: usize| parsed(format!("{value:.places$e}"));
    let is_exact = |decimal: &f64| rounded(*decimal, dtype) == value;
    match dtype {
        DType::F64 => value,
        DType::F32 => {
            // Between two that are as near, Rust takes the larger and NumPy the even one.
            let short = format!("{:e}", value as f32);
            let even = nearest(value, places(&split_exponent(&short).0));
            if is_exact(&even) { even } else { parsed(short) }
        }
        // At a power of two, it may be that only the larger of two such rounds back.
        _ => (0..5)
            .flat_map(|places| [value, value * (1.0 + 1e-9)].map(|value| nearest(value, places)))
            .find(is_exact)
            .unwrap_or(value),
    }
}

fn rounded(value: f64, dtype: DType) -> f64 {
    Scalar::Float(value).convert(dtype).to_f64()
}

fn split_exponent(text: &str) -> (String, i32) {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    (mantissa.into(), exponent.parse().unwrap_or(0))
}

/// How many digits follow the point.
fn places(decimal: &str) -> usize {
    decimal.split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

/// `decimal` with a point, and with no zeros at its end after that.
fn trimmed(decimal: String) -> String {
    if decimal.contains('.') { decimal.trim_end_matches('0').into() } else { decimal + "." }
}

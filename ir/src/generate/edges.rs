//! Inputs at the edges of each dtype and each function.

use std::f64::consts::{FRAC_PI_2, PI};

use super::Choices;
use crate::{DType, DTypeKind, FloatLimits, Literal, Scalar};

/// How the elements of one input are drawn. Each kind shows other faults.
#[derive(Clone, Copy)]
enum Regime {
    /// Halves and small integers, with many ties, on which arithmetic is exact.
    Small,
    /// Numbers that all differ, so that one in the wrong place shows.
    Ordinary,
    Edges,
    /// Of every magnitude up to this power of two, and down to its reciprocal.
    Spread(i64),
    /// Close together, around this number.
    Clustered(f64),
}

/// Draws the inputs of one program.
pub(super) struct Edges<'a> {
    /// Those of its graph. An input that equals one is at an edge too.
    constants: &'a [Scalar],
    regime: Regime,
}

impl Regime {
    fn draw(data: &mut Choices) -> Regime {
        match data.below(12) {
            0..=1 => Regime::Small,
            2..=4 => Regime::Ordinary,
            5..=8 => Regime::Edges,
            9..=10 => Regime::Spread(data.pick(&[8, 8, 32, 128, 1024])),
            _ => Regime::Clustered(data.pick(&[1.0, 100.0, -100.0, 1000.0, -1000.0, 1e4, 1e8])),
        }
    }
}

impl<'a> Edges<'a> {
    pub fn new(constants: &'a [Scalar], data: &mut Choices) -> Edges<'a> {
        Edges { constants, regime: Regime::draw(data) }
    }

    /// An input, which at times ties with one of the `earlier` ones, cancels it or is just beside it.
    pub fn input(
        &self,
        (dtype, dims): (DType, &[usize]),
        earlier: &[Literal],
        data: &mut Choices,
    ) -> Literal {
        let regime = if data.one_in(4) { Regime::draw(data) } else { self.regime };
        let alike = earlier.iter().filter(|x| x.dtype() == dtype && x.dims() == dims);
        let twin = data.pick_if_any(alike).filter(|_| data.one_in(3));
        let has_strays = data.one_in(3);
        let count: usize = dims.iter().product();
        let element = |at: usize| match twin {
            Some(twin) if data.one_in(2) => related(twin.elements()[at], dtype, data),
            _ if has_strays && data.one_in(count.max(8) / 2) => self.edge(dtype, data),
            _ => self.element(regime, dtype, data),
        };
        Literal::new(dtype, dims, (0..count).map(element)).expect("the input fits in memory")
    }

    fn element(&self, regime: Regime, dtype: DType, data: &mut Choices) -> Scalar {
        match (regime, dtype.kind()) {
            // A check of bools passes only if all are true.
            (Regime::Small | Regime::Clustered(_), DTypeKind::Bool) => Scalar::Bool(true),
            (_, DTypeKind::Bool) => Scalar::Bool(data.one_in(2)),
            (Regime::Edges, _) => self.edge(dtype, data),
            (Regime::Small, DTypeKind::Int) => Scalar::Int(data.between(-4, 9)),
            (Regime::Ordinary, DTypeKind::Int) => Scalar::Int(data.between(-120, 120)),
            (_, DTypeKind::Int) => Scalar::Int(any_bits(data) >> data.below(64)),
            (Regime::Small, _) => Scalar::Float(data.between(-6, 6) as f64 / 2.0),
            (Regime::Ordinary, _) => Scalar::Float(3.0 * fraction(data)),
            (Regime::Spread(bits), _) => {
                let bits = bits.min(libm::ilogb(dtype.limits().largest).into());
                Scalar::Float(libm::scalbn(fraction(data), data.between(-bits, bits) as i32))
            }
            (Regime::Clustered(centre), _) => Scalar::Float(centre + fraction(data)),
        }
    }

    fn edge(&self, dtype: DType, data: &mut Choices) -> Scalar {
        match data.pick_if_any(self.constants.iter()) {
            Some(&constant) if data.one_in(6) => related(constant.convert(dtype), dtype, data),
            _ => edge(dtype, data),
        }
    }
}

fn any_bits(data: &mut Choices) -> i64 {
    (0..4).fold(0, |bits, _| bits << 16 | data.below(1 << 16) as i64)
}

/// A number from -1 to 1 that needs all the digits of an `f64`.
fn fraction(data: &mut Choices) -> f64 {
    data.signed_unit() + libm::scalbn(data.signed_unit(), -30)
}

/// `value`, its negation or a neighbour.
fn related(value: Scalar, dtype: DType, data: &mut Choices) -> Scalar {
    let step = data.pick(&[1, -1, 30]);
    match (data.below(4), value) {
        (0, Scalar::Float(x)) => Scalar::Float(-x),
        (0, Scalar::Int(x)) => Scalar::Int(x.wrapping_neg()),
        (1, _) => Scalar::from_bits(value.to_bits(dtype).wrapping_add_signed(step), dtype),
        _ => value,
    }
}

/// A value of `dtype` at which some function or some conversion changes its ways.
pub(super) fn edge(dtype: DType, data: &mut Choices) -> Scalar {
    let sign = data.pick(&[1, -1]);
    if !dtype.is_float() {
        let bits = 8 * dtype.bytes() as i64;
        let top = 1_i64 << (bits - 1);
        let power = 1_i64 << data.pick(&[7, 8, 11, 15, 16, 24, 31, 32, 53, 62]);
        let value = match data.below(3) {
            0 => data.pick(&[0, 1, -1, top, top.wrapping_sub(1), top.wrapping_add(1)]),
            1 => sign * data.pick(&[2, 3, 7, bits - 1, bits, bits + 1, 63, 64]),
            _ => sign * (power + data.between(-1, 1)),
        };
        return Scalar::Int(value).convert(dtype);
    }
    let FloatLimits { epsilon, smallest_normal, largest } = dtype.limits();
    let overflow = libm::log(largest);
    let magnitude = match data.below(10) {
        0..=3 => data.pick(&[0.0, 0.0, 1.0, f64::INFINITY, f64::INFINITY, f64::NAN]),
        // The ends of the range, and where a square leaves it.
        4 => data.pick(&[
            largest,
            0.75 * largest,
            2.0 * largest.sqrt(),
            smallest_normal,
            smallest_normal / 16.0,
            smallest_normal * epsilon,
            (smallest_normal * epsilon).sqrt() / 4.0,
        ]),
        // Where an exponential leaves the range, and where a sigmoid is flat.
        5 => {
            data.pick(&[overflow - 1.0, overflow + 1.0, 0.6 * overflow, 2.0 * overflow, 10.0, 20.0])
        }
        // Where 1 + x loses digits.
        6 => data.pick(&[epsilon / 64.0, 3.3 * epsilon, 0.7 * epsilon.sqrt(), 1e-3, 1.0 + epsilon]),
        // Ties of rounding, and where floats are integers.
        7 => data.pick(&[0.5, 1.5, 2.5, 0.5 - epsilon / 4.0, 1.0 / epsilon + 1.0, 2.0 / epsilon]),
        // The ends of other dtypes, and numbers that they round.
        8 => data
            .pick(&[127.5, 128.0, 256.0, 500.0, 32768.0, 7e4, 3e9, 1e19, 1e39, 1e-8, 1e-46, 0.1]),
        _ => data.pick(&[PI, FRAC_PI_2, 1e5, 1e10, 2.0, 3.0]),
    };
    Scalar::Float(sign as f64 * magnitude).convert(dtype)
}

/// `value` as a constant of `dtype`. A float too extreme to have a normal reciprocal becomes 3, as
/// a rewrite that holds for any constant that people write need not hold for that.
pub(super) fn moderate(value: Scalar, dtype: DType) -> Scalar {
    let magnitude = value.convert(dtype).to_f64().abs();
    let is_extreme = dtype.is_float()
        && magnitude.is_normal()
        && magnitude.min(1.0 / magnitude) < dtype.limits().smallest_normal;
    if is_extreme { Scalar::Int(3) } else { value }.convert(dtype)
}

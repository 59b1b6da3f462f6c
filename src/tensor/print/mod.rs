//! Printing tensors as NumPy prints arrays.

mod excerpt;
mod float;
mod nest;

use std::fmt;

use cranegrad_ir::{DTypeKind, Scalar};
use excerpt::Excerpt;

use crate::tensor::{Tensor, trace};

/// Shows the elements as NumPy's `print` does, and so computes them if they are deferred.
///
/// The precision, 8 unless given, is the most digits after the point. Of more than 1000 elements,
/// only those at the edges are read. A tensor of rank 0 takes a precision and a width as a Rust
/// number does. `bf16` and float8, which NumPy lacks, are shown as `f32`.
///
/// In a trace there is no data, so this shows the type. If the elements cannot be computed, it
/// shows the type and the error.
///
/// ```
/// use cranegrad::Tensor;
///
/// let x = Tensor::from_slice(&[1.0_f32, -2.5, 3.125, f32::NAN], [2, 2])?;
/// assert_eq!(format!("{x}"), "[[ 1.    -2.5  ]\n [ 3.125    nan]]");
/// assert_eq!(format!("{x:.1}"), "[[ 1.  -2.5]\n [ 3.1  nan]]");
/// # Ok::<(), cranegrad::Error>(())
/// ```
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if trace::is_open() && self.as_number().is_none() {
            return write!(f, "{self:?}");
        }
        // `to_string` would turn a `fmt::Error` into a panic.
        let excerpt = match Excerpt::of(self) {
            Ok(excerpt) => excerpt,
            Err(error) => return write!(f, "{self:?} <{error}>"),
        };
        let dtype = self.dtype();
        let words = match (&excerpt.elements[..], dtype.kind()) {
            ([], _) => return f.write_str("[]"),
            (&[only], _) if self.rank() == 0 => {
                let word = match only {
                    Scalar::Float(value) => float::alone(value, dtype, f.precision()),
                    _ => exact(only),
                };
                // Unlike `pad`, this does not cut the word down to the precision.
                return f.pad_integral(!word.starts_with('-'), "", word.trim_start_matches('-'));
            }
            (elements, DTypeKind::Float) => {
                let values: Vec<_> = elements.iter().map(|element| element.to_f64()).collect();
                float::column(&values, dtype, f.precision())
            }
            (elements, _) => elements.iter().copied().map(exact).collect(),
        };
        let least = if dtype.kind() == DTypeKind::Bool { "False".len() } else { 0 };
        let width = words.iter().map(String::len).fold(least, usize::max);
        let words: Vec<_> =
            words.iter().map(|word| " ".repeat(width - word.len()) + word).collect();
        f.write_str(&nest::nest(&words, &excerpt.dims, 1))
    }
}

/// A bool or an integer, as Python writes it.
fn exact(element: Scalar) -> String {
    match element {
        Scalar::Bool(true) => "True".into(),
        Scalar::Bool(false) => "False".into(),
        _ => element.to_string(),
    }
}

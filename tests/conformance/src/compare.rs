//! Whether a tensor has the recorded dtype, shape and values.
//!
//! Both sides are decoded here and not by the engine, whose conversions are under test. The one
//! exception is a result in an 8-bit float, which the public API can only read by converting it.

use std::fmt::Debug;

use cranegrad::{DType, Element, Tensor, bf16, f16};
use float8::{F8E4M3, F8E5M2};

use crate::failure::{Result, fail};
use crate::recorded::Recorded;

/// Floats may differ by `tol`, relative to each element and, a tenth of it, to the largest.
pub fn compare(got: &Tensor, want: &Recorded, tol: f64) -> Result<()> {
    let (dtype, shape) = (got.dtype(), got.shape());
    if (dtype, &shape) != (want.dtype, &want.shape) {
        fail!("got {dtype}{shape:?}, want {}{:?}", want.dtype, want.shape);
    }
    let bytes = &want.bytes;
    match dtype {
        DType::Bool => exactly(got, decode(bytes, |[byte]| byte != 0)),
        DType::U8 => exactly(got, decode(bytes, u8::from_le_bytes)),
        DType::I8 => exactly(got, decode(bytes, i8::from_le_bytes)),
        DType::I16 => exactly(got, decode(bytes, i16::from_le_bytes)),
        DType::I32 => exactly(got, decode(bytes, i32::from_le_bytes)),
        DType::I64 => exactly(got, decode(bytes, i64::from_le_bytes)),
        DType::F8E4M3 => {
            closely(&got.to(DType::F32)?, decode(bytes, |[b]| F8E4M3::from_bits(b).to_f32()), tol)
        }
        DType::F8E5M2 => {
            closely(&got.to(DType::F32)?, decode(bytes, |[b]| F8E5M2::from_bits(b).to_f32()), tol)
        }
        DType::F16 => closely(got, decode(bytes, f16::from_le_bytes), tol),
        DType::BF16 => closely(got, decode(bytes, bf16::from_le_bytes), tol),
        DType::F32 => closely(got, decode(bytes, f32::from_le_bytes), tol),
        DType::F64 => closely(got, decode(bytes, f64::from_le_bytes), tol),
        other => fail!("the dtype {other} cannot be compared"),
    }
}

fn decode<T, const WIDTH: usize>(bytes: &[u8], element: impl Fn([u8; WIDTH]) -> T) -> Vec<T> {
    bytes.as_chunks().0.iter().copied().map(element).collect()
}

fn exactly<T: Element + PartialEq + Debug>(got: &Tensor, want: Vec<T>) -> Result<()> {
    each(got, &want, |got, want| got == want)
}

fn closely<T: Element + Into<f64> + Debug>(got: &Tensor, want: Vec<T>, tol: f64) -> Result<()> {
    let magnitudes = want.iter().map(|&want| want.into().abs());
    let largest = magnitudes.filter(|size| size.is_finite()).fold(1.0, f64::max);
    each(got, &want, |got, want| {
        let (got, want): (f64, f64) = (got.into(), want.into());
        match want.is_finite() {
            true => (got - want).abs() <= tol * want.abs() + 0.1 * tol * largest,
            false => got == want || (got.is_nan() && want.is_nan()),
        }
    })
}

fn each<T: Element + Debug>(got: &Tensor, want: &[T], agree: impl Fn(T, T) -> bool) -> Result<()> {
    let got = got.to_vec::<T>()?;
    let mut wrong = (0..want.len()).filter(|&n| !agree(got[n], want[n]));
    let Some(first) = wrong.next() else { return Ok(()) };
    let (count, total) = (1 + wrong.count(), want.len());
    fail!("element {first} is {:?}, want {:?} ({count} of {total} differ)", got[first], want[first])
}

//! The floats that tables hold, and the ones that they are summed in.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub};

use cranegrad::{DType, Element, bf16, f16};

pub trait Stored: Element {
    type Wide: Wide;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
}

pub trait Wide:
    Element
    + Default
    + Sum
    + AddAssign
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Into<f64>
{
    fn rounded(value: f64) -> Self;
}

macro_rules! stored {
    ($($float:ty: $wide:ty, $narrow:expr;)*) => {$(
        impl Stored for $float {
            type Wide = $wide;

            fn widen(self) -> $wide {
                self.into()
            }

            fn narrow(wide: $wide) -> Self {
                $narrow(wide)
            }
        }
    )*};
}

stored! {
    f16: f32, f16::from_f32;
    bf16: f32, bf16::from_f32;
    f32: f32, f32::from;
    f64: f64, f64::from;
}

impl Wide for f32 {
    fn rounded(value: f64) -> f32 {
        value as f32
    }
}

impl Wide for f64 {
    fn rounded(value: f64) -> f64 {
        value
    }
}

pub fn is_stored(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64)
}

/// The instance of a generic function for a dtype that [is stored](is_stored).
macro_rules! for_dtype {
    ($dtype:expr, $($function:ident)::+) => {
        match $dtype {
            cranegrad::DType::F16 => $($function)::+::<cranegrad::f16>,
            cranegrad::DType::BF16 => $($function)::+::<cranegrad::bf16>,
            cranegrad::DType::F32 => $($function)::+::<f32>,
            _ => $($function)::+::<f64>,
        }
    };
}

pub(super) use for_dtype;

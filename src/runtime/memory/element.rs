//! The Rust types of elements.

use cranegrad_ir::DType;
use half::{bf16, f16};

/// A Rust type that is the element of a [`DType`].
pub trait Element: Copy + Send + Sync + sealed::Bits {
    /// The dtype.
    const DTYPE: DType;
}

mod sealed {
    pub trait Bits {
        fn into_bits(self) -> u64;
        fn of_bits(bits: u64) -> Self;
    }
}

macro_rules! elements {
    ($($element:ty: $dtype:ident, |$value:ident| $into:expr, |$bits:ident| $of:expr;)*) => {$(
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bits for $element {
            fn into_bits(self) -> u64 {
                let $value = self;
                $into
            }

            fn of_bits($bits: u64) -> Self {
                $of
            }
        }
    )*};
}

elements! {
    bool: Bool, |x| x.into(), |bits| bits != 0;
    u8: U8, |x| x.into(), |bits| bits as u8;
    i8: I8, |x| x as u64, |bits| bits as i8;
    i16: I16, |x| x as u64, |bits| bits as i16;
    i32: I32, |x| x as u64, |bits| bits as i32;
    i64: I64, |x| x as u64, |bits| bits as i64;
    f16: F16, |x| x.to_bits().into(), |bits| f16::from_bits(bits as u16);
    bf16: BF16, |x| x.to_bits().into(), |bits| bf16::from_bits(bits as u16);
    f32: F32, |x| x.to_bits().into(), |bits| f32::from_bits(bits as u32);
    f64: F64, |x| x.to_bits(), |bits| f64::from_bits(bits);
}

//! `+`, `-`, `*` and `/`, which call the methods of those names and so give a `Result`.
//!
//! Rust lets a crate implement an operator only where one operand is its own type. That rules out
//! a `Result` with a number, two `Result`s, and `-` of a `Result`.

use std::ops;

use crate::error::Result;
use crate::tensor::Tensor;

macro_rules! binary {
    ($($trait:ident :: $method:ident),*) => {$(
        binary!($trait::$method for Tensor);
        binary!($trait::$method for &Tensor);
    )*};
    ($trait:ident :: $method:ident for $tensor:ty) => {
        impl<T: Into<Tensor>> ops::$trait<T> for $tensor {
            type Output = Result<Tensor>;
            #[track_caller]
            fn $method(self, other: T) -> Result<Tensor> {
                Tensor::$method(&self, other)
            }
        }

        impl ops::$trait<Result<Tensor>> for $tensor {
            type Output = Result<Tensor>;
            #[track_caller]
            fn $method(self, other: Result<Tensor>) -> Result<Tensor> {
                Tensor::$method(&self, other?)
            }
        }

        impl ops::$trait<$tensor> for Result<Tensor> {
            type Output = Result<Tensor>;
            #[track_caller]
            fn $method(self, other: $tensor) -> Result<Tensor> {
                Tensor::$method(&self?, other)
            }
        }

        // One type of each kind. With two, a literal's type would be unknown at `(2.0 * x)?.exp()`.
        binary!($trait::$method for $tensor, after i64);
        binary!($trait::$method for $tensor, after f64);
    };
    ($trait:ident :: $method:ident for $tensor:ty, after $number:ty) => {
        impl ops::$trait<$tensor> for $number {
            type Output = Result<Tensor>;
            #[track_caller]
            fn $method(self, other: $tensor) -> Result<Tensor> {
                Tensor::$method(&self.into(), other)
            }
        }
    };
}

binary!(Add::add, Sub::sub, Mul::mul, Div::div);

impl ops::Neg for Tensor {
    type Output = Result<Tensor>;
    #[track_caller]
    fn neg(self) -> Result<Tensor> {
        Tensor::neg(&self)
    }
}

impl ops::Neg for &Tensor {
    type Output = Result<Tensor>;
    #[track_caller]
    fn neg(self) -> Result<Tensor> {
        Tensor::neg(self)
    }
}

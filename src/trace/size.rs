//! Sizes as users hold them.

use std::cmp::Ordering;
use std::fmt;
use std::iter::{Product, Sum};
use std::ops::{Add, Div, Mul, Sub};
use std::sync::Arc;

use cranegrad_ir::{self as ir, Condition, Op};

use super::{Symbols, apply, current_symbols, op};
use crate::error::{Result, ensure};
use crate::{Tensor, tensor::Marks};

/// A size, offset or length, which in a trace may be dynamic.
///
/// Computing with sizes in place of integers lets one compiled program serve every value of them.
/// Integers convert into sizes, and [`sizes!`](crate::sizes) lists the two side by side. To
/// compare a dynamic size adds a guard: the program serves the calls where the answer is the same.
///
/// ```
/// use cranegrad::{DType, Tensor, sizes};
///
/// let x = Tensor::zeros([6, 4], DType::F32)?;
/// let pairs = x.reshape(sizes![x.size(0)? / 2, 2, -1])?;
/// assert_eq!(pairs.shape(), [3, 2, 4]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Size {
    expr: ir::Size,
    /// The trace that the symbols belong to, unless this is a constant.
    symbols: Option<Arc<Symbols>>,
}

/// An array of [`Size`]s, from any mix of sizes and integers.
#[macro_export]
macro_rules! sizes {
    ($($size:expr),* $(,)?) => {{
        let sizes: [$crate::Size; _] = [$($crate::Size::from($size)),*];
        sizes
    }};
}

impl Size {
    pub(crate) fn new(expr: ir::Size, symbols: Option<&Arc<Symbols>>) -> Size {
        Size { symbols: symbols.filter(|_| expr.as_const().is_none()).cloned(), expr }
    }

    /// The value. If the size is dynamic, the program is compiled again for each value it takes.
    pub fn get(&self) -> i64 {
        self.symbols.as_ref().map_or(self.expr.constant(), |symbols| symbols.pin(&self.expr))
    }

    /// The larger of the two. Unlike a comparison, it adds no guard.
    pub fn max(&self, other: impl Into<Size>) -> Size {
        self.combine(other.into(), |a, b| a.at_least(b))
    }

    /// The smaller of the two. Unlike a comparison, it adds no guard.
    pub fn min(&self, other: impl Into<Size>) -> Size {
        self.combine(other.into(), |a, b| a.at_most(b))
    }

    /// The size as a run-time scalar, which takes part in arithmetic as a Rust integer does.
    pub fn to_tensor(&self) -> Result<Tensor> {
        op("to_tensor", [], || match self.expr.as_const() {
            Some(value) => Ok(value.into()),
            None => Ok(apply(Op::Size(self.expr()?), &[])?.with_marks(Marks::NUMBER)),
        })
    }

    /// The expression, whose symbols are then known to be those of the open trace.
    pub(crate) fn expr(&self) -> Result<ir::Size> {
        let is_open = |own| current_symbols().is_some_and(|open| Arc::ptr_eq(&open, own));
        let is_live = self.symbols.as_ref().is_none_or(is_open);
        ensure!(is_live, TraceEnded, "a dynamic size was used after its trace had ended");
        Ok(self.expr.clone())
    }

    /// The value with symbol `n` at `symbols[n]`, once the trace has ended.
    pub(crate) fn at(&self, symbols: &[i64]) -> Size {
        self.expr.at(symbols).unwrap_or(i64::MAX).into()
    }

    fn compare(
        &self,
        other: &(impl Into<Size> + Clone),
        test: fn(ir::Size, ir::Size) -> Condition,
    ) -> bool {
        let other: Size = other.clone().into();
        match (&self.symbols, &other.symbols) {
            (Some(own), Some(theirs)) if !Arc::ptr_eq(own, theirs) => {
                test(self.get().into(), other.get().into()).holds(&[])
            }
            (Some(symbols), _) | (_, Some(symbols)) => {
                symbols.holds(test(self.expr.clone(), other.expr.clone()))
            }
            (None, None) => test(self.expr.clone(), other.expr).holds(&[]),
        }
    }

    fn combine(&self, other: Size, function: fn(&ir::Size, ir::Size) -> ir::Size) -> Size {
        match (&self.symbols, &other.symbols) {
            // Sizes of two traces do not mix. The result belongs to none, so using it is an error.
            (Some(own), Some(theirs)) if !Arc::ptr_eq(own, theirs) => {
                let value = function(&self.get().into(), other.get().into());
                Size { expr: value, symbols: Some(Arc::default()) }
            }
            (own, theirs) => {
                let size = Size::new(
                    function(&self.expr, other.expr.clone()),
                    own.as_ref().or(theirs.as_ref()),
                );
                // An operator cannot refuse, so the program is tied to these values instead.
                let pinned = |_| function(&self.get().into(), other.get().into()).constant().into();
                size.expr.check_limits().map_or_else(pinned, |()| size)
            }
        }
    }
}

impl<T: Into<Size> + Clone> PartialEq<T> for Size {
    fn eq(&self, other: &T) -> bool {
        self.compare(other, Condition::Equal)
    }
}

/// Each operator has a guard of its own, which is weaker than that of `partial_cmp`.
impl<T: Into<Size> + Clone> PartialOrd<T> for Size {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(match () {
            _ if self.lt(other) => Ordering::Less,
            _ if self.le(other) => Ordering::Equal,
            _ => Ordering::Greater,
        })
    }

    fn lt(&self, other: &T) -> bool {
        self.compare(other, |a, b| Condition::AtMost(a + 1, b))
    }

    fn le(&self, other: &T) -> bool {
        self.compare(other, Condition::AtMost)
    }

    fn gt(&self, other: &T) -> bool {
        !self.le(other)
    }

    fn ge(&self, other: &T) -> bool {
        !self.lt(other)
    }
}

macro_rules! arithmetic {
    ($($(#[$doc:meta])* $trait:ident :: $method:ident = $function:expr;)*) => {$(
        $(#[$doc])*
        impl<T: Into<Size>> $trait<T> for &Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.combine(other.into(), $function)
            }
        }

        $(#[$doc])*
        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                self.combine(other.into(), $function)
            }
        }
    )*};
}

arithmetic! {
    Add::add = |a, b| a + b;
    Sub::sub = |a, b| a - b;
    Mul::mul = |a, b| a * b;
    /// Rounds down. A divisor below 1 counts as 1.
    Div::div = |a, b| a.floor_div(b);
}

impl<T: Into<Size>> Sum<T> for Size {
    fn sum<I: Iterator<Item = T>>(sizes: I) -> Size {
        sizes.fold(0.into(), Size::add)
    }
}

impl<T: Into<Size>> Product<T> for Size {
    fn product<I: Iterator<Item = T>>(sizes: I) -> Size {
        sizes.fold(1.into(), Size::mul)
    }
}

macro_rules! from_integer {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Size {
            fn from(value: $integer) -> Size {
                Size { expr: i64::try_from(value).unwrap_or(i64::MAX).into(), symbols: None }
            }
        }

        impl From<&$integer> for Size {
            fn from(value: &$integer) -> Size {
                (*value).into()
            }
        }
    )*};
}

from_integer!(i32, i64, usize);

impl From<&Size> for Size {
    fn from(size: &Size) -> Size {
        size.clone()
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expr.fmt(f)
    }
}

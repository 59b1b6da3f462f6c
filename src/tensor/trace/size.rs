//! Sizes as users hold them.

use std::cmp::Ordering;
use std::fmt;
use std::iter::{Product, Sum};
use std::ops::{Add, Div, Mul, Sub};
use std::sync::Arc;

use cranegrad_ir::{self as ir, Condition, DType, MAX_ELEMENTS, Op};

use super::foresee::foresee;
use super::symbols::{UNDEFINED, note_undefined};
use super::{Symbols, apply, current_symbols, named, op};
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::tensor::Marks;

/// A size, offset or length, which in a trace may be dynamic.
///
/// Computing with sizes in place of integers lets one compiled program serve every value of them.
/// Integers convert into sizes, and [`sizes!`](crate::sizes) lists the two side by side. To
/// compare a dynamic size adds a guard: the program serves the calls where the answer is the same.
///
/// Arithmetic is exact. A result outside `i64`, or of a division by zero, is undefined: an operation that
/// is given one fails, and so does a trace that reads or compares one.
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
    /// If it is undefined, this gives `i64::MAX`.
    pub fn get(&self) -> i64 {
        self.pinned().as_const().unwrap_or_else(|| {
            note_undefined();
            i64::MAX
        })
    }

    /// The value in this call, which the program is then tied to: a constant, or undefined.
    fn pinned(&self) -> ir::Size {
        match &self.symbols {
            Some(symbols) if self.is_from_data() => {
                symbols.note_unanswered(format!("the value of {self:?}"));
                ir::Size::undefined()
            }
            Some(symbols) if self.has_value() => symbols.pin(&self.expr).into(),
            Some(_) => ir::Size::undefined(),
            None => self.expr.clone(),
        }
    }

    fn is_from_data(&self) -> bool {
        self.symbols
            .as_ref()
            .is_some_and(|symbols| self.expr.mentions(&|own| symbols.is_from_data(own)))
    }

    fn has_value(&self) -> bool {
        match &self.symbols {
            Some(symbols) => symbols.value(&self.expr).is_some() || self.is_from_data(),
            None => !self.expr.is_undefined(),
        }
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
            None => Ok(apply(Op::Size(self.live_expr()?), &[])?.with_marks(Marks::NUMBER)),
        })
    }

    /// The expression for a length or an offset. Its symbols are those of the open trace.
    pub(crate) fn expr(&self) -> Result<ir::Size> {
        let expr = self.live_expr()?;
        // Terms so large must cancel to be of any use, and would overflow when multiplied by a stride.
        let is_huge = expr.terms().iter().any(|term| term.coefficient().abs() > MAX_ELEMENTS);
        Ok(if is_huge { self.pinned() } else { expr })
    }

    fn live_expr(&self) -> Result<ir::Size> {
        let is_live = self.symbols.as_ref().is_none_or(|symbols| symbols.is_open());
        ensure!(is_live, TraceEnded, "a dynamic size was used after its trace had ended");
        ensure!(self.has_value(), Shape, "{UNDEFINED}");
        Ok(self.expr.clone())
    }

    /// The value with symbol `n` at `symbols[n]`, once the trace has ended.
    pub(crate) fn at(&self, symbols: &[i64]) -> Size {
        Size::new(self.expr.at(symbols).map_or_else(ir::Size::undefined, Into::into), None)
    }

    fn compare(
        &self,
        other: &(impl Into<Size> + Clone),
        test: fn(ir::Size, ir::Size) -> Condition,
    ) -> bool {
        let other: Size = other.clone().into();
        match self.symbols.as_ref().or(other.symbols.as_ref()) {
            Some(symbols) if !self.is_of_another_trace(&other) => {
                symbols.holds(test(self.expr.clone(), other.expr.clone()))
            }
            _ => test(self.get().into(), other.get().into()).holds(&[]),
        }
    }

    fn is_of_another_trace(&self, other: &Size) -> bool {
        let both = self.symbols.as_ref().zip(other.symbols.as_ref());
        both.is_some_and(|(own, theirs)| !Arc::ptr_eq(own, theirs))
    }

    fn combine(&self, other: Size, function: fn(&ir::Size, ir::Size) -> ir::Size) -> Size {
        if self.is_of_another_trace(&other) {
            // Sizes of two traces do not mix. The result belongs to none, so using it is an error.
            let value = function(&self.pinned(), other.pinned());
            return Size { expr: value, symbols: Some(Arc::default()) };
        }
        let symbols = self.symbols.as_ref().or(other.symbols.as_ref());
        let size = Size::new(function(&self.expr, other.expr.clone()), symbols);
        if size.expr.check_limits().is_ok() && size.has_value() {
            return size;
        }
        // An operator cannot refuse, so the program is tied to these values instead.
        Size::new(function(&self.pinned(), other.pinned()), None)
    }

    fn quotient(&self, divisor: Size) -> Size {
        match () {
            _ if divisor > 0 => self.combine(divisor, |a, b| a.floor_div(b)),
            _ if divisor < 0 => self.combine(divisor, |a, b| (-a).floor_div(-&b)),
            // An empty batch has no elements for each of its examples.
            _ if *self == 0 => 0.into(),
            _ => Size::new(ir::Size::undefined(), None),
        }
    }
}

impl Tensor {
    /// This integer of rank 0 as a size, which data then decides. To be negative is an error.
    ///
    /// In [`jit`](crate::jit), one program serves every value, and stops here to read it. So the trace can
    /// compute with the size, but can neither read nor compare it. Where an operation needs two such sizes
    /// to be equal, the running program checks that they are.
    ///
    /// ```
    /// use cranegrad::{Tensor, jit};
    ///
    /// let count_up = jit(|x: &Tensor| Tensor::arange(x.sum_all()?.to_size()?));
    /// assert_eq!(count_up.call(&Tensor::from_slice(&[1, 2], [2])?)?.to_vec::<i64>()?, [0, 1, 2]);
    /// assert_eq!(count_up.call(&Tensor::from_slice(&[0, 1], [2])?)?.to_vec::<i64>()?, [0]);
    /// assert_eq!(count_up.compiles(), 1);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    pub fn to_size(&self) -> Result<Size> {
        named("to_size", [self], || {
            ensure!(self.dtype().is_int(), DType, "a size must be an integer");
            ensure!(self.rank() == 0, Shape, "a size must have rank 0");
            let value = self.to(DType::I64)?;
            if let Some(size) = foresee(&value)? {
                ensure!((0..=MAX_ELEMENTS).contains(&size), Argument, "{size} is no size");
                return Ok(size.into());
            }
            let symbols = current_symbols().expect("outside a trace, all data can be read");
            let symbol = symbols.add_from_data();
            apply(Op::Define(symbol), &[&value])?;
            Ok(Size::new(ir::Size::var(symbol), Some(&symbols)))
        })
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
        !self.compare(other, |a, b| Condition::AtMost(b, a))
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
                let function: fn(&Size, Size) -> Size = $function;
                function(self, other.into())
            }
        }

        $(#[$doc])*
        impl<T: Into<Size>> $trait<T> for Size {
            type Output = Size;
            fn $method(self, other: T) -> Size {
                (&self).$method(other)
            }
        }
    )*};
}

arithmetic! {
    Add::add = |a, b| Size::combine(a, b, |a, b| a + b);
    Sub::sub = |a, b| Size::combine(a, b, |a, b| a - b);
    Mul::mul = |a, b| Size::combine(a, b, |a, b| a * b);
    /// Rounds down. `0 / 0` is 0, and any other division by zero is undefined.
    Div::div = Size::quotient;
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

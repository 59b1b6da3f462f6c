//! Symbolic sizes, and the conditions that a program puts on them.

use std::fmt;

use crate::poly::Poly;

/// A size that is known only at run time. It prints as `s0`, `s1` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(pub u32);

/// A size, offset or length: a constant, or an expression over [`Symbol`]s.
pub type Size = Poly<Symbol>;

impl Size {
    /// The value when symbol `n` is `sizes[n]`. `None` if one is missing, or on overflow.
    pub fn at(&self, sizes: &[i64]) -> Option<i64> {
        self.eval(&|symbol| sizes.get(symbol.0 as usize).copied())
    }
}

/// A statement about sizes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Condition {
    /// The two sizes are equal.
    Equal(Size, Size),
    /// The two sizes differ.
    Unequal(Size, Size),
    /// The first size does not exceed the second.
    AtMost(Size, Size),
}

impl Condition {
    /// Whether it has a symbol that `wanted` accepts.
    pub fn mentions(&self, wanted: impl Fn(Symbol) -> bool) -> bool {
        let (Self::Equal(a, b) | Self::Unequal(a, b) | Self::AtMost(a, b)) = self;
        a.mentions(&wanted) || b.mentions(&wanted)
    }

    /// The same statement about other sizes.
    pub fn map_sizes(&self, size: impl Fn(&Size) -> Size) -> Condition {
        match self {
            Self::Equal(a, b) => Self::Equal(size(a), size(b)),
            Self::Unequal(a, b) => Self::Unequal(size(a), size(b)),
            Self::AtMost(a, b) => Self::AtMost(size(a), size(b)),
        }
    }

    /// The opposite statement.
    pub fn negated(self) -> Condition {
        match self {
            Self::Equal(a, b) => Self::Unequal(a, b),
            Self::Unequal(a, b) => Self::Equal(a, b),
            Self::AtMost(a, b) => Self::AtMost(b + 1, a),
        }
    }

    /// Whether this holds, if the answer is provably the same for all values of the symbols.
    pub fn decide(&self) -> Option<bool> {
        let (Self::Equal(a, b) | Self::Unequal(a, b) | Self::AtMost(a, b)) = self;
        if a.is_undefined() || b.is_undefined() {
            return None;
        }
        // The difference of two constants could overflow.
        if a.as_const().is_some() && b.as_const().is_some() {
            return self.at(&[]);
        }
        let below = |a: &Size, b: &Size| (b - a - 1).is_nonnegative();
        match self {
            Self::Equal(a, b) if a == b => Some(true),
            Self::Equal(a, b) => (below(a, b) || below(b, a)).then_some(false),
            Self::Unequal(..) => self.clone().negated().decide().map(|equal| !equal),
            Self::AtMost(a, b) if (b - a).is_nonnegative() => Some(true),
            Self::AtMost(a, b) => below(b, a).then_some(false),
        }
    }

    /// Whether this holds when symbol `n` is `sizes[n]`. It does not if a side has no value.
    pub fn holds(&self, sizes: &[i64]) -> bool {
        self.at(sizes) == Some(true)
    }

    /// Whether this holds when symbol `n` is `sizes[n]`, or `None` if a side has no value.
    pub fn at(&self, sizes: &[i64]) -> Option<bool> {
        let (Self::Equal(a, b) | Self::Unequal(a, b) | Self::AtMost(a, b)) = self;
        a.at(sizes).zip(b.at(sizes)).map(|(a, b)| match self {
            Self::Equal(..) => a == b,
            Self::Unequal(..) => a != b,
            Self::AtMost(..) => a <= b,
        })
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s{}", self.0)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Equal(a, b) => write!(f, "{a} == {b}"),
            Self::Unequal(a, b) => write!(f, "{a} != {b}"),
            Self::AtMost(a, b) => write!(f, "{a} <= {b}"),
        }
    }
}

//! Integer polynomials, in a normal form.
//!
//! One representation serves symbolic sizes and, in the back ends, index arithmetic. Equal
//! polynomials are equal as values, so an index that is split into a quotient and a remainder and
//! joined again *is* that index: the index maps of views that undo each other cancel without a rule
//! for each pair. The hidden items give that form to cranegrad's back ends, and may change.
//!
//! Invariants:
//! - Every variable stands for an integer that is not negative.
//! - Terms are sorted by their factors, the factors of a term are sorted, no two terms have the
//!   same factors, and no coefficient is zero.
//! - Arithmetic is exact. Where a coefficient would overflow, the result is
//!   [undefined](Poly::undefined), and so is all that is computed from it.

mod arithmetic;
mod division;
mod print;

use std::cmp::Ordering;
use std::hash::Hash;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

/// What a [`Poly`] can range over.
pub trait Variable: Copy + Ord + Hash {}

impl<V: Copy + Ord + Hash> Variable for V {}

/// A constant plus a sum of products of variables, and of quotients, minima and maxima of polynomials.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Poly<V> {
    /// None for a constant, and empty if the polynomial is undefined.
    terms: Option<Arc<[Term<V>]>>,
    constant: i64,
}

/// A coefficient times a product of at least one [`Atom`].
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(hidden)]
pub struct Term<V> {
    factors: Factors<V>,
    coefficient: i64,
}

type Factors<V> = SmallVec<[Atom<V>; 2]>;

/// A factor that does not multiply out.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(hidden)]
pub enum Atom<V> {
    /// A variable.
    Var(V),
    /// A function of two polynomials.
    Apply(Function, Arc<[Poly<V>; 2]>),
}

/// The functions that an [`Atom`] can apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[doc(hidden)]
pub enum Function {
    /// The quotient rounded down. A divisor below 1 counts as 1: only empty shapes give one.
    Div,
    /// The smaller argument.
    Min,
    /// The larger argument.
    Max,
}

impl Function {
    fn eval(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Div => a.div_euclid(b.max(1)),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        }
    }
}

/// Counts `i64::MIN` as an overflow, so that whatever arithmetic gives has a magnitude.
fn negatable(result: Option<i64>) -> Option<i64> {
    result.filter(|&value| value != i64::MIN)
}

impl<V: Variable> Atom<V> {
    /// Whether a variable that `wanted` accepts occurs in this atom.
    pub fn mentions(&self, wanted: &impl Fn(V) -> bool) -> bool {
        match self {
            Self::Var(var) => wanted(*var),
            Self::Apply(_, args) => args.iter().any(|arg| arg.mentions(wanted)),
        }
    }

    fn is_nonnegative(&self) -> bool {
        match self {
            Self::Var(_) => true,
            Self::Apply(Function::Div, args) => args[0].is_nonnegative(),
            Self::Apply(Function::Min, args) => args.iter().all(Poly::is_nonnegative),
            Self::Apply(Function::Max, args) => args.iter().any(Poly::is_nonnegative),
        }
    }
}

impl<V: Variable> Term<V> {
    /// The integer factor.
    pub fn coefficient(&self) -> i64 {
        self.coefficient
    }

    /// The other factors.
    pub fn factors(&self) -> &[Atom<V>] {
        &self.factors
    }

    /// Whether a variable that `wanted` accepts occurs in this term.
    pub fn mentions(&self, wanted: &impl Fn(V) -> bool) -> bool {
        self.factors.iter().any(|atom| atom.mentions(wanted))
    }

    /// Degree first: long division needs an order that multiplying by a term preserves.
    fn order(&self, other: &Self) -> Ordering {
        (other.factors.len(), &self.factors).cmp(&(self.factors.len(), &other.factors))
    }
}

impl<V: Variable> Poly<V> {
    /// The polynomial that is just `var`.
    pub fn var(var: V) -> Self {
        Self::atom(Atom::Var(var))
    }

    /// The result of arithmetic that has overflowed. It has no value, nothing can be proved of it,
    /// and no type or instruction takes it.
    pub fn undefined() -> Self {
        Poly { terms: Some(Arc::new([])), constant: i64::MAX }
    }

    /// Whether this is [undefined](Poly::undefined).
    pub fn is_undefined(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.is_empty())
    }

    fn atom(atom: Atom<V>) -> Self {
        let term = Term { factors: smallvec![atom], coefficient: 1 };
        Poly { terms: Some(Arc::new([term])), constant: 0 }
    }

    /// Normalises a sum. A term with no factors is a constant.
    fn from_terms(terms: impl IntoIterator<Item = Term<V>>) -> Self {
        let mut terms: SmallVec<[Term<V>; 8]> = terms.into_iter().collect();
        terms.sort_unstable_by(Term::order);
        let mut has_overflowed = false;
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                match negatable(kept.coefficient.checked_add(next.coefficient)) {
                    Some(sum) => kept.coefficient = sum,
                    None => has_overflowed = true,
                }
            }
            alike
        });
        if has_overflowed {
            return Self::undefined();
        }
        let constant = terms.last().filter(|term| term.factors.is_empty());
        let constant = constant.map_or(0, |term| term.coefficient);
        terms.retain(|term| term.coefficient != 0 && !term.factors.is_empty());
        Poly { terms: (!terms.is_empty()).then(|| terms.into_iter().collect()), constant }
    }

    /// Every term of a polynomial that is defined, with the constant last as a term without factors.
    fn all_terms(&self) -> impl Iterator<Item = Term<V>> + '_ {
        let constant = Term { factors: Factors::new(), coefficient: self.constant };
        self.terms().iter().cloned().chain((self.constant != 0).then_some(constant))
    }

    /// The terms, without the constant.
    #[doc(hidden)]
    pub fn terms(&self) -> &[Term<V>] {
        self.terms.as_deref().unwrap_or_default()
    }

    /// The constant term.
    pub fn constant(&self) -> i64 {
        self.constant
    }

    /// The value, if no variable occurs.
    pub fn as_const(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    /// The variable, if this is nothing else.
    pub fn as_var(&self) -> Option<V> {
        match (self.terms(), self.constant) {
            ([Term { factors, coefficient: 1 }], 0) => match factors[..] {
                [Atom::Var(var)] => Some(var),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether a variable that `wanted` accepts occurs anywhere.
    pub fn mentions(&self, wanted: &impl Fn(V) -> bool) -> bool {
        self.terms().iter().any(|term| term.mentions(wanted))
    }

    /// Calls `visit` on every atom, outer ones first.
    #[doc(hidden)]
    pub fn for_each_atom(&self, visit: &mut impl FnMut(&Atom<V>)) {
        for atom in self.terms().iter().flat_map(|term| &term.factors) {
            visit(atom);
            if let Atom::Apply(_, args) = atom {
                args.iter().for_each(|arg| arg.for_each_atom(visit));
            }
        }
    }

    /// Calls `visit` on every occurrence of a variable.
    pub fn for_each_var(&self, mut visit: impl FnMut(V)) {
        self.for_each_atom(&mut |atom| {
            if let Atom::Var(var) = atom {
                visit(*var);
            }
        });
    }

    /// The number of terms, with the constant unless it is 0.
    pub(crate) fn term_count(&self) -> usize {
        self.terms().len() + usize::from(self.constant != 0)
    }

    /// The sum of the magnitudes of the coefficients and the constant. `None` if that reaches the
    /// end of `i64`, here or in a function's argument, or if this is undefined.
    pub(crate) fn magnitude(&self) -> Option<i64> {
        let own = |poly: &Self| {
            let parts = poly.terms().iter().map(Term::coefficient).chain([poly.constant]);
            parts.map(i64::saturating_abs).fold(0, i64::saturating_add)
        };
        let mut largest = own(self);
        self.for_each_atom(&mut |atom| {
            if let Atom::Apply(_, args) = atom {
                largest = args.iter().map(own).fold(largest, i64::max);
            }
        });
        (largest < i64::MAX).then(|| own(self))
    }

    /// The number of atoms that the printed form shows, nested ones included.
    pub(crate) fn atom_count(&self) -> usize {
        let mut count = 0;
        self.for_each_atom(&mut |_| count += 1);
        count
    }

    /// How many functions lie one within another, at most.
    pub(crate) fn nesting(&self) -> usize {
        let nesting = |atom: &Atom<V>| match atom {
            Atom::Var(_) => 0,
            Atom::Apply(_, args) => 1 + args[0].nesting().max(args[1].nesting()),
        };
        self.terms().iter().flat_map(|term| &term.factors).map(nesting).max().unwrap_or(0)
    }

    /// Whether this is provably never negative.
    pub fn is_nonnegative(&self) -> bool {
        let sound =
            |term: &Term<V>| term.coefficient > 0 && term.factors.iter().all(Atom::is_nonnegative);
        !self.is_undefined() && self.constant >= 0 && self.terms().iter().all(sound)
    }

    /// Splits the sum into the terms that `wanted` accepts and the rest, with the constant.
    #[doc(hidden)]
    pub fn partition(&self, wanted: impl Fn(&Term<V>) -> bool) -> (Self, Self) {
        let chosen = Self::from_terms(self.terms().iter().filter(|term| wanted(term)).cloned());
        let rest = self - &chosen;
        (chosen, rest)
    }

    /// The smaller of the two.
    pub fn at_most(&self, other: impl Into<Self>) -> Self {
        Self::apply(Function::Min, self.clone(), other.into())
    }

    /// The larger of the two.
    pub fn at_least(&self, other: impl Into<Self>) -> Self {
        Self::apply(Function::Max, self.clone(), other.into())
    }

    /// `function(a, b)`, simplified where that needs no knowledge of the variables.
    #[doc(hidden)]
    pub fn apply(function: Function, a: Self, b: Self) -> Self {
        if a.is_undefined() || b.is_undefined() {
            return Self::undefined();
        }
        if let (Some(a), Some(b)) = (a.as_const(), b.as_const()) {
            return function.eval(a, b).into();
        }
        let (low, high) = if function == Function::Div {
            return Self::quotient(a, b);
        } else if (&b - &a).is_nonnegative() {
            (a, b)
        } else if (&a - &b).is_nonnegative() {
            (b, a)
        } else {
            return if a < b { Self::opaque(function, b, a) } else { Self::opaque(function, a, b) };
        };
        if function == Function::Min { low } else { high }
    }

    fn opaque(function: Function, a: Self, b: Self) -> Self {
        if a.is_undefined() || b.is_undefined() {
            return Self::undefined();
        }
        Self::atom(Atom::Apply(function, Arc::new([a, b])))
    }

    /// Rebuilds the polynomial with `var` for each variable and `apply` for each function.
    #[doc(hidden)]
    pub fn rebuild<W: Variable>(
        &self,
        var: &impl Fn(V) -> Poly<W>,
        apply: &impl Fn(Function, Poly<W>, Poly<W>) -> Poly<W>,
    ) -> Poly<W> {
        if self.is_undefined() {
            return Poly::undefined();
        }
        let atom = |atom: &Atom<V>| match atom {
            Atom::Var(v) => var(*v),
            Atom::Apply(function, args) => {
                apply(*function, args[0].rebuild(var, apply), args[1].rebuild(var, apply))
            }
        };
        let term =
            |term: &Term<V>| term.factors.iter().map(atom).product::<Poly<W>>() * term.coefficient;
        self.terms().iter().map(term).sum::<Poly<W>>() + self.constant
    }

    /// Replaces each variable.
    pub fn substitute<W: Variable>(&self, var: impl Fn(V) -> Poly<W>) -> Poly<W> {
        self.rebuild(&var, &Poly::apply)
    }

    /// A typical value, for heuristics. Each variable is taken to be one constant, and not a size seen
    /// while tracing, so that a graph always compiles to the same code.
    #[doc(hidden)]
    pub fn nominal(&self) -> i64 {
        self.eval(&|_| Some(256)).unwrap_or(i64::MAX).max(0)
    }

    /// The value for the given variables. `None` if one is unknown or the arithmetic overflows.
    pub fn eval(&self, var: &impl Fn(V) -> Option<i64>) -> Option<i64> {
        if self.is_undefined() {
            return None;
        }
        let atom = |atom: &Atom<V>| match atom {
            Atom::Var(v) => var(*v),
            Atom::Apply(function, args) => {
                Some(function.eval(args[0].eval(var)?, args[1].eval(var)?))
            }
        };
        self.terms().iter().try_fold(self.constant, |sum, term| {
            let mut factors = term.factors.iter();
            sum.checked_add(factors.try_fold(term.coefficient, |p, a| p.checked_mul(atom(a)?))?)
        })
    }
}

//! Sums and products, and the operators that spell them.

use std::ops::{Add, Mul, Neg, Sub};

use smallvec::SmallVec;

use super::{Factors, Poly, Term, Variable, negatable};

impl<V: Variable> Term<V> {
    fn times(&self, other: &Self) -> Option<Self> {
        let coefficient = negatable(self.coefficient.checked_mul(other.coefficient))?;
        let mut factors: Factors<V> = self.factors.iter().chain(&other.factors).cloned().collect();
        factors.sort_unstable();
        Some(Term { factors, coefficient })
    }
}

impl<V: Variable> Poly<V> {
    fn plus(&self, other: &Self) -> Self {
        if self.is_undefined() || other.is_undefined() {
            return Self::undefined();
        }
        if self.terms.is_some() && other.terms.is_some() {
            return Self::from_terms(self.all_terms().chain(other.all_terms()));
        }
        let Some(constant) = negatable(self.constant.checked_add(other.constant)) else {
            return Self::undefined();
        };
        Poly { terms: self.terms.clone().or_else(|| other.terms.clone()), constant }
    }

    fn minus(&self, other: &Self) -> Self {
        self.plus(&-other)
    }

    fn times(&self, other: &Self) -> Self {
        match (self.as_const(), other.as_const()) {
            (Some(a), Some(b)) => {
                negatable(a.checked_mul(b)).map_or_else(Self::undefined, Self::from)
            }
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ if self.is_undefined() || other.is_undefined() => Self::undefined(),
            _ => {
                let products =
                    self.all_terms().flat_map(|a| other.all_terms().map(move |b| a.times(&b)));
                let products: Option<SmallVec<[_; 8]>> = products.collect();
                products.map_or_else(Self::undefined, Self::from_terms)
            }
        }
    }
}

impl<V> From<i64> for Poly<V> {
    fn from(constant: i64) -> Self {
        Poly { terms: None, constant }
    }
}

impl<V: Variable> From<&Poly<V>> for Poly<V> {
    fn from(poly: &Poly<V>) -> Self {
        poly.clone()
    }
}

impl<V: Variable> PartialEq<i64> for Poly<V> {
    fn eq(&self, other: &i64) -> bool {
        self.as_const() == Some(*other)
    }
}

macro_rules! arithmetic {
    ($($trait:ident :: $method:ident = $by_ref:ident),*) => {$(
        impl<V: Variable, T: Into<Poly<V>>> $trait<T> for &Poly<V> {
            type Output = Poly<V>;
            fn $method(self, other: T) -> Poly<V> {
                self.$by_ref(&other.into())
            }
        }

        impl<V: Variable, T: Into<Poly<V>>> $trait<T> for Poly<V> {
            type Output = Poly<V>;
            fn $method(self, other: T) -> Poly<V> {
                self.$by_ref(&other.into())
            }
        }
    )*};
}

arithmetic!(Add::add = plus, Sub::sub = minus, Mul::mul = times);

impl<V: Variable> Neg for &Poly<V> {
    type Output = Poly<V>;
    fn neg(self) -> Poly<V> {
        self.times(&(-1).into())
    }
}

impl<V: Variable, T: Into<Poly<V>>> std::iter::Sum<T> for Poly<V> {
    fn sum<I: Iterator<Item = T>>(items: I) -> Self {
        let mut terms = Vec::new();
        for item in items.map(Into::into) {
            if item.is_undefined() {
                return item;
            }
            terms.extend(item.all_terms());
        }
        Self::from_terms(terms)
    }
}

impl<V: Variable, T: Into<Poly<V>>> std::iter::Product<T> for Poly<V> {
    fn product<I: Iterator<Item = T>>(items: I) -> Self {
        items.fold(1.into(), |product, item| product * item)
    }
}

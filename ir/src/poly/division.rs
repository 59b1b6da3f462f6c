//! Division: by a term, long division, and the rounded quotients.

use smallvec::{SmallVec, smallvec};

use super::{Atom, Function, Poly, Term, Variable};

/// The most steps of a long division. Each may lengthen the remainder.
const MAX_STEPS: usize = 64;

impl<V: Variable> Term<V> {
    fn divided_by(&self, divisor: &Self) -> Option<Self> {
        if self.coefficient.checked_rem(divisor.coefficient)? != 0 {
            return None;
        }
        let mut factors = self.factors.clone();
        for atom in &divisor.factors {
            factors.remove(factors.iter().position(|own| own == atom)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl<V: Variable> Poly<V> {
    /// How much the value grows when `var` grows by 1, if that does not depend on `var`.
    pub fn slope(&self, var: V) -> Option<Self> {
        if self.is_undefined() {
            return None;
        }
        let is_var = |other| other == var;
        let unit = Term { factors: smallvec![Atom::Var(var)], coefficient: 1 };
        let terms = self.terms().iter().filter(|term| term.mentions(&is_var));
        let terms = terms.map(|term| term.divided_by(&unit).filter(|rest| !rest.mentions(&is_var)));
        terms.collect::<Option<SmallVec<[_; 4]>>>().map(Self::from_terms)
    }

    /// Long division: `self == quotient * divisor + remainder`, for any value of the variables.
    pub fn div_rem(&self, divisor: &Self) -> (Self, Self) {
        self.long_division(divisor).unwrap_or_else(|| (0.into(), self.clone()))
    }

    /// None if the divisor is 0, or anything is undefined.
    fn long_division(&self, divisor: &Self) -> Option<(Self, Self)> {
        if self.is_undefined() || divisor.is_undefined() {
            return None;
        }
        let lead = divisor.all_terms().next()?;
        if divisor.term_count() == 1 {
            let quotient = Self::from_terms(self.all_terms().filter_map(|t| t.divided_by(&lead)));
            let remainder = self - &quotient * divisor;
            return (!remainder.is_undefined()).then_some((quotient, remainder));
        }
        let (mut quotient, mut remainder) = (Self::from(0), self.clone());
        for _ in 0..MAX_STEPS {
            let Some(step) = remainder.all_terms().find_map(|t| t.divided_by(&lead)) else { break };
            let step = Self::from_terms([step]);
            remainder = remainder - &step * divisor;
            quotient = quotient + step;
            if remainder.is_undefined() || quotient.is_undefined() {
                return None;
            }
        }
        Some((quotient, remainder))
    }

    /// The quotient, if the division provably leaves nothing over.
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let (quotient, remainder) = self.div_rem(divisor);
        (remainder == 0 && *divisor != 0).then_some(quotient)
    }

    /// The quotient rounded down.
    pub fn floor_div(&self, divisor: impl Into<Self>) -> Self {
        Self::apply(Function::Div, self.clone(), divisor.into())
    }

    /// The quotient rounded up.
    pub fn ceil_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + divisor.at_least(1) - 1).floor_div(divisor)
    }

    /// The normal form of `div(dividend, divisor)`. Multiples of a constant divisor move outside.
    pub(super) fn quotient(dividend: Self, divisor: Self) -> Self {
        match divisor.as_const() {
            Some(..=1) => dividend,
            Some(by) => {
                let (quotient, rest) = (&dividend - dividend.constant).div_rem(&divisor);
                let whole = quotient + dividend.constant.div_euclid(by);
                if rest == 0 {
                    return whole;
                }
                let rest = rest + dividend.constant.rem_euclid(by);
                whole + Self::opaque(Function::Div, rest, divisor)
            }
            None if dividend == 0 => dividend,
            None => Self::opaque(Function::Div, dividend, divisor),
        }
    }
}

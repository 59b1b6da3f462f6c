//! Printing polynomials, as the text form reads them.

use std::fmt;

use super::{Atom, Function, Poly, Term, Variable};

impl<V: Variable + fmt::Display> fmt::Display for Atom<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, args) = match self {
            Self::Var(var) => return write!(f, "{var}"),
            Self::Apply(Function::Div, args) => ("div", args),
            Self::Apply(Function::Min, args) => ("min", args),
            Self::Apply(Function::Max, args) => ("max", args),
        };
        write!(f, "{name}({}, {})", args[0], args[1])
    }
}

impl<V: Variable + fmt::Display> fmt::Display for Poly<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_undefined() {
            return f.write_str("undefined");
        }
        if self.terms.is_none() {
            return write!(f, "{}", self.constant);
        }
        for (position, Term { factors, coefficient }) in self.all_terms().enumerate() {
            f.write_str(match (position, coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = coefficient.unsigned_abs();
            let shown = (magnitude != 1 || factors.is_empty()).then(|| magnitude.to_string());
            let parts: Vec<_> =
                shown.into_iter().chain(factors.iter().map(Atom::to_string)).collect();
            f.write_str(&parts.join("*"))?;
        }
        Ok(())
    }
}

impl<V: Variable + fmt::Display> fmt::Debug for Poly<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

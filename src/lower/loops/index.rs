//! Index arithmetic: the one form of strides, broadcasts, views and loop bounds.
//!
//! An index is a polynomial, so views that undo each other cancel in its normal form. What is
//! added here is knowledge of ranges: `div(4*i + j, 4)` is `i` when `j` stays below 4.

use cranegrad_ir::poly::{Function, Poly, Term};
use cranegrad_ir::{Size, Symbol};
use smallvec::SmallVec;

use super::Reg;

/// An offset in elements, a coordinate, or a count.
pub(crate) type Index = Poly<Var>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Var {
    Size(Symbol),
    Task,
    Loop(u32),
    /// The value of a register that an `Expr::Checked` set.
    Data(Reg),
}

pub(crate) trait IndexExt {
    fn of_size(size: &Size) -> Index;
    /// The value of an index that mentions sizes alone.
    fn at(&self, sizes: &[i64]) -> Option<i64>;
    /// The value of an index that mentions sizes alone, where every dynamic size is 1.
    fn least(&self) -> i64;
    /// The registers that are named.
    fn data(&self) -> SmallVec<[Reg; 2]>;
    fn has(&self, var: Var) -> bool;
    fn replace(&self, var: Var, with: &Index) -> Index;
    /// How far it moves as `var` goes from 0 to `by`, while all other variables but the sizes are 0.
    fn first_step(&self, var: Var, by: i64) -> Index;
}

impl IndexExt for Index {
    fn of_size(size: &Size) -> Index {
        size.substitute(|symbol| Index::var(Var::Size(symbol)))
    }

    fn at(&self, sizes: &[i64]) -> Option<i64> {
        self.eval(&|var| match var {
            Var::Size(symbol) => sizes.get(symbol.0 as usize).copied(),
            _ => None,
        })
    }

    fn least(&self) -> i64 {
        self.eval(&|_| Some(1)).unwrap_or(i64::MAX).max(0)
    }

    fn data(&self) -> SmallVec<[Reg; 2]> {
        let mut regs = SmallVec::new();
        self.for_each_var(|var| {
            if let Var::Data(reg) = var {
                regs.push(reg);
            }
        });
        regs
    }

    fn has(&self, var: Var) -> bool {
        self.mentions(&|other| other == var)
    }

    fn replace(&self, var: Var, with: &Index) -> Index {
        self.substitute(|other| if other == var { with.clone() } else { Index::var(other) })
    }

    fn first_step(&self, var: Var, by: i64) -> Index {
        let at = |value: i64| {
            self.substitute(|own| match own {
                Var::Size(_) => Index::var(own),
                _ => Index::from(if own == var { value } else { 0 }),
            })
        };
        at(by) - at(0)
    }
}

/// The extent of each variable that is no size: it takes the values in `0..extent`.
///
/// What is simplified with these holds only where no extent is zero, as inside the loops.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ranges(Vec<(Var, Index)>);

impl Ranges {
    /// Declares `var`, and gives its value: 0 if it has no other.
    pub fn declare(&mut self, var: Var, extent: Index) -> Index {
        let value = if extent == 1 { 0.into() } else { Index::var(var) };
        self.0.push((var, extent));
        value
    }

    /// Replaces each variable of `index`, and simplifies the result.
    pub fn substitute(&self, index: &Index, value: impl Fn(Var) -> Index) -> Index {
        index.rebuild(&value, &|function, a, b| match function {
            // A quotient of sizes also bounds loops, so it must hold when a size is zero.
            Function::Div if a.mentions(&is_ranged) => self.divide(&a, &b),
            _ => Index::apply(function, a, b),
        })
    }

    /// `dividend / divisor`, rounded down.
    pub fn divide(&self, dividend: &Index, divisor: &Index) -> Index {
        let (whole, rest) = split(dividend, divisor);
        if self.is_below(&rest, divisor) {
            return whole;
        }
        // `div(g*q + r, g*d)` is `div(q, d)` when `r` stays below `g`.
        for (var, _) in &self.0 {
            if let Some(factor) = rest.slope(*var).map(magnitude).filter(|factor| *factor != 1)
                && factor.is_nonnegative()
                && let Some(cofactor) = divisor.exact_div(&factor)
                && let (quotient, below) = split(&rest, &factor)
                && self.is_below(&below, &factor)
            {
                return whole + self.divide(&quotient, &cofactor);
            }
        }
        whole + rest.floor_div(divisor)
    }

    /// Whether `index` provably stays in `0..limit`.
    fn is_below(&self, index: &Index, limit: &Index) -> bool {
        let (mut lowest, mut highest) = (index.clone(), index.clone());
        for (var, extent) in self.0.iter().filter(|(var, _)| index.has(*var)) {
            let Some(slope) = index.slope(*var).filter(|slope| !slope.mentions(&is_ranged)) else {
                return false;
            };
            let (at_lowest, at_highest) = if slope.is_nonnegative() {
                (0.into(), extent - 1)
            } else if (-&slope).is_nonnegative() {
                (extent - 1, 0.into())
            } else {
                return false;
            };
            lowest = lowest.replace(*var, &at_lowest);
            highest = highest.replace(*var, &at_highest);
        }
        lowest.is_nonnegative() && (limit - 1 - highest).is_nonnegative()
    }
}

/// Whether `var` changes while a kernel runs, as every variable but a size does.
pub(crate) fn is_ranged(var: Var) -> bool {
    !matches!(var, Var::Size(_))
}

fn magnitude(slope: Index) -> Index {
    let leading = slope.terms().first().map_or(slope.constant(), Term::coefficient);
    if leading < 0 { -&slope } else { slope }
}

/// `(q, r)` with `dividend == q * divisor + r`, where `q` takes all that plainly divides.
fn split(dividend: &Index, divisor: &Index) -> (Index, Index) {
    let (quotient, rest) = dividend.div_rem(divisor);
    let carry = match divisor.as_const() {
        Some(divisor @ 1..) => rest.constant().div_euclid(divisor),
        // A reversed coordinate, `n - 1 - i`, needs back the `n` that the division took.
        _ => -i64::from(rest.constant() < 0),
    };
    (quotient + carry, rest - divisor * carry)
}

/// The row-major offset of `position` in an array with these extents.
pub(crate) fn flatten(position: &[Index], extents: &[Index]) -> Index {
    position.iter().zip(extents).fold(0.into(), |offset, (i, extent)| offset * extent + i)
}

/// The position that has the row-major offset `offset` in an array with these extents.
pub(crate) fn unflatten(offset: &Index, extents: &[Index], ranges: &Ranges) -> Vec<Index> {
    let mut outer = Index::from(0);
    let coordinate = |(dim, extent): (usize, &Index)| {
        if *extent == 1 {
            return 0.into();
        }
        let quotient = ranges.divide(offset, &extents[dim + 1..].iter().product());
        &quotient - std::mem::replace(&mut outer, quotient.clone()) * extent
    };
    extents.iter().enumerate().map(coordinate).collect()
}

//! Which sizes a cached program serves, and why it does not serve others.
//!
//! `jit` and deferred work both list a call's sizes as plain numbers, and match them with a [`Pattern`].
//! When the same work comes again with other sizes, those that changed become symbols. Symbols are
//! numbered as they first appear.

use cranegrad_ir::{Op, Size, Symbol};
use indexmap::IndexSet;
use smallvec::SmallVec;

pub(crate) type SymbolValues = SmallVec<[i64; 4]>;

/// What each size of a program may be.
#[derive(Default, PartialEq)]
pub(crate) struct Pattern(pub Vec<Slot>);

/// `factor` times a symbol, or just `factor`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    factor: i64,
    symbol: Option<usize>,
}

impl Slot {
    pub fn constant(factor: i64) -> Slot {
        Slot { factor, symbol: None }
    }

    pub fn symbol(number: usize) -> Slot {
        Slot { factor: 1, symbol: Some(number) }
    }

    fn size(self) -> Size {
        self.symbol.map_or(1.into(), |number| Size::var(Symbol(number as u32))) * self.factor
    }

    /// Whether `number` fits. A symbol that appears for the first time is added to `values`.
    fn fits(self, number: i64, values: &mut SymbolValues) -> bool {
        let Some(symbol) = self.symbol else { return self.factor == number };
        if symbol == values.len() {
            values.push(number / self.factor);
        }
        self.factor.checked_mul(values[symbol]) == Some(number)
    }
}

impl Pattern {
    pub fn exactly(numbers: &[i64]) -> Pattern {
        Pattern(numbers.iter().copied().map(Slot::constant).collect())
    }

    /// The narrowest pattern that fits all that this one does, and `numbers` too. Sizes that changed in
    /// proportion, as a batch and its number of tokens do, share a symbol.
    pub fn widened(&self, numbers: &[i64]) -> Pattern {
        let (mut classes, mut divisors) = (IndexSet::new(), Vec::new());
        let classify = |(&slot, &number): (&Slot, &i64)| {
            if slot.symbol.is_none() && slot.factor == number {
                return slot;
            }
            let common = gcd(slot.factor, number);
            let (class, _) =
                classes.insert_full((slot.symbol, slot.factor / common, number / common));
            let factor = if slot.factor == 0 { number } else { slot.factor };
            divisors.resize(classes.len(), 0);
            divisors[class] = gcd(divisors[class], factor);
            Slot { factor, symbol: Some(class) }
        };
        let mut slots: Vec<_> = self.0.iter().zip(numbers).map(classify).collect();
        for slot in &mut slots {
            slot.factor /= slot.symbol.map_or(1, |symbol| divisors[symbol]);
        }
        Pattern(slots)
    }

    /// The value of each symbol, if `numbers` fit.
    pub fn bind(&self, numbers: impl IntoIterator<Item = i64>) -> Option<SymbolValues> {
        let mut values = SymbolValues::new();
        let fits = self.0.iter().zip(numbers).all(|(slot, number)| slot.fits(number, &mut values));
        fits.then_some(values)
    }

    /// A phrase for each of `numbers` that does not fit, and the value of each symbol where it first
    /// appears. `names` has one name for each number.
    pub fn explain(&self, numbers: &[i64], names: &[String]) -> (Vec<String>, SymbolValues) {
        let (mut changes, mut values) = (Vec::new(), SymbolValues::new());
        for (at, (slot, &now)) in self.0.iter().zip(numbers).enumerate() {
            if slot.fits(now, &mut values) {
                continue;
            }
            let name = &names[at];
            changes.push(match slot.symbol.map(|symbol| self.first_use(symbol)) {
                Some(twin) if twin < at && self.0[twin] == *slot => {
                    let (other, value) = (&names[twin], numbers[twin]);
                    format!("{name} was equal to {other}, and is now {now} against {value}")
                }
                _ => format!("{name} changed from {} to {now}", slot.size()),
            });
        }
        (changes, values)
    }

    /// The position at which `symbol` first appears.
    pub fn first_use(&self, symbol: usize) -> usize {
        self.0.iter().position(|slot| slot.symbol == Some(symbol)).expect("each symbol appears")
    }

    pub fn sizes(&self) -> impl Iterator<Item = Size> {
        self.0.iter().map(|slot| slot.size())
    }
}

/// The sizes among the attributes of `op`.
pub(super) fn sizes_in(op: &Op) -> SmallVec<[Size; 4]> {
    let mut sizes = SmallVec::new();
    op.map_sizes(&mut |size| {
        sizes.push(size.clone());
        Size::from(0)
    });
    sizes
}

pub(super) fn has_symbols(op: &Op) -> bool {
    sizes_in(op).iter().any(|size| size.as_const().is_none())
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    fn printed(pattern: &Pattern) -> String {
        format!("{:?}", pattern.sizes().collect::<Vec<_>>())
    }

    #[test]
    fn sizes_that_change_in_proportion_share_a_symbol() {
        let pattern = Pattern::exactly(&[4, 7, 32, 0, 2]).widened(&[6, 7, 48, 5, 3]);
        assert_eq!(printed(&pattern), "[2*s0, 7, 16*s0, s1, s0]");
        assert_eq!(pattern.bind([10, 7, 80, 0, 5]).unwrap()[..], [5, 0]);
        assert_eq!(pattern.bind([10, 7, 80, 0, 4]), None);
        let names = ["a", "b", "c", "d", "e"].map(String::from);
        assert_eq!(pattern.explain(&[10, 7, 80, 0, 4], &names).0, ["e changed from s0 to 4"]);
        assert_eq!(printed(&pattern.widened(&[5, 7, 40, 0, 4])), "[s0, 7, 8*s0, s1, s2]");
    }
}

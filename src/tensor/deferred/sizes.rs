//! Finding the symbols in work that comes with plain numbers.
//!
//! When the same work comes again with other sizes, those that changed become symbols. Sizes that
//! changed in proportion, as a batch and its number of tokens do, share one.

use cranegrad_ir::{Size, Symbol};
use indexmap::IndexSet;

/// What each size of a program may be.
pub(super) struct Pattern(Vec<Slot>);

/// `factor` times a symbol, or just `factor`.
#[derive(Clone, Copy)]
struct Slot {
    factor: i64,
    symbol: Option<u32>,
}

impl Pattern {
    pub fn exactly(numbers: &[i64]) -> Pattern {
        Pattern(numbers.iter().map(|&factor| Slot { factor, symbol: None }).collect())
    }

    /// The narrowest pattern that fits all that this one does, and `numbers` too.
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
            Slot { factor, symbol: Some(class as u32) }
        };
        let mut slots: Vec<_> = self.0.iter().zip(numbers).map(classify).collect();
        for slot in &mut slots {
            slot.factor /= slot.symbol.map_or(1, |symbol| divisors[symbol as usize]);
        }
        Pattern(slots)
    }

    /// The value of each symbol, or else the position of the first of `numbers` that does not fit.
    pub fn bind(&self, numbers: &[i64]) -> Result<Vec<i64>, usize> {
        let mut values = Vec::new();
        for (position, (slot, &number)) in self.0.iter().zip(numbers).enumerate() {
            let value = slot.symbol.map_or(1, |symbol| {
                // Symbols are numbered as they first appear.
                values.extend((symbol as usize == values.len()).then(|| number / slot.factor));
                values[symbol as usize]
            });
            if slot.factor.checked_mul(value) != Some(number) {
                return Err(position);
            }
        }
        Ok(values)
    }

    pub fn sizes(&self) -> impl Iterator<Item = Size> {
        self.0
            .iter()
            .map(|slot| slot.symbol.map_or(1.into(), |n| Size::var(Symbol(n))) * slot.factor)
    }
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
        assert_eq!(pattern.bind(&[10, 7, 80, 0, 5]), Ok(vec![5, 0]));
        assert_eq!(pattern.bind(&[10, 7, 80, 0, 4]), Err(4));
        assert_eq!(printed(&pattern.widened(&[5, 7, 40, 0, 4])), "[s0, 7, 8*s0, s1, s2]");
    }
}

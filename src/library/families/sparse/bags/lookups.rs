//! The indices of one table, bag by bag or row by row.

use std::ops::Range;

use cranegrad::{Elements, Result, Tensor};

use super::require;

/// The bags of one table, whose indices have been checked.
pub struct Lookups {
    indices: Elements<i64>,
    bounds: Elements<i64>,
}

/// One use of a row.
#[derive(Clone, Copy, Default)]
pub struct Use {
    pub row: usize,
    /// The position among the indices of all the tables.
    pub position: usize,
    pub bag: usize,
}

impl Lookups {
    /// For a table of `rows` rows. The bounds must be sorted, and within the indices.
    pub fn new([indices, bounds]: [&Tensor; 2], rows: usize) -> Result<Lookups> {
        let lookups = Lookups { indices: indices.as_slice()?, bounds: bounds.as_slice()? };
        let own = &lookups.indices[lookups.positions(0..lookups.bags())];
        for &index in own {
            let is_inside = (index as u64) < rows as u64;
            require!(is_inside, Index, "index {index} is out of range for a table of {rows} rows");
        }
        Ok(lookups)
    }

    pub fn bags(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Where the indices of these `bags` are.
    pub fn positions(&self, bags: Range<usize>) -> Range<usize> {
        self.bounds[bags.start] as usize..self.bounds[bags.end] as usize
    }

    /// The row that the index at `position` names, if there is such an index.
    pub fn row(&self, position: usize) -> Option<usize> {
        self.indices.get(position).map(|&index| index as usize)
    }

    /// The uses in `bag`, in order.
    pub fn uses(&self, bag: usize) -> impl Iterator<Item = Use> {
        let used = move |position| Use { row: self.indices[position] as usize, position, bag };
        self.positions(bag..bag + 1).map(used)
    }

    /// All the uses, by row and then in order.
    pub fn by_row(&self) -> Vec<Use> {
        const DIGIT_BITS: usize = 11;
        let mut uses = Vec::with_capacity(self.positions(0..self.bags()).len());
        (0..self.bags()).for_each(|bag| uses.extend(self.uses(bag)));
        if uses.len() < 1 << DIGIT_BITS {
            uses.sort_by_key(|used| used.row);
            return uses;
        }
        // A radix sort: comparing would take longer than updating the rows does.
        let bits = usize::BITS - uses.iter().fold(0, |all, used| all | used.row).leading_zeros();
        let mut sorted = vec![Use::default(); uses.len()];
        for shift in (0..bits).step_by(DIGIT_BITS) {
            let digit = |used: &Use| (used.row >> shift) % (1 << DIGIT_BITS);
            let mut places = [0; 1 << DIGIT_BITS];
            uses.iter().for_each(|used| places[digit(used)] += 1);
            let mut start = 0;
            for place in &mut places {
                start += std::mem::replace(place, start);
            }
            for used in &uses {
                sorted[places[digit(used)]] = *used;
                places[digit(used)] += 1;
            }
            std::mem::swap(&mut uses, &mut sorted);
        }
        uses
    }
}

//! The matmul by look-up tables, for 8-bit codes and blocks of one row.
//!
//! A table holds the dot products of one group of the input with all the entries of one codebook.
//! Threads share out the tables, not the outputs, so that each table is built once.

use std::ops::Range;

use cranegrad::custom::in_parallel;

use super::look_up::{Batch, ENTRIES, Table, add_look_ups, tabulate};
use super::packing::{BATCH, Codes, Packing};

/// The number of batches whose codes, for one output, fill a cache line.
const STRIP: usize = 4;
/// Fewer look-ups than this take less time than waking a thread does.
const LOOK_UPS_PER_PART: usize = 1 << 17;
/// Each part has sums of its own, which one thread adds up at the end.
const MAX_PARTS: usize = 16;

pub(super) struct Tabulated {
    codes: Codes<i8>,
    /// For each codebook, and each position in a group, that element of every entry.
    columns: Vec<Table>,
    /// The number of inputs in a group.
    group: usize,
}

impl Tabulated {
    pub fn new(codes: Codes<i8>, codebooks: &[f32], group: usize) -> Tabulated {
        let column = |number: usize| {
            let book = &codebooks[number / group * group * ENTRIES..];
            Table(std::array::from_fn(|entry| book[entry * group + number % group]))
        };
        Tabulated { codes, columns: (0..codebooks.len() / ENTRIES).map(column).collect(), group }
    }

    /// Adds one `row`'s results to `sums`. The parts depend on the weight's shape alone, so neither
    /// the threads nor the other rows nor the packing change a bit of the result.
    pub fn multiply(&self, row: &[f32], sums: &mut [f32]) {
        let parts = (self.codes.shape.width() * sums.len() / LOOK_UPS_PER_PART).clamp(1, MAX_PARTS);
        let batches = self.codes.shape.batches();
        let each = batches.div_ceil(parts).max(1).next_multiple_of(STRIP);
        for partial in in_parallel(runs(0..batches, each), |part| self.partial_sums(row, part)) {
            sums.iter_mut().zip(partial).for_each(|(sum, term)| *sum += term);
        }
    }

    fn partial_sums(&self, row: &[f32], batches: Range<usize>) -> Vec<f32> {
        let Packing([outputs, _, books]) = self.codes.shape;
        let (mut sums, mut scratch) = (vec![0.0; outputs], Vec::new());
        let mut tables = [Table::ZEROS; BATCH];
        for strip in runs(batches, STRIP) {
            let codes = self.packed(strip.clone(), &mut scratch);
            for (batch, codes) in strip.zip(codes.chunks(outputs)) {
                for (table, number) in tables.iter_mut().zip(batch * BATCH..) {
                    // Past the end of the row there is only padding, which adds nothing.
                    let group = row.chunks(self.group).nth(number / books).unwrap_or_default();
                    tabulate(table, group, &self.columns[number % books * self.group..]);
                }
                add_look_ups(&mut sums, &tables, codes);
            }
        }
        sums
    }

    /// The packed codes of a `strip` of batches. Unpacked ones are packed into `scratch`.
    fn packed<'a>(&'a self, strip: Range<usize>, scratch: &'a mut Vec<Batch>) -> &'a [Batch] {
        let outputs = self.codes.shape.0[0];
        if self.codes.is_packed {
            return &self.codes.elements.as_chunks().0[strip.start * outputs..strip.end * outputs];
        }
        scratch.resize(strip.len() * outputs, [0; BATCH]);
        for (output, codes) in self.codes.elements.chunks(self.codes.shape.width()).enumerate() {
            let (whole, rest) = codes[strip.start * BATCH..].as_chunks();
            for batch in 0..strip.len() {
                let target = &mut scratch[batch * outputs + output];
                match whole.get(batch) {
                    Some(codes) => *target = *codes,
                    None => target[..rest.len()].copy_from_slice(rest),
                }
            }
        }
        scratch
    }
}

/// `range`, cut into runs of at most `len`.
fn runs(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

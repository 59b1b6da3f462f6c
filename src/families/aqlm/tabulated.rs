//! The product by look-up tables, for 8-bit codes and blocks of one row.
//!
//! A table holds the dot products of one group of the input with all the entries of one codebook.
//! Threads share out the tables, not the outputs, so that each table is built once.

use std::ops::Range;

use cranegrad::custom::{Attributes, Context, CustomOp, Opaque, in_parallel};
use cranegrad::{DType, Result, Tensor};

use super::look_up::{Batch, ENTRIES, Table, add_look_ups, tabulate};
use super::packing::{BATCH, Packing};
use super::product::Product;

/// The number of batches whose codes, for one output, fill a cache line.
const STRIP: usize = 4;
/// Fewer look-ups than this take less time than waking a thread does.
const LOOK_UPS_PER_PART: usize = 1 << 17;
/// Each part has sums of its own, which one thread adds up at the end.
const MAX_PARTS: usize = 16;

/// The forward of a [`Product`].
pub(super) struct Tabulated(pub Product);

impl Tabulated {
    pub fn takes(codebooks: &Tensor) -> Result<bool> {
        Ok(codebooks.dtype() == DType::F32
            && codebooks.size(1)? == ENTRIES
            && codebooks.size(2)? == 1)
    }
}

impl CustomOp for Tabulated {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        let outputs = match self.0.packing {
            Some(Packing([outputs, ..])) => outputs.into(),
            None => inputs[1].size(0)?,
        };
        Ok(Some(Opaque::default().output(DType::F32, [inputs[0].size(0)?, outputs]).pure()))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (input, codes) = (inputs[0].as_slice::<f32>()?, inputs[1].as_slice::<i8>()?);
        let shape = self.0.packing.unwrap_or_else(|| Packing::of(&inputs[1]));
        let (rows, outputs, group) = (inputs[0].shape()[0], shape.0[0], inputs[2].shape()[3]);
        let columns = columns(&inputs[2].as_slice()?, group);
        let is_packed = self.0.packing.is_some();
        let kernel = Kernel { codes: &codes, shape, is_packed, columns, group };
        let sums = Tensor::build([rows, outputs], |sums: &mut [f32]| {
            if !(sums.is_empty() || input.is_empty()) {
                let rows = input.chunks(input.len() / rows).zip(sums.chunks_mut(outputs));
                rows.for_each(|(row, sums)| kernel.multiply(row, sums));
            }
            Ok(())
        })?;
        Ok(vec![sums])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        self.0.backward(context, grads)
    }

    fn name(&self) -> &str {
        "aqlm_tabulated"
    }

    fn attributes(&self) -> Attributes {
        self.0.attributes()
    }
}

/// For each codebook, and each position in a `group`, that element of every entry.
fn columns(codebooks: &[f32], group: usize) -> Vec<Table> {
    let column = |number: usize| {
        let book = &codebooks[number / group * group * ENTRIES..];
        Table(std::array::from_fn(|entry| book[entry * group + number % group]))
    };
    (0..codebooks.len() / ENTRIES).map(column).collect()
}

struct Kernel<'a> {
    codes: &'a [i8],
    shape: Packing,
    is_packed: bool,
    columns: Vec<Table>,
    /// The number of inputs in a group.
    group: usize,
}

impl Kernel<'_> {
    /// Adds one `row`'s products to `sums`. The parts depend on the weight's shape alone, so neither
    /// the threads nor the other rows nor the packing change a bit of the result.
    fn multiply(&self, row: &[f32], sums: &mut [f32]) {
        let parts = (self.shape.width() * sums.len() / LOOK_UPS_PER_PART).clamp(1, MAX_PARTS);
        let batches = self.shape.batches();
        let each = batches.div_ceil(parts).max(1).next_multiple_of(STRIP);
        for partial in in_parallel(runs(0..batches, each), |part| self.partial_sums(row, part)) {
            sums.iter_mut().zip(partial).for_each(|(sum, term)| *sum += term);
        }
    }

    fn partial_sums(&self, row: &[f32], batches: Range<usize>) -> Vec<f32> {
        let Packing([outputs, _, books]) = self.shape;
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

    /// The packed codes of a `strip` of batches. If they do not lie so, they are put in `scratch`.
    fn packed<'a>(&'a self, strip: Range<usize>, scratch: &'a mut Vec<Batch>) -> &'a [Batch] {
        let outputs = self.shape.0[0];
        if self.is_packed {
            return &self.codes.as_chunks().0[strip.start * outputs..strip.end * outputs];
        }
        scratch.resize(strip.len() * outputs, [0; BATCH]);
        for (output, codes) in self.codes.chunks(self.shape.width()).enumerate() {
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

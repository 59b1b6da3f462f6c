//! The matmul that fetches each entry and multiplies at once, for codebooks too large to tabulate.

use cranegrad::Element;
use cranegrad::custom::in_parallel;

use super::packing::{BATCH, Codes};

/// The width of a block, as in the published models.
pub(super) const GROUP: usize = 8;
/// The outputs of one task. Their packed codes for a batch lie together.
const OUTPUTS: usize = 64;

type Group = [f32; GROUP];

/// Sets `sums` to one `row` times the transposed weight.
pub(super) fn multiply<T: Element + Into<i16>>(
    codes: &Codes<T>,
    codebooks: &[f32],
    entries: usize,
    row: &[f32],
    sums: &mut [f32],
) {
    let books: Vec<_> = codebooks.as_chunks().0.chunks(entries).collect();
    let groups = row.as_chunks().0;
    // For each of an output's codes, its codebook and its group of the row.
    let operands: Vec<(&[Group], &Group)> =
        groups.iter().flat_map(|group| books.iter().map(move |&book| (book, group))).collect();
    in_parallel(sums.chunks_mut(OUTPUTS).enumerate(), |(task, sums)| {
        let mut lanes = [[0.0; GROUP]; OUTPUTS];
        for (batch, operands) in operands.chunks(BATCH).enumerate() {
            for (output, lanes) in (task * OUTPUTS..).zip(&mut lanes[..sums.len()]) {
                let pairs = codes.starting_at(output, batch).iter().zip(operands);
                *lanes = pairs.fold(*lanes, |lanes, (&code, (book, group))| {
                    let entry = &book[code.into() as usize & (entries - 1)];
                    std::array::from_fn(|lane| lanes[lane] + entry[lane] * group[lane])
                });
            }
        }
        sums.iter_mut().zip(lanes).for_each(|(sum, lanes)| *sum = lanes.iter().sum());
    });
}

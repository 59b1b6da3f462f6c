//! The sums and the peaks of bags, with indices and offsets of any value.

use cranegrad_kernels::{Bags, Element};

use crate::support::{Array, Random, for_seeds, positions, run, settings};

/// Numbers from just below 0 to just past `last`.
fn strays(random: &mut Random, sizes: [usize; 2], last: usize) -> Array {
    let mut array = Array::zeros(&sizes);
    array.values.fill_with(|| random.below(last + 3) as f64 - 1.0);
    array
}

#[test]
fn each_bag_has_its_sum_and_its_first_peaks() {
    for_seeds(300, |random| {
        let (batch, rows, count) = (1 + random.below(2), 1 + random.below(9), random.below(6));
        let (len, width) = (random.pick(&[0, 1, 5, 40]), random.pick(&[0, 1, 7, 16, 37]));
        let (mut table, factors) =
            (random.integers(&[batch, rows, width]), random.integers(&[batch, len]));
        if random.one_in(2) {
            random.spoil(&mut table);
        }
        let (indices, offsets) =
            (strays(random, [batch, len], rows - 1), strays(random, [batch, count], len));
        let has_factors = random.one_in(2);

        let [mut sums, mut winners] = [(); 2].map(|()| Array::zeros(&[batch, count, width]));
        for at @ [member, bag, column] in positions([batch, count, width]) {
            let start = |bag| (offsets[[member, bag]] as usize).min(len);
            let mut bounds: Vec<_> = (0..count).map(start).chain([len]).collect();
            bounds.sort();
            let mut peak = None;
            for position in bounds[bag]..bounds[bag + 1] {
                let index = (indices[[member, position]] as usize).min(rows - 1);
                let x = table[[member, index, column]];
                sums[at] += if has_factors { x * factors[[member, position]] } else { x };
                if peak.is_none_or(|peak| x > peak) {
                    (peak, winners[at]) = (Some(x), index as f64);
                }
            }
        }

        let wide = random.float();
        let [table, factors] = [table, factors].map(|own| {
            let element = random.narrowed(wide);
            random.stored(&own, element)
        });
        let [indices, offsets] = [indices, offsets].map(|own| random.stored(&own, Element::I64));
        let bags = |output: Element| Bags {
            table: table.layout.clone(),
            indices: indices.layout.clone(),
            offsets: offsets.layout.clone(),
            output: sums.row_major(output).layout,
        };
        let operands = [&table, &indices, &offsets, &factors];
        for setting in settings(true) {
            let sum = bags(wide).sum(has_factors.then(|| factors.layout.clone()), setting);
            let found = run(&*sum, &operands, &[(wide, sums.values.len())]);
            assert!(sums.is_near(&found[0], 0.0), "{setting:?} {:?}", bags(wide));
            let argmax = bags(Element::I64).argmax(setting);
            let found = run(&*argmax, &operands, &[(Element::I64, sums.values.len())]);
            assert!(winners.is_near(&found[0], 0.0), "{setting:?} {:?}", bags(wide));
        }
    });
}

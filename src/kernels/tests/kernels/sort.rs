//! Selection, the radix sort and the comparison sort, against the standard library's stable sort.

use cranegrad_kernels::{Element, TopK};

use crate::support::{Array, for_seeds, run, settings};

#[test]
fn the_first_positions_are_those_of_a_stable_sort() {
    for_seeds(300, |random| {
        let (rows, len) = (1 + random.below(3), random.pick(&[0, 1, 7, 40, 300, 5000]));
        let (element, is_descending) = (
            random.pick(&[Element::I32, Element::I64, Element::F32, Element::F64]),
            random.one_in(2),
        );
        let (k, spread) = (
            random.pick(&[len, len / 2, len / 20, len.min(1)]),
            random.pick(&[3, 1 << 12, 1 << 24]),
        );
        let unit = if element == Element::I64 { random.pick(&[1.0, 2_f64.powi(38)]) } else { 1.0 };
        let mut input = Array::zeros(&[rows, len]);
        input.values.fill_with(|| {
            (random.below(spread) as f64 - (spread / 2) as f64) * unit * random.pick(&[1.0, -1.0])
        });
        if matches!(element, Element::F32 | Element::F64) {
            random.spoil(&mut input);
        }
        let mut expected = Array::zeros(&[rows, k]);
        for row in 0..rows {
            let rank = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
            let mut order: Vec<_> = (0..len).collect();
            order.sort_by(|&a, &b| {
                if is_descending {
                    rank(input[[row, b]], input[[row, a]])
                } else {
                    rank(input[[row, a]], input[[row, b]])
                }
            });
            (0..k).for_each(|at| expected[[row, at]] = order[at] as f64);
        }
        let stored = random.stored(&input, element);
        let top = TopK {
            input: stored.layout.clone(),
            output: expected.row_major(Element::I64).layout,
            is_descending,
        };
        for setting in settings(true) {
            let found =
                run(&*top.clone().operation(setting), &[&stored], &[(Element::I64, rows * k)]);
            assert!(expected.is_near(&found[0], 0.0), "{setting:?} {top:?}");
        }
    });
}

//! Products with quantised weights. All numbers are small integers, so each is exact.

use cranegrad_kernels::{Element, QuantizedLinear};

use crate::support::{Array, for_seeds, positions, run, settings};

#[test]
fn either_product_is_that_of_the_decoded_weight() {
    for_seeds(200, |random| {
        let (matrices, rows, outputs) =
            (1 + random.below(2), random.pick(&[0, 1, 1, 3, 7]), random.pick(&[1, 6, 19, 270]));
        let (groups, group, has_nibbles) =
            (random.pick(&[2, 4, 10]), random.pick(&[1, 3, 16, 32, 64]), random.one_in(2));
        let (inputs, is_gradient, wide) = (groups * group, random.one_in(3), random.float());
        let [depth, columns] = if is_gradient { [outputs, inputs] } else { [inputs, outputs] };
        let (input, scales) = (
            random.integers(&[matrices, rows, depth]),
            random.integers(&[matrices, outputs, groups]),
        );
        let (mut levels, count) =
            (Array::zeros(&[matrices, outputs, inputs]), if has_nibbles { 16 } else { 256 });
        levels.values.fill_with(|| random.below(count) as f64 - (count / 2) as f64);

        let mut expected = Array::zeros(&[matrices, rows, columns]);
        for [m, row, o, i] in positions([matrices, rows, outputs, inputs]) {
            let [term, column] = if is_gradient { [o, i] } else { [i, o] };
            expected[[m, row, column]] +=
                input[[m, row, term]] * levels[[m, o, i]] * scales[[m, o, i / group]];
        }
        if has_nibbles {
            let byte = |pair: &[f64]| pair[0].rem_euclid(16.0) + 16.0 * pair[1].rem_euclid(16.0);
            levels = Array {
                sizes: vec![matrices, outputs, inputs / 2],
                values: levels.values.chunks(2).map(byte).collect(),
            };
        }
        let element = random.narrowed(wide);
        let stored = [
            random.stored(&input, wide),
            levels.row_major(if has_nibbles { Element::U8 } else { Element::I8 }),
            random.stored(&scales, element),
        ];
        let [input, levels, scales] = stored.each_ref().map(|own| own.layout.clone());
        let linear = QuantizedLinear {
            input,
            levels,
            scales,
            output: expected.row_major(wide).layout,
            is_gradient,
        };
        for setting in settings(true) {
            let found = run(
                &*linear.clone().operation(setting),
                &stored.each_ref(),
                &[(wide, expected.values.len())],
            );
            assert!(expected.is_near(&found[0], 0.0), "{setting:?} {linear:?}");
        }
    });
}

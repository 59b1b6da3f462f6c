//! The peaks of windows, with many ties.

use cranegrad_kernels::{Element, Sliding, WindowArgmax};

use crate::support::{Array, for_seeds, positions, run, settings};

#[test]
fn each_window_gives_its_last_nan_or_its_first_peak() {
    for_seeds(400, |random| {
        let sizes @ [images, height, width] =
            [1 + random.below(2), 1 + random.below(12), 1 + random.below(40)];
        let (taps, places) =
            ([(); 2].map(|()| 1 + random.below(5)), [1 + random.below(9), 1 + random.below(30)]);
        let sliding = [(); 2].map(|()| Sliding {
            stride: 1 + random.below(3),
            padding: random.below(4),
            dilation: 1 + random.below(3),
        });
        let mut input = random.integers(&sizes);
        input.values.iter_mut().filter(|x| **x < 0.0).for_each(|x| *x = f64::NEG_INFINITY);
        random.spoil(&mut input);

        let mut expected = Array::zeros(&[images, places[0], places[1]]);
        for [image, i, j] in positions([images, places[0], places[1]]) {
            let at = |dim: usize, place: usize, tap: usize| {
                let Sliding { stride, padding, dilation } = sliding[dim];
                (place * stride + tap * dilation)
                    .checked_sub(padding)
                    .filter(|&at| at < sizes[dim + 1])
            };
            let pixels = positions(taps).filter_map(|[p, q]| at(0, i, p).zip(at(1, j, q)));
            let value = |(row, column)| input[[image, row, column]];
            let peak = pixels.reduce(|best, own| {
                if value(own) > value(best) || value(own).is_nan() { own } else { best }
            });
            expected[[image, i, j]] =
                peak.map_or(height * width, |(row, column)| row * width + column) as f64;
        }
        let wide = random.float();
        let element = random.narrowed(wide);
        let stored = random.stored(&input, element);
        let argmax = WindowArgmax {
            input: stored.layout.clone(),
            output: expected.row_major(Element::I64).layout,
            taps,
            sliding,
        };
        for setting in settings(true) {
            let found = run(
                &*argmax.clone().operation(setting),
                &[&stored],
                &[(Element::I64, expected.values.len())],
            );
            assert!(expected.is_near(&found[0], 0.0), "{setting:?} {argmax:?}");
        }
    });
}

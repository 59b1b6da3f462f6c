//! Every route of a convolution and of its gradients. The elements are small integers, so each is exact.

use cranegrad_kernels::{Convolution, ConvolutionResult, Sliding};

use crate::support::{Array, Random, for_seeds, positions, run, settings};

/// The length, the taps and the sliding of one dim.
type Dim = (usize, usize, Sliding);

fn places((len, taps, sliding): Dim) -> usize {
    (len + 2 * sliding.padding - (taps - 1) * sliding.dilation - 1) / sliding.stride + 1
}

fn dim(random: &mut Random, longest: usize) -> Dim {
    let (taps, stride, dilation) = (
        random.pick(&[1, 2, 3, 3, 5, 7]),
        random.pick(&[1, 1, 2, 2, 3, 9]),
        random.pick(&[1, 1, 1, 2, 3]),
    );
    let (len, reach) = (random.below(longest + 1), (taps - 1) * dilation + 1);
    let padding = (reach - reach.min(len)).div_ceil(2) + random.pick(&[0, 0, 1, 2, 4]);
    (len, taps, Sliding { stride, padding, dilation })
}

/// The three arrays, each as the sums of the products of the other two. The input's gradient has no
/// product with the padding.
fn by_definition([input, weight, output]: &[Array; 3], dims: [Dim; 2]) -> [Array; 3] {
    let mut sums = [input, weight, output].map(|own| Array::zeros(&own.sizes));
    let [groups, filters, examples, height, width] = output.sizes[..].try_into().unwrap();
    for [g, n, i, j, p, q] in positions([groups, examples, height, width, dims[0].1, dims[1].1]) {
        let at = |(len, _, own): Dim, place: usize, tap: usize| {
            (place * own.stride + tap * own.dilation)
                .checked_sub(own.padding)
                .filter(|&at| at < len)
        };
        let pixel = at(dims[0], i, p).zip(at(dims[1], j, q));
        for f in 0..filters {
            for c in 0..input.sizes[1] {
                let x = pixel.map_or(0.0, |(row, column)| input[[g, c, n, row, column]]);
                let (w, y) = (weight[[g, f, c, p, q]], output[[g, f, n, i, j]]);
                sums[2][[g, f, n, i, j]] += x * w;
                sums[1][[g, f, c, p, q]] += x * y;
                if let Some((row, column)) = pixel {
                    sums[0][[g, c, n, row, column]] += w * y;
                }
            }
        }
    }
    sums
}

fn check(
    random: &mut Random,
    [groups, examples, channels, filters]: [usize; 4],
    dims: [Dim; 2],
    is_small: bool,
) {
    let mut arrays = [
        random.integers(&[groups, channels, examples, dims[0].0, dims[1].0]),
        random.integers(&[groups, filters, channels, dims[0].1, dims[1].1]),
        random.integers(&[groups, filters, examples, places(dims[0]), places(dims[1])]),
    ];
    if random.one_in(3) {
        let spoilt = random.below(3);
        random.spoil(&mut arrays[spoilt]);
    }
    let (expected, wide) = (by_definition(&arrays, dims), random.float());
    let stored = arrays.each_ref().map(|array| {
        let element = random.narrowed(wide);
        random.stored(array, element)
    });
    let results = [ConvolutionResult::Input, ConvolutionResult::Weight, ConvolutionResult::Output];
    for (position, result) in results.into_iter().enumerate() {
        let mut layouts = stored.each_ref().map(|own| own.layout.clone());
        layouts[position] = expected[position].row_major(wide).layout;
        let [input, weight, output] = layouts;
        let convolution =
            Convolution { result, input, weight, output, sliding: dims.map(|dim| dim.2) };
        let operands: Vec<_> = (0..3).filter(|&at| at != position).map(|at| &stored[at]).collect();
        for setting in settings(is_small) {
            let found = run(
                &*convolution.clone().operation(setting),
                &operands,
                &[(wide, expected[position].values.len())],
            );
            assert!(expected[position].is_near(&found[0], 0.0), "{setting:?} {convolution:?}");
        }
    }
}

#[test]
fn any_windows_give_the_sums_of_the_definition() {
    for_seeds(300, |random| {
        let sizes = [
            random.pick(&[1, 1, 2]),
            random.below(4),
            random.pick(&[1, 2, 3, 9]),
            random.pick(&[1, 2, 5, 8, 17]),
        ];
        let dims = [dim(random, 9), dim(random, 20)];
        check(random, sizes, dims, true);
    });
}

#[test]
fn depthwise_windows_give_the_sums_of_the_definition() {
    for_seeds(200, |random| {
        let sizes = [random.pick(&[1, 3, 5]), 1 + random.below(2), 1, 1];
        let (dims, is_small) = ([dim(random, 30), dim(random, 70)], random.one_in(2));
        check(random, sizes, dims, is_small);
    });
}

#[test]
fn winograd_is_exact_on_integers_and_spoils_nothing() {
    for_seeds(60, |random| {
        let is_small = !random.one_in(3);
        let sides: &[_] = if is_small { &[2, 3, 9] } else { &[16, 21, 70] };
        let sizes =
            [random.pick(&[1, 1, 2]), 1 + random.below(2), random.pick(sides), random.pick(sides)];
        let dims = [(); 2].map(|()| {
            let len = if is_small { 3 + random.below(6) } else { 11 + random.below(10) };
            (len, 3, Sliding { stride: 1, padding: random.pick(&[0, 1, 1, 3]), dilation: 1 })
        });
        check(random, sizes, dims, is_small);
    });
}

#[test]
fn large_arrays_take_several_blocks_each_way() {
    for_seeds(12, |random| {
        let (sizes, longest) = random.pick(&[
            ([1, 2, 70, 9], 30),
            ([1, 1, 9, 270], 20),
            ([2, 2, 1, 1], 120),
            ([1, 1, 40, 3], 70),
        ]);
        let dims = [dim(random, longest), dim(random, longest)];
        check(random, sizes, dims, false);
    });
    let line = |len, taps, stride| (len, taps, Sliding { stride, padding: taps / 2, dilation: 1 });
    for_seeds(1, |random| {
        check(random, [1, 1, 1, 1], [line(1, 1, 1), line(7000, 500, 1)], false);
        check(random, [1, 2, 1, 9], [line(1, 1, 1), line(3000, 400, 160)], false);
    });
}

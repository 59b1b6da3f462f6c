//! Attention and its gradients, against their formulas in `f64`.

use cranegrad_kernels::{Attention, Axis, Element};

use crate::support::{Array, Random, Stored, for_seeds, positions, run, settings};

const SCALE: f64 = 0.125;

struct Case {
    /// The query, the key, the value and the cotangent.
    arrays: [Array; 4],
    /// How many consecutive matrices share their keys and values.
    group: usize,
    /// `[matrices, queries, keys]`, with `-inf` for a hidden pair.
    bias: Array,
}

impl Case {
    /// The output, and the gradients of the query, and of the key and the value for each matrix.
    fn by_formula(&self) -> [Array; 4] {
        let [query, key, value, cotangent] = &self.arrays;
        let (&[matrices, queries, width], &[_, keys, columns]) =
            (&query.sizes[..], &value.sizes[..])
        else {
            unreachable!()
        };
        let sizes = [[queries, columns], [queries, width], [keys, width], [keys, columns]];
        let [mut output, mut dq, mut dk, mut dv] =
            sizes.map(|[rows, len]| Array::zeros(&[matrices, rows, len]));
        for [m, i] in positions([matrices, queries]) {
            let (shared, seen) = (
                m / self.group,
                Vec::from_iter((0..keys).filter(|&j| self.bias[[m, i, j]].is_finite())),
            );
            let score = |j: usize| {
                SCALE * (0..width).map(|d| query[[m, i, d]] * key[[shared, j, d]]).sum::<f64>()
                    + self.bias[[m, i, j]]
            };
            let slope = |j: usize| {
                (0..columns).map(|e| cotangent[[m, i, e]] * value[[shared, j, e]]).sum::<f64>()
            };
            let total: f64 = seen.iter().map(|&j| score(j).exp()).sum();
            let mean: f64 = seen.iter().map(|&j| score(j).exp() / total * slope(j)).sum();
            for &j in &seen {
                let weight = score(j).exp() / total;
                let factor = SCALE * weight * (slope(j) - mean);
                for e in 0..columns {
                    output[[m, i, e]] += weight * value[[shared, j, e]];
                    dv[[m, j, e]] += weight * cotangent[[m, i, e]];
                }
                for d in 0..width {
                    dq[[m, i, d]] += factor * key[[shared, j, d]];
                    dk[[m, j, d]] += factor * query[[m, i, d]];
                }
            }
        }
        [output, dq, dk, dv]
    }
}

/// A mask that is the same for all queries or not, of bools or of floats, and what it adds to the scores.
fn mask(
    random: &mut Random,
    sizes @ [matrices, queries, keys]: [usize; 3],
    wide: Element,
) -> (Stored, Array) {
    let (rows, is_bool, band) =
        (random.pick(&[1, queries]), random.one_in(2), 1 + random.below(keys + 1));
    let (mut given, mut bias) = (random.integers(&[matrices, rows, keys]), Array::zeros(&sizes));
    for at @ [_, i, j] in positions([matrices, rows, keys]) {
        let is_seen = given[at] > -3.0 && i.abs_diff(j) < band;
        given[at] = match is_bool {
            true => f64::from(is_seen),
            false if is_seen => given[at],
            false => f64::NEG_INFINITY,
        };
    }
    for [m, i, j] in positions(sizes) {
        bias[[m, i, j]] =
            if is_bool { given[[m, i % rows, j]].ln() } else { given[[m, i % rows, j]] };
    }
    let mut stored = random.stored(&given, if is_bool { Element::Bool } else { wide });
    stored.layout.dims[0] = (queries, if rows == 1 { 0 } else { stored.layout.dims[0].1 });
    (stored, bias)
}

fn check(random: &mut Random, [queries, keys]: [usize; 2], is_small: bool) {
    let (shared, group, wide) = (1 + random.below(2), random.pick(&[1, 1, 2, 3]), random.float());
    let (matrices, [width, columns]) =
        (shared * group, [(); 2].map(|()| random.pick(&[1, 5, 16, 19, 32])));
    let sizes = [
        [matrices, queries, width],
        [shared, keys, width],
        [shared, keys, columns],
        [matrices, queries, columns],
    ];
    let mut case = Case {
        arrays: sizes.map(|own| random.integers(&own)),
        group,
        bias: Array::zeros(&[matrices, queries, keys]),
    };
    let (is_causal, mut given) = (random.one_in(3), None);
    if is_causal {
        positions([matrices, queries, keys])
            .filter(|[_, i, j]| j > i)
            .for_each(|at| case.bias[at] = f64::NEG_INFINITY);
    } else if queries > 0 && !random.one_in(3) {
        let (stored, bias) = mask(random, [matrices, queries, keys], wide);
        (given, case.bias) = (Some(stored), bias);
    }
    // What no query sees may hold anything.
    for [s, j] in positions([shared, keys]) {
        if positions([group, queries]).all(|[g, i]| case.bias[[s * group + g, i, j]].is_infinite())
        {
            (case.arrays[1][[s, j, 0]], case.arrays[2][[s, j, 0]]) = (f64::NAN, f64::INFINITY);
        }
    }
    let has_gradients = !random.one_in(5);
    if !has_gradients {
        random.spoil(&mut case.arrays[2]);
    }

    let mut stored = case.arrays.each_ref().map(|array| {
        let element = random.narrowed(wide);
        random.stored(array, element)
    });
    for position in [1, 2] {
        stored[position].layout.batch =
            Axis::new([(shared, stored[position].batch_stride), (group, 0)]);
    }
    let mut scale = Array { sizes: vec![1; 3], values: vec![SCALE] }.row_major(wide);
    (scale.layout.batch, scale.layout.dims) =
        (Axis::new([(matrices, 0)]), vec![(queries, 0), (keys, 0)]);
    let [query, key, value, cotangent] = stored.each_ref().map(|own| own.layout.clone());
    let attention = Attention {
        query,
        key,
        value,
        scale: scale.layout.clone(),
        mask: given.as_ref().map(|own| own.layout.clone()),
        is_causal,
    };
    let operands: Vec<_> = stored[..3].iter().chain([&scale]).chain(&given).collect();

    let (expected, tolerance) =
        (case.by_formula(), if wide == Element::F32 { 2e-4 } else { 1e-12 });
    let layout = |position: usize| expected[position].row_major(wide).layout;
    let wanted: Vec<_> = (1..4).filter(|_| has_gradients && !random.one_in(4)).collect();
    for setting in settings(is_small) {
        let output = attention.clone().output(layout(0), setting);
        let found = run(&*output, &operands, &[(wide, expected[0].values.len())]);
        assert!(expected[0].is_near(&found[0], tolerance), "{setting:?} {attention:?}");

        let layouts =
            [1, 2, 3].map(|position| wanted.contains(&position).then(|| layout(position)));
        let gradients = attention.clone().gradients(cotangent.clone(), layouts, setting);
        let results: Vec<_> =
            wanted.iter().map(|&position| (wide, expected[position].values.len())).collect();
        for (&position, found) in
            wanted.iter().zip(run(&*gradients, &[&operands[..], &[&stored[3]]].concat(), &results))
        {
            assert!(
                expected[position].is_near(&found, tolerance),
                "{position} {setting:?} {attention:?}"
            );
        }
    }
}

#[test]
fn small_arrays_give_the_formula() {
    for_seeds(400, |random| {
        let sizes = [random.pick(&[0, 1, 1, 2, 5, 11]), random.below(14)];
        check(random, sizes, true);
    });
}

#[test]
fn several_blocks_tiles_and_parts_give_the_formula() {
    for_seeds(24, |random| {
        let sizes = random.pick(&[[1, 700], [3, 530], [49, 49], [200, 140], [100, 270]]);
        check(random, sizes, false);
    });
}

#[test]
fn the_mean_of_the_largest_floats_does_not_overflow() {
    let filled = |sizes: &[usize], value: f64| Array {
        values: vec![value; sizes.iter().product()],
        sizes: sizes.to_vec(),
    };
    let stored = [
        filled(&[1, 9, 1], 0.0),
        filled(&[1, 8, 1], 0.0),
        filled(&[1, 8, 1], 2e38),
        filled(&[1, 9, 8], 1.0),
    ];
    let stored = stored.map(|array| array.row_major(Element::F32));
    let [query, key, value, scale] = stored.each_ref().map(|own| own.layout.clone());
    for setting in settings(true) {
        let attention = Attention {
            query: query.clone(),
            key: key.clone(),
            value: value.clone(),
            scale: scale.clone(),
            mask: None,
            is_causal: false,
        };
        let found = run(
            &*attention.output(query.clone(), setting),
            &stored.each_ref(),
            &[(Element::F32, 9)],
        );
        assert!(filled(&[9], 2e38).is_near(&found[0], 1e32), "{found:?}");
    }
}

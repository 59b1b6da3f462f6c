//! The assertions that other tests compare floats with let no wrong result pass for inf or NaN.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::{all_close_to_scale, assert_close, vector};
use crate::{assert_same, gpu, on};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// What was got, what was wanted, and whether they agree to within a thousandth.
const CASES: [([f64; 2], [f64; 2], bool); 8] = [
    ([INF, 1.0001], [INF, 1.0], true),
    ([5.0, 1.0], [INF, 1.0], false),
    ([-INF, 1.0], [INF, 1.0], false),
    ([NAN, 1.0], [INF, 1.0], false),
    ([INF, 2.0], [INF, 1.0], false),
    ([INF, 1.0], [5.0, 1.0], false),
    ([NAN, 1.0], [5.0, 1.0], false),
    ([5.0, 1.0], [NAN, 1.0], false),
];

fn passes(assertion: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(assertion)).is_ok()
}

#[test]
fn an_infinity_matches_only_itself_and_widens_no_margin() {
    for (got, want, agree) in CASES {
        let verdicts = [
            passes(|| assert_close(&vector(&got), &want, 1e-3)),
            passes(|| assert_same(&on(gpu(), &vector(&got)), &vector(&want), 1e-3)),
            all_close_to_scale(&got, &want, 1e-3),
        ];
        assert_eq!(verdicts, [agree; 3], "{got:?} for {want:?}");
    }
}

#[test]
fn nan_matches_nan_only_between_devices() {
    let nan = vector(&[NAN]);
    assert_same(&on(gpu(), &nan), &nan, 1e-3);
    assert!(!passes(|| assert_close(&nan, &[NAN], 1e-3)));
}

#[test]
fn a_missing_result_is_noticed() {
    assert!(!passes(|| assert_same(&Vec::new(), &vec![vector(&[1.0])], 1e-3)));
}

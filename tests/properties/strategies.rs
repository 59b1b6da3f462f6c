//! What the strategies reach, and what they shrink to.

use cranegrad::testing::strategies::*;
use cranegrad::{DType, Tensor};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{TestError, TestRunner};

use crate::seeded;
use crate::support::values as numbers;

fn drawn<S: Strategy>(strategy: S) -> Vec<S::Value> {
    let mut runner = TestRunner::deterministic();
    (0..300).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

#[test]
fn special_values_are_the_ends_of_each_range() {
    let reaches = |dtype, wanted: &[f64]| {
        let drawn: Vec<_> = drawn(special(dtype)).iter().map(|x| format!("{x:?}")).collect();
        assert!(wanted.iter().all(|x| drawn.contains(&format!("{x:?}"))), "{dtype}: {drawn:?}");
    };
    reaches(DType::F64, &[-0.0, f64::NAN, f64::INFINITY, f64::MIN, f64::MIN_POSITIVE, 5e-324]);
    reaches(DType::F16, &[65504.0, 2_f64.powi(-14), -2_f64.powi(-24)]);
    reaches(DType::F8E4M3, &[448.0, f64::NAN, 2_f64.powi(-9)]);
    reaches(DType::I8, &[-128.0, 127.0]);
    reaches(DType::U8, &[255.0]);
}

#[test]
fn layouts_include_transposed_spread_offset_and_expanded_ones() {
    let samples = drawn(strided(DType::F32, vec![2, 3], 0.0..1.0));
    for strides in [[3, 1], [1, 2], [6, 2], [0, 1]] {
        assert!(
            samples.iter().any(|sample| sample.strides == strides && sample.offset > 0),
            "{strides:?}"
        );
    }
    assert!(
        samples.iter().all(|sample| numbers(&sample.tensor().unwrap()).iter().all(|&x| x <= 1.0))
    );
    assert!(
        drawn(contiguous(DType::I8, vec![2, 3], 0.0..1.0))
            .iter()
            .all(|sample| sample.strides == [3, 1])
    );
}

#[test]
fn a_failure_shrinks_to_a_small_case() {
    let tensors = shape(0..=4, 0..=6).prop_flat_map(|shape| strided(DType::F32, shape, -4.0..4.0));
    let is_short = |sample: Sample| {
        prop_assert!(sample.shape.iter().all(|&size| size < 3));
        Ok(())
    };
    let config = ProptestConfig { max_shrink_iters: 1 << 20, ..seeded(100) };
    let Err(TestError::Fail(_, sample)) = TestRunner::new(config).run(&tensors, is_short) else {
        panic!("no failure")
    };
    assert_eq!((sample.shape, sample.strides, sample.offset), (vec![3], vec![1], 0));
    assert!(sample.storage.iter().all(|x| x.abs() < 1e-3), "{:?}", sample.storage);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_layout_changes_no_result([a, b] in (dtype(), broadcastable(0..=3, 0..=5)).prop_flat_map(|(dtype, shapes)| shapes.map(|shape| strided(dtype, shape, values(dtype))))) {
        let results = |a: &Tensor, b: &Tensor| -> cranegrad::Result<_> { Ok(format!("{:?}", numbers(&(a.maximum(b)?, a.lt(b)?, a.mul(b)?)))) };
        let dense = |x: &Tensor| Tensor::from_vec(numbers(x), x.shape())?.to(x.dtype());
        let (a, b) = (a.tensor()?, b.tensor()?);
        prop_assert_eq!(results(&a, &b)?, results(&dense(&a)?, &dense(&b)?)?);
    }
}

#[test]
fn a_shrunk_sample_prints_its_values() {
    let samples = strided(DType::F32, vec![2, 2], 0.1..4.0);
    let outcome = TestRunner::new(seeded(200)).run(&samples, |sample| {
        prop_assert!(sample.strides != [1, 2]);
        Ok(())
    });
    let (mut runner, plain) = (TestRunner::deterministic(), Just(0.1));
    let shown = strided(DType::BF16, vec![2], plain).new_tree(&mut runner).unwrap().current();
    assert!(
        format!("{shown:?}").starts_with("bf16[2] = [0.100097656, 0.100097656] with the strides [")
    );
    let message = outcome.map_or_else(|error| error.to_string(), |()| "it passed".into());
    assert!(message.contains("f32[2, 2] = [0.1"), "{message}");
}

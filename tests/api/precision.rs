//! Values and gradients that fit their dtype, where a plain formula would leave its range.

use cranegrad::float8::{self, Histories};
use cranegrad::{BatchNormOptions, DType, Result, Tensor, eval, jvp};

use crate::support::{Function, Way, values, vector};

/// Asserts that each element is within the share `tolerance` of what is wanted, however small.
#[track_caller]
fn assert_relative(got: &[f64], want: &[f64], tolerance: f64) {
    let is_close = |(a, b): (&f64, &f64)| a == b || (a / b - 1.0).abs() <= tolerance;
    assert!(got.len() == want.len() && got.iter().zip(want).all(is_close), "{got:?}, not {want:?}");
}

/// The output, and then the gradients, in each way.
fn every_way(function: Function, args: &[Tensor]) -> [Vec<f64>; 4] {
    [Way::Jit, Way::Interpreter, Way::Split, Way::Tape].map(|way| {
        eprintln!("{way:?}");
        values(&way.run(function, args).unwrap())
    })
}

fn of(dtype: DType, elements: &[f64]) -> Tensor {
    let narrowed = vector(elements).to(dtype).unwrap();
    eval(&narrowed).unwrap();
    narrowed
}

#[test]
fn more_ties_than_f16_can_count_share_the_gradient() {
    let ties = [of(DType::F16, &vec![1.0; 70_000])];
    for extreme in [Tensor::amax, Tensor::amin] {
        for way in [Way::Jit, Way::Split, Way::Tape] {
            let gradient = values(&way.run(&|x| extreme(&x[0], &[0], false), &ties).unwrap().1);
            assert_relative(&[gradient[0], gradient[69_999]], &[1.0 / 70_000.0; 2], 3e-3);
        }
    }
}

#[test]
fn the_gradients_of_many_uses_add_up_in_f32() {
    let x = [of(DType::BF16, &[1.0])];
    // In `bf16`, 260 + 1 is 260.
    let uses = |x: &[Tensor]| {
        let parts = [1, 1, 1, 1, 256, 1, 1, 1, 1].map(|factor| x[0].mul(factor).unwrap());
        Tensor::cat(parts, 0)
    };
    for got in every_way(&uses, &x) {
        assert_eq!(got.last(), Some(&264.0));
    }
}

#[test]
fn the_gradient_of_a_divisor_is_right_wherever_it_fits() {
    // Each is a dividend, a divisor and the scale of the loss.
    let singles = [
        [0.0, 1e-39, 1.0],
        [1e-30, 1e-20, 1e25],
        [1.0, 1e-25, 1e-20],
        [1.0, 1e25, 1e20],
        [1e30, 1e10, 1e20],
        [1e-37, 1e-20, 1e-30],
    ];
    let halves = [[1e-4, 1e-2, 1024.0], [1.0, 1e-3, 1e-3], [1e-4, 100.0, 6e4], [0.0, 1e-7, 1.0]];
    for (dtype, cases, tolerance) in [(DType::F32, &singles[..], 1e-6), (DType::F16, &halves, 1e-3)]
    {
        let column = |at: usize| of(dtype, &cases.iter().map(|case| case[at]).collect::<Vec<_>>());
        let [p, q, g] = [0, 1, 2].map(column);
        let exact = |n: usize| -values(&g)[n] * values(&p)[n] / values(&q)[n].powi(2);
        let want: Vec<_> = (0..cases.len()).map(exact).collect();
        for got in every_way(&|q| p.div(&q[0])?.mul(&g), std::slice::from_ref(&q)) {
            assert_relative(&got[cases.len()..], &want, tolerance);
        }
        let (_, tangent) = jvp(&q, &g, |q| p.div(q)).unwrap();
        assert_relative(&values(&tangent), &want, tolerance);
    }
}

#[test]
fn a_slope_that_f16_cannot_hold_does_not_overflow() {
    let (x, g) = ([of(DType::F16, &[2_f64.powi(-12)])], of(DType::F16, &[2_f64.powi(-10)]));
    let exponent = of(DType::F16, &[-0.75]);
    for got in every_way(&|x| x[0].pow(&exponent)?.mul(&g), &x) {
        assert_relative(&got, &[0.5, -1536.0], 1e-3);
    }
    let (x, g) = ([of(DType::F16, &[0.125])], of(DType::F16, &[40_960.0]));
    for got in every_way(&|x| x[0].mul(&x[0])?.mul(&g), &x) {
        assert_eq!(got, [640.0, 10_240.0]);
    }
}

/// The norms that centre their input, each over all the elements of a vector.
const CENTRING_NORMS: [fn(&Tensor, f64) -> Result<Tensor>; 3] = [
    |x, eps| x.layer_norm(x.sizes(), None, None, eps),
    |x, eps| x.reshape([1, 1, -1])?.group_norm(1, None, None, eps)?.flatten(0, 2),
    |x, eps| {
        let options = BatchNormOptions::default().training(true).eps(eps);
        x.unsqueeze(1)?.batch_norm_with(None, None, None, None, options)?.flatten(0, 1)
    },
];

#[test]
fn equal_values_have_no_spread() -> Result<()> {
    for (dtype, value) in [(DType::F32, 1234.567), (DType::F32, -3e38), (DType::F64, 1234.567)] {
        let x = of(dtype, &[value; 768]);
        for norm in CENTRING_NORMS {
            assert_eq!(values(&norm(&x, 1e-5)?), [0.0; 768]);
        }
        let spread = |x: &[Tensor]| x[0].std(&[0], 1.0, true)?.add(x[0].var(&[0], 1.0, true)?);
        for got in every_way(&spread, &[x]) {
            assert_eq!(got, [0.0; 769]);
        }
    }
    Ok(())
}

#[test]
fn std_and_var_hold_at_any_scale() -> Result<()> {
    let std = (7.0_f64 / 3.0).sqrt();
    let slopes = [-4.0 / 3.0, -1.0 / 3.0, 5.0 / 3.0];
    let scales = [1e-30, 1e20, 5e37].map(|scale| (DType::F32, scale));
    for (dtype, scale) in scales.into_iter().chain([(DType::F64, 1e-200), (DType::F64, 1e200)]) {
        let x = [of(dtype, &[1.0, 2.0, 4.0].map(|x| x * scale))];
        let want = [&[std * scale][..], &slopes.map(|slope| slope / (2.0 * std))].concat();
        for got in every_way(&|x| x[0].std(&[0], 1.0, false), &x) {
            assert_relative(&got, &want, 1e-6);
        }
        let (_, gradient) = Way::Tape.run(&|x| x[0].var(&[0], 1.0, false), &x)?;
        assert_relative(&values(&gradient), &slopes.map(|slope| slope * scale), 1e-6);
    }
    let wide = of(DType::F32, &[1e19, -1e19].repeat(50));
    assert_relative(&values(&wide.var(&[0], 0.0, false)?), &[1e38], 1e-6);
    Ok(())
}

#[test]
fn norms_hold_at_any_scale() -> Result<()> {
    let rms_norm: fn(&Tensor, f64) -> _ = |x, eps| x.rms_norm(x.sizes(), None, eps);
    let (elements, weights) = ([1.0, 2.0, 4.0, -3.0, 3.0], vector(&[1.0, -2.0, 0.5, 3.0, 7.0]));
    for norm in CENTRING_NORMS.into_iter().chain([rms_norm]) {
        let weighted = |x: &[Tensor]| norm(&x[0], 1e-80)?.mul(weights.to(x[0].dtype())?);
        let (output, gradient) = Way::Tape.run(&weighted, &[vector(&elements)])?;
        for scale in [1e-30, 1e20, 8e37] {
            let want = values(&(output.clone(), gradient[0].div(scale)?));
            for way in [Way::Jit, Way::Tape] {
                let got = way.run(&weighted, &[of(DType::F32, &elements.map(|x| x * scale))])?;
                assert_relative(&values(&got), &want, 1e-4);
            }
        }
    }
    Ok(())
}

#[test]
fn a_norm_sees_a_spread_of_one_ulp() -> Result<()> {
    let x = vector(&[1234.567_f32, 1234.567_f32.next_up()].repeat(384));
    for norm in CENTRING_NORMS {
        assert_relative(&values(&norm(&x, 1e-30)?), &[-1.0, 1.0].repeat(384), 1e-5);
    }
    Ok(())
}

#[test]
fn float8_products_hold_at_any_scale() -> Result<()> {
    let row = |elements: &[f64]| of(DType::F32, elements).unsqueeze(0);
    for (x, w) in [(1e-20, 1e20), (1e-38, 1e30), (1e-18, 1e-18), (1e18, 1e18)] {
        let layer = |args: &[Tensor]| float8::linear(&args[0], &args[1], None);
        let got = Way::Tape.run(&layer, &[row(&[x])?, row(&[w])?])?;
        // The scale for 1e-38 is the largest `f32`, which makes it 3.4. That rounds to 3.5.
        assert_relative(&values(&got), &[x * w, w, x], if x < 1e-36 { 0.03 } else { 1e-6 });
    }
    let orthogonal = float8::linear(&row(&[1e26, 0.0])?, &row(&[0.0, 1e26])?, None)?;
    assert_eq!(values(&orthogonal), [0.0]);
    Ok(())
}

#[test]
fn one_bad_step_does_not_spoil_delayed_scaling() -> Result<()> {
    let matrix = |element: f32| Tensor::from_slice(&[element], [1, 1]);
    for bad in [f32::INFINITY, f32::NAN] {
        let histories = Histories::new(4)?;
        let step = |x: f32| {
            let g = matrix(x)?;
            let layer = |w: &[Tensor]| float8::linear_delayed(&g, &w[0], None, &histories)?.mul(&g);
            Way::Tape.run(&layer, &[matrix(1.0)?])
        };
        step(bad)?;
        assert_eq!(values(&step(2.0)?), [4.0, 4.0]);
        step(bad)?;
        assert_eq!(values(&step(1.0)?), [1.0, 1.0]);
    }
    Ok(())
}

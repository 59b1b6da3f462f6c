//! Each of the CPU's routes for a convolution, at sizes that take it.

use cranegrad::{ConvOptions, DType, Result, Tensor, jit};

use crate::support::{
    Function, Way, assert_like_interpreter, values, vector, wave, with_gradients,
};

fn padded(groups: usize) -> impl Fn(&[Tensor]) -> Result<Tensor> {
    move |args| {
        let options = ConvOptions::default().padding(&[1]).groups(groups as i64);
        args[0].conv2d_with(&args[1], None, options)
    }
}

/// An input, a weight and a number of groups: for Winograd's method, the direct one, and planes.
const ROUTES: [([usize; 4], [usize; 4], usize); 3] = [
    ([1, 17, 11, 13], [18, 17, 3, 3], 1),
    ([1, 9, 5, 6], [10, 9, 3, 3], 1),
    ([2, 3, 11, 13], [3, 1, 3, 3], 3),
];

#[test]
fn each_route_gives_the_definition() {
    for (input, weight, groups) in ROUTES {
        assert_like_interpreter(&padded(groups), &[wave(&input), wave(&weight)], 1e-5);
    }
}

#[test]
fn an_extreme_pixel_reaches_only_the_windows_that_hold_it() -> Result<()> {
    for (input, weight, groups) in ROUTES {
        for extreme in [f64::INFINITY, f64::NAN, 1e30] {
            let args = [wave(&input), wave(&weight)];
            let clean = values(&padded(groups)(&args)?);
            args[0].select(0, 0)?.select(0, 0)?.select(0, 2)?.select(0, 3)?.fill_(extreme)?;
            let spoilt = values(&padded(groups)(&args)?);
            let is_changed = |(a, b): &(&f64, f64)| b.is_nan() || (*a - b).abs() > 1e-4;
            let changed = clean.iter().zip(spoilt).filter(is_changed).count();
            assert_eq!(changed, 9 * weight[0] / groups, "{input:?} with {extreme}");
        }
    }
    Ok(())
}

#[test]
fn an_infinite_weight_leaves_the_gradient_finite_where_it_does_not_reach() -> Result<()> {
    let weight = vector(&[f32::INFINITY, 2.0]).reshape([1, 1, 1, 2])?;
    let args = [Tensor::ones([1, 1, 1, 3], DType::F32)?, weight];
    let plain = |args: &[Tensor]| args[0].conv2d_with(&args[1], None, ConvOptions::default());
    for way in Way::ALL {
        let (_, gradients) = way.run(&plain, &args)?;
        assert_eq!(values(&gradients[0]), [f64::INFINITY, f64::INFINITY, 2.0], "{way:?}");
    }
    Ok(())
}

#[test]
fn patches_and_global_pools_are_left_to_matmuls_and_loops() -> Result<()> {
    let patches =
        |args: &[Tensor]| args[0].conv2d_with(&args[1], None, ConvOptions::default().stride(&[4]));
    let pooled = |args: &[Tensor]| args[0].max_pool2d(&[12]);
    let args = [wave(&[2, 3, 12, 12]), wave(&[5, 3, 4, 4])];
    for function in [&patches as Function, &pooled] {
        assert_like_interpreter(function, &args, 1e-5);
        let report = jit(|args: &[Tensor]| with_gradients(function, args)).inspect(&args[..])?;
        assert!(report.composites.is_empty(), "{report}");
    }
    Ok(())
}

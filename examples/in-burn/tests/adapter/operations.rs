//! Each operation against `flex`: its gradient, and its values with and without autodiff, whose recordings differ.

use burn::nn::Relu;
use burn::prelude::*;
use burn::tensor::ops::{
    AttentionModuleOptions, AvgPoolOptions, ConvOptions, ConvTransposeOptions,
};
use burn::tensor::ops::{
    GridSampleOptions, GridSamplePaddingMode, InterpolateMode, InterpolateOptions,
};
use burn::tensor::ops::{MaxPoolOptions, PadMode, UnfoldOptions};
use burn::tensor::{DType, IndexingUpdateOp as Update, IntDType, activation, module, s};
use cranegrad::burn::compile;

use crate::{are_close, autodiff, wave};

/// Its name, and what it makes of a tensor of the shape `[2, 2, 4, 5]`.
type Case = (&'static str, fn(Tensor<4>) -> Tensor<1>);

macro_rules! cases {
    (|$x:ident| $($result:expr),* $(,)?) => {
        &[$((stringify!($result), |$x| { let $x = || $x.clone(); $result.reshape([-1]) })),*]
    };
}

#[track_caller]
fn assert_same(cases: &[Case]) {
    let mut faults = Vec::new();
    for &(name, case) in cases {
        for device in [Device::flex(), autodiff()] {
            let x = wave([2, 2, 4, 5], &device).set_require_grad(device.is_autodiff());
            let with_gradient = |y: Tensor<1>| {
                let gradients = y.is_tracked().then(|| {
                    (y.clone() * wave(y.dims(), &device).cast(y.dtype())).sum().backward()
                });
                (y, gradients.and_then(|gradients| x.grad(&gradients)))
            };
            let theirs = with_gradient(case(x.clone()));
            let fault = match compile(move |_: &Relu, x| case(x))
                .forward(&Relu, x.clone())
                .map(with_gradient)
            {
                Err(error) => error.to_string(),
                Ok((ours, _)) if !are_close(&ours, &theirs.0) => {
                    format!("{ours} is not {}", theirs.0)
                }
                Ok((_, gradient)) => match (gradient, theirs.1) {
                    (None, None) => continue,
                    (Some(ours), Some(theirs)) if are_close(&ours, &theirs) => continue,
                    _ => "the gradients differ".into(),
                },
            };
            faults.push(format!("{name} on {device:?}: {fault}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Other values of the same shape.
fn other(x: Tensor<4>) -> Tensor<4> {
    x.flip([0, 3])
}

/// Integers from -9 to 9.
fn whole(x: Tensor<4>) -> Tensor<4, Int> {
    (x * 10.0).int()
}

/// Has many ties, and the gradient of `x`.
fn tied(x: Tensor<4>) -> Tensor<4> {
    let zeros = x.clone() - (x.clone() * 1.0).detach();
    whole(x / 4.0).float() + zeros
}

/// Has ties, zeros, infinities and NaNs.
fn special(x: Tensor<4>) -> Tensor<4> {
    let halves = whole(x).float() / 2.0;
    let infinite = halves.clone().mask_fill(halves.clone().equal_elem(4.5), f32::INFINITY);
    infinite.mask_fill(halves.equal_elem(-1.0), f32::NAN)
}

/// The first elements of `x`, in this shape.
fn part<const D: usize>(x: Tensor<4>, shape: [usize; D]) -> Tensor<D> {
    x.reshape([-1]).narrow(0, 0, shape.iter().product()).reshape(shape)
}

fn indices<const N: usize>(x: Tensor<4>, indices: [i32; N]) -> Tensor<1, Int> {
    Tensor::from_ints(indices, &x.device())
}

#[test]
fn arithmetic() {
    assert_same(cases!(
        |x| (x() + other(x())) * (x() - 2.0) / (other(x()) + 3.0) - x().abs() * 0.5
            + x().neg().exp() / 3.0,
        (x() + 2.0).log() + x().abs().log1p() * x().erf() + (x() + 2.0).sqrt().recip(),
        x().sin() + x().cos() * x().tan() + x().sinh() * x().cosh() + x().tanh(),
        (x() * 0.5).asin()
            + (x() * 0.3).acos() * x().atan()
            + x().asinh() * (x() + 3.0).acosh()
            + (x() * 0.5).atanh(),
        x().atan2(other(x())) + x().hypot(other(x())),
        (x() + 2.0).powf(other(x())) + (x() + 2.0).powf_scalar(1.5) + x().powi_scalar(3),
        x().remainder(other(x()) - 1.3) + x().remainder_scalar(0.3),
        x().clamp(-0.5, 0.2) + x().clamp_min(0.1) * x().clamp_max(0.3),
        Tensor::cat(
            vec![
                special(x()).round(),
                special(x()).floor(),
                special(x()).ceil(),
                special(x()).trunc()
            ],
            0
        ),
        Tensor::cat(
            vec![
                special(x()).sign(),
                special(x()).clamp(-1.0, 1.0),
                activation::relu(special(x()))
            ],
            0
        ),
        special(x()).is_nan().float()
            + special(x()).is_inf().float() * 2.0
            + special(x()).int().float(),
        (x() * 300.0).cast(IntDType::I8).float() + (x() * 300.0).cast(IntDType::U8).float(),
        x().matmul(other(x()).narrow(0, 0, 1).swap_dims(2, 3)),
        x().cast(DType::F64).exp() + x().cast(DType::F16).cast(DType::F64),
    ));
}

#[test]
fn sums_of_matmuls() {
    fn term(x: Tensor<4>, depth: usize) -> Tensor<2> {
        part(x.clone(), [7, depth]).matmul(part(x.cos(), [depth, 8]))
    }
    assert_same(cases!(
        |x| term(x(), 1) + term(other(x()), 2) + term(x().exp(), 3),
        term(x(), 2) + term(x(), 9) + term(x(), 2).narrow(0, 0, 1),
        {
            let shared = term(x(), 2);
            (shared.clone() + term(other(x()), 1)) * shared
        },
        part(x(), [3, 4, 2]).matmul(part(other(x()), [3, 2, 5])).sum_dim(0),
        part(x(), [3, 4, 2]).matmul(part(other(x()), [1, 2, 5])).sum_dim(0),
        part(x(), [3, 4, 2]).matmul(part(other(x()), [3, 2, 5])).sum_dim(1),
    ));
}

#[test]
fn integers_and_bools() {
    assert_same(cases!(
        |x| (whole(x()) / 4
            + whole(x()) / (whole(other(x())) - 10) * 10
            + whole(x()).remainder_scalar(-4) * 100)
            .float(),
        (whole(x()).abs() - whole(x()).sign() * whole(x()).powi_scalar(3)
            + whole(x()).clamp(-2, 3))
        .float(),
        (whole(x()).mean_dim(3)
            + whole(x()).sum_dim(3) * whole(x()).max_dim(3)
            + whole(x()).prod_dim(3))
        .float(),
        (whole(x()).cumsum(3) + whole(x()).cummin(2) * 100).float(),
        whole(x()).powi(whole(other(x()) / 3.0).abs()).float(),
        whole(x()).matmul(whole(x()).swap_dims(2, 3)).float(),
        whole(x())
            .bitwise_and(whole(other(x())))
            .bitwise_xor_scalar(5)
            .bitwise_or(whole(x() / 2.0))
            .bitwise_not()
            .float(),
        whole(x())
            .bitwise_xor(whole(other(x())))
            .bitwise_and_scalar(14)
            .bitwise_or_scalar(1)
            .float(),
        (whole(x()).bitwise_left_shift_scalar(34)
            + whole(x()).bitwise_right_shift(whole(other(x()))))
        .float(),
        (whole(x()).bitwise_right_shift_scalar(1)
            + whole(x()).bitwise_left_shift(whole(other(x())).abs()))
        .float(),
        {
            let (a, b) = (|| whole(x() / 3.0), || whole(other(x()) / 3.0));
            let all = [
                a().equal(b()),
                a().not_equal(b()),
                a().greater(b()),
                a().greater_equal(b()),
                a().lower(b()),
                a().lower_equal(b()),
            ];
            Tensor::cat(all.into(), 0).float()
        },
        {
            let a = || special(x());
            let all = [
                a().equal_elem(2),
                a().not_equal_elem(2),
                a().greater_elem(2),
                a().greater_equal_elem(2),
                a().lower_elem(2),
                a().lower_equal_elem(2),
            ];
            Tensor::cat(all.into(), 0).int().float()
        },
        {
            let (a, b) = (|| x().greater_elem(0.0), || other(x()).greater_elem(0.5));
            Tensor::cat(
                vec![
                    a().bool_and(b()),
                    a().bool_or(b()),
                    a().bool_xor(b()),
                    a().bool_not(),
                    b().any_dim(1),
                    a().all_dim(1),
                ],
                1,
            )
            .float()
        },
        x().greater_elem(0.0).any().float() + x().greater_elem(0.0).all().float() * 2.0,
        x().tril(1)
            + Tensor::<1, Int>::arange(0..5, &x().device()).float().unsqueeze()
                * x().full_like(2.0)
            + x().ones_like(),
    ));
}

#[test]
fn activations() {
    use activation::*;
    assert_same(cases!(
        |x| relu(x()) + leaky_relu(x(), 0.2) * prelu(x(), part(x(), [2])),
        gelu(x() * 3.0),
        sigmoid(x() * 3.0) + hard_sigmoid(x(), 2.0, 0.3) * log_sigmoid(x() * 3.0),
        softmax(x(), 3) + log_softmax(x(), 1) * softmin(x(), 2),
    ));
}

#[test]
fn reductions_and_order() {
    assert_same(cases!(
        |x| x().sum()
            + x().mean() * x().max()
            + x().min() * x().max_abs()
            + (x() * 0.1 + 1.0).prod(),
        x().sum_dim(2)
            + x().mean_dim(2) * x().max_dim(2)
            + x().min_dim(2) * x().max_abs_dim(2)
            + x().prod_dim(2),
        x().sum_dims(&[0, 2]),
        x().round(),
        tied(x()).max_dim(3),
        (special(x()).argmax(3) * 10 + special(x()).argmin(3)).float() + special(x()).max_dim(3),
        {
            let (values, at) = x().max_dim_with_indices(3);
            values + at.float()
        },
        {
            let (values, at) = x().min_dim_with_indices(2);
            values + at.float()
        },
        x().cumsum(3) + x().cumprod(2),
        x().cummax(3) + x().cummin(2) * 2.0,
        x().sort(3) + x().argsort_descending(2).float(),
        {
            let (values, at) = x().sort_descending_with_indices(3);
            values + at.float()
        },
        x().topk(2, 3) + x().argtopk(2, 3).float(),
        {
            let (values, at) = x().topk_with_indices(3, 2);
            values + at.float()
        },
    ));
}

#[test]
fn shapes_and_slices() {
    assert_same(cases!(
        |x| Tensor::cat(vec![x().permute([1, 0, 3, 2]), x().swap_dims(2, 3).repeat_dim(1, 2)], 1),
        x().narrow(1, 1, 1).expand([3, 2, 2, 4, 5]),
        x().unfold::<5, _>(3, 2, 2),
        x().slice(s![1.., .., 0..4;-2, 1..5;3]),
        x().slice(s![.., .., 1..4;-1, 0..5;-3]),
        x().slice_assign(s![.., 0..1, 0..4;-2, 1..4], part(x().exp(), [2, 1, 2, 3])),
        {
            let assigned = x().slice_assign(s![0..1], part(x().exp(), [1, 2, 4, 5]));
            assigned.clone().slice(s![1..2]) * assigned.slice(s![0..1])
        },
        {
            let once = x().slice_assign(s![.., .., .., 1..4], part(x().exp(), [2, 2, 4, 3]));
            let twice = once.slice_assign(s![.., .., .., 0..2], part(x().cos(), [2, 2, 4, 2]));
            let across = twice.clone().slice_assign(s![.., .., 3..4], part(x(), [2, 2, 1, 5]));
            Tensor::cat(vec![twice.narrow(3, 1, 4), across.narrow(3, 2, 1)], 3)
        },
        x().mask_where(x().greater_elem(0.2), other(x())).mask_fill(x().lower_elem(-0.5), 7.0),
        x().pad([(1, 0), (0, 2)], PadMode::Constant(3.0)),
        x().pad([(1, 0), (0, 0), (2, 1), (0, 3)], PadMode::Reflect),
        x().pad([(1, 2), (2, 0)], PadMode::Edge),
    ));
}

#[test]
fn indexing() {
    assert_same(cases!(
        |x| x().select(3, indices(x(), [4, 0, 4])),
        x().gather(3, whole(x()).remainder_scalar(5)),
        x().scatter(3, whole(x()).remainder_scalar(5), other(x()), Update::Add),
        x().scatter(3, x().argsort(3), other(x()), Update::Assign),
        x().detach().mul_scalar(1.0).scatter(
            3,
            whole(x()).remainder_scalar(5),
            other(x()),
            Update::Max
        ),
        x().select_assign(2, indices(x(), [3, 0, 3]), part(x(), [2, 2, 3, 5]), Update::Add),
        x().select_assign(2, indices(x(), [3, 1]), part(x(), [2, 2, 2, 5]), Update::Assign),
        x().gather_nd::<2, 3>(indices(x(), [1, 0, 0, 1, 1, 0]).reshape([3, 2])),
        x().scatter_nd(
            indices(x(), [1, 0, 1, 0]).reshape([2, 2]),
            part(x(), [2, 4, 5]),
            Update::Add
        ),
        x().scatter_nd(
            indices(x(), [1, 0, 0, 1]).reshape([2, 2]),
            part(x(), [2, 4, 5]),
            Update::Assign
        ),
        x().scatter_nd(
            indices(x(), [1, 0, 0, 1]).reshape([2, 2]),
            part(x(), [2, 4, 5]) + 0.1,
            Update::Max
        ),
        x().scatter_nd(
            indices(x(), [1, 0, 0, 1]).reshape([2, 2]),
            part(x(), [2, 4, 5]) + 0.1,
            Update::Min
        ),
        module::embedding(part(x(), [6, 3]), indices(x(), [5, 0, 5, 2]).reshape([2, 2])),
    ));
}

#[test]
fn layers() {
    use module::*;
    fn options(is_causal: bool, softcap: Option<f64>) -> AttentionModuleOptions {
        AttentionModuleOptions { scale: softcap.map(|_| 0.7), softcap, is_causal }
    }
    assert_same(cases!(
        |x| linear(x(), part(x(), [5, 3]), Some(part(x(), [3]))),
        layer_norm(x(), part(x(), [5]), Some(part(other(x()), [5])), 1e-3),
        batch_norm(
            x(),
            part(x(), [2]),
            part(other(x()), [2]),
            part(x().sin(), [2]),
            part(x().exp(), [2]),
            1e-3
        ),
        attention(x().narrow(2, 0, 3), other(x()), x().exp(), None, None, options(true, None)),
        attention(x(), other(x()), x().exp(), None, None, options(false, None)),
        {
            let (mask, bias) = (x().narrow(3, 0, 4).greater_elem(0.0), other(x()).narrow(3, 0, 4));
            attention(x(), other(x()), x().exp(), Some(mask), Some(bias), options(true, Some(2.0)))
        },
    ));
}

#[test]
fn convolutions() {
    use module::*;
    assert_same(cases!(
        |x| conv1d(
            part(x(), [2, 4, 9]),
            part(x(), [2, 2, 3]),
            Some(part(x(), [2])),
            ConvOptions::new([2], [1], [2], 2)
        ),
        conv2d(
            x(),
            part(x(), [3, 2, 2, 3]),
            Some(part(x(), [3])),
            ConvOptions::new_with_padding([1, 2], [(0, 1), (2, 1)], [2, 1], 1)
        ),
        conv3d(
            x().unsqueeze(),
            part(x(), [2, 2, 2, 2, 2]),
            Some(part(x(), [2])),
            ConvOptions::new([1, 2, 1], [1, 0, 0], [1; 3], 1)
        ),
        conv_transpose1d(
            part(x(), [2, 4, 5]),
            part(x(), [4, 1, 3]),
            Some(part(x(), [2])),
            ConvTransposeOptions::new([2], [1], [1], [1], 2)
        ),
        conv_transpose2d(
            x(),
            part(x(), [2, 3, 2, 2]),
            Some(part(x(), [3])),
            ConvTransposeOptions::new([2, 1], [0, 1], [1, 0], [1, 2], 1)
        ),
        unfold4d(x(), [2, 3], UnfoldOptions::new([2, 1], [1, 0], [1, 2])),
    ));
}

#[test]
fn pools() {
    use module::*;
    assert_same(cases!(
        |x| max_pool1d(
            part(x(), [2, 4, 9]),
            MaxPoolOptions::new([3]).with_stride([2]).with_padding([1]).with_dilation([2])
        ),
        max_pool2d(x(), MaxPoolOptions::new([3, 2]).with_stride([2, 2]).with_ceil_mode(true)),
        max_pool2d(tied(x()), MaxPoolOptions::new([2, 2])),
        avg_pool1d(
            part(x(), [2, 4, 9]),
            AvgPoolOptions::new([3]).with_padding([1]).with_count_include_pad(false)
        ),
        avg_pool2d(
            x(),
            AvgPoolOptions::new([3, 2])
                .with_stride([2, 2])
                .with_padding([1, 0])
                .with_ceil_mode(true)
        ),
        adaptive_avg_pool1d(part(x(), [2, 4, 9]), 4),
        adaptive_avg_pool2d(x(), [3, 2]),
    ));
}

#[test]
fn resampling() {
    use {GridSamplePaddingMode::*, InterpolateMode::*};
    fn resized(x: Tensor<4>, mode: InterpolateMode, align_corners: bool) -> Tensor<4> {
        let options = InterpolateOptions::new(mode).with_align_corners(align_corners);
        module::interpolate(x, options.with_output_size([7, 3]))
    }
    fn sampled(
        x: Tensor<4>,
        mode: InterpolateMode,
        padding: GridSamplePaddingMode,
        align_corners: bool,
    ) -> Tensor<4> {
        let options = GridSampleOptions::new(mode)
            .with_padding_mode(padding)
            .with_align_corners(align_corners);
        x.clone().grid_sample_2d(part(x * 1.4, [2, 2, 3, 2]), options)
    }
    assert_same(cases!(
        |x| resized(x(), Nearest, true),
        resized(x(), Bilinear, true) + resized(x(), Bilinear, false) * 2.0,
        resized(x(), Bicubic, true) + resized(x(), Bicubic, false) * 2.0,
        sampled(x(), Bilinear, Zeros, false),
        sampled(x(), Bilinear, Border, true),
        sampled(x(), Bilinear, Reflection, false),
    ));
}

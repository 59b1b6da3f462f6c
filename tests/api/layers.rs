//! Convolutions, pooling, channel norms, bags, `einsum` and their like, against values worked out
//! by hand. Where `assert_every_way` checks, the output is followed by the gradients of its sum.

use std::f64::consts::LN_2;

use cranegrad::{
    AvgPoolOptions, Backend, BagMode, BatchNormOptions, BinaryCrossEntropyOptions, ConvOptions,
    DType, EmbeddingBagOptions, ErrorKind, MaxPoolOptions, Reduction, Result, Tensor, grad, jit,
    value_and_grad,
};

use crate::support::{
    Way, assert_close, assert_every_way, assert_fails, matrix, values, vector, wave,
};

fn shaped(elements: &[f64], shape: &[usize]) -> Tensor {
    Tensor::from_slice(elements, shape).unwrap()
}

fn bags(
    table: &Tensor,
    indices: &Tensor,
    offsets: Option<&Tensor>,
    mode: BagMode,
) -> Result<Tensor> {
    indices.embedding_bag_with(table, offsets, EmbeddingBagOptions::default().mode(mode))
}

#[test]
fn powers_of_two_and_their_logarithms_are_exact() -> Result<()> {
    for (dtype, least) in [(DType::F32, -149), (DType::F64, -1074)] {
        let exponents = Tensor::arange(128 - least)?.add(least)?.to(dtype)?;
        assert_eq!(values(&exponents.exp2()?.log2()?), values(&exponents));
    }
    assert_eq!(vector(&[3_i64, -1]).exp2()?.to_vec::<f32>()?, [8.0, 0.5]);
    assert_every_way(&|x| x[0].log2(), &[vector(&[8.0])], &[3.0, 1.0 / (8.0 * LN_2)]);
    Ok(())
}

#[test]
fn lerp_reaches_both_ends_exactly() -> Result<()> {
    let (start, end) = (vector(&[1e8_f32]), vector(&[1.0_f32]));
    assert_eq!(values(&start.lerp(&end, vector(&[0.0_f32, 1.0]))?), [1e8, 1.0]);
    let args = [vector(&[2.0]), vector(&[6.0]), vector(&[0.75])];
    assert_every_way(&|x| x[0].lerp(&x[1], &x[2]), &args, &[5.0, 0.25, 0.75, 4.0]);
    assert_fails(start.lerp(&args[1], 0.5), ErrorKind::DType, "differ");
    Ok(())
}

#[test]
fn a_product_has_its_derivatives_at_zeros() -> Result<()> {
    assert_every_way(&|x| x[0].prod(0, false), &[vector(&[2.0, 0.0, 5.0])], &[0.0, 0.0, 10.0, 0.0]);
    let first_slope = |x: &Tensor| grad(x, |x| x.prod(0, false))?.select(0, 0);
    assert_eq!(values(&grad(&vector(&[0.0, 0.0, 5.0]), first_slope)?), [0.0, 5.0, 0.0]);
    assert_eq!(vector(&[100_i8, 100]).prod(0, false)?.item::<i64>()?, 10_000);
    assert_eq!(vector::<f32>(&[]).prod(0, false)?.item::<f32>()?, 1.0);
    Ok(())
}

#[test]
fn einsum_contracts_broadcasts_and_takes_diagonals() -> Result<()> {
    let (x, v) = (matrix(), vector(&[1.0, 0.0, -1.0]));
    assert_eq!(values(&Tensor::einsum("ba", [&x])?), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    assert_eq!(values(&Tensor::einsum("...j, j", [&x, &v])?), [-2.0, -2.0]);
    assert_eq!(values(&Tensor::einsum("ij,kj,j->ki", [&x, &x, &v])?), [-8.0, -14.0, -14.0, -20.0]);
    let square = shaped(&[1.0, 2.0, 3.0, 4.0], &[2, 2]);
    assert_every_way(&|x| Tensor::einsum("ii->i", x), &[square], &[1.0, 4.0, 1.0, 0.0, 0.0, 1.0]);

    assert_fails(Tensor::einsum("ij,j", [&x]), ErrorKind::Argument, "2 operands, not 1");
    assert_fails(Tensor::einsum("i1", [&x]), ErrorKind::Argument, "only letters");
    assert_fails(Tensor::einsum("ij->ii", [&x]), ErrorKind::Argument, "repeats the label i");
    assert_fails(Tensor::einsum("i", [&x]), ErrorKind::Shape, "rank 2");
    assert_fails(Tensor::einsum("ij,i", [&x, &v]), ErrorKind::Shape, "2 against 3");
    Ok(())
}

#[test]
fn group_norm_shares_statistics_within_a_group() -> Result<()> {
    let x = shaped(&[1.0, 3.0, 10.0, 30.0], &[1, 4]);
    let (weight, bias) = (vector(&[1.0, 2.0, 3.0, 4.0]), vector(&[0.5; 4]));
    assert_close(
        &x.group_norm(2, Some(&weight), Some(&bias), 0.0)?,
        &[-0.5, 2.5, -2.5, 4.5],
        1e-12,
    );
    assert_fails(x.group_norm(3, None, None, 0.0), ErrorKind::Shape, "3 groups do not divide 4");
    Ok(())
}

#[test]
fn batch_norm_moves_neither_statistic_if_one_cannot_be_written() -> Result<()> {
    let x = shaped(&[8.0, 1.0, 12.0, 3.0], &[2, 2]);
    let refused = |(mean, var): (&Tensor, &Tensor)| {
        let result = x.batch_norm(Some(mean), Some(var), None, None, true);
        assert_fails(result, ErrorKind::Alias, "written");
        Ok(())
    };
    for unwritable in [vector(&[1.0]).expand([2])?, vector(&[1.0, 1.0]).with_grad()?] {
        let other = vector(&[1.0, 1.0]);
        for pair in [(&other, &unwritable), (&unwritable, &other)] {
            refused(pair)?;
            cranegrad::jit(refused).call(pair)?;
            assert_close(&other, &[1.0, 1.0], 0.0);
        }
    }
    Ok(())
}

#[test]
fn batch_norm_writes_its_statistics_once_and_only_in_training() -> Result<()> {
    let step = |x: &Tensor, mean: &Tensor, var: &Tensor, training: bool| {
        let options = BatchNormOptions::default().training(training).momentum(0.5).eps(1e-12);
        x.batch_norm_with(Some(mean), Some(var), None, None, options)
    };
    for way in Way::ALL {
        let (x, mean, var) = (shaped(&[8.0, 12.0], &[2, 1]), vector(&[2.0]), vector(&[0.0]));
        let args = [x.clone(), mean.frozen(true), var.frozen(true)];
        let (output, _) = way.run(&|x| step(&x[0], &x[1], &x[2], true), &args)?;
        assert_close(&output, &[-1.0, 1.0], 1e-9);
        assert_close(&step(&x, &mean, &var, false)?, &[1.0, 3.0], 1e-9);
        step(&shaped(&[], &[0, 1]), &mean, &var, true)?;
        assert_close(&(mean, var), &[6.0, 4.0], 1e-9);
    }
    let one = shaped(&[1.0], &[1, 1]);
    assert_fails(one.batch_norm(None, None, None, None, true), ErrorKind::Shape, "more than one");
    assert_fails(one.batch_norm(None, None, None, None, false), ErrorKind::Argument, "running");
    Ok(())
}

#[test]
fn binary_cross_entropy_is_smooth_at_zero_and_finite_far_away() -> Result<()> {
    let (target, pos_weight) = (vector(&[1.0, 0.0, 1.0]), vector(&[2.0]));
    let loss = |x: &[Tensor]| {
        let options = BinaryCrossEntropyOptions::default().pos_weight(&pos_weight);
        x[0].binary_cross_entropy_with_logits_with(&target, options.reduction(Reduction::None))
    };
    let logits = vector(&[0.0, 1e4, -1e4]);
    assert_every_way(&loss, &[logits], &[2.0 * LN_2, 1e4, 2e4, -1.0, 1.0, -2.0]);
    let slope = |x: &Tensor| grad(x, |x| x.binary_cross_entropy_with_logits(&vector(&[1.0])));
    assert_close(&grad(&vector(&[0.0]), |x| slope(x)?.sum_all())?, &[0.25], 1e-12);
    Ok(())
}

#[test]
fn bags_combine_their_rows_and_an_empty_one_gives_zeros() {
    let table = [shaped(&[-1.0, 4.0, 4.0], &[3, 1])];
    let (indices, offsets) = (vector(&[0_i64, 2, 1, 0]), vector(&[0_i64, 1, 1]));
    let third = 1.0 / 3.0;
    for (mode, want) in [
        (BagMode::Sum, [-1.0, 0.0, 7.0, 2.0, 1.0, 1.0]),
        (BagMode::Mean, [-1.0, 0.0, 7.0 * third, 1.0 + third, third, third]),
        (BagMode::Max, [-1.0, 0.0, 4.0, 1.0, 0.0, 1.0]),
    ] {
        assert_every_way(&|x| bags(&x[0], &indices, Some(&offsets), mode), &table, &want);
        for bad in [&[1_i64, 2][..], &[0, 5], &[0, 2, 1]] {
            let result = bags(&table[0], &indices, Some(&vector(bad)), mode);
            assert_fails(result.and_then(|x| x.to_vec::<f64>()), ErrorKind::Index, "embedding_bag");
        }
    }
}

#[test]
fn convolutions_stride_pad_dilate_and_group() -> Result<()> {
    let args =
        [shaped(&[1.0, 2.0, 3.0], &[1, 3]), shaped(&[10.0, 1.0], &[1, 1, 2]), vector(&[0.5])];
    let want = [12.5, 23.5, 10.0, 11.0, 1.0, 3.0, 5.0, 2.0];
    assert_every_way(&|x| x[0].conv1d(&x[1], Some(&x[2])), &args, &want);
    let options = ConvOptions::default().stride(&[2]).padding(&[2]).dilation(&[2]);
    assert_eq!(values(&args[0].conv1d_with(&args[1], None, options)?), [1.0, 13.0, 30.0]);

    let (image, filters) =
        (matrix().reshape([2, 1, 3])?, shaped(&[1.0, 1.0, 1.0, -1.0], &[2, 1, 1, 2]));
    let grouped = image.conv2d_with(&filters, None, ConvOptions::default().groups(2))?;
    assert_eq!(values(&grouped), [3.0, 5.0, -1.0, -1.0]);
    assert_fails(image.conv2d(&filters, None), ErrorKind::Shape, "for 1 channels, not 2");

    let long = Tensor::arange(42)?.reshape([1, 42])?;
    let sums = long.conv1d(&Tensor::ones([1, 1, 40], DType::I64)?, None)?;
    assert_eq!(sums.to_vec::<i64>()?, [780, 820, 860]);
    Ok(())
}

#[test]
fn max_pooling_picks_the_first_of_a_tie_and_never_the_padding() -> Result<()> {
    let image = [shaped(&[1.0, 7.0, 7.0, 2.0], &[1, 2, 2])];
    assert_every_way(&|x| x[0].max_pool2d(&[2]), &image, &[7.0, 0.0, 1.0, 0.0, 0.0]);
    let padded = |x: &Tensor| x.max_pool2d_with(&[2], MaxPoolOptions::default().padding(&[1]));
    let lowest = image[0].full_like(f64::NEG_INFINITY)?;
    assert_eq!(values(&grad(&lowest, |x| padded(x)?.sum_all())?), [1.0; 4]);
    assert!(shaped(&[f64::NAN, 1.0], &[1, 1, 2]).max_pool2d(&[1, 2])?.item::<f64>()?.is_nan());
    assert_fails(image[0].max_pool2d(&[3]), ErrorKind::Shape, "a window of 3");
    Ok(())
}

#[test]
fn average_pooling_counts_the_padding_but_not_the_overhang() -> Result<()> {
    let row = shaped(&[2.0, 4.0, 6.0], &[1, 1, 3]);
    let pool = |options| row.avg_pool2d_with(&[1, 2], options).map(|x| values(&x));
    let padded = AvgPoolOptions::default().padding(&[0, 1]);
    assert_eq!(pool(padded.clone())?, [1.0, 5.0]);
    assert_eq!(pool(padded.count_include_pad(false))?, [2.0, 5.0]);
    assert_eq!(pool(AvgPoolOptions::default().ceil_mode(true))?, [3.0, 6.0]);
    let integers = Tensor::from_slice(&[-3_i64, -4, 1 << 61, 3], [1, 1, 4])?;
    assert_eq!(integers.avg_pool2d(&[1, 2])?.to_vec::<i64>()?, [-3, (1 << 60) + 1]);
    Ok(())
}

#[test]
fn one_program_serves_every_dynamic_batch_and_height() -> Result<()> {
    fn ragged(x: &Tensor, mode: BagMode) -> Result<Tensor> {
        let (table, offsets) = (x.flatten(0, 2)?, Tensor::arange(x.size(0)?)?.mul(3)?);
        bags(&table, &Tensor::arange(table.size(0)?)?, Some(&offsets), mode)
    }
    let functions: [fn(&Tensor) -> Result<Tensor>; _] = [
        |x| x.prod(0, false)?.prod(1, true),
        |x| Tensor::einsum("abcd,ebfd->fca", [x, x]),
        |x| x.group_norm(2, None, None, 0.1),
        |x| x.batch_norm(None, None, None, None, true),
        |x| x.binary_cross_entropy_with_logits(&x.lerp(&x.exp2()?, 0.3)?),
        |x| ragged(x, BagMode::Mean),
        |x| ragged(x, BagMode::Max),
        |x| x.flatten(2, 3)?.conv1d(&wave(&[3, 2, 2]), None),
        |x| {
            let options = ConvOptions::default().stride(&[2]).padding(&[1]).groups(2);
            x.conv2d_with(&wave(&[4, 1, 3, 2]), Some(&wave(&[4])), options)
        },
        |x| x.max_pool2d(&[2]),
        |x| x.max_pool2d_with(&[3], MaxPoolOptions::default().stride(&[2]).ceil_mode(true)),
        |x| x.avg_pool2d_with(&[3], AvgPoolOptions::default().padding(&[1]).ceil_mode(true)),
    ];
    for (number, function) in functions.into_iter().enumerate() {
        let with_slope = |x: &Tensor| value_and_grad(x, |x| function(x)?.sin()?.mean_all());
        let compiled = jit(with_slope);
        for (batch, height) in [(1, 3), (5, 8), (2, 7), (3, 4)] {
            let x = wave(&[batch, 2, height, 3]);
            let got = compiled.call(&x.dynamic(0)?.dynamic(2)?)?;
            assert_close(&got, &values(&with_slope(&x)?), 1e-5);
        }
        assert_eq!(compiled.compiles(), 1, "function {number}");
    }
    Ok(())
}

#[test]
fn long_dynamic_products_and_bags_share_a_program() -> Result<()> {
    let compiled = jit(|(x, indices): (&Tensor, &Tensor)| {
        let largest = bags(x, indices, Some(&Tensor::arange(1)?), BagMode::Max)?;
        Ok((value_and_grad(x, |x| x.prod(0, false)?.sum_all())?, largest))
    });
    for len in [257, 5000] {
        let (mut factors, mut slopes) = (vec![1.0; len], vec![6.0; len]);
        (factors[0], factors[len - 1], slopes[0], slopes[len - 1]) = (3.0, 2.0, 2.0, 3.0);
        let (x, indices) = (shaped(&factors, &[len, 1]), Tensor::arange(len)?);
        let got = compiled.call((&x.dynamic(0)?, &indices.dynamic(0)?))?;
        assert_eq!(values(&got), [&[6.0], &slopes[..], &[3.0]].concat());
    }
    assert_eq!(compiled.compiles(), 1);
    Ok(())
}

#[test]
fn a_result_that_ends_in_a_transpose_can_be_written_through_a_view() -> Result<()> {
    let functions: [fn(&Tensor) -> Result<Tensor>; _] = [
        |x| x.reshape([2, 1, 3])?.conv1d(&Tensor::ones([2, 1, 3], DType::F64)?, None),
        |x| Tensor::einsum("ij,kj->ki", [&x.full_like(1)?, x]),
    ];
    for function in functions {
        let written = |x: &Tensor| {
            let result = function(x)?;
            result.view([4])?.select(0, 1)?.fill_(0)?;
            Ok(result)
        };
        let interpreted = jit(written).backend(Backend::Interpreter).call(&matrix())?;
        for result in [written(&matrix())?, jit(written).call(&matrix())?, interpreted] {
            assert_eq!(values(&result), [6.0, 0.0, 15.0, 15.0]);
        }
    }
    Ok(())
}

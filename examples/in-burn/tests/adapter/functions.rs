//! Functions as ops, against burn's own ops.

use std::thread;

use burn::prelude::*;
use burn::tensor::{DType, TensorData};
use cranegrad::burn::{AnyTensor, apply};
use cranegrad::host::Function;
use cranegrad::{ErrorKind, Result};

use crate::{assert_fails, autodiff};

type Matrix = Tensor<2>;

fn values(shape: [usize; 2], seed: usize, device: &Device) -> Matrix {
    let elements = (0..shape[0] * shape[1]).map(|n| (n as f64 * 0.7 + seed as f64).sin()).collect();
    Tensor::from_data(TensorData::new::<f64, _>(elements, shape), (device, DType::F64))
}

#[track_caller]
fn assert_close(ours: &Matrix, theirs: &Matrix) {
    assert_eq!((ours.dtype(), ours.dims()), (theirs.dtype(), theirs.dims()));
    let flat = |tensor: &Matrix| tensor.try_to_vec_as::<f64>().unwrap();
    for (ours, theirs) in flat(ours).into_iter().zip(flat(theirs)) {
        assert!((ours - theirs).abs() <= 1e-12, "{ours} is not {theirs}");
    }
}

/// Compares what two models give for variables of these `shapes`, and the gradients of a loss that weighs
/// each element differently. It does so with and without checkpointing.
fn assert_same(
    shapes: &[[usize; 2]],
    ours: impl Fn(&[Matrix]) -> Result<Vec<Matrix>>,
    theirs: impl Fn(&[Matrix]) -> Vec<Matrix>,
) -> Result<()> {
    for device in [autodiff(), autodiff().gradient_checkpointing()] {
        let variable = |(seed, &shape)| values(shape, seed, &device).require_grad();
        let variables: Vec<_> = shapes.iter().enumerate().map(variable).collect();
        let with_gradients = |outputs: Vec<Matrix>| {
            let term = |(y, seed): (&Matrix, _)| {
                (y.clone().cast(DType::F64) * values(y.dims(), seed, &device)).sum()
            };
            let gradients =
                outputs.iter().zip(50..).map(term).reduce(Tensor::add).unwrap().backward();
            let gradients = variables.iter().map(|variable| variable.grad(&gradients).unwrap());
            outputs.into_iter().chain(gradients).collect::<Vec<_>>()
        };
        let (ours, theirs) =
            (with_gradients(ours(&variables)?), with_gradients(theirs(&variables)));
        assert_eq!(ours.len(), theirs.len());
        ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_close(ours, theirs));
    }
    Ok(())
}

fn on_matrices(function: &Function, inputs: &[Matrix]) -> Result<Vec<Matrix>> {
    let inputs: Vec<_> = inputs.iter().map(AnyTensor::from).collect();
    apply(function, &inputs)?.into_iter().map(Matrix::try_from).collect()
}

fn pair() -> Function {
    Function::new(|x| Ok(vec![x[0].tanh()?.mul(&x[1])?, x[0].mul(x[1].exp()?)?]))
}

fn own_pair(x: &[Matrix]) -> Vec<Matrix> {
    vec![x[0].clone().tanh() * x[1].clone(), x[0].clone() * x[1].clone().exp()]
}

/// Compares `pair` with burn's, between `before` and `after`.
fn assert_same_pair(
    shapes: &[[usize; 2]],
    before: impl Fn(&[Matrix]) -> [Matrix; 2],
    after: impl Fn(Vec<Matrix>) -> Vec<Matrix>,
) -> Result<()> {
    let function = pair();
    assert_same(
        shapes,
        |x| on_matrices(&function, &before(x)).map(&after),
        |x| after(own_pair(&before(x))),
    )
}

#[test]
fn strided_offset_and_broadcast_inputs() -> Result<()> {
    let views = |x: &[Matrix]| {
        [x[0].clone().transpose().narrow(1, 2, 3), x[1].clone().narrow(1, 1, 3).expand([4, 3])]
    };
    assert_same_pair(&[[5, 4], [1, 6]], views, |y| y)
}

#[test]
fn flipped_inputs_and_cotangents() -> Result<()> {
    let flip = |y: Vec<Matrix>| vec![y[0].clone().flip([0, 1]), y[1].clone().transpose()];
    assert_same_pair(&[[3, 4], [1, 4]], |x| [x[0].clone().flip([1]), x[1].clone().flip([0])], flip)
}

#[test]
fn unused_outputs() -> Result<()> {
    for used in [0, 1] {
        assert_same_pair(
            &[[2, 3]; 2],
            |x| [x[0].clone(), x[1].clone()],
            |y| vec![y[used].clone()],
        )?;
    }
    Ok(())
}

#[test]
fn the_same_tensor_twice_and_one_call_after_another() -> Result<()> {
    let function = pair();
    let twice = |x: &[Matrix], pair: &dyn Fn(&[Matrix]) -> Vec<Matrix>| {
        let first = pair(&[x[0].clone(), x[0].clone()]);
        [pair(&[first[1].clone().sin(), first[0].clone()]), first].concat()
    };
    assert_same(
        &[[2, 3]],
        |x| Ok(twice(x, &|x| on_matrices(&function, x).unwrap())),
        |x| twice(x, &own_pair),
    )
}

#[test]
fn many_inputs_of_which_some_are_untracked() -> Result<()> {
    let function =
        Function::new(|x| Ok(vec![x[1..].iter().try_fold(x[0].clone(), |y, x| y.sin()?.add(x))?]));
    let mixed = |x: &[Matrix]| {
        let constants = [values([2, 3], 8, &x[0].device()), values([2, 3], 9, &Device::flex())];
        [&x[..2], &constants, &x[2..]].concat()
    };
    let own = |x: &[Matrix]| vec![mixed(x).into_iter().reduce(|y, x| y.sin() + x).unwrap()];
    assert_same(&[[2, 3]; 6], |x| on_matrices(&function, &mixed(x)), own)
}

#[test]
fn outputs_of_several_dtypes_and_ranks() -> Result<()> {
    let function = Function::new(|x| {
        let (x, narrow) = (&x[0], cranegrad::DType::F32);
        Ok(vec![x.argmax(1, true)?, x.to(narrow)?, x.gt(0)?, x.square()?.sum_all()?])
    });
    let finish =
        |x: &Matrix, best: Tensor<2, Int>, narrow, mask: Tensor<2, Bool>, sum: Tensor<1>| {
            vec![x.clone().gather(1, best), narrow, x.clone().mask_fill(mask, 2.0), sum.unsqueeze()]
        };
    let ours = |x: &[Matrix]| {
        let [best, narrow, mask, sum] = apply(&function, &[(&x[0]).into()])?.try_into().unwrap();
        Ok(finish(&x[0], best.try_into()?, narrow.try_into()?, mask.try_into()?, sum.try_into()?))
    };
    let own = |x: &[Matrix]| {
        let x = || x[0].clone();
        finish(&x(), x().argmax(1), x().cast(DType::F32), x().greater_elem(0.0), x().square().sum())
    };
    assert_same(&[[3, 4]], ours, own)
}

#[test]
fn every_dtype_passes_through() -> Result<()> {
    let double = Function::new(|x| Ok(vec![x[0].add(&x[0])?]));
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let x = Matrix::from_data([[1.0, 2.0, 3.0]], (&autodiff(), dtype)).require_grad();
        let y = on_matrices(&double, std::slice::from_ref(&x))?.remove(0);
        assert_close(&x.grad(&y.backward()).unwrap(), &(x.ones_like() * 2.0));
        assert_close(&y, &(x * 2.0));
    }
    for dtype in [DType::U8, DType::I8, DType::I16, DType::I32, DType::I64] {
        let x = Tensor::<1, Int>::from_data([1, 2, 3], (&autodiff(), dtype));
        let y: Tensor<1, Int> = apply(&double, &[x.into()])?.remove(0).try_into()?;
        assert_eq!((y.dtype(), y.try_to_vec_as::<i64>().unwrap()), (dtype, vec![2, 4, 6]));
    }
    Ok(())
}

#[test]
fn with_nothing_tracked_there_is_no_graph() -> Result<()> {
    for device in [Device::flex(), autodiff()] {
        let inputs = [0, 1].map(|seed| values([2, 3], seed, &device));
        for (ours, theirs) in on_matrices(&pair(), &inputs)?.iter().zip(&own_pair(&inputs)) {
            assert_eq!((ours.is_autodiff(), ours.is_tracked()), (device.is_autodiff(), false));
            assert_close(ours, theirs);
        }
    }
    Ok(())
}

#[test]
fn an_untracked_output_joins_a_graph() -> Result<()> {
    let function = pair();
    let constants = |x: &[Matrix]| [7, 8].map(|seed| values([2, 3], seed, &x[0].device()));
    let finish = |x: &[Matrix], mut y: Vec<Matrix>| vec![(y.remove(0).exp() * x[0].clone()).sin()];
    let ours = |x: &[Matrix]| Ok(finish(x, on_matrices(&function, &constants(x))?));
    assert_same(&[[2, 3]], ours, |x| finish(x, own_pair(&constants(x))))
}

#[test]
fn a_size_may_be_zero() -> Result<()> {
    let empty = Matrix::zeros([0, 3], &autodiff()).require_grad();
    let y = on_matrices(&pair(), &[empty.clone(), empty.clone()])?.remove(0);
    assert_eq!(empty.grad(&y.backward()).unwrap().dims(), [0, 3]);
    Ok(())
}

#[test]
fn indices_and_masks() -> Result<()> {
    let rows = Function::new(|x| Ok(vec![x[0].index_select(0, &x[1])?.masked_fill(&x[2], 0.5)?]));
    let mask = |x: &Matrix| x.clone().narrow(0, 1, 3).greater_elem(0.0).transpose();
    for dtype in [DType::U32, DType::I32, DType::I64] {
        let index =
            || Tensor::<1, Int>::from_data([9, 3, 0, 3], (&Device::flex(), dtype)).narrow(0, 1, 3);
        let ours = |x: &[Matrix]| {
            let mut outputs = apply(&rows, &[(&x[0]).into(), index().into(), mask(&x[0]).into()])?;
            Ok(vec![outputs.remove(0).try_into()?])
        };
        assert_same(&[[4, 3]], ours, |x| {
            vec![x[0].clone().select(0, index()).mask_fill(mask(&x[0]), 0.5)]
        })?;
    }
    let table = values([4, 3], 0, &autodiff());
    let index = Tensor::<1, Int>::from_data([0, 4, 1], &autodiff());
    assert_fails(
        apply(&rows, &[(&table).into(), index.into(), mask(&table).into()]),
        ErrorKind::Index,
        "index 4",
    );
    Ok(())
}

#[test]
fn errors_keep_their_kind() {
    let x = values([1, 3], 0, &autodiff()).require_grad();
    let with = |other: AnyTensor| apply(&pair(), &[(&x).into(), other]);
    assert_fails(with(values([1, 4], 0, &autodiff()).into()), ErrorKind::Shape, "f64[1, 4]");
    let unsigned = Tensor::<1, Int>::from_data([1, 2, 3], (&autodiff(), DType::U64));
    assert_fails(with(unsigned.into()), ErrorKind::DType, "input 1 is u64[3]");
    let checkpointed = values([1, 3], 0, &autodiff().gradient_checkpointing());
    assert_fails(with(checkpointed.into()), ErrorKind::Device, "checkpointing");
    assert_fails(Tensor::<3>::try_from(AnyTensor::from(&x)), ErrorKind::Shape, "f64[1, 3]");
    assert_fails(Tensor::<2, Int>::try_from(AnyTensor::from(&x)), ErrorKind::DType, "Int");
}

#[test]
fn a_later_write_does_not_reach_backward() -> Result<()> {
    let function = pair();
    let run = |x: &[Matrix], pair: &dyn Fn(&[Matrix]) -> Vec<Matrix>| {
        let inputs = [x[0].clone(), values([2, 3], 9, &Device::flex())];
        let mut outputs = pair(&inputs);
        // With one owner, burn would add in place.
        let [_, constant] = inputs;
        outputs.push(constant + 1.0);
        outputs
    };
    assert_same(
        &[[2, 3]],
        |x| Ok(run(x, &|x| on_matrices(&function, x).unwrap())),
        |x| run(x, &own_pair),
    )
}

#[test]
#[should_panic(expected = "already been consumed")]
fn a_call_takes_one_backward() {
    let inputs = [0, 1].map(|seed| values([2, 3], seed, &autodiff()).require_grad());
    for output in on_matrices(&pair(), &inputs).unwrap() {
        output.backward();
    }
}

#[test]
fn a_gradient_taken_inside_the_function_has_one() -> Result<()> {
    let slope = Function::new(|x| Ok(vec![cranegrad::grad(&x[0], |x| x.sin()?.sum_all())?]));
    assert_same(&[[2, 3]], |x| on_matrices(&slope, x), |x| vec![x[0].clone().cos()])
}

#[test]
fn threads_share_a_function_at_different_sizes() {
    let function = &pair();
    thread::scope(|scope| {
        for rows in 2..6 {
            let check =
                move || assert_same(&[[rows, 3]; 2], |x| on_matrices(function, x), own_pair);
            scope.spawn(move || (0..10).for_each(|_| check().unwrap()));
        }
    });
}

//! Nested tensors, beside loops over their components.

use cranegrad::nested::Nested;
use cranegrad::{DType, ErrorKind, Result, Tensor, counters, grad, jit, tree, vjp};

use crate::support::{Way, assert_close, assert_fails, matrix, values, vector, wave};

fn sequences(lengths: &[usize], width: usize) -> Vec<Tensor> {
    lengths.iter().map(|&length| wave(&[length, width])).collect()
}

/// Takes a weight, a bias and then components.
fn model(x: &[Tensor]) -> Result<Tensor> {
    let input = Nested::new(&x[2..])?;
    let hidden = input.layer_norm([4], None, Some(&x[1]), 1e-5)?.linear(&x[0], Some(&x[1]))?;
    let scores = hidden.gelu()?.matmul(&input.transpose(1, 2)?)?.mul(0.5)?.softmax(1)?;
    scores.matmul(&hidden.silu()?)?.add(&input)?.relu()?.transpose(1, 2)?.values()?.square()
}

fn looped(x: &[Tensor]) -> Result<Tensor> {
    let one = |input: &Tensor| {
        let hidden = input.layer_norm([4], None, Some(&x[1]), 1e-5)?.linear(&x[0], Some(&x[1]))?;
        let scores = hidden.gelu()?.matmul(&input.transpose(0, 1)?)?.mul(0.5)?.softmax(0)?;
        scores.matmul(&hidden.silu()?)?.add(input)?.relu()?.transpose(0, 1)?.square()
    };
    Tensor::cat_flat(x[2..].iter().map(one).collect::<Result<Vec<_>>>()?)
}

#[test]
fn every_operation_agrees_with_a_loop_over_the_components() -> Result<()> {
    let args = [vec![wave(&[4, 4]), wave(&[4])], sequences(&[3, 0, 1, 4], 4)].concat();
    let want = values(&Way::Jit.run(&looped, &args)?);
    for way in Way::ALL {
        assert_close(&way.run(&model, &args)?, &want, 1e-4);
    }
    Ok(())
}

#[test]
fn padding_fills_the_rest_and_takes_no_gradient() -> Result<()> {
    let args = [matrix(), Tensor::from_slice(&[7.0], [1, 1])?, Tensor::from(-1.0).copied()?];
    let padded = |x: &[Tensor]| {
        Nested::new(&x[..2])?.transpose(1, 2)?.to_padded_with(&x[2], [2, 3, 3])?.square()
    };
    let output = [1, 16, 1, 4, 25, 1, 9, 36, 1, 49, 1, 1, 1, 1, 1, 1, 1, 1];
    let want: Vec<_> =
        output.into_iter().chain([2, 4, 6, 8, 10, 12, 14, 0]).map(f64::from).collect();
    crate::support::assert_every_way(&padded, &args, &want);
    Ok(())
}

#[test]
fn components_are_copied_in_and_viewed_out() -> Result<()> {
    let first = matrix();
    let nested = Nested::new([&first, &matrix()])?;
    first.fill_(0)?;
    nested.transpose(1, 2)?.unbind(0)?[1].select(0, 0)?.fill_(9)?;
    assert_eq!(values(&nested), [1, 2, 3, 4, 5, 6, 9, 2, 3, 9, 5, 6].map(f64::from));
    assert!(nested.is_contiguous() && !nested.transpose(1, 2)?.is_contiguous());
    assert!(nested.transpose(1, 2)?.contiguous()?.is_contiguous());
    Ok(())
}

#[test]
fn only_a_transposed_gradient_is_copied_before_linears_backward() -> Result<()> {
    let operands = (Nested::new(sequences(&[2, 4], 3))?, wave(&[5, 3]));
    for is_transposed in [false, true] {
        let turn = |x: Nested| if is_transposed { x.transpose(1, 2) } else { Ok(x) };
        let step = jit(|(operands, g): (&(Nested, Tensor), &Nested)| {
            vjp(operands, |(x, weight)| turn(x.linear(weight, None)?))?.1.call(g)
        });
        let g = turn(Nested::new(sequences(&[2, 4], 5))?)?.contiguous()?;
        let report = step.inspect((&operands, &g))?;
        assert_eq!(report.insertions.len(), usize::from(is_transposed), "{:?}", report.insertions);
        assert!(
            report
                .insertions
                .iter()
                .all(|line| line.starts_with("insert-contiguous: copied operand")
                    && line.contains("nested_linear"))
        );
        assert_eq!(report.matmuls, 2);

        let (x, rows) =
            (Tensor::cat(sequences(&[2, 4], 3), 0)?, Tensor::cat(sequences(&[2, 4], 5), 0)?);
        let want = (rows.matmul(&operands.1)?, rows.transpose(0, 1)?.matmul(&x)?);
        assert_close(&step.call((&operands, &g))?, &values(&want), 1e-5);
    }
    Ok(())
}

#[test]
fn lengths_change_without_compiling() -> Result<()> {
    let loss = |weight: &Tensor, x: &Nested| {
        x.linear(weight, None)?.softmax(1)?.mul(x)?.to_padded(0)?.sum_all()
    };
    let compiled = jit(|(weight, x): (&Tensor, &Nested)| grad(weight, |weight| loss(weight, x)));
    let (weight, mut warm) = (wave(&[4, 4]).with_grad()?, 0);
    for step in 0..30 {
        let lengths = [5 + step % 7, 13 + step % 5, 20 + step % 11];
        let x = Nested::new(sequences(&lengths, 4))?;
        loss(&weight, &x)?.backward()?;
        let by_tape = weight.take_grad().unwrap().to_vec::<f32>()?;
        let got = compiled.call((&weight.detach()?, &x))?.to_vec::<f32>()?;
        assert!(got.iter().zip(by_tape).all(|(a, b)| (a - b).abs() < 1e-4));
        if step == 2 {
            warm = counters().compiles;
        }
    }
    assert_eq!(counters().compiles, warm, "{:#?}", cranegrad::take_recompiles());
    for lengths in [[0, 1, 1], [4, 4, 4], [0, 0, 0]] {
        let x = Nested::new(sequences(&lengths, 4))?;
        let want = values(&grad(&weight.detach()?, |weight| loss(weight, &x))?);
        assert_close(&compiled.call((&weight.detach()?, &x))?, &want, 1e-5);
    }
    assert_eq!(compiled.compiles(), 1, "{:#?}", cranegrad::take_recompiles());
    Ok(())
}

#[test]
fn a_gradient_has_the_shapes_of_its_tensor() -> Result<()> {
    let x = Nested::new([vector(&[1.0]), vector(&[2.0, 3.0])])?;
    let gradient = grad(&x, |x| x.mul(x)?.values()?.sum_all())?;
    assert_eq!(values(&gradient.to_padded(-1)?), [2.0, -1.0, 4.0, 6.0]);
    let other = Nested::new([vector(&[1.0, 2.0]), vector(&[3.0])])?;
    assert!(vjp(&x, Nested::relu)?.1.call(&other).is_err());
    assert_eq!(tree::leaves(&x).len(), 1);
    Ok(())
}

#[test]
fn bad_operands_are_refused() -> Result<()> {
    assert_fails(Nested::new(Vec::<Tensor>::new()), ErrorKind::Argument, "must be a component");
    assert_fails(Nested::new([matrix(), vector(&[1.0])]), ErrorKind::Shape, "ranks differ");
    assert_fails(Nested::new([matrix(), wave(&[2, 3])]), ErrorKind::DType, "dtypes differ");
    assert_fails(Nested::new([matrix().to(DType::I64)?]), ErrorKind::DType, "floats");
    let (x, other) = (Nested::new(sequences(&[1, 2], 3))?, Nested::new(sequences(&[2, 1], 3))?);
    assert_fails(x.add(&other), ErrorKind::Shape, "components 0 must have one shape");
    assert_fails(x.matmul(&x), ErrorKind::Shape, "nested_matmul");
    assert_fails(
        x.transpose(1, 2)?.linear(&wave(&[2, 1]), None),
        ErrorKind::Shape,
        "component 1 must end in [1]",
    );
    assert_fails(x.softmax(0), ErrorKind::Argument, "counts the components");
    assert_fails(x.transpose(0, 1), ErrorKind::Argument, "counts the components");
    assert_fails(x.layer_norm([2, 2, 3], None, None, 1e-5), ErrorKind::Argument, "without dim 0");
    assert_fails(x.to_padded_with(0, [2, 1, 3]), ErrorKind::Shape, "would cut component 1");
    assert_fails(x.unbind(1), ErrorKind::Argument, "only dim 0");
    Ok(())
}

//! What `gradcheck` catches, and how it reports that.

use cranegrad::custom::{Context, CustomOp, Opaque, is_opaque_welcome};
use cranegrad::testing::{Comparison, Discrepancy, GradcheckOptions, gradcheck, gradcheck_with};
use cranegrad::{DType, ErrorKind, Result, Tensor, Tree};

use crate::support::{assert_fails, matrix, values, vector};

#[derive(Clone, Copy, PartialEq)]
enum Cube {
    Right,
    Opaque,
    WrongAtFive,
    WrongSecondOrder,
    WrongTangent,
    WrongKernel,
}

impl CustomOp for Cube {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok((*self == Cube::Opaque).then(|| Opaque::default().output_like(&inputs[0]).pure()))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let offset = i32::from(*self == Cube::WrongKernel && is_opaque_welcome(inputs));
        Ok(vec![inputs[0].pow(3)?.add(offset)?])
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let x = &context.saved()[0];
        let slope = match self {
            Cube::WrongAtFive => x.square()?.mul(3)?.masked_fill(&x.eq(5)?, 0)?,
            Cube::WrongSecondOrder => x.mul(x.detach()?)?.mul(3)?,
            _ => x.square()?.mul(3)?,
        };
        Ok(vec![Some(grads[0].mul(slope)?)])
    }

    fn jvp(&self, _: &Context, tangents: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        Ok((*self == Cube::WrongTangent).then(|| tangents.to_vec()))
    }
}

#[derive(Tree)]
struct Layer {
    bias: Tensor,
    weight: Tensor,
    #[tree(frozen)]
    mask: Tensor,
}

fn check(op: Cube, order: usize) -> Result<(usize, bool), Discrepancy> {
    let layer =
        Layer { bias: vector(&[0.5_f32]), weight: matrix(), mask: vector(&[1.0_f32, 2.0, 3.0]) };
    let function = |layer: &Layer| op.call([&layer.weight])?[0].mul(&layer.mask)?.add(&layer.bias);
    match gradcheck_with(&layer, GradcheckOptions::default().order(order), function) {
        Ok(checked) => Ok((checked.elements, checked.has_forward_mode)),
        Err(error) => Err(Discrepancy::of(&error).unwrap_or_else(|| panic!("{error}")).clone()),
    }
}

#[test]
fn a_right_op_passes_at_every_order() {
    assert_eq!(check(Cube::Right, 3), Ok((21, true)));
    assert_eq!(check(Cube::Opaque, 1), Ok((7, false)));
}

#[test]
fn the_report_names_the_input_the_element_and_both_values() {
    let fault = check(Cube::WrongAtFive, 1).unwrap_err();
    assert_eq!(
        (&*fault.name, &fault.element[..], fault.found),
        ("params.weight", &[1, 1][..], 0.0)
    );
    // The slope of 75, times the mask of 2, times a weight from 1 to 1.5.
    assert!((150.0..=225.0).contains(&fault.expected.abs()), "{fault}");
    let text = format!(
        "the gradient of `params.weight` at [1, 1] is {:?}, but finite differences give {}",
        fault.found, fault.expected
    );
    assert_eq!(fault.to_string(), text);
}

#[test]
fn each_comparison_catches_its_own_kind_of_fault() {
    let found = |op, order| {
        check(op, order).map_err(|fault| (fault.comparison, fault.order, fault.name)).err()
    };
    let weight = || "params.weight".to_string();
    assert_eq!(found(Cube::WrongSecondOrder, 1), None);
    assert_eq!(
        found(Cube::WrongSecondOrder, 2),
        Some((Comparison::FiniteDifferences, 2, weight()))
    );
    assert_eq!(found(Cube::WrongTangent, 1), Some((Comparison::ForwardMode, 1, weight())));
    assert_eq!(found(Cube::WrongKernel, 1), Some((Comparison::Interpreter, 0, "output 0".into())));
}

#[test]
fn a_gradient_that_is_nan_does_not_pass() {
    let through_zero = |x: &Tensor| x.sqrt()?.r#where(&x.gt(0)?, 0);
    assert_fails(gradcheck(&vector(&[-1.0]), through_zero), ErrorKind::Gradient, "at [0] is NaN");
}

fn half_detached(x: &Tensor) -> Result<Tensor> {
    x.mul(x.detach()?)
}

#[test]
fn a_wrong_gradient_cannot_hide() -> Result<()> {
    let beside_huge = |x: &Tensor| half_detached(x)?.masked_fill(&x.gt(2.5)?, -1e15);
    assert_fails(gradcheck(&matrix(), beside_huge), ErrorKind::Gradient, "at [0, 0]");
    let on_a_height = |x: &Tensor| half_detached(x)?.add(1e7);
    assert_fails(gradcheck(&vector(&[1.0]), on_a_height), ErrorKind::Gradient, "at [0]");
    let all_nan = |x: &Tensor| half_detached(x)?.neg()?.log();
    assert_fails(gradcheck(&matrix(), all_nan), ErrorKind::Gradient, "finite differences give NaN");

    let (x, few) =
        (Tensor::ones([100, 4], DType::F64)?, GradcheckOptions::default().max_elements(10));
    for column in 0..4 {
        let in_one_column = |x: &Tensor| half_detached(&x.select(1, column)?);
        assert_fails(
            gradcheck_with(&x, few, in_one_column),
            ErrorKind::Gradient,
            &format!(", {column}]"),
        );
    }
    Ok(())
}

#[test]
fn a_right_gradient_passes_where_the_function_curves_sharply() -> Result<()> {
    assert_eq!(gradcheck(&vector(&[1e-4, 1e-6]), Tensor::log)?.elements, 2);
    assert_eq!(gradcheck(&vector(&[1e4]), Tensor::sin)?.elements, 1);
    Ok(())
}

#[test]
fn infinite_outputs_and_writes_do_no_harm() -> Result<()> {
    let x = matrix();
    let masked = |x: &Tensor| x.mul_(2)?.masked_fill(&x.gt(9)?, f64::NEG_INFINITY);
    assert_eq!(
        gradcheck_with(&x, GradcheckOptions::default().max_elements(3), masked)?.elements,
        3
    );
    assert_eq!(values(&x), values(&matrix()));
    Ok(())
}

#[test]
fn a_check_that_could_show_nothing_is_refused() {
    let refusal = |x: &Tensor, options| gradcheck_with(x, options, Tensor::neg);
    assert_fails(
        refusal(&vector(&[1_i64]), GradcheckOptions::default()),
        ErrorKind::Argument,
        "no parameter",
    );
    assert_fails(
        refusal(&matrix(), GradcheckOptions::default().order(0)),
        ErrorKind::Argument,
        "must be positive",
    );
    let integers = gradcheck(&matrix(), |x| x.argmax(0, false));
    assert_fails(integers, ErrorKind::Argument, "no output");
}

#[test]
fn outputs_whose_sum_overflows_do_not_excuse_a_wrong_gradient() -> Result<()> {
    let x = Tensor::from_slice(&[1.0_f64], [1])?;
    let huge = |square: Tensor| square.mul(1e305)?.add(8e307)?.expand([4]);
    gradcheck(&x, |x| huge(x.mul(x)?))?;
    let error = gradcheck(&x, |x| huge(x.mul(x.detach()?)?)).unwrap_err();
    assert_eq!(Discrepancy::of(&error).unwrap().comparison, Comparison::FiniteDifferences);
    Ok(())
}

//! Gradients of trees, and how they nest with each other and with `jit`.

use cranegrad::{
    Result, Tensor, Tree, grad, jit, tree, value_and_grad, value_and_grad_with_aux, vjp,
    vjp_with_aux,
};

use crate::support::{values, vector};

fn sum_of_cubes(x: &Tensor) -> Result<Tensor> {
    x.pow(3)?.sum_all()
}

#[test]
fn a_gradient_is_a_tree_like_the_parameters() -> Result<()> {
    let params = (vector(&[1.0, 2.0]), Some(vector(&[10.0])), vec![vector(&[5.0, 5.0])]);
    let (value, grads) =
        value_and_grad(&params, |(w, b, _unused)| w.mul(b.as_ref().unwrap())?.sum_all())?;
    assert_eq!(values(&value), [30.0]);
    assert_eq!(values(&grads), [10.0, 10.0, 3.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn frozen_and_integer_leaves_get_frozen_zeros() -> Result<()> {
    #[derive(Tree)]
    struct Model {
        weight: Tensor,
        #[tree(frozen)]
        table: Tensor,
        scale: Tensor,
        count: Tensor,
    }
    let gradient = jit(|model: &Model| {
        grad(model, |m| m.weight.mul(&m.table)?.mul(&m.scale)?.mul(&m.count)?.sum_all())
    });
    let [weight, table, scale] = [2.0, 3.0, 5.0].map(|value| vector(&[value]));
    let mut model = Model { weight, table, scale: scale.frozen(true), count: vector(&[7_i64]) };
    let grads = gradient.call(&model)?;
    assert_eq!(values(&grads), [105.0, 0.0, 0.0, 0.0]);
    let frozen: Vec<_> = tree::leaves(&grads).iter().map(Tensor::is_frozen).collect();
    assert_eq!(frozen, [false, true, true, true]);

    model.scale = scale;
    assert_eq!(values(&gradient.call(&model)?), [105.0, 0.0, 42.0, 0.0]);
    assert_eq!(gradient.compiles(), 2);
    Ok(())
}

#[test]
fn auxiliary_outputs_are_not_differentiated() -> Result<()> {
    let step = |x: &Tensor| {
        value_and_grad_with_aux(x, |x| Ok((sum_of_cubes(x)?, (x.mul(10)?, x.argmax(0, false)?))))
    };
    let x = vector(&[1.0, 2.0]);
    for ((value, aux), gradient) in [step(&x)?, jit(step).call(&x)?] {
        assert_eq!(values(&value), [9.0]);
        assert_eq!(values(&aux), [10.0, 20.0, 1.0]);
        assert_eq!(values(&gradient), [3.0, 12.0]);
    }
    Ok(())
}

#[test]
fn a_pullback_maps_any_number_of_cotangents() -> Result<()> {
    let (outputs, pullback) = vjp(&vector(&[1.0, 2.0]), |x| Ok((x.square()?, x.flip(&[0])?)))?;
    assert_eq!(values(&outputs), [1.0, 4.0, 2.0, 1.0]);
    let (first, zeros) = (vector(&[1.0, 0.0]), vector(&[0.0, 0.0]));
    assert_eq!(values(&pullback.call(&(first.clone(), zeros.clone()))?), [2.0, 0.0]);
    assert_eq!(values(&pullback.call(&(zeros, first))?), [0.0, 1.0]);
    assert_eq!(values(&pullback.call(&outputs)?), [3.0, 18.0]);
    Ok(())
}

#[test]
fn a_pullback_compiles_with_dynamic_sizes() -> Result<()> {
    let pull = jit(|x: &Tensor| {
        let ((y, total), pullback) = vjp_with_aux(x, |x| Ok((x.square()?, x.sum_all()?)))?;
        Ok((pullback.call(&y)?, total))
    });
    assert_eq!(values(&pull.call(&vector(&[3.0]).dynamic(0)?)?), [54.0, 3.0]);
    assert_eq!(values(&pull.call(&vector(&[1.0, 2.0]))?), [2.0, 16.0, 3.0]);
    assert_eq!(pull.compiles(), 1);
    Ok(())
}

#[test]
fn gradients_nest() -> Result<()> {
    let second = |x: &Tensor| grad(x, |x| grad(x, sum_of_cubes)?.sum_all());
    let third = |x: &Tensor| grad(x, |x| second(x)?.sum_all());
    let x = vector(&[1.0, 2.0]);
    assert_eq!(values(&(second(&x)?, third(&x)?)), [6.0, 12.0, 6.0, 6.0]);
    assert_eq!(values(&jit(second).call(&x)?), [6.0, 12.0]);
    Ok(())
}

#[test]
fn an_inner_gradient_does_not_confuse_its_variable_with_the_outer() -> Result<()> {
    // d/dx (x · d/dy (x y)) is 2x, although y has the value of x.
    let gradient = grad(&vector(&[3.0]), |x| x.mul(grad(x, |y| x.mul(y))?))?;
    assert_eq!(values(&gradient), [6.0]);
    Ok(())
}

#[test]
fn a_gradient_flows_through_a_compiled_function() -> Result<()> {
    let (cubes, x) = (jit(sum_of_cubes), vector(&[1.0, 2.0]));
    assert_eq!(values(&cubes.call(&x)?), [9.0]);
    assert_eq!(values(&grad(&x, |x| cubes.call(x))?), [3.0, 12.0]);
    Ok(())
}

#[test]
fn no_gradient_flows_through_detach_or_a_capture() -> Result<()> {
    let outer = vector(&[3.0]);
    assert_eq!(values(&grad(&outer, |x| x.mul(x.detach()?)?.mul(&outer))?), [9.0]);
    Ok(())
}

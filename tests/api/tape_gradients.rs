//! `Tensor::gradients`.

use cranegrad::{ErrorKind, Result, Tensor, grad, no_grad};

use crate::support::{assert_close, assert_fails, values, vector, wave};

#[test]
fn a_gradient_penalty_is_that_of_nested_grads() -> Result<()> {
    let (w, x) = (wave(&[3, 3]), wave(&[2, 3]));
    let critic = |w: &Tensor, x: &Tensor| x.matmul(w)?.tanh()?.atan()?.sum_all();
    let want = grad(&w, |w| grad(&x, |x| critic(w, x))?.square()?.sum_all())?;
    let (w, x) = (w.with_grad()?, x.with_grad()?);
    let slope = critic(&w, &x)?.gradients(&x)?;
    assert!(w.grad().is_none() && x.grad().is_none());
    slope.square()?.sum_all()?.backward()?;
    assert_close(&w.grad().unwrap(), &values(&want), 1e-5);
    Ok(())
}

#[test]
fn any_tensor_on_the_tape_has_a_gradient_of_any_order() -> Result<()> {
    let x = vector(&[1.0, 2.0]).with_grad()?;
    let hidden = x.mul(3)?;
    let (last, unused) = (hidden.i(1)?, x.exp()?);
    let loss = last.pow(3)?.add(hidden.sum_all()?)?;
    let [by_hidden, by_last, by_unused] =
        loss.gradients(&[hidden.clone(), last.clone(), unused])?;
    assert_eq!((values(&by_hidden), values(&by_last)), (vec![1.0, 109.0], vec![108.0]));
    assert!(by_unused.is_unreached());
    assert_eq!(
        values(&by_last.gradients(&[last, hidden, x.clone()])?),
        [36.0, 0.0, 36.0, 0.0, 108.0]
    );
    assert!(!no_grad(|| loss.gradients(&x))?.requires_grad());
    assert_fails(loss.gradients(&vector(&[1.0])), ErrorKind::Gradient, "is not on the tape");
    Ok(())
}

//! Long chains of operations, for the tests of the stack and the benchmark of scale.

use cranegrad::custom::{Context, CustomOp};
use cranegrad::{Result, Tensor, jit, value_and_grad};

use crate::support::all_close;

/// Four operations, from a 4 by 4 matrix and the weight to the next such matrix.
pub type Link = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Each settles on a fixed point, so a long chain must give what a short one does.
pub const CHAINS: [(&str, Link); 7] = [
    ("elementwise", |x, w| x.mul(0.25)?.sin()?.add(w)?.tanh()),
    ("views", |x, _| x.transpose(0, 1)?.unsqueeze(0)?.narrow(1, 0, 4)?.squeeze(0)),
    ("writes", |x, w| x.mul_(0.25)?.select(0, 1)?.add_(w.select(0, 0)?).map(|_| x.clone())),
    ("reductions", |x, w| x.sub(x.mean(&[1], true)?)?.mul(0.25)?.add(w)),
    ("products", |x, w| x.matmul(w)?.mul(0.125)?.tanh()?.add(w)),
    ("gathers", |x, w| w.gather(0, &x.gt(0)?.to(cranegrad::DType::I64)?)?.add(w)),
    ("custom ops", |x, w| Identity.call(Identity.call([x.mul(0.25)?])?)?[0].add(w)),
];

/// The loss and the gradient of a chain of so many operations.
pub type Way = fn(Link, usize) -> Result<Vec<f32>>;

pub const WAYS: [(&str, Way); 3] = [
    ("`jit`", |link, ops| {
        let step = jit(|w: &Tensor| value_and_grad(w, |w| loss(link, ops, w)));
        step.call(&weight()?).and_then(|(loss, gradient)| read(&loss, &gradient))
    }),
    ("tape", |link, ops| {
        let w = weight()?.with_grad()?;
        let loss = loss(link, ops, &w)?;
        loss.backward()?;
        read(&loss, &w.grad().expect("the weight was used"))
    }),
    ("`Jit::vjp`", |link, ops| {
        let (loss, pullback) = jit(|w: &Tensor| loss(link, ops, w)).vjp(&weight()?)?;
        read(&loss, &pullback.call(&loss.full_like(1)?)?)
    }),
];

/// Panics unless `got` is what a short chain gives.
pub fn assert_settled(link: Link, got: &[f32]) {
    let short = jit(|w: &Tensor| value_and_grad(w, |w| loss(link, 160, w)));
    let short = short.backend(cranegrad::Backend::Interpreter);
    let (loss, gradient) = short.call(&weight().unwrap()).unwrap();
    let want = read(&loss, &gradient).unwrap();
    let widen = |values: &[f32]| values.iter().copied().map(f64::from).collect::<Vec<_>>();
    assert!(all_close(&widen(got), &widen(&want), 1e-5), "{got:?}, not {want:?}");
}

fn weight() -> Result<Tensor> {
    Tensor::from_vec((1..=16).map(|n| 0.55 + (n as f32).sin() / 2.0).collect(), [4, 4])
}

fn loss(link: Link, ops: usize, w: &Tensor) -> Result<Tensor> {
    (0..ops / 4).try_fold(w.exp()?, |x, _| link(&x, w))?.mul(w)?.sum_all()
}

fn read(loss: &Tensor, gradient: &Tensor) -> Result<Vec<f32>> {
    Ok([loss.to_vec()?, gradient.to_vec()?].concat())
}

struct Identity;

impl CustomOp for Identity {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(inputs.to_vec())
    }

    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(grads[0].clone())])
    }
}

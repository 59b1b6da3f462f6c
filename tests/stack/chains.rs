//! What has no limit must not recurse: chains of values, of views and of what holds them.

use cranegrad::custom::{Context, CustomOp, Opaque};
use cranegrad::{Result, Tensor, checkpoint, jit, scan};

use crate::on_a_small_stack;
use crate::support::{values, vector};

/// Even frames of 100 bytes would overflow.
const LENGTH: usize = 12_000;

/// The identity, which keeps a tensor alive.
struct Holder {
    _held: Tensor,
    is_opaque: bool,
}

impl CustomOp for Holder {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].copied()?])
    }

    fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(grads[0].clone())])
    }

    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(self.is_opaque.then(|| Opaque::default().output_like(&inputs[0]).pure()))
    }
}

/// Builds a chain of links that each keep the value, on the tape and off it. Then drops it.
fn assert_drops(link: impl Fn(&Tensor) -> Result<Tensor> + Sync) -> Result<()> {
    on_a_small_stack(|| {
        let x = vector(&[3.0]);
        for start in [x.with_grad()?, x] {
            let end = (0..LENGTH).try_fold(start.clone(), |x, _| link(&x))?;
            assert_eq!((end.requires_grad(), end.shape()), (start.requires_grad(), start.shape()));
        }
        Ok(())
    })
}

#[test]
fn operations() -> Result<()> {
    assert_drops(|x| x.abs())
}

#[test]
fn views() -> Result<()> {
    assert_drops(|x| x.narrow(0, 0, 1))
}

#[test]
fn compiled_calls() -> Result<()> {
    let function = jit(|x: &Tensor| x.abs());
    assert_drops(|x| function.call(x))
}

#[test]
fn checkpoints_and_scans() -> Result<()> {
    assert_drops(|x| checkpoint(|| x.abs()))?;
    let steps = vector(&[0.0]);
    assert_drops(|x| Ok(scan(x, &steps, |x, _| Ok((x.abs()?, ())))?.0))
}

#[test]
fn custom_ops_that_hold_their_input() -> Result<()> {
    for is_opaque in [false, true] {
        assert_drops(|x| Ok(Holder { _held: x.clone(), is_opaque }.call([x])?.remove(0)))?;
    }
    Ok(())
}

#[test]
fn hooks_that_hold_the_value_before() -> Result<()> {
    assert_drops(|x| {
        let (y, before) = (x.abs()?, x.clone());
        if y.requires_grad() {
            y.register_hook(move |gradient| gradient.mul(&before).map(Some))?;
        }
        Ok(y)
    })
}

#[test]
fn a_chain_of_views_is_read_and_written() -> Result<()> {
    let function = |x: &Tensor| {
        let view = (0..LENGTH).try_fold(x.clone(), |x, _| x.transpose(0, 1))?;
        view.add_(1)?.sum_all()
    };
    on_a_small_stack(|| {
        let x = vector(&[1.0, 2.0]).unsqueeze(0)?;
        assert_eq!(values(&function(&x)?), [5.0]);
        assert_eq!(values(&jit(function).call(&x)?), [7.0]);
        assert_eq!(values(&x), [3.0, 4.0]);
        Ok(())
    })
}

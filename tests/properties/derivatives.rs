//! Each primitive's derivative to second order, compiled, on random shapes, strides and broadcasts.

use cranegrad::testing::strategies::{broadcastable, shape, strided};
use cranegrad::testing::{GradcheckOptions, gradcheck_with};
use cranegrad::{DType, Result, Tensor, checkpoint, scan};
use proptest::prelude::*;

use crate::seeded;

fn to_second_order(
    params: &[Tensor; 2],
    function: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<(), TestCaseError> {
    // The sine gives a linear operation a second derivative.
    let checked = gradcheck_with(params, GradcheckOptions::default().order(2), |[a, b]| {
        function(a, b)?.sin()
    })?;
    prop_assert!(checked.has_forward_mode);
    Ok(())
}

fn positive(x: &Tensor) -> Result<Tensor> {
    x.square()?.add(0.5)
}

/// `x`, with no two elements equal even if it is expanded: a tie has no derivative.
fn apart(x: &Tensor) -> Result<Tensor> {
    x.add(Tensor::arange(x.numel())?.reshape(x.sizes())?.mul(0.01)?)
}

/// Positions in dim 1 of `x`, some of which repeat.
fn positions(x: &Tensor) -> Result<Tensor> {
    Tensor::arange(x.numel())?.square()?.remainder(x.size(1)?.to_tensor()?)?.reshape(x.sizes())
}

macro_rules! derivatives {
    ($shapes:expr => $($name:ident: $function:expr;)*) => {$(
        #[test]
        fn $name() {
            let operands = $shapes.prop_flat_map(|shapes| shapes.map(|shape| strided(DType::F64, shape, -2.0..2.0)));
            proptest!(seeded(4), |([a, b] in operands)| to_second_order(&[a.tensor()?, b.tensor()?], $function)?);
        }
    )*};
}

derivatives! { broadcastable(1..=3, 1..=3) =>
    add_sub_neg: |a, b| a.add(b)?.neg()?.sub(b);
    mul_div: |a, b| a.mul(b)?.div(positive(b)?);
    rem_abs: |a, b| a.abs()?.remainder(positive(b)?);
    pow_sqrt: |a, b| positive(a)?.sqrt()?.pow(b);
    max_min: |a, b| a.maximum(b)?.add(a.minimum(b.cos()?)?);
    exp_expm1: |a, b| a.exp()?.add(b.expm1()?);
    log_log1p: |a, b| positive(a)?.log()?.add(positive(b)?.log1p()?);
    tanh_sigmoid_erf: |a, b| a.tanh()?.mul(b.sigmoid()?)?.erf();
    select_and_steps: |a, b| a.mul(b.floor()?.add(b.ceil()?)?)?.r#where(&a.gt(0)?, b.mul(a.round()?.add(a.trunc()?)?)?);
}

derivatives! { shape(3..=3, 2..=3).prop_map(|shape| [shape.clone(), shape]) =>
    views: |a, b| a.permute(&[2, 0, 1])?.flatten(0, 1)?.flip(&[0])?.slice(0, 1, 9, 2)?.mul(b.select(0, 0)?.select(1, 1)?);
    permute_blocks: |a, b| a.flatten(1, 2)?.permute_blocks([&a.sizes()[1..]], &[1, 0])?.mul(b.flatten(1, 2)?);
    concat_cumsum: |a, b| Tensor::cat([a, b, a], 1)?.cumsum(1);
    reductions: |a, b| a.sum(&[0, 2], true)?.mul(apart(b)?.amax(&[1], true)?)?.add(apart(a)?.amin(&[0], true)?);
    matmul: |a, b| a.matmul(&b.transpose(1, 2)?);
    gather_scatter: |a, b| a.scatter_add(1, &positions(a)?, &b.gather(1, &positions(b)?)?.square()?);
    update: |a, b| a.transpose(0, 1)?.select(0, 1)?.mul_(b.select(1, 0)?).map(|_| a.clone());
    call: |a, b| checkpoint(|| a.mul(b)?.tanh());
    loops: |a, b| Ok(scan(&b.select(0, 0)?, a, |carry, x| Ok((carry.mul(x)?.tanh()?, carry.add(x)?)))?.1);
}

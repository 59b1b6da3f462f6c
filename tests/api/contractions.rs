//! Products whose plain form would make a large intermediate.

use cranegrad::{Result, Tensor, jit};

use crate::support::{Way, assert_close, values, wave, with_gradients};

#[test]
fn einsum_contracts_the_cheapest_pair_first() -> Result<()> {
    let args = [wave(&[300, 4]), wave(&[4, 300]), wave(&[300])];
    let chain = jit(|args: &[Tensor]| Tensor::einsum("ij,jk,k->i", args));
    let want = args[0].matmul(&args[1].matmul(&args[2])?)?;
    assert_close(&chain.call(&args[..])?, &values(&want), 1e-4);
    assert!(chain.inspect(&args[..])?.planned_bytes < 300 * 300);
    Ok(())
}

#[test]
fn an_operand_that_a_batch_shares_has_one_gradient() -> Result<()> {
    let product = |args: &[Tensor]| args[0].matmul(&args[1]);
    let expanded =
        |args: &[Tensor]| args[0].unsqueeze(-1)?.mul(args[1].unsqueeze(-3)?)?.sum(&[-2], false);
    let shapes: [[&[usize]; 2]; 2] =
        [[&[2, 32, 2, 48], &[2, 1, 48, 48]], [&[48, 48], &[64, 48, 2]]];
    for shapes in shapes {
        let args = shapes.map(wave);
        let want = values(&Way::Interpreter.run(&expanded, &args)?);
        assert_close(&Way::Jit.run(&product, &args)?, &want, 1e-4);
        let report = jit(|args: &[Tensor]| with_gradients(&product, args)).inspect(&args[..])?;
        assert!(report.planned_bytes < 64 * 48 * 48, "{report}");
    }
    Ok(())
}

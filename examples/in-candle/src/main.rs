//! Trains a model with candle's layers and optimiser. One function in its middle is cranegrad's.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{AdamW, Init, Module, Optimizer, VarBuilder, VarMap, linear, loss};
use cranegrad::host::Function;

const HIDDEN: usize = 16;

fn main() -> Result<()> {
    let gated_norm = Function::new(|inputs| {
        let (x, weight, gate) = (&inputs[0], &inputs[1], &inputs[2]);
        Ok(vec![x.rms_norm([HIDDEN], Some(weight), 1e-6)?.mul(gate.silu()?)?])
    });

    let variables = VarMap::new();
    let builder = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
    let up = linear(2, HIDDEN, builder.pp("up"))?;
    let gate = linear(2, HIDDEN, builder.pp("gate"))?;
    let down = linear(HIDDEN, 1, builder.pp("down"))?;
    let weight = builder.get_with_hints(HIDDEN, "weight", Init::Const(1.0))?;
    let mut adam = AdamW::new_lr(variables.all_vars(), 0.02)?;

    let x = Tensor::rand(-2.0_f32, 2.0, (64, 2), &Device::Cpu)?;
    let y = x.narrow(1, 0, 1)?.mul(&x.narrow(1, 1, 1)?)?;
    let mut losses = Vec::new();
    for _ in 0..150 {
        let hidden = cranegrad::candle::apply(
            &gated_norm,
            &[&up.forward(&x)?, &weight, &gate.forward(&x)?],
        )?;
        let loss = loss::mse(&down.forward(&hidden[0])?, &y)?;
        adam.backward_step(&loss)?;
        losses.push(loss.to_scalar::<f32>()?);
    }

    let (first, last) = (losses[0], losses[losses.len() - 1]);
    println!("The loss went from {first:.4} to {last:.4}.");
    assert!(last < first / 10.0);
    Ok(())
}

#[test]
fn the_loss_falls() -> Result<()> {
    main()
}

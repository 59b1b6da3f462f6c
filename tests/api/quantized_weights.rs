//! Linear layers with 8-bit and 4-bit weights.

use cranegrad::quantized::{Bits, Linear};
use cranegrad::{DType, ErrorKind, Result, Tensor, grad, jit, vmap};

use crate::support::{
    Way, assert_close, assert_fails, assert_like_interpreter, values, vector, wave,
};

#[test]
fn the_low_half_of_a_byte_comes_first_and_both_are_signed() -> Result<()> {
    let levels = vector(&[0x8f_u8, 0x27]).reshape([1, 2])?;
    let scales = vector(&[1.0_f32, 0.5]).reshape([1, 2])?;
    let layer = |args: &[Tensor]| args[0].quantized_linear(&levels, &scales, None);
    for way in Way::ALL {
        let results = way.run(&layer, &[vector(&[1.0_f32, 10.0, 100.0, 1000.0])])?;
        assert_eq!(values(&results), [1269.0, -1.0, -8.0, 3.5, 1.0], "{way:?}");
    }
    Ok(())
}

#[test]
fn a_layer_is_the_dense_one_of_its_weight() -> Result<()> {
    for (bits, highest) in [(Bits::Eight, 127.0), (Bits::Four, 7.0)] {
        for (rows, inputs, group) in [(1, 128, 32), (3, 30, 5), (21, 128, 128)] {
            let (weight, bias) = (wave(&[19, inputs]), wave(&[19]));
            let layer = Linear::quantize(&weight, Some(&bias), bits, group)?;
            let rounded = layer.weight()?;
            assert_close(&rounded, &values(&weight), 0.5001 / highest);

            let args = [wave(&[rows, inputs])];
            let want = Way::Jit.run(&|args| args[0].linear(&rounded, Some(&bias)), &args)?;
            let got = Way::Jit.run(&|args| layer.forward(&args[0]), &args)?;
            assert_close(&got, &values(&want), 1e-4);
            assert_close(&vmap(&args[0], |row| layer.forward(row))?, &values(&want.0), 1e-4);
        }
    }
    Ok(())
}

#[test]
fn the_input_and_the_scales_have_gradients() -> Result<()> {
    let Linear { levels, .. } = Linear::quantize(&wave(&[7, 32]), None, Bits::Four, 16)?;
    let layer = |args: &[Tensor]| args[0].quantized_linear(&levels, &args[1], None);
    assert_like_interpreter(&layer, &[wave(&[2, 3, 32]), wave(&[7, 2])], 1e-5);
    Ok(())
}

#[test]
fn an_adapter_below_a_layer_gets_its_gradient_with_no_dense_weight() -> Result<()> {
    let layer = Linear::quantize(&wave(&[256, 256]), None, Bits::Eight, 64)?;
    let (x, adapter) = (wave(&[2, 4]), wave(&[256, 4]));
    let step = jit(|(adapter, layer): (&Tensor, &Linear)| {
        grad(adapter, |adapter| layer.forward(&x.linear(adapter, None)?)?.square()?.mean_all())
    });
    let dense = layer.weight()?;
    let want = grad(&adapter, |adapter| {
        x.linear(adapter, None)?.linear(&dense, None)?.square()?.mean_all()
    })?;
    assert_close(&step.call((&adapter, &layer))?, &values(&want), 1e-4);
    assert!(step.inspect((&adapter, &layer))?.planned_bytes < 256 * 256);
    Ok(())
}

#[test]
fn bad_weights_and_inputs_are_errors() -> Result<()> {
    let quantize = |weight: &Tensor, group| Linear::quantize(weight, None, Bits::Four, group);
    assert_fails(quantize(&wave(&[2, 6]), 4), ErrorKind::Argument, "do not make groups of 4");
    assert_fails(quantize(&wave(&[2, 3]), 3), ErrorKind::Shape, "an even number of inputs");
    assert_fails(quantize(&wave(&[2, 4]).div(0)?, 2), ErrorKind::Argument, "must be finite");
    let biased = Linear::quantize(&wave(&[2, 4]), Some(&wave(&[3])), Bits::Four, 2);
    assert_fails(biased, ErrorKind::Shape, "each of 2 outputs");
    let layer = quantize(&wave(&[2, 6]), 3)?;
    assert_fails(layer.forward(&wave(&[5])), ErrorKind::Shape, "for 6 inputs, not 5");
    let with = |levels: &Tensor, scales: &Tensor| wave(&[6]).quantized_linear(levels, scales, None);
    assert_fails(with(&layer.levels.to(DType::I32)?, &layer.scales), ErrorKind::DType, "i8 or u8");
    for scales in [[2, 4], [3, 2], [2, 0]] {
        assert_fails(with(&layer.levels, &wave(&scales)), ErrorKind::Shape, "quantized_linear");
    }
    Ok(())
}

#[test]
fn the_largest_float_stays_finite() -> Result<()> {
    for bits in [Bits::Eight, Bits::Four] {
        let weight = Tensor::from_slice(&[f32::MAX, 0.0], [1, 2])?;
        let rounded = Linear::quantize(&weight, None, bits, 2)?.weight()?.to_vec::<f32>()?;
        assert!((0.999_999 * f32::MAX..=f32::MAX).contains(&rounded[0]), "{bits:?}: {rounded:?}");
    }
    Ok(())
}

#[test]
fn one_function_takes_layers_of_different_sizes() -> Result<()> {
    let forward = jit(|(layer, x): (&Linear, &Tensor)| layer.forward(x));
    for bits in [Bits::Eight, Bits::Four] {
        for (outputs, inputs, group) in [(3, 8, 4), (5, 12, 4), (7, 12, 3), (7, 16, 16)] {
            let layer = Linear::quantize(&wave(&[outputs, inputs]), None, bits, group)?;
            let x = wave(&[2, inputs]);
            let want = x.linear(&layer.weight()?, None)?;
            assert_close(&forward.call((&layer, &x))?, &values(&want), 1e-5);
        }
    }
    Ok(())
}

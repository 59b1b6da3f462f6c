//! The layers that are more than one operation, each against its definition.

use cranegrad::nn::{
    AttentionInputs, ConvTranspose, Gru, KvCache, Linear, Lora, Lstm, MultiHeadAttention, Rotary,
};
use cranegrad::{
    AttentionOptions, ConvOptions, DType, ErrorKind, Generator, Result, Size, Tensor, grad, jit,
    tree,
};

use crate::support::{assert_close, assert_fails, values, vector, wave};

#[test]
fn a_cache_gives_what_one_causal_pass_does() -> Result<()> {
    let layer = MultiHeadAttention::new(8, 2, 1, DType::F32, &Generator::new(3)?)?;
    let rotary = |start: &Size, len: Size| {
        Rotary::new(&Tensor::arange(len)?.add(start.to_tensor()?)?, &Rotary::frequencies(4, 100.0)?)
    };
    let (x, whole) = (wave(&[2, 6, 8]), rotary(&0.into(), 6.into())?);
    let causal = AttentionInputs::default()
        .rotary(&whole)
        .options(AttentionOptions::default().is_causal(true));
    let want = layer.forward_with(&x, causal)?;

    let step = jit(|(cache, x, start): (&KvCache, &Tensor, Size)| {
        layer.forward_with(
            x,
            AttentionInputs::default().rotary(&rotary(&start, x.size(1)?)?).cache(cache, start),
        )
    });
    let cache = KvCache::new([2, 1, 6, 4], DType::F32)?;
    for (start, len) in [(0_usize, 2), (2, 3), (5, 1)] {
        let got = step.call((&cache, &x.narrow(1, start, len)?, start))?;
        assert_close(&got, &values(&want.narrow(1, start, len)?), 1e-5);
    }
    assert_fails(
        step.call((&cache, &x.narrow(1, 0, 2)?, 5_usize)),
        ErrorKind::Index,
        "2 positions from 5 exceed the capacity 6",
    );
    Ok(())
}

#[test]
fn a_rotation_pairs_the_halves() -> Result<()> {
    let rotary = Rotary::new(&vector(&[2_i64]), &Rotary::frequencies(4, 100.0)?)?;
    let turned = rotary.apply(&vector(&[1.0_f32, 0.0, 0.0, 1.0]).reshape([1, 1, 1, 4])?)?;
    assert_close(&turned, &[2.0_f64.cos(), -0.2_f64.sin(), 2.0_f64.sin(), 0.2_f64.cos()], 1e-6);
    Ok(())
}

#[test]
fn a_mask_and_causality_both_hide_and_dropout_drops_weights() -> Result<()> {
    let (q, v) = (Tensor::zeros([3, 1], DType::F32)?, Tensor::eye(3, DType::F32)?);
    let options =
        AttentionOptions::default().is_causal(true).attn_mask(&vector(&[false, true, true]));
    let weights = [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.5, 0.5];
    assert_eq!(values(&q.scaled_dot_product_attention_with(&q, &v, options.clone())?), weights);
    let dropped =
        q.scaled_dot_product_attention_with(&q, &v, options.dropout(0.5, &Generator::new(4)?))?;
    assert_eq!(
        values(&dropped),
        values(
            &vector(&weights.map(|own| own as f32))
                .reshape([3, 3])?
                .dropout(0.5, &Generator::new(4)?)?
        )
    );
    Ok(())
}

/// Each parameter is `sin(n) / 2`, counting on from one tensor to the next, and the input is `cos(n)`.
fn filled<T: cranegrad::Tree>(layer: &T) -> Result<(T, Tensor)> {
    let mut count = 0;
    let layer = tree::map(layer, |leaf| {
        count += leaf.numel().get();
        Tensor::arange_step(count - leaf.numel().get(), count, 1, DType::F64)?
            .sin()?
            .mul(0.5)?
            .reshape(leaf.sizes())
    })?;
    Ok((layer, Tensor::arange(6)?.to(DType::F64)?.cos()?.reshape([3, 1, 2])?))
}

#[test]
fn recurrent_layers_give_pytorchs_values() -> Result<()> {
    let random = Generator::new(0)?;
    let (lstm, x) = filled(&Lstm::new(2, 2, DType::F64, &random)?)?;
    assert_close(
        &lstm.forward(&x, None)?.1,
        &[-0.3483914486, 0.0801757504, -0.5624616638, 0.1345434294],
        1e-9,
    );
    let (gru, x) = filled(&Gru::new(2, 2, DType::F64, &random)?)?;
    assert_close(
        &gru.forward(&x, None)?.0,
        &[0.3364102254, -0.2016622807, 0.2227830872, -0.0488748761, 0.1424433139, -0.1268270167],
        1e-9,
    );
    Ok(())
}

#[test]
fn an_adapter_starts_as_its_base_trains_alone_and_merges() -> Result<()> {
    let (random, x) = (Generator::new(0)?, wave(&[2, 4]));
    let lora = Lora::new(Linear::new(4, 3, DType::F32, &random)?, [3, 4], 2, 6.0, &random)?;
    assert_eq!(values(&lora.forward(&x)?), values(&lora.base.forward(&x)?));
    let grads = grad(&lora, |own| own.forward(&x)?.square()?.sum_all())?;
    assert!(
        grads.base.weight.is_unreached() && values(&grads.up).iter().all(|&slope| slope != 0.0)
    );
    let lora = Lora { up: grads.up, ..lora };
    assert_close(&lora.merged()?.forward(&x)?, &values(&lora.forward(&x)?), 1e-5);
    Ok(())
}

#[test]
fn a_transposed_convolution_has_pytorchs_shapes() -> Result<()> {
    let (options, random) = (ConvOptions::default().stride(&[2]).groups(2), Generator::new(0)?);
    let layer = ConvTranspose::new(4, 6, &[2, 3], options.clone(), DType::F32, &random)?;
    assert_eq!(layer.weight.shape(), [4, 3, 2, 3]);
    assert_eq!(layer.forward(&wave(&[1, 4, 2, 2]))?.shape(), [1, 6, 4, 5]);
    assert_fails(
        ConvTranspose::new(3, 6, &[2], options, DType::F32, &random),
        ErrorKind::Argument,
        "do not divide",
    );
    Ok(())
}

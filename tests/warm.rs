//! Loops that must stop compiling. They are a program of their own, since other tests would crowd
//! the cache of deferred work.

mod support;

use cranegrad::custom::{Context, CustomOp};
use cranegrad::{DType, Result, Size, Tensor, counters, grad, jit, no_grad, take_recompiles};
use support::{assert_close, values, vector, wave};

fn descend(params: &[&Tensor], rate: f64) -> Result<()> {
    let update =
        |param: &&Tensor| param.take_grad().map_or(Ok(()), |g| param.sub_(g.mul(rate)?).map(drop));
    no_grad(|| params.iter().try_for_each(update))
}

/// Joins its inputs, flattened and scaled. Backward needs the scale and each input's shape.
struct Pack(f64);

impl CustomOp for Pack {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let flat = inputs.iter().map(|input| input.flatten(0, -1)).collect::<Result<Vec<_>>>()?;
        Ok(vec![Tensor::cat(flat, 0)?.mul(self.0)?])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save_scalar(self.0);
        inputs.iter().for_each(|input| context.save_shape(input.sizes()));
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let counts = context
            .shapes()
            .iter()
            .map(|shape| shape.iter().fold(1.into(), |n: Size, size| n * size));
        let pieces = grads[0].mul(&context.scalars()[0])?.split(counts, 0)?;
        pieces
            .iter()
            .zip(context.shapes())
            .map(|(piece, shape)| piece.view(shape).map(Some))
            .collect()
    }
}

#[test]
fn training_compiles_nothing_after_the_third_step_while_scalars_and_the_batch_change() -> Result<()>
{
    let params =
        [wave(&[12, 5]).with_grad()?, wave(&[12]).with_grad()?, wave(&[3, 12]).with_grad()?];
    let loss = |params: &[Tensor; 3], x: &Tensor, scale: f64| {
        let hidden = x.linear(&params[0], Some(&params[1]))?.tanh()?;
        let errors = hidden.linear(&params[2], None)?.sub(x.narrow(1, 0, 3)?)?;
        Pack(scale).call([errors, hidden.mul(0.05)?])?[0]
            .square()?
            .sum_all()?
            .div(x.size(0)?.to_tensor()?)
    };
    let mut losses = Vec::new();
    for step in 0..200_usize {
        let (x, scale) = (wave(&[2 + step * 37 % 61, 5]), 1.0 + step as f64 / 1000.0);
        let before = counters();
        let value = loss(&params, &x, scale)?;
        losses.push(value.item::<f32>()?);
        value.backward()?;
        let compiles = (counters() - before).compiles;
        assert!(step < 3 || compiles == 0, "step {step}: {:?}", take_recompiles());
        if step == 199 {
            let want = jit(|params: &[Tensor; 3]| grad(params, |params| loss(params, &x, scale)));
            assert_close(
                &params.each_ref().map(Tensor::grad),
                &values(&no_grad(|| want.call(&params))?),
                1e-5,
            );
        }
        descend(&params.each_ref(), 0.1 * 0.995_f64.powi(step as i32))?;
    }
    assert!(losses[199] < 0.1 * losses[0], "{losses:?}");
    Ok(())
}

#[test]
fn a_branch_on_data_compiles_nothing_once_each_path_has_run_twice() -> Result<()> {
    let (shared, left, right) =
        (wave(&[6, 7]).with_grad()?, wave(&[7, 2]).with_grad()?, wave(&[7]).with_grad()?);
    let mut runs = [0, 0];
    for step in 0..60 {
        let x = wave(&[9, 6]).add(if step % 7 % 3 == 0 { 5.0 } else { -5.0 })?;
        let before = counters();
        let hidden = x.matmul(&shared)?.sigmoid()?;
        let is_left = x.mean_all()?.item::<f32>()? > 0.0;
        let loss = match is_left {
            true => hidden.matmul(&left)?.square()?.mean_all()?,
            false => hidden.mul(&right)?.logsumexp(&[0, 1], false)?,
        };
        assert!(loss.item::<f32>()?.is_finite());
        loss.backward()?;
        descend(&[&shared, &left, &right], 0.01)?;
        let is_warm = runs.iter().all(|&count| count >= 2);
        assert!(
            !is_warm || (counters() - before).compiles == 0,
            "step {step}: {:?}",
            take_recompiles()
        );
        runs[usize::from(is_left)] += 1;
    }
    assert!(runs.iter().all(|&count| count > 20));
    Ok(())
}

/// One step of attention over a cache of keys and values, `[2, heads, capacity, width]`.
fn decode(cache: &Tensor, table: &Tensor, token: &Tensor, position: Size) -> Result<Tensor> {
    let x = token.embedding(table, None)?.reshape([4, 1, 16])?;
    let (keys, values) = (cache.select(0, 0)?, cache.select(0, 1)?);
    keys.narrow(1, &position, 1)?.copy_(x.sin()?)?;
    values.narrow(1, &position, 1)?.copy_(x.cos()?)?;
    let (keys, values) = (keys.narrow(1, 0, &position + 1)?, values.narrow(1, 0, &position + 1)?);
    x.scaled_dot_product_attention(&keys, &values)
}

#[test]
fn decoding_compiles_nothing_after_the_third_token_and_never_copies_the_cache() -> Result<()> {
    let table = wave(&[10, 64]);
    let compiled = jit(|(cache, token, position): (&Tensor, &Tensor, Size)| {
        decode(cache, &table, token, position)
    });
    let tokens: Vec<_> = (0..512).map(|n: i64| n * n % 10).collect();
    let all = vector(&tokens).embedding(&table, None)?.reshape([512, 4, 16])?.transpose(0, 1)?;
    let want =
        values(&all.narrow(1, 511, 1)?.scaled_dot_product_attention(&all.sin()?, &all.cos()?)?);

    for is_compiled in [false, true] {
        let cache = Tensor::zeros([2, 4, 512, 16], DType::F32)?;
        for (position, &token) in tokens.iter().enumerate() {
            let (before, token) = (counters(), vector(&[token]));
            let output = match is_compiled {
                true => compiled.call((&cache, &token, position))?,
                false => decode(&cache, &table, &token, position.into())?,
            };
            output.to_vec::<f32>()?;
            let spent = counters() - before;
            // The keys alone are 128 KiB; the scores of the last token are 8.
            let is_warm = spent.compiles == 0 && spent.allocated_bytes < 48 << 10;
            assert!(
                position < 3 || is_warm,
                "{is_compiled} {position}: {spent:?} {:?}",
                take_recompiles()
            );
            if position == 511 {
                assert_close(&output, &want, 1e-5);
            }
        }
    }
    Ok(())
}

#[test]
fn an_average_that_is_never_read_is_kept_up_to_date() -> Result<()> {
    let (w, average) = (wave(&[3, 11]).with_grad()?, Tensor::zeros([3, 11], DType::F32)?);
    for step in 0..50 {
        let before = counters();
        w.expm1()?.square()?.sum_all()?.backward()?;
        descend(&[&w], 0.01)?;
        no_grad(|| average.mul_(0.9)?.add_(w.mul(0.1)?))?;
        assert!(step < 4 || (counters() - before).compiles == 0, "{:?}", take_recompiles());
    }
    // Had all the steps piled up, each would bring two scalars to a long program now.
    let before = counters();
    average.to_vec::<f32>()?;
    assert!((counters() - before).allocated_bytes < 600, "{:?}", counters() - before);
    Ok(())
}

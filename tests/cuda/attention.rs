//! Attention by tiles: its results, what it hides, and what it costs.

use cranegrad::cuda::Architecture;
use cranegrad::{AttentionOptions, DType, Result, Tensor, jit};

use crate::support::{Way, assert_close, values, wave, with_gradients};
use crate::{Meter, assert_like_cpu, assert_same, gpu, gpus, on};

/// Queries, keys and values of two heads.
fn operands([queries, keys, width, columns]: [usize; 4], dtype: DType) -> Result<Vec<Tensor>> {
    let key = wave(&[1, 2, keys, width]).mul(3)?.sin()?;
    let all = [wave(&[1, 2, queries, width]).mul(2)?, key, wave(&[1, 2, keys, columns])];
    all.iter().map(|x| x.to(dtype)).collect()
}

/// Attention of three operands, under a fourth as its mask if there is one.
fn attention(is_causal: bool) -> impl Fn(&[Tensor]) -> Result<Tensor> {
    move |x| {
        let options = AttentionOptions::default().is_causal(is_causal).attn_mask(x.get(3));
        x[0].scaled_dot_product_attention_with(&x[1], &x[2], options)
    }
}

#[test]
fn tiles_of_any_shape_agree_with_the_cpu() -> Result<()> {
    for sizes in [[70, 70, 16, 16], [5, 100, 7, 3], [100, 9, 40, 24], [33, 34, 128, 128]] {
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F64, 1e-13), (DType::BF16, 1e-2)] {
            let args = operands(sizes, dtype)?;
            assert_like_cpu(gpu(), Way::Jit, &attention(sizes[0] != 5), &args, tolerance)?;
        }
    }
    let widest = |dtype| operands([20, 20, 256, 256], dtype);
    assert_like_cpu(gpu(), Way::Jit, &attention(false), &widest(DType::F32)?, 1e-5)?;
    assert_like_cpu(gpu(), Way::Jit, &attention(false), &widest(DType::F16)?, 1e-3)
}

#[test]
fn tensor_cores_keep_more_of_a_weight_than_its_dtype_has() -> Result<()> {
    // The factor takes the gradients of the scores below the least `f16`.
    let wide = jit(|x: &[Tensor]| {
        let x = x.iter().map(|x| x.to(DType::F32)).collect::<Result<Vec<_>>>()?;
        let (output, pullback) = cranegrad::vjp(&x[..3].to_vec(), |x| attention(true)(x))?;
        let gradients = pullback.call(&x[3])?;
        Ok((output, gradients.iter().map(|x| x.mul(1e5)).collect::<Result<Vec<_>>>()?))
    });
    for (dtype, &device) in [DType::F16, DType::BF16]
        .into_iter()
        .flat_map(|dtype| gpus().iter().map(move |gpu| (dtype, gpu)))
    {
        let mut args = operands([40, 40, 32, 32], dtype)?;
        args.push(wave(&[1, 2, 40, 32]).mul(1e-5)?.to(dtype)?);
        assert_same(&wide.call(&on(device, &args)[..])?, &wide.call(&args[..])?, 2e-5);
        let modules = wide.inspect_ptx(&args[..], Architecture::Sm80)?.ptx;
        assert_eq!(modules.iter().filter(|own| own.contains("mma.sync")).count(), 5);
    }
    Ok(())
}

#[test]
fn masks_of_any_kind_and_shared_heads_agree() -> Result<()> {
    let pattern = wave(&[1, 2, 40, 50]);
    let masks = [
        pattern.gt(0.3)?,
        wave(&[1, 1, 1, 50]).gt(0)?,
        wave(&[40, 1]).gt(0)?,
        pattern.masked_fill(&pattern.lt(0)?, f64::NEG_INFINITY)?,
    ];
    for (mask, is_causal) in masks.iter().zip([false, true, false, true]) {
        let args = [operands([40, 50, 8, 8], DType::F32)?, vec![mask.frozen(true)]].concat();
        assert_like_cpu(gpu(), Way::Jit, &attention(is_causal), &args, 1e-5)?;
    }
    let grouped = |x: &[Tensor]| {
        let [query, key, value] = [0, 1, 2].map(|at| x[at].transpose(1, 2));
        let options = AttentionOptions::default().enable_gqa(true).causal_from_end();
        query?.scaled_dot_product_attention_with(&key?, &value?, options)?.transpose(1, 2)
    };
    let args = [wave(&[2, 20, 4, 8]), wave(&[2, 45, 2, 8]), wave(&[2, 45, 2, 12])];
    Way::ALL.into_iter().try_for_each(|way| assert_like_cpu(gpu(), way, &grouped, &args, 1e-5))
}

#[test]
fn what_is_hidden_may_hold_anything() -> Result<()> {
    let is_real = Tensor::arange(50)?.remainder(7)?.ne(3)?;
    let mask = is_real.unsqueeze(1)?.logical_and(&is_real)?.frozen(true);
    let step = jit(|x: &[Tensor]| with_gradients(&attention(false), x));
    for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F16, 1e-3), (DType::BF16, 1e-2)] {
        let clean = [operands([50, 50, 16, 16], dtype)?, vec![mask.clone()]].concat();
        for stray in [f64::NAN, f64::INFINITY] {
            let mut padded = clean.clone();
            for x in &mut padded[..3] {
                *x = x.r#where(&is_real.unsqueeze(1)?, stray)?;
            }
            assert_same(&step.call(&on(gpu(), &padded)[..])?, &step.call(&clean[..])?, tolerance);
        }
    }
    Ok(())
}

#[test]
fn a_value_that_is_not_finite_reaches_only_the_queries_that_see_it() -> Result<()> {
    let forward = jit(|x: &[Tensor]| attention(true)(x));
    for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::BF16, 1e-2)] {
        let mut args = operands([70, 70, 16, 16], dtype)?;
        let numbers = Tensor::arange(70 * 16)?.reshape([70, 16])?;
        for (row, column, stray) in
            [(5, 0, f64::INFINITY), (40, 3, f64::NAN), (66, 0, f64::NEG_INFINITY)]
        {
            args[2] = args[2].masked_fill(&numbers.eq(16 * row + column)?, stray)?;
        }
        assert_same(&forward.call(&on(gpu(), &args)[..])?, &forward.call(&args[..])?, tolerance);
    }
    Ok(())
}

#[test]
fn an_infinite_value_is_the_output_however_small_its_weight() -> Result<()> {
    // The first key's weight is 0, within the first tile or once a later one has raised the peak.
    for (dtype, peak) in
        [(DType::F32, 1), (DType::F32, 35), (DType::F64, 35), (DType::BF16, 1), (DType::F16, 35)]
    {
        let positions = Tensor::arange(40)?.unsqueeze(1)?;
        let ones = Tensor::ones([40, 1], dtype)?;
        let key = ones.masked_fill(&positions.eq(peak)?, 1000)?;
        let value = ones.masked_fill(&positions.eq(0)?, f64::NEG_INFINITY)?;
        let args = on(gpu(), &[ones, key, value]);
        let mask = positions.ge(positions.transpose(0, 1)?)?;
        for (is_causal, args) in [(true, args.to_vec()), (false, [&args[..], &[mask]].concat())] {
            let output = jit(|x: &[Tensor]| attention(is_causal)(x)).call(&args[..])?;
            assert_eq!(
                values(&output),
                [f64::NEG_INFINITY; 40],
                "{dtype}, with its peak at {peak}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_mean_of_huge_values_does_not_overflow() -> Result<()> {
    let huge = 2_f64.powi(126);
    for (dtype, is_causal) in [(DType::F32, false), (DType::F32, true), (DType::BF16, true)] {
        let ones = Tensor::ones([70, 4], dtype)?;
        let args = on(gpu(), &[ones.clone(), ones.clone(), ones.mul(huge)?]);
        let output = jit(|x: &[Tensor]| attention(is_causal)(x)).call(&args[..])?;
        assert_close(&output, &[huge; 280], 1e-5);
    }
    Ok(())
}

#[test]
fn one_program_takes_any_lengths() -> Result<()> {
    let step = jit(|x: &[Tensor]| with_gradients(&attention(true), x));
    for (queries, keys) in [(30, 20), (3, 70), (66, 0), (0, 5)] {
        let args = operands([queries, keys, 8, 8], DType::F32)?;
        let dynamic = on(gpu(), &args).iter().map(|x| x.dynamic(2)).collect::<Result<Vec<_>>>()?;
        assert_same(&step.call(&dynamic[..])?, &with_gradients(&attention(true), &args)?, 1e-5);
    }
    Ok(())
}

#[test]
fn memory_grows_only_with_the_length() -> Result<()> {
    for (is_causal, is_padded) in [(false, false), (true, false), (false, true), (true, true)] {
        let step = jit(|x: &[Tensor]| with_gradients(&attention(is_causal), x));
        let [short, long] = [512, 4096].map(|len| {
            let mut args = vec![Tensor::zeros([2, 4, len, 64], DType::BF16)?; 3];
            if is_padded {
                args.push(Tensor::ones([2, 1, 1, len], DType::Bool)?.frozen(true));
            }
            Result::Ok(step.inspect_ptx(&args[..], Architecture::Sm90)?.planned_bytes)
        });
        let (short, long) = (short?, long?);
        assert!(
            long <= 8 * short,
            "{short} bytes and {long}, causal {is_causal}, padded {is_padded}"
        );
    }
    Ok(())
}

#[test]
fn hidden_tiles_are_skipped() -> Result<()> {
    let meter = Meter::new();
    let args = on(meter.device, &operands([256, 256, 64, 64], DType::F16)?);
    let cost = |is_causal, seen: Option<i64>| {
        let mask = seen.map(|seen| Tensor::arange(256)?.lt(seen)).transpose()?;
        let args: Vec<_> = args.iter().cloned().chain(mask.map(|own| own.frozen(true))).collect();
        let step = jit(|x: &[Tensor]| {
            let (output, pullback) = cranegrad::vjp(&x.to_vec(), |x| attention(is_causal)(x))?;
            pullback.call(&output)
        });
        let counts = meter.total(|| step.call(&args[..]))?.1;
        assert!(counts.bank_conflicts * 10 <= counts.shared_turns, "{counts:?}");
        Result::Ok(counts.tensor_products)
    };
    let whole = cost(false, None)?;
    // Of four blocks of 64 rows, each has the tiles up to its own.
    let want = [whole * 10 / 16, whole / 4, whole * 7 / 16];
    assert!(whole > 0);
    assert_eq!([cost(true, None)?, cost(false, Some(64))?, cost(true, Some(128))?], want);
    Ok(())
}

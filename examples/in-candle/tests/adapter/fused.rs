//! The fused ops: values against candle-nn's fused ones, and gradients against its composed ones.

use candle_core::DType::{self, BF16, F16, F32, F64, I32, I64, U8, U32};
use candle_core::{D, Result, Tensor, Var};
use candle_nn::attention::{AttnMask, flash_attn};
use candle_nn::{loss, ops, rotary_emb};
use cranegrad::candle::{
    cross_entropy, layer_norm, rms_norm, rope, rope_i, rope_thd, sdpa, softmax_last_dim,
};
use cranegrad::{ErrorKind, counters};

use crate::{CPU, assert_fails, composed, values};

type Rope = fn(&Tensor, &Tensor, &Tensor) -> Result<Tensor>;

/// Ours, and candle-nn's fused and composed forms.
const ROPES: [[Rope; 3]; 3] = [
    [rope, rotary_emb::rope, rotary_emb::rope_slow],
    [rope_i, rotary_emb::rope_i, rotary_emb::rope_i_slow],
    [rope_thd, rotary_emb::rope_thd, composed::rope_thd],
];

fn inputs<const N: usize>(dtype: DType, shapes: [&[usize]; N]) -> [Tensor; N] {
    std::array::from_fn(|at| values(shapes[at], at as u32).to_dtype(dtype).unwrap())
}

/// The error allowed, as a share of the largest element. In a narrow dtype, it is one rounding.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        BF16 => 1.0 / 256.0,
        F16 => 1.0 / 2048.0,
        F32 => 2e-6,
        _ => 1e-13,
    }
}

#[track_caller]
fn assert_within(ours: &Tensor, theirs: &Tensor, tolerance: f64) {
    assert_eq!(ours.dims(), theirs.dims());
    let flat = |tensor: &Tensor| tensor.to_dtype(F64)?.flatten_all()?.to_vec1::<f64>();
    let (ours, theirs) = (flat(ours).unwrap(), flat(theirs).unwrap());
    let largest = theirs.iter().fold(0.0, |largest, x| x.abs().max(largest));
    for (ours, theirs) in ours.into_iter().zip(theirs) {
        assert!((ours - theirs).abs() <= tolerance * largest, "{ours} is not {theirs}");
    }
}

/// Compares with a result of candle's that has the same dtype, and was rounded at each step.
#[track_caller]
fn assert_matches(ours: &Tensor, theirs: &Tensor) {
    assert_eq!(ours.dtype(), theirs.dtype());
    assert_within(ours, theirs, 4.0 * tolerance(ours.dtype()));
}

/// Compares the result, and the gradient of each input, with those of `composed` in `f64`. Gives the result.
#[track_caller]
fn differentiated(
    inputs: &[Tensor],
    ours: impl Fn(&[Tensor]) -> Result<Tensor>,
    composed: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<Tensor> {
    let dtype = inputs[0].dtype();
    let tracked = |dtype| {
        let variable = |x: &Tensor| Ok(Var::from_tensor(&x.to_dtype(dtype)?)?.into_inner());
        inputs.iter().map(variable).collect::<Result<Vec<_>>>()
    };
    let (own_inputs, exact_inputs) = (tracked(dtype)?, tracked(F64)?);
    let (result, exact) = (ours(&own_inputs)?, composed(&exact_inputs)?);
    assert_eq!(result.dtype(), dtype);
    assert_within(&result, &exact, tolerance(dtype));

    let cotangent = values(result.dims(), 50).to_dtype(dtype)?;
    let gradients = result.mul(&cotangent)?.backward()?;
    let exact_gradients = exact.mul(&cotangent.to_dtype(F64)?)?.backward()?;
    for (own, exact) in own_inputs.iter().zip(&exact_inputs) {
        let (own, exact) = (gradients.get(own).unwrap(), exact_gradients.get(exact).unwrap());
        assert_within(own, exact, tolerance(dtype));
    }
    Ok(result)
}

fn checked_rms_norm(x: &[Tensor], eps: f32) -> Result<Tensor> {
    differentiated(x, |x| rms_norm(&x[0], &x[1], eps), |x| ops::rms_norm_slow(&x[0], &x[1], eps))
}

fn checked_layer_norm(x: &[Tensor], eps: f32) -> Result<Tensor> {
    differentiated(
        x,
        |x| layer_norm(&x[0], &x[1], &x[2], eps),
        |x| ops::layer_norm_slow(&x[0], &x[1], &x[2], eps),
    )
}

/// `x` has `q`, `k`, `v` and perhaps a mask.
fn checked_sdpa(x: &[Tensor], is_causal: bool, scale: f32, cap: f32) -> Result<Tensor> {
    differentiated(
        x,
        |x| sdpa(&x[0], &x[1], &x[2], x.get(3), is_causal, scale, cap),
        |x| composed::sdpa(&x[0], &x[1], &x[2], x.get(3), is_causal, scale, cap),
    )
}

#[test]
fn norms() -> Result<()> {
    for dtype in [F32, F16, BF16] {
        let x = inputs(dtype, [&[2, 3, 5], &[5], &[5]]);
        assert_matches(&checked_rms_norm(&x[..2], 0.01)?, &ops::rms_norm(&x[0], &x[1], 0.01)?);
        assert_matches(
            &checked_layer_norm(&x, 0.01)?,
            &ops::layer_norm(&x[0], &x[1], &x[2], 0.01)?,
        );
    }
    Ok(())
}

#[test]
fn a_norm_takes_f64_and_any_strides() -> Result<()> {
    differentiated(
        &inputs(F64, [&[4, 3], &[1]]),
        |x| rms_norm(&x[0].t()?, &x[1].broadcast_as(4)?, 0.01),
        |x| ops::rms_norm_slow(&x[0].t()?, &x[1], 0.01),
    )
    .map(drop)
}

#[test]
fn each_eps_has_its_own_program() -> Result<()> {
    let [x, alpha, beta] = &inputs(F32, [&[4], &[4], &[4]]);
    for (eps, compiles) in [(0.5, 2), (2.0, 2), (0.5, 0)] {
        let before = counters();
        assert_matches(&rms_norm(x, alpha, eps)?, &ops::rms_norm(x, alpha, eps)?);
        assert_matches(&layer_norm(x, alpha, beta, eps)?, &ops::layer_norm(x, alpha, beta, eps)?);
        assert_eq!((counters() - before).compiles, compiles);
    }
    Ok(())
}

#[test]
fn softmax() -> Result<()> {
    let hidden = Tensor::new(&[0.0, f32::NEG_INFINITY, 0.0, 1.0, -1.0], CPU)?;
    for dtype in [F64, F32, F16, BF16] {
        let x = [values(&[2, 3, 5], 0).broadcast_add(&hidden.to_dtype(F64)?)?.to_dtype(dtype)?];
        let ours =
            differentiated(&x, |x| softmax_last_dim(&x[0]), |x| ops::softmax(&x[0], D::Minus1))?;
        assert_matches(&ours, &ops::softmax_last_dim(&x[0])?);
    }
    Ok(())
}

#[test]
fn ropes_with_tables_that_are_longer_than_the_sequence() -> Result<()> {
    for ([ours, fused, slow], narrow) in ROPES.into_iter().zip([BF16, F16, BF16]) {
        for dtype in [F32, narrow] {
            let x = inputs(dtype, [&[2, 3, 4, 6], &[5, 3], &[7, 3]]);
            let result =
                differentiated(&x, |x| ours(&x[0], &x[1], &x[2]), |x| slow(&x[0], &x[1], &x[2]))?;
            assert_matches(&result, &fused(&x[0], &x[1], &x[2])?);
        }
    }
    Ok(())
}

#[test]
fn ropes_with_a_table_for_each_example() -> Result<()> {
    for [ours, fused, slow] in ROPES {
        let by_example = |x: &[Tensor]| {
            let example = |at| slow(&x[0].narrow(0, at, 1)?, &x[1].get(at)?, &x[2].get(at)?);
            Tensor::cat(&[example(0)?, example(1)?], 0)
        };
        let x = inputs(F64, [&[2, 3, 3, 4], &[2, 3, 2], &[2, 5, 2]]);
        let result = differentiated(&x, |x| ours(&x[0], &x[1], &x[2]), by_example)?;
        // Given the longer table, candle-nn would take the second example's angles from the first's rows.
        assert_matches(&result, &fused(&x[0], &x[1], &x[2].narrow(1, 0, 3)?.contiguous()?)?);
    }
    Ok(())
}

#[test]
fn cross_entropy_counts_an_ignored_target_in_the_mean() -> Result<()> {
    let cases = [
        (F32, Tensor::new(&[4, u32::MAX, 0], CPU)?),
        (F64, Tensor::new(&[4, i64::MAX, 0], CPU)?),
        (F16, Tensor::new(&[4, u8::MAX, 0], CPU)?),
        (BF16, Tensor::new(&[4_u32, 1, 0], CPU)?),
    ];
    for (dtype, target) in &cases {
        let x = inputs(*dtype, [&[3, 5]]);
        let theirs = |x: &[Tensor]| loss::cross_entropy(&x[0], target);
        assert_matches(
            &differentiated(&x, |x| cross_entropy(&x[0], target), theirs)?,
            &theirs(&x)?,
        );
    }
    Ok(())
}

#[test]
fn a_target_that_is_no_class_is_refused() -> Result<()> {
    let logits = values(&[3, 5], 0);
    for class in [5, -1, -100, i64::from(u32::MAX)] {
        let target = Tensor::new(&[0, class, 1], CPU)?;
        assert!(loss::cross_entropy(&logits, &target).is_err());
        assert_fails(cross_entropy(&logits, &target), ErrorKind::Index, &format!("index {class} "));
    }
    Ok(())
}

#[test]
fn attention_with_grouped_keys_and_a_mask() -> Result<()> {
    for dtype in [F32, BF16] {
        let x = inputs(dtype, [&[2, 4, 3, 6], &[2, 2, 5, 6], &[2, 2, 5, 7], &[2, 4, 3, 5]]);
        checked_sdpa(&x, false, 0.4, 1.0)?;
    }
    Ok(())
}

#[test]
fn causal_attention_is_that_of_candles_kernel() -> Result<()> {
    for (queries, keys, cap) in [(5, 5, None), (3, 5, None), (3, 5, Some(0.7)), (1, 5, None)] {
        let x = inputs(F32, [&[1, 4, queries, 8], &[1, 2, keys, 8], &[1, 2, keys, 8]]);
        // `sdpa` runs only on Metal. This kernel takes the positions before the heads.
        let [q, k, v] = x.each_ref().map(|x| x.transpose(1, 2).unwrap().contiguous().unwrap());
        let mask = AttnMask::causal_with_offset(keys - queries);
        let theirs = flash_attn::<f32>(&q, &k, &v, 0.4, mask, None, cap)?;
        assert_matches(&checked_sdpa(&x, true, 0.4, cap.unwrap_or(1.0))?, &theirs);
    }
    Ok(())
}

// `flash_attn` is no reference for this: given a cap and one query, it adds an ALiBi bias unasked.
#[test]
fn capped_attention_of_one_query() -> Result<()> {
    let x = inputs(F32, [&[1, 4, 1, 8], &[1, 2, 5, 8], &[1, 2, 5, 8]]);
    checked_sdpa(&x, true, 0.4, 0.7).map(drop)
}

#[test]
fn a_new_scale_or_cap_applies_and_compiles_nothing() -> Result<()> {
    let x = inputs(F64, [&[2, 4, 3, 6], &[2, 2, 5, 6], &[2, 2, 5, 7], &[2, 4, 3, 5]]);
    checked_sdpa(&x, true, 0.4, 0.7)?;
    let before = counters();
    checked_sdpa(&x, true, -1.5, 0.7)?;
    checked_sdpa(&x, true, 0.4, 3.0)?;
    assert_eq!((counters() - before).compiles, 0);
    Ok(())
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() -> Result<()> {
    let [q, k, v] = &inputs(F16, [&[1, 1, 3, 4], &[1, 1, 2, 4], &[1, 1, 2, 4]]);
    let mask = Tensor::new(&[0.0, f32::NEG_INFINITY], CPU)?.to_dtype(F16)?;
    let first_value = v.narrow(2, 0, 1)?;
    let expected = Tensor::cat(&[&first_value.zeros_like()?, &first_value, &first_value], 2)?;
    for cap in [1.0, 2.0] {
        let result = sdpa(q, k, v, Some(&mask.broadcast_as((1, 1, 3, 2))?), true, 0.5, cap)?;
        assert_within(&result, &expected, 0.0);
    }
    Ok(())
}

/// Runs `check` at many sizes, of which only the first two may compile.
#[track_caller]
fn assert_sizes_become_dynamic(check: impl Fn(usize) -> Result<Tensor>) -> Result<()> {
    check(2)?;
    check(3)?;
    let before = counters();
    for size in 4..9 {
        check(size)?;
    }
    assert_eq!((counters() - before).compiles, 0);
    Ok(())
}

// Tests share the ops' programs. So each of these has a rank, dtype or setting that no other test has.
#[test]
fn new_sizes_of_rows_compile_nothing() -> Result<()> {
    assert_sizes_become_dynamic(|n| checked_rms_norm(&inputs(F64, [&[n, n + 5], &[n + 5]]), 0.1))?;
    assert_sizes_become_dynamic(|n| {
        checked_layer_norm(&inputs(F64, [&[n, n + 5], &[n + 5], &[n + 5]]), 0.1)
    })?;
    assert_sizes_become_dynamic(|n| {
        let x = inputs(F64, [&[n, n + 5]]);
        differentiated(&x, |x| softmax_last_dim(&x[0]), |x| ops::softmax(&x[0], 1))
    })?;
    assert_sizes_become_dynamic(|n| {
        let (x, target) = (inputs(F64, [&[n, n + 5]]), &Tensor::arange(0, n as u32, CPU)?);
        differentiated(&x, |x| cross_entropy(&x[0], target), |x| loss::cross_entropy(&x[0], target))
    })
}

#[test]
fn new_sizes_of_heads_compile_nothing() -> Result<()> {
    for [ours, _, slow] in ROPES {
        assert_sizes_become_dynamic(|n| {
            let x = inputs(F64, [&[2, n + 1, n + 2, 2 * n + 4], &[16, n + 2], &[16, n + 2]]);
            differentiated(&x, |x| ours(&x[0], &x[1], &x[2]), |x| slow(&x[0], &x[1], &x[2]))
        })?;
    }
    for cap in [1.0, 2.0] {
        assert_sizes_become_dynamic(|n| {
            let keys = [2, n, n + 7, n + 2];
            checked_sdpa(&inputs(F64, [&[2, 2 * n, n + 4, n + 2], &keys, &keys]), true, 0.4, cap)
        })?;
    }
    Ok(())
}

#[test]
fn decoding_from_a_cache_that_grows_compiles_nothing() -> Result<()> {
    let [q, cache, table] = &inputs(F32, [&[1, 4, 1, 8], &[1, 2, 16, 8], &[16, 4]]);
    assert_sizes_become_dynamic(|length| {
        let (seen, angles) = (&cache.narrow(2, 0, length)?, &table.narrow(0, length - 1, 1)?);
        let ours = sdpa(&rope(q, angles, angles)?, seen, seen, None, true, 0.4, 1.0)?;
        let rotated = rotary_emb::rope(q, angles, angles)?;
        assert_matches(&ours, &composed::sdpa(&rotated, seen, seen, None, true, 0.4, 1.0)?);
        Ok(ours)
    })
}

#[test]
fn sizes_may_be_zero() -> Result<()> {
    let [x, table, alpha] = &inputs(F32, [&[1, 2, 0, 4], &[3, 2], &[4]]);
    let x = &Var::from_tensor(x)?;
    let attended = sdpa(x, x, x, None, false, 1.0, 1.0);
    for result in [rms_norm(x, alpha, 0.01), softmax_last_dim(x), rope(x, table, table), attended] {
        let result = result?;
        assert_eq!(result.dims(), x.dims());
        assert_eq!(result.backward()?.get(x).unwrap().dims(), x.dims());
    }
    Ok(())
}

#[test]
fn shapes_that_candle_refuses() -> Result<()> {
    let of = |shape: &[usize]| values(shape, 0).to_dtype(F32).unwrap();
    let refused = |ours, theirs: Result<Tensor>, words| {
        assert!(theirs.is_err(), "{words}");
        assert_fails::<Tensor>(ours, ErrorKind::Shape, words);
    };
    let (x, alpha) = (&of(&[2, 3]), &of(&[3]));
    for bad in &[of(&[1]), of(&[2]), of(&[1, 3])] {
        refused(rms_norm(x, bad, 0.1), ops::rms_norm(x, bad, 0.1), "rms_norm(f32[2, 3], f32[");
        refused(layer_norm(x, alpha, bad, 0.1), ops::layer_norm(x, alpha, bad, 0.1), "a vector");
    }
    refused(rms_norm(&of(&[]), alpha, 0.1), ops::rms_norm(&of(&[]), alpha, 0.1), "no last dim");
    assert_fails(softmax_last_dim(&of(&[])), ErrorKind::Shape, "softmax_last_dim(f32[]): a scalar");

    let target = &Tensor::new(&[0_u32, 1, 2], CPU)?;
    refused(cross_entropy(x, target), loss::cross_entropy(x, target), "one class for each row");
    refused(cross_entropy(alpha, target), loss::cross_entropy(alpha, target), "rank 2");
    let (no_rows, no_targets) = (&of(&[0, 3]), &Tensor::zeros(0, U32, CPU)?);
    refused(cross_entropy(no_rows, no_targets), loss::cross_entropy(no_rows, no_targets), "empty");

    let (xs, cos) = (&of(&[2, 3, 3, 4]), &of(&[3, 2]));
    for [ours, fused, _] in ROPES {
        refused(ours(x, cos, cos), fused(x, cos, cos), "`xs` must have rank 4");
        for (sin, words) in [
            (&of(&[2]), "rank 2 or 3"),
            (&of(&[1, 3, 2]), "batch size"),
            (&of(&[2, 2]), "a row for each position"),
            (&of(&[3, 4]), "half as wide"),
        ] {
            refused(ours(xs, cos, sin), fused(xs, cos, sin), words);
        }
    }
    Ok(())
}

#[test]
fn attention_broadcasts_nothing() {
    let (q, k, mask): (&[_], &[_], &[_]) = (&[2, 4, 3, 6], &[2, 2, 5, 6], &[2, 4, 3, 5]);
    for (shapes, words) in [
        ([&q[1..], k, k, mask], "`q` must have rank 4"),
        ([q, &[1, 2, 5, 6], k, mask], "batch size"),
        ([q, &[2, 2, 5, 7], k, mask], "`q` and `k` differ in their last dim"),
        ([q, k, &[2, 1, 5, 6], mask], "`k` and `v`"),
        ([q, &[2, 3, 5, 6], &[2, 3, 5, 6], mask], "do not divide"),
        ([q, &[2, 0, 5, 6], &[2, 0, 5, 6], mask], "do not divide"),
        ([q, k, k, &[1, 1, 3, 5]], "`mask`"),
    ] {
        let [q, k, v, mask] = &inputs(F32, shapes);
        assert_fails(sdpa(q, k, v, Some(mask), false, 1.0, 1.0), ErrorKind::Shape, words);
    }
}

#[test]
fn dtypes_that_candle_refuses() -> Result<()> {
    let refused = |ours, theirs: Result<Tensor>, words| {
        assert!(theirs.is_err(), "{words}");
        assert_fails::<Tensor>(ours, ErrorKind::DType, words);
    };
    let ones = |dtype, shape: &[usize]| Tensor::ones(shape, dtype, CPU);
    let (narrow, wide, integers) = (&ones(F16, &[2])?, &ones(F32, &[2])?, &ones(U32, &[2])?);
    let words = "rms_norm(f16[2], f32[2]): the dtypes differ";
    refused(rms_norm(narrow, wide, 0.1), ops::rms_norm(narrow, wide, 0.1), words);
    refused(softmax_last_dim(integers), ops::softmax_last_dim(integers), "u32 is not f16");

    let (xs, table) = (&ones(F32, &[1, 1, 1, 2])?, &ones(F64, &[1, 1])?);
    refused(rope(xs, table, table), rotary_emb::rope(xs, table, table), "the dtypes differ");
    let mask = ones(U8, &[1, 1, 1, 1])?;
    assert_fails(
        sdpa(xs, xs, xs, Some(&mask), false, 1.0, 1.0),
        ErrorKind::DType,
        "u8[1, 1, 1, 1]",
    );

    let logits = &ones(F32, &[2, 2])?;
    for target in [wide, &ones(I32, &[2])?] {
        refused(
            cross_entropy(logits, target),
            loss::cross_entropy(logits, target),
            "u8, u32 or i64",
        );
    }
    assert_fails(cross_entropy(&ones(I64, &[2, 2])?, integers), ErrorKind::DType, "i64 is not");
    Ok(())
}

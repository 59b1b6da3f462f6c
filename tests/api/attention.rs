//! What a mask hides from attention does not matter.

use cranegrad::testing::gradcheck;
use cranegrad::{AttentionOptions, DType, ErrorKind, Result, StepKind, Tensor, jit, vmap};

use crate::support::{Way, assert_close, assert_fails, values, vector, wave};

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;

fn column(elements: &[f32]) -> Tensor {
    Tensor::from_slice(elements, [elements.len(), 1]).unwrap()
}

fn attend(args: &[Tensor], options: &AttentionOptions) -> Result<Tensor> {
    args[0].scaled_dot_product_attention_with(&args[1], &args[2], options.clone())
}

/// The options for the bool mask `visible`, and for the float mask that means the same.
fn masks(visible: &Tensor) -> Result<Vec<AttentionOptions>> {
    let bias = Tensor::zeros(visible.sizes(), DType::F32)?.r#where(visible, f64::NEG_INFINITY)?;
    Ok([visible, &bias].map(|mask| AttentionOptions::default().attn_mask(mask)).into())
}

/// The three ways to say that attention over `len` positions is causal.
fn causal_masks(len: usize) -> Result<Vec<AttentionOptions>> {
    let mut all = masks(&Tensor::ones([len, len], DType::Bool)?.tril(0)?)?;
    all.push(AttentionOptions::default().is_causal(true));
    Ok(all)
}

#[test]
fn an_infinite_key_matters_only_where_it_is_seen() -> Result<()> {
    let args = [column(&[2.0, -1.0]), column(&[1.0, INF]), column(&[5.0, 7.0])];
    for options in causal_masks(2)? {
        for way in Way::ALL {
            let results = way.run(&|args| attend(args, &options), &args)?;
            assert_eq!(values(&results), [5.0, 5.0, 0.0, 0.0, 0.0, 0.0, 2.0, 0.0], "{way:?}");
        }
    }
    Ok(())
}

#[test]
fn a_value_that_is_not_finite_reaches_the_queries_that_see_it() -> Result<()> {
    let value = [[4.0, 4.0, 4.0], [INF, 2.0, -INF], [-INF, NAN, 3.0]];
    let args =
        [column(&[0.0; 3]), column(&[0.0; 3]), vector(value.as_flattened()).reshape([3, 3])?];
    for options in causal_masks(3)? {
        for way in [Way::Jit, Way::Tape] {
            let (output, gradients) = way.run(&|args| attend(args, &options), &args)?;
            let want = "[4.0, 4.0, 4.0, inf, 3.0, -inf, NaN, NaN, -inf]";
            assert_eq!(format!("{:?}", values(&output)), want, "{way:?}");
            assert_eq!(format!("{:?}", values(&gradients[0])), "[0.0, NaN, NaN]", "{way:?}");
        }
    }
    Ok(())
}

#[test]
fn padding_changes_neither_the_output_nor_the_gradients() -> Result<()> {
    let is_real = vector(&[false, true, true, false, true, false]);
    let by_key = is_real.unsqueeze(0)?;
    // The padded queries see nothing.
    let by_pair = by_key.logical_and(is_real.unsqueeze(1)?)?;
    let clean = [wave(&[2, 6, 3]), wave(&[2, 6, 3]).cos()?, wave(&[2, 6, 3]).tanh()?];
    let spoilt = |x: &Tensor| x.r#where(&is_real.unsqueeze(1)?, vector(&[NAN, INF, -INF]));
    let one_query = clean[0].narrow(1, 0, 1)?;
    let cases = [
        (&by_pair, clean[0].clone(), spoilt(&clean[0])?),
        (&by_key, clean[0].clone(), clean[0].clone()),
        (&is_real, one_query.clone(), one_query),
    ];
    for (visible, clean_query, query) in cases {
        let args = [query, spoilt(&clean[1])?, spoilt(&clean[2])?];
        let want = Way::Interpreter.run(
            &|args| {
                let scores = args[0].matmul(&args[1].transpose(1, 2)?)?.div(3_f64.sqrt())?;
                let weights = scores.r#where(visible, -1e30)?.softmax(-1)?;
                weights.mul(visible)?.matmul(&args[2])
            },
            &[clean_query, clean[1].clone(), clean[2].clone()],
        )?;
        for options in masks(visible)? {
            for way in [Way::Jit, Way::Split, Way::Tape] {
                assert_close(
                    &way.run(&|args| attend(args, &options), &args)?,
                    &values(&want),
                    1e-5,
                );
            }
        }
    }
    Ok(())
}

#[test]
fn a_mask_hides_under_vmap_and_with_a_dynamic_length() -> Result<()> {
    let causal = AttentionOptions::default().is_causal(true);
    let first = |args: &[Tensor]| attend(args, &causal)?.select(0, 0);
    let args = [column(&[2.0, -1.0]), column(&[1.0, INF]), column(&[5.0, NAN])];

    let dynamic = args.iter().map(|x| x.dynamic(0)).collect::<Result<Vec<_>>>()?;
    assert_eq!(values(&jit(first).call(&dynamic[..])?), [5.0]);
    let batch = args.iter().map(|x| Tensor::stack([x, x], 0)).collect::<Result<Vec<_>>>()?;
    assert_eq!(values(&vmap(&batch, |args| first(args))?), [5.0, 5.0]);
    Ok(())
}

#[test]
fn derivatives_under_a_mask_match_finite_differences() -> Result<()> {
    let args = vec![wave(&[3, 2]), wave(&[3, 2]).cos()?, wave(&[2, 3, 2]), wave(&[3, 3])];
    let later = Tensor::ones([3, 3], DType::Bool)?.triu(1)?;
    gradcheck(&args, |args| {
        let bias = args[3].masked_fill(&later, f64::NEG_INFINITY)?;
        attend(args, &AttentionOptions::default().attn_mask(&bias))
    })
    .map(drop)
}

#[test]
fn one_query_reads_a_masked_cache_where_it_lies() -> Result<()> {
    let step =
        jit(|args: &[Tensor]| attend(args, &AttentionOptions::default().attn_mask(&args[3])));
    let cache = wave(&[4, 256, 64]);
    let args = [wave(&[4, 1, 64]), cache.clone(), cache, Tensor::arange(256)?.lt(100)?];
    let report = step.inspect(&args[..])?;
    assert!(report.planned_bytes < 256 * 64 * 4, "{report}");
    Ok(())
}

#[test]
fn a_mask_does_not_broadcast_the_values() -> Result<()> {
    let args = [column(&[1.0; 2]), column(&[1.0; 2]), column(&[1.0])];
    for options in masks(&vector(&[true, false]))? {
        assert_fails(attend(&args, &options), ErrorKind::Shape, "2 keys but 1 values");
    }
    Ok(())
}

#[test]
fn one_query_takes_the_kernel_only_if_heads_share_the_keys() -> Result<()> {
    let grouped = |args: &[Tensor]| attend(args, &AttentionOptions::default().enable_gqa(true));
    for (key_heads, composites) in [(4, 0), (2, 1)] {
        let cache = wave(&[1, key_heads, 256, 64]);
        let args = [wave(&[1, 4, 1, 64]), cache.clone(), cache];
        let report = jit(grouped).inspect(&args[..])?;
        assert_eq!(report.composites.len(), composites, "{report}");
        assert!(report.planned_bytes < 256 * 64 * 4, "{report}");
    }
    Ok(())
}

#[test]
fn by_tape_the_three_gradients_are_one_step_of_the_kernel() -> Result<()> {
    let [query, key, value] = [(); 3].map(|()| wave(&[2, 25, 8]).with_grad().unwrap());
    let loss = query.scaled_dot_product_attention(&key, &value)?.square()?.sum_all()?;
    loss.item::<f32>()?;
    let (outcome, found) = cranegrad::profile(|| loss.backward());
    let steps = found.steps.iter().map(|step| step.kind).filter(|&kind| kind != StepKind::Kernel);
    assert_eq!(Vec::from_iter(steps), [StepKind::Composite], "{found}");
    outcome
}

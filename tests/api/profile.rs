//! The built-in profile.

use cranegrad::{Result, StepKind, Tensor, jit, profile};

use crate::support::wave;

#[test]
fn each_step_has_its_ops_its_bytes_and_its_flops() -> Result<()> {
    let layer = jit(|(x, w): (&Tensor, &Tensor)| x.linear(w, None)?.tanh()?.sort(1, false));
    let (x, w) = (wave(&[5, 40]), wave(&[30, 40]));
    let (result, found) = profile(|| (0..3).try_for_each(|_| layer.call((&x, &w)).map(drop)));
    result?;
    let kinds: Vec<_> = found.steps.iter().map(|step| step.kind).collect();
    assert_eq!(kinds[..3], [StepKind::Product, StepKind::Kernel, StepKind::Call]);
    assert!(found.steps.iter().all(|step| step.runs == 3));
    let [product, kernel] = [&found.steps[0], &found.steps[1]];
    assert_eq!(
        (&product.ops[..], product.flops),
        (&["linear".to_owned()][..], 3 * 2 * 5 * 40 * 30)
    );
    assert_eq!(
        (&kernel.ops[..], kernel.bytes, kernel.flops),
        (&["tanh".to_owned()][..], 3 * 2 * 5 * 30 * 4, 0)
    );
    let table = found.to_string();
    assert!(
        table.lines().any(|line| line.contains("GFLOP/s") && line.ends_with("linear")),
        "{table}"
    );
    assert!(table.lines().any(|line| line.contains("GB/s") && line.ends_with("tanh")), "{table}");
    Ok(())
}

#[test]
fn a_profile_within_another_keeps_its_steps_to_itself() -> Result<()> {
    let x = wave(&[9]);
    let ops = |found: cranegrad::Profile| {
        found.steps.into_iter().flat_map(|step| step.ops).collect::<Vec<_>>()
    };
    let (inner, outer) = profile(|| {
        x.sin()?.to_vec::<f32>()?;
        let (read, inner) = profile(|| x.exp()?.to_vec::<f32>());
        read.and(x.cos()?.to_vec::<f32>()).map(|_| inner)
    });
    assert_eq!(
        (ops(inner?), ops(outer)),
        (vec!["exp".to_owned()], vec!["sin".to_owned(), "cos".to_owned()])
    );
    Ok(())
}

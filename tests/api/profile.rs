//! The built-in profile.

use cranegrad::{Result, StepKind, Tensor, grad, jit, named_scope, profile};

use crate::support::wave;

#[test]
fn each_step_has_its_ops_its_bytes_and_its_flops() -> Result<()> {
    let layer = jit(|(x, w): (&Tensor, &Tensor)| x.linear(w, None)?.tanh()?.sort(1, false));
    let (x, w) = (wave(&[5, 40]), wave(&[30, 40]));
    let (result, found) = profile(|| (0..3).try_for_each(|_| layer.call((&x, &w)).map(drop)));
    result?;
    let kinds: Vec<_> = found.steps.iter().map(|step| step.kind).collect();
    assert_eq!(kinds[..3], [StepKind::Product, StepKind::Kernel, StepKind::Composite]);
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

#[test]
fn like_steps_share_a_row_and_backward_keeps_its_scope() -> Result<()> {
    let step = jit(|weights: &Vec<Tensor>| {
        grad(weights, |weights| {
            let mut x = wave(&[20, 30]);
            for (number, weight) in weights.iter().enumerate() {
                x = named_scope(&format!("layer{number}"), || x.linear(weight, None)?.tanh())?;
            }
            x.sum_all()
        })
    });
    let weights: Vec<_> = (0..3).map(|_| wave(&[30, 30])).collect();
    let (result, found) = profile(|| step.call(&weights));
    result?;
    assert!(found.steps.iter().all(|step| !step.ops.is_empty()));
    let products = |is_backward: bool| -> Vec<_> {
        let products = found.steps.iter().filter(|step| step.kind == StepKind::Product);
        products.filter(|step| step.is_backward == is_backward).map(|step| &step.scope).collect()
    };
    assert_eq!(products(false), ["layer0", "layer1", "layer2"]);
    assert_eq!(products(true), ["layer2", "layer2", "layer1", "layer1", "layer0"]);
    let table = found.to_string();
    let (forward, _) = table.split_once("backward").unwrap();
    assert_eq!(forward.matches("GFLOP/s").count(), 1, "{table}");
    Ok(())
}

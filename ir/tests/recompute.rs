//! Choosing what to save changes nothing that a derivative computes.

use cranegrad_ir::autodiff::{self, Vjp};
use cranegrad_ir::generate::{Choices, Flavour, Options, Program};
use cranegrad_ir::passes::save_or_recompute;
use cranegrad_ir::{CallKind, Value, interpret, interpret_with_sizes};

#[test]
fn results_and_gradients_keep_their_bits() {
    let mut fewer = 0;
    for seed in 0..400 {
        let flavour = if seed % 3 == 0 { Flavour::Exact } else { Flavour::Smooth };
        let options = Options::new(flavour).max_elements(64);
        let program = Program::generate(&mut Choices::from_seed(seed), &options);
        let graph = &program.graph;
        if graph.has_call(&|call| matches!(call.kind, CallKind::Opaque { .. })) {
            // It has no derivative.
            continue;
        }
        let floats = |values: &[Value]| -> Vec<bool> {
            values.iter().map(|&value| graph.ty(value).dtype.is_float()).collect()
        };
        let before =
            autodiff::vjp(graph, &floats(graph.params()), &floats(graph.results())).unwrap();
        let after = save_or_recompute(&before).unwrap();

        // Each float result serves as its own cotangent.
        let results = interpret(graph, &program.inputs).unwrap();
        let cotangents = results.into_iter().filter(|result| result.dtype().is_float());
        let inputs: Vec<_> = program.inputs.iter().cloned().chain(cotangents).collect();
        let run = |vjp: &Vjp| interpret_with_sizes(&vjp.joint().unwrap(), &inputs, &program.sizes);
        assert_eq!(run(&after).unwrap(), run(&before).unwrap(), "{program}");

        let uses = after.backward.use_counts();
        let mut residuals = after.backward.params().iter().rev().take(after.residuals);
        assert!(residuals.all(|param| uses[param.index()] > 0), "one is never read\n{program}");
        fewer += u32::from(after.residuals < before.residuals);
    }
    assert!(fewer > 100, "{fewer}");
}

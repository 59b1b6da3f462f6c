//! `grad` and `gradcheck`.

use super::*;

/// Runs what `grad` gives with these `options`, at `x = 2` and `w = 3` and with one row.
fn derivative(options: &str, program: &str, fill: &str) -> String {
    let program = output(&format!("grad - {options}"), program);
    output(&format!("run - -s s0=1 --fill x=2,w=3{fill}"), &program)
}

#[test]
fn grad_gives_a_program_that_runs() {
    let expected = "loss: f32[1, 1]\n[[108.]]\nx.grad: f32[1, 3]\n[[36. 36. 36.]]\nw.grad: f32[3]\n[24. 24. 24.]\n";
    assert_eq!(derivative("", LOSS, ""), expected);
    let weighed = derivative("--wrt w --cotangents", LOSS, ",loss.cotangent=0.5");
    assert_eq!(weighed, "loss: f32[1, 1]\n[[108.]]\nw.grad: f32[3]\n[12. 12. 12.]\n");
    let slope = derivative("--wrt %w --forward", LOSS, ",w.tangent=1");
    assert_has(&slope, "loss.tangent: f32[1, 1]\n[[72.]]");
    let second = derivative("--wrt w --of w.grad", &output("grad -", LOSS), "");
    assert_has(&second, "w.grad.1: f32[3]\n[8. 8. 8.]");
}

#[test]
fn gradients_that_are_one_value_keep_their_names() {
    let sum = "cranegrad-ir 1 graph(%a: f32[], %b: f32[]) { %y: f32[] = add %a, %b return %y }";
    let gradients = output("grad - --cotangents", sum);
    for program in [&gradients, &output("opt -", &gradients)] {
        let results = output("run - --fill a=1,b=2,y.cotangent=5", program);
        assert_eq!(results, "y: f32[]\n3.0\na.grad: f32[]\n5.0\nb.grad: f32[]\n5.0\n");
    }
}

#[test]
fn opt_says_when_it_changes_what_a_derivative_would_be() {
    let detached = "cranegrad-ir 1 graph(%x: f32[]) { %y: f32[] = detach %x return %y }";
    for program in [detached, ALIASED] {
        assert_has(&outcome(&mut command("opt -"), program).stderr, "run `grad` before `opt`");
    }
    assert_eq!(outcome(&mut command("opt -"), LOSS).stderr, "");
}

#[test]
fn a_derivative_that_text_lacks_is_an_error() {
    assert_fails("grad -", OPAQUE, 1, ":4:19: error: Kernel: it is opaque");
    assert_fails("grad - --wrt z", LOSS, 2, "`z` is not one of [x, w]");
    let call = ALIASED.replace("write %y, %v", "");
    assert_fails("run -", output("grad -", &call), 1, "grad --inline-calls");
    let inlined = output("grad - --inline-calls", &call);
    assert_has(&output("run -", &inlined), "x.grad: f32[2, 2]\n[[1. 1.]\n [1. 1.]]");
}

#[test]
fn gradcheck_accepts_true_gradients() {
    assert_has(
        &output("gradcheck - -s s0=2 --order 2", LOSS),
        "agree at 18 elements, up to order 2",
    );
    assert_has(&output("gradcheck - --wrt w", LOSS), "agree at 3 elements");
    assert_has(&output("gradcheck -", ALIASED), "agree at 8 elements");
    assert_has(&output("gradcheck - -s s0=3", SCAN), "agree at 8 elements");
}

#[test]
fn gradcheck_names_the_parameter_whose_gradient_is_wrong() {
    let cut = LOSS.replace(
        "%rows: f32[s0, 3] = broadcast %w",
        "%d: f32[3] = detach %w %rows: f32[s0, 3] = broadcast %d",
    );
    assert_fails(
        "gradcheck -",
        cut,
        5,
        ":2:23: error: the gradient of `%w` at [0] is 0.0, but finite",
    );
    let root = "cranegrad-ir 1 graph(%x: f32[9]) { %y: f32[9] = sqrt %x return %y }";
    assert_fails("gradcheck -", root, 5, "try --range");
    assert_has(&output("gradcheck - --range 0.5..2", root), "agree at 9 elements");
}

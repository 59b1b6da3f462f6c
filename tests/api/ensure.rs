//! Conditions on data.

use cranegrad::{ErrorKind, Result, Tensor, custom, jit, vmap};

use crate::support::{Way, assert_every_way, assert_fails, matrix, values, vector};

fn root(x: &Tensor) -> Result<Tensor> {
    custom::named("root", [x], || x.ensure(&x.ge(0)?, "a \"value\" is negative")?.sqrt())
}

#[test]
fn values_and_gradients_pass_a_check_that_holds() {
    assert_every_way(&|x| root(&x[0]), &[vector(&[4.0, 0.25])], &[2.0, 0.5, 0.25, 1.0]);
}

#[test]
fn a_failed_check_names_the_op_and_the_fault() {
    for way in Way::ALL {
        let outcome = way.run(&|x| root(&x[0]), &[vector(&[4.0, -1.0])]);
        assert_fails(outcome, ErrorKind::Argument, "root: a \"value\" is negative");
    }
}

#[test]
fn each_example_of_a_batch_is_checked() -> Result<()> {
    let roots = jit(|x: &Tensor| vmap(x, root));
    assert_eq!(values(&roots.call(&matrix().square()?)?), values(&matrix()));
    assert_fails(roots.call(&matrix().neg()?.add(5)?), ErrorKind::Argument, "negative");
    Ok(())
}

#[test]
fn a_printed_check_still_fails() -> Result<()> {
    let x = [vector(&[-1.0])];
    let text = &jit(root).inspect(&x[0])?.passes[0].ir;
    let replayed = custom::Registry::default().run(text, &x, cranegrad::Backend::Compiled);
    assert_fails(replayed, ErrorKind::Argument, "root: a \"value\" is negative");
    Ok(())
}

#[test]
fn a_check_guards_constants_and_empty_tensors_too() {
    for len in [0, 3] {
        let zeros =
            jit(|x: &Tensor| Tensor::zeros([len], x.dtype())?.ensure(&x.gt(0)?, "it is negative"));
        assert_fails(zeros.call(&vector(&[-1.0])), ErrorKind::Argument, "it is negative");
    }
}

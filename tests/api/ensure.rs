//! Conditions on data.

use cranegrad::cuda::Architecture;
use cranegrad::{Backend, Device, ErrorKind, Result, Tensor, custom};
use cranegrad::{checkpoint, grad, jit, jvp, scan, vmap};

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
fn a_failed_check_spells_the_name_of_the_op_as_it_was_given() -> Result<()> {
    for name in ["fast__root", "Roots::fast"] {
        let named = jit(|x: &Tensor| custom::named(name, [x], || root(x)));
        let x = vector(&[-1.0]);
        assert_eq!(named.call(&x).unwrap_err().op(), Some(name));
        let text = &named.inspect(&x)?.passes[0].ir;
        let printed = text.parse::<cranegrad::ir::Graph>().unwrap().to_string();
        assert!(printed.contains(&format!("@{name}")), "{printed}");
    }
    Ok(())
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

/// Doubles `x`, and uses nothing that comes from the check.
fn doubled(x: &Tensor) -> Result<Tensor> {
    x.ensure(&x.ge(0)?, "it is negative")?;
    x.mul(2)
}

type Function = fn(&Tensor) -> Result<Tensor>;

/// Each has the gradient 2, or 0 if it drops the result of `doubled`.
const WRAPPED: [(Function, f64); 9] = [
    (doubled, 2.0),
    (|x| vmap(x, doubled), 2.0),
    (|x| checkpoint(|| doubled(x)), 2.0),
    (|x| Ok(scan(&(), x, |(), x| Ok(((), doubled(x)?)))?.1), 2.0),
    (|x| grad(x, |x| doubled(x)?.sum_all()), 0.0),
    (|x| Ok(jvp(x, &x.detach()?, doubled)?.1), 0.0),
    (|x| checkpoint(|| doubled(x)).and_then(|_| x.mul(0)), 0.0),
    (|x| vmap(x, |x| doubled(x).map(drop)).and_then(|()| x.mul(0)), 0.0),
    (|x| scan(&(), x, |(), x| doubled(x).map(|_| ((), ()))).and_then(|_| x.mul(0)), 0.0),
];

#[test]
fn a_check_whose_result_is_dropped_still_fails() -> Result<()> {
    for way in Way::ALL {
        eprintln!("{way:?}");
        for (function, slope) in WRAPPED {
            let function = |x: &[Tensor]| function(&x[0])?.add(&x[0]);
            assert_eq!(values(&way.run(&function, &[vector(&[1.0, 2.0])])?.1), [slope + 1.0; 2]);
            let outcome = way.run(&function, &[vector(&[1.0, -2.0])]);
            assert_fails(outcome, ErrorKind::Argument, "it is negative");
        }
    }
    Ok(())
}

#[test]
fn a_failed_check_undoes_a_step_that_uses_only_the_gradient() -> Result<()> {
    let gpu = simulated_gpu::new(Architecture::Sm80);
    let (compiled, cpu) = (Backend::Compiled, Device::Cpu);
    for (backend, device) in [(compiled, cpu), (Backend::Interpreter, cpu), (compiled, gpu)] {
        for (function, _) in WRAPPED {
            let step = jit(|x: &Tensor| {
                x.narrow(0, 0, 1)?.add_(1)?;
                x.sub_(grad(x, |x| function(x)?.sum_all())?).map(drop)
            });
            let x = vector(&[1.0, -2.0]).to_device(device)?;
            assert_fails(step.backend(backend).call(&x), ErrorKind::Argument, "it is negative");
            assert_eq!(values(&x), [1.0, -2.0]);
        }
    }
    Ok(())
}

#[test]
fn a_function_may_do_nothing_but_check() -> Result<()> {
    let validate = jit(|x: &Tensor| doubled(x).map(drop));
    for len in [1, 2] {
        validate.call(&vector(&[1.0; 2][..len]))?;
        let outcome = validate.call(&vector(&[-1.0; 2][..len]));
        assert_fails(outcome, ErrorKind::Argument, "it is negative");
    }
    Ok(())
}

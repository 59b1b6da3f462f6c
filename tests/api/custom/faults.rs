//! What a custom op can get wrong.

use super::*;

#[test]
fn each_fault_of_an_op_names_it_and_leaves_the_inputs_as_they_were() {
    let faults: [(Forward, Backward, ErrorKind, &str); 5] = [
        (
            IDENTITY,
            |_, _| Ok(vec![None, None]),
            ErrorKind::Argument,
            "it gave 2 gradients for 1 inputs",
        ),
        (
            IDENTITY,
            |_, g| Ok(vec![Some(g[0].sum_all()?)]),
            ErrorKind::Shape,
            "input 0 must have the shape [2], not []",
        ),
        (
            IDENTITY,
            |_, g| Ok(vec![Some(g[0].to(DType::F32)?)]),
            ErrorKind::DType,
            "must have the dtype f64, not f32",
        ),
        (
            IDENTITY,
            |context, _| context.saved()[0].add_(1).map(|_| vec![None]),
            ErrorKind::Alias,
            "cannot be written",
        ),
        (
            |_| Err(Error::new(ErrorKind::Index, "no luck")),
            PASS,
            ErrorKind::Index,
            "Op(f64[2]): no luck",
        ),
    ];
    let opaque_faults: [(Forward, Backward, ErrorKind, &str); 6] = [
        (
            |_| panic!("out of {}", "cheese"),
            PASS,
            ErrorKind::Panic,
            "Op(f64[2]): it panicked: out of cheese",
        ),
        (IDENTITY, |_, _| panic!("late"), ErrorKind::Panic, "it panicked: late"),
        (|_| Ok(vec![]), PASS, ErrorKind::Argument, "it gave 0 outputs, but declared 1"),
        (|x| Ok(vec![x[0].sum_all()?]), PASS, ErrorKind::Shape, "output 0 is f64[], not f64[2]"),
        (|x| Ok(vec![x[0].gt(0)?]), PASS, ErrorKind::DType, "output 0 is bool[2], not f64[2]"),
        (|x| Ok(vec![x[0].add_(1)?]), PASS, ErrorKind::Alias, "it is an input of an opaque op"),
    ];
    let reads: [(Forward, Backward, ErrorKind, &str); 2] = [
        (
            |x| x[0].to_vec::<f64>().and(IDENTITY(x)),
            PASS,
            ErrorKind::TracedData,
            "declare it opaque",
        ),
        (
            IDENTITY,
            |_, g| g[0].to_vec::<f64>().map(|_| vec![None]),
            ErrorKind::TracedData,
            "declare it opaque",
        ),
    ];
    let traceable = faults.iter().chain(&reads).map(|fault| (fault, TRACEABLE));
    for (&(forward, backward, kind, words), declare) in
        traceable.chain(faults.iter().chain(&opaque_faults).map(|fault| (fault, OPAQUE)))
    {
        for way in Way::ALL {
            // Only a single compiled call can take back the function's own write.
            let is_whole = matches!(way, Way::Jit | Way::Interpreter);
            let function = |x: &[Tensor]| {
                let state = if is_whole {
                    x[1].select(0, 0)?.add_(5).and(x[1].sum_all())?
                } else {
                    x[1].sum_all()?
                };
                apply(Op(forward, backward, declare), &x[0].mul(state)?)
            };
            let args = [vector(&[1.0, 2.0]), vector(&[3.0, 4.0]).frozen(true)];
            let outcome = way.run(&function, &args);
            assert!(
                outcome.as_ref().is_err_and(|e| matches!(e.op(), Some("Op" | "Op.backward"))),
                "{way:?} {outcome:?}"
            );
            assert_fails(outcome, kind, words);
            assert_eq!(values(&args), [1.0, 2.0, 3.0, 4.0]);
        }
    }
    assert_every_way(
        &|x| apply(Op(CUBE, CUBE_SLOPE, OPAQUE), &x[0]),
        &[vector(&[2.0])],
        &[8.0, 12.0],
    );
}

#[test]
fn a_tensor_that_is_no_input_does_not_lose_its_gradient_in_silence() {
    struct Holder(Tensor);
    impl CustomOp for Holder {
        fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
            Ok(vec![x[0].mul(&self.0)?])
        }
        fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
            PASS(context, g)
        }
    }
    for way in Way::ALL {
        let outcome =
            way.run(&|x| apply(Holder(x[1].clone()), &x[0]), &[vector(&[1.0]), vector(&[2.0])]);
        assert_fails(
            outcome,
            ErrorKind::Gradient,
            "Holder.backward(f64[1]): forward used a tensor",
        );
    }
}

#[test]
fn a_strict_function_refuses_an_opaque_op_by_name() -> Result<()> {
    let x = vector(&[2.0]);
    let strict = jit(|x: &Tensor| apply(Scale::by(2.0), x)).strict();
    assert_fails(strict.call(&x), ErrorKind::Opaque, "Scale(f64[1]): it is opaque");
    assert_fails(strict.call(&x.with_grad()?), ErrorKind::Opaque, "Scale(f64[1]): it is opaque");
    assert_eq!(
        values(&jit(|x: &Tensor| apply(Op(CUBE, PASS, TRACEABLE), x)).strict().call(&x)?),
        [8.0]
    );
    Ok(())
}

//! Custom ops: traceable, opaque and routed, and the copies that passes insert around them.

use std::sync::{Arc, Mutex};

use cranegrad::custom::{Attributes, Context, CustomOp, Direction, Opaque, Registry, attribute};
use cranegrad::{
    Backend, DType, Error, ErrorKind, Report, Result, Tensor, checkpoint, counters, grad, jit,
    value_and_grad, vjp,
};

use crate::support::{
    Way, assert_close, assert_every_way, assert_fails, matrix, values, vector, wave,
};

type Forward = fn(&[Tensor]) -> Result<Vec<Tensor>>;
type Backward = fn(&Context, &[Tensor]) -> Result<Vec<Option<Tensor>>>;
type Declare = fn(&[Tensor]) -> Option<Opaque>;

/// An op that saves its inputs.
#[derive(Clone, Copy)]
struct Op(Forward, Backward, Declare);

const TRACEABLE: Declare = |_| None;
const OPAQUE: Declare = |x| Some(Opaque::default().output_like(&x[0]));
const IDENTITY: Forward = |x| Ok(vec![x[0].clone()]);
const PASS: Backward = |_, g| Ok(vec![Some(g[0].clone())]);
const CUBE: Forward = |x| Ok(vec![x[0].pow(3)?]);
const CUBE_SLOPE: Backward =
    |context, g| Ok(vec![Some(context.saved()[0].square()?.mul(3)?.mul(&g[0])?)]);

impl CustomOp for Op {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.0(inputs)
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        self.1(context, grads)
    }

    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        Ok(self.2(inputs))
    }
}

fn apply(op: impl CustomOp, x: &Tensor) -> Result<Tensor> {
    Ok(op.call([x])?.remove(0))
}

/// The report on `function` and its gradient, in one program.
fn report(function: impl Fn(&Tensor) -> Result<Tensor>, x: &Tensor) -> Report {
    let both = |(x, g): (&Tensor, &Tensor)| {
        vjp(x, &function).and_then(|(y, pullback)| Ok((pullback.call(g)?, y)))
    };
    jit(both).inspect((x, &function(x).unwrap().contiguous().unwrap())).unwrap()
}

/// Multiplies by a setting, over slices, and records each run.
#[derive(Clone, Default)]
struct Scale {
    factor: f64,
    is_pure: bool,
    log: Arc<Mutex<Vec<f64>>>,
}

impl Scale {
    fn by(factor: f64) -> Scale {
        Scale { factor, ..Scale::default() }
    }

    fn run(&self, x: &Tensor, shape: Vec<usize>) -> Result<Tensor> {
        self.log.lock().unwrap().push(self.factor);
        let elements = x.as_strided_slice::<f64>()?;
        Tensor::from_slice(&elements.iter().map(|x| x * self.factor).collect::<Vec<_>>(), shape)
    }
}

impl CustomOp for Scale {
    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.run(&x[0], x[0].shape())?])
    }

    fn save(&self, context: &mut Context, x: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save_shape(x[0].sizes());
        Ok(())
    }

    fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let shape = context.shapes()[0].iter().map(|size| size.get() as usize).collect();
        Ok(vec![Some(self.run(&g[0], shape)?)])
    }

    fn opaque(&self, x: &[Tensor]) -> Result<Option<Opaque>> {
        let declared = Opaque::default().output_like(&x[0]);
        Ok(Some(if self.is_pure { declared.pure() } else { declared }))
    }

    fn attributes(&self) -> Attributes {
        Attributes::default().with("factor", self.factor)
    }
}

#[test]
fn a_traceable_op_between_elementwise_ops_adds_no_kernel() -> Result<()> {
    let custom = |x: &Tensor| apply(Op(CUBE, CUBE_SLOPE, TRACEABLE), &x.sin()?)?.tanh();
    let x = wave(&[64, 100]);
    assert_eq!(report(custom, &x).kernels.len(), 1);
    let (forward, backward) = jit(custom).inspect_vjp(&x)?;
    assert_eq!((forward.kernels.len(), backward.kernels.len()), (1, 1));

    let (leaf, before) = (x.with_grad()?, counters());
    let y = custom(&leaf)?;
    y.to_vec::<f32>()?;
    cranegrad::backward(&y, &x)?;
    assert_eq!((counters() - before).kernels, 2);
    assert_close(&leaf.grad(), &values(&vjp(&x, |x| x.sin()?.pow(3)?.tanh())?.1.call(&x)?), 1e-5);
    Ok(())
}

#[test]
fn the_hand_written_backward_is_the_one_that_runs() {
    let clipped: Backward = |_, g| Ok(vec![Some(g[0].clamp(-1, 1)?)]);
    for declare in [TRACEABLE, OPAQUE] {
        let function = |x: &[Tensor]| apply(Op(IDENTITY, clipped, declare), &x[0])?.square();
        assert_every_way(&function, &[vector(&[0.25, 3.0])], &[0.0625, 9.0, 0.5, 1.0]);
    }
}

#[test]
fn backward_is_told_which_gradients_are_needed() {
    let sum: Forward = |x| Ok(vec![x[0].add(&x[1])?]);
    let flags: Backward = |context, g| {
        let count = i32::from(context.needs_grad(0)) + 10 * i32::from(context.needs_grad(1));
        Ok(vec![None, Some(g[0].mul(count)?)])
    };
    for declare in [TRACEABLE, OPAQUE] {
        let function = |x: &[Tensor]| Ok(Op(sum, flags, declare).call(x)?.remove(0));
        assert_every_way(&function, &[vector(&[1.0]), vector(&[2.0])], &[3.0, 0.0, 11.0]);
        assert_every_way(
            &function,
            &[vector(&[1.0]).frozen(true), vector(&[2.0])],
            &[3.0, 0.0, 10.0],
        );
    }
}

#[test]
fn a_traceable_backward_is_differentiated_again_and_an_opaque_one_refuses() -> Result<()> {
    let second = |declare| {
        move |x: &Tensor| grad(x, |x| grad(x, |x| apply(Op(CUBE, CUBE_SLOPE, declare), x)))
    };
    assert_eq!(values(&second(TRACEABLE)(&vector(&[2.0]))?), [12.0]);
    assert_eq!(values(&jit(second(TRACEABLE)).call(&vector(&[2.0]))?), [12.0]);
    assert_fails(second(OPAQUE)(&vector(&[2.0])), ErrorKind::Gradient, "Op.backward: it is opaque");
    Ok(())
}

#[test]
fn a_clone_is_inserted_only_where_the_aliasing_could_be_seen() {
    let flatten =
        Op(|x| Ok(vec![x[0].view([-1])?]), |_, g| Ok(vec![Some(g[0].view([2, 3])?)]), TRACEABLE);
    let clones =
        |function: &dyn Fn(&Tensor) -> Result<Tensor>| report(function, &matrix()).insertions;
    let both_are_used = |x: &Tensor| {
        let y = x.mul(2)?;
        apply(flatten, &y)?.add_(1)?.mul(y.flatten(0, 1)?)
    };
    let why = "insert-clones: cloned output 0 of Op: it aliases input 0, which is read after the output is written";
    assert_eq!(clones(&both_are_used), [why]);
    let want = [6.0, 20.0, 42.0, 72.0, 110.0, 156.0, 10.0, 18.0, 26.0, 34.0, 42.0, 50.0];
    assert_every_way(&|x| both_are_used(&x[0]), &[matrix()], &want);

    assert_eq!(clones(&|x| apply(flatten, x)?.add(1)), [""; 0]);
    let view_of_its_own = Op(|x| Ok(vec![x[0].exp()?.view([-1])?]), flatten.1, TRACEABLE);
    assert_eq!(clones(&|x| apply(view_of_its_own, x)?.add_(1)), [""; 0]);
}

#[test]
fn a_contiguous_copy_is_inserted_only_where_the_strides_do_not_fit() {
    let forward = |x: &Tensor| apply(Scale::by(2.0), &x.transpose(0, 1)?);
    let copy = "insert-contiguous: copied operand 0 of Scale: it must be contiguous, and f64[3, 2] has the strides [1, 3]";
    assert_eq!(report(forward, &matrix()).insertions, [copy]);
    let want = [2.0, 8.0, 4.0, 10.0, 6.0, 12.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0];
    assert_every_way(&|x| forward(&x[0]), &[matrix()], &want);

    let backward = report(|x| apply(Scale::by(2.0), x)?.transpose(0, 1), &matrix()).insertions;
    assert!(
        matches!(&backward[..], [line] if line.contains("operand 0 of Scale.backward")),
        "{backward:?}"
    );

    let transposed = matrix().transpose(0, 1).unwrap();
    for (x, copies) in [(&transposed, 0), (&matrix(), 1)] {
        let report = jit(forward).inspect(x).unwrap();
        assert_eq!((report.insertions.len(), report.kernels.len()), (copies, copies));
    }
    let strided = Op(
        |x| Ok(vec![x[0].neg()?]),
        PASS,
        |x| Some(OPAQUE(x)?.strided_input(0).strided_backward()),
    );
    assert_eq!(
        report(|x| apply(strided, &x.transpose(0, 1)?)?.transpose(0, 1), &matrix()).insertions,
        [""; 0]
    );
}

#[test]
fn a_producer_writes_the_layout_that_an_opaque_op_needs() -> Result<()> {
    let report = jit(|x: &Tensor| apply(Scale::by(2.0), &x.exp()?.transpose(0, 1)?)?.sin()?.add(1))
        .inspect(&matrix())?;
    assert!(report.insertions[0].ends_with("exp writes the copy itself"), "{report}");
    assert_eq!((report.kernels.len(), &report.opaque_calls[..]), (2, &["Scale".to_string()][..]));
    Ok(())
}

#[test]
fn a_traceable_backward_can_view_a_gradient_that_arrives_transposed() {
    let reversed: Backward = |_, g| Ok(vec![Some(g[0].view([6])?.flip(&[0])?.view([2, 3])?)]);
    let function = |x: &[Tensor]| {
        apply(Op(IDENTITY, reversed, TRACEABLE), &x[0])?.transpose(0, 1)?.select(0, 0)
    };
    assert_every_way(&function, &[matrix()], &[1.0, 4.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0]);
}

#[test]
fn effects_run_once_and_in_order_and_pure_calls_may_not() -> Result<()> {
    for (is_pure, want) in [(false, &[3.0, 2.0, 2.0][..]), (true, &[2.0])] {
        let op = Scale { is_pure, ..Scale::by(2.0) };
        let function = jit(|x: &Tensor| {
            apply(Scale { factor: 3.0, ..op.clone() }, &x.exp()?)?;
            apply(op.clone(), x)?.add(apply(op.clone(), x)?)
        });
        assert_eq!(values(&function.call(&vector(&[1.0]))?), [4.0]);
        assert_eq!(*op.log.lock().unwrap(), want);
    }
    Ok(())
}

#[test]
fn what_an_opaque_op_keeps_is_never_overwritten() -> Result<()> {
    static KEPT: Mutex<Vec<Tensor>> = Mutex::new(Vec::new());
    let keep: Forward = |x| (KEPT.lock().unwrap().push(x[0].clone()), IDENTITY(x)).1;
    let function = jit(|x: &Tensor| {
        let y = x.add(1)?;
        let (first, second) =
            (apply(Op(keep, PASS, OPAQUE), x)?, apply(Op(keep, PASS, OPAQUE), &y)?);
        [x, &y, &first, &second]
            .into_iter()
            .try_fold(vector(&[0.0]), |sum, t| sum.add(t.select(0, 0)?.fill_(9).and(t.sum_all())?))
    });
    assert_eq!(values(&function.call(&vector(&[1.0, 2.0]))?), [46.0]);
    assert_eq!(values(&*KEPT.lock().unwrap()), [1.0, 2.0, 2.0, 3.0]);
    Ok(())
}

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

/// Looks up rows, and in backward, updates them.
struct FusedSgd;

impl CustomOp for FusedSgd {
    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![x[0].index_select(0, &x[1])?])
    }

    fn save(&self, context: &mut Context, x: &[Tensor], _: &[Tensor]) -> Result<()> {
        context.save_mut(&x[0]);
        context.save(&x[1]);
        context.save_scalar(&x[2]);
        Ok(())
    }

    fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let step = g[0].mul(context.scalars()[0].neg()?)?;
        context.saved_mut()[0].index_add_(0, &context.saved()[0], &step)?;
        Ok(vec![None; 3])
    }
}

#[test]
fn backward_can_write_to_a_leaf_and_each_use_adds_its_update() {
    let function = |x: &[Tensor]| {
        let rows = |table: &Tensor| Ok(FusedSgd.call([table, &x[1], &0.5.into()])?.remove(0));
        rows(&x[0])?.add(rows(&x[0].narrow(0, 1, 2)?)?.mul(10)?)
    };
    for way in Way::ALL {
        let args = [vector(&[1.0, 2.0, 3.0]), vector(&[0_i64, 0, 1]).frozen(true)];
        let (output, gradients) = way.run(&function, &args).unwrap();
        assert_eq!(
            values(&(output, gradients[0].clone())),
            [21.0, 21.0, 32.0, 0.0, 0.0, 0.0],
            "{way:?}"
        );
        assert_eq!(values(&args[0]), [0.0, -8.5, -2.0], "{way:?}");
    }
}

#[test]
fn forward_can_write_to_an_input() {
    let counted: Forward = |x| Ok(vec![x[0].mul(x[1].select(0, 1)?.add_(1)?)?]);
    let slope: Backward =
        |context, g| Ok(vec![Some(g[0].mul(context.saved()[1].select(0, 1)?)?), None]);
    for way in Way::ALL {
        let args = [vector(&[2.0]), vector(&[0.0, 4.0]).frozen(true)];
        let results =
            way.run(&|x| Ok(Op(counted, slope, TRACEABLE).call(x)?.remove(0)), &args).unwrap();
        assert_eq!(values(&(results, args)), [10.0, 5.0, 0.0, 0.0, 2.0, 0.0, 5.0], "{way:?}");
    }
}

/// Few rows take an opaque forward, and many a traceable one. Backward is always its own.
struct Routed;

impl CustomOp for Routed {
    fn route(&self, direction: Direction, x: &[Tensor]) -> Result<Option<Box<dyn CustomOp>>> {
        let is_small = direction == Direction::Forward && x[0].size(0)? <= 6;
        Ok(is_small.then(|| Box::new(Scale::by(2.0)) as _))
    }

    fn forward(&self, x: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![x[0].mul(3)?])
    }

    fn backward(&self, context: &Context, g: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Ok(vec![Some(g[0].mul(&context.saved()[0])?)])
    }
}

#[test]
fn a_route_that_depends_on_a_dynamic_size_adds_a_guard() -> Result<()> {
    let step = jit(|x: &Tensor| value_and_grad(x, |x| apply(Routed, x)?.mean_all()));
    for (rows, factor, compiles) in
        [(2, 2.0, 1), (6, 2.0, 1), (7, 3.0, 2), (50, 3.0, 2), (1, 2.0, 2)]
    {
        let x = vector(&vec![5.0; rows]).dynamic(0)?;
        let (value, gradient) = step.call(&x)?;
        assert_close(&(value, gradient.sum_all()?), &[5.0 * factor, 5.0], 1e-12);
        assert_eq!(
            (step.compiles(), step.inspect(&x)?.opaque_calls.len()),
            (compiles, usize::from(rows <= 6))
        );
    }
    let why = "the guard s0 <= 6 no longer holds: s0 (dim 0 of `args`) changed from 2 to 7";
    assert!(cranegrad::take_recompiles().iter().any(|line| line.ends_with(why)));
    Ok(())
}

#[test]
fn a_printed_program_replays_with_a_registry() -> Result<()> {
    let function = |x: &Tensor| {
        grad(x, |x| apply(Op(CUBE, CUBE_SLOPE, TRACEABLE), &apply(Scale::by(0.5), x)?)?.sum_all())
    };
    let report = jit(function).inspect(&vector(&[1.0]).dynamic(0)?)?;
    let registry = Registry::default()
        .with("Scale", |attributes| Ok(Scale::by(attribute(attributes, "factor")?)));
    let x = [vector(&[2.0, 4.0])];
    for pass in &report.passes {
        assert!(
            pass.ir.contains(r#"opaque "Scale.backward""#) && pass.ir.contains("factor=0.5"),
            "{}",
            pass.ir
        );
        for backend in [Backend::Cpu, Backend::Interpreter] {
            assert_eq!(values(&registry.run(&pass.ir, &x, backend)?), [1.5, 6.0]);
        }
    }
    let text = &report.passes[0].ir;
    assert_fails(
        Registry::default().run(text, &x, Backend::Cpu),
        ErrorKind::Argument,
        "no op is registered as Scale",
    );
    assert_fails(
        registry.run(text, &[matrix()], Backend::Cpu),
        ErrorKind::Shape,
        "the program takes [f64[s0]]",
    );
    Ok(())
}

#[test]
fn a_checkpoint_repeats_only_an_opaque_op_that_is_pure() {
    let function = |is_pure| {
        move |x: &[Tensor]| {
            checkpoint(|| apply(Scale { is_pure, ..Scale::by(2.0) }, &x[0])?.square())
        }
    };
    assert_every_way(&function(true), &[vector(&[3.0])], &[36.0, 24.0]);
    for way in Way::ALL {
        assert_fails(
            way.run(&function(false), &[vector(&[3.0])]),
            ErrorKind::Gradient,
            "checkpoint: Scale would run again",
        );
    }
}

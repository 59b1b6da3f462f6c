//! The adapter against candle's own ops.

mod composed;
mod fused;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use candle_core::{
    CpuStorage, CustomOp1, DType, Device, Error, Layout, Result, Shape, Tensor, Var,
};
use cranegrad::ErrorKind;
use cranegrad::candle::apply;
use cranegrad::host::Function;

const CPU: &Device = &Device::Cpu;

fn values(shape: &[usize], seed: u32) -> Tensor {
    let value = |n: usize| (n as f64 * 0.7 + f64::from(seed)).sin();
    Tensor::from_vec((0..shape.iter().product()).map(value).collect(), shape, CPU).unwrap()
}

fn variable(shape: &[usize], seed: u32) -> Var {
    Var::from_tensor(&values(shape, seed)).unwrap()
}

#[track_caller]
fn assert_close(ours: &Tensor, theirs: &Tensor) {
    assert_eq!((ours.dtype(), ours.dims()), (theirs.dtype(), theirs.dims()));
    let flat = |tensor: &Tensor| tensor.to_dtype(DType::F64)?.flatten_all()?.to_vec1::<f64>();
    for (ours, theirs) in flat(ours).unwrap().into_iter().zip(flat(theirs).unwrap()) {
        assert!((ours - theirs).abs() <= 1e-12, "{ours} is not {theirs}");
    }
}

/// Compares the outputs, and the gradients of a loss that weighs each of their elements differently.
#[track_caller]
fn assert_same(ours: &[Tensor], theirs: &[Tensor], variables: &[&Var]) -> Result<()> {
    assert_eq!(ours.len(), theirs.len());
    ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_close(ours, theirs));
    let gradients = |outputs: &[Tensor]| {
        let term = |(y, seed): (&Tensor, u32)| {
            y.to_dtype(DType::F64)?.mul(&values(y.dims(), seed))?.sum_all()
        };
        let terms = outputs.iter().zip(50..).map(term).collect::<Result<Vec<_>>>()?;
        Tensor::stack(&terms, 0)?.sum_all()?.backward()
    };
    let (ours, theirs) = (gradients(ours)?, gradients(theirs)?);
    for variable in variables {
        assert_close(ours.get(variable).unwrap(), theirs.get(variable).unwrap());
    }
    Ok(())
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(Error::WrappedContext { wrapped, .. }) = result else { panic!("no error of ours") };
    let error = wrapped.downcast_ref::<cranegrad::Error>().unwrap();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

fn pair() -> Function {
    Function::new(|x| Ok(vec![x[0].tanh()?.mul(&x[1])?, x[0].mul(x[1].exp()?)?]))
}

fn own_pair(a: &Tensor, b: &Tensor) -> Result<[Tensor; 2]> {
    Ok([a.tanh()?.mul(b)?, a.mul(&b.exp()?)?])
}

#[test]
fn strided_offset_and_broadcast_inputs() -> Result<()> {
    let (a, b) = (variable(&[5, 4], 0), variable(&[6], 1));
    let strided = a.t()?.narrow(1, 2, 3)?;
    let broadcast = b.narrow(0, 1, 3)?.broadcast_as((4, 3))?;
    assert_same(
        &apply(&pair(), &[&strided, &broadcast])?,
        &own_pair(&strided, &broadcast)?,
        &[&a, &b],
    )
}

#[test]
fn many_inputs_of_which_some_are_untracked() -> Result<()> {
    let function =
        Function::new(|x| Ok(vec![x[1..].iter().try_fold(x[0].clone(), |y, x| y.sin()?.add(x))?]));
    let variables: Vec<_> = (0..6).map(|seed| variable(&[2, 3], seed)).collect();
    let constant = values(&[2, 3], 9);
    let mut inputs: Vec<&Tensor> = variables.iter().map(Var::as_tensor).collect();
    inputs.insert(2, &constant);
    let ours = apply(&function, &inputs)?;
    assert!(ours[0].backward()?.get(&constant).is_none());
    let theirs = inputs[1..].iter().try_fold(inputs[0].clone(), |y, x| y.sin()?.add(x))?;
    assert_same(&ours, &[theirs], &variables.iter().collect::<Vec<_>>())
}

#[test]
fn outputs_of_several_dtypes() -> Result<()> {
    let function = Function::new(|x| {
        let (x, narrow) = (&x[0], cranegrad::DType::F32);
        Ok(vec![x.argmax(1, false)?, x.to(narrow)?, x.gt(0)?, x.square()?.sum_all()?, x.clone()])
    });
    let x = variable(&[3, 4], 0);
    let ours = apply(&function, &[&x])?;
    assert_eq!(
        ours.iter().map(Tensor::track_op).collect::<Vec<_>>(),
        [false, true, false, true, true]
    );
    let best = x.argmax(1)?.to_dtype(DType::I64)?;
    let theirs =
        [best, x.to_dtype(DType::F32)?, x.gt(0.0)?, x.sqr()?.sum_all()?, x.as_tensor().clone()];
    assert_same(&ours, &theirs, &[&x])
}

#[test]
fn every_dtype_passes_through() -> Result<()> {
    use DType::{BF16, F16, F32, F64, I16, I32, I64, U8};
    let double = Function::new(|x| Ok(vec![x[0].add(&x[0])?]));
    for dtype in [U8, I16, I32, I64, F16, BF16, F32, F64] {
        let x = Var::from_tensor(&Tensor::new(&[1_u8, 2, 3], CPU)?.to_dtype(dtype)?)?;
        let y = apply(&double, &[&x])?.remove(0);
        assert_close(&y, &x.add(&x)?);
        if dtype.is_float() {
            assert_close(y.backward()?.get(&x).unwrap(), &(x.ones_like()? * 2.0)?);
        }
    }
    Ok(())
}

#[test]
fn each_pass_uses_only_the_outputs_that_it_reaches() -> Result<()> {
    let (a, b) = (variable(&[3], 0), variable(&[3], 1));
    let (ours, theirs) = (apply(&pair(), &[&a, &b])?, own_pair(&a, &b)?);
    for used in [0..1, 1..2, 0..2, 0..1] {
        assert_same(&ours[used.clone()], &theirs[used], &[&a, &b])?;
    }
    Ok(())
}

#[test]
fn the_same_tensor_twice_and_one_call_after_another() -> Result<()> {
    let (function, x) = (pair(), variable(&[4], 0));
    let (ours, theirs) = (apply(&function, &[&x, &x])?, own_pair(&x, &x)?);
    let again = apply(&function, &[&ours[1], &ours[0]])?;
    let own_again = own_pair(&theirs[1], &theirs[0])?;
    assert_same(&[ours, again].concat(), &[theirs, own_again].concat(), &[&x])
}

#[test]
fn with_nothing_tracked_there_is_no_graph() -> Result<()> {
    let (a, b) = (values(&[3], 0), variable(&[3], 1).detach());
    for (ours, theirs) in apply(&pair(), &[&a, &b])?.iter().zip(&own_pair(&a, &b)?) {
        assert!(!ours.track_op());
        assert_close(ours, theirs);
    }
    Ok(())
}

#[test]
fn sizes_may_change_and_be_zero() -> Result<()> {
    let function = pair();
    for rows in [2, 5, 7] {
        let (a, b) = (variable(&[rows, 3], 0), variable(&[rows, 3], 1));
        assert_same(&apply(&function, &[&a, &b])?, &own_pair(&a, &b)?, &[&a, &b])?;
    }
    let empty = variable(&[0, 3], 0);
    let y = apply(&function, &[&empty, &empty])?.remove(0);
    assert_eq!(y.backward()?.get(&empty).unwrap().dims(), [0, 3]);
    Ok(())
}

#[test]
fn indices() -> Result<()> {
    let rows = Function::new(|x| Ok(vec![x[0].index_select(0, &x[1])?]));
    let table = variable(&[4, 3], 0);
    let given = Tensor::new(&[9_u32, 3, 0, 3], CPU)?.narrow(0, 1, 3)?;
    // candle tracks the last, though it has no gradient.
    for index in [given.to_dtype(DType::I64)?, given, table.argmax(1)?] {
        assert_same(
            &apply(&rows, &[&table, &index])?,
            &[table.index_select(&index, 0)?],
            &[&table],
        )?;
    }
    assert_fails(
        apply(&rows, &[&table, &Tensor::new(&[u32::MAX], CPU)?]),
        ErrorKind::Index,
        "4294967295",
    );
    Ok(())
}

#[test]
fn errors_keep_their_kind() -> Result<()> {
    let x = variable(&[3], 0);
    assert_fails(apply(&pair(), &[&x, &values(&[4], 0)]), ErrorKind::Shape, "f64[4]");
    assert_fails(
        apply(&pair(), &[&x, &x.to_dtype(DType::F8E4M3)?]),
        ErrorKind::DType,
        "input 1 is f8e4m3[3]",
    );
    let to_i8 = Function::new(|x| Ok(vec![x[0].to(cranegrad::DType::I8)?]));
    assert_fails(apply(&to_i8, &[&x]), ErrorKind::DType, "i8[3]");
    let write = Function::new(|x| x[0].add_(1).map(|_| x.to_vec()));
    assert_fails(apply(&write, &[&x.detach()]), ErrorKind::Alias, "");
    assert_close(&x, &values(&[3], 0));
    Ok(())
}

#[test]
fn a_gradient_has_no_gradient() -> Result<()> {
    let (a, b) = (variable(&[3], 0), variable(&[3], 1));
    let gradients = apply(&pair(), &[&a, &b])?[0].backward()?;
    let slope = gradients.get(&a).unwrap();
    assert_fails(slope.mul(&b)?.backward(), ErrorKind::Gradient, "f64[3]");
    assert_close(slope.detach().mul(&b)?.backward()?.get(&b).unwrap(), slope);
    Ok(())
}

#[test]
fn a_gradient_taken_inside_the_function_has_one() -> Result<()> {
    let slope = Function::new(|x| Ok(vec![cranegrad::grad(&x[0], |x| x.sin()?.sum_all())?]));
    let x = variable(&[3], 0);
    assert_same(&apply(&slope, &[&x])?, &[x.cos()?], &[&x])
}

#[test]
fn a_pass_that_fails_halfway_leaves_nothing_for_the_next() -> Result<()> {
    struct NoBackward;
    impl CustomOp1 for NoBackward {
        fn name(&self) -> &'static str {
            "no-backward"
        }

        fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
            Ok((storage.clone(), layout.shape().clone()))
        }
    }

    let (a, b) = (variable(&[3], 0), variable(&[3], 1));
    let (ours, theirs) = (apply(&pair(), &[&a, &b])?, own_pair(&a, &b)?);
    // candle goes from right to left, so the second output has given up its cotangent by then.
    assert!(ours[0].apply_op1(NoBackward)?.add(&ours[1])?.backward().is_err());
    assert_same(&ours[..1], &theirs[..1], &[&a, &b])
}

#[test]
fn threads_go_backward_through_one_graph() -> Result<()> {
    let (a, b) = (variable(&[8], 0), variable(&[8], 1));
    let (ours, theirs) = (apply(&pair(), &[&a, &b])?, own_pair(&a, &b)?);
    thread::scope(|scope| {
        for used in [0..1, 1..2, 0..2, 0..2] {
            let (ours, theirs, variables) = (&ours[used.clone()], &theirs[used], [&a, &b]);
            scope.spawn(move || {
                (0..50).for_each(|_| assert_same(ours, theirs, &variables).unwrap())
            });
        }
    });
    Ok(())
}

#[test]
fn a_variable_that_is_set_before_backward_is_refused() -> Result<()> {
    let (square, x) = (Function::new(|x| Ok(vec![x[0].square()?])), variable(&[8], 0));
    let loss = apply(&square, &[&x])?.remove(0).sum_all()?;
    x.set(&values(&[8], 1))?;
    assert_fails(loss.backward(), ErrorKind::Argument, "input 0 has changed");
    x.set(&values(&[8], 0))?;
    assert_close(loss.backward()?.get(&x).unwrap(), &values(&[8], 0).affine(2.0, 0.0)?);
    Ok(())
}

#[test]
fn a_writer_cannot_come_between_two_uses_of_a_tensor() -> Result<()> {
    let difference = Function::new(|x| Ok(vec![x[0].sub(&x[1])?]));
    let (x, is_done) = (variable(&[8], 0), AtomicBool::new(false));
    let results = thread::scope(|scope| {
        scope.spawn(|| {
            for seed in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                x.set(&values(&[8], seed)).unwrap();
            }
        });
        let results: Result<Vec<_>> = (0..200).map(|_| apply(&difference, &[&x, &x])).collect();
        is_done.store(true, Ordering::Relaxed);
        results
    });
    let zeros = x.zeros_like()?;
    results?.iter().for_each(|outputs| assert_close(&outputs[0], &zeros));
    Ok(())
}

//! State that a `jit` function captures, or makes on first use.

use std::cell::Cell;
use std::sync::{Mutex, OnceLock};

use cranegrad::{
    Backend, DType, ErrorKind, Generator, Result, Tensor, grad, host, jit, take_recompiles,
};

use crate::support::{Unary, assert_fails, values, vector};

#[test]
fn a_captured_tensor_that_is_replaced_is_followed() -> Result<()> {
    let data = vector(&[2.0, 3.0, 4.0]);
    let kinds: [&dyn Fn(i64) -> Result<Tensor>; 3] =
        [&|at| Ok(vector(&[2.0 + at as f64])), &|at| data.narrow(0, at, 1), &|at| {
            Ok(Tensor::from(2.0 + at as f64))
        }];
    for factor in kinds {
        let (shared, x) = (Mutex::new(factor(0)?), vector(&[10.0]));
        let scale = |x: &Tensor| x.mul(&*shared.lock().unwrap());
        let (whole, slope) = (jit(scale), jit(|x: &Tensor| grad(x, scale)));
        for at in 0..3 {
            *shared.lock().unwrap() = factor(at)?;
            let want = 2.0 + at as f64;
            for _ in 0..2 {
                assert_eq!(values(&(whole.call(&x)?, slope.call(&x)?)), [10.0 * want, want]);
                let (y, pullback) = whole.vjp(&x)?;
                assert_eq!(values(&(y, pullback.call(&vector(&[1.0]))?)), [10.0 * want, want]);
            }
        }
        assert_eq!(slope.compiles(), 3);
        let why = take_recompiles().into_iter().filter(|why| why.ends_with("has been replaced"));
        assert_eq!(why.count(), 6);
    }
    Ok(())
}

#[test]
fn a_hosts_function_follows_one_too() -> Result<()> {
    static FACTOR: Mutex<Option<Tensor>> = Mutex::new(None);
    let function = host::Function::new(|x: &[Tensor]| {
        Ok(vec![x[0].mul(FACTOR.lock().unwrap().as_ref().unwrap())?])
    });
    for factor in [2.0_f32, 3.0] {
        *FACTOR.lock().unwrap() = Some(vector(&[factor]));
        let mut y = [0.0_f32];
        function
            .forward(&[host::View::new(&[10.0_f32], &[1])?], &mut [host::ViewMut::new(&mut y)])?;
        assert_eq!(y, [10.0 * factor]);
    }
    Ok(())
}

#[test]
fn state_that_is_first_made_in_a_trace_never_starts_over() -> Result<()> {
    let x = vector(&[1.0]);
    let (total, random, latest) = (OnceLock::new(), OnceLock::new(), Mutex::new(None));
    let sum = |x: &Tensor| total.get_or_init(|| Tensor::zeros([1], DType::F64).unwrap()).add_(x);
    let noisy = |x: &Tensor| x.dropout(0.5, random.get_or_init(|| Generator::new(1).unwrap()));
    let change = |x: &Tensor| x.sub(latest.lock().unwrap().replace(x.clone()).unwrap_or(0.into()));
    let functions: [Unary; 3] = [&sum, &|x| grad(x, noisy), &change];
    for function in functions {
        let function = jit(function);
        function.call(&x)?;
        assert_fails(function.call(&x), ErrorKind::TraceEnded, "or make it before the call");
    }
    Ok(())
}

#[test]
fn a_constant_that_is_made_on_first_use_is_kept() -> Result<()> {
    let table = OnceLock::new();
    let make = || vector(&[1.0, 2.0]).add(Tensor::arange(2)?)?.square();
    let weighted = |x: &Tensor| x.mul(table.get_or_init(|| make().unwrap()))?.sum_all();
    let slope = jit(|x: &Tensor| grad(x, weighted));
    for _ in 0..4 {
        assert_eq!(values(&slope.call(&vector(&[0.0, 0.0]))?), [1.0, 9.0]);
    }
    assert_eq!(values(&slope.call(&vector(&[0.0]))?), [10.0]);
    assert_eq!((values(table.get().unwrap()), slope.compiles()), (vec![1.0, 9.0], 3));
    Ok(())
}

#[test]
fn a_function_that_only_hands_a_tensor_out_compiles_once() -> Result<()> {
    let log = Mutex::new(Vec::new());
    let function = jit(|x: &Tensor| x.neg().inspect(|y| log.lock().unwrap().push(y.clone())));
    for _ in 0..5 {
        assert_eq!(values(&function.call(&vector(&[1.0]))?), [-1.0]);
    }
    assert_eq!((function.compiles(), log.lock().unwrap().len()), (1, 2));
    Ok(())
}

#[test]
fn a_tensor_that_is_built_in_a_trace_is_new_at_each_call() -> Result<()> {
    let function = jit(|x: &Tensor| Tensor::build::<f64>([1], |_| Ok(()))?.add_(x));
    for _ in 0..3 {
        assert_eq!(values(&function.call(&vector(&[1.0]))?), [1.0]);
    }
    assert_eq!(function.compiles(), 1);
    Ok(())
}

#[test]
fn the_checked_back_end_finds_a_number_that_has_changed() -> Result<()> {
    let (rate, x) = (Cell::new(0.0), vector(&[1.0]));
    let functions: [Unary; 2] = [&|x| x.mul(rate.get()), &|x| x.mul(vector(&[rate.get()]))];
    for function in functions {
        let function = jit(function).backend(Backend::Checked);
        rate.set(0.5);
        assert_eq!(values(&(function.call(&x)?, function.call(&x)?)), [0.5, 0.5]);
        rate.set(0.25);
        assert_fails(function.call(&x), ErrorKind::Argument, "has changed since it was traced");
    }
    Ok(())
}

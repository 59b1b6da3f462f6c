//! The maths functions in compiled code, against a reference, on each instruction set.

use std::f64::consts::FRAC_PI_2;

use cranegrad::custom::Registry;
use cranegrad::{Backend, Result, Tensor, jit};

use crate::instruction_sets::is_limited_to;
use crate::support::{values, vector};
use Function::*;
use bounds::{identical, samples};

#[path = "../support/maths.rs"]
mod bounds;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Exp,
    Expm1,
    Log,
    Log1p,
    Log2,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Erf,
    Pow,
    Rem,
}

trait Float: bounds::Element + cranegrad::Element {}

impl Float for f32 {}
impl Float for f64 {}

/// Runs `function` as a program of one primitive.
fn run<T: Float>(function: Function, xs: &[T], ys: &[T]) -> Vec<f64> {
    let name = format!("{function:?}").to_lowercase();
    let ty = format!("{}[s0]", T::DTYPE);
    let names = if matches!(function, Pow | Rem) { "%x, %y" } else { "%x" };
    let text = format!(
        "cranegrad-ir 1 graph(%x: {ty}, %y: {ty}) {{ %z: {ty} = {name} {names} return %z }}"
    );
    values(&Registry::default().run(&text, &[xs, ys].map(vector), Backend::Compiled).unwrap())
}

fn labelled<T: Float>(function: Function, xs: &[T], ys: &[T]) -> Vec<(String, Vec<f64>)> {
    vec![(format!("{function:?}"), run(function, xs, ys))]
}

fn landmarks_are_exact<T: Float>() {
    const INF: f64 = f64::INFINITY;
    let landmarks: [(Function, &[(f64, f64)]); 10] = [
        (Exp, &[(0.0, 1.0), (-0.0, 1.0), (-800.0, 0.0), (-T::MAX, 0.0), (-INF, 0.0)]),
        (Expm1, &[(0.0, 0.0), (-0.0, -0.0), (-40.0, -1.0), (-INF, -1.0)]),
        (Log, &[(1.0, 0.0), (0.0, -INF), (-0.0, -INF)]),
        (Log1p, &[(0.0, 0.0), (-0.0, -0.0), (-1.0, -INF)]),
        (Sin, &[(0.0, 0.0), (-0.0, -0.0), (FRAC_PI_2, 1.0)]),
        (Cos, &[(0.0, 1.0), (-0.0, 1.0), (2.0 * FRAC_PI_2, -1.0)]),
        (Tanh, &[(0.0, 0.0), (-0.0, -0.0), (20.0, 1.0), (-20.0, -1.0), (INF, 1.0), (-INF, -1.0)]),
        (Sigmoid, &[(0.0, 0.5), (40.0, 1.0), (-800.0, 0.0), (INF, 1.0), (-INF, 0.0)]),
        (Erf, &[(0.0, 0.0), (-0.0, -0.0), (6.0, 1.0), (INF, 1.0), (-INF, -1.0)]),
        (Pow, &[(0.0, 1.0), (1.0, 1.0), (-1.0, -1.0), (-2.0, 0.25), (3.0, 27.0), (-INF, 0.0)]),
    ];
    for (function, cases) in landmarks {
        let xs: Vec<T> = cases.iter().map(|&(x, _)| T::nearest(x)).collect();
        for (&(x, expected), actual) in cases.iter().zip(run(function, &xs, &xs)) {
            assert!(identical(actual, expected), "{function:?}({x:?}) = {actual:?}");
        }
    }
}

fn bounded_functions_stay_within_one<T: Float>() {
    let step = T::EPSILON.sqrt() / 4096.0;
    let around_peaks =
        (-10_000..10_000).map(|i| T::nearest(f64::from(i % 8) * FRAC_PI_2 + f64::from(i) * step));
    let xs: Vec<T> = around_peaks.chain(samples(3, 20_000)).collect();
    for function in [Sin, Cos, Tanh, Sigmoid, Erf] {
        let outside = run(function, &xs, &xs).iter().position(|result| result.abs() > 1.0);
        assert!(outside.is_none(), "{function:?}({:?})", outside.map(|i| xs[i]));
    }
}

/// The lengths reach every tail of an unrolled loop and of a tile. A scalar is computed outside any loop.
fn results_ignore_length_and_position<T: Float>() -> Result<()> {
    let functions: [fn(&Tensor, &Tensor) -> Result<Tensor>; 11] = [
        |x, _| x.exp(),
        |x, _| x.expm1(),
        |x, _| x.log(),
        |x, _| x.log1p(),
        |x, _| x.sin(),
        |x, _| x.cos(),
        |x, _| x.tanh(),
        |x, _| x.sigmoid(),
        |x, _| x.erf(),
        |x, y| x.pow(y),
        |x, y| x.remainder(y),
    ];
    let [xs, ys] = [4, 5].map(|seed| samples::<T>(seed, 600));
    for (number, function) in functions.into_iter().enumerate() {
        let compiled = jit(|[x, y]: &[Tensor; 2]| function(x, y));
        let mut alone = Vec::new();
        for (&x, &y) in xs.iter().zip(&ys) {
            let scalars = [Tensor::from_slice(&[x], [0; 0])?, Tensor::from_slice(&[y], [0; 0])?];
            alone.extend(values(&compiled.call(&scalars)?));
        }
        for len in (0..=130).chain([200, 255, 256, 257]) {
            let part = |own: &[T]| vector(&own[len..2 * len]).dynamic(0);
            let together = values(&compiled.call(&[part(&xs)?, part(&ys)?])?);
            let same = together.iter().zip(&alone[len..]).all(|(&a, &b)| identical(a, b));
            assert!(same && together.len() == len, "function {number} on {len} elements");
        }
    }
    Ok(())
}

fn check<T: Float>() {
    bounds::check_random_arguments::<T>(labelled);
    bounds::check_special_values::<T>(labelled);
    landmarks_are_exact::<T>();
    bounded_functions_stay_within_one::<T>();
    results_ignore_length_and_position::<T>().unwrap();
}

fn check_with(set: &str) {
    if is_limited_to(set) {
        check::<f32>();
        check::<f64>();
    }
}

#[test]
fn with_the_baseline() {
    check_with("baseline");
}

#[test]
fn with_up_to_avx2() {
    check_with("avx2");
}

#[test]
fn with_up_to_avx512() {
    check_with("avx512");
}

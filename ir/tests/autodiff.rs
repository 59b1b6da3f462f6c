//! Derivatives against finite differences, and by hand where there are none.

mod common;

use std::collections::BTreeSet;

use common::{array, graph};
use cranegrad_ir::autodiff::{jvp, vjp};
use cranegrad_ir::generate::{Choices, Flavour, Options, Program};
use cranegrad_ir::{DType, Graph, Literal, TypeError, Value, interpret, passes};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

fn floats(literal: &Literal) -> Vec<f64> {
    literal.elements().iter().map(|element| element.to_f64()).collect()
}

fn dot(a: &[Literal], b: &[Literal]) -> f64 {
    assert!(a.iter().map(Literal::dims).eq(b.iter().map(Literal::dims)));
    a.iter().flat_map(floats).zip(b.iter().flat_map(floats)).map(|(a, b)| a * b).sum()
}

/// A random array like each of the floats among `like`.
fn direction(like: &[Literal], choices: &mut Choices) -> Vec<Literal> {
    let random = |x: &Literal| {
        let elements: Vec<_> = x.elements().iter().map(|_| choices.signed_unit()).collect();
        array(DType::F64, x.dims(), &elements)
    };
    like.iter().filter(|x| x.dtype().is_float()).map(random).collect()
}

fn moved(inputs: &[Literal], tangents: &[Literal], distance: f64) -> Vec<Literal> {
    let mut inputs = inputs.to_vec();
    for (x, dx) in inputs.iter_mut().filter(|x| x.dtype().is_float()).zip(tangents) {
        let sum: Vec<_> =
            floats(x).iter().zip(floats(dx)).map(|(x, dx)| x + distance * dx).collect();
        *x = array(DType::F64, x.dims(), &sum);
    }
    inputs
}

/// Checks both modes along a random direction, and then their own derivatives up to `order`.
fn check(graph: &Graph, inputs: &[Literal], order: usize, choices: &mut Choices) {
    const STEP: f64 = 1e-6;
    let mask = |values: &[Value]| -> Vec<bool> {
        values.iter().map(|&value| graph.ty(value).dtype.is_float()).collect()
    };
    let (wrt, of) = (mask(graph.params()), mask(graph.results()));
    let results = interpret(graph, inputs).unwrap();
    let (tangents, cotangents) = (direction(inputs, choices), direction(&results, choices));
    let height =
        |step| dot(&interpret(graph, &moved(inputs, &tangents, step)).unwrap(), &cotangents);
    let slope = (height(STEP) - height(-STEP)) / (2.0 * STEP);
    let tolerance = 1e-6 * (1.0 + slope.abs()) + 1e-8 * dot(&results, &results).sqrt();
    assert!(tolerance.is_finite(), "a slope of {slope} would accept anything\n{graph}");

    let forward = jvp(graph, &wrt, &of).unwrap();
    let reverse = vjp(graph, &wrt, &of).unwrap().joint().unwrap();
    for (derivative, seeds, dual) in
        [(forward, &tangents, &cotangents), (reverse, &cotangents, &tangents)]
    {
        derivative.verify().unwrap();
        let inputs = [inputs, seeds].concat();
        let optimised = passes::run(passes::PIPELINE, &derivative, |_, _, _| {}).unwrap();
        for version in [&derivative, &optimised] {
            let found = dot(&interpret(version, &inputs).unwrap()[results.len()..], dual);
            assert!((found - slope).abs() <= tolerance, "{found} is not {slope}\n{graph}{version}");
        }
        if order > 1 {
            check(&derivative, &inputs, order - 1, choices);
        }
    }
}

#[test]
fn every_primitive_matches_finite_differences_to_second_order() {
    let options = Options::new(Flavour::Differentiable).max_elements(40).max_steps(6);
    let mut reached = BTreeSet::new();
    for seed in 0..500 {
        let choices = &mut Choices::from_seed(seed);
        let Program { graph, inputs, .. } = Program::generate(choices, &options);
        check(&graph, &inputs, 2, choices);
        let live = passes::run(&[&passes::RemoveDead], &graph, |_, _, _| {}).unwrap();
        reached.extend(live.insts().iter().map(|inst| inst.op.name()));
    }
    let differentiable = "neg abs sqrt exp expm1 log log1p sin cos tanh sigmoid erf add sub mul div \
        pow max min select convert broadcast reshape permute slice flip concat reduce.sum \
        reduce.max reduce.min cumsum matmul gather scatter_add permute_blocks copy barrier update \
        call scan";
    let missed: Vec<_> = differentiable.split(' ').filter(|op| !reached.contains(op)).collect();
    assert_eq!(missed, [""; 0]);
}

/// Asserts the gradient of the sum of `body`'s `%y` for each of its two vectors, `%a` and `%b`.
#[track_caller]
fn assert_gradients<const N: usize>(body: &str, inputs: [[f64; N]; 2], expected: [[f64; N]; 2]) {
    let graph = graph(&format!("(%a: f64[s0], %b: f64[s0]) {{ {body} return %y }}"));
    let inputs = inputs.map(|x| array(DType::F64, &[N], &x));
    let y = &interpret(&graph, &inputs).unwrap()[0];
    let ones = array(y.dtype(), y.dims(), &vec![1.0; y.elements().len()]);
    let joint = vjp(&graph, &[true; 2], &[true]).unwrap().joint().unwrap();
    let results = interpret(&joint, &[&inputs[..], &[ones]].concat()).unwrap();
    // The sign of a zero gradient is unspecified.
    let found: Vec<Vec<_>> =
        results[1..].iter().map(|x| floats(x).iter().map(|g| g + 0.0).collect()).collect();
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
}

#[test]
fn max_and_min_share_a_tie_evenly() {
    let inputs = [[1.0, 2.0, 3.0, 0.0, NAN], [2.0, 2.0, 2.0, -0.0, 1.0]];
    let (larger, smaller) = ([0.0, 0.5, 1.0, 0.5, 1.0], [1.0, 0.5, 0.0, 0.5, 1.0]);
    assert_gradients("%y: f64[s0] = max %a, %b", inputs, [larger, smaller]);
    assert_gradients("%y: f64[s0] = min %a, %b", inputs, [smaller, larger]);
    assert_gradients("%y: f64[s0] = max %a, %a", [[3.0], [0.0]], [[1.0], [0.0]]);

    let inputs = [[3.0, -INF, 3.0, 1.0], [0.0; 4]];
    let extreme = |name| format!("%y: f64[1] = reduce.{name} %a dims=[0]");
    assert_gradients(&extreme("max"), inputs, [[0.5, 0.0, 0.5, 0.0], [0.0; 4]]);
    assert_gradients(&extreme("min"), inputs, [[0.0, 1.0, 0.0, 0.0], [0.0; 4]]);
    assert_gradients(&extreme("max"), [[NAN, 1.0], [0.0; 2]], [[NAN; 2], [0.0; 2]]);
}

#[test]
fn the_tangent_of_an_extreme_ignores_the_other_elements() {
    let graph = graph("(%x: f64[s0]) { %y: f64[1] = reduce.max %x dims=[0] return %y }");
    let forward = jvp(&graph, &[true], &[true]).unwrap();
    let tangent = |x: &[f64], dx: &[f64]| {
        let inputs = [x, dx].map(|x| array(DType::F64, &[x.len()], x));
        floats(&interpret(&forward, &inputs).unwrap()[1])[0]
    };
    // As for `max(sqrt(x))` where some `x` is 0.
    assert_eq!(tangent(&[0.0, 2.0], &[INF, 0.25]), 0.25);
    assert!(tangent(&[NAN, 2.0], &[1.0, 1.0]).is_nan());
}

#[test]
fn abs_is_flat_at_zero() {
    let inputs = [[-2.0, -0.0, 0.0, INF], [0.0; 4]];
    assert_gradients("%y: f64[s0] = abs %a", inputs, [[-1.0, 0.0, 0.0, 1.0], [0.0; 4]]);
}

#[test]
fn pow_has_its_limits_at_zero() {
    assert_gradients(
        "%y: f64[s0] = pow %a, %b",
        [[0.0, 0.0, 0.0, 0.0, -2.0, 1.0], [0.0, 1.0, 2.0, 0.5, 3.0, 5.0]],
        [[0.0, 1.0, 0.0, INF, 12.0, 5.0], [0.0, 0.0, 0.0, 0.0, NAN, 0.0]],
    );
}

#[test]
fn a_remainder_falls_with_each_multiple_of_the_divisor() {
    let inputs = [[7.5, -7.5, 1.0], [2.0, 2.0, -3.0]];
    assert_gradients("%y: f64[s0] = rem %a, %b", inputs, [[1.0; 3], [-3.0, 3.0, 0.0]]);
}

#[test]
fn steps_and_detach_pass_nothing_on() {
    for op in ["floor", "ceil", "round", "trunc", "detach"] {
        let body = format!("%c: f64[s0] = {op} %a %y: f64[s0] = mul %c, %b");
        assert_gradients(&body, [[2.0], [3.0]], [[0.0], [2.0]]);
    }
}

#[test]
fn a_gradient_crosses_float_conversions_only() {
    let through = |dtype| format!("%c: {dtype}[s0] = convert %a %y: f64[s0] = convert %c");
    assert_gradients(&through("bf16"), [[2.5], [0.0]], [[1.0], [0.0]]);
    assert_gradients(&through("i32"), [[2.5], [0.0]], [[0.0], [0.0]]);
}

#[test]
fn masks_must_fit_and_mark_only_floats() {
    let graph = graph("(%x: f32[], %n: i64[]) { return %x }");
    assert!(matches!(vjp(&graph, &[true], &[true]), Err(TypeError::Malformed(_))));
    assert!(matches!(vjp(&graph, &[true, true], &[true]), Err(TypeError::DType(_))));
}

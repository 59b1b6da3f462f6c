//! Compiled code against the interpreter, on generated graphs.
//!
//! `CRANEGRAD_SEEDS=N` runs `N` times as many.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cranegrad_ir::generate::{self, Choices, Flavour, Options};
use cranegrad_ir::{DType, Graph, Literal, Scalar, autodiff, interpret_with_sizes};

use super::{Backend, Options as Compilation, Program};
use crate::memory::Array;

/// Checks the programs of the first `count` seeds, and prints the first that fails.
fn for_each_program(
    count: u64,
    options: Options,
    check: impl Fn(&generate::Program, &mut Choices),
) {
    let factor = std::env::var("CRANEGRAD_SEEDS").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..count * factor {
        let mut choices = Choices::from_seed(seed);
        let program = generate::Program::generate(&mut choices, &options);
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&program, &mut choices)));
        assert!(outcome.is_ok(), "seed {seed}\n{program}");
    }
}

/// `literal`, stored in row-major order or, with gaps and an offset, in a rotated order of its dims.
fn stored(literal: &Literal, choices: &mut Choices) -> Array {
    let dims = literal.dims();
    if dims.is_empty() || choices.below(3) > 0 {
        return Array::from_literal(literal).unwrap();
    }
    let (first, offset) = (choices.below(dims.len()), choices.below(3));
    let (mut strides, mut span) = (vec![0; dims.len()], 1 + choices.below(2));
    for dim in (first..dims.len()).chain(0..first).rev() {
        strides[dim] = span;
        span = span * dims[dim] + choices.below(2);
    }
    let mut storage = vec![Scalar::Int(77); offset + span];
    for (mut rest, &element) in literal.elements().iter().enumerate() {
        let mut position = offset;
        for (size, stride) in dims.iter().zip(&strides).rev() {
            position += rest % size * stride;
            rest /= size;
        }
        storage[position] = element;
    }
    let storage = Literal::new(literal.dtype(), &[storage.len()], storage).unwrap();
    Array::from_literal(&storage).unwrap().restride(dims, &strides, offset).unwrap()
}

/// The results of the interpreter and of compiled code.
fn both(
    graph: &Graph,
    inputs: &[Literal],
    sizes: &[i64],
    choices: &mut Choices,
) -> [Vec<Literal>; 2] {
    let mut arrays: Vec<_> = inputs.iter().map(|input| stored(input, choices)).collect();
    let layouts: Vec<_> = arrays.iter().map(Array::layout).collect();
    let options = Compilation { backend: Backend::Cpu, is_repeatable: false };
    let program = Program::compile(graph, &layouts, options, None).unwrap();
    let results = program.run(&mut arrays, sizes).unwrap();
    let compiled = results.iter().map(|result| result.to_literal().unwrap()).collect();
    [interpret_with_sizes(graph, inputs, sizes).unwrap(), compiled]
}

fn check_results(program: &generate::Program, choices: &mut Choices) {
    let [expected, actual] = both(&program.graph, &program.inputs, &program.sizes, choices);
    program.compare(&expected, &actual).unwrap();
}

/// The graph's outputs serve as their own cotangents.
fn check_gradients(program: &generate::Program, choices: &mut Choices) {
    let graph = &program.graph;
    let floats =
        |values: &[_]| values.iter().map(|&v| graph.ty(v).dtype.is_float()).collect::<Vec<_>>();
    let joint = autodiff::vjp(graph, &floats(graph.params()), &floats(graph.results()));
    let outputs = interpret_with_sizes(graph, &program.inputs, &program.sizes).unwrap();
    let cotangents = outputs.into_iter().filter(|output| output.dtype() == DType::F64);
    let inputs: Vec<_> = program.inputs.iter().cloned().chain(cotangents).collect();

    let [expected, actual] =
        both(&joint.unwrap().joint().unwrap(), &inputs, &program.sizes, choices);
    let numbers =
        |literal: &Literal| literal.elements().iter().map(|x| x.to_f64()).collect::<Vec<_>>();
    let scale = expected.iter().flat_map(numbers).fold(1.0, |scale, x| x.abs().max(scale));
    for (number, (expected, actual)) in expected.iter().zip(&actual).enumerate() {
        assert_eq!(expected.dims(), actual.dims());
        for (want, got) in numbers(expected).into_iter().zip(numbers(actual)) {
            assert!((want - got).abs() <= 1e-9 * scale, "result {number}: {got} for {want}");
        }
    }
}

fn large(flavour: Flavour) -> Options {
    Options { max_elements: 200_000, ..Options::new(flavour) }
}

#[test]
fn exact_programs_give_the_same_bits() {
    for_each_program(600, Options::new(Flavour::Exact), check_results);
}

#[test]
fn smooth_programs_agree() {
    for_each_program(300, Options::new(Flavour::Smooth), check_results);
}

#[test]
fn gradients_agree() {
    for_each_program(
        200,
        Options { only_f64: true, ..Options::new(Flavour::Smooth) },
        check_gradients,
    );
}

#[test]
fn programs_large_enough_for_threads_agree() {
    for_each_program(30, large(Flavour::Exact), check_results);
    for_each_program(20, large(Flavour::Smooth), check_results);
}

//! Generated graphs: what they reach, and the text form and the passes on them.

use std::collections::BTreeSet;

use cranegrad_ir::generate::{Choices, Flavour, Options, Program};
use cranegrad_ir::passes::{self, PIPELINE};
use cranegrad_ir::{BinaryOp, CompareOp, DType, Graph, Literal, Op, ReduceOp, Scalar, UnaryOp};
use cranegrad_ir::{Type, interpret};

fn programs(count: u64, max_elements: usize) -> impl Iterator<Item = Program> {
    (0..count).map(move |seed| {
        let flavour = if seed % 3 == 0 { Flavour::Smooth } else { Flavour::Exact };
        let options = Options { max_elements, ..Options::new(flavour) };
        Program::generate(&mut Choices::from_seed(seed), &options)
    })
}

fn run(graph: &Graph, program: &Program) -> Vec<Literal> {
    interpret(graph, &program.inputs).unwrap_or_else(|error| panic!("{error}\n{program}"))
}

fn types(graph: &Graph) -> impl Iterator<Item = &Type> {
    graph.values().map(|value| graph.ty(value))
}

#[test]
fn live_code_reaches_every_primitive_dtype_and_rank() {
    let mut reached = BTreeSet::new();
    for program in programs(1000, 1500) {
        let live = passes::run(&[&passes::RemoveDead], &program.graph, |_, _, _| {}).unwrap();
        reached.extend(live.insts().iter().map(|inst| inst.op.name().to_string()));
        reached
            .extend(types(&live).flat_map(|t| [t.dtype.to_string(), format!("rank{}", t.rank())]));
        reached.extend(program.sizes.iter().filter(|&&size| size < 2).map(|n| format!("size{n}")));
    }
    let plain = "const size iota select convert detach broadcast reshape permute slice flip concat \
        permute_blocks copy barrier update argsort cumsum matmul gather scatter_add rank0 rank1 rank2 rank3 rank4 size0 size1";
    let wanted = (plain.split(' '))
        .chain(UnaryOp::ALL.iter().map(|op| op.name()))
        .chain(BinaryOp::ALL.iter().map(|op| op.name()))
        .chain(CompareOp::ALL.iter().map(|op| op.name()))
        .chain(ReduceOp::ALL.iter().map(|op| op.name()))
        .chain(DType::ALL.iter().map(|dtype| dtype.name()));
    assert_eq!(reached, wanted.map(String::from).collect());
}

#[test]
fn values_fill_the_budget_and_stay_within_it() {
    for (count, budget) in [(300, 1), (300, 64), (30, 200_000)] {
        let largest = |program: Program| {
            types(&program.graph).map(|ty| ty.numel().at(&program.size_limits).unwrap()).max()
        };
        let largest = programs(count, budget).filter_map(largest).max().unwrap() as usize;
        assert!((budget / 2..=budget).contains(&largest), "{largest} elements of {budget}");
    }
}

#[test]
fn a_graph_runs_at_other_sizes() {
    let choices = &mut Choices::from_seed(0);
    for program in programs(400, 100) {
        let all = |size| program.with_sizes(&vec![size; program.sizes.len()], choices);
        for variant in [0, 1].map(all).into_iter().chain([program.with_other_inputs(choices)]) {
            let results = run(&variant.graph, &variant);
            // A smooth result that is not finite differs from itself.
            variant.compare(&results, &results).unwrap();
        }
    }
}

#[test]
fn any_bytes_give_the_same_valid_program_each_time() {
    for bytes in [&[][..], &[0; 500], &[255; 500], b"a few bytes"] {
        let options = Options::new(Flavour::Exact);
        let [a, b] = [(); 2].map(|()| Program::generate(&mut Choices::from_bytes(bytes), &options));
        assert_eq!((&a.graph, run(&a.graph, &a)), (&b.graph, run(&b.graph, &b)));
    }
}

#[test]
fn the_comparison_notices_a_wrong_element() {
    for program in programs(300, 64) {
        let expected = run(&program.graph, &program);
        let (first, mut actual) = (&expected[0], expected.clone());
        let mut elements = first.elements().to_vec();
        let Some(last) = elements.last_mut().filter(|last| last.to_f64().abs() >= 0.5) else {
            continue;
        };
        *last = Scalar::Int(0);
        actual[0] = Literal::new(first.dtype(), first.dims(), elements).unwrap();
        assert!(program.compare(&expected, &actual).is_err(), "{program}");
        assert!(program.compare(&expected, &expected[1..]).is_err());
    }
}

#[test]
fn printing_and_parsing_give_an_equal_graph() {
    for program in programs(1000, 64) {
        assert_eq!(program.to_string().parse().as_ref(), Ok(&program.graph), "{program}");
    }
}

#[test]
fn each_pass_and_the_pipeline_agree_with_the_interpreter() {
    for program in programs(600, 100) {
        let expected = run(&program.graph, &program);
        let check = |pass: &dyn passes::Pass, _: &Graph, graph: &Graph| {
            let pass = pass.name();
            graph.verify().unwrap();
            let outcome = program.compare(&expected, &run(graph, &program));
            outcome.unwrap_or_else(|fault| panic!("{pass}: {fault}\n{program}\n{graph}"));
        };
        for &pass in &PIPELINE[1..] {
            passes::run(&[pass], &program.graph, check).unwrap();
        }
        passes::run(PIPELINE, &program.graph, check).unwrap();
    }
}

/// Reducing from the far end, with a rounding after each term, stands in for another back end.
#[test]
fn results_do_not_depend_on_the_order_of_a_sum() {
    for program in programs(600, 200) {
        let widened = passes::run(&[&passes::WidenFloats], &program.graph, |_, _, _| {}).unwrap();
        let regrouped = passes::rewrite(&widened, |b, inst, operands| {
            let Op::Reduce(reduction, dims) = &inst.op else {
                return b.push(inst.op.clone(), operands);
            };
            dims.iter().try_fold(operands[0], |x, &dim| {
                let Some(size @ 1..) = b.ty(x).shape[dim].as_const() else {
                    return b.push(Op::Reduce(*reduction, [dim][..].into()), &[x]);
                };
                let last = b.narrow(x, dim, (size - 1).into(), 1.into())?;
                (0..size - 1).rev().try_fold(last, |total, position| {
                    let term = b.narrow(x, dim, position.into(), 1.into())?;
                    b.binary(reduction.combiner(), total, term)
                })
            })
        });
        let (expected, actual) =
            (run(&program.graph, &program), run(&regrouped.unwrap(), &program));
        program.compare(&expected, &actual).unwrap_or_else(|fault| panic!("{fault}\n{program}"));
    }
}

//! The two inserting passes, on random programs with views, writes and calls.

use cranegrad_ir::generate::{Choices, Flavour, Options, Program};
use cranegrad_ir::passes::{self, InlineCalls, InsertClones, InsertContiguous, Pass};
use cranegrad_ir::{Graph, interpret_in_place};

const PROGRAMS: u64 = 2000;

fn programs() -> impl Iterator<Item = Program> {
    let options = Options::new(Flavour::Aliased).max_elements(16);
    (0..PROGRAMS).map(move |seed| Program::generate(&mut Choices::from_seed(seed), &options))
}

fn run(passes: &[&dyn Pass], graph: &Graph) -> Graph {
    passes::run(passes, graph, |_, _, _| {}).unwrap_or_else(|error| panic!("{error}\n{graph}"))
}

fn runnable(graph: &Graph) -> Graph {
    run(&[&InlineCalls, &InsertContiguous::default()], graph)
}

#[test]
fn the_inserted_copies_do_the_work_of_a_copy_everywhere() {
    let (mut lack_clones, mut lack_layouts) = (0, 0);
    for program in programs() {
        let (graph, expected) = (&program.graph, Some(program.expected().unwrap()));
        let in_place = |version: &Graph| {
            let mut inputs = program.inputs.clone();
            let mut results = interpret_in_place(version, &mut inputs, &[]).ok()?;
            results.extend(passes::written_params(graph).into_iter().map(|at| inputs[at].clone()));
            Some(results)
        };
        let cloned = run(&[&InsertClones], graph);
        assert_eq!(in_place(&runnable(&cloned)), expected, "{program}");
        lack_clones += u64::from(in_place(&runnable(graph)) != expected);
        lack_layouts += u64::from(in_place(&cloned) != expected);
    }
    // Otherwise the programs would be too tame to show a fault.
    assert!(lack_clones.min(lack_layouts) > PROGRAMS / 20, "{lack_clones}, {lack_layouts}");
}

#[test]
fn a_second_run_inserts_nothing() {
    for Program { graph, .. } in programs() {
        let cloned = run(&[&InsertClones], &graph);
        assert_eq!(run(&[&InsertClones], &cloned), cloned, "{graph}");
        let copied = runnable(&cloned);
        assert_eq!(runnable(&copied), copied, "{graph}");
    }
}

#[test]
fn each_inserted_copy_has_one_line_of_explanation() {
    let length = |graph: &Graph| InlineCalls.run(graph).unwrap().insts().len();
    for Program { graph, .. } in programs() {
        let inlined = run(&[&InlineCalls], &graph);
        let cases: [(&dyn Pass, _); 2] =
            [(&InsertClones, graph), (&InsertContiguous::default(), inlined)];
        for (pass, graph) in cases {
            let inserted = length(&run(&[pass], &graph)) - length(&graph);
            assert_eq!(pass.explain(&graph).len(), inserted, "{}\n{graph}", pass.name());
        }
    }
}

//! What should hold for every generated program. Each function can be given to [`search`](super::search).

use super::compare::Outcome;
pub use super::derivatives::{derivatives, with_gradients};
use super::program::functional;
use super::{Choices, Fault, OpaqueOps, Program};
use crate::passes::{self, InlineCalls, InsertClones, InsertContiguous, JoinBlocks};
use crate::passes::{PIPELINE, Pass, ReleaseEarly};
use crate::{Callee, Graph};

/// The graph prints and parses back exactly, as the program's file does.
pub fn printing(program: &Program) -> Result<(), Fault> {
    let optimised = passes::run(PIPELINE, &functional(&program.graph)?, |_, _, _| {})?;
    if Graph::parse(&optimised.to_string(), &OpaqueOps)? != optimised {
        return Err("the optimised graph parses as another".into());
    }
    if program.to_string().parse::<Program>()? != *program {
        return Err("the program parses as another".into());
    }
    Ok(())
}

/// Each of `passes` in turn gives a valid graph with the same results or error, and the same effects.
/// They get the functional form.
pub fn passes(program: &Program, passes: &[&dyn Pass]) -> Result<(), Fault> {
    let (expected, written) = (program.outcome()?, passes::written_params(&program.graph));
    let check = |stage: &str, graph: &Graph, written: &[usize]| {
        let outcome = || {
            graph.verify()?;
            program.compare_outcomes(&expected, &outcome_of(program, graph, written)?)
        };
        outcome().map_err(|fault| Fault::from(format!("after {stage}: {fault}")))
    };
    check(InsertClones.name(), &InsertClones.run(&program.graph)?, &written)?;
    let mut graph = functional(&program.graph)?;
    check("functionalise", &graph, &[])?;
    // Functionalising moves and drops views, and the graph of a saved failure must reach the pass as it is.
    if !program.graph.has_writes() {
        graph.clone_from(&program.graph);
    }
    for &pass in passes {
        graph = match passes::run(&[pass], &graph, |_, _, _| {}) {
            Err(_) if program.has_huge_sizes() && pass.run(&graph).is_err() => return Ok(()),
            after => after?,
        };
        if graph.has_writes() {
            return Err(format!("after {}: the graph is not functional", pass.name()).into());
        }
        check(pass.name(), &graph, &[])?;
    }
    Ok(())
}

/// Checks that the valid graph `after` means what the functional `program` does, and says whether it
/// also gives the same bits.
pub(super) fn compare_graphs(program: &Program, after: &Graph) -> Result<bool, Fault> {
    let (expected, actual) = (program.outcome()?, outcome_of(program, after, &[])?);
    program.compare_outcomes(&expected, &actual)?;
    Ok(expected == actual || expected.is_err() || actual.is_err())
}

/// What `graph` gives for the inputs of `program`, if it has that one's effects.
fn outcome_of(program: &Program, graph: &Graph, written: &[usize]) -> Result<Outcome, Fault> {
    let [before, after] = [&program.graph, graph].map(effects);
    if before != after {
        let names =
            |calls: Vec<&Callee>| Vec::from_iter(calls.iter().map(|call| call.name.clone()));
        let (before, after) = (names(before), names(after));
        return Err(format!("expected the impure calls {before:?}, found {after:?}").into());
    }
    let mut graph = graph;
    let runnable;
    if graph.has_call(&|_| true) {
        runnable = passes::run(&[&InlineCalls, &InsertContiguous::default()], graph, |_, _, _| {})?;
        graph = &runnable;
    }
    Ok(program.interpret(graph, written).map_err(|error| error.to_string()))
}

/// The calls that must run once and in order, wherever they are in `graph`.
fn effects(graph: &Graph) -> Vec<&Callee> {
    let with_effects = graph.insts().iter().filter(|inst| inst.op.has_effects());
    let calls = with_effects.filter_map(|inst| inst.op.as_call());
    calls.flat_map(|call| call.region().map_or(vec![&call.callee], effects)).collect()
}

/// [`passes`](passes()), for an order of the built-in ones that the program's seed picks.
pub fn passes_in_any_order(program: &Program) -> Result<(), Fault> {
    let (choices, contiguous) =
        (&mut Choices::from_seed(program.seed), InsertContiguous::default());
    let mut order: Vec<&dyn Pass> = Vec::new();
    for _ in 0..=choices.below(8) {
        match choices.below(9) {
            8 => order.push(&const { ReleaseEarly::new(0) }),
            0 => order.extend([&InlineCalls as &dyn Pass, &contiguous]),
            1 => order.push(&JoinBlocks),
            2 => order.extend(PIPELINE),
            _ => order.push(choices.pick(PIPELINE)),
        }
    }
    passes(program, &order)
}

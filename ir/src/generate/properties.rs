//! What should hold for every generated program. Each function can be given to [`search`].

use std::cell::Cell;

pub use super::derivatives::{derivatives, with_gradients};
use super::{Choices, Failure, Fault, Flavour, OpaqueOps, Options, Program, search};
use crate::Graph;
use crate::passes::{self, InlineCalls, InsertClones, InsertContiguous, JoinBlocks};
use crate::passes::{PIPELINE, Pass, ReleaseEarly};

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

/// Each of `passes` in turn gives a valid graph that means the same. They get the functional form.
pub fn passes(program: &Program, passes: &[&dyn Pass]) -> Result<(), Fault> {
    let (expected, written) = (program.expected()?, passes::written_params(&program.graph));
    let check = |stage: &str, graph: &Graph, written: &[usize]| {
        let outcome = || {
            graph.verify()?;
            let runnable =
                passes::run(&[&InlineCalls, &InsertContiguous::default()], graph, |_, _, _| {})?;
            program.compare(&expected, &program.interpret(&runnable, written)?)
        };
        outcome().map_err(|fault| Fault::from(format!("after {stage}: {fault}")))
    };
    check(InsertClones.name(), &InsertClones.run(&program.graph)?, &written)?;
    let mut graph = functional(&program.graph)?;
    check("functionalise", &graph, &[])?;
    for &pass in passes {
        graph = passes::run(&[pass], &graph, |_, _, _| {})?;
        check(pass.name(), &graph, &[])?;
    }
    Ok(())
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

fn functional(graph: &Graph) -> Result<Graph, Fault> {
    Ok(passes::functionalise(&InsertClones.run(graph)?)?.graph)
}

/// Checks `pass` against the interpreter on `count` generated programs of every flavour, before and
/// after they are optimised. Most are small, one in 10 has up to 3,000 elements in a value, and one in
/// 251 up to 100,000. For other programs, give [`passes`](passes()) to [`search`].
///
/// Gives how many of its runs changed a graph: if none did, this has shown nothing.
pub fn check_pass(pass: &dyn Pass, count: u64) -> Result<u64, Failure> {
    let watched = Watched { pass, changes: Cell::new(0) };
    let order = [&[&InlineCalls as &dyn Pass, &watched], PIPELINE, &[&watched]].concat();
    for (seed, &flavour) in (0..count).zip(Flavour::ALL.iter().cycle()) {
        let options = Options::new(flavour).max_elements(match seed % 251 {
            0 => 100_000,
            1..=25 => 3000,
            _ => 64,
        });
        search(Choices::from_seed(seed), &options, |program| passes(program, &order))?;
    }
    Ok(watched.changes.get())
}

struct Watched<'a> {
    pass: &'a dyn Pass,
    changes: Cell<u64>,
}

impl Pass for Watched<'_> {
    fn name(&self) -> &'static str {
        self.pass.name()
    }

    fn run(&self, graph: &Graph) -> Result<Graph, crate::TypeError> {
        let after = self.pass.run(graph)?;
        self.changes.update(|changes| changes + u64::from(after != *graph));
        Ok(after)
    }
}

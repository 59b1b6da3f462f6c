//! Generated graphs, before and after they get inputs.

use super::generator::Generator;
use super::inputs::Domain;
use super::{Choices, Fault, Flavour, Options, aliased};
use crate::passes::{rewrite_all, written_params};
use crate::{Graph, Literal, Op, TypeError, interpret_in_place};

/// A graph, with inputs to run it on. It prints as an IR file whose comments hold the rest, and
/// parses from that.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Program {
    /// The graph.
    pub graph: Graph,
    /// Which operations and values it has.
    pub flavour: Flavour,
    /// The value of each symbol.
    pub sizes: Vec<i64>,
    /// The value of each parameter.
    pub inputs: Vec<Literal>,
    /// For a property's own choices, such as layouts or directions, so that its file replays them.
    pub seed: u64,
    /// For each result, how far an element may be off. With 0, the bits must match.
    pub(super) tolerances: Vec<f64>,
}

/// A graph, and how to draw sizes and inputs for it.
#[derive(Clone, Debug)]
pub struct Template {
    /// It has no sizes or inputs yet.
    pub(super) program: Program,
    pub(super) size_limits: Vec<i64>,
    pub(super) domains: Vec<Domain>,
}

impl Template {
    /// The graph that `choices` lead to.
    pub fn generate(choices: &mut Choices, options: &Options) -> Template {
        match options.flavour {
            Flavour::Aliased => aliased::template(choices, options),
            _ => Generator::new(choices, options).template(),
        }
    }

    /// The largest value of each symbol. Any values from 0 up to these suit the graph.
    pub fn size_limits(&self) -> &[i64] {
        &self.size_limits
    }

    /// The graph with some sizes and inputs.
    pub fn draw(&self, choices: &mut Choices) -> Program {
        let size = |&limit: &i64| match choices.below(10) {
            0..=5 => limit,
            6 => 0,
            7 => 1,
            _ => choices.between(0, limit),
        };
        let sizes: Vec<_> = self.size_limits.iter().map(size).collect();
        self.with_sizes(&sizes, choices)
    }

    /// The graph with the given sizes and some inputs.
    ///
    /// # Panics
    /// Unless there is one size for each of [`Template::size_limits`], from 0 up to that limit.
    pub fn with_sizes(&self, sizes: &[i64], choices: &mut Choices) -> Program {
        let (limits, graph) = (&self.size_limits, &self.program.graph);
        let within = sizes.iter().zip(limits).all(|(size, &limit)| (0..=limit).contains(size));
        assert!(within && sizes.len() == limits.len(), "{sizes:?} are not within {limits:?}");
        // The elements would use up a fuzzer's bytes, so they come from a seed.
        let seed = choices.below(1 << 16) as u64;
        let mut data = Choices::from_seed(!seed);
        let params = graph.params().iter().zip(&self.domains);
        let inputs = params.map(|(&p, domain)| domain.sample(graph.ty(p), sizes, &mut data));
        Program { sizes: sizes.to_vec(), inputs: inputs.collect(), seed, ..self.program.clone() }
    }
}

impl Program {
    /// The program that `choices` lead to.
    pub fn generate(choices: &mut Choices, options: &Options) -> Program {
        Template::generate(choices, options).draw(choices)
    }

    pub(super) fn new(graph: Graph, flavour: Flavour, tolerances: Vec<f64>) -> Program {
        Program { graph, flavour, sizes: Vec::new(), inputs: Vec::new(), seed: 0, tolerances }
    }

    /// What the program means: its results, and then the final value of each parameter that it writes.
    ///
    /// No pass has a part in this. Each call gets and gives copies, which leave no doubt about layout
    /// or sharing.
    pub fn expected(&self) -> Result<Vec<Literal>, Fault> {
        self.interpret(&with_every_copy(&self.graph)?, &written_params(&self.graph))
    }

    /// The results of `graph` on these inputs, and then the final values of the `written` ones.
    pub(super) fn interpret(
        &self,
        graph: &Graph,
        written: &[usize],
    ) -> Result<Vec<Literal>, Fault> {
        let mut after = self.inputs.clone();
        let mut results = interpret_in_place(graph, &mut after, &self.sizes)?;
        let is_spoiled = |at: &usize| !written.contains(at) && after[*at] != self.inputs[*at];
        if let Some(input) = (0..after.len()).find(is_spoiled) {
            return Err(format!("input {input} has changed, but is not known to be written").into());
        }
        results.extend(written.iter().map(|&input| after[input].clone()));
        Ok(results)
    }
}

pub(super) fn with_every_copy(graph: &Graph) -> Result<Graph, TypeError> {
    rewrite_all(graph, |b, inst, operands| {
        if let Some(body) = inst.op.body() {
            let results = b.inline(&with_every_copy(body)?, operands)?;
            return results.into_iter().map(|x| b.push(Op::Copy, &[x])).collect();
        }
        let mut operands = operands.to_vec();
        for x in operands.iter_mut().filter(|_| inst.op.as_call().is_some()) {
            *x = b.push(Op::Copy, &[*x])?;
        }
        b.push_all(inst.op.clone(), &operands)
    })
}

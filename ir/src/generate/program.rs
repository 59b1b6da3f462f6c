//! Generated graphs, before and after they get inputs.

use super::edges::Edges;
use super::generator::Generator;
use super::inputs::Domain;
use super::{Choices, Fault, Flavour, Options, aliased};
use crate::passes::{InsertClones, Pass, functionalise, rewrite_all, written_params};
use crate::{Graph, Literal, Op, Size, TypeError, interpret_in_place};

/// A graph, with inputs to run it on. It prints as an IR file whose comments hold the rest, and
/// parses from that.
#[derive(Clone, PartialEq)]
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
        let sizes = self.draw_sizes(choices);
        self.with_sizes(&sizes, choices)
    }

    fn draw_sizes(&self, choices: &mut Choices) -> Vec<i64> {
        let size = |&limit: &i64| match choices.below(10) {
            0..=4 => limit,
            5..=6 => 0,
            7 => limit.min(1),
            _ => choices.between(0, limit),
        };
        self.size_limits.iter().map(size).collect()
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
        let constants: Vec<_> = graph.values().filter_map(|value| graph.constant(value)).collect();
        let (edges, mut inputs) = (Edges::new(&constants, &mut data), Vec::new());
        for (&param, domain) in graph.params().iter().zip(&self.domains) {
            let ty = graph.ty(param);
            let dims = ty.dims_at(sizes).expect("the sizes are within their limits");
            inputs.push(domain.sample((ty.dtype, &dims), sizes, (&edges, &inputs), &mut data));
        }
        Program { sizes: sizes.to_vec(), inputs, seed, ..self.program.clone() }
    }
}

/// Templates of graphs that no generator made, so that not every size within the limits need suit them.
impl Template {
    /// The most elements in a value that the interpreter is given.
    pub(super) const MOST_ELEMENTS: usize = 1 << 20;

    /// An edge program of the functional `graph`. A parameter that is used as an index gets such values.
    pub(super) fn at_edges(graph: Graph, size_limits: Vec<i64>) -> Template {
        let mut bounds: Vec<Option<Size>> = vec![None; graph.value_count()];
        for inst in graph.insts().iter().rev() {
            if let Some(dim) = inst.op.indexed_dim() {
                let size = &graph.ty(inst.operands[0]).shape[dim];
                let bound = &mut bounds[inst.operands[1].index()];
                *bound = Some(bound.as_ref().map_or(size.clone(), |other| other.at_most(size)));
            }
            // An index mostly comes from others that are only moved, chosen or converted.
            let Some(bound) = inst.results.first().and_then(|x| bounds[x.index()].clone()) else {
                continue;
            };
            for &x in inst.operands.iter().filter(|&&x| graph.ty(x).dtype.is_int()) {
                bounds[x.index()].get_or_insert_with(|| bound.clone());
            }
        }
        let domain = |param: &crate::Value| match bounds[param.index()].clone() {
            Some(size) => Domain::Index { size, is_stray: false },
            None => Domain::Edges,
        };
        let domains = graph.params().iter().map(domain).collect();
        let tolerances = vec![0.0; graph.results().len()];
        Template { program: Program::new(graph, Flavour::Edge, tolerances), size_limits, domains }
    }

    pub(super) fn graph(&self) -> &Graph {
        &self.program.graph
    }

    /// This template for another graph with the same parameters.
    pub(super) fn with_graph(&self, graph: Graph) -> Template {
        let program = Program::new(graph, self.program.flavour, Vec::new());
        Template { program, size_limits: self.size_limits.clone(), domains: self.domains.clone() }
    }

    /// The most elements that a value has at the limits.
    pub(super) fn most_elements(&self) -> usize {
        let dims = |value| self.graph().ty(value).dims_at(&self.size_limits);
        self.graph().values().filter_map(dims).map(|dims| dims.iter().product()).max().unwrap_or(0)
    }

    /// [`Template::draw`], unless no sizes are found to suit the graph. Now and then indices are stray.
    pub(super) fn draw_if_legal(&self, choices: &mut Choices) -> Option<Program> {
        let graph = self.graph();
        let conditions = if self.size_limits.is_empty() { Vec::new() } else { graph.conditions() };
        let is_legal = |sizes: &Vec<i64>| {
            conditions.iter().all(|condition| condition.holds(sizes))
                && graph.values().all(|value| graph.ty(value).dims_at(sizes).is_some())
        };
        let sizes =
            [self.draw_sizes(choices), self.size_limits.clone()].into_iter().find(is_legal)?;
        if !choices.one_in(8) {
            return Some(self.with_sizes(&sizes, choices));
        }
        let mut stray = self.clone();
        for domain in &mut stray.domains {
            if let Domain::Index { is_stray, .. } = domain {
                *is_stray = true;
            }
        }
        Some(stray.with_sizes(&sizes, choices))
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

    /// This program, whose results are to be compared as those of `flavour` are, with no tolerance.
    pub(super) fn judged_as(self, flavour: Flavour) -> Program {
        Program { flavour, tolerances: vec![0.0; self.graph.results().len()], ..self }
    }

    /// What the program means: its results, and then the final value of each parameter that it writes.
    ///
    /// No pass has a part in this. Each call gets and gives copies, which leave no doubt about layout
    /// or sharing. For a [failing](Options::failing) program, the error is an [`InterpretError`](crate::InterpretError).
    pub fn expected(&self) -> Result<Vec<Literal>, Fault> {
        if !self.graph.has_call(&|_| true) {
            return self.interpret(&self.graph, &written_params(&self.graph));
        }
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

/// The functional form of `graph`. The final value of each parameter that it writes is a further result.
pub(super) fn functional(graph: &Graph) -> Result<Graph, Fault> {
    Ok(functionalise(&InsertClones.run(graph)?)?.graph)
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

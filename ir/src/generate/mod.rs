//! Random well-typed graphs with inputs, for testing a pass or a back end against the interpreter.
//!
//! Correct implementations may differ by a few ulp in a maths function, regroup sums, contract to
//! FMA and keep narrow floats in `f32`. Each [`Flavour`] stays where that cannot spoil a comparison.
//!
//! ```
//! use cranegrad_ir::generate::{Choices, Flavour, Options, Program};
//! use cranegrad_ir::{interpret, passes};
//!
//! let program = Program::generate(&mut Choices::from_seed(7), &Options::new(Flavour::Exact));
//! let optimised = passes::run(passes::PIPELINE, &program.graph, |_, _, _| {})?;
//! let expected = interpret(&program.graph, &program.inputs)?;
//! program.compare(&expected, &interpret(&optimised, &program.inputs)?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod choices;
mod combine;
mod compare;
mod elementwise;
mod generator;
mod inputs;
mod operands;
mod range;
mod views;

use std::fmt;

pub use choices::Choices;
pub use compare::Mismatch;

use crate::{Graph, Literal};
use generator::Generator;
use inputs::Domain;

/// The two ways to make results comparable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavour {
    /// Every dtype, with NaN, infinities and signed zeros. Each sum is exact in any order, and any
    /// other operation is exact or correctly rounded, so results must have the same bits.
    Exact,
    /// Bounded, well-conditioned `f32` and `f64` arithmetic, with the maths functions. Results are
    /// continuous in the float inputs, and differentiable except at ties of `max`, `min` and `abs`.
    Smooth,
}

/// What to generate.
#[derive(Clone, Debug)]
pub struct Options {
    /// Which operations and values may appear.
    pub flavour: Flavour,
    /// The most elements in one value.
    pub max_elements: usize,
    /// The most steps. A step is a few instructions, such as a reduction and its way back.
    pub max_steps: usize,
    /// Keeps a [`Flavour::Smooth`] graph in `f64`, as finite differences need.
    pub only_f64: bool,
}

impl Options {
    /// Graphs that the interpreter runs in about a millisecond.
    pub fn new(flavour: Flavour) -> Options {
        Options { flavour, max_elements: 1500, max_steps: 12, only_f64: false }
    }
}

/// A graph, with inputs to run it on. It prints as the graph's text, after a comment with the sizes.
#[derive(Clone, Debug)]
pub struct Program {
    /// The graph. Each of its symbols is a plain dim of some parameter.
    pub graph: Graph,
    /// The value of each symbol.
    pub sizes: Vec<i64>,
    /// The value of each parameter.
    pub inputs: Vec<Literal>,
    /// The largest value of each symbol. Any values from 0 up to these suit the graph.
    pub size_limits: Vec<i64>,
    domains: Vec<Domain>,
    /// For each result, how far an element may be off; none if the bits must match.
    tolerances: Vec<Option<f64>>,
}

impl Program {
    /// The program that `choices` lead to.
    pub fn generate(choices: &mut Choices, options: &Options) -> Program {
        Generator::new(choices, options).program().with_other_inputs(choices)
    }

    /// The same graph with new sizes and new inputs.
    pub fn with_other_inputs(&self, choices: &mut Choices) -> Program {
        let size = |&limit: &i64| match choices.below(10) {
            0..=5 => limit,
            6 => 0,
            7 => 1,
            _ => choices.between(0, limit),
        };
        let sizes: Vec<_> = self.size_limits.iter().map(size).collect();
        self.with_sizes(&sizes, choices)
    }

    /// The same graph with the given sizes and new inputs.
    ///
    /// # Panics
    /// Unless there is one size for each of [`Program::size_limits`], from 0 up to that limit.
    pub fn with_sizes(&self, sizes: &[i64], choices: &mut Choices) -> Program {
        let limits = &self.size_limits;
        let within = sizes.iter().zip(limits).all(|(size, &limit)| (0..=limit).contains(size));
        assert!(within && sizes.len() == limits.len(), "{sizes:?} are not within {limits:?}");
        // The elements would use up a fuzzer's bytes, so they come from a seed.
        let mut data = Choices::from_seed(choices.below(1 << 16) as u64);
        let params = self.graph.params().iter().zip(&self.domains);
        let inputs = params.map(|(&p, domain)| domain.sample(self.graph.ty(p), sizes, &mut data));
        Program { sizes: sizes.to_vec(), inputs: inputs.collect(), ..self.clone() }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "; sizes: {:?}\n{}", self.sizes, self.graph)
    }
}

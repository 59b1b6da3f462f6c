//! Random well-typed graphs with inputs, for testing a pass or a back end against the interpreter.
//!
//! Correct implementations may differ by a few ulp in a maths function, and regroup sums. Each
//! [`Flavour`] has its own way to keep that from spoiling a comparison.
//!
//! ```
//! use cranegrad_ir::generate::{Choices, Flavour, Options, properties, search};
//! use cranegrad_ir::passes::PIPELINE;
//!
//! for seed in 0..10 {
//!     let options = Options::new(Flavour::Exact);
//!     search(Choices::from_seed(seed), &options, |program| properties::passes(program, PIPELINE))?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod aliased;
mod calls;
mod chains;
mod choices;
mod combine;
mod compare;
mod composites;
mod derivatives;
mod edges;
mod elementwise;
mod enclosure;
mod failing;
mod fan;
mod file;
mod generator;
mod inputs;
mod operands;
mod part;
mod pass_check;
mod program;
pub mod properties;
mod range;
mod shrink;
#[cfg(test)]
mod tests;
mod tweak;
mod variants;
mod views;

pub use calls::OpaqueOps;
pub use choices::Choices;
pub use pass_check::{PassCoverage, PassOptions, Reach, check_pass, check_pass_with};
pub use program::{Program, Template};
pub use shrink::{Failure, search};

/// Why a program lacks a property.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

crate::named::named_enum! {
    /// The kinds of program. Each has its own way to make results comparable.
    Flavour {
        /// Every dtype, with NaN, infinities and signed zeros. Each sum is exact in any order, and any
        /// other operation is exact or correctly rounded, so results must have the same bits.
        Exact = "exact",
        /// Bounded, well-conditioned `f32` and `f64` arithmetic, with the maths functions. Results are
        /// continuous in the float inputs, and differentiable except at ties of `max`, `min` and `abs`.
        Smooth = "smooth",
        /// Smooth functions in `f64` alone, as finite differences need.
        Differentiable = "differentiable",
        /// The traced form, on integers: views of views, writes through them, and nested calls that
        /// return and write their operands.
        Aliased = "aliased",
        /// Chains of related primitives in every dtype, on values at the edges of each function. For
        /// those very inputs, interval arithmetic finds what rounding can make of each element.
        Edge = "edge",
    }
}

/// What to generate.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options {
    flavour: Flavour,
    max_elements: usize,
    max_steps: usize,
    may_fail: bool,
}

impl Options {
    /// Graphs that the interpreter runs in about a millisecond.
    pub fn new(flavour: Flavour) -> Options {
        Options { flavour, max_elements: 1500, max_steps: 12, may_fail: false }
    }

    /// The most elements in one value; by default 1,500. An aliased program's broadcasts may go over.
    pub fn max_elements(self, max_elements: usize) -> Options {
        Options { max_elements, ..self }
    }

    /// The most steps; by default 12. A step is a few instructions, such as a reduction and its way back.
    pub fn max_steps(self, max_steps: usize) -> Options {
        Options { max_steps, ..self }
    }

    /// Programs of which many fail: on a bad index, a check or a division by zero. Some also have sizes
    /// with huge coefficients that cancel. Judge a run of one with [`Program::compare_run`].
    pub fn failing(self) -> Options {
        Options { may_fail: true, ..self }
    }
}

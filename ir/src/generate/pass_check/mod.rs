//! Checking a pass, by a search that goes where it acts.
//!
//! To see whether a pass changes a graph is far cheaper than to interpret it. So for each program:
//!
//! 1. A general program and a fan are compared if they change. So is one of several short
//!    chains and idioms: that whose change is least like the earlier ones.
//! 2. Each such graph is cut down to a *core*, a small part that the pass still changes. Its operands are
//!    then inputs, which reach the pattern unspoilt, and its result is not hidden by later steps.
//! 3. Variants of some core are compared, each on several inputs. Each kind of core gets an equal
//!    share, so a rule that seldom fires is tried as hard as one that always does.

mod coverage;
mod search;

pub use coverage::{PassCoverage, Reach};

use super::Failure;
use crate::Graph;
use crate::passes::Pass;

/// The options of [`check_pass_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PassOptions {
    programs: u64,
    seed: u64,
    graphs: Vec<Graph>,
    wants_same_bits: bool,
}

impl Default for PassOptions {
    fn default() -> Self {
        PassOptions { programs: 2000, seed: 0, graphs: Vec::new(), wants_same_bits: false }
    }
}

impl PassOptions {
    /// How many programs to start from. By default 2,000.
    pub fn programs(self, programs: u64) -> Self {
        Self { programs, ..self }
    }

    /// The seed of the search. By default 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Adds a graph to start from, in either form: one that has the pattern which the pass looks for.
    /// It is tried whole, in parts and in variants, on the search's own inputs. The interpreter runs
    /// it many times, so it should be small.
    pub fn seed_graph(mut self, graph: Graph) -> Self {
        self.graphs.push(graph);
        self
    }

    /// Demands the same bits, of a pass that is to move no rounding and regroup no sum.
    pub fn same_bits(self) -> Self {
        Self { wants_same_bits: true, ..self }
    }
}

/// [`check_pass_with`], on `count` programs. Gives how many changed graphs were compared.
pub fn check_pass(pass: &dyn Pass, count: u64) -> Result<u64, Failure> {
    Ok(check_pass_with(pass, &PassOptions::default().programs(count))?.changed)
}

/// Checks `pass` against the interpreter, on generated programs before and after they are optimised,
/// and on variants of those that it changes.
///
/// The pass may round differently, and regroup sums and products. It must keep NaN, infinities, the
/// signs of zeros, errors and effects, and each result must stay accurate relative to its own size.
///
/// A pass that changed no graph has not been tested, so that is a failure too.
///
/// ```
/// use cranegrad_ir::generate::{PassOptions, check_pass_with};
/// use cranegrad_ir::passes::FoldConstants;
///
/// let coverage = check_pass_with(&FoldConstants, &PassOptions::default().programs(50))?;
/// assert!(coverage.ops["add"].seen > 0 && coverage.changed > 0, "{coverage}");
/// # Ok::<(), cranegrad_ir::generate::Failure>(())
/// ```
pub fn check_pass_with(pass: &dyn Pass, options: &PassOptions) -> Result<PassCoverage, Failure> {
    search::run(pass, options)
}

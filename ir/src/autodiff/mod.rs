//! Differentiation, from IR to IR.
//!
//! Each primitive states its derivative once, as a JVP rule. The tangent part of a JVP is linear,
//! so reverse mode only has to transpose the few linear primitives. The output is an ordinary
//! graph: it can be differentiated again, and it fuses like any other code.
//!
//! A tangent or cotangent that is known to be zero is absent, and no instruction is built for it.
//! A scan's derivative has zeros in its place, which a last pass keeps away from slopes.

mod absent;
mod call;
mod cotangent;
mod flow;
mod jvp;
mod scan;
mod transpose;

pub use absent::without_cotangents;
pub(crate) use call::recomputed_gradients;
pub use flow::reached;

use crate::{Builder, Graph, Result, ensure};

/// A graph's reverse-mode derivative, in two halves that the residuals connect.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vjp {
    /// From the graph's parameters to its results, followed by the residuals.
    pub forward: Graph,
    /// From the chosen results' cotangents, followed by the residuals, to the chosen parameters'
    /// gradients.
    pub backward: Graph,
    /// The number of residuals.
    pub residuals: usize,
}

/// Differentiates the results that `of` marks with respect to the parameters that `wrt` marks.
/// Each mask has one entry for each result or parameter, and marks only floats. The graph must be
/// functional. Each hand-written backward is left as a [`CallKind::Derivative`](crate::CallKind), so
/// that it is only asked for if it is needed.
pub fn vjp(graph: &Graph, wrt: &[bool], of: &[bool]) -> Result<Vjp> {
    let halves = transposed(graph, wrt, of)?;
    let cotangents = halves.backward.params().len() - halves.residuals;
    Ok(Vjp { backward: absent::with_gates(halves.backward, 0..cotangents)?, ..halves })
}

/// The graph that also takes a tangent for each parameter that `wrt` marks, and also gives one for
/// each result that `of` marks. The masks are as for [`vjp`].
///
/// The tangents of a call's outputs are left as a [`CallKind::Derivative`](crate::CallKind).
pub fn jvp(graph: &Graph, wrt: &[bool], of: &[bool]) -> Result<Graph> {
    let derivative = jvp::jvp(graph, wrt, of)?;
    let tangents = wrt.len()..derivative.params().len();
    absent::with_gates(derivative, tangents)
}

/// [`vjp`], for part of a larger derivative, which gets its gates as a whole.
fn transposed(graph: &Graph, wrt: &[bool], of: &[bool]) -> Result<Vjp> {
    transpose::transpose(&jvp::linearise(graph, wrt, of, call::Tangent::push)?, wrt.len(), of.len())
}

impl Vjp {
    /// The derivative with these halves.
    ///
    /// Fails unless the last `residuals` results of `forward` fit the last parameters of `backward`.
    pub fn new(forward: Graph, backward: Graph, residuals: usize) -> Result<Vjp> {
        let given = forward.results().iter().rev().take(residuals).map(|&x| forward.ty(x));
        let taken = backward.params().iter().rev().take(residuals).map(|&x| backward.ty(x));
        let fits = given.len() == residuals && given.eq(taken);
        ensure!(fits, Malformed, "the residuals do not fit both halves");
        Ok(Vjp { forward, backward, residuals })
    }

    /// Both halves as one graph, from the parameters and the cotangents to the results and the
    /// gradients.
    pub fn joint(&self) -> Result<Graph> {
        let mut builder = Builder::new();
        let seeds = &self.backward.params()[..self.backward.params().len() - self.residuals];
        let params = builder.params_like(&self.forward, self.forward.params());
        let cotangents = builder.params_like(&self.backward, seeds);
        let mut results = builder.inline(&self.forward, &params)?;
        let residuals = results.split_off(results.len() - self.residuals);
        results.extend(builder.inline(&self.backward, &[cotangents, residuals].concat())?);
        Ok(builder.finish(results))
    }
}

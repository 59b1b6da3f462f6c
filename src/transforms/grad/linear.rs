//! A function, traced and differentiated, but not yet applied.

use std::ops::Range;
use std::sync::Arc;

use cranegrad_ir::autodiff::{self, Vjp};
use cranegrad_ir::passes::Functional;
use cranegrad_ir::{Graph, Type};

use super::reach::Reach;
use crate::error::{IrResult, Result};
use crate::tensor::trace::{self, Mode, Outputs, Param, Recording, Size};
use crate::tensor::tree::{self, Structure, Tree};
use crate::tensor::{Access, Tensor};

/// The forward half gives the outputs' results, the values to write, and the residuals.
/// The backward half gives a gradient for each trainable leaf.
pub(crate) struct Linearised<R> {
    pub halves: Vjp,
    /// What forward takes: the trainable leaves, and then the roots that the function captured.
    pub inputs: Vec<Tensor>,
    pub written: Vec<usize>,
    /// What the function returned, and how to make its leaves again.
    pub output: R,
    pub outputs: Outputs,
    pub cotangents: Cotangents,
}

/// What the cotangents of a tree must be like.
#[derive(Clone)]
pub(crate) struct Cotangents {
    pub structure: Structure,
    pub sizes: Vec<Size>,
    /// For each leaf that is differentiated, its type.
    pub types: Vec<Option<Type>>,
    pub reach: Arc<Reach>,
}

/// A function, traced to be differentiated. The fields that [`Linearised`] has too mean the same.
pub(super) struct Function<R> {
    /// It gives the outputs' results, then the outputs that are differentiated, and then the values
    /// to write.
    pub graph: Arc<Graph>,
    pub wrt: Vec<bool>,
    /// Where the outputs that are differentiated are.
    pub seeded: Range<usize>,
    pub inputs: Vec<Tensor>,
    pub written: Vec<usize>,
    pub output: R,
    pub outputs: Outputs,
    cotangents: Cotangents,
}

impl<R: Tree, Aux: Tree> Linearised<(R, Aux)> {
    /// Traces `function`, which gets a tensor for each of `leaves`.
    pub fn new(
        leaves: &[Tensor],
        function: impl FnOnce(Vec<Tensor>) -> Result<(R, Aux)>,
    ) -> Result<Self> {
        let traced = Function::trace(leaves, function)?;
        let Vjp { forward, backward, residuals, .. } =
            autodiff::vjp(&traced.graph, &traced.wrt, &traced.of()).lift()?;
        let Function { seeded, inputs, written, output, outputs, cotangents, .. } = traced;
        let mut results = forward.results().to_vec();
        results.drain(seeded);
        let halves = Vjp::new(forward.with_results(results), backward, residuals).lift()?;
        Ok(Linearised { halves, inputs, written, output, outputs, cotangents })
    }
}

impl<R: Tree, Aux: Tree> Function<(R, Aux)> {
    /// For each result, whether it is differentiated.
    pub fn of(&self) -> Vec<bool> {
        (0..self.graph.results().len()).map(|result| self.seeded.contains(&result)).collect()
    }

    pub fn trace(
        leaves: &[Tensor],
        function: impl FnOnce(Vec<Tensor>) -> Result<(R, Aux)>,
    ) -> Result<Self> {
        let trainable: Vec<_> = leaves.iter().filter(|leaf| leaf.is_trainable()).cloned().collect();
        let param = |leaf| {
            let param = Param::like(leaf)?;
            Ok(if param.access == Access::Free {
                Param { access: Access::Leaf, ..param }
            } else {
                param
            })
        };
        let params = trainable.iter().map(param).collect::<Result<Vec<_>>>()?;

        let body = |params: Vec<Tensor>| {
            let mut params = params.into_iter();
            let stand_in = |leaf: &Tensor| {
                leaf.is_trainable().then(|| params.next()).flatten().unwrap_or_else(|| leaf.clone())
            };
            let output = function(leaves.iter().map(stand_in).collect())?;
            let outputs = Outputs::new(&output, trainable.len())?;
            let primary = tree::flatten(&output.0)?;
            let types = primary
                .leaves
                .iter()
                .map(|leaf| leaf.is_trainable().then(|| leaf.ty().clone()))
                .collect();
            let seeded = primary.leaves.into_iter().filter(Tensor::is_trainable);
            let results = outputs.results.iter().cloned().chain(seeded).collect();
            Ok((results, (output, outputs, (primary.structure, primary.sizes, types))))
        };
        let mode = Mode { records_grad: true, in_backward: false, ..Mode::current() };
        let recording =
            mode.run(|| trace::record(trace::current_symbols().unwrap_or_default(), params, body));
        let Recording { graph, captures, output: (output, outputs, form) } = recording?;

        let seeded = outputs.results.len()..graph.results().len();
        let wrt: Vec<_> = (0..graph.params().len()).map(|param| param < trainable.len()).collect();
        let inputs = [trainable, captures].concat();
        let Functional { graph, written, .. } = trace::functionalise(&graph, &inputs)?;
        let graph = Arc::new(graph);
        let reach = Arc::new(Reach::new(graph.clone(), seeded.clone()));
        let (structure, sizes, types) = form;
        let cotangents = Cotangents { structure, sizes, types, reach };
        Ok(Function { graph, wrt, seeded, inputs, written, output, outputs, cotangents })
    }
}

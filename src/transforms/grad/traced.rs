//! A function that has been traced to be differentiated, but not yet applied.
//!
//! What is large is boxed, or made after the function has returned, so that nested transforms take little stack.

use std::ops::Range;
use std::sync::Arc;

use cranegrad_ir::autodiff::{self, Vjp};
use cranegrad_ir::passes::Functional;
use cranegrad_ir::{Graph, Type};

use super::reach::Reach;
use crate::error::{IrResult, Result};
use crate::tensor::trace::{self, Mode, Outputs, Param, Recording, Size};
use crate::tensor::tree::{self, Structure, Tree, Visitor};
use crate::tensor::{Access, Tensor};

pub(crate) struct TracedFunction<R> {
    /// Gives the outputs' results, then the outputs that are differentiated, then the values to write.
    pub graph: Arc<Graph>,
    /// For each parameter and each result, whether it is differentiated.
    wrt: Vec<bool>,
    of: Vec<bool>,
    /// The positions of the results that are differentiated.
    pub seeded: Range<usize>,
    /// What the graph takes: the trainable leaves, and then the roots that the function captured.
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

/// How a function's output is made of its graph's results, and what its [`Cotangents`] must be like.
struct Form {
    outputs: Outputs,
    structure: Structure,
    sizes: Vec<Size>,
    types: Vec<Option<Type>>,
}

impl Form {
    /// The results for the graph of a function of so many `params`, and the form of its `output`.
    fn of(output: &(impl Tree, impl Tree), params: usize) -> Result<(Vec<Tensor>, Box<Form>)> {
        let outputs = Outputs::new(output, params)?;
        let Visitor { leaves, structure, sizes, .. } = tree::flatten(&output.0)?;
        let seed_type = |leaf: &Tensor| leaf.is_trainable().then(|| leaf.ty().clone());
        let types = leaves.iter().map(seed_type).collect();
        let seeded = leaves.into_iter().filter(Tensor::is_trainable);
        let results = outputs.results.iter().cloned().chain(seeded).collect();
        Ok((results, Box::new(Form { outputs, structure, sizes, types })))
    }
}

impl<R: Tree, Aux: Tree> TracedFunction<(R, Aux)> {
    /// Traces `function`, which gets a tensor for each of `leaves`.
    pub fn new(
        leaves: &[Tensor],
        function: impl FnOnce(Vec<Tensor>) -> Result<(R, Aux)>,
    ) -> Result<Box<Self>> {
        let trainable: Vec<_> = leaves.iter().filter(|leaf| leaf.is_trainable()).cloned().collect();
        let param = |leaf| {
            let param = Param::like(leaf);
            let access = if param.access == Access::Free { Access::Leaf } else { param.access };
            Param { access, ..param }
        };

        let body = |params: Vec<Tensor>| {
            let output = function(replacing_trainable(leaves, params))?;
            let (results, form) = Form::of(&output, trainable.len())?;
            Ok((results, (output, form)))
        };
        let mode = Mode { records_grad: true, in_backward: false, ..Mode::current() };
        let recording = mode.run(|| trace::record_nested(trainable.iter().map(param), body))?;
        Self::of(recording, trainable)
    }

    fn of(
        recording: Recording<((R, Aux), Box<Form>)>,
        trainable: Vec<Tensor>,
    ) -> Result<Box<Self>> {
        let Recording { graph, captures, output: (output, form) } = recording;
        let Form { outputs, structure, sizes, types } = *form;
        let seeded = outputs.results.len()..graph.results().len();
        let wrt: Vec<_> = (0..graph.params().len()).map(|param| param < trainable.len()).collect();
        let inputs = [trainable, captures].concat();
        let Functional { graph, written, .. } = trace::functionalise(&graph, &inputs)?;
        let graph = Arc::new(graph);
        let of: Vec<_> = (0..graph.results().len()).map(|at| seeded.contains(&at)).collect();
        let by_any = autodiff::reached(&graph, &of);
        let reach = Arc::new(Reach { graph: graph.clone(), seeded: seeded.clone(), by_any });
        let cotangents = Cotangents { structure, sizes, types, reach };
        Ok(Box::new(TracedFunction {
            graph,
            wrt,
            of,
            seeded,
            inputs,
            written,
            output,
            outputs,
            cotangents,
        }))
    }

    /// Reverse mode. Forward gives the outputs' results, the values to write, and the residuals.
    /// Backward gives a gradient for each trainable leaf.
    pub fn vjp(&self) -> Result<Vjp> {
        let Vjp { forward, backward, residuals, .. } =
            autodiff::vjp(&self.graph, &self.wrt, &self.of).lift()?;
        let mut results = forward.results().to_vec();
        results.drain(self.seeded.clone());
        Vjp::new(forward.with_results(results), backward, residuals).lift()
    }

    /// Forward mode: the graph's results, and then a tangent for each that is differentiated.
    pub fn jvp(&self) -> Result<Graph> {
        autodiff::jvp(&self.graph, &self.wrt, &self.of).lift()
    }
}

/// `leaves`, with the next of `others` in the place of each that is trainable.
pub(crate) fn replacing_trainable(leaves: &[Tensor], others: Vec<Tensor>) -> Vec<Tensor> {
    let mut others = others.into_iter();
    let replaced = |leaf: &Tensor| {
        if leaf.is_trainable() { others.next().expect("one for each") } else { leaf.clone() }
    };
    leaves.iter().map(replaced).collect()
}

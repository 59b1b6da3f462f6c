//! A function of the host's memory.

use std::fmt;
use std::sync::Arc;

use cranegrad_ir::{DType, Graph};

use super::programs::{Definition, Shared};
use super::{Saved, View, ViewMut};
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::{self, Mode};

/// A function, and the programs compiled from it for the CPU. A clone shares those, and so can threads.
///
/// As a [`jit`](crate::jit) function is, it is traced at its first call, and again when the inputs' dtypes,
/// sizes or strides call for that. A size that is seen to change becomes dynamic. It cannot write to its inputs.
#[derive(Clone)]
pub struct Function(Arc<Shared>);

/// What one result of a call is like.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each dim.
    pub shape: Vec<usize>,
}

impl Output {
    /// The number of elements, which its buffer must have.
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }
}

impl Function {
    /// The function that `body` computes with the operations of [`Tensor`].
    pub fn new(
        body: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Function {
        Function(Arc::new(Shared::new(Definition::Traced(Box::new(body)))))
    }

    /// The function that `graph` is, for a host that [builds the IR](crate::ir::Builder) from its own graph
    /// or tape. Each symbol must be the size of a dim of a parameter.
    pub fn from_graph(graph: Graph) -> Result<Function> {
        trace::named("Function::from_graph", [], || {
            graph.verify().map_err(|cause| error!(Argument, "{cause}"))?;
            graph.check_symbols_are_dims().map_err(|cause| error!(Argument, "{cause}"))?;
            Ok(Function(Arc::new(Shared::new(Definition::Graph(graph)))))
        })
    }

    /// What [`Function::forward`] gives for `inputs`, so that the host can make the buffers.
    pub fn outputs(&self, inputs: &[View]) -> Result<Vec<Output>> {
        enter(inputs, |leaves| {
            let (compiled, sizes) = self.0.find(inputs, leaves)?;
            compiled.outputs(&sizes)
        })
    }

    /// Fills `outputs` with the results. No gradient is prepared, whichever inputs are tracked.
    ///
    /// If the buffers do not fit, or the data is bad, nothing is written.
    pub fn call(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let untracked: Vec<_> = inputs.iter().map(|input| input.clone().tracked(false)).collect();
        self.forward(&untracked, outputs).map(drop)
    }

    /// Fills `outputs` as [`Function::call`] does, and gives what backward needs to find the gradients of
    /// the [tracked](View::tracked) inputs, which must be floats. If there is none, nothing is saved.
    pub fn forward(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<Saved> {
        enter(inputs, |leaves| {
            let (compiled, sizes) = self.0.find(inputs, leaves)?;
            let destinations = ViewMut::lend_all(outputs, &compiled.outputs(&sizes)?, "output")?;
            let values = compiled.forward(leaves, &sizes, &destinations)?;
            Saved::new(compiled, sizes, inputs, leaves, values)
        })
    }

    /// How many programs calls have compiled so far.
    pub fn compiles(&self) -> usize {
        self.0.compiles()
    }
}

/// Runs `body` on a tensor for each of `inputs`, with none of the thread's settings.
pub(super) fn enter<R>(inputs: &[View], body: impl FnOnce(&[Tensor]) -> Result<R>) -> Result<R> {
    ensure!(!trace::is_open(), TracedData, "a host's function cannot be called inside a trace");
    let leaves: Vec<_> = inputs.iter().map(View::leaf).collect();
    let described = || leaves.iter().map(Tensor::describe);
    Mode::INITIAL.run(|| body(&leaves)).map_err(|error| error.in_op("Function", described()))
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").field("compiles", &self.compiles()).finish_non_exhaustive()
    }
}

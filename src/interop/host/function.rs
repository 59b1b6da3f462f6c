//! A function of the host's memory.

use std::fmt;
use std::sync::Arc;

use cranegrad_ir::passes::Pass;
use cranegrad_ir::{DType, Graph};

use super::programs::{Configuration, Declared, Definition, Shared};
use super::{Saved, View, ViewMut};
use crate::error::{Error, Result, ensure, error};
use crate::program::Backend;
use crate::program::report::Report;
use crate::runtime::memory::Dims;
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
        Function::of(Configuration::new(Definition::Traced(Box::new(body))))
    }

    /// The function that `graph` is, for a host that [builds the IR](crate::ir::Builder) from its own graph
    /// or tape. Each symbol must be the size of a dim of a parameter.
    pub fn from_graph(graph: Graph) -> Result<Function> {
        trace::named("Function::from_graph", [], || {
            graph.verify().map_err(|cause| error!(Argument, "{cause}"))?;
            graph.check_symbols_are_dims().map_err(|cause| error!(Argument, "{cause}"))?;
            Ok(Function::of(Configuration::new(Definition::Graph(graph))))
        })
    }

    fn of(configuration: Configuration) -> Function {
        Function(Arc::new(Shared::new(configuration)))
    }

    fn changed(self, change: impl FnOnce(&mut Configuration)) -> Function {
        let mut configuration = self.0.configuration.clone();
        change(&mut configuration);
        Function::of(configuration)
    }

    /// This function, with no programs yet, run by `backend`: see [`Jit::backend`](crate::Jit::backend).
    #[must_use]
    pub fn backend(self, backend: Backend) -> Function {
        self.changed(|own| own.backend = backend)
    }

    /// This function, with no programs yet, whose graphs also go through `pass`: see
    /// [`Jit::with_pass`](crate::Jit::with_pass). Forward and backward are separate graphs.
    #[must_use]
    pub fn with_pass(self, pass: impl Pass + Send + Sync + 'static) -> Function {
        self.changed(|own| own.passes.push(Arc::new(pass)))
    }

    /// This function, with no programs yet, for which the size of `dim` of the input at this position is
    /// [dynamic](Tensor::dynamic) from the first call. A [graph's](Function::from_graph) symbols are already.
    #[must_use]
    pub fn dynamic(self, input: usize, dim: i64) -> Function {
        self.changed(|own| own.declared.push(Declared { input, dim, is_independent: false }))
    }

    /// [`Function::dynamic`], for a size that equals another only by chance: see [`Tensor::independent`].
    #[must_use]
    pub fn independent(self, input: usize, dim: i64) -> Function {
        self.changed(|own| own.declared.push(Declared { input, dim, is_independent: true }))
    }

    /// Compiles the program that [`Function::call`] would compile now, and describes it. Nothing is run,
    /// cached or counted.
    pub fn inspect(&self, inputs: &[View]) -> Result<Report> {
        let inputs = &untracked(inputs);
        enter(inputs, |leaves| Ok(self.0.inspect(inputs, leaves)?.0))
    }

    /// [Inspects](Function::inspect) the programs of [`Function::forward`] and of its backward. An input
    /// must be tracked.
    pub fn inspect_vjp(&self, inputs: &[View]) -> Result<(Report, Report)> {
        enter(inputs, |leaves| {
            let (forward, backward) = self.0.inspect(inputs, leaves)?;
            Ok((forward, backward.ok_or_else(|| error!(Gradient, "no input is tracked"))?))
        })
    }

    /// What [`Function::forward`] gives for `inputs`, so that the host can make the buffers.
    pub fn outputs(&self, inputs: &[View]) -> Result<Vec<Output>> {
        let warm = self.0.find_warm(inputs, View::is_tracked);
        let found = warm.map_or_else(|| enter(inputs, |leaves| self.0.find(inputs, leaves)), Ok);
        let types = found.and_then(|(compiled, sizes)| compiled.outputs(&sizes));
        let output = |(dtype, dims): (DType, Dims)| Output { dtype, shape: dims.to_vec() };
        Ok(types.map_err(|error| blamed(error, inputs))?.into_iter().map(output).collect())
    }

    /// Fills `outputs` with the results. No gradient is prepared, whichever inputs are tracked.
    ///
    /// If the buffers do not fit, or the data is bad, nothing is written.
    pub fn call(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        if let Some((compiled, sizes)) = self.0.find_warm(inputs, |_| false)
            && let Some(outcome) = compiled.run_on_views(inputs, &sizes, outputs)
        {
            return outcome.map_err(|error| blamed(error, inputs));
        }
        self.forward(&untracked(inputs), outputs).map(drop)
    }

    /// Fills `outputs` as [`Function::call`] does, and gives what backward needs to find the gradients of
    /// the [tracked](View::tracked) inputs, which must be floats. If there is none, nothing is saved.
    pub fn forward(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<Saved> {
        let warm = self.0.find_warm(inputs, View::is_tracked);
        enter(inputs, |leaves| {
            let (compiled, sizes) = warm.map_or_else(|| self.0.find(inputs, leaves), Ok)?;
            let destinations = ViewMut::lend_all(outputs, &compiled.outputs(&sizes)?, "output")?;
            let values = compiled.forward(leaves, &sizes, &destinations)?;
            Saved::new(compiled, sizes.to_vec(), inputs, leaves, values)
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
    Mode::INITIAL.run(|| body(&leaves)).map_err(|error| blamed(error, inputs))
}

fn blamed(error: Error, inputs: &[View]) -> Error {
    error.in_op("Function", inputs.iter().map(|input| input.array.ty()))
}

fn untracked<'a>(inputs: &[View<'a>]) -> Vec<View<'a>> {
    inputs.iter().map(|input| input.clone().tracked(false)).collect()
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").field("compiles", &self.compiles()).finish_non_exhaustive()
    }
}

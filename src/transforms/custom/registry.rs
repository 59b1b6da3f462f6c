//! Running a printed program again.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use cranegrad_ir::{Attribute, Attributes, Callee, Graph, Handler, HandlerError, Type};

use super::context::Outline;
use super::{CustomOp, opaque};
use crate::error::{Result, ensure, error};
use crate::program::Options;
use crate::tensor::runner::{GraphRunner, Settings};
use crate::tensor::trace;
use crate::{Backend, Tensor};

type Maker = dyn Fn(&Attributes) -> Result<Arc<dyn CustomOp>> + Send + Sync;

/// The opaque ops that a printed program may call, by name. A traceable op needs no entry: its body
/// is in the text.
#[derive(Default)]
pub struct Registry(HashMap<String, Box<Maker>>);

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// The attribute called `name`, as a `bool`, an `i64`, an `f64`, a `String` or a `Vec<i64>`.
pub fn attribute<T: for<'a> TryFrom<&'a Attribute>>(
    attributes: &Attributes,
    name: &str,
) -> Result<T> {
    let found =
        attributes.get(name).ok_or_else(|| error!(Argument, "there is no attribute {name}"))?;
    T::try_from(found).map_err(|_| error!(Argument, "the attribute {name} cannot be {found:?}"))
}

impl Registry {
    /// Adds the op called `name`, which `make` builds from its [attributes](CustomOp::attributes).
    pub fn with<Op: CustomOp>(
        mut self,
        name: &str,
        make: impl Fn(&Attributes) -> Result<Op> + Send + Sync + 'static,
    ) -> Registry {
        self.0.insert(name.into(), Box::new(move |attributes| Ok(Arc::new(make(attributes)?))));
        self
    }

    /// Runs the IR in `text`, such as a [`PassReport`](crate::PassReport) holds, on `inputs`. Each
    /// dynamic size must be a dim of an input. It writes to the inputs where the program does.
    pub fn run(&self, text: &str, inputs: &[Tensor], backend: Backend) -> Result<Vec<Tensor>> {
        trace::named("Registry::run", inputs, || {
            ensure!(!trace::is_open(), Argument, "a program cannot be run inside a trace");
            let graph =
                Graph::parse(text, &Lookup(self)).map_err(|error| error!(Argument, "{error}"))?;
            graph.check_symbols_are_dims().map_err(|cause| error!(Argument, "{cause}"))?;
            let types: Vec<_> = inputs.iter().map(|input| input.ty().clone()).collect();
            let sizes = bind_symbols(&graph, &types)?;
            let (options, compiles) = (Options::new(backend), Arc::default());
            let settings = Settings { options, gpu: None, passes: Vec::new(), compiles };
            let Some(results) = GraphRunner::new(graph, settings).run(inputs, &sizes)? else {
                let cause = "the inputs must be off the tape, and share nothing that is written";
                return Err(error!(Alias, "{cause}"));
            };
            Ok(results.into_iter().map(|lazy| Tensor::from_variable(lazy.into())).collect())
        })
    }
}

/// The values of the symbols, which must each be a dim of a parameter, if inputs of these static types fit.
pub(crate) fn bind_symbols(graph: &Graph, inputs: &[Type]) -> Result<Vec<i64>> {
    let types: Vec<_> = graph.params().iter().map(|&param| graph.ty(param)).collect();
    let mut sizes = vec![0; graph.symbol_count()];
    let dims = types.iter().zip(inputs).flat_map(|(ty, input)| ty.shape.iter().zip(&input.shape));
    for (size, actual) in dims {
        if let Some(symbol) = size.as_var() {
            sizes[symbol.0 as usize] = actual.constant();
        }
    }
    let fits = |(ty, input): (&&Type, &Type)| {
        ty.dtype == input.dtype && ty.dims_at(&sizes) == input.dims_at(&[])
    };
    let all_fit = types.len() == inputs.len() && types.iter().zip(inputs).all(fits);
    ensure!(all_fit, Shape, "the program takes {types:?}");
    Ok(sizes)
}

/// Keeps the IR's trait out of the public API.
struct Lookup<'a>(&'a Registry);

impl cranegrad_ir::Registry for Lookup<'_> {
    fn handler(&self, callee: &Callee) -> Result<Option<Arc<dyn Handler>>, HandlerError> {
        let forward_name = callee.name.strip_suffix(opaque::BACKWARD);
        let name = forward_name.unwrap_or(&callee.name);
        let make =
            self.0.0.get(name).ok_or_else(|| error!(Argument, "no op is registered as {name}"))?;
        let op = make(&callee.attributes)?;
        let outline = forward_name.map(|_| Outline::read(&callee.attributes)).transpose()?;
        Ok(Some(opaque::handler(op, &callee.attributes, false, outline)))
    }
}

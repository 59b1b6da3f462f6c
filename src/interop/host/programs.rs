//! The programs of a host's function.
//!
//! The user's code sees only traced tensors, and a run copies whatever would keep borrowed memory. So no
//! tensor on that memory outlives a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranegrad_ir::{Graph, Op, Type};

use super::view::Form;
use super::{Output, View};
use crate::error::{Result, ensure, error};
use crate::program::{Backend, Options};
use crate::runtime::cache::Cache;
use crate::runtime::memory::Array;
use crate::tensor::trace::{self, Param, Recording, Symbols};
use crate::tensor::{Access, Tensor};
use crate::transforms::custom::bind_symbols;
use crate::transforms::grad::Linearised;
use crate::transforms::jit::{Arguments, Halves, Programs, Settings, Stage, arguments};

type Body = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

pub(super) enum Source {
    Traced(Box<Body>),
    Graph(Graph),
}

pub(super) struct Shared {
    source: Source,
    traces: Programs<Arc<Compiled>>,
    of_graph: Cache<(GraphKey, Arc<Compiled>)>,
    compiles: Arc<AtomicUsize>,
}

/// A graph has symbols of its own, so only its inputs' forms and which are frozen tell calls apart.
type GraphKey = Vec<(Form, bool)>;

pub(super) struct Compiled {
    outputs: Vec<Type>,
    pub way: Way,
}

pub(super) enum Way {
    /// No input is tracked. The stage takes the inputs, and then these captures.
    Whole(Box<Stage>, Vec<Tensor>),
    Split(Box<Halves>),
}

impl Shared {
    pub fn new(source: Source) -> Shared {
        Shared {
            source,
            traces: Programs::new(),
            of_graph: Cache::new(64),
            compiles: Arc::default(),
        }
    }

    pub fn compiles(&self) -> usize {
        self.compiles.load(Ordering::Relaxed)
    }

    /// What serves `inputs`, whose tensors are `leaves`, and the values of its symbols.
    pub fn find(&self, inputs: &[View], leaves: &[Tensor]) -> Result<(Arc<Compiled>, Vec<i64>)> {
        let misfit = leaves.iter().position(|leaf| !leaf.is_frozen() && !leaf.is_trainable());
        ensure!(
            misfit.is_none(),
            DType,
            "input {} is tracked, but is no float",
            misfit.unwrap_or(0)
        );
        let forms: Vec<_> = inputs.iter().map(View::form).collect();
        let Source::Graph(graph) = &self.source else {
            let args = (leaves, &forms);
            let trace = || {
                let body = |params, _| self.compile(params, &forms).map(|own| (Vec::new(), own));
                self.traces.trace(&args, body).map(|(signature, own)| (signature, own.output))
            };
            let (entry, sizes) =
                self.traces.find_or_insert::<super::Function>(&arguments(&args)?, trace)?;
            return Ok((entry.1.clone(), sizes.to_vec()));
        };

        let types = leaves.iter().zip(&forms).map(|(leaf, form)| form.ty(leaf)).collect::<Vec<_>>();
        let sizes = bind_symbols(graph, &types)?;
        let key: Vec<_> = forms.iter().copied().zip(leaves.iter().map(Tensor::is_frozen)).collect();
        if let Some((entry, ())) = self.of_graph.find(|entry| (entry.0 == key).then_some(())) {
            return Ok((entry.1.clone(), sizes));
        }
        let params = graph.params().iter().zip(leaves).map(|(&param, leaf)| Param {
            access: Access::Fixed("it is the host's memory"),
            marks: leaf.marks(),
            ..Param::new(graph.ty(param).with_dtype(leaf.dtype()))
        });
        let body = |params| self.compile(params, &forms).map(|own| (Vec::new(), own));
        let compiled = trace::record(Arc::new(Symbols::new(sizes.clone())), params, body)?.output;
        Ok((self.of_graph.insert((key, compiled)).1.clone(), sizes))
    }

    /// Traces the function on `params`, which are those of the open trace.
    fn compile(&self, params: Vec<Tensor>, forms: &[Form]) -> Result<Arc<Compiled>> {
        let mut outputs = Vec::new();
        let mut body = |leaves: Vec<Tensor>| {
            let inputs =
                leaves.iter().zip(forms).map(|(leaf, form)| form.apply(&leaf.frozen(false)));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let results = match &self.source {
                Source::Traced(body) => body(&inputs)?,
                Source::Graph(graph) => trace::inline(graph, &inputs)?,
            };
            outputs = results.iter().map(|result| result.ty().clone()).collect();
            // Each is then a result of its own, whatever it shares with the others.
            results
                .iter()
                .map(|result| trace::apply(Op::Copy, &[result]))
                .collect::<Result<Vec<_>>>()
        };
        let settings = || {
            let (options, compiles) = (Options::new(Backend::Compiled), self.compiles.clone());
            ensure!(trace::device().is_none(), Device, "it captures a tensor that is on a GPU");
            Ok(Settings { options, gpu: None, passes: Vec::new(), compiles })
        };
        let way = if params.iter().any(Tensor::is_trainable) {
            let linearised = Linearised::new(&params, |leaves| Ok((body(leaves)?, ())))?;
            Way::Split(Halves::borrowing(linearised, settings()?)?.into())
        } else {
            let like = params.iter().map(Param::like).collect::<Result<Vec<_>>>()?;
            let symbols = trace::current_symbols().unwrap_or_default();
            let Recording { graph, captures, .. } =
                trace::record(symbols, like, |own| Ok((body(own)?, ())))?;
            let captures = captures.iter().map(Tensor::unclaimed).collect();
            Way::Whole(Stage::new(graph, settings()?).into(), captures)
        };
        Ok(Arc::new(Compiled { outputs, way }))
    }
}

impl Compiled {
    pub fn outputs(&self, sizes: &[i64]) -> Result<Vec<Output>> {
        self.outputs.iter().map(|ty| Output::of(ty, sizes)).collect()
    }

    /// Fills `destinations`, and gives what is saved.
    pub fn forward(
        &self,
        leaves: &[Tensor],
        sizes: &[i64],
        destinations: &[Array],
    ) -> Result<Vec<Tensor>> {
        let saved = match &self.way {
            Way::Whole(stage, captures) => stage
                .run_into(&[leaves, captures].concat(), sizes, destinations)?
                .map(|_| Vec::new()),
            Way::Split(halves) => halves.forward_into(
                &Arguments { leaves: leaves.into(), sizes: sizes.into() },
                destinations,
            )?,
        };
        saved.ok_or_else(declined)
    }
}

pub(super) fn declined() -> crate::Error {
    error!(
        Alias,
        "it may write to no input, and what it captures must be off the tape and share nothing that it writes"
    )
}

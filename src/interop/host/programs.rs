//! The programs of a host's function.
//!
//! The user's code sees only traced tensors, and a run copies whatever would keep borrowed memory. So no
//! tensor on that memory outlives a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranegrad_ir::{DType, Graph, Op, Type};
use smallvec::SmallVec;

use super::view::{BORROWED, Decoding};
use super::{View, ViewMut};
use crate::error::{Result, ensure, error};
use crate::program::report::{self, Report};
use crate::program::{AddedPass, Backend, Options};
use crate::runtime::cache::Cache;
use crate::runtime::memory::{Array, Dims};
use crate::tensor::Tensor;
use crate::tensor::pattern::SymbolValues;
use crate::tensor::runner::{GraphRunner, Settings};
use crate::tensor::trace::{self, Mode, Param, Recording, Symbols};
use crate::transforms::custom::bind_symbols;
use crate::transforms::grad::TracedFunction;
use crate::transforms::jit::{
    Signature, SplitCall, SplitPrograms, TraceCache, arguments, check_same,
};

type Closure = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

pub(super) enum Definition {
    Traced(Box<Closure>),
    Graph(Graph),
}

/// A function, and how it is to be compiled.
#[derive(Clone)]
pub(super) struct Configuration {
    definition: Arc<Definition>,
    pub backend: Backend,
    pub passes: Vec<AddedPass>,
    pub declared: Vec<Declared>,
}

/// A dim whose size is declared dynamic.
#[derive(Clone, Copy)]
pub(super) struct Declared {
    pub input: usize,
    pub dim: i64,
    pub is_independent: bool,
}

pub(super) struct Shared {
    pub configuration: Configuration,
    traces: TraceCache<Arc<Compiled>>,
    /// A graph has symbols of its own, so its programs differ only in their [`Compiled::inputs`].
    of_graph: Cache<Arc<Compiled>>,
    compiles: Arc<AtomicUsize>,
}

pub(super) struct Compiled {
    /// The decoding of each input, and whether it is tracked.
    inputs: Vec<(Decoding, bool)>,
    outputs: Vec<Type>,
    pub program: HostProgram,
}

pub(super) enum HostProgram {
    /// No input is tracked. The program takes the inputs, and then these captures.
    Whole(Box<GraphRunner>, Vec<Tensor>),
    Split(Box<SplitPrograms>),
}

/// A program, and the values of its symbols in one call.
type Found = (Arc<Compiled>, SymbolValues);

impl Configuration {
    pub fn new(definition: Definition) -> Configuration {
        let (passes, declared) = Default::default();
        Configuration {
            definition: Arc::new(definition),
            backend: Backend::Compiled,
            passes,
            declared,
        }
    }

    /// `leaves`, with their dynamic sizes marked.
    fn marked(&self, leaves: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut marked = leaves.to_vec();
        for &Declared { input, dim, is_independent } in &self.declared {
            let lacks = || {
                error!(Index, "dim {dim} of input {input} is declared dynamic, but no input has it")
            };
            let leaf = marked.get_mut(input).ok_or_else(lacks)?;
            *leaf = if is_independent { leaf.independent(dim) } else { leaf.dynamic(dim) }
                .map_err(|_| lacks())?;
        }
        Ok(marked)
    }
}

impl Shared {
    pub fn new(configuration: Configuration) -> Shared {
        let of_graph = Cache::new(64);
        Shared { configuration, traces: TraceCache::new(), of_graph, compiles: Arc::default() }
    }

    pub fn compiles(&self) -> usize {
        self.compiles.load(Ordering::Relaxed)
    }

    /// The program for `inputs`, if it is sure to need no new trace. Unlike [`Shared::find`], this makes
    /// no tensors, which would take longer than a small program does.
    pub fn find_warm<'a>(
        &self,
        inputs: &[View<'a>],
        is_tracked: fn(&View<'a>) -> bool,
    ) -> Option<Found> {
        if trace::is_open() || self.configuration.backend == Backend::Checked {
            return None;
        }
        let suits = |compiled: &Compiled| {
            compiled.inputs.iter().copied().eq(inputs.iter().map(|x| (x.decoding, is_tracked(x))))
        };
        let Definition::Graph(graph) = &*self.configuration.definition else {
            let bind = |(signature, compiled): &(Signature, Arc<Compiled>)| {
                signature.bind_arrays(inputs.iter().map(|x| &x.array)).filter(|_| suits(compiled))
            };
            return self.traces.find(bind).map(|(entry, sizes)| (entry.1.clone(), sizes));
        };
        let (compiled, ()) = self.of_graph.find(|compiled| suits(compiled).then_some(()))?;
        Some(((*compiled).clone(), graph_sizes(graph, inputs).ok()?))
    }

    /// The program for `inputs`, whose tensors are `leaves`.
    pub fn find(&self, inputs: &[View], leaves: &[Tensor]) -> Result<Found> {
        let decodings: Vec<_> = inputs.iter().map(|input| input.decoding).collect();
        let Definition::Graph(graph) = &*self.configuration.definition else {
            let (args, mut is_new) = ((&self.configuration.marked(leaves)?[..], &decodings), false);
            let (entry, sizes) =
                self.traces.find_or_insert::<super::Function>(&arguments(&args)?, || {
                    is_new = true;
                    self.trace(leaves, &decodings)
                })?;
            if self.configuration.backend == Backend::Checked && !is_new {
                let (again, now) = self.trace(leaves, &decodings)?;
                if entry.0.pattern == again.pattern {
                    entry.1.check_same(&now)?;
                }
            }
            return Ok((entry.1.clone(), sizes));
        };
        let sizes = graph_sizes(graph, inputs)?;
        let key = Vec::from_iter(inputs.iter().map(|input| (input.decoding, input.is_tracked())));
        let make = || self.trace_graph(graph, leaves, &decodings, &sizes);
        Ok((
            (*self.of_graph.find_or_insert(|compiled| compiled.inputs == key, make)?).clone(),
            sizes,
        ))
    }

    /// The reports on the forward program for `inputs`, and on the backward one if there is one.
    pub fn inspect(&self, inputs: &[View], leaves: &[Tensor]) -> Result<(Report, Option<Report>)> {
        let decodings: Vec<_> = inputs.iter().map(|input| input.decoding).collect();
        let (traced, mut forward) = report::watch(|| match &*self.configuration.definition {
            Definition::Traced(_) => {
                self.trace(leaves, &decodings).map(|(own, compiled)| (compiled, own.examples))
            }
            Definition::Graph(graph) => {
                let sizes = graph_sizes(graph, inputs)?;
                Ok((self.trace_graph(graph, leaves, &decodings, &sizes)?, sizes))
            }
        });
        let (compiled, sizes) = traced?;
        let backward = match &compiled.program {
            HostProgram::Whole(runner, captures) => runner
                .inspect(&[leaves, captures].concat(), &sizes, None, &mut forward)
                .map(|()| None),
            HostProgram::Split(halves) => halves
                .inspect(&SplitCall { leaves: leaves.into(), sizes: sizes.to_vec() }, &mut forward)
                .map(Some),
        }?;
        Ok((forward, backward))
    }

    fn trace(
        &self,
        leaves: &[Tensor],
        decodings: &Vec<Decoding>,
    ) -> Result<(Signature, Arc<Compiled>)> {
        let args = (&self.configuration.marked(leaves)?[..], decodings);
        let body = |params, _| self.compile(params, decodings).map(|own| (Vec::new(), own));
        self.traces.trace(&args, body).map(|(signature, own)| (signature, own.output))
    }

    fn trace_graph(
        &self,
        graph: &Graph,
        leaves: &[Tensor],
        decodings: &[Decoding],
        sizes: &[i64],
    ) -> Result<Arc<Compiled>> {
        let params = graph.params().iter().zip(leaves).map(|(&param, leaf)| Param {
            access: BORROWED,
            marks: leaf.marks(),
            ..Param::new(graph.ty(param).with_dtype(leaf.dtype()))
        });
        let body = |params| self.compile(params, decodings).map(|own| (Vec::new(), own));
        Ok(trace::record(Arc::new(Symbols::new(sizes.to_vec())), params, body)?.output)
    }

    /// Traces the function on `params`, which are those of the open trace.
    fn compile(&self, params: Vec<Tensor>, decodings: &[Decoding]) -> Result<Arc<Compiled>> {
        if let Some(number) = params.iter().position(|x| !x.is_frozen() && !x.is_trainable()) {
            return Err(error!(DType, "input {number} is tracked, but is no float"));
        }
        let Configuration { definition, backend, passes, .. } = &self.configuration;
        let mut outputs = Vec::new();
        let mut body = |leaves: Vec<Tensor>| {
            let decode = |(at, leaf): (usize, &Tensor)| decodings[at].apply(&leaf.frozen(false));
            let inputs = leaves.iter().enumerate().map(decode).collect::<Result<Vec<_>>>()?;
            let results = match &**definition {
                Definition::Traced(body) => body(&inputs)?,
                Definition::Graph(graph) => trace::inline(graph, &inputs)?,
            };
            outputs = results.iter().map(|result| result.ty().clone()).collect();
            // A copy makes each a result of its own, whatever it shares with the others.
            let copies = results.iter().map(|result| trace::apply(Op::Copy, &[result]));
            copies.collect::<Result<Vec<_>>>()
        };
        let settings = || {
            ensure!(trace::device().is_none(), Device, "it captures a tensor that is on a GPU");
            let (options, compiles) = (Options::new(*backend), self.compiles.clone());
            Ok(Settings { options, gpu: None, passes: passes.clone(), compiles })
        };
        let mode = Mode { is_interpreted: *backend == Backend::Interpreter, ..Mode::current() };
        let program = mode.run(|| {
            if params.iter().any(Tensor::is_trainable) {
                let function = TracedFunction::new(&params, |leaves| Ok((body(leaves)?, ())))?;
                return Ok(HostProgram::Split(
                    SplitPrograms::new(*function, settings()?, true)?.into(),
                ));
            }
            let like = params.iter().map(Param::like);
            let Recording { graph, captures, .. } =
                trace::record_nested(like, |own| Ok((body(own)?, ())))?;
            let captures = captures.iter().map(Tensor::unclaimed).collect();
            Ok(HostProgram::Whole(GraphRunner::new(graph, settings()?).into(), captures))
        })?;
        let inputs =
            decodings.iter().copied().zip(params.iter().map(Tensor::is_trainable)).collect();
        Ok(Arc::new(Compiled { inputs, outputs, program }))
    }
}

/// The values that `inputs` give the symbols of `graph`.
fn graph_sizes(graph: &Graph, inputs: &[View]) -> Result<SymbolValues> {
    let types: SmallVec<[_; 4]> = inputs.iter().map(|x| x.decoding.ty(&x.array)).collect();
    bind_symbols(graph, &types).map(SymbolValues::from_vec)
}

impl Compiled {
    /// The dtype and the dims of each output, with symbol `n` at `sizes[n]`.
    pub fn outputs(&self, sizes: &[i64]) -> Result<SmallVec<[(DType, Dims); 2]>> {
        let output = |ty: &Type| {
            let illegal = || error!(Shape, "with the sizes {sizes:?}, {ty} is no legal type");
            Ok((ty.dtype, ty.dims_at(sizes).ok_or_else(illegal)?))
        };
        self.outputs.iter().map(output).collect()
    }

    /// Fails unless the function did the same in `other`, a later trace for the same types.
    fn check_same(&self, other: &Compiled) -> Result<()> {
        check_same([self, other].map(|own| match &own.program {
            HostProgram::Whole(runner, captures) => (&runner.graph, &captures[..]),
            HostProgram::Split(halves) => halves.forward_trace(),
        }))
    }

    /// Fills `outputs`, unless the program needs tensors: it saves, captures or writes some.
    pub fn run_on_views(
        &self,
        inputs: &[View],
        sizes: &[i64],
        outputs: &mut [ViewMut],
    ) -> Option<Result<()>> {
        let HostProgram::Whole(runner, captures) = &self.program else { return None };
        (captures.is_empty() && !runner.writes_inputs()).then(|| {
            let destinations = ViewMut::lend_all(outputs, &self.outputs(sizes)?, "output")?;
            let mut arrays: SmallVec<[_; 4]> =
                inputs.iter().map(|input| input.array.clone()).collect();
            runner.run_on_arrays(&mut arrays, sizes, &destinations)
        })
    }

    /// Fills `destinations`, and gives what is saved.
    pub fn forward(
        &self,
        leaves: &[Tensor],
        sizes: &[i64],
        destinations: &[Array],
    ) -> Result<Vec<Tensor>> {
        let saved = match &self.program {
            HostProgram::Whole(runner, captures) => {
                let inputs = [leaves, captures].concat();
                runner.run_into(&inputs, &mut sizes[..].into(), destinations)?.map(|_| Vec::new())
            }
            HostProgram::Split(halves) => {
                let args = SplitCall { leaves: leaves.into(), sizes: sizes.into() };
                halves.forward_into(&args, destinations)?
            }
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

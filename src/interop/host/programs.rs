//! The programs of a host's function.
//!
//! The user's code sees only traced tensors, and a run copies whatever would keep borrowed memory. So no
//! tensor on that memory outlives a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranegrad_ir::{Graph, Op, Type};

use super::view::{BORROWED, Decoding};
use super::{Output, View};
use crate::error::{Result, ensure, error};
use crate::program::{Backend, Options};
use crate::runtime::cache::Cache;
use crate::runtime::memory::Array;
use crate::tensor::Tensor;
use crate::tensor::runner::{GraphRunner, Settings};
use crate::tensor::trace::{self, Param, Recording, Symbols};
use crate::transforms::custom::bind_symbols;
use crate::transforms::grad::TracedFunction;
use crate::transforms::jit::{SplitCall, SplitPrograms, TraceCache, arguments};

type Closure = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

pub(super) enum Definition {
    Traced(Box<Closure>),
    Graph(Graph),
}

pub(super) struct Shared {
    definition: Definition,
    traces: TraceCache<Arc<Compiled>>,
    of_graph: Cache<(InputsKey, Arc<Compiled>)>,
    compiles: Arc<AtomicUsize>,
}

/// A graph has symbols of its own, so calls differ only in each input's decoding and whether it is frozen.
type InputsKey = Vec<(Decoding, bool)>;

pub(super) struct Compiled {
    outputs: Vec<Type>,
    pub program: HostProgram,
}

pub(super) enum HostProgram {
    /// No input is tracked. The program takes the inputs, and then these captures.
    Whole(Box<GraphRunner>, Vec<Tensor>),
    Split(Box<SplitPrograms>),
}

impl Shared {
    pub fn new(definition: Definition) -> Shared {
        let of_graph = Cache::new(64);
        Shared { definition, traces: TraceCache::new(), of_graph, compiles: Arc::default() }
    }

    pub fn compiles(&self) -> usize {
        self.compiles.load(Ordering::Relaxed)
    }

    /// The program for `inputs`, whose tensors are `leaves`, and the values of its symbols.
    pub fn find(&self, inputs: &[View], leaves: &[Tensor]) -> Result<(Arc<Compiled>, Vec<i64>)> {
        if let Some(number) = leaves.iter().position(|x| !x.is_frozen() && !x.is_trainable()) {
            return Err(error!(DType, "input {number} is tracked, but is no float"));
        }
        let decodings: Vec<_> = inputs.iter().map(|input| input.decoding).collect();
        let Definition::Graph(graph) = &self.definition else {
            let args = (leaves, &decodings);
            let trace = || {
                let body =
                    |params, _| self.compile(params, &decodings).map(|own| (Vec::new(), own));
                self.traces.trace(&args, body).map(|(signature, own)| (signature, own.output))
            };
            let (entry, sizes) =
                self.traces.find_or_insert::<super::Function>(&arguments(&args)?, trace)?;
            return Ok((entry.1.clone(), sizes.to_vec()));
        };

        let types: Vec<_> =
            inputs.iter().zip(leaves).map(|(x, leaf)| x.decoding.ty(leaf)).collect();
        let sizes = bind_symbols(graph, &types)?;
        let key: Vec<_> =
            decodings.iter().copied().zip(leaves.iter().map(Tensor::is_frozen)).collect();
        if let Some((entry, ())) = self.of_graph.find(|entry| (entry.0 == key).then_some(())) {
            return Ok((entry.1.clone(), sizes));
        }
        let params = graph.params().iter().zip(leaves).map(|(&param, leaf)| Param {
            access: BORROWED,
            marks: leaf.marks(),
            ..Param::new(graph.ty(param).with_dtype(leaf.dtype()))
        });
        let body = |params| self.compile(params, &decodings).map(|own| (Vec::new(), own));
        let compiled = trace::record(Arc::new(Symbols::new(sizes.clone())), params, body)?.output;
        Ok((self.of_graph.insert((key, compiled)).1.clone(), sizes))
    }

    /// Traces the function on `params`, which are those of the open trace.
    fn compile(&self, params: Vec<Tensor>, decodings: &[Decoding]) -> Result<Arc<Compiled>> {
        let mut outputs = Vec::new();
        let mut body = |leaves: Vec<Tensor>| {
            let decode = |(at, leaf): (usize, &Tensor)| decodings[at].apply(&leaf.frozen(false));
            let inputs = leaves.iter().enumerate().map(decode).collect::<Result<Vec<_>>>()?;
            let results = match &self.definition {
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
            let options = Options::new(Backend::Compiled);
            Ok(Settings { options, gpu: None, passes: Vec::new(), compiles: self.compiles.clone() })
        };
        let program = if params.iter().any(Tensor::is_trainable) {
            let function = TracedFunction::new(&params, |leaves| Ok((body(leaves)?, ())))?;
            HostProgram::Split(SplitPrograms::new(function, settings()?, true)?.into())
        } else {
            let like = params.iter().map(Param::like);
            let Recording { graph, captures, .. } =
                trace::record_nested(like, |own| Ok((body(own)?, ())))?;
            let captures = captures.iter().map(Tensor::unclaimed).collect();
            HostProgram::Whole(GraphRunner::new(graph, settings()?).into(), captures)
        };
        Ok(Arc::new(Compiled { outputs, program }))
    }
}

impl Compiled {
    /// What the outputs are like, with symbol `n` at `sizes[n]`.
    pub fn outputs(&self, sizes: &[i64]) -> Result<Vec<Output>> {
        let output = |ty: &Type| {
            let illegal = || error!(Shape, "with the sizes {sizes:?}, {ty} is no legal type");
            Ok(Output { dtype: ty.dtype, shape: ty.dims_at(sizes).ok_or_else(illegal)?.to_vec() })
        };
        self.outputs.iter().map(output).collect()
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
                runner.run_into(&inputs, sizes, destinations)?.map(|_| Vec::new())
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

//! Compiled functions: trace once, then check guards and run.
//!
//! A warm call finds the trace whose `Signature` it fits, and runs that trace's program. It never runs
//! the user's function, and if it fails, it has written nothing.

mod aliased;
mod args;
mod cache;
mod explain;
mod signature;
mod split;
mod traced;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cranegrad_ir::passes::Pass;
use cranegrad_ir::strides::Strides;
use cranegrad_ir::{DType, Graph, MAX_ELEMENTS, Size};

use aliased::Aliased;
pub use args::Args;
use cache::Found;
pub(crate) use cache::TraceCache;
pub(crate) use signature::Signature;
pub(crate) use split::{SplitCall, SplitPrograms};
use traced::Trace;
pub(crate) use traced::check_same;

use crate::error::{Error, ErrorKind, Result, ensure};
use crate::program::report::{self, Report};
use crate::program::{AddedPass, Backend, Options};
use crate::runtime::device::Architecture;
use crate::tensor::deferred::LazyValue;
use crate::tensor::runner::Settings;
use crate::tensor::trace::{self, Mode, Outputs};
use crate::tensor::tree::{self, Static, Tree, Visitor};
use crate::tensor::{Tensor, TensorNode, transaction};

/// Wraps `function` so that calls run a fused, compiled program.
///
/// The function runs only to be traced: at the first call, and again when a call fits no program
/// compiled so far. It takes one parameter, whose type must be written out: see [`Args`]. Tensors
/// that it captures become inputs of the program, and it is traced again once one of them has been
/// replaced and dropped. Whatever else it captures is read only while tracing, so a number that changes
/// must be an argument: [`Backend::Checked`] finds one that is not.
///
/// ```
/// use cranegrad::{Tensor, grad, jit};
///
/// let step = jit(|(w, x, rate): (&Tensor, &Tensor, &Tensor)| {
///     let gradient = grad(w, |w| w.mul(x)?.square()?.sum_all())?;
///     w.sub(gradient.mul(rate)?)
/// });
/// let x = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
/// let mut w = Tensor::from_slice(&[1.0_f32, 1.0], [2])?;
/// for rate in [0.25, 0.125] {
///     w = step.call((&w, &x, rate))?;
/// }
/// assert_eq!(w.to_vec::<f32>()?, [0.375, 0.0]);
/// assert_eq!(step.compiles(), 1);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn jit<F>(function: F) -> Jit<F> {
    Jit {
        function,
        backend: Backend::Compiled,
        is_strict: false,
        passes: Vec::new(),
        traces: TraceCache::new(),
        aliased: TraceCache::new(),
        writes_expanded: false.into(),
        splits: TraceCache::new(),
        compiles: Arc::default(),
    }
}

/// A function and the programs compiled from it. Threads can share one. Made by [`jit`].
pub struct Jit<F> {
    function: F,
    backend: Backend,
    is_strict: bool,
    passes: Vec<AddedPass>,
    traces: TraceCache<Trace>,
    aliased: TraceCache<Trace>,
    /// Whether a trace has failed on an expanded argument. Each call with one is then aliased.
    writes_expanded: AtomicBool,
    splits: TraceCache<SplitPrograms>,
    compiles: Arc<AtomicUsize>,
}

impl<F> fmt::Debug for Jit<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Jit")
            .field("backend", &self.backend)
            .field("compiles", &self.compiles)
            .finish_non_exhaustive()
    }
}

impl<F> Jit<F> {
    /// This function, with no programs yet, run by `backend`.
    pub fn backend(self, backend: Backend) -> Jit<F> {
        Jit { backend, ..self.emptied() }
    }

    /// This function, with no programs yet, for which an opaque op is an error that names it.
    pub fn strict(self) -> Jit<F> {
        Jit { is_strict: true, ..self.emptied() }
    }

    /// This function, with no programs yet, whose graphs also go through `pass`.
    ///
    /// The pass gets forward and backward as one optimised, functional graph, and what it gives is verified
    /// and optimised again. It does not run for the interpreter, within a scan's body, or where the
    /// function is [called](Jit::call) as part of other code.
    pub fn with_pass(mut self, pass: impl Pass + Send + Sync + 'static) -> Jit<F> {
        self.passes.push(Arc::new(pass));
        self.emptied()
    }

    fn emptied(self) -> Jit<F> {
        let Jit { function, backend, is_strict, passes, .. } = self;
        Jit { backend, is_strict, passes, ..jit(function) }
    }

    /// How many programs calls have compiled so far. [`take_recompiles`](crate::take_recompiles)
    /// says why.
    pub fn compiles(&self) -> usize {
        self.compiles.load(Ordering::Relaxed)
    }

    /// Calls the function. Its writes to arguments and captures all happen, or after an error, none.
    ///
    /// Inside another trace, the function becomes part of that one. If an input is on the tape, the
    /// function runs as define-by-run code does.
    pub fn call<A: Args, R: Tree>(&self, args: A) -> Result<R>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        let call = arguments(&args)?;
        if trace::is_open() {
            return self.apply(&args, call.leaves, None);
        }
        let is_on_tape =
            Mode::current().records_grad && call.leaves.iter().any(Tensor::requires_grad);
        if !is_on_tape && let Some(output) = self.call_compiled(&args, &call)? {
            return Ok(output);
        }
        transaction(|| self.apply(&args, call.leaves, None))
    }

    /// The output of a program for `call`, unless the tape must see it.
    fn call_compiled<A: Args, R: Tree>(&self, args: &A, call: &Visitor) -> Result<Option<R>>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        let has_expanded = || call.leaves.iter().any(Tensor::is_expanded);
        let found = if self.writes_expanded.load(Ordering::Relaxed) && has_expanded() {
            None
        } else {
            match self.find(&self.traces, call, || self.trace(args)) {
                Err(error) if may_write_expanded(&error, call) => None,
                found => Some(found?),
            }
        };
        let aliased = match found {
            Some((entry, sizes)) => match entry.1.run(&call.leaves, &sizes)? {
                Some(output) => return Ok(Some(output)),
                None => Aliased::of(call, &entry.1.captures),
            },
            None => {
                self.writes_expanded.store(true, Ordering::Relaxed);
                Aliased::of(call, &[])
            }
        };
        let Some(aliased) = aliased else { return Ok(None) };
        let storages = &aliased.storages;
        let trace = || {
            self.trace_into(&self.aliased, &storages, |tensors, sizes| {
                let (leaves, sizes) = aliased.rebuild(&tensors, sizes)?;
                self.apply(args, leaves, Some(sizes))
            })
        };
        let call = arguments(&storages)?;
        let (entry, sizes) = self.find(&self.aliased, &call, trace)?;
        entry.1.run(&call.leaves, &sizes)
    }

    /// The trace that serves `call`. [`Backend::Checked`] compares it with what `trace` gives now.
    fn find(
        &self,
        programs: &TraceCache<Trace>,
        call: &Visitor,
        trace: impl Fn() -> Result<(Signature, Trace)>,
    ) -> Result<Found<Trace>> {
        let mut is_new = false;
        let found = programs.find_or_insert::<F>(call, || {
            is_new = true;
            trace()
        })?;
        if self.backend == Backend::Checked && !is_new {
            let ((signature, earlier), (again, now)) = (&*found.0, trace()?);
            if signature.pattern == again.pattern {
                check_same([earlier, &now].map(|own| (&own.runner.graph, &own.captures[..])))?;
            }
        }
        Ok(found)
    }

    /// Compiles the program that a call with `args` would compile now, and describes it. Nothing
    /// is run, cached or counted.
    pub fn inspect<A: Args, R: Tree>(&self, args: A) -> Result<Report>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        self.report(args, None)
    }

    /// The graph that a call with `args` would trace now. Its parameters are the tensors among `args`,
    /// and then those that the function captures. Unlike a graph's text, it holds the code of opaque ops.
    pub fn graph<A: Args, R: Tree>(&self, args: A) -> Result<Graph>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        ensure!(!trace::is_open(), Argument, "a function cannot be inspected inside a trace");
        arguments(&args)?;
        Ok(self.trace(&args)?.1.runner.graph)
    }

    /// [Inspects](Jit::inspect) for a GPU of this `architecture`, wherever `args` are. The report has the
    /// [PTX](Report::ptx). That takes neither a GPU nor the `cuda` feature.
    ///
    /// ```
    /// use cranegrad::cuda::Architecture;
    /// use cranegrad::{DType, Tensor, jit};
    ///
    /// let softmax = jit(|x: &Tensor| x.softmax(-1));
    /// let report = softmax.inspect_ptx(&Tensor::zeros([64, 256], DType::F32)?, Architecture::Sm80)?;
    /// assert!(report.ptx.len() == 1 && report.ptx[0].contains("shfl.sync"));
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    pub fn inspect_ptx<A: Args, R: Tree>(
        &self,
        args: A,
        architecture: Architecture,
    ) -> Result<Report>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        Mode { is_for_ptx: true, ..Mode::current() }.run(|| self.report(args, Some(architecture)))
    }

    fn report<A: Args, R: Tree>(
        &self,
        args: A,
        architecture: Option<Architecture>,
    ) -> Result<Report>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        ensure!(!trace::is_open(), Argument, "a function cannot be inspected inside a trace");
        let leaves = arguments(&args)?.leaves;
        let (traced, mut report) = report::watch(|| self.trace(&args));
        let (signature, Trace { runner, captures, .. }) = traced?;
        let inputs = [leaves, captures].concat();
        runner.inspect(&inputs, &signature.examples, architecture, &mut report)?;
        Ok(report)
    }

    /// Runs the function itself, on `args` with `leaves` for its tensors, and any other `sizes`.
    fn apply<A: Args, R>(
        &self,
        args: &A,
        leaves: Vec<Tensor>,
        sizes: Option<Vec<trace::Size>>,
    ) -> Result<R>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        let owned = tree::consume(leaves, sizes, |leaves| args.rebuild_parts(leaves))?;
        self.in_own_mode(|| (self.function)(A::lend(&owned)))
    }

    /// The settings for the programs of the open trace.
    fn settings(&self) -> Settings {
        let options = Options::new(self.backend);
        let (passes, compiles) = (self.passes.clone(), self.compiles.clone());
        Settings { options, gpu: trace::device(), passes, compiles }
    }

    fn in_own_mode<R>(&self, body: impl FnOnce() -> R) -> R {
        let mode = Mode::current();
        let is_interpreted = mode.is_interpreted || self.backend == Backend::Interpreter;
        Mode { is_strict: mode.is_strict || self.is_strict, is_interpreted, ..mode }.run(body)
    }

    fn trace<A: Args, R: Tree>(&self, args: &A) -> Result<(Signature, Trace)>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        self.trace_into(&self.traces, args, |leaves, sizes| self.apply(args, leaves, Some(sizes)))
    }

    /// Traces `body` on the tensors and sizes of `args`, for `programs`.
    fn trace_into<R: Tree>(
        &self,
        programs: &TraceCache<Trace>,
        args: &impl Args,
        body: impl FnOnce(Vec<Tensor>, Vec<trace::Size>) -> Result<R>,
    ) -> Result<(Signature, Trace)> {
        let (signature, recording) = programs.trace(args, |params, sizes| {
            let count = params.len();
            let output = body(params, sizes)?;
            let outputs = Outputs::new(&output, count)?;
            Ok((outputs.results.clone(), (output, outputs, self.settings())))
        })?;
        Ok((signature, Trace::new(recording)?))
    }
}

/// Shows `visitor` all that a trace depends on: the thread's settings, and the arguments.
fn visit_call(args: &impl Args, visitor: &mut Visitor) {
    let Mode { records_grad, is_strict, autocast, .. } = Mode::current();
    visitor.field(&"no_grad", |visitor| (!records_grad).visit(visitor));
    visitor.field(&"strict", |visitor| is_strict.visit(visitor));
    visitor.field(&"autocast", |visitor| autocast.unwrap_or(DType::F32).visit_static(visitor));
    visitor.field(&"args", |visitor| args.visit_parts(visitor));
}

/// Takes `args` apart.
pub(crate) fn arguments(args: &impl Args) -> Result<Visitor> {
    let mut visitor = Visitor::default();
    visit_call(args, &mut visitor);
    visitor.check_depth()?;
    visitor.leaves.iter().try_for_each(trace::check_live)?;
    for size in &visitor.sizes {
        let is_legal = size.expr()?.as_const().is_none_or(|n| (0..=MAX_ELEMENTS).contains(&n));
        ensure!(is_legal, Shape, "the size {size:?} among the arguments is not from 0 to 2^48");
    }
    Ok(visitor)
}

/// Whether a trace may have failed only because it cannot see what an expanded argument is a view of.
fn may_write_expanded(error: &Error, call: &Visitor) -> bool {
    error.kind() == ErrorKind::Alias && call.leaves.iter().any(Tensor::is_expanded)
}

fn root_of(lazy: LazyValue, strides: Option<Strides>) -> Result<Tensor> {
    Ok(TensorNode::stored(lazy.into()).with_strides(strides).into())
}

/// Gives a size's value, with symbol `n` at `sizes[n]`.
fn evaluated(sizes: &[i64]) -> impl Fn(&Size) -> Size {
    |size| size.at(sizes).unwrap_or(i64::MAX).into()
}

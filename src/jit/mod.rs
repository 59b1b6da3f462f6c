//! Compiled functions: trace once, then check guards and run.

mod args;
mod signature;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

pub use args::Args;
use signature::{Call, Signature, Sizes};

use crate::cache::Cache;
use crate::error::{Result, ensure};
use crate::memory::Array;
use crate::program::{Backend, Program};
use crate::report::Report;
use crate::tensor::{Source, Tensor, deferred};
use crate::trace::{self, Recording, Symbols};
use crate::tree::{self, Tree, Visitor};

/// How many programs one function keeps. The one used least recently is freed first.
const MAX_PROGRAMS: usize = 64;

/// Wraps `function` so that calls run a fused, compiled program.
///
/// The function runs only to be traced: at the first call, and again when a call fits no program
/// compiled so far. It takes one parameter, whose type must be written out: see [`Args`]. Tensors
/// that it captures become inputs of the program; whatever else it captures is read while tracing.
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
    Jit { function, backend: Backend::Cpu, programs: Cache::new(MAX_PROGRAMS), compiles: 0.into() }
}

/// A function and the programs compiled from it. Threads can share one. Made by [`jit`].
pub struct Jit<F> {
    function: F,
    backend: Backend,
    programs: Cache<Entry>,
    compiles: AtomicUsize,
}

struct Entry {
    signature: Signature,
    program: Program,
    captures: Vec<Array>,
    /// What the function returned when it was traced, and the leaves of that. The program's results
    /// take the places of the traced ones.
    output: Box<dyn Any + Send + Sync>,
    output_leaves: Vec<Tensor>,
}

impl<F> Jit<F> {
    /// The same function, with no programs yet, run by `backend`.
    pub fn backend(self, backend: Backend) -> Jit<F> {
        Jit { backend, ..jit(self.function) }
    }

    /// How many programs calls have compiled so far.
    pub fn compiles(&self) -> usize {
        self.compiles.load(Ordering::Relaxed)
    }

    /// Calls the function. Inside another trace, it becomes part of that one.
    pub fn call<A: Args, R: Tree>(&self, args: A) -> Result<R>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        if trace::current_symbols().is_some() {
            let mut visitor = Visitor::default();
            args.visit_parts(&mut visitor);
            return self.apply(&args, visitor.leaves);
        }
        with_call(&args, |call| {
            let (entry, sizes) = match self.programs.find(|entry| entry.signature.bind(call)) {
                Some(found) => found,
                None => {
                    let (entry, sizes) = self.compile(&args, call, None)?;
                    self.compiles.fetch_add(1, Ordering::Relaxed);
                    (self.programs.insert(entry), sizes)
                }
            };
            entry.run(call.arrays, &sizes)
        })
    }

    /// Compiles the program that a call with `args` would compile now, and describes it. Nothing
    /// is run, cached or counted.
    pub fn inspect<A: Args, R: Tree>(&self, args: A) -> Result<Report>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        let is_outermost = trace::current_symbols().is_none();
        ensure!(is_outermost, Argument, "a function cannot be inspected inside a trace");
        with_call(&args, |call| {
            let mut report = Report::default();
            let (entry, sizes) = self.compile(&args, call, Some(&mut report))?;
            report.planned_bytes =
                entry.program.planned_bytes(&entry.inputs(call.arrays), &sizes)?;
            Ok(report)
        })
    }

    /// Runs the function itself, on `args` with `leaves` for its tensors.
    fn apply<A: Args, R>(&self, args: &A, leaves: Vec<Tensor>) -> Result<R>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        let owned = tree::consume(leaves, |leaves| args.rebuild_parts(leaves))?;
        (self.function)(A::lend(&owned))
    }

    fn compile<A: Args, R: Tree>(
        &self,
        args: &A,
        call: &Call,
        report: Option<&mut Report>,
    ) -> Result<(Entry, Sizes)>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        let entries = self.programs.entries();
        let earlier: Vec<_> = entries.iter().map(|entry| &entry.signature).collect();
        let (mut signature, sizes) = Signature::generalise(call, &earlier);

        let symbols = Arc::new(Symbols::new(sizes.to_vec()));
        let recording = trace::record(symbols.clone(), signature.types.clone(), |params| {
            let output = self.apply(args, tree::marked_like(params, call.leaves))?;
            let leaves = tree::leaves(&output);
            Ok((leaves.iter().filter(|leaf| is_traced(leaf)).cloned().collect(), (output, leaves)))
        });
        let Recording { graph, captures, output: (output, output_leaves) } = recording?;
        signature.guards = symbols.guards();

        deferred::force_all(&captures)?;
        let captures = captures.iter().map(|capture| Ok(capture.array()?.into_owned()));
        let captures = captures.collect::<Result<Vec<_>>>()?;
        let layouts: Vec<_> =
            call.arrays.iter().copied().chain(&captures).map(Array::layout).collect();
        let program = Program::compile(&graph, &layouts, self.backend, report)?;
        Ok((Entry { signature, program, captures, output: Box::new(output), output_leaves }, sizes))
    }
}

impl Entry {
    fn inputs<'a>(&'a self, args: &[&'a Array]) -> SmallVec<[&'a Array; 16]> {
        args.iter().copied().chain(&self.captures).collect()
    }

    fn run<R: Tree>(&self, args: &[&Array], sizes: &[i64]) -> Result<R> {
        let mut results = self.program.run(&self.inputs(args), sizes)?.into_iter();
        let leaves = self.output_leaves.iter().map(|leaf| match is_traced(leaf) {
            true => Tensor::from_array(results.next().expect("a result for each traced leaf")),
            false => leaf.clone(),
        });
        let output = self.output.downcast_ref().expect("a function has one return type");
        tree::with_leaves(output, tree::marked_like(leaves, &self.output_leaves))
    }
}

fn is_traced(tensor: &Tensor) -> bool {
    matches!(tensor.source(), Source::Traced(_))
}

/// Takes `args` apart, computing any that were deferred.
fn with_call<R>(args: &impl Args, body: impl FnOnce(&Call) -> Result<R>) -> Result<R> {
    let mut visitor = Visitor::default();
    args.visit_parts(&mut visitor);
    deferred::force_all(&visitor.leaves)?;
    let arrays = visitor.leaves.iter().map(Tensor::array).collect::<Result<Vec<_>>>()?;
    let arrays: SmallVec<[&Array; 16]> = arrays.iter().map(|array| &**array).collect();
    body(&Call { structure: &visitor.structure, leaves: &visitor.leaves, arrays: &arrays })
}

//! Forward and backward as two compiled programs, for when the cotangent comes later.
//!
//! Both are traced within one outermost trace, which only holds the arguments and the symbols. Each
//! input of either program is one of those arguments, or a tensor that the function captured.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranegrad_ir::autodiff::Vjp;
use cranegrad_ir::passes::{self, Functional, InlineCalls, WidenFloats};
use cranegrad_ir::{Builder, Graph, Type};

use super::signature::Signature;
use super::stage::Stage;
use super::{Args, Jit, arguments, evaluated, may_write_expanded, root_of};
use crate::deferred::Term;
use crate::error::{IrResult, Result, ensure, error};
use crate::grad::{self, Cotangents, Linearised, Pullback};
use crate::program::Options;
use crate::report::{self, Report};
use crate::tensor::Tensor;
use crate::trace::{self, Outputs, Param, Recording};
use crate::tree::{self, Tree};

pub(super) struct Split {
    forward: Half,
    /// It takes the cotangents, then its own inputs, and then what forward saved.
    backward: Half,
    /// The types of what forward gives after the outputs' results.
    saved: Vec<Type>,
    output: Box<dyn Any + Send + Sync>,
    outputs: Outputs,
    cotangents: Cotangents,
}

struct Half {
    stage: Stage,
    inputs: Vec<Input>,
}

enum Input {
    Argument(usize),
    Captured(Tensor),
}

impl<F> Jit<F> {
    /// Runs the function's forward program, and gives its backward program to call later.
    ///
    /// The gradient is a tree like the arguments, as [`vjp`](crate::vjp) gives it. A pass chooses
    /// what forward saves and what backward computes again; [`checkpoint`](crate::checkpoint) forces
    /// the latter.
    ///
    /// ```
    /// use cranegrad::{Tensor, jit};
    ///
    /// let layer = jit(|(x, w): (&Tensor, &Tensor)| x.mul(w)?.relu());
    /// let x = Tensor::from_slice(&[-1.0_f32, 2.0], [2])?;
    /// let w = Tensor::from_slice(&[3.0_f32, 3.0], [2])?;
    /// let (y, pullback) = layer.vjp((&x.frozen(true), &w))?;
    /// let (_, dw) = pullback.call(&y)?;
    /// assert_eq!(dw.to_vec::<f32>()?, [0.0, 12.0]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    pub fn vjp<A: Args, R: Tree>(&self, args: A) -> Result<(R, Pullback<A::Owned, R>)>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        let call = arguments(&args)?;
        let params = tree::consume(call.leaves.clone(), |leaves| args.rebuild_parts(leaves))?;
        let inline = |params| {
            grad::vjp(params, |params| self.in_own_mode(|| (self.function)(A::lend(params))))
        };
        if trace::is_open() {
            return inline(&params);
        }
        let (entry, sizes) = match self.splits.find(&call) {
            Some(found) => found,
            None => match self.trace_split(&args) {
                Ok((signature, split)) => {
                    self.splits.insert(std::any::type_name::<F>(), signature, split)
                }
                Err(error) if may_write_expanded(&error, &call) => return inline(&params),
                Err(error) => return Err(error),
            },
        };
        let split = &entry.1;
        let Some(mut results) =
            split.forward.run(&[], &call.leaves, &[], &sizes, &self.compiles)?
        else {
            return inline(&params);
        };
        let saved: Vec<_> = results
            .drain(split.outputs.results.len()..)
            .map(|x| Tensor::from_variable(x.into()))
            .collect();
        let trainable: Vec<_> =
            call.leaves.iter().filter(|leaf| leaf.is_trainable()).cloned().collect();
        let outer = |root: &Tensor| {
            root.param_number().map_or_else(|| root.clone(), |n| call.leaves[n].clone())
        };
        let leaves =
            split.outputs.rebuild(&trainable, outer, results, root_of, evaluated(&sizes))?;
        let (output, ()): &(R, ()) =
            split.output.downcast_ref().expect("a function has one return type");
        let output = tree::with_leaves(output, leaves)?;

        let concrete = |ty: &Type| Type::new(ty.dtype, ty.shape.iter().map(evaluated(&sizes)));
        let types = split.cotangents.types.iter().map(|ty| ty.as_ref().map(concrete)).collect();
        let cotangents = Cotangents { structure: split.cotangents.structure.clone(), types };
        let (leaves, compiles) = (call.leaves.clone(), self.compiles.clone());
        let backward = move |seeds: Vec<Tensor>| {
            ensure!(
                !trace::is_open(),
                TraceEnded,
                "a compiled pullback cannot be called inside a trace"
            );
            let results = entry.1.backward.run(&seeds, &leaves, &saved, &sizes, &compiles)?;
            let refusal = || {
                error!(
                    Alias,
                    "backward's inputs must be off the tape, and share nothing that it writes"
                )
            };
            results.ok_or_else(refusal)?.into_iter().map(|term| root_of(term, None)).collect()
        };
        Ok((output, Pullback::new(params, cotangents, Box::new(backward))))
    }

    /// As [`Jit::inspect`], for the forward and the backward program of [`Jit::vjp`].
    pub fn inspect_vjp<A: Args, R: Tree>(&self, args: A) -> Result<(Report, Report)>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        ensure!(!trace::is_open(), Argument, "a function cannot be inspected inside a trace");
        let leaves = arguments(&args)?.leaves;
        let (traced, mut forward) = report::watch(|| self.trace_split(&args));
        let ((Signature { examples, .. }, split), mut backward) = (traced?, Report::default());
        let zeros = |ty: &Type| {
            Tensor::zeros(
                ty.shape.iter().map(|size| evaluated(&examples)(size).constant()),
                ty.dtype,
            )
        };
        let seeds =
            split.cotangents.types.iter().flatten().map(zeros).collect::<Result<Vec<_>>>()?;
        let saved = split.saved.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        forward.saved = saved.iter().map(Tensor::describe).collect();
        split.forward.stage.inspect(
            &split.forward.all_inputs(&[], &leaves, &[]),
            &examples,
            &mut forward,
        )?;
        split.backward.stage.inspect(
            &split.backward.all_inputs(&seeds, &leaves, &saved),
            &examples,
            &mut backward,
        )?;
        Ok((forward, backward))
    }

    fn trace_split<A: Args, R: Tree>(&self, args: &A) -> Result<(Signature, Split)>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        let (signature, recording) = self.splits.trace(args, |leaves| {
            let linearised =
                Linearised::new(&leaves, |leaves| Ok((self.apply(args, leaves)?, ())))?;
            Ok((Vec::new(), self.in_own_mode(|| self.split(linearised))?))
        })?;
        Ok((signature, recording.output))
    }

    fn split<R: Tree>(&self, linearised: Linearised<(R, ())>) -> Result<Split> {
        let Linearised { halves, inputs, written, output, outputs, cotangents } = linearised;
        let params =
            halves.backward.params().iter().map(|&x| Param::new(halves.backward.ty(x).clone()));
        let body = |args: Vec<Tensor>| Ok((trace::replay(&halves.backward, &args)?, ()));
        let symbols = trace::current_symbols().unwrap_or_default();
        let Recording { graph, captures, .. } = trace::record(symbols, params, body)?;
        let Functional { graph, written: written_later, .. } = trace::functionalise(&graph, &[])?;

        let seeds = halves.backward.params().len() - halves.residuals;
        let backward = moved_last(&graph, seeds..seeds + halves.residuals)?;
        let written_later = written_later.iter().map(|input| input - halves.residuals).collect();
        // Where a narrow float rounds is settled first, so that both halves agree on it.
        let forward =
            passes::run(&[&InlineCalls, &WidenFloats], &halves.forward, |_, _, _| {}).lift()?;
        let whole = Vjp::new(forward, backward, halves.residuals).lift()?;
        let Vjp { forward, backward, residuals, .. } = passes::save_or_recompute(&whole).lift()?;

        // A stage wants the values to write last.
        let mut results = forward.results().to_vec();
        let saved =
            results[results.len() - residuals..].iter().map(|&x| forward.ty(x).clone()).collect();
        results[outputs.results.len()..].rotate_left(written.len());
        let options = Options { backend: self.backend, is_repeatable: true };
        let half = |graph, written, inputs: Vec<Tensor>| {
            let input = |tensor: Tensor| {
                tensor.param_number().map_or(Input::Captured(tensor), Input::Argument)
            };
            Half {
                stage: Stage::functional(graph, written, options),
                inputs: inputs.into_iter().map(input).collect(),
            }
        };
        let forward = half(forward.with_results(results), written, inputs);
        Ok(Split {
            forward,
            backward: half(backward, written_later, captures),
            saved,
            output: Box::new(output),
            outputs,
            cotangents,
        })
    }
}

impl Half {
    fn all_inputs(&self, seeds: &[Tensor], args: &[Tensor], saved: &[Tensor]) -> Vec<Tensor> {
        let own = self.inputs.iter().map(|input| match input {
            Input::Argument(number) => &args[*number],
            Input::Captured(tensor) => tensor,
        });
        seeds.iter().chain(own).chain(saved).cloned().collect()
    }

    fn run(
        &self,
        seeds: &[Tensor],
        args: &[Tensor],
        saved: &[Tensor],
        sizes: &[i64],
        compiles: &Arc<AtomicUsize>,
    ) -> Result<Option<Vec<Term>>> {
        let results = self.stage.run(&self.all_inputs(seeds, args, saved), sizes);
        compiles.fetch_add(self.stage.take_compiles(), Ordering::Relaxed);
        results
    }
}

/// `graph`, with the parameters at `positions` after all the others.
fn moved_last(graph: &Graph, positions: std::ops::Range<usize>) -> Result<Graph> {
    let mut order = graph.params().to_vec();
    order[positions.start..].rotate_left(positions.len());
    let mut b = Builder::new();
    let mut args: Vec<_> = order.iter().map(|&param| b.param(graph.ty(param).clone())).collect();
    args[positions.start..].rotate_right(positions.len());
    let results = b.inline(graph, &args).lift()?;
    Ok(b.finish(results))
}

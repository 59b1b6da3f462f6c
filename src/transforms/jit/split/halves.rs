//! The two programs of a split derivative.
//!
//! Both are traced within one outermost trace, which only holds the arguments and the symbols. Each
//! input of either program is one of those arguments, or a tensor that the function captured.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use cranegrad_ir::autodiff::{Vjp, without_cotangents};
use cranegrad_ir::passes;
use cranegrad_ir::{Builder, Call, Graph, Type, Value};

use crate::error::{IrResult, Result};
use crate::program::report::Report;
use crate::runtime::cache::Cache;
use crate::runtime::memory::Array;
use crate::tensor::Tensor;
use crate::tensor::deferred::LazyValue;
use crate::tensor::trace::{self, Outputs, Param, Recording};
use crate::tensor::tree::{self, Tree};
use crate::transforms::grad::{Cotangents, Linearised};
use crate::transforms::jit::stage::{Settings, Stage};
use crate::transforms::jit::{evaluated, root_of};

/// How many sets of absent cotangents have a backward kept for them.
const MAX_PARTIAL: usize = 8;

pub(crate) struct Halves {
    forward: Half,
    /// It takes the cotangents, then its own inputs, and then what forward saved.
    backward: Half,
    /// Backward's stage, for each set of cotangents that a call has lacked.
    partial: Cache<(Vec<bool>, Stage)>,
    /// The types of what forward gives after the outputs' results.
    saved: Vec<Type>,
    /// For each residual, the argument that it is, if the caller lends that again and it is not saved.
    lent_again: Vec<Option<Tensor>>,
    output: Box<dyn Any + Send + Sync>,
    outputs: Outputs,
    cotangents: Cotangents,
}

struct Half {
    stage: Stage,
    /// Parameters of the outermost trace, and captured tensors.
    inputs: Vec<Tensor>,
}

/// One call of the function.
pub(crate) struct Arguments {
    pub leaves: Vec<Tensor>,
    pub sizes: Vec<i64>,
}

impl Halves {
    pub(super) fn new<R: Tree>(
        linearised: Linearised<(R, ())>,
        settings: Settings,
    ) -> Result<Halves> {
        Halves::of(linearised, settings, false)
    }

    /// For a caller that gives backward the same arguments again, unchanged.
    pub fn borrowing<R: Tree>(
        linearised: Linearised<(R, ())>,
        settings: Settings,
    ) -> Result<Halves> {
        Halves::of(linearised, settings, true)
    }

    fn of<R: Tree>(
        linearised: Linearised<(R, ())>,
        settings: Settings,
        borrows: bool,
    ) -> Result<Halves> {
        let Linearised { halves, inputs, written, output, outputs, cotangents } = linearised;
        let (backward, captures, written_later) = traced_backward(&halves)?;
        let whole = Vjp::new(halves.forward, backward, halves.residuals).lift()?;
        let Vjp { forward, backward, residuals, .. } = passes::save_or_recompute(&whole).lift()?;

        let mut results = forward.results().to_vec();
        let argument = |residual: &Value| {
            let input = &inputs[forward.params().iter().position(|param| param == residual)?];
            (borrows && input.param_number().is_some()).then(|| input.unclaimed())
        };
        let mut saved = results.split_off(results.len() - residuals);
        let lent_again = saved.iter().map(argument).collect();
        saved.retain(|residual| argument(residual).is_none());
        results.extend(&saved);
        let saved = saved.iter().map(|&residual| forward.ty(residual).clone()).collect();
        // A stage wants the values to write last.
        results[outputs.results.len()..].rotate_left(written.len());
        let forward = Stage::functional(forward.with_results(results), written, settings.clone());
        let backward = Stage::functional(backward, written_later, settings);
        Ok(Halves {
            forward: Half::new(forward, &inputs),
            backward: Half::new(backward, &captures),
            partial: Cache::new(MAX_PARTIAL),
            saved,
            lent_again,
            output: Box::new(tree::unclaimed(&output.0)?),
            outputs,
            cotangents,
        })
    }

    /// The function's output and what is saved for backward, unless [`Stage::run`] declines.
    pub(super) fn forward<R: Tree>(&self, args: &Arguments) -> Result<Option<(R, Vec<Tensor>)>> {
        let inputs = self.forward.inputs(&[], args, &[]);
        let Some(mut results) = self.forward.stage.run(&inputs, &args.sizes)? else {
            return Ok(None);
        };
        let saved = results.drain(self.outputs.results.len()..).map(|lazy| root_of(lazy, None));
        let saved = saved.collect::<Result<_>>()?;
        let (outer, size) = (|root: &Tensor| args.resolve(root), evaluated(&args.sizes));
        let leaves = self.outputs.rebuild(&inputs, outer, results, root_of, size)?;
        let output = self.output.downcast_ref().expect("a function has one return type");
        Ok(Some((tree::with_parts(output, leaves, self.outputs.sizes(&args.sizes))?, saved)))
    }

    /// Fills `destinations` with the outputs, which must each be a result. Gives what is saved, unless
    /// [`Stage::run`] declines.
    pub fn forward_into(
        &self,
        args: &Arguments,
        destinations: &[Array],
    ) -> Result<Option<Vec<Tensor>>> {
        tensors(self.forward.stage.run_into(
            &self.forward.inputs(&[], args, &[]),
            &args.sizes,
            destinations,
        )?)
    }

    /// The gradients that `destinations` do not take, unless [`Stage::run`] declines. The seeds that
    /// `absent` marks are not read.
    pub fn backward(
        &self,
        seeds: &[Tensor],
        absent: &[bool],
        args: &Arguments,
        saved: &[Tensor],
        destinations: &[Array],
    ) -> Result<Option<Vec<Tensor>>> {
        let mut saved = saved.iter().cloned();
        let residual = |lent: &Option<Tensor>| {
            lent.as_ref().map(|own| args.resolve(own)).or_else(|| saved.next())
        };
        let residuals: Vec<_> = self.lent_again.iter().filter_map(residual).collect();
        let partial = absent.contains(&true).then(|| self.partial(absent)).transpose()?;
        let stage = partial.as_ref().map_or(&self.backward.stage, |entry| &entry.1);
        let inputs = self.backward.inputs(seeds, args, &residuals);
        tensors(stage.run_into(&inputs, &args.sizes, destinations)?)
    }

    fn partial(&self, absent: &[bool]) -> Result<Arc<(Vec<bool>, Stage)>> {
        if let Some((entry, ())) = self.partial.find(|entry| (entry.0 == absent).then_some(())) {
            return Ok(entry);
        }
        let is_backward = |call: &Call| call.callee.name.ends_with(".backward");
        let rewrite = |whole: &Graph| without_cotangents(whole, absent, &is_backward).lift();
        let stage = self.backward.stage.rewritten(rewrite)?;
        Ok(self.partial.insert((absent.to_vec(), stage)))
    }

    pub(super) fn cotangents(&self, args: &Arguments) -> Cotangents {
        let types = self.cotangents.types.iter().map(|ty| ty.as_ref().map(|ty| args.concrete(ty)));
        let sizes = self.cotangents.sizes.iter().map(|size| size.at(&args.sizes)).collect();
        let (structure, reach) = (self.cotangents.structure.clone(), self.cotangents.reach.clone());
        Cotangents { structure, sizes, types: types.collect(), reach }
    }

    /// Completes the report on forward, and gives that on backward.
    pub(super) fn inspect(&self, args: &Arguments, forward: &mut Report) -> Result<Report> {
        let zeros = |ty: &Type| Tensor::zeros_of(&args.concrete(ty));
        let seeds =
            self.cotangents.types.iter().flatten().map(zeros).collect::<Result<Vec<_>>>()?;
        let saved = self.saved.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        forward.saved = saved.iter().map(Tensor::describe).collect();
        self.forward.stage.inspect(
            &self.forward.inputs(&[], args, &[]),
            &args.sizes,
            None,
            forward,
        )?;

        let (inputs, mut report) = (self.backward.inputs(&seeds, args, &saved), Report::default());
        self.backward.stage.inspect(&inputs, &args.sizes, None, &mut report).map(|()| report)
    }
}

fn tensors(results: Option<Vec<LazyValue>>) -> Result<Option<Vec<Tensor>>> {
    results.map(|lazies| lazies.into_iter().map(|lazy| root_of(lazy, None)).collect()).transpose()
}

impl Half {
    fn new(stage: Stage, inputs: &[Tensor]) -> Half {
        Half { stage, inputs: inputs.iter().map(Tensor::unclaimed).collect() }
    }

    fn inputs(&self, seeds: &[Tensor], args: &Arguments, saved: &[Tensor]) -> Vec<Tensor> {
        let own = self.inputs.iter().map(|input| args.resolve(input));
        seeds.iter().cloned().chain(own).chain(saved.iter().cloned()).collect()
    }
}

impl Arguments {
    /// What a root from outside the two programs is in this call.
    fn resolve(&self, root: &Tensor) -> Tensor {
        root.param_number().map_or(root, |number| &self.leaves[number]).clone()
    }

    fn concrete(&self, ty: &Type) -> Type {
        Type::new(ty.dtype, ty.shape.iter().map(evaluated(&self.sizes)))
    }
}

/// The backward half with each hand-written backward put in, what that captured, and which inputs it
/// writes. The captures come between the cotangents and the residuals.
fn traced_backward(halves: &Vjp) -> Result<(Graph, Vec<Tensor>, Vec<usize>)> {
    let Vjp { backward, residuals, .. } = halves;
    let params = backward.params().iter().map(|&param| Param::new(backward.ty(param).clone()));
    let body = |args: Vec<Tensor>| Ok((trace::replay(backward, &args)?, ()));
    let symbols = trace::current_symbols().unwrap_or_default();
    let Recording { graph, captures, .. } = trace::record(symbols, params, body)?;

    let declared = backward.params().len();
    let functional =
        trace::functionalise(&moved_last(&graph, declared - residuals..declared)?, &[])?;
    Ok((functional.graph, captures, functional.written))
}

/// `graph`, with the parameters at `positions` after all the others.
fn moved_last(graph: &Graph, positions: Range<usize>) -> Result<Graph> {
    let mut order = graph.params().to_vec();
    order[positions.start..].rotate_left(positions.len());
    let mut b = Builder::new();
    let mut args: Vec<_> = order.iter().map(|&param| b.param(graph.ty(param).clone())).collect();
    args[positions.start..].rotate_right(positions.len());
    let results = b.inline(graph, &args).lift()?;
    Ok(b.finish(results))
}

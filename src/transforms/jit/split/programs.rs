//! The two programs of a split derivative.
//!
//! Both are traced within one outermost trace, which only holds the arguments and the symbols. Each
//! input of either program is one of those arguments, or a tensor that the function captured.

use std::any::Any;
use std::sync::Arc;

use cranegrad_ir::autodiff::{Vjp, without_cotangents};
use cranegrad_ir::passes;
use cranegrad_ir::{Call, Graph, Type, Value};

use crate::error::{IrResult, Result, ensure};
use crate::program::report::Report;
use crate::runtime::cache::Cache;
use crate::runtime::memory::Array;
use crate::tensor::Tensor;
use crate::tensor::deferred::LazyValue;
use crate::tensor::runner::{GraphRunner, Settings};
use crate::tensor::trace::{self, Outputs, Param, Recording};
use crate::tensor::tree::{self, Tree};
use crate::transforms::custom::BACKWARD;
use crate::transforms::grad::{Cotangents, TracedFunction};
use crate::transforms::jit::{evaluated, root_of};

/// How many sets of absent cotangents have a backward kept for them.
const MAX_PARTIAL: usize = 8;

pub(crate) struct SplitPrograms {
    forward: GraphRunner,
    /// Backward takes the cotangents, then `backward_inputs`, and then what forward saved.
    backward: GraphRunner,
    forward_inputs: Vec<Tensor>,
    backward_inputs: Vec<Tensor>,
    /// A backward for each set of cotangents that a call has lacked.
    partial: Cache<(Vec<bool>, GraphRunner)>,
    /// The types of what forward gives after the outputs' results.
    saved: Vec<Type>,
    /// For each residual, the argument that it is, if the caller lends that again and it is not saved.
    lent_again: Vec<Option<Tensor>>,
    output: Box<dyn Any + Send + Sync>,
    outputs: Outputs,
    cotangents: Cotangents,
    defines_symbols: bool,
}

/// One call of the function.
pub(crate) struct SplitCall {
    pub leaves: Vec<Tensor>,
    pub sizes: Vec<i64>,
}

impl SplitPrograms {
    /// A caller that `borrows` gives backward the same arguments again, unchanged, so forward saves none.
    pub fn new<R: Tree>(
        function: TracedFunction<(R, ())>,
        settings: Settings,
        borrows: bool,
    ) -> Result<SplitPrograms> {
        let vjp = function.vjp()?;
        let TracedFunction { inputs, written, output, outputs, cotangents, .. } = function;
        let (backward, captures, written_later) = traced_backward(&vjp)?;
        let whole = Vjp::new(vjp.forward, backward, vjp.residuals).lift()?;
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
        // A runner wants the values to write last.
        results[outputs.results.len()..].rotate_left(written.len());
        Ok(SplitPrograms {
            defines_symbols: !forward.defined_symbols().is_empty(),
            forward: GraphRunner::functional(
                forward.with_results(results),
                written,
                settings.clone(),
            ),
            backward: GraphRunner::functional(backward, written_later, settings),
            forward_inputs: inputs.iter().map(Tensor::unclaimed).collect(),
            backward_inputs: captures.iter().map(Tensor::unclaimed).collect(),
            partial: Cache::new(MAX_PARTIAL),
            saved,
            lent_again,
            output: Box::new(tree::unclaimed(&output.0)?),
            outputs,
            cotangents,
        })
    }

    /// The function's output and what is saved for backward, unless [`GraphRunner::run`] declines. `args`
    /// gets the sizes that data decides.
    pub(super) fn forward<R: Tree>(
        &self,
        args: &mut SplitCall,
    ) -> Result<Option<(R, Vec<Tensor>)>> {
        let inputs = args.resolve_all(&self.forward_inputs);
        let mut sizes = args.sizes.clone().into();
        let Some(mut results) = self.forward.run_into(&inputs, &mut sizes, &[])? else {
            return Ok(None);
        };
        args.sizes = sizes.into_owned();
        let saved = tensors(results.split_off(self.outputs.results.len()));
        let (outer, size) = (|root: &Tensor| args.resolve(root), evaluated(&args.sizes));
        let leaves = self.outputs.rebuild(&inputs, outer, results, root_of, size)?;
        let output = self.output.downcast_ref().expect("a function has one return type");
        Ok(Some((tree::with_parts(output, leaves, self.outputs.sizes(&args.sizes))?, saved)))
    }

    /// Fills `destinations` with the outputs, which must each be a result. Gives what is saved, unless
    /// [`GraphRunner::run`] declines.
    pub fn forward_into(
        &self,
        args: &SplitCall,
        destinations: &[Array],
    ) -> Result<Option<Vec<Tensor>>> {
        ensure!(
            !self.defines_symbols,
            Argument,
            "on a host's memory, a function with a size that data decides has no backward"
        );
        let inputs = args.resolve_all(&self.forward_inputs);
        Ok(self.forward.run_into(&inputs, &mut args.sizes[..].into(), destinations)?.map(tensors))
    }

    /// The gradients that `destinations` do not take, unless [`GraphRunner::run`] declines. The seeds that
    /// `absent` marks are not read.
    pub fn backward(
        &self,
        seeds: &[Tensor],
        absent: &[bool],
        args: &SplitCall,
        saved: &[Tensor],
        destinations: &[Array],
    ) -> Result<Option<Vec<Tensor>>> {
        let partial = absent.contains(&true).then(|| self.partial(absent)).transpose()?;
        let runner = partial.as_ref().map_or(&self.backward, |entry| &entry.1);
        let inputs = self.backward_args(seeds, args, saved);
        Ok(runner.run_into(&inputs, &mut args.sizes[..].into(), destinations)?.map(tensors))
    }

    fn backward_args(&self, seeds: &[Tensor], args: &SplitCall, saved: &[Tensor]) -> Vec<Tensor> {
        let mut saved = saved.iter().cloned();
        let residual = |lent: &Option<Tensor>| {
            lent.as_ref().map(|own| args.resolve(own)).or_else(|| saved.next())
        };
        let residuals = self.lent_again.iter().filter_map(residual);
        seeds
            .iter()
            .cloned()
            .chain(args.resolve_all(&self.backward_inputs))
            .chain(residuals)
            .collect()
    }

    /// The graph of forward, and its inputs: arguments of the outermost trace, and captures.
    pub fn forward_trace(&self) -> (&Graph, &[Tensor]) {
        (&self.forward.graph, &self.forward_inputs)
    }

    fn partial(&self, absent: &[bool]) -> Result<Arc<(Vec<bool>, GraphRunner)>> {
        let is_backward = |call: &Call| call.callee.name.ends_with(BACKWARD);
        let rewrite = |whole: &Graph| without_cotangents(whole, absent, &is_backward).lift();
        let make = || Ok((absent.to_vec(), self.backward.rewritten(rewrite)?));
        self.partial.find_or_insert(|entry| entry.0 == absent, make)
    }

    pub(super) fn cotangents(&self, args: &SplitCall) -> Cotangents {
        let types = self.cotangents.types.iter().map(|ty| ty.as_ref().map(|ty| args.concrete(ty)));
        let sizes = self.cotangents.sizes.iter().map(|size| size.at(&args.sizes)).collect();
        let (structure, reach) = (self.cotangents.structure.clone(), self.cotangents.reach.clone());
        Cotangents { structure, sizes, types: types.collect(), reach }
    }

    /// Completes the report on forward, and gives that on backward.
    pub fn inspect(&self, args: &SplitCall, forward: &mut Report) -> Result<Report> {
        let zeros = |ty: &Type| Tensor::zeros_of(&args.concrete(ty));
        let seeds =
            self.cotangents.types.iter().flatten().map(zeros).collect::<Result<Vec<_>>>()?;
        let saved = self.saved.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        forward.saved = saved.iter().map(Tensor::describe).collect();
        let inputs = args.resolve_all(&self.forward_inputs);
        self.forward.inspect(&inputs, &args.sizes, None, forward)?;

        let inputs = self.backward_args(&seeds, args, &saved);
        let mut report = Report::default();
        self.backward.inspect(&inputs, &args.sizes, None, &mut report).map(|()| report)
    }
}

fn tensors(results: Vec<LazyValue>) -> Vec<Tensor> {
    results.into_iter().map(|result| Tensor::from_variable(result.into())).collect()
}

impl SplitCall {
    fn resolve_all(&self, roots: &[Tensor]) -> Vec<Tensor> {
        roots.iter().map(|root| self.resolve(root)).collect()
    }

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
fn traced_backward(vjp: &Vjp) -> Result<(Graph, Vec<Tensor>, Vec<usize>)> {
    let Vjp { backward, residuals, .. } = vjp;
    let params = backward.params().iter().map(|&param| Param::new(backward.ty(param).clone()));
    let body = |args: Vec<Tensor>| Ok((trace::replay(backward, &args)?, ()));
    let Recording { graph, captures, .. } = trace::record_nested(params, body)?;

    let mut order: Vec<_> = (0..graph.params().len()).collect();
    order[backward.params().len() - residuals..].rotate_left(*residuals);
    let functional = trace::functionalise(&trace::with_params_in_order(&graph, &order)?, &[])?;
    Ok((functional.graph, captures, functional.written))
}

//! Which of a traced function's outputs share storage with each other, and with its arguments.
//!
//! This is fixed when the function is traced. A graph's results are plain values; the views are
//! taken again on them, or on the arguments, after each call.

use cranegrad_ir::Size;
use cranegrad_ir::strides::Strides;
use indexmap::IndexMap;

use super::check_live;
use super::frame::with_frame;
use crate::error::Result;
use crate::tensor::tree::{self, Tree, Visitor};
use crate::tensor::{Backing, Tensor};

pub(crate) struct Outputs {
    /// The tensors that the function returned, and what each is found in.
    leaves: Vec<(Tensor, OutputAt)>,
    /// The tensors that the graph must give.
    pub results: Vec<Tensor>,
    /// The sizes that the function returned.
    sizes: Vec<super::Size>,
}

/// Where a returned tensor is found after a call.
#[derive(Clone, Copy)]
enum OutputAt {
    /// The root is no part of the trace.
    Outside,
    /// The root is this declared parameter.
    Param(usize),
    /// The root is this result.
    Root(usize),
    /// The tensor is this result itself: nothing else can see the rest of its root.
    Alone(usize),
}

impl Outputs {
    /// Describes the `output` of the innermost trace, which has declared this many `params`.
    pub fn new(output: &impl Tree, params: usize) -> Result<Outputs> {
        let Visitor { leaves, sizes, .. } = tree::flatten(output)?;
        sizes.iter().try_for_each(|size| size.expr().map(drop))?;
        leaves.iter().try_for_each(check_live)?;
        let frame = with_frame(|frame| frame.id);
        let mut sharers = IndexMap::<_, usize>::new();
        leaves.iter().for_each(|leaf| *sharers.entry(leaf.root().identity()).or_default() += 1);

        let mut results = IndexMap::new();
        let mut number =
            |tensor: &Tensor| results.insert_full(tensor.identity(), tensor.unclaimed()).0;
        let mut place = |leaf: &Tensor| match leaf.root().backing() {
            Backing::Traced(traced) if traced.frame == frame => match traced.value.index() {
                param if param < params => OutputAt::Param(param),
                _ if sharers[&leaf.root().identity()] == 1 && !leaf.is_expanded() => {
                    OutputAt::Alone(number(leaf))
                }
                _ => OutputAt::Root(number(leaf.root())),
            },
            _ => OutputAt::Outside,
        };
        let leaves = leaves.iter().map(|leaf| (leaf.unclaimed(), place(leaf))).collect();
        Ok(Outputs { leaves, results: results.into_values().collect(), sizes })
    }

    /// The sizes that the function returned, with symbol `n` at `symbols[n]`.
    pub fn sizes(&self, symbols: &[i64]) -> Vec<super::Size> {
        self.sizes.iter().map(|size| size.at(symbols)).collect()
    }

    /// The outputs of a call with the arguments `params`. `outer` gives what a root from outside the
    /// trace is in this call, and `size` what a size is. `root` makes a root of one of the graph's
    /// `results`, with the strides that it is given.
    pub fn rebuild<T>(
        &self,
        params: &[Tensor],
        outer: impl Fn(&Tensor) -> Tensor,
        results: Vec<T>,
        root: impl Fn(T, Option<Strides>) -> Result<Tensor>,
        size: impl Fn(&Size) -> Size,
    ) -> Result<Vec<Tensor>> {
        let strides =
            |traced: &Tensor| traced.own_strides().map(|own| own.iter().map(&size).collect());
        let roots = results.into_iter().zip(&self.results).map(|(result, traced)| {
            Ok(root(result, strides(traced))?.unreached_if(traced.is_unreached()))
        });
        let roots = roots.collect::<Result<Vec<_>>>()?;
        let rebuild = |(leaf, place): &(Tensor, OutputAt)| {
            let tensor = match *place {
                OutputAt::Outside => leaf.retaken(outer(leaf.root()), &size)?,
                OutputAt::Param(param) => leaf.retaken(params[param].clone(), &size)?,
                OutputAt::Root(result) => leaf.retaken(roots[result].clone(), &size)?,
                OutputAt::Alone(result) => roots[result].clone(),
            };
            Ok(tensor.marked_like(leaf))
        };
        self.leaves.iter().map(rebuild).collect()
    }
}

/// The root `tensor`, which nothing else holds, with other strides.
pub(crate) fn restrided(tensor: Tensor, strides: Option<Strides>) -> Result<Tensor> {
    let node = match tensor.backing() {
        _ if strides.is_none() => return Ok(tensor),
        Backing::Traced(traced) => with_frame(|frame| frame.node(traced.value)),
        _ => crate::tensor::TensorNode::stored(tensor.variable()?),
    };
    Ok(node.with_strides(strides).into())
}

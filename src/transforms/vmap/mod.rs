//! Mapping a function over a batch, as one computation.
//!
//! The function is traced on one example. Its graph is then replayed with a leading dim on each value
//! that depends on the batch.

mod calls;
mod examples;
mod replay;
mod scan;

use cranegrad_ir::{DType, Op, Type};

use crate::error::{Result, error};
use crate::tensor::trace::scan::with_one_size;
use crate::tensor::trace::{self, Param, Recording};
use crate::tensor::tree::{self, Tree};
use crate::tensor::{Marks, Tensor};
pub(crate) use examples::{StartOrder, examples_sharing};
use replay::Item;

/// Applies `function` to each position of dim 0 of the tensors of `batch`, and stacks the results.
///
/// What all the examples share, it should capture. It is traced once, and may write to its argument;
/// to what it captures, it may write only values that are the same for every example. A captured
/// [`Generator`](crate::Generator) gives each example its own draws. The results are fresh tensors.
///
/// ```
/// use cranegrad::{Tensor, grad, vmap};
///
/// let w = Tensor::from_slice(&[1.0_f32, 2.0], [2])?;
/// let xs = Tensor::from_slice(&[1.0_f32, 0.0, 1.0, 1.0], [2, 2])?;
/// let per_example = vmap(&xs, |x| grad(&w, |w| w.matmul(x)?.square()))?;
/// assert_eq!(per_example.to_vec::<f32>()?, [2.0, 0.0, 6.0, 6.0]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn vmap<T: Tree, R: Tree>(batch: &T, function: impl FnOnce(&T) -> Result<R>) -> Result<R> {
    let (leaves, output) = map_leaves(&tree::flatten(batch)?.leaves, |examples| {
        let output = function(&tree::with_leaves(batch, examples)?)?;
        Ok((tree::flatten(&output)?.leaves, output))
    })?;
    let like =
        |(new, old): (Tensor, Tensor)| new.frozen(old.is_frozen()).unreached_if(old.is_unreached());
    tree::with_leaves(&output, leaves.into_iter().zip(tree::leaves(&output)).map(like).collect())
}

/// [`vmap`] over a list, for a function that also gives something else.
fn map_leaves<R>(
    leaves: &[Tensor],
    function: impl FnOnce(Vec<Tensor>) -> Result<(Vec<Tensor>, R)>,
) -> Result<(Vec<Tensor>, R)> {
    let (size, mut inputs) = trace::named("vmap", leaves, || with_one_size(leaves))?;
    let param = |leaf: &Tensor| {
        let Param { ty, access, marks, placement, .. } = Param::like(leaf);
        let example = Type::new(ty.dtype, &ty.shape[1..]);
        let marks = Marks { weak: false, ..marks };
        Param { access, placement, marks, ..Param::new(example) }
    };
    let params = leaves.iter().map(param).chain([Param::new(Type::scalar(DType::I64))]);
    let body = |mut own: Vec<Tensor>| {
        let number = own.pop().expect("it was declared last");
        let like = |(own, leaf): (Tensor, &Tensor)| own.unreached_if(leaf.is_unreached());
        let own: Vec<_> = own.into_iter().zip(leaves).map(like).collect();
        examples::within(number, &own, leaves, || function(own.clone()))
    };
    let Recording { graph, captures, output } = trace::record_nested(params, body)?;

    inputs.push(trace::named("vmap", [], || trace::apply(Op::Iota(size.clone()), &[]))?);
    let mapped = inputs.len();
    inputs.extend(captures);
    let functional = trace::functionalise(&graph, &inputs)?;
    let item = |(position, tensor): (usize, &Tensor)| Item {
        tensor: tensor.clone(),
        is_batched: position < mapped,
    };
    let targets =
        std::iter::repeat_n(None, graph.results().len()).chain(functional.written.iter().map(Some));
    let result = |(item, target): (Item, Option<&usize>)| match target {
        Some(&input) if input >= mapped && item.is_batched => {
            let cause = error!(
                Alias,
                "a captured tensor is written with values that differ by example; so is a captured `Generator` by a draw that only some examples make, so `split` it before the branch or the loop"
            );
            Err(cause.in_op("vmap", [inputs[input].describe()]))
        }
        Some(&input) if input >= mapped => item.tensor.copied(),
        _ => item.batched(&size)?.copied()?.contiguous(),
    };
    let results = trace::write_back(&inputs, &functional.written, || {
        let items = replay::replay(&functional.graph, inputs.iter().enumerate().map(item), &size)?;
        items.into_iter().zip(targets).map(result).collect()
    })?;
    Ok((results, output))
}

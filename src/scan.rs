//! Loops whose body is traced once.

use cranegrad_ir::passes::Functional;
use cranegrad_ir::{Builder, Graph, Scan, Size, Type};

use crate::error::{IrResult, Result, ensure};
use crate::tensor::{Access, Marks, Tensor};
use crate::trace::{self, Param, Recording};
use crate::tree::{self, Tree};
use crate::vmap::with_one_size;

/// Runs `step` on each position of dim 0 of the tensors of `xs`, in order. It maps a carry and that
/// position to the next carry and an output. The results are the last carry, and the outputs stacked.
///
/// `step` is compiled once, whatever the length; [`Tensor::arange`] makes a sequence to count with.
/// The step may write to its carry and to what it captures, so a captured
/// [`Generator`](crate::Generator) draws anew each time. Backward stores each carry and runs the
/// steps again, so an opaque op must then be pure.
///
/// The carry must keep its structure, shapes and dtypes. But a Rust number in it takes the dtype that
/// the step gives it, and a [frozen](Tensor::frozen) tensor is thawed if its successor is not frozen.
/// `step` is then traced again, with that carry; otherwise it is traced once.
///
/// ```
/// use cranegrad::{Tensor, scan};
///
/// let xs = Tensor::from_slice(&[1.0_f32, 2.0, 3.0], [3])?;
/// let zero = Tensor::from_slice(&[0.0_f32], [])?;
/// let (last, earlier) = scan(&zero, &xs, |sum, x| Ok((sum.mul(10)?.add(x)?, sum.clone())))?;
/// assert_eq!(last.item::<f32>()?, 123.0);
/// assert_eq!(earlier.to_vec::<f32>()?, [0.0, 1.0, 12.0]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn scan<C: Tree, X: Tree, Y: Tree>(
    init: &C,
    xs: &X,
    mut step: impl FnMut(&C, &X) -> Result<(C, Y)>,
) -> Result<(C, Y)> {
    let (initial, sequences) = (tree::flatten(init)?, tree::flatten(xs)?.leaves);
    let mut first = initial.leaves.clone();
    let (length, sequences) = trace::named("scan", &sequences, || with_one_size(&sequences))?;
    let Recording { graph, captures, output } = loop {
        let recording = record_step(&first, &sequences, |carry, x| {
            let output =
                step(&tree::with_leaves(init, carry.clone())?, &tree::with_leaves(xs, x)?)?;
            let next = tree::flatten(&output.0)?;
            trace::named("scan", &first, || {
                ensure!(next.is_like(&initial), Argument, "the carry's structure changed");
                Ok(())
            })?;
            let is_final = !first.iter().zip(&next.leaves).any(|(first, next)| yields(first, next));
            Ok((if is_final { tree::flatten(&output)?.leaves } else { carry }, (output, is_final)))
        })?;
        let ((next, _), false) = &recording.output else { break recording };
        let pairs = first.iter().zip(tree::leaves(next));
        first = pairs.map(|(first, next)| adapted(first, &next)).collect::<Result<_>>()?;
    };
    let mut results = run_steps(&graph, [&first, &sequences, &captures], (&length, false))?;
    let (output, _) = output;
    for ((last, first), next) in results.iter_mut().zip(&first).zip(tree::leaves(&output.0)) {
        let marks = Marks { frozen: next.is_frozen(), ..first.marks().lasting() };
        *last = last.clone().with_marks(marks);
    }
    tree::with_leaves(&output, results)
}

/// Whether the `first` carry has to become more like the `next`, so that one trace serves every step.
/// It only ever loses a mark or widens its kind, so this ends.
fn yields(first: &Tensor, next: &Tensor) -> bool {
    (first.is_frozen() && !next.is_frozen()) || takes_dtype(first, next)
}

fn takes_dtype(first: &Tensor, next: &Tensor) -> bool {
    let (own, other) = (first.dtype().kind(), next.dtype().kind());
    first.marks().weak && (other > own || (other == own && !next.marks().weak))
}

/// `first`, having [yielded](yields) to `next`.
fn adapted(first: &Tensor, next: &Tensor) -> Result<Tensor> {
    let frozen = first.is_frozen() && next.is_frozen();
    if !takes_dtype(first, next) {
        return Ok(first.frozen(frozen));
    }
    let converted = trace::named("scan", [first], || first.fitted(next.dtype()))?;
    Ok(converted.with_marks(Marks { weak: next.marks().weak, frozen, ..Marks::default() }))
}

/// Traces `step`, which gives the carries and then the outputs, and anything else that it wants to
/// keep.
pub(crate) fn record_step<R>(
    first: &[Tensor],
    xs: &[Tensor],
    step: impl FnOnce(Vec<Tensor>, Vec<Tensor>) -> Result<(Vec<Tensor>, R)>,
) -> Result<Recording<R>> {
    let marks = |x: &Tensor| Marks { dynamic: 0, ..x.marks() };
    let carry = |x: &Tensor| Param {
        access: if x.marks().weak { Access::Fixed("it is a Rust number") } else { Access::Free },
        marks: marks(x),
        placement: x.placement(),
        ..Param::new(x.ty().clone())
    };
    let position = |x: &Tensor| Param {
        access: Access::Fixed("it is a position of a sequence that is being scanned"),
        marks: marks(x),
        placement: x.placement(),
        ..Param::new(Type::new(x.dtype(), &x.ty().shape[1..]))
    };
    let params = first.iter().map(carry).chain(xs.iter().map(position));
    trace::record(trace::current_symbols().unwrap_or_default(), params, |mut carries| {
        let positions = carries.split_off(first.len());
        let (mut results, kept) = step(carries, positions)?;
        for (next, first) in results.iter_mut().zip(first) {
            *next = trace::named("scan", [first], || {
                let (own, dtype) = (next.dtype(), first.dtype());
                let fits = own.kind() <= dtype.kind();
                ensure!(fits, DType, "the next carry must have the dtype {dtype}, not {own}");
                next.with_type(first.ty(), "the next carry")
            })?;
        }
        Ok((results, kept))
    })
}

/// Runs the loop whose step was traced into `graph`.
pub(crate) fn run_steps(
    graph: &Graph,
    [first, xs, captures]: [&[Tensor]; 3],
    (length, is_reversed): (&Size, bool),
) -> Result<Vec<Tensor>> {
    // The carries are the loop's own, so only a write to a capture shows outside.
    let own = first.iter().map(Tensor::copied).collect::<Result<Vec<_>>>()?;
    let inputs = [&own, xs, captures].concat();
    let functional = trace::functionalise(graph, &inputs)?;
    let written: Vec<_> =
        functional.written.iter().copied().filter(|&at| at >= first.len()).collect();
    let unwritten = (first.len()..inputs.len()).filter(|at| !written.contains(at));
    let order: Vec<_> = (0..first.len()).chain(written.iter().copied()).chain(unwritten).collect();

    let body = carrying_writes(&functional, &order, first.len(), written.len())?;
    let scan = Scan {
        body,
        length: length.clone(),
        carries: first.len() + written.len(),
        xs: xs.len(),
        is_reversed,
    };
    let operands: Vec<_> = order.iter().map(|&at| &inputs[at]).collect();
    trace::write_back(&inputs, &written, || {
        let run = || trace::apply_all(scan.into_op(), &operands);
        let mut results = trace::named("scan", first, run)?.into_vec();
        results[first.len()..].rotate_left(written.len());
        Ok(results)
    })
}

/// The step, with its parameters in this `order`, and its last `written` results among the carries.
fn carrying_writes(
    step: &Functional,
    order: &[usize],
    carries: usize,
    written: usize,
) -> Result<Graph> {
    let (graph, mut b) = (&step.graph, Builder::new());
    let mut args = graph.params().to_vec();
    order.iter().for_each(|&at| args[at] = b.param(graph.ty(graph.params()[at]).clone()));
    let results = b.inline(graph, &args).lift()?;
    let outputs = &results[carries..results.len() - step.written.len()];
    Ok(b.finish([&results[..carries], &results[results.len() - written..], outputs].concat()))
}

/// Applies `scan` by tracing its body again, which puts in the derivatives that are pending there.
pub(crate) fn retraced(scan: &Scan, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let [first, xs, shared] = scan.parts(operands);
    let step = |carries: Vec<Tensor>, positions: Vec<Tensor>| {
        Ok((trace::replay(&scan.body, &[&carries, &positions, shared].concat())?, ()))
    };
    let Recording { graph, captures, .. } = record_step(first, xs, step)?;
    run_steps(&graph, [first, xs, &captures], (&scan.length, scan.is_reversed))
}

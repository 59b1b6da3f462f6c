//! Loops whose body is traced once.

use cranegrad_ir::Course;

use crate::error::{Result, ensure};
use crate::tensor::trace::scan::{record_step, run_steps, with_one_size};
use crate::tensor::trace::{self, Recording};
use crate::tensor::tree::{self, Tree};
use crate::tensor::{Marks, Tensor};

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
    let sequences = tree::flatten(xs)?.leaves;
    let (length, sequences) = trace::named("scan", &sequences, || with_one_size(&sequences))?;
    let course = Course { length: &length, is_reversed: false, guard: None };
    run_loop(init, &sequences, course, |carry, x| step(carry, &tree::with_leaves(xs, x)?))
}

/// [`scan`] over the tensors `sequences`, with any `course`.
pub(super) fn run_loop<C: Tree, Y: Tree>(
    init: &C,
    sequences: &[Tensor],
    course: Course,
    mut step: impl FnMut(&C, Vec<Tensor>) -> Result<(C, Y)>,
) -> Result<(C, Y)> {
    let initial = tree::flatten(init)?;
    let mut first = initial.leaves.clone();
    let Recording { graph, captures, output } = loop {
        let recording = record_step(&first, sequences, |carry, x| {
            let output = step(&tree::with_leaves(init, carry.clone())?, x)?;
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
    let mut results = run_steps(&graph, [&first, sequences, &captures], course)?;
    let (output, _) = output;
    for ((last, first), next) in results.iter_mut().zip(&first).zip(tree::leaves(&output.0)) {
        let marks = Marks { frozen: next.is_frozen(), ..first.marks().lasting() };
        *last = last.clone().with_marks(marks);
    }
    tree::with_leaves(&output, results)
}

/// Whether the `first` carry has to become more like the `next`, so that one trace serves every step.
/// A carry only ever loses a mark or widens its kind, so retracing ends.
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

//! Recording a loop's step, and applying the loop.

use cranegrad_ir::{Course, Graph, Scan, Size, Type};

use super::{Param, Recording};
use crate::error::{Result, ensure, error};
use crate::tensor::{Access, Marks, Tensor};

/// The size of dim 0, and `leaves` with that very expression for it.
pub(crate) fn with_one_size(leaves: &[Tensor]) -> Result<(Size, Vec<Tensor>)> {
    let have_dims = leaves.iter().all(|leaf| leaf.rank() > 0);
    ensure!(have_dims, Shape, "a tensor of rank 0 has no dim to go along");
    let first = leaves.first().ok_or_else(|| error!(Argument, "there is no tensor to go along"))?;
    let size = first.ty().shape[0].clone();
    let conform =
        |leaf: &Tensor| leaf.with_shape(&leaf.ty().with_size(0, &size).shape, "each tensor");
    Ok((size.clone(), leaves.iter().map(conform).collect::<Result<_>>()?))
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
    super::record_nested(params, |mut carries| {
        super::with_frame(|frame| frame.is_step = true);
        let positions = carries.split_off(first.len());
        let (mut results, kept) = step(carries, positions)?;
        for (next, first) in results.iter_mut().zip(first) {
            *next = super::named("scan", [first], || {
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
    Course { length, is_reversed, guard }: Course,
) -> Result<Vec<Tensor>> {
    // The carries are the loop's own, so only a write to a capture shows outside.
    let own = first.iter().map(Tensor::copied).collect::<Result<Vec<_>>>()?;
    let inputs = [&own, xs, captures].concat();
    let functional = super::functionalise(graph, &inputs)?;
    let written: Vec<_> =
        functional.written.iter().copied().filter(|&at| at >= first.len()).collect();
    let unwritten = (first.len()..inputs.len()).filter(|at| !written.contains(at));
    let order: Vec<_> = (0..first.len()).chain(written.iter().copied()).chain(unwritten).collect();

    // Each capture that the step writes becomes one more carry.
    let step = super::with_params_in_order(&functional.graph, &order)?;
    let all = step.results();
    let outputs = &all[first.len()..all.len() - functional.written.len()];
    let results = [&all[..first.len()], &all[all.len() - written.len()..], outputs].concat();
    let (body, carries) = (step.with_results(results), first.len() + written.len());
    let scan = Scan { body, length: length.clone(), carries, xs: xs.len(), is_reversed, guard };
    let operands: Vec<_> = order.iter().map(|&at| &inputs[at]).collect();
    super::write_back(&inputs, &written, || {
        let run = || super::apply_all(scan.into_op(), &operands);
        let mut results = super::named("scan", first, run)?.into_vec();
        results[first.len()..].rotate_left(written.len());
        Ok(results)
    })
}

/// Applies `scan` by tracing its body again, which puts in the derivatives that are pending there.
pub(super) fn retraced(scan: &Scan, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let [first, xs, shared] = scan.parts(operands);
    let step = |carries: Vec<Tensor>, positions: Vec<Tensor>| {
        Ok((super::replay(&scan.body, &[&carries, &positions, shared].concat())?, ()))
    };
    let Recording { graph, captures, .. } = record_step(first, xs, step)?;
    run_steps(&graph, [first, xs, &captures], scan.course())
}

/// Traces a branch, which takes only what it captures.
pub(crate) fn record_branch<R>(
    branch: impl FnOnce() -> Result<(Vec<Tensor>, R)>,
) -> Result<Recording<R>> {
    record_step(&[], &[], |_, _| branch())
}

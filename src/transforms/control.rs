//! Branches and loops that data decides. Outside a trace they are Rust's own, and inside, guarded scans.

use cranegrad_ir::{Course, DType, Guard, Scan};

use super::scan::run_loop;
use crate::error::{Result, ensure};
use crate::tensor::trace::scan::{record_branch, record_step, run_steps};
use crate::tensor::trace::{self, Recording};
use crate::tensor::tree::{self, Tree};
use crate::tensor::{Marks, Tensor};

/// What `then` gives if the one `bool` of `predicate` is true, and else what `otherwise` gives.
///
/// Only the branch that is taken runs, writes, or has a gradient, and the results are fresh tensors. In a
/// trace, both are traced, and must give the same structure, shapes and dtypes, but for Rust numbers.
/// Backward runs the branch again, so an opaque op must then be pure.
///
/// Under [`vmap`](crate::vmap), a branch runs if any example takes it, and each example gets its own.
///
/// ```
/// use cranegrad::{Tensor, cond, grad, jit};
///
/// let slope = jit(|x: &Tensor| grad(x, |x| cond(&x.gt(0)?, || x.sqrt(), || x.neg())));
/// assert_eq!(slope.call(&Tensor::from_slice(&[4.0], [])?)?.item::<f64>()?, 0.25);
/// assert_eq!(slope.call(&Tensor::from_slice(&[0.0], [])?)?.item::<f64>()?, -1.0);
/// assert_eq!(slope.compiles(), 1);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn cond<R: Tree>(
    predicate: &Tensor,
    then: impl FnOnce() -> Result<R>,
    otherwise: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let flag = flag("cond", predicate)?;
    if !trace::is_open() {
        return fresh(&if flag.item()? { then() } else { otherwise() }?);
    }
    let branches = [Branch::of(then)?, Branch::of(otherwise)?];
    let mut results = trace::named("cond", [predicate], || Branch::zeros(&branches))?;
    let marks: Vec<_> = results.iter().map(Tensor::marks).collect();
    for (branch, is_taken) in branches.iter().zip([flag.clone(), flag.logical_not()?]) {
        results = branch.run_if(&is_taken, &results)?;
    }
    let marked = results.into_iter().zip(marks).map(|(result, marks)| result.with_marks(marks));
    tree::with_leaves(&branches[0].0.output, marked.collect())
}

/// Applies `body` to `init`, and to what that gives, for as long as `condition` gives true.
///
/// The carry is that of [`scan`](crate::scan), and `body` is traced as its step is. Forward mode and
/// [`vmap`](crate::vmap) take any loop. Reverse mode needs `max_steps`, and stores that many carries. It
/// is an error if `condition` still holds after them.
///
/// ```
/// use cranegrad::{Tensor, jit, while_loop};
///
/// let root = jit(|a: &Tensor| {
///     let is_rough = |x: &Tensor| x.square()?.sub(a)?.abs()?.gt(1e-12);
///     while_loop(a, None, is_rough, |x| x.add(a.div(x)?)?.mul(0.5))
/// });
/// assert_eq!(root.call(&Tensor::from_slice(&[16.0], [])?)?.item::<f64>()?.round(), 4.0);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn while_loop<C: Tree>(
    init: &C,
    max_steps: Option<usize>,
    mut condition: impl FnMut(&C) -> Result<Tensor>,
    mut body: impl FnMut(&C) -> Result<C>,
) -> Result<C> {
    let length = max_steps.map_or(Scan::ENDLESS, |steps| steps.min(Scan::ENDLESS as usize) as i64);
    let mut flagged = |carry: C| Ok((flag("while_loop", &condition(&carry)?)?, carry));
    let mut last = flagged(fresh(init)?)?;
    if trace::is_open() {
        let course =
            Course { length: &length.into(), is_reversed: false, guard: Some(Guard::Carry) };
        (last, ()) =
            run_loop(&last, &[], course, |(_, carry), _| Ok((flagged(body(carry)?)?, ())))?;
    } else {
        for _ in 0..length {
            if !last.0.item::<bool>()? {
                break;
            }
            last = flagged(fresh(&body(&last.1)?)?)?;
        }
    }
    let (goes_on, carry) = last;
    let fault = format!("the condition still holds after {length} steps");
    trace::named("while_loop", [], || goes_on.ensure(&goes_on.logical_not()?, &fault))?;
    Ok(carry)
}

/// Tensors that share no storage, as a trace gives them.
fn fresh<T: Tree>(tensors: &T) -> Result<T> {
    tree::map(tensors, |leaf| if leaf.marks().weak { Ok(leaf.clone()) } else { leaf.copied() })
}

/// `predicate`, with rank 0.
fn flag(name: &str, predicate: &Tensor) -> Result<Tensor> {
    trace::op(name, [predicate], || {
        ensure!(predicate.dtype() == DType::Bool, DType, "the condition must be bool");
        ensure!(predicate.numel() == 1, Shape, "the condition must have one element");
        Ok(predicate.reshape_to(&[])?.with_marks(Marks::default()))
    })
}

struct Branch<R>(Recording<R>);

impl<R: Tree> Branch<R> {
    fn of(branch: impl FnOnce() -> Result<R>) -> Result<Branch<R>> {
        record_branch(|| branch().and_then(|output| Ok((tree::flatten(&output)?.leaves, output))))
            .map(Branch)
    }

    /// Zeros like the results of both.
    fn zeros([then, otherwise]: &[Branch<R>; 2]) -> Result<Vec<Tensor>> {
        let (first, second) = (tree::flatten(&then.0.output)?, tree::flatten(&otherwise.0.output)?);
        ensure!(first.is_like(&second), Argument, "the branches give different structures");
        let zeros = |(a, b): (&Tensor, &Tensor)| {
            let order = |x: &Tensor| (!x.marks().weak, x.dtype().kind());
            let (like, other) = if order(a) < order(b) { (b, a) } else { (a, b) };
            let converts = other.marks().weak && other.dtype().kind() <= like.dtype().kind();
            ensure!(converts || a.dtype() == b.dtype(), DType, "the branches give {a:?} and {b:?}");
            let marks = Marks {
                weak: like.marks().weak,
                frozen: a.is_frozen() && b.is_frozen(),
                ..Marks::default()
            };
            Ok(Tensor::zeros_of(like.ty())?.with_marks(marks))
        };
        first.leaves.iter().zip(&second.leaves).map(zeros).collect()
    }

    /// The branch's results if `is_taken`, and otherwise `others`.
    fn run_if(&self, is_taken: &Tensor, others: &[Tensor]) -> Result<Vec<Tensor>> {
        let guard = [is_taken.unsqueeze(0)?];
        let step = |_, _| {
            let results = trace::inline(&self.0.graph, &self.0.captures)?;
            let fitted = |(result, like): (&Tensor, &Tensor)| {
                trace::named("cond", [result], || {
                    result.to(like.dtype())?.with_shape(&like.ty().shape, "each branch's result")
                })
            };
            Ok((results.iter().zip(others).map(fitted).collect::<Result<_>>()?, ()))
        };
        let Recording { graph, captures, .. } = record_step(others, &guard, step)?;
        let course = Course { length: &1.into(), is_reversed: false, guard: Some(Guard::Sequence) };
        trace::named("cond", [], || run_steps(&graph, [others, &guard, &captures], course))
    }
}

//! Forward and backward as two compiled programs, for when the cotangent comes later.

mod programs;

use std::any::type_name;

pub(crate) use programs::{SplitCall, SplitPrograms};

use super::signature::Signature;
use super::{Args, Jit, arguments, may_write_expanded};
use crate::error::{Result, ensure, error};
use crate::program::report::{self, Report};
use crate::runtime::activity;
use crate::tensor::tree::{self, Tree};
use crate::tensor::{Tensor, trace};
use crate::transforms::grad::{self, Pullback, TracedFunction};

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
        let params = tree::consume(call.leaves.clone(), None, |leaves| args.rebuild_parts(leaves))?;
        let inline = || grad::vjp(&params, |p| self.in_own_mode(|| (self.function)(A::lend(p))));
        if trace::is_open() {
            return inline();
        }
        let by_run = || {
            if !call.leaves.iter().any(Tensor::requires_grad) {
                let why = "it writes to an argument that shares storage, or captures a tensor on the tape";
                activity::note_recompile(format!(
                    "{}: `vjp` traces it at each call, as {why}",
                    type_name::<F>()
                ));
            }
            inline()
        };
        let (entry, sizes) =
            match self.splits.find_or_insert::<F>(&call, || self.trace_split(&args)) {
                Err(error) if may_write_expanded(&error, &call) => return by_run(),
                found => found?,
            };
        let mut args = SplitCall { leaves: call.leaves.clone(), sizes: sizes.to_vec() };
        let Some((output, saved)) = entry.1.forward(&mut args)? else { return by_run() };

        let cotangents = entry.1.cotangents(&args);
        let backward = move |seeds: Vec<Tensor>| {
            ensure!(!trace::is_open(), TraceEnded, "a compiled pullback is no part of a trace");
            entry.1.backward(&seeds, &[], &args, &saved, &[])?.ok_or_else(|| {
                error!(
                    Alias,
                    "backward's inputs must be off the tape, and share nothing that it writes"
                )
            })
        };
        Ok((output, Pullback::new(params, cotangents, Box::new(backward))))
    }

    /// [Inspects](Jit::inspect) the forward and the backward program of [`Jit::vjp`].
    pub fn inspect_vjp<A: Args, R: Tree>(&self, args: A) -> Result<(Report, Report)>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        ensure!(!trace::is_open(), Argument, "a function cannot be inspected inside a trace");
        let leaves = arguments(&args)?.leaves;
        let (traced, mut forward) = report::watch(|| self.trace_split(&args));
        let (signature, programs) = traced?;
        let args = SplitCall { leaves, sizes: signature.examples.to_vec() };
        let backward = programs.inspect(&args, &mut forward)?;
        Ok((forward, backward))
    }

    fn trace_split<A: Args, R: Tree>(&self, args: &A) -> Result<(Signature, SplitPrograms)>
    where
        F: for<'a> Fn(A::Traced<'a>) -> Result<R>,
    {
        let (signature, recording) = self.splits.trace(args, |leaves, sizes| {
            let function = TracedFunction::new(&leaves, |leaves| {
                Ok((self.apply(args, leaves, Some(sizes))?, ()))
            })?;
            let programs =
                self.in_own_mode(|| SplitPrograms::new(*function, self.settings(), false))?;
            Ok((Vec::new(), programs))
        })?;
        Ok((signature, recording.output))
    }
}

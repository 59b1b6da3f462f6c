//! One trace of a function, ready to be called.

use std::any::Any;

use cranegrad_ir::Graph;

use super::{evaluated, root_of};
use crate::error::{Result, error};
use crate::tensor::Tensor;
use crate::tensor::runner::{GraphRunner, Settings};
use crate::tensor::trace::{Outputs, Recording};
use crate::tensor::tree::{self, Tree};

/// A trace claims none of its tensors, so that it shows when the user's program has let go of one.
pub(super) struct Trace {
    pub runner: GraphRunner,
    pub captures: Vec<Tensor>,
    /// What the function returned when it was traced. Each call's outputs take its leaves' places.
    output: Box<dyn Any + Send + Sync>,
    outputs: Outputs,
}

impl Trace {
    pub fn new<R: Tree>(recording: Recording<(R, Outputs, Settings)>) -> Result<Trace> {
        let Recording { graph, captures, output: (output, outputs, settings) } = recording;
        Ok(Trace {
            runner: GraphRunner::new(graph, settings),
            captures: captures.iter().map(Tensor::unclaimed).collect(),
            output: Box::new(tree::unclaimed(&output)?),
            outputs,
        })
    }

    /// The function's output for these `leaves`, unless [`GraphRunner::run`] declines.
    pub fn run<R: Tree>(&self, leaves: &[Tensor], sizes: &[i64]) -> Result<Option<R>> {
        let with_captures: Vec<_>;
        let mut inputs = leaves;
        if !self.captures.is_empty() {
            with_captures = leaves.iter().chain(&self.captures).map(Tensor::unclaimed).collect();
            inputs = &with_captures;
        }
        let sizes = &mut sizes.into();
        let Some(results) = self.runner.run_into(inputs, sizes, &[])? else { return Ok(None) };
        let leaves =
            self.outputs.rebuild(inputs, Tensor::clone, results, root_of, evaluated(sizes))?;
        let output = self.output.downcast_ref().expect("a function has one return type");
        tree::with_parts(output, leaves, self.outputs.sizes(sizes)).map(Some)
    }
}

/// Fails unless a function did the same in two traces for the same types. Each is a graph and its captures.
pub(crate) fn check_same([before, now]: [(&Graph, &[Tensor]); 2]) -> Result<()> {
    let [old_text, new_text] = [before.0, now.0].map(Graph::to_string);
    let change = match old_text.lines().zip(new_text.lines()).find(|(old, new)| old != new) {
        Some((old, new)) => format!("`{}` is now `{}`", old.trim(), new.trim()),
        None if let Some(capture) = changed_capture(before.1, now.1)? => {
            format!("it captures another {capture:?}")
        }
        None => return Ok(()),
    };
    let cause = error!(
        Argument,
        "the function depends on something that has changed since it was traced, and must be an \
         argument: {change}"
    );
    Err(cause.named("jit"))
}

/// The first capture that has changed. Data that the function makes itself is a new capture at each
/// trace, so its bits are compared.
fn changed_capture<'a>(before: &[Tensor], now: &'a [Tensor]) -> Result<Option<&'a Tensor>> {
    let bits = |tensor: &Tensor| tensor.variable()?.lazy.array()?.collect(|bits| bits);
    for (old, new) in before.iter().zip(now).filter(|(_, new)| new.param_number().is_none()) {
        if old.identity() != new.identity() && (new.is_claimed() || bits(old)? != bits(new)?) {
            return Ok(Some(new));
        }
    }
    Ok(None)
}

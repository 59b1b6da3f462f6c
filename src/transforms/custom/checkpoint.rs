//! Computing again in place of saving.

use cranegrad_ir::{Call, CallKind, Callee};

use super::call;
use crate::error::Result;
use crate::tensor::trace::{self, Recording};
use crate::tensor::tree::{self, Tree};

/// Runs `function`, and has backward run it again in place of keeping its intermediates.
///
/// It is traced, in `jit` and by tape alike, so it cannot read data. Its outputs are fresh tensors.
/// Its writes happen once, and an opaque op that backward would need again must be pure.
///
/// ```
/// use cranegrad::{Tensor, checkpoint, grad};
///
/// let x = Tensor::from_slice(&[0.0_f64], [1])?;
/// let gradient = grad(&x, |x| checkpoint(|| x.exp()?.mul(2)?.square()))?;
/// assert_eq!(gradient.item::<f64>()?, 8.0);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn checkpoint<R: Tree>(function: impl FnOnce() -> Result<R>) -> Result<R> {
    let recording = trace::record_nested([], |_| {
        let output = function()?;
        let leaves = tree::flatten(&output)?.leaves;
        Ok((leaves.clone(), (output, leaves)))
    });
    let Recording { graph, captures, output: (output, leaves) } = recording?;
    let callee = Callee { name: "checkpoint".into(), ..Callee::default() };
    let call =
        Call { callee, kind: CallKind::Traced { body: graph, outputs: 0, saved: Vec::new() } };
    let results = trace::named("checkpoint", &captures, || call::apply(call, &captures))?;
    let marked = results.into_iter().zip(&leaves).map(|(result, leaf)| result.marked_like(leaf));
    tree::with_leaves(&output, marked.collect())
}

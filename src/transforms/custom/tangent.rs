//! A custom op in forward mode: by its own rule, or by transposing its backward.

use cranegrad_ir::Graph;

use super::backward::Backward;
use super::call::claimed_traceable;
use crate::error::{ErrorKind, Result, ensure, error};
use crate::tensor::{Tensor, trace};
use crate::transforms::grad::{TracedFunction, replacing_trainable};

impl Backward {
    /// The outputs' tangents. `operands` are what was saved, and the tangents of the inputs at `wrt`.
    pub(super) fn tangents(&self, wrt: &[usize], operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let by_rule = self.traced(wrt, operands.clone(), |context, given| {
            let mut given = given.into_iter();
            let tangent = |(input, ty)| match wrt.contains(&input) {
                true => Ok(given.next().expect("a tangent for each")),
                false => Tensor::zeros_of(ty),
            };
            let tangents =
                self.inputs.iter().enumerate().map(tangent).collect::<Result<Vec<_>>>()?;
            let Some(found) = self.op.jvp(context, &tangents).map_err(claimed_traceable)? else {
                return Ok(Vec::new());
            };
            let (given, outputs) = (found.len(), self.outputs.len());
            ensure!(given == outputs, Argument, "it gave {given} tangents for {outputs} outputs");
            found.iter().zip(&self.outputs).map(|(x, ty)| x.with_type(ty, "a tangent")).collect()
        })?;
        if by_rule.is_empty() { self.transposed(wrt, operands) } else { Ok(by_rule) }
    }

    /// A backward that is linear in its gradients is the transpose of the map that is wanted.
    fn transposed(&self, wrt: &[usize], mut saved: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let needs_rule =
            |why: &str| error!(Gradient, "its backward {why}, so it needs a `jvp` rule of its own");
        let tangents = saved.split_off(self.outline.saved());
        let zeros = self.outputs.iter().map(Tensor::zeros_of).collect::<Result<Vec<_>>>()?;
        let backward = |grads: Vec<Tensor>| Ok((self.gradients(wrt, [saved, grads].concat())?, ()));
        let both = TracedFunction::new(&zeros, backward).and_then(|own| Ok((own.vjp()?, own)));
        let (vjp, traced) = both.map_err(|error| {
            if error.kind() == ErrorKind::Gradient { needs_rule("is opaque") } else { error }
        })?;
        if !traced.written.is_empty() {
            return Err(needs_rule("writes"));
        }
        let residuals = vjp.forward.results()[traced.outputs.results.len()..].to_vec();
        let forward = vjp.forward.with_results(residuals);
        if depends_on_first(&forward, zeros.iter().filter(|zero| zero.is_trainable()).count()) {
            return Err(needs_rule("is not linear"));
        }
        let args = [tangents, trace::replay(&forward, &traced.inputs)?].concat();
        Ok(replacing_trainable(&zeros, trace::replay(&vjp.backward, &args)?))
    }
}

/// Whether a result of `graph` is computed from one of its first `count` parameters.
fn depends_on_first(graph: &Graph, count: usize) -> bool {
    let args = (0..graph.params().len()).map(|param| param < count);
    let spread = |inst: &cranegrad_ir::Inst, operands: &[bool]| {
        Ok::<_, ()>(inst.results.iter().map(|_| operands.contains(&true)).collect())
    };
    graph.replay(args, spread).is_ok_and(|results| results.contains(&true))
}

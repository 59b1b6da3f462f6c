//! Running a custom op's backward, when differentiation comes to need it.

use std::sync::Arc;

use cranegrad_ir::{Size, Sweep, Type};

use super::call::claimed_traceable;
use super::context::Outline;
use super::opaque::{self, Opaque};
use super::{Context, CustomOp};
use crate::error::{Result, ensure, error};
use crate::tensor::trace::{self, Param, Recording};
use crate::tensor::{Access, Tensor};

const SAVED: &str = "it is what forward saved; use `Context::save_mut` to write to an input";

pub(super) struct Backward {
    pub op: Arc<dyn CustomOp>,
    declared: Option<Opaque>,
    pub inputs: Vec<Type>,
    pub outputs: Vec<Type>,
    /// Tensors of the forward's trace, which has ended: see [`Tensor::still_live`].
    mutable: Vec<Tensor>,
    sizes: Vec<Size>,
    pub outline: Outline,
}

impl Backward {
    pub fn new(
        op: Arc<dyn CustomOp>,
        [inputs, outputs]: [&[Tensor]; 2],
        mutable: Vec<Tensor>,
        sizes: Vec<Size>,
        outline: Outline,
    ) -> Result<Backward> {
        let declared = op.opaque(inputs)?;
        let is_input =
            |x: &Tensor| inputs.iter().any(|input| input.identity() == x.root().identity());
        ensure!(mutable.iter().all(is_input), Argument, "only an input can be saved to be written");
        let may_write = declared.is_none() || mutable.is_empty();
        ensure!(may_write, Alias, "an opaque backward cannot write to an input");
        let [inputs, outputs] =
            [inputs, outputs].map(|all| all.iter().map(|x| x.ty().clone()).collect());
        let mutable = mutable.iter().map(Tensor::unclaimed).collect();
        Ok(Backward { op, declared, inputs, outputs, mutable, sizes, outline })
    }

    /// Computes the results of a [`CallKind::Derivative`](cranegrad_ir::CallKind) of the op.
    pub fn run(&self, sweep: Sweep, wrt: &[usize], operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let seeds: Vec<_> = operands[self.outline.saved()..].iter().map(Tensor::describe).collect();
        let outcome = match sweep {
            _ if wrt.iter().any(|&operand| operand >= self.inputs.len()) => Err(error!(
                Gradient,
                "forward used a tensor that needs a gradient, but is no input"
            )),
            Sweep::Tangent => self.tangents(wrt, operands),
            _ => self.gradients(wrt, operands),
        };
        outcome.map_err(|error| error.within(&format!("{}.{sweep}", self.op.name()), seeds))
    }

    /// The gradients of the inputs at `wrt`, from what was saved and the outputs' gradients.
    pub(super) fn gradients(&self, wrt: &[usize], operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let outline = self.needing(wrt);
        let types: Vec<_> = wrt.iter().map(|&input| self.inputs[input].clone()).collect();
        if let Some(declared) = &self.declared {
            return opaque::backward(&self.op, declared, outline, &self.sizes, &operands, types);
        }
        self.traced(wrt, operands, |context, grads| {
            let gradients = self.op.backward(context, &grads).map_err(claimed_traceable)?;
            needed(gradients, &outline.needs, &types)
        })
    }

    /// Runs `body` on the context and on the rest of `operands`. `body` has a trace of its own even
    /// by tape, so that it fails in the same way everywhere.
    pub(super) fn traced(
        &self,
        wrt: &[usize],
        operands: Vec<Tensor>,
        body: impl FnOnce(&Context, Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let param = |(position, operand): (usize, &Tensor)| {
            let is_saved = position < self.outline.saved();
            let access = if is_saved { Access::Fixed(SAVED) } else { Access::Free };
            Param { access, placement: operand.placement(), ..Param::new(operand.ty().clone()) }
        };
        let with_context = |params| {
            let (mut context, rest) = self.needing(wrt).fill(params, &self.sizes)?;
            context.mutable = self.mutable.iter().map(Tensor::still_live).collect::<Result<_>>()?;
            Ok((body(&context, rest)?, ()))
        };
        let params = operands.iter().enumerate().map(param);
        let Recording { graph, captures, .. } = trace::record_nested(params, with_context)?;
        trace::inline(&graph, &[operands, captures].concat())
    }

    fn needing(&self, wrt: &[usize]) -> Outline {
        let mut outline = self.outline.clone();
        outline.needs = (0..self.inputs.len()).map(|input| wrt.contains(&input).into()).collect();
        outline
    }
}

/// The `gradients` that `needs` marks, checked against `types`.
pub(super) fn needed(
    gradients: Vec<Option<Tensor>>,
    needs: &[i64],
    types: &[Type],
) -> Result<Vec<Tensor>> {
    let (given, inputs) = (gradients.len(), needs.len());
    ensure!(given == inputs, Argument, "it gave {given} gradients for {inputs} inputs");
    let needed = gradients.into_iter().enumerate().filter(|&(input, _)| needs[input] == 1);
    let check = |((input, gradient), ty): ((usize, Option<Tensor>), &Type)| match gradient {
        Some(gradient) => gradient.with_type(ty, &format!("the gradient of input {input}")),
        None => Tensor::zeros_of(ty),
    };
    needed.zip(types).map(check).collect()
}

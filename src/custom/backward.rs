//! Running a custom op's backward, when differentiation comes to need it.

use std::sync::Arc;

use cranegrad_ir::{Size, Type};

use super::CustomOp;
use super::call::claimed_traceable;
use super::context::Outline;
use super::opaque::{self, Opaque};
use crate::error::{Result, ensure};
use crate::tensor::{Access, Tensor};
use crate::trace::{self, Param, Recording};

const SAVED: &str = "it is what forward saved; use `Context::save_mut` to write to an input";

pub(super) struct Backward {
    op: Arc<dyn CustomOp>,
    declared: Option<Opaque>,
    inputs: Vec<Type>,
    /// Tensors of the forward's trace, which has ended: see [`Tensor::still_live`].
    mutable: Vec<Tensor>,
    sizes: Vec<Size>,
    outline: Outline,
}

impl Backward {
    pub fn new(
        op: Arc<dyn CustomOp>,
        inputs: &[Tensor],
        mutable: Vec<Tensor>,
        sizes: Vec<Size>,
        outline: Outline,
    ) -> Result<Backward> {
        let declared = op.opaque(inputs)?;
        let is_input =
            |x: &Tensor| inputs.iter().any(|input| input.identity() == x.root().identity());
        ensure!(mutable.iter().all(is_input), Argument, "only an input can be saved to be written");
        ensure!(
            declared.is_none() || mutable.is_empty(),
            Alias,
            "an opaque backward cannot write to an input"
        );
        let inputs = inputs.iter().map(|input| input.ty().clone()).collect();
        Ok(Backward { op, declared, inputs, mutable, sizes, outline })
    }

    /// The gradients of the call's operands at `wrt`. `operands` are roots that nothing else holds.
    pub fn run(&self, wrt: &[usize], operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let grads: Vec<_> = operands[self.outline.saved()..].iter().map(Tensor::describe).collect();
        let name = opaque::backward_name(self.op.name());
        self.gradients(wrt, operands).map_err(|error| error.within(&name, grads))
    }

    fn gradients(&self, wrt: &[usize], operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let are_inputs = wrt.iter().all(|&operand| operand < self.inputs.len());
        ensure!(
            are_inputs,
            Gradient,
            "forward used a tensor that needs a gradient, but is no input"
        );
        let mut outline = self.outline.clone();
        outline.needs = (0..self.inputs.len()).map(|input| wrt.contains(&input).into()).collect();
        let types: Vec<_> = wrt.iter().map(|&input| self.inputs[input].clone()).collect();
        if let Some(declared) = &self.declared {
            return opaque::backward(&self.op, declared, outline, &self.sizes, &operands, types);
        }
        // It has a trace of its own even by tape, so that it fails in the same way everywhere.
        let param = |(position, operand): (usize, &Tensor)| {
            let access =
                if position < outline.saved() { Access::Fixed(SAVED) } else { Access::Free };
            Param { access, ..Param::new(operand.ty().clone()) }
        };
        let params = operands.iter().enumerate().map(param);
        let recording =
            trace::record(trace::current_symbols().unwrap_or_default(), params, |params| {
                let (mut context, grads) = outline.fill(params, &self.sizes)?;
                context.mutable =
                    self.mutable.iter().map(Tensor::still_live).collect::<Result<_>>()?;
                let gradients = self.op.backward(&context, &grads).map_err(claimed_traceable)?;
                Ok((needed(gradients, &outline.needs, &types)?, ()))
            });
        let Recording { graph, captures, .. } = recording?;
        trace::inline(&graph, &[operands, captures].concat())
    }
}

/// Those of what a backward returned that `needs` marks, checked against `types`.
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
        None => Tensor::from(0).to(ty.dtype)?.broadcast_to(&ty.shape),
    };
    needed.zip(types).map(check).collect()
}

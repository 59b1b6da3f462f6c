//! Recording operations into graphs.
//!
//! Each thread has a stack of open traces: `jit` opens the outermost, and each `grad` and custom op
//! one more. [`apply`] is the one gate that every operation goes through. It appends to the
//! innermost trace or, if there is none, defers the work. A tensor from outside a trace becomes a
//! parameter of it.

mod constants;
mod environment;
mod foresee;
mod frame;
mod fresh;
mod mode;
mod outputs;
mod replay;
pub(crate) mod scan;
mod scope;
mod size;
mod symbols;
mod tape_views;

use cranegrad_ir::{Condition, Conditions, Op, Results, Type};
use smallvec::SmallVec;

pub(crate) use environment::{Environment, argument_of, cached_trace, note_root, with_environment};
use frame::with_frame;
pub(crate) use frame::{
    Param, Recording, Traced, check_live, current_symbols, device, is_open, record, record_nested,
};
pub(crate) use fresh::read_only;
pub(crate) use mode::Mode;
pub use mode::{no_grad, retain_graph};
pub(crate) use outputs::{Outputs, restrided};
pub(crate) use replay::{
    Derivative, functionalise, has_pending_derivative, inline, put_in_derivative, replay,
    with_params_in_order, write_back,
};
pub use scope::named;
pub use scope::named_scope;
pub(crate) use scope::{as_user, is_in_op, note_row_major, op, origin, running_op};
pub use size::Size;
pub(crate) use symbols::{
    Symbols, assume_equal, holds, is_up_to_data, refusing_stale_sizes, show_sharing,
};

use crate::error::{IrResult, Result, ensure};
use crate::tensor::{Tensor, tape};

/// Applies a primitive that has one result, as part of the operation that is running.
pub(crate) fn apply(op: Op, operands: &[&Tensor]) -> Result<Tensor> {
    scope::note(&op, operands.first().map(|x| x.ty()));
    match operands {
        [x] if op.is_view() => check_live(x).and_then(|()| x.take_view(op)),
        _ => {
            let is_unreached = Tensor::gives_unreached(&op, operands);
            Ok(apply_all(op, operands)?.remove(0).unreached_if(is_unreached))
        }
    }
}

/// Applies a primitive that is no view.
pub(crate) fn apply_all(op: Op, operands: &[&Tensor]) -> Result<Results<Tensor>> {
    operands.iter().try_for_each(|operand| check_live(operand))?;
    if !is_open() {
        let operands =
            operands.iter().map(|x| x.operand()).collect::<Result<SmallVec<[_; 3]>>>()?;
        let results = tape::apply(&origin(), &op, &operands)?;
        return Ok(results.into_iter().map(Tensor::from_variable).collect());
    }
    // Checked first, since a write or an opaque call that was appended could not be taken back.
    let types: SmallVec<[_; 3]> = operands.iter().map(|x| x.ty()).collect();
    let typing = op.infer(&types).lift()?;
    require(typing.conditions, &typing.results)?;
    if op == Op::Write {
        operands[0].unmark_unreached();
        show_sharing();
    }
    with_frame(|frame| {
        frame.builder.set_origin(origin());
        let operands =
            operands.iter().map(|x| frame.operand(x)).collect::<Result<SmallVec<[_; 3]>>>()?;
        let results = frame.builder.push_all(op, &operands).lift()?;
        Ok(results.into_iter().map(|value| frame.node(value).into()).collect())
    })
}

/// Checks what a type rule has left open, for the sizes of the call that is being traced.
pub(crate) fn require<'a>(
    conditions: Conditions,
    results: impl IntoIterator<Item = &'a Type>,
) -> Result<()> {
    for (condition, fault) in conditions {
        // The program checks all of them again when it runs.
        ensure!(
            is_up_to_data(&condition) || holds(condition.clone()),
            Shape,
            "{fault}: {} is false",
            valued(&condition)
        );
    }
    match current_symbols() {
        Some(symbols) => results.into_iter().try_for_each(|ty| symbols.check_legal(ty)),
        None => Ok(()),
    }
}

/// `condition`, with the values that its sizes have in the call that is being traced.
fn valued(condition: &Condition) -> Condition {
    let symbols = current_symbols().unwrap_or_default();
    condition.map_sizes(|size| symbols.value(size).map_or_else(|| size.clone(), Into::into))
}

//! Ops whose code runs while the program does.

use std::any::{Any, TypeId};
use std::sync::Arc;

use cranegrad_ir::{self as ir, Call, CallKind, Callee, DType, Handler, Need, Op, Type};

use super::backward::needed;
use super::context::Outline;
use super::{Attributes, CustomOp, attribute};
use crate::error::{Result, ensure, error};
use crate::runtime::foreign::Foreign;
use crate::runtime::memory::Array;
use crate::tensor::trace::{self, Mode, Size, VmapRule};
use crate::tensor::{Access, Tensor, deferred, untracked_writes};

/// What an opaque op [declares](CustomOp::opaque): the types of its outputs, the layouts that it
/// needs, and whether it is pure.
///
/// Its forward and backward get read-only tensors that have data, as [`Tensor::as_slice`] shows it,
/// and may also use any operation on them. What they return is checked. An error or a panic fails
/// the call, and leaves its arguments as they were.
#[derive(Clone, Debug, Default)]
pub struct Opaque {
    outputs: Vec<(DType, Vec<Size>)>,
    /// Each output that is a patch, and the input that it is a patch of.
    patches: Vec<(usize, usize)>,
    strided_inputs: Vec<usize>,
    has_strided_backward: bool,
    is_pure: bool,
    accepts_cuda: bool,
    /// The op that has promised to keep nothing.
    borrower: Option<Identity>,
}

/// An op's type and address. A wrapper may have the address of the op inside it, but not its type too.
type Identity = (TypeId, usize);

fn identity(op: &dyn CustomOp) -> Identity {
    ((op as &dyn Any).type_id(), std::ptr::from_ref(op).addr())
}

impl Opaque {
    /// Declares one more output.
    pub fn output(
        mut self,
        dtype: DType,
        shape: impl IntoIterator<Item = impl Into<Size>>,
    ) -> Opaque {
        self.outputs.push((dtype, shape.into_iter().map(Into::into).collect()));
        self
    }

    /// Declares one more output, of the dtype and shape of `tensor`.
    pub fn output_like(self, tensor: &Tensor) -> Opaque {
        self.output(tensor.dtype(), tensor.sizes())
    }

    /// Declares one more output, which is `inputs[input]` with some rows changed. In its place,
    /// forward gives two tensors: the rows' strictly increasing `i64` positions, and their new values.
    ///
    /// The input does not change. But where nothing else needs it, as when the output is then
    /// [copied](Tensor::copy_) into it, only those rows are written.
    pub fn output_patching(mut self, inputs: &[Tensor], input: usize) -> Result<Opaque> {
        let base = inputs
            .get(input)
            .ok_or_else(|| error!(Argument, "there is no input {input} to patch"))?;
        self.patches.push((self.outputs.len(), input));
        Ok(self.output_like(base))
    }

    /// Declares that forward takes the input at this position with any strides. It gets the others
    /// contiguous, copied if need be.
    pub fn strided_input(mut self, input: usize) -> Opaque {
        self.strided_inputs.push(input);
        self
    }

    /// The same, for all that backward gets.
    pub fn strided_backward(self) -> Opaque {
        Opaque { has_strided_backward: true, ..self }
    }

    /// Declares that the op only computes its outputs, and that its fields and its inputs decide
    /// them. A call may then be dropped or repeated, and if the op has no fields, calls on the same
    /// inputs may be merged. Otherwise each runs once, in order.
    pub fn pure(self) -> Opaque {
        Opaque { is_pure: true, ..self }
    }

    /// Declares that forward and backward also take tensors that are on a GPU. They may
    /// [launch](crate::cuda::Kernel) PTX on those, use operations, or read them, which copies them to
    /// the host. Without this, to meet such a tensor is an error.
    pub fn accepts_cuda(self) -> Opaque {
        Opaque { accepts_cuda: true, ..self }
    }

    /// Declares that the forward and backward of `op`, which is the `self` of [`CustomOp::opaque`],
    /// keep nothing of what they get. A contiguous input that is a [host's memory](crate::host) is
    /// then lent to them as it lies, where it would otherwise be copied.
    ///
    /// The promise is that op's alone. A wrapper that returns this declaration gets copies.
    ///
    /// # Safety
    /// This must hold whenever an op of the type of `op` returns this declaration. Once its forward
    /// or backward has returned or panicked, no tensor that it got may still exist, nor anything that
    /// was taken or computed from one, except as its results.
    pub unsafe fn borrowing(self, op: &dyn CustomOp) -> Opaque {
        Opaque { borrower: Some(identity(op)), ..self }
    }

    fn lends_to(&self, op: &dyn CustomOp) -> bool {
        self.borrower == Some(identity(op))
    }

    /// The attributes of `op`, and what a [`Registry`](super::Registry) must know of its devices.
    fn attributes(&self, op: &dyn CustomOp) -> Attributes {
        if self.accepts_cuda { op.attributes().with(CUDA, true) } else { op.attributes() }
    }
}

pub(super) fn backward_name(name: &str) -> String {
    format!("{name}{BACKWARD}")
}

pub(super) const BACKWARD: &str = ".backward";

/// The attribute that lists each patch's output and input.
const PATCHES: &str = "output_patches";
/// The attribute of an op that [accepts CUDA](Opaque::accepts_cuda).
const CUDA: &str = "accepts_cuda";

/// Applies the forward of `op` as an opaque call.
pub(super) fn forward(
    op: &Arc<dyn CustomOp>,
    declared: &Opaque,
    inputs: &[Tensor],
) -> Result<Vec<Tensor>> {
    let ty = |(dtype, shape): &(DType, Vec<Size>)| {
        Ok(Type { dtype: *dtype, shape: shape.iter().map(Size::expr).collect::<Result<_>>()? })
    };
    let results = declared.outputs.iter().map(ty).collect::<Result<_>>()?;
    let is_patched = |input| declared.patches.iter().any(|patch| patch.1 == input);
    let is_strided = |input| declared.strided_inputs.contains(&input) && !is_patched(input);
    let needs = (0..inputs.len()).map(|input| need(is_strided(input))).collect();
    let mut attributes = declared.attributes(&**op);
    if !declared.patches.is_empty() {
        let pairs =
            declared.patches.iter().flat_map(|&(output, input)| [output as i64, input as i64]);
        attributes = attributes.with(PATCHES, pairs.collect::<Vec<_>>());
    }
    let handler = Some(forward_handler(op.clone(), &attributes, declared.lends_to(&**op)));
    let callee = Callee { name: op.name().into(), attributes, sizes: Vec::new(), handler };
    apply(callee, CallKind::Opaque { results, needs, is_pure: declared.is_pure }, inputs)
}

/// Applies the backward of `op` as an opaque call, which gives gradients of the types `results`.
pub(super) fn backward(
    op: &Arc<dyn CustomOp>,
    declared: &Opaque,
    outline: Outline,
    sizes: &[ir::Size],
    operands: &[Tensor],
    results: Vec<Type>,
) -> Result<Vec<Tensor>> {
    let (name, attributes) = (backward_name(op.name()), outline.write(declared.attributes(&**op)));
    let handler =
        Some(backward_handler(op.clone(), &attributes, declared.lends_to(&**op), outline));
    let needs = vec![need(declared.has_strided_backward); operands.len()];
    let kind = CallKind::Opaque { results, needs, is_pure: declared.is_pure };
    apply(Callee { name, attributes, sizes: sizes.into(), handler }, kind, operands)
}

fn need(is_strided: bool) -> Need {
    if is_strided { Need::Strided } else { Need::Contiguous }
}

fn apply(callee: Callee, kind: CallKind, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let name = callee.name.clone();
    trace::named(&name, operands, || {
        ensure!(!Mode::current().is_strict, Opaque, "it is opaque, and the function is strict");
        let op = Op::Call(Arc::new(Call { callee, kind }));
        trace::apply_all(op, &operands.iter().collect::<Vec<_>>()).map(|results| results.into_vec())
    })
}

pub(super) fn forward_handler(
    op: Arc<dyn CustomOp>,
    attributes: &Attributes,
    borrows: bool,
) -> Arc<dyn Handler> {
    let mut foreign =
        foreign(op.name().into(), op.clone(), attributes, borrows, |op, inputs, _, _| {
            op.forward(&inputs)
        });
    let pairs: Vec<i64> = attribute(attributes, PATCHES).unwrap_or_default();
    foreign.patches.extend(
        pairs.as_chunks().0.iter().map(|&[output, input]| (output as usize, input as usize)),
    );
    let vmap: VmapRule = Box::new(move |inputs| trace::as_user(|| op.vmap(inputs)));
    foreign.vmap = Some(Box::new(vmap));
    Arc::new(foreign)
}

pub(super) fn backward_handler(
    op: Arc<dyn CustomOp>,
    attributes: &Attributes,
    borrows: bool,
    outline: Outline,
) -> Arc<dyn Handler> {
    Arc::new(foreign(
        backward_name(op.name()),
        op,
        attributes,
        borrows,
        move |op, operands, sizes, types| {
            let sizes: Vec<_> = sizes.iter().map(|&size| size.into()).collect();
            let (context, grads) = outline.fill(operands, &sizes)?;
            needed(op.backward(&context, &grads)?, &outline.needs, types)
        },
    ))
}

/// The code of an opaque call that runs `body` as a thread of its own would: if it waits on rayon,
/// this thread may run other jobs meanwhile, and they must not inherit the caller's settings.
fn foreign(
    name: String,
    op: Arc<dyn CustomOp>,
    attributes: &Attributes,
    borrows: bool,
    body: impl Fn(&dyn CustomOp, Vec<Tensor>, &[i64], &[Type]) -> Result<Vec<Tensor>>
    + Send
    + Sync
    + 'static,
) -> Foreign {
    // Fields cannot be compared, and attributes need not show them all.
    let has_fields = size_of_val(&*op) > 0;
    let definition = (!has_fields).then(|| (&*op as &dyn Any).type_id());
    let mut foreign =
        Foreign::new(name, move |operands: &[Array], sizes: &[i64], types: &[Type]| {
            let access = Access::Fixed("it is an input of an opaque op");
            let lent = |array: &Array| {
                if borrows && array.is_row_major() { Ok(array.clone()) } else { array.owned() }
            };
            let operands =
                operands.iter().map(|array| Ok(Tensor::from_array(lent(array)?, access)));
            let operands = operands.collect::<Result<Vec<_>>>()?;
            let run = || trace::as_user(|| body(&*op, operands, sizes, types));
            let results =
                trace::refusing_stale_sizes(|| untracked_writes(|| Mode::INITIAL.run(run)))?;
            let lazies =
                results.into_iter().map(|result| deferred::row_major(&result.variable()?.lazy));
            deferred::arrays(&lazies.collect::<Result<Vec<_>>>()?)
        });
    foreign.definition = definition;
    foreign.accepts_cuda = attribute(attributes, CUDA).unwrap_or(false);
    foreign
}

//! Ops whose code runs while the program does.

use std::any::{Any, TypeId};
use std::sync::Arc;

use cranegrad_ir::{self as ir, Call, CallKind, Callee, DType, Handler, Need, Op, Type};

use super::backward::needed;
use super::context::Outline;
use super::{Attributes, CustomOp, attribute};
use crate::error::{Result, ensure};
use crate::runtime::device::Device;
use crate::runtime::foreign::{Body, Foreign};
use crate::runtime::memory::Array;
use crate::tensor::trace::{self, Mode, Size};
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
        ensure!(input < inputs.len(), Argument, "there is no input {input} to patch");
        self.patches.push((self.outputs.len(), input));
        Ok(self.output_like(&inputs[input]))
    }

    /// Declares that forward takes the input at this position with any strides. It gets the others
    /// contiguous, copied if need be.
    pub fn strided_input(mut self, input: usize) -> Opaque {
        self.strided_inputs.push(input);
        self
    }

    /// Declares that backward takes all that it gets with any strides.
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
    /// CPU memory. Without this, to meet such a tensor is an error.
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

/// Whether a [route](CustomOp::route) should prefer an opaque CPU kernel on `inputs` to a
/// traceable way. Not on a GPU, nor in a [strict](crate::Jit::strict) function, nor for the
/// interpreter, which checks such kernels.
pub fn is_opaque_welcome<'a>(inputs: impl IntoIterator<Item = &'a Tensor>) -> bool {
    let mode = Mode::current();
    let is_on_cpu = inputs.into_iter().all(|input| input.device() == Device::Cpu);
    is_on_cpu && !mode.is_strict && !mode.is_interpreted && !mode.is_for_ptx
}

/// What follows an op's name in that of its opaque backward.
pub(crate) const BACKWARD: &str = ".backward";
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
    let handler = Some(handler(op.clone(), &attributes, declared.lends_to(&**op), None));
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
    let name = format!("{}{BACKWARD}", op.name());
    let attributes = outline.write(declared.attributes(&**op));
    let handler = Some(handler(op.clone(), &attributes, declared.lends_to(&**op), Some(outline)));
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

/// The handler of an opaque call of `op`: of its backward if there is an `outline`, or else its forward.
pub(super) fn handler(
    op: Arc<dyn CustomOp>,
    attributes: &Attributes,
    borrows: bool,
    outline: Option<Outline>,
) -> Arc<dyn Handler> {
    let is_forward = outline.is_none();
    let name = format!("{}{}", op.name(), if is_forward { "" } else { BACKWARD });
    // Fields cannot be compared, and attributes need not show them all.
    let has_fields = size_of_val(&*op) > 0;
    let definition = (!has_fields).then(|| identity(&*op).0);
    let mut foreign = Foreign::new(name, OpBody { op, borrows, outline });
    foreign.definition = definition;
    foreign.accepts_cuda = attribute(attributes, CUDA).unwrap_or(false);
    if is_forward {
        let pairs: Vec<i64> = attribute(attributes, PATCHES).unwrap_or_default();
        let patch = |&[output, input]: &[i64; 2]| (output as usize, input as usize);
        foreign.patches = pairs.as_chunks().0.iter().map(patch).collect();
    }
    Arc::new(foreign)
}

/// The outputs of the opaque `call` for a batch, if it is the forward of an op with a `vmap` rule.
pub(crate) fn by_vmap_rule(call: &Call, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
    match call.handler::<Foreign>().and_then(Foreign::body) {
        Some(OpBody { op, outline: None, .. }) => trace::as_user(|| op.vmap(inputs)),
        _ => Ok(None),
    }
}

/// An op's forward, or its backward if there is an `outline`, as code on arrays.
struct OpBody {
    op: Arc<dyn CustomOp>,
    borrows: bool,
    outline: Option<Outline>,
}

impl Body for OpBody {
    fn run(&self, operands: &[Array], sizes: &[i64], types: &[Type]) -> Result<Vec<Array>> {
        let tensor = |array: &Array| {
            let is_lent = self.borrows && array.is_row_major();
            let array = if is_lent { array.clone() } else { array.owned()? };
            Ok(Tensor::from_array(array, Access::Fixed("it is an input of an opaque op")))
        };
        let operands = operands.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let body = move || {
            let Some(outline) = &self.outline else { return self.op.forward(&operands) };
            let sizes: Vec<_> = sizes.iter().map(|&size| size.into()).collect();
            let (context, grads) = outline.fill(operands, &sizes)?;
            needed(self.op.backward(&context, &grads)?, &outline.needs, types)
        };
        // If the op waits on rayon, this thread may run other jobs meanwhile, and they must not inherit
        // the caller's settings.
        let isolated = || untracked_writes(|| Mode::INITIAL.run(|| trace::as_user(body)));
        let results = trace::refusing_stale_sizes(isolated)?;
        let dense = results.into_iter().map(|result| deferred::row_major(&result.variable()?.lazy));
        deferred::arrays(&dense.collect::<Result<Vec<_>>>()?)
    }
}

//! The primitives. `typing` gives each its type rule, and `interpret` its meaning.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{BinaryOp, CompareOp, ReduceOp, ScatterOp, UnaryOp};
use crate::{Blocks, Call, CallKind, Composite, Graph, Scan};
use crate::{DType, Scalar, Shape, Size, Symbol, Type};

/// A primitive operation, with its attributes.
///
/// Nothing is implicit: the operands of an elementwise primitive have one shape and one dtype.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// A value of the given type whose elements all equal the scalar.
    Const(Scalar, Type),
    /// A size, as an `i64` of rank 0.
    Size(Size),
    /// The `i64` vector `0, 1, ..` of the given length.
    Iota(Size),

    /// An elementwise function of one operand.
    Unary(UnaryOp),
    /// An elementwise function of two operands.
    Binary(BinaryOp),
    /// An elementwise comparison, giving `bool`.
    Compare(CompareOp),
    /// Elementwise, the second operand where the first is true, and otherwise the third.
    Select,
    /// An elementwise change of dtype: see [`Scalar::convert`].
    Convert(DType),
    /// The operand's elements, in a row-major storage of their own.
    Copy,
    /// The first operand, of `bool`s. If one is false, it is an error with this text, whether or not
    /// anything uses the result. With a second operand, `{}` in the text stands for its element there.
    Check(Arc<str>),

    /// The operand, an `i64` of rank 0, which becomes the value of the symbol from here on. It is an
    /// error if it is negative, or if the symbol has been read already and had another value.
    Define(Symbol),
    /// The operand, with no derivative.
    Detach,
    /// The operand, under a name that no pass sees through. What follows is computed again.
    Barrier,
    /// Repeats along new leading dims, and along dims of size 1, to reach the given shape.
    Broadcast(Shape),
    /// The same elements in row-major order, in the given shape.
    Reshape(Shape),
    /// Dim `i` of the result is dim `dims[i]` of the operand.
    Permute(SmallVec<[usize; 4]>),
    /// Evenly spaced positions along one dim.
    Slice {
        /// The dim to slice.
        dim: usize,
        /// The first position.
        start: Size,
        /// The number of positions.
        len: Size,
        /// The distance between positions, at least 1.
        step: i64,
    },
    /// Reverses the given dim.
    Flip(usize),
    /// Takes the last dim as consecutive row-major blocks, and permutes the dims of each.
    PermuteBlocks(Arc<Blocks>),

    /// Joins one or more operands along the given dim.
    Concat(usize),
    /// Combines the elements along the given dims, in increasing order. Each is left with size 1.
    Reduce(ReduceOp, SmallVec<[usize; 4]>),
    /// Running sums along the given dim.
    Cumsum(usize),
    /// The `i64` positions that put the given dim in increasing order. It is stable, and NaN is last.
    Argsort(usize),
    /// `[.., m, k]` times `[.., k, n]`, with equal batch dims.
    Matmul,
    /// Of `source` and `index`: each element of the result is `source` at the same position, except
    /// that `index` gives its coordinate in the given dim.
    Gather(usize),
    /// Of `base`, `index` and `updates`: `base`, with each update added where [`Op::Gather`] would
    /// read.
    ScatterAdd(usize),
    /// As [`Op::ScatterAdd`], with another way to combine.
    Scatter(ScatterOp, usize),

    /// Of `target` and `values`: overwrites `target`, and with it whatever shares its storage. It
    /// has no result, and occurs only in the traced form.
    Write,
    /// Of `base` and `values`: `base`, with `values` in the part that these views of it pick out.
    /// If one of them is [`Op::Detach`], the result has the derivative of `base`.
    Update(Vec<Op>),
    /// A user's operation, a loop or a composite, with any number of results.
    Call(Arc<Call>),
}

impl Op {
    /// The name in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Const(..) => "const",
            Self::Size(_) => "size",
            Self::Iota(_) => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare(op) => op.name(),
            Self::Select => "select",
            Self::Convert(_) => "convert",
            Self::Copy => "copy",
            Self::Check(_) => "check",
            Self::Define(_) => "define",
            Self::Detach => "detach",
            Self::Barrier => "barrier",
            Self::Broadcast(_) => "broadcast",
            Self::Reshape(_) => "reshape",
            Self::Permute(_) => "permute",
            Self::Slice { .. } => "slice",
            Self::Flip(_) => "flip",
            Self::PermuteBlocks(_) => "permute_blocks",
            Self::Concat(_) => "concat",
            Self::Reduce(op, _) => op.name(),
            Self::Cumsum(_) => "cumsum",
            Self::Argsort(_) => "argsort",
            Self::Matmul => "matmul",
            Self::Gather(_) => "gather",
            Self::ScatterAdd(_) => "scatter_add",
            Self::Scatter(op, _) => op.name(),
            Self::Write => "write",
            Self::Update(_) => "update",
            Self::Call(call) => match call.kind {
                CallKind::Traced { .. } => "call",
                CallKind::Opaque { .. } => "opaque",
                CallKind::Composite(_) => "composite",
                CallKind::Scan(_) => "scan",
                CallKind::Derivative { sweep, .. } => sweep.name(),
            },
        }
    }

    /// Whether each element of the result depends only on the operands' elements at its position.
    pub fn is_elementwise(&self) -> bool {
        use Op::*;
        matches!(self, Unary(_) | Binary(_) | Compare(_) | Select | Convert(_) | Copy)
    }

    /// Whether each element of the result is an element of the one operand, chosen by position. In
    /// the traced form the two share storage.
    pub fn is_view(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Detach
                | Barrier
                | Broadcast(_)
                | Reshape(_)
                | Permute(_)
                | Slice { .. }
                | Flip(_)
                | PermuteBlocks(_)
        )
    }

    /// Whether the result comes from the attributes alone.
    pub fn is_generator(&self) -> bool {
        matches!(self, Self::Const(..) | Self::Size(_) | Self::Iota(_))
    }

    /// Whether it does more than give its results, so that it must run once and in order.
    pub fn has_effects(&self) -> bool {
        match self.as_call().map(|call| &call.kind) {
            Some(CallKind::Traced { body, .. } | CallKind::Scan(Scan { body, .. })) => {
                body.has_effects()
            }
            Some(CallKind::Opaque { is_pure, .. }) => !is_pure,
            Some(CallKind::Derivative { .. }) => true,
            Some(CallKind::Composite(_)) => false,
            None => *self == Self::Write,
        }
    }

    /// Whether it is a check or a `define`, or a call whose body has one. Unlike an effect, a check may run twice, or
    /// be merged with its like. But it is never dropped.
    pub fn has_checks(&self) -> bool {
        match self.as_call().and_then(Call::region) {
            Some(body) => body.has_checks(),
            None => matches!(self, Self::Check(_) | Self::Define(_)),
        }
    }

    /// If it is a gather or a scatter, the dim that its second operand indexes.
    pub fn indexed_dim(&self) -> Option<usize> {
        match *self {
            Self::Gather(dim) | Self::ScatterAdd(dim) | Self::Scatter(_, dim) => Some(dim),
            _ => None,
        }
    }

    /// The call, if this is one.
    pub fn as_call(&self) -> Option<&Call> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }

    /// The loop, if this is one.
    pub fn as_scan(&self) -> Option<&Scan> {
        if let CallKind::Scan(scan) = &self.as_call()?.kind { Some(scan) } else { None }
    }

    /// The composite, if this is one.
    pub fn as_composite(&self) -> Option<&Composite> {
        if let CallKind::Composite(composite) = &self.as_call()?.kind {
            Some(composite)
        } else {
            None
        }
    }

    /// Whether it is a matmul, or a composite that combines rows. Its operands are then in memory.
    #[doc(hidden)]
    pub fn is_contraction(&self) -> bool {
        match self.as_composite() {
            Some(own) => !matches!(own, Composite::TopK { .. } | Composite::WindowArgmax(_)),
            None => *self == Self::Matmul,
        }
    }

    /// The body, if this is a traced call.
    pub fn body(&self) -> Option<&Graph> {
        self.as_call()?.body()
    }

    /// The shape of this view of an operand that it is well typed for.
    ///
    /// # Panics
    /// If it names a dim that the operand lacks.
    pub fn view_shape(&self, operand: &[Size]) -> Shape {
        let mut shape = Shape::from(operand);
        match self {
            Self::Broadcast(target) | Self::Reshape(target) => shape.clone_from(target),
            Self::Permute(order) => shape = order.iter().map(|&dim| operand[dim].clone()).collect(),
            Self::Slice { dim, len, .. } => shape[*dim] = len.clone(),
            _ => {}
        }
        shape
    }

    /// Calls `visit` on every mention of a symbol.
    pub(crate) fn for_each_symbol(&self, visit: &mut dyn FnMut(Symbol)) {
        if let Self::Define(symbol) = self {
            visit(*symbol);
        }
        let saved = self.as_call().into_iter().flat_map(|call| &call.callee.sizes);
        saved.for_each(|size| size.for_each_var(&mut *visit));
        self.as_call().and_then(Call::region).inspect(|body| body.for_each_symbol(visit));
        self.as_scan().inspect(|scan| scan.length.for_each_var(&mut *visit));
        self.map_sizes(&mut |size: &Size| {
            size.for_each_var(&mut *visit);
            size.clone()
        });
    }

    /// The same primitive, with each size among its attributes replaced. A call other than a
    /// composite is left as it is.
    pub fn map_sizes(&self, size: &mut impl FnMut(&Size) -> Size) -> Op {
        match self {
            Self::Const(value, ty) => {
                Self::Const(*value, Type::new(ty.dtype, ty.shape.iter().map(size)))
            }
            Self::Size(value) => Self::Size(size(value)),
            Self::Iota(len) => Self::Iota(size(len)),
            Self::Broadcast(shape) => Self::Broadcast(shape.iter().map(size).collect()),
            Self::Reshape(shape) => Self::Reshape(shape.iter().map(size).collect()),
            &Self::Slice { dim, ref start, ref len, step } => {
                Self::Slice { dim, start: size(start), len: size(len), step }
            }
            Self::PermuteBlocks(blocks) => {
                let shapes = blocks.shapes.iter().map(|own| own.iter().map(&mut *size).collect());
                Blocks { shapes: shapes.collect(), order: blocks.order.clone() }.into_op()
            }
            Self::Update(views) => {
                Self::Update(views.iter().map(|op| op.map_sizes(size)).collect())
            }
            _ if let Some(composite) = self.as_composite() => composite.map_sizes(size).into_op(),
            _ => self.clone(),
        }
    }
}

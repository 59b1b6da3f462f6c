//! PyTorch's type promotion, and the elementwise application that every operation builds on.

use cranegrad_ir::{DType, Op};
use smallvec::SmallVec;

use super::broadcast::common_shape;
use crate::error::{Result, ensure};
use crate::tensor::trace::{apply, op};
use crate::tensor::{Marks, Tensor};

/// The dtype of an elementwise operation on `operands`.
///
/// Tensors with dims outrank those without, which outrank numbers. A lower rank counts only where
/// it is of a higher kind: `i32[3] * 2` is `i32`, and `i32[3] * 0.5` is `f32`.
pub(super) fn result_dtype(operands: &[&Tensor]) -> Result<DType> {
    let rank = |x: &Tensor| if x.marks().weak { 0 } else { 1 + usize::from(x.rank() > 0) };
    let mut by_rank = [None; 3];
    for operand in operands {
        let joined = &mut by_rank[rank(operand)];
        *joined = Some(joined.map_or(Ok(operand.dtype()), |dtype| join(dtype, operand.dtype()))?);
    }
    // Numbers alone keep their full width, as Python's do.
    if !all_numbers(operands) && by_rank[0].is_some_and(DType::is_float) {
        by_rank[0] = Some(DType::F32);
    }
    let outranks = |low: DType, high: DType| if low.kind() > high.kind() { low } else { high };
    Ok(by_rank.into_iter().flatten().reduce(outranks).unwrap_or(DType::F32))
}

/// The [`result_dtype`] of an operation that turns integers and bools into floats.
pub(super) fn float_result_dtype(operands: &[&Tensor]) -> Result<DType> {
    Ok(match result_dtype(operands)? {
        dtype if dtype.is_float() => dtype,
        _ if all_numbers(operands) => DType::F64,
        _ => DType::F32,
    })
}

/// The narrowest dtype that holds both.
pub(super) fn join(a: DType, b: DType) -> Result<DType> {
    let is_float8 = |dtype: DType| dtype.is_float() && dtype.bytes() == 1;
    ensure!(a == b || !(is_float8(a) || is_float8(b)), DType, "{a} and {b} have no common dtype");
    Ok(match (a.min(b), a.max(b)) {
        (DType::U8, DType::I8) => DType::I16,
        (DType::F16, DType::BF16) => DType::F32,
        (_, wider) => wider,
    })
}

pub(super) fn all_numbers(operands: &[&Tensor]) -> bool {
    operands.iter().all(|operand| operand.marks().weak)
}

/// The operation `name`, which is the elementwise `primitive` in the operands' common dtype.
#[track_caller]
pub(super) fn binary_op(name: &str, primitive: Op, operands: [&Tensor; 2]) -> Result<Tensor> {
    op(name, operands, || elementwise(primitive, &operands, result_dtype(&operands)?))
}

/// Declares operations that are each one [`binary_op`].
macro_rules! binary_ops {
    ($($(#[$doc:meta])* $name:ident = $primitive:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, other: impl Into<Tensor>) -> Result<Tensor> {
                super::promote::binary_op(stringify!($name), $primitive, [self, &other.into()])
            }
        )*}
    };
}

pub(super) use binary_ops;

/// Applies the elementwise `primitive` to `operands`, broadcast together and converted to `dtype`.
pub(super) fn elementwise(primitive: Op, operands: &[&Tensor], dtype: DType) -> Result<Tensor> {
    // A narrow float would round a number such as 0.999 to 1 before the arithmetic is done.
    let keeps_number = matches!(primitive, Op::Binary(_))
        && dtype.narrow_format().is_some()
        && operands.iter().any(|x| x.rank() == 0 && x.dtype() != dtype);
    if keeps_number {
        return elementwise(primitive, operands, DType::F32)?.to(dtype);
    }
    let converted = operands.iter().map(|x| x.to(dtype)).collect::<Result<SmallVec<[_; 3]>>>()?;
    let result = broadcast_and_apply(primitive, &converted)?;
    Ok(result.with_marks(if all_numbers(operands) { Marks::NUMBER } else { Marks::default() }))
}

/// Applies `primitive` to `operands`, broadcast together.
pub(super) fn broadcast_and_apply(primitive: Op, operands: &[Tensor]) -> Result<Tensor> {
    let mut shapes = operands.iter().map(|operand| &operand.ty().shape);
    let shape = shapes.try_fold(SmallVec::new(), |shape, other| common_shape(&shape, other))?;
    let operands = operands.iter().map(|operand| operand.broadcast_to(&shape));
    let operands = operands.collect::<Result<SmallVec<[_; 3]>>>()?;
    apply(primitive, &operands.iter().collect::<SmallVec<[_; 3]>>())
}

/// Refuses two operands of an operation that does not promote.
pub(super) fn same_dtype(a: &Tensor, b: &Tensor) -> Result<()> {
    ensure!(a.dtype() == b.dtype(), DType, "the dtypes {} and {} differ", a.dtype(), b.dtype());
    Ok(())
}

impl Tensor {
    /// This tensor in `dtype`. A number that would overflow there is an error.
    pub(crate) fn fitted(&self, dtype: DType) -> Result<Tensor> {
        if self.marks().weak || self.as_number().is_some() {
            self.ensure_fits(dtype)?;
        }
        self.to(dtype)
    }

    /// This tensor in the dtype that its arithmetic is done in.
    pub(super) fn widened(&self) -> Result<Tensor> {
        self.to(self.dtype().widened())
    }

    /// This tensor, converted to a float unless it is one.
    pub(super) fn floated(&self) -> Result<Tensor> {
        self.to(float_result_dtype(&[self])?)
    }

    /// Computes `body` on this float tensor in at least `f32`, and rounds once, at the end.
    pub(super) fn in_wide_float(
        &self,
        body: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let dtype = self.dtype();
        ensure!(dtype.is_float(), DType, "the dtype must be a float, not {dtype}");
        body(&self.widened()?)?.to(dtype)
    }
}

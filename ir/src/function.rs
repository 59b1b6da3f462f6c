//! The functions that elementwise primitives and reductions apply.

use crate::named::named_enum;
use crate::{DType, DTypeKind, Scalar};

named_enum! {
    /// The elementwise functions of one operand.
    UnaryOp {
        /// `-x`. Integers wrap.
        Neg = "neg",
        /// `|x|`. Integers wrap.
        Abs = "abs",
        /// The logical or bitwise complement.
        Not = "not",
        /// The square root.
        Sqrt = "sqrt",
        /// `e^x`.
        Exp = "exp",
        /// `e^x - 1`, accurate near 0.
        Expm1 = "expm1",
        /// The natural logarithm.
        Log = "log",
        /// `log(1 + x)`, accurate near 0.
        Log1p = "log1p",
        /// The logarithm to base 2, which is exact for a power of two.
        Log2 = "log2",
        /// The sine.
        Sin = "sin",
        /// The cosine.
        Cos = "cos",
        /// The hyperbolic tangent.
        Tanh = "tanh",
        /// `1 / (1 + e^-x)`.
        Sigmoid = "sigmoid",
        /// The error function.
        Erf = "erf",
        /// Rounds down.
        Floor = "floor",
        /// Rounds up.
        Ceil = "ceil",
        /// Rounds to nearest, with ties to even.
        Round = "round",
        /// Rounds towards zero.
        Trunc = "trunc",
    }
}

named_enum! {
    /// The elementwise functions of two operands. Integer arithmetic wraps.
    BinaryOp {
        /// `a + b`.
        Add = "add",
        /// `a - b`.
        Sub = "sub",
        /// `a * b`.
        Mul = "mul",
        /// `a / b`, of floats.
        Div = "div",
        /// `a / b`, of integers, rounded towards zero. It is 0 if `b` is.
        Quot = "quot",
        /// What is left of `a` after dividing it by `b`, rounding towards zero. It has the sign of
        /// `a`. Of integers, it is 0 if `b` is.
        Rem = "rem",
        /// `a` to the power `b`, of floats, as C's `pow`.
        Pow = "pow",
        /// The larger, or NaN if either is. Of two equal numbers, the first.
        Max = "max",
        /// The smaller, or NaN if either is. Of two equal numbers, the first.
        Min = "min",
        /// Logical or bitwise and.
        And = "and",
        /// Logical or bitwise or.
        Or = "or",
        /// Logical or bitwise exclusive or.
        Xor = "xor",
        /// `a << b`, of integers. It is 0 if `b` is negative, or shifts out every bit.
        Shl = "shl",
        /// `a >> b`, of integers. Only the sign is left if `b` is negative, or shifts out every bit.
        Shr = "shr",
        /// Random bits for the key `a` and the counter `b`, of `i64`: see [`threefry`](crate::threefry).
        Threefry = "threefry",
    }
}

named_enum! {
    /// The comparisons. With a NaN, only `Ne` is true.
    CompareOp {
        /// `a == b`.
        Eq = "eq",
        /// `a != b`.
        Ne = "ne",
        /// `a < b`.
        Lt = "lt",
        /// `a <= b`.
        Le = "le",
    }
}

named_enum! {
    /// The ways to combine many elements into one. The order of combining is unspecified.
    ReduceOp {
        /// The sum, of numbers.
        Sum = "reduce.sum",
        /// The largest, or NaN if any is. Of bools: whether any is true.
        Max = "reduce.max",
        /// The smallest, or NaN if any is. Of bools: whether all are true.
        Min = "reduce.min",
    }
}

named_enum! {
    /// What a scatter makes of an element and its updates, other than their sum.
    ScatterOp {
        /// The last update, in row-major order.
        Set = "scatter_set",
        /// The largest of them all, or NaN if any is.
        Max = "scatter_max",
    }
}

impl UnaryOp {
    /// Whether the function is defined on `dtype`.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Neg | Self::Abs => dtype != DType::Bool,
            Self::Not => !dtype.is_float(),
            _ => dtype.is_float(),
        }
    }
}

impl BinaryOp {
    /// Whether the function is defined on `dtype`.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Add | Self::Sub | Self::Mul | Self::Rem => dtype != DType::Bool,
            Self::Div | Self::Pow => dtype.is_float(),
            Self::Quot | Self::Shl | Self::Shr => dtype.is_int(),
            Self::Threefry => dtype == DType::I64,
            Self::Max | Self::Min => true,
            Self::And | Self::Or | Self::Xor => !dtype.is_float(),
        }
    }
}

impl ReduceOp {
    /// The function that combines two elements.
    pub fn combiner(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        let (lowest, highest) = match dtype.kind() {
            DTypeKind::Float => (Scalar::Float(f64::NEG_INFINITY), Scalar::Float(f64::INFINITY)),
            _ if matches!(dtype, DType::Bool | DType::U8) => (Scalar::Int(0), Scalar::Int(255)),
            _ => {
                let highest = i64::MAX >> (64 - 8 * dtype.bytes());
                (Scalar::Int(!highest), Scalar::Int(highest))
            }
        };
        let identity = match self {
            Self::Sum => Scalar::Int(0),
            Self::Max => lowest,
            Self::Min => highest,
        };
        identity.convert(dtype)
    }
}

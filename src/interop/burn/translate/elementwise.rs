//! Arithmetic, logic and activations.

use burn_ir::{ActivationOperationIr, BoolOperationIr, FloatOperationIr, IntOperationIr};
use burn_ir::{BinaryOpIr, NumericOperationIr, ScalarOpIr, UnaryOpIr};

use super::layers::pulled_back;
use super::{Results, Values, dtype, no_counterpart, number};
use crate::{DType, Result, Tensor};

type Binary = fn(&Tensor, Tensor) -> Result<Tensor>;

impl Values {
    fn unary(&self, op: &UnaryOpIr, function: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        function(self.get(&op.input)?)
    }

    pub(super) fn binary(&self, op: &BinaryOpIr, function: Binary) -> Result<Tensor> {
        function(self.get(&op.lhs)?, self.get(&op.rhs)?.clone())
    }

    pub(super) fn scalar(&self, op: &ScalarOpIr, function: Binary) -> Result<Tensor> {
        function(self.get(&op.lhs)?, number(op.rhs, &op.lhs))
    }

    pub(super) fn numeric(&self, operation: &NumericOperationIr) -> Result<Results> {
        use NumericOperationIr as Op;
        let result = match operation {
            Op::Add(op) => self.binary(op, Tensor::add),
            Op::AddScalar(op) => self.scalar(op, Tensor::add),
            Op::Sub(op) => self.binary(op, Tensor::sub),
            Op::SubScalar(op) => self.scalar(op, Tensor::sub),
            Op::Mul(op) => self.binary(op, Tensor::mul),
            Op::MulScalar(op) => self.scalar(op, Tensor::mul),
            Op::Div(op) => self.binary(op, divide),
            Op::DivScalar(op) => self.scalar(op, divide),
            Op::Rem(op) => self.binary(op, Tensor::remainder),
            Op::RemScalar(op) => self.scalar(op, Tensor::remainder),
            Op::Powi(op) => self.binary(op, Tensor::pow),
            Op::PowiScalar(op) => self.scalar(op, Tensor::pow),
            Op::Greater(op) => self.binary(op, Tensor::gt),
            Op::GreaterElem(op) => self.scalar(op, Tensor::gt),
            Op::GreaterEqual(op) => self.binary(op, Tensor::ge),
            Op::GreaterEqualElem(op) => self.scalar(op, Tensor::ge),
            Op::Lower(op) => self.binary(op, Tensor::lt),
            Op::LowerElem(op) => self.scalar(op, Tensor::lt),
            Op::LowerEqual(op) => self.binary(op, Tensor::le),
            Op::LowerEqualElem(op) => self.scalar(op, Tensor::le),
            Op::Abs(op) => self.unary(op, Tensor::abs),
            Op::Neg(op) => self.unary(op, Tensor::neg),
            Op::Sign(op) => self.unary(op, Tensor::sign),
            Op::ClampMin(op) => self.scalar(op, Tensor::clamp_min),
            Op::ClampMax(op) => self.scalar(op, Tensor::clamp_max),
            Op::Clamp(op) => {
                let [min, max] = [op.min, op.max].map(|bound| number(bound, &op.tensor));
                self.get(&op.tensor)?.clamp(min, max)
            }
            Op::Full(op) => {
                Tensor::full(&op.out.shape[..], number(op.value, &op.out), dtype(&op.out)?)
            }
            Op::Pad(op) => self.pad(op),
            _ => return self.reduction(operation),
        };
        result.map(Results::One)
    }

    pub(super) fn float(&self, operation: &FloatOperationIr) -> Result<Tensor> {
        use FloatOperationIr as Op;
        match operation {
            Op::Exp(op) => self.unary(op, Tensor::exp),
            Op::Log(op) => self.unary(op, Tensor::log),
            Op::Log1p(op) => self.unary(op, Tensor::log1p),
            Op::Erf(op) => self.unary(op, Tensor::erf),
            Op::Sqrt(op) => self.unary(op, Tensor::sqrt),
            Op::Recip(op) => self.unary(op, Tensor::reciprocal),
            Op::Cos(op) => self.unary(op, Tensor::cos),
            Op::Cosh(op) => self.unary(op, Tensor::cosh),
            Op::Sin(op) => self.unary(op, Tensor::sin),
            Op::Sinh(op) => self.unary(op, Tensor::sinh),
            Op::Tan(op) => self.unary(op, Tensor::tan),
            Op::Tanh(op) => self.unary(op, Tensor::tanh),
            Op::ArcCos(op) => self.unary(op, Tensor::acos),
            Op::ArcCosh(op) => self.unary(op, Tensor::acosh),
            Op::ArcSin(op) => self.unary(op, Tensor::asin),
            Op::ArcSinh(op) => self.unary(op, Tensor::asinh),
            Op::ArcTan(op) => self.unary(op, Tensor::atan),
            Op::ArcTanh(op) => self.unary(op, Tensor::atanh),
            Op::Round(op) => self.unary(op, Tensor::round),
            Op::Floor(op) => self.unary(op, Tensor::floor),
            Op::Ceil(op) => self.unary(op, Tensor::ceil),
            Op::Trunc(op) => self.unary(op, Tensor::trunc),
            Op::IsNan(op) => self.unary(op, Tensor::isnan),
            Op::IsInf(op) => self.unary(op, Tensor::isinf),
            Op::ArcTan2(op) => self.binary(op, Tensor::atan2),
            Op::Hypot(op) => self.binary(op, Tensor::hypot),
            Op::Powf(op) => self.binary(op, Tensor::pow),
            Op::PowfScalar(op) => self.scalar(op, Tensor::pow),
            Op::IntoInt(op) => saturated(self.get(&op.input)?, dtype(&op.out)?),
            Op::Matmul(op) => self.get(&op.lhs)?.matmul(self.get(&op.rhs)?),
            Op::GridSample2d(op) => self.grid_sample(op),
            // A random tensor is an input, and never gets here.
            Op::Random(_) | Op::Cross(_) | Op::Quantize(_) | Op::Dequantize(_) => {
                Err(no_counterpart())
            }
        }
    }

    pub(super) fn int(&self, operation: &IntOperationIr) -> Result<Tensor> {
        use IntOperationIr as Op;
        let left: Binary = |x, by| x.bitwise_left_shift(wrapped(x, &by)?);
        let right: Binary = |x, by| x.bitwise_right_shift(wrapped(x, &by)?);
        match operation {
            Op::IntoFloat(op) => self.get(&op.input).cloned(),
            Op::BitwiseAnd(op) => self.binary(op, Tensor::bitwise_and),
            Op::BitwiseAndScalar(op) => self.scalar(op, Tensor::bitwise_and),
            Op::BitwiseOr(op) => self.binary(op, Tensor::bitwise_or),
            Op::BitwiseOrScalar(op) => self.scalar(op, Tensor::bitwise_or),
            Op::BitwiseXor(op) => self.binary(op, Tensor::bitwise_xor),
            Op::BitwiseXorScalar(op) => self.scalar(op, Tensor::bitwise_xor),
            Op::BitwiseNot(op) => self.unary(op, Tensor::bitwise_not),
            Op::BitwiseLeftShift(op) => self.binary(op, left),
            Op::BitwiseLeftShiftScalar(op) => self.scalar(op, left),
            Op::BitwiseRightShift(op) => self.binary(op, right),
            Op::BitwiseRightShiftScalar(op) => self.scalar(op, right),
            Op::Matmul(op) => self.get(&op.lhs)?.matmul(self.get(&op.rhs)?),
        }
    }

    pub(super) fn logical(&self, operation: &BoolOperationIr) -> Result<Tensor> {
        use BoolOperationIr as Op;
        match operation {
            Op::IntoFloat(op) | Op::IntoInt(op) => self.get(&op.input).cloned(),
            Op::Not(op) => self.unary(op, Tensor::logical_not),
            Op::And(op) => self.binary(op, Tensor::logical_and),
            Op::Or(op) => self.binary(op, Tensor::logical_or),
            Op::Xor(op) => self.binary(op, Tensor::logical_xor),
        }
    }

    pub(super) fn activation(&self, operation: &ActivationOperationIr) -> Result<Tensor> {
        use ActivationOperationIr as Op;
        let leaky: Binary = |x, slope| x.r#where(&x.ge(0)?, x.mul(slope)?);
        match operation {
            Op::Relu(op) => self.unary(op, Tensor::relu),
            Op::ReluBackward(op) => self.binary(op, |y, grad| grad.masked_fill(&y.le(0)?, 0)),
            Op::LeakyRelu(op) => self.scalar(op, leaky),
            Op::PRelu(op) => self.binary(op, leaky),
            Op::Gelu(op) => self.unary(op, Tensor::gelu),
            Op::GeluBackward(op) => self.binary(op, |x, grad| pulled_back(x, &grad, Tensor::gelu)),
            Op::Sigmoid(op) => self.unary(op, Tensor::sigmoid),
            Op::SigmoidBackward(op) => {
                self.binary(op, |y, grad| y.mul(Tensor::from(1).sub(y)?)?.mul(grad))
            }
            Op::HardSigmoid(op) => {
                let [slope, offset] = [op.alpha, op.beta].map(|scalar| number(scalar, &op.tensor));
                self.get(&op.tensor)?.mul(slope)?.add(offset)?.clamp(0, 1)
            }
            Op::LogSigmoid(op) => self.unary(op, Tensor::logsigmoid),
            Op::LogSigmoidBackward(op) => self.binary(op, |x, grad| x.neg()?.sigmoid()?.mul(grad)),
            Op::Softmax(op) => self.get(&op.input)?.softmax(op.axis as i64),
            Op::LogSoftmax(op) => self.get(&op.input)?.log_softmax(op.axis as i64),
            Op::Softmin(op) => self.get(&op.input)?.neg()?.softmax(op.axis as i64),
        }
    }
}

/// The quotient, which between integers is rounded towards zero.
pub(super) fn divide(dividend: &Tensor, divisor: Tensor) -> Result<Tensor> {
    if dividend.dtype().is_float() {
        return dividend.div(divisor);
    }
    dividend.sub(dividend.fmod(&divisor)?)?.floor_divide(divisor)
}

/// The floats `x` as the nearest integers towards zero that `dtype` holds. Our own conversion would wrap.
fn saturated(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let greatest = i64::MAX >> (64 - 8 * dtype.bytes());
    let (least, greatest) = if dtype == DType::U8 { (0, 255) } else { (-greatest - 1, greatest) };
    x.to(DType::I64)?.clamp(least, greatest)
}

/// The distance of a shift of `x`, modulo the width of its elements.
fn wrapped(x: &Tensor, distance: &Tensor) -> Result<Tensor> {
    distance.bitwise_and(x.dtype().bytes() as i64 * 8 - 1)
}

//! The quantised operations.

use cranegrad::quantized::{self, Grid, Requantization};
use cranegrad::{DType, Result, Tensor};
use serde::Deserialize;

use super::Operation;
use crate::evaluate::Values;
use crate::op::dtype;
use crate::step::{Operand, Ref};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Quantize(Rounding),
    FakeQuantize(Rounding),
    Dequantize { input: Ref, scale: Operand, zero_point: Operand },
    QuantizedMatmul(Product),
    FakeQuantizedMatmul(FakeProduct),
}

#[derive(Deserialize)]
pub struct Rounding {
    input: Ref,
    scale: Operand,
    zero_point: Operand,
    #[serde(deserialize_with = "dtype")]
    dtype: DType,
}

#[derive(Deserialize)]
pub struct Product {
    input: Ref,
    input_zero_point: Operand,
    other: Ref,
    other_zero_point: Operand,
    bias: Option<Ref>,
    out_multiplier: Operand,
    out_shift: Operand,
    out_zero_point: Operand,
    transposed: bool,
}

#[derive(Deserialize)]
pub struct FakeProduct {
    input: Ref,
    input_scale: Operand,
    input_zero_point: Operand,
    other: Ref,
    other_scale: Operand,
    other_zero_point: Operand,
    out_scale: Operand,
    out_zero_point: Operand,
    transposed: bool,
    #[serde(deserialize_with = "dtype")]
    dtype: DType,
}

impl Operation for Op {
    fn apply(&self, values: &Values) -> Result<Vec<Tensor>> {
        let (get, operand) = (|tensor| values.get(tensor), |scalar| values.operand(scalar));
        let grid = |scale, zero_point| -> Result<_> {
            Ok(Grid::new(operand(scale)?, operand(zero_point)?))
        };
        Ok(vec![match self {
            Op::Quantize(a) => {
                quantized::quantize(get(&a.input)?, &grid(&a.scale, &a.zero_point)?, a.dtype)?
            }
            Op::FakeQuantize(a) => {
                quantized::fake_quantize(get(&a.input)?, &grid(&a.scale, &a.zero_point)?, a.dtype)?
            }
            Op::Dequantize { input, scale, zero_point } => {
                quantized::dequantize(get(input)?, &grid(scale, zero_point)?)?
            }
            Op::QuantizedMatmul(a) => quantized::matmul(
                get(&a.input)?,
                operand(&a.input_zero_point)?,
                get(&a.other)?,
                operand(&a.other_zero_point)?,
                values.optional(&a.bias)?,
                &Requantization::new(
                    operand(&a.out_multiplier)?,
                    operand(&a.out_shift)?,
                    operand(&a.out_zero_point)?,
                ),
                a.transposed,
            )?,
            Op::FakeQuantizedMatmul(a) => quantized::fake_matmul(
                get(&a.input)?,
                &grid(&a.input_scale, &a.input_zero_point)?,
                get(&a.other)?,
                &grid(&a.other_scale, &a.other_zero_point)?,
                &grid(&a.out_scale, &a.out_zero_point)?,
                a.transposed,
                a.dtype,
            )?,
        }])
    }
}

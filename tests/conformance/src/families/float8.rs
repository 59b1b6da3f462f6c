//! The float8 operations.

use cranegrad::float8::{self, Cast, Histories, LinearOptions};
use cranegrad::{Result, Tensor};
use serde::Deserialize;

use super::Operation;
use crate::evaluate::Values;
use crate::step::{Operand, Ref};

#[derive(Deserialize)]
pub enum Op {
    #[serde(rename = "float8_quantize")]
    Quantize { input: Ref, format: String, dim: Option<i64>, pow2_scales: bool },
    #[serde(rename = "float8_dequantize")]
    Dequantize { input: Ref, scale: Operand },
    #[serde(rename = "float8_linear")]
    Linear(Dynamic),
    #[serde(rename = "float8_linear_delayed")]
    LinearDelayed(Delayed),
}

#[derive(Deserialize)]
pub struct Dynamic {
    input: Ref,
    weight: Ref,
    bias: Option<Ref>,
    output_gemm: Option<[String; 2]>,
    grad_input_gemm: Option<[String; 2]>,
    grad_weight_gemm: Option<[String; 2]>,
    pow2_scales: bool,
}

#[derive(Deserialize)]
pub struct Delayed {
    input: Ref,
    weight: Ref,
    bias: Option<Ref>,
    input_history: Ref,
    weight_history: Ref,
    grad_history: Ref,
}

fn casts(names: &Option<[String; 2]>) -> Result<Option<[Cast; 2]>> {
    names.as_ref().map(|[left, right]| Ok([left.parse()?, right.parse()?])).transpose()
}

impl Operation for Op {
    fn apply(&self, values: &Values) -> Result<Vec<Tensor>> {
        let get = |tensor| values.get(tensor);
        Ok(vec![match self {
            Op::Quantize { input, format, dim, pow2_scales } => {
                let (data, scale) =
                    float8::quantize(get(input)?, format.parse()?, *dim, *pow2_scales)?;
                return Ok(vec![data, scale]);
            }
            Op::Dequantize { input, scale } => {
                float8::dequantize(get(input)?, values.operand(scale)?)?
            }
            Op::Linear(a) => {
                let options = LinearOptions::default()
                    .output_gemm(casts(&a.output_gemm)?)
                    .grad_input_gemm(casts(&a.grad_input_gemm)?)
                    .grad_weight_gemm(casts(&a.grad_weight_gemm)?)
                    .pow2_scales(a.pow2_scales);
                float8::linear_with(
                    get(&a.input)?,
                    get(&a.weight)?,
                    values.optional(&a.bias)?,
                    options,
                )?
            }
            Op::LinearDelayed(a) => {
                let histories = Histories {
                    input: get(&a.input_history)?.clone(),
                    weight: get(&a.weight_history)?.clone(),
                    grad: get(&a.grad_history)?.clone(),
                };
                float8::linear_delayed(
                    get(&a.input)?,
                    get(&a.weight)?,
                    values.optional(&a.bias)?,
                    &histories,
                )?
            }
        }])
    }
}

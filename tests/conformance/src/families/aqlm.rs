//! AQLM's operations.

use cranegrad::{Result, Tensor, aqlm};
use serde::Deserialize;

use super::Operation;
use crate::evaluate::Values;
use crate::step::Ref;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    AqlmLinear {
        input: Ref,
        codes: Ref,
        codebooks: Ref,
        scales: Ref,
        bias: Option<Ref>,
        route: String,
    },
    AqlmDequantize {
        codes: Ref,
        codebooks: Ref,
        scales: Ref,
    },
}

impl Operation for Op {
    fn apply(&self, values: &Values) -> Result<Vec<Tensor>> {
        let get = |tensor| values.get(tensor);
        Ok(vec![match self {
            Op::AqlmLinear { input, codes, codebooks, scales, bias, route } => {
                let (bias, route) = (bias.as_ref().map(get).transpose()?, route.parse()?);
                aqlm::linear(get(input)?, get(codes)?, get(codebooks)?, get(scales)?, bias, route)?
            }
            Op::AqlmDequantize { codes, codebooks, scales } => {
                aqlm::dequantize(get(codes)?, get(codebooks)?, get(scales)?)?
            }
        }])
    }
}

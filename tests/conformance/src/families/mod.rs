//! The operations of the operator families, and the rarer ones of `Tensor`.

mod aqlm;
mod float8;
mod more;
pub mod nested;
mod quantized;
mod sparse;

use cranegrad::{Result, Tensor};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::evaluate::Values;

/// An operation of some family, with its arguments.
pub trait Operation: Send + Sync {
    fn apply(&self, values: &Values) -> Result<Vec<Tensor>>;
}

type Parser = fn(&Value) -> serde_json::Result<Box<dyn Operation>>;

/// One for each family of dense operations. Each reads `{name: arguments}`.
pub const PARSERS: &[Parser] = &[
    parse::<aqlm::Op>,
    parse::<float8::Op>,
    parse::<more::Op>,
    parse::<quantized::Op>,
    parse::<sparse::Op>,
];

fn parse<Op: Operation + DeserializeOwned + 'static>(
    tagged: &Value,
) -> serde_json::Result<Box<dyn Operation>> {
    Ok(Box::new(Op::deserialize(tagged)?))
}

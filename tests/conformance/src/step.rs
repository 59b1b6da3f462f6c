//! The steps of a program, and the values that their arguments hold.

use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};

use crate::families;
use crate::op::Op;

#[derive(Deserialize)]
#[serde(try_from = "UntypedStep")]
pub struct Step {
    pub op: Op,
    /// The names of the tensors among the arguments.
    pub reads: Vec<String>,
    /// The name of the argument `input`, and whether the step writes into it.
    pub input: Option<String>,
    pub writes: bool,
    /// The names of the results.
    pub out: Vec<String>,
}

#[derive(Deserialize)]
struct UntypedStep {
    op: String,
    args: Value,
    out: Vec<String>,
    /// The blocks of a `custom` step.
    #[serde(flatten)]
    rest: Value,
}

impl TryFrom<UntypedStep> for Step {
    type Error = String;

    fn try_from(
        UntypedStep { op: name, mut args, out, rest }: UntypedStep,
    ) -> Result<Step, String> {
        let reads = references(&args);
        let (input, writes) = (references(&args["input"]).pop(), name.ends_with('_'));
        if let Some(args) = args.as_object_mut().filter(|_| name == "custom") {
            args.insert("blocks".into(), rest);
        }
        let tagged = json!({ &name: args });
        let families = families::PARSERS.iter().map(|parse| parse(&tagged).map(Op::Family));
        let unknown = format!("unknown variant `{name}`");
        let is_known = |parsed: &serde_json::Result<Op>| {
            !parsed.as_ref().is_err_and(|error| error.to_string().starts_with(&unknown))
        };
        match std::iter::once(Op::deserialize(&tagged)).chain(families).find(is_known) {
            Some(Ok(op)) => Ok(Step { op, reads, input, writes, out }),
            Some(Err(error)) => Err(format!("bad arguments for `{name}`: {error}")),
            None => Err(format!("the op `{name}` is not supported")),
        }
    }
}

fn references(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => match fields.get("ref") {
            Some(Value::String(name)) => vec![name.clone()],
            _ => fields.values().flat_map(references).collect(),
        },
        Value::Array(items) => items.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

/// A tensor, by name.
#[derive(Deserialize)]
pub struct Ref {
    #[serde(rename = "ref")]
    pub name: String,
}

/// A tensor or a Python number.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Operand {
    Tensor(Ref),
    Bool(bool),
    Int(i64),
    Float(Float),
}

/// A number, which may be one that JSON lacks.
#[derive(Clone, Copy)]
pub struct Float(pub f64);

impl<'de> Deserialize<'de> for Float {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Float, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Finite(f64),
            Named { float: String },
        }

        match Written::deserialize(deserializer)? {
            Written::Finite(value) => Ok(Float(value)),
            Written::Named { float } => float.parse().map(Float).map_err(de::Error::custom),
        }
    }
}

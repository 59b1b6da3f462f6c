//! One case: a program, its inputs, and what it must give. Tensors are named by keys of the suite.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::failure::{Context, Result, fail};
use crate::step::Step;

#[derive(Deserialize)]
pub struct Case {
    /// The version of the format, which tests/answers/README.md describes. If absent, it is 1.
    version: Option<u32>,
    pub inputs: Vec<Input>,
    pub steps: Vec<Step>,
    #[serde(default)]
    pub outputs: Vec<Output>,
    /// The expected gradient of each input, by its name.
    #[serde(default)]
    pub grads: BTreeMap<String, String>,
    /// The expected value of each input that the program writes, by its name.
    #[serde(default)]
    pub after: BTreeMap<String, String>,
    #[serde(default)]
    pub tol: f64,
    /// If the program must be refused, a hint at why.
    pub error: Option<String>,
}

#[derive(Deserialize)]
pub struct Input {
    pub name: String,
    pub tensor: String,
    #[serde(default)]
    pub grad: bool,
    /// If present, `tensor` is flat storage and the input is this view of it.
    pub view: Option<View>,
}

#[derive(Deserialize)]
pub struct View {
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub offset: usize,
}

#[derive(Deserialize)]
pub struct Output {
    pub name: String,
    pub tensor: String,
    pub cotangent: Option<String>,
}

impl Case {
    pub fn parse(line: &str) -> Result<Case> {
        let case: Case = serde_json::from_str(line).about("cannot run the case")?;
        if let Some(version) = case.version.filter(|&version| version != 1) {
            fail!("the case has the format version {version}, and only 1 is known");
        }
        if case.error.is_none() && case.outputs.is_empty() && case.after.is_empty() {
            fail!("the case expects nothing");
        }
        Ok(case)
    }

    /// The name of the case on `line`, even if the rest cannot be parsed.
    pub fn id(line: &str) -> Option<String> {
        let fields: serde_json::Value = serde_json::from_str(line).ok()?;
        fields["id"].as_str().map(Into::into)
    }

    /// The names of the program's results. An error case lists none, so it gives those that no step
    /// reads: every step must then run.
    pub fn result_names(&self) -> Vec<&String> {
        if self.error.is_none() {
            return self.outputs.iter().map(|output| &output.name).collect();
        }
        let is_read = |name| self.steps.iter().any(|step| step.reads.contains(name));
        self.steps.iter().flat_map(|step| &step.out).filter(|name| !is_read(*name)).collect()
    }

    /// The positions of the inputs that get a gradient.
    pub fn differentiated(&self) -> impl Iterator<Item = usize> {
        (0..self.inputs.len()).filter(|&position| self.inputs[position].grad)
    }
}

//! An ONNX model as a program, traced at fixed sizes. Its parameters are its inputs, its weights, and then
//! its other constants.

use std::collections::BTreeMap;
use std::path::Path;

use cranegrad_ir::Type;

use super::Source;
use crate::cli::failure::{Result, Status};
use crate::cli::names::{Names, distinct};
use crate::cli::sizes::{SMALL, SizeArgs, or_default};
use crate::interop::onnx::{Dim, Model, Port, Tensors};
use crate::tensor::checked_type;
use crate::tensor::trace::{self, Param};
use crate::{ErrorKind, Tensor};

pub fn is_model(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

pub fn load(path: &Path) -> Result<Model> {
    Model::load(path).map_err(|error| match error.kind() {
        ErrorKind::Format => Status::Program.because(error),
        _ => error.into(),
    })
}

pub(super) fn trace(path: &Path, sizes: &SizeArgs, given: &Tensors) -> Result<Source> {
    let model = load(path)?;
    let types = input_types(model.inputs(), sizes, given)?;
    let types = types.into_iter().chain(model.weights.values().map(|own| own.ty().clone()));
    let inputs = model.inputs().iter().map(|port| port.name.clone());
    let names = Vec::from_iter(inputs.chain(model.weights.keys().cloned()));
    let results = Vec::from_iter(model.outputs().iter().map(|port| port.name.clone()));
    let known = model.known_inputs(given)?;

    let recording = trace::record(Default::default(), types.map(Param::new), |params| {
        let (mut named, mut traced) = (names.iter().cloned().zip(params), model.clone());
        let inputs = named.by_ref().take(model.inputs().len()).collect();
        traced.weights = named.collect();
        let outputs = traced.apply(&inputs, &known)?;
        Ok((results.iter().map(|name| outputs[name].clone()).collect(), ()))
    })?;

    let constants = (0..recording.captures.len()).map(|number| format!("constant{number}"));
    let params = distinct(names.into_iter().chain(constants));
    let values = model.weights.values().cloned().chain(recording.captures);
    let stored = params[model.inputs().len()..].iter().cloned().zip(values).collect();
    let (file, names) =
        (path.display().to_string(), Names { params, results: distinct(results.into_iter()) });
    Ok(Source { file, graph: recording.graph, names, stored, text: None })
}

fn input_types(ports: &[Port], sizes: &SizeArgs, given: &Tensors) -> Result<Vec<Type>> {
    let mut open = BTreeMap::new();
    for port in ports {
        let shape = given.get(&port.name).map(Tensor::shape).unwrap_or_default();
        for (position, dim) in port.shape.iter().flatten().enumerate() {
            if let Dim::Open(name) = dim {
                let size = open.entry(name_of(port, position, name)).or_insert(None);
                *size = size.or(shape.get(position).map(|&size| size as i64));
            }
        }
    }
    let (names, mut known): (Vec<_>, Vec<_>) = open.into_iter().unzip();
    sizes.assign(&names, &mut known)?;
    let open = BTreeMap::from_iter(names.iter().zip(or_default(&names, &known, SMALL)));

    let ty = |port: &Port| {
        if let Some(input) = given.get(&port.name) {
            port.check(input).map_err(|error| Status::Inputs.because(error))?;
            return Ok(input.ty().clone());
        }
        let no_rank =
            || format!("the model gives no rank for `{}`, so give it with --inputs", port.name);
        let shape = port.shape.as_ref().ok_or_else(|| Status::Inputs.because(no_rank()))?;
        let size = |(position, dim): (usize, &Dim)| match dim {
            Dim::Fixed(size) => *size,
            Dim::Open(name) => open[&name_of(port, position, name)] as usize,
        };
        let dims = Vec::from_iter(shape.iter().enumerate().map(size));
        checked_type(port.dtype, &dims).map_err(|error| Status::Inputs.because(error))
    };
    ports.iter().map(ty).collect()
}

/// What `--size` calls an open dim. One with no `name` goes by its place, as `ids.0`.
fn name_of(port: &Port, position: usize, name: &str) -> String {
    if name.is_empty() { format!("{}.{position}", port.name) } else { name.into() }
}

//! [ONNX](https://onnx.ai) models as trees of weights and functions of named tensors. This needs the feature
//! `onnx`, and `docs/onnx.md` describes it.

mod attributes;
mod data;
mod graph;
mod import;
mod known;
mod ops;
mod pattern;
mod port;
mod proto;
mod value;
mod wire;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use prost::bytes::Bytes;

pub use port::{Dim, Port};

use crate::error::{Result, ensure, error};
use crate::library::replace::{io_error, replace};
use crate::tensor::trace;
use crate::tensor::tree::{Leaves, Static, Tree, Visitor};
use crate::{ErrorKind, Jit, Tensor, eval, jit};
use import::Imported;
use known::Known;
use value::Value;

/// Tensors by their names in a model.
pub type Tensors = BTreeMap<String, Tensor>;

/// A model. As a [`Tree`] it is its weights, whose paths are their names in the file.
///
/// ```no_run
/// use cranegrad::{DType, Tensor, grad, onnx::Model};
///
/// let model = Model::load("resnet.onnx")?;
/// let images = Tensor::zeros([1, 3, 224, 224], DType::F32)?;
/// let logits = &model.run([("images", &images)])?["logits"];
/// let slopes = grad(&model, |model| model.forward([("images", &images)])?["logits"].sum_all())?;
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    /// The initialisers that training would change. Running statistics and masks are among them, and are frozen.
    pub weights: Tensors,
    definition: Arc<Definition>,
}

type Forward = fn((&Model, &Tensors, &KnownInputs)) -> Result<Tensors>;

struct Definition {
    /// A number that no other load has.
    identity: u64,
    imported: Imported,
    /// The file, without the weights' data.
    skeleton: Vec<u8>,
    compiled: Jit<Forward>,
}

/// The inputs whose values a trace must know, such as a list of axes. They are part of a program's key.
#[derive(Clone, Default)]
pub(crate) struct KnownInputs(BTreeMap<String, Known>);

impl Model {
    /// Reads a model, and any weights that are in files beside it.
    ///
    /// What is not supported is a [`Format`](crate::ErrorKind::Format) error, which lists all of it.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        let load = || Model::decode(wire::read(path)?, data::Folder::of(path)?.as_ref());
        load().map_err(|error| error.within("onnx::Model::load", [path.display()]))
    }

    /// Reads a model that holds its own weights.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Model> {
        Model::decode(bytes.into().into(), None)
            .map_err(|error| error.within("onnx::Model::from_bytes", None::<&str>))
    }

    fn decode(bytes: Bytes, folder: Option<&data::Folder>) -> Result<Model> {
        static LOADS: AtomicU64 = AtomicU64::new(0);
        ensure!(!trace::is_open(), TracedData, "a model cannot be loaded in a trace");
        let (imported, weights) = import::import(&wire::decode(&bytes)?, folder)?;
        let skeleton =
            wire::with_tensors(&bytes, &mut |tensor, is_initializer| match is_initializer
                && weights.contains_key(&tensor.name)
            {
                true => Ok(Some(Bytes::new())),
                false => data::external_bytes(tensor, folder),
            })?;
        let forward: Forward = |(model, inputs, known)| model.apply(inputs, known);
        let identity = LOADS.fetch_add(1, Ordering::Relaxed);
        let definition = Definition { identity, imported, skeleton, compiled: jit(forward) };
        Ok(Model { weights, definition: definition.into() })
    }

    /// What it takes, in the order of the file.
    pub fn inputs(&self) -> &[Port] {
        &self.definition.imported.inputs
    }

    /// What it gives, in the order of the file.
    pub fn outputs(&self) -> &[Port] {
        &self.definition.imported.outputs
    }

    /// The outputs for `inputs`, by ordinary operations. So it can be part of any traced function, or run by tape.
    pub fn forward(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
    ) -> Result<Tensors> {
        self.apply(&named(inputs)?, &KnownInputs::default())
    }

    /// [`Model::forward`] as one compiled program, which serves every size of the dims that the file leaves open.
    ///
    /// If data decides what a trace must know, as where the branches of an `If` differ in shape, it runs by tape.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
    ) -> Result<Tensors> {
        let inputs = named(inputs)?;
        if trace::is_open() {
            return self.apply(&inputs, &KnownInputs::default());
        }
        let mut open = inputs.clone();
        for port in self.inputs() {
            let Some(input) = open.get_mut(&port.name) else { continue };
            port.check(input).map_err(|error| error.named("onnx::Model"))?;
            *input = port.with_open_dims(input)?;
        }
        let known = self.known_inputs(&inputs)?;
        match self.definition.compiled.call((self, &open, &known)) {
            // If the fault is in the model or the inputs, the tape finds it too.
            Err(cause) if matches!(cause.kind(), ErrorKind::TracedData | ErrorKind::Shape) => {
                let outputs = self.apply(&inputs, &known)?;
                tracing::debug!(%cause, "ran a model by tape");
                eval(&outputs).map(|()| outputs)
            }
            outputs => outputs,
        }
    }

    /// Those of `inputs` that decide shapes. No trace may be open.
    pub(crate) fn known_inputs(&self, inputs: &Tensors) -> Result<KnownInputs> {
        let mut known = KnownInputs::default();
        for port in self.inputs().iter().filter(|port| port.decides_shapes) {
            let value = inputs.get(&port.name).map(Known::read).transpose()?.flatten();
            known.0.extend(value.map(|value| (port.name.clone(), value)));
        }
        Ok(known)
    }

    /// Writes a copy of the file that it came from, with these weights in that file's dtypes. The copy is one
    /// file, which replaces any other as [`safetensors::save`](crate::safetensors::save) does.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let save = || {
            self.check_weights()?;
            let bytes =
                wire::with_tensors(&self.definition.skeleton, &mut |tensor, is_initializer| {
                    let weight = self.weights.get(&tensor.name).filter(|_| is_initializer);
                    weight.map(|weight| data::bytes_for(tensor, weight)).transpose()
                })?;
            wire::check_length(bytes.len() as u64)?;
            replace(path, |file| file.write_all(&bytes).map_err(io_error))
        };
        save().map_err(|error| error.within("onnx::Model::save", [path.display()]))
    }

    fn check_weights(&self) -> Result<()> {
        let expected = &self.definition.imported.weights;
        for (name, (_, shape)) in expected {
            let found = self.weights.get(name).map(Tensor::shape);
            let found = found.ok_or_else(|| error!(Argument, "the weight `{name}` is missing"))?;
            ensure!(found == *shape, Shape, "the weight `{name}` is {found:?}, not {shape:?}");
        }
        match self.weights.keys().find(|&name| !expected.contains_key(name)) {
            Some(name) => Err(error!(Argument, "the model has no weight `{name}`")),
            None => Ok(()),
        }
    }

    pub(crate) fn apply(&self, inputs: &Tensors, known: &KnownInputs) -> Result<Tensors> {
        let Imported { graph, weights, inputs: ports, outputs } = &self.definition.imported;
        let checked = self.check_weights().and_then(|()| port::bound(ports, inputs));
        let bound = checked.map_err(|error| error.named("onnx::Model"))?;
        let argument = |(port, tensor): (&Port, Tensor)| match known.0.get(&port.name) {
            Some(value) => value.clone().into(),
            None => Value::from(tensor),
        };
        let replaced = weights.iter().map(|(name, (slot, _))| (*slot, self.weights[name].clone()));
        let results = graph.run_main(ports.iter().zip(bound).map(argument).collect(), replaced)?;
        // An output may be an input, a weight or a constant, which a write to it must not reach.
        let output =
            |(port, value): (&Port, Value)| Ok((port.name.clone(), value.tensor()?.copied()?));
        outputs.iter().zip(results).map(output).collect()
    }
}

fn named(
    inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
) -> Result<Tensors> {
    let mut named = Tensors::new();
    for (name, tensor) in inputs {
        let (name, tensor) = (name.as_ref(), tensor.into());
        let is_new = named.insert(name.into(), tensor).is_none();
        ensure!(is_new, Argument, "two inputs have the name `{name}`");
    }
    Ok(named)
}

impl Tree for Model {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.field(&".graph", |visitor| self.definition.identity.visit_static(visitor));
        self.weights.visit(visitor);
    }

    fn rebuild(&self, leaves: &mut Leaves) -> Model {
        Model { weights: self.weights.rebuild(leaves), definition: self.definition.clone() }
    }
}

impl Tree for KnownInputs {
    fn visit(&self, visitor: &mut Visitor) {
        let entry = |(name, value): (&String, &Known)| (name.clone(), value.key());
        Vec::from_iter(self.0.iter().map(entry)).visit_static(visitor);
    }

    fn rebuild(&self, _: &mut Leaves) -> KnownInputs {
        self.clone()
    }
}

/// The signature, as in `(ids: i64[batch, length]) -> (logits: f32[batch, 2])`.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |ports: &[Port]| Vec::from_iter(ports.iter().map(Port::to_string)).join(", ");
        write!(f, "({}) -> ({})", list(self.inputs()), list(self.outputs()))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model {self} with {} weights", self.weights.len())
    }
}

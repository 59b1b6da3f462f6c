//! From a file's messages to a graph. Whatever is not supported is gathered, so that one error names it all.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::attributes::NodeReader;
use super::data::{self, Folder};
use super::graph::{Graph, Node, Operation, Slot};
use super::known::Known;
use super::value::Value;
use super::{Dim, Port, Tensors, ops, proto};
use crate::error::{Error, Result, ensure, error};
use crate::{DType, Tensor};

const OPSETS: std::ops::RangeInclusive<i64> = 11..=29;
/// The least that masks subtract from a score. No training leads to such a weight.
const HIDING: f32 = -1e4;

pub(super) struct Imported {
    pub graph: Graph,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The slot and the shape of each weight.
    pub weights: BTreeMap<String, (Slot, Vec<usize>)>,
}

/// What an operator takes an input for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// Its values decide shapes, or which operations are applied.
    Setting,
    /// It is learnt even if it has one element, as a bias is.
    Learnt,
    /// It is not learnt by gradients, as a running mean is not.
    Statistic,
}

/// What is known of a value before any is computed.
#[derive(Default)]
pub(super) struct Facts {
    pub constant: Option<Known>,
    pub roles: BTreeSet<Role>,
    /// Whether it is the result of a `MatMul`, so that what is added to it is a bias.
    pub is_product: bool,
    /// Whether it is an initialiser.
    is_stored: bool,
    /// The position of the last node of its graph that reads it, itself or in a graph that it holds.
    last_use: usize,
}

pub(super) struct Importer<'a> {
    pub opset: i64,
    pub is_from_pytorch: bool,
    folder: Option<&'a Folder>,
    /// By slot.
    pub facts: Vec<Facts>,
    /// The graphs that are being read, the main one first.
    frames: Vec<Frame<'a>>,
    pub unsupported: BTreeSet<String>,
}

struct Frame<'a> {
    names: HashMap<&'a str, Slot>,
    first_slot: Slot,
    /// The position of the node that is being read.
    node: usize,
    /// What that node reads, itself or in a graph that it holds, of this graph and those around it.
    reads: Vec<Slot>,
}

pub(super) fn import(model: &proto::Model, folder: Option<&Folder>) -> Result<(Imported, Tensors)> {
    let main = model.graph.as_ref().ok_or_else(|| error!(Format, "it holds no graph"))?;
    let default = model.opset_import.iter().find(|set| is_default(&set.domain));
    let (opset, mut unsupported) = (default.map_or(0, |set| set.version), BTreeSet::new());
    if !OPSETS.contains(&opset) {
        let known = format!("only {} to {} are", OPSETS.start(), OPSETS.end());
        let named = default.map_or("a model with no opset".into(), |_| format!("opset {opset}"));
        unsupported.insert(format!("{named} ({known})"));
    }
    let is_from_pytorch = model.producer_name == "pytorch";
    let mut importer = Importer {
        opset,
        is_from_pytorch,
        folder,
        facts: Vec::new(),
        frames: Vec::new(),
        unsupported,
    };
    let (graph, facts) = importer.graph(main)?;

    let mut inputs = importer.ports(declared_inputs(main));
    let outputs = importer.ports(main.output.iter());
    let unsupported = Vec::from_iter(importer.unsupported).join("; ");
    ensure!(unsupported.is_empty(), Format, "not supported: {unsupported}");
    for (port, facts) in inputs.iter_mut().zip(&facts[graph.constants.len()..]) {
        let is_list = port.shape.as_ref().is_none_or(|shape| shape.len() <= 1);
        port.decides_shapes = is_list && facts.roles.contains(&Role::Setting);
    }
    let mut imported = Imported { graph, inputs, outputs, weights: BTreeMap::new() };
    let weights = imported.take_weights(main, &facts)?;
    Ok((imported, weights))
}

impl Imported {
    /// Exporters also keep plain numbers in initialisers, so a float is a weight only if it is used as one.
    fn take_weights(&mut self, main: &proto::Graph, facts: &[Facts]) -> Result<Tensors> {
        let mut weights = Tensors::new();
        for (slot, (stored, Facts { roles, .. })) in main.initializer.iter().zip(facts).enumerate()
        {
            let constant = &mut self.graph.constants[slot];
            let is_number = stored.dims.iter().all(|&size| size == 1);
            let is_weight =
                !is_number || roles.contains(&Role::Learnt) || roles.contains(&Role::Statistic);
            if !is_weight || roles.contains(&Role::Setting) || !constant.dtype().is_float() {
                continue;
            }
            let weight = std::mem::replace(constant, Known::list([]).into()).tensor()?.copied()?;
            self.weights.insert(stored.name.clone(), (slot, weight.shape()));
            let is_frozen = roles.contains(&Role::Statistic)
                || (!roles.contains(&Role::Learnt) && is_mask(&weight)?);
            weights.insert(stored.name.clone(), weight.frozen(is_frozen));
        }
        Ok(weights)
    }
}

/// Whether `weight` is a square that hides scores of attention. Exporters fold a causal mask into an initialiser.
fn is_mask(weight: &Tensor) -> Result<bool> {
    let is_square = matches!(weight.shape()[..], [.., rows, columns] if rows == columns);
    Ok(is_square && weight.to(DType::F32)?.to_vec::<f32>()?.iter().any(|&x| x <= HIDING))
}

impl<'a> Importer<'a> {
    /// `graph`, and what is known of each of its own values.
    pub fn graph(&mut self, graph: &'a proto::Graph) -> Result<(Graph, Vec<Facts>)> {
        let first_slot = self.facts.len();
        self.frames.push(Frame { names: HashMap::new(), first_slot, node: 0, reads: Vec::new() });
        if graph.sparse_initializer.is_some() {
            self.unsupported.insert("sparse initialisers".into());
        }
        let mut own = Graph { first_slot, ..Graph::default() };
        for stored in &graph.initializer {
            let constant = self.constant(stored)?;
            self.define(
                &stored.name,
                Facts { constant: constant.known().cloned(), is_stored: true, ..Facts::default() },
            )?;
            own.constants.push(constant);
        }
        for input in declared_inputs(graph) {
            self.define(&input.name, Facts::default())?;
            own.inputs += 1;
        }
        let mut slots = Vec::new();
        for node in &graph.node {
            let start = self.facts.len();
            let read = self.node(node).map_err(|error| {
                Error::new(
                    error.kind(),
                    format_args!("the {} `{}`: {error}", node.op_type, name_of(node)),
                )
            })?;
            let reads = std::mem::take(&mut self.frame().reads);
            slots.extend(read.as_ref().map(|_| (reads, start..self.facts.len())));
            own.nodes.extend(read);
            self.frame().node = own.nodes.len();
        }
        own.outputs =
            graph.output.iter().map(|output| self.read(&output.name)).collect::<Result<_>>()?;

        for (node, (reads, outputs)) in own.nodes.iter().zip(slots).rev() {
            let is_setting =
                self.facts[outputs].iter().any(|own| own.roles.contains(&Role::Setting));
            if is_setting && !ops::reads_only_shapes(&node.op_type) {
                reads.into_iter().for_each(|input| self.pass_setting_to(input));
            }
        }
        self.frames.pop();
        let facts = self.facts.split_off(first_slot);
        for (slot, Facts { last_use, .. }) in (first_slot..).zip(&facts) {
            own.nodes.get_mut(*last_use).into_iter().for_each(|node| node.dying.push(slot));
        }
        Ok((own, facts))
    }

    /// A weight stays one, though data that it has a part in may decide a size.
    fn pass_setting_to(&mut self, input: Slot) {
        if !self.facts[input].is_stored {
            self.facts[input].roles.insert(Role::Setting);
        }
    }

    /// The node, unless it only gives a value another name.
    fn node(&mut self, node: &'a proto::Node) -> Result<Option<Node>> {
        let slot = |name: &String| (!name.is_empty()).then(|| self.read(name)).transpose();
        let mut inputs = node.input.iter().map(slot).collect::<Result<Vec<_>>>()?;
        while inputs.pop_if(|input| input.is_none()).is_some() {}
        if let ("Identity", [Some(slot)], [name]) = (&*node.op_type, &inputs[..], &node.output[..])
            && is_default(&node.domain)
        {
            return self.name(name, *slot).map(|()| None);
        }

        let outputs =
            node.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut reader = NodeReader::new(self, node, &inputs, outputs);
        let operation = is_default(&node.domain).then(|| ops::define(&mut reader)).flatten();
        let first = reader.finish(operation.as_ref())?;
        let mut facts = std::iter::once(first).chain(std::iter::repeat_with(Facts::default));
        for (name, facts) in node.output[..outputs].iter().zip(&mut facts) {
            self.define(name, facts)?;
        }
        // A model with an unknown operator is never run, but is read on for what else it has.
        let operation = operation.unwrap_or_else(|| Operation::new(0..=0, |_| Ok(Vec::new())));
        let (name, op_type) = (name_of(node).into(), node.op_type.clone());
        Ok(Some(Node { name, op_type, operation, inputs, outputs, dying: Vec::new() }))
    }

    pub fn constant(&mut self, stored: &proto::Tensor) -> Result<Value> {
        let Some(dtype) = self.dtype(stored.data_type.into()) else {
            return Ok(Known::list([]).into());
        };
        let tensor: Tensor = data::tensor(stored, dtype, self.folder)?;
        Ok(Known::read(&tensor)?.map_or_else(|| tensor.into(), Value::from))
    }

    pub fn dtype(&mut self, number: i64) -> Option<DType> {
        data::dtype(number).map_err(|what| self.unsupported.insert(what)).ok()
    }

    fn ports<'p>(&mut self, declared: impl Iterator<Item = &'p proto::ValueInfo>) -> Vec<Port> {
        let dim = |dim: &proto::Dimension| match dim.value.map(usize::try_from) {
            Some(Ok(size)) => Dim::Fixed(size),
            _ => Dim::Open(dim.name.clone()),
        };
        let port = |proto::ValueInfo { name, ty }: &proto::ValueInfo| {
            let Some(ty) = ty.as_ref().and_then(|ty| ty.tensor.as_ref()) else {
                self.unsupported.insert(format!("`{name}`, which is not declared to be a tensor"));
                return None;
            };
            let shape = ty.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect());
            let dtype = self.dtype(ty.elem_type.into())?;
            Some(Port { name: name.clone(), dtype, shape, decides_shapes: false })
        };
        declared.filter_map(port).collect()
    }

    fn frame(&mut self) -> &mut Frame<'a> {
        self.frames.last_mut().expect("a graph is being read")
    }

    fn define(&mut self, name: &'a str, facts: Facts) -> Result<()> {
        let last_use = self.frame().node;
        self.facts.push(Facts { last_use, ..facts });
        self.name(name, self.facts.len() - 1)
    }

    fn name(&mut self, name: &'a str, slot: Slot) -> Result<()> {
        let is_new = name.is_empty() || self.frame().names.insert(name, slot).is_none();
        ensure!(is_new, Format, "two values have the name `{name}`");
        Ok(())
    }

    fn read(&mut self, name: &str) -> Result<Slot> {
        let found = self.frames.iter().rev().find_map(|frame| frame.names.get(name));
        let slot = *found.ok_or_else(|| error!(Format, "`{name}` is used before it is defined"))?;
        let owner = self.frames.iter().rposition(|frame| frame.first_slot <= slot);
        let within = &mut self.frames[owner.expect("the main graph has the first slot")..];
        self.facts[slot].last_use = within[0].node;
        within.iter_mut().for_each(|frame| frame.reads.push(slot));
        Ok(slot)
    }
}

/// Older files list their initialisers among the inputs too.
fn declared_inputs(graph: &proto::Graph) -> impl Iterator<Item = &proto::ValueInfo> {
    let stored: BTreeSet<_> = graph.initializer.iter().map(|own| &own.name).collect();
    graph.input.iter().filter(move |input| !stored.contains(&input.name))
}

fn is_default(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn name_of(node: &proto::Node) -> &str {
    let names = [&node.name].into_iter().chain(&node.output).chain([&node.op_type]);
    names.map(|name| name.trim_start_matches('/')).find(|name| !name.is_empty()).unwrap_or_default()
}

//! Reading a node. An operator takes the attributes that it knows, and any that is left over is refused.

use std::collections::BTreeMap;

use super::graph::{Graph, Operation, Slot};
use super::import::{Facts, Importer, Role};
use super::known::Known;
use super::proto::{self, AttributeKind};
use super::value::Value;
use crate::DType;
use crate::error::{Error, Result, ensure, error};

/// The largest size, count or axis in an attribute. Products of two then fit in `i64`.
const MAX_AMOUNT: i64 = i32::MAX as i64;

/// After a fault its methods give defaults, and [`NodeReader::finish`] gives the error.
pub(super) struct NodeReader<'a, 'p> {
    importer: &'a mut Importer<'p>,
    node: &'p proto::Node,
    inputs: &'a [Option<Slot>],
    pub outputs: usize,
    /// What is known of the first output.
    pub result: Facts,
    unread: BTreeMap<&'p str, &'p proto::Attribute>,
    /// The first attribute that is wrong for its operator.
    misuse: Option<Error>,
    /// An error in a tensor or a graph that it holds.
    fault: Option<Error>,
}

impl<'a, 'p> NodeReader<'a, 'p> {
    pub fn new(
        importer: &'a mut Importer<'p>,
        node: &'p proto::Node,
        inputs: &'a [Option<Slot>],
        outputs: usize,
    ) -> Self {
        let unread = node.attribute.iter().map(|own| (own.name.as_str(), own)).collect();
        let (result, misuse, fault) = Default::default();
        NodeReader { importer, node, inputs, outputs, result, unread, misuse, fault }
    }

    /// Checks the node against the `operation` that it has become, if its operator is known.
    pub fn finish(mut self, operation: Option<&Operation>) -> Result<Facts> {
        let Some(Operation { arity, .. }) = operation else {
            let proto::Node { domain, op_type, .. } = self.node;
            let name =
                if domain.is_empty() { op_type.clone() } else { format!("{domain}.{op_type}") };
            self.importer.unsupported.insert(format!("the operator {name}"));
            for graph in self.unread.values().filter_map(|attribute| attribute.g.as_deref()) {
                self.importer.graph(graph)?;
            }
            return Ok(Facts::default());
        };
        for name in std::mem::take(&mut self.unread).into_keys() {
            self.refuse(&format!("the attribute `{name}`"));
        }
        let count = self.inputs.len();
        let fits =
            arity.contains(&count) && self.inputs[..*arity.start()].iter().all(Option::is_some);
        self.fault.map_or(Ok(()), Err)?;
        // In an opset that is refused, the operator may have had another form.
        if self.importer.unsupported.is_empty() {
            self.misuse.map_or(Ok(()), Err)?;
            ensure!(fits, Format, "it cannot take these {count} inputs");
        }
        Ok(self.result)
    }

    pub fn op_type(&self) -> &'p str {
        &self.node.op_type
    }

    pub fn opset(&self) -> i64 {
        self.importer.opset
    }

    pub fn is_from_pytorch(&self) -> bool {
        self.importer.is_from_pytorch
    }

    /// Refuses the model, for having this operator with `what`.
    pub fn refuse(&mut self, what: &str) {
        self.importer.unsupported.insert(format!("{} with {what}", self.node.op_type));
    }

    pub fn has_input(&self, position: usize) -> bool {
        self.facts(position).is_some()
    }

    pub fn facts(&self, position: usize) -> Option<&Facts> {
        Some(&self.importer.facts[(*self.inputs.get(position)?)?])
    }

    /// Notes what the inputs at these `positions` are taken for.
    pub fn takes(&mut self, role: Role, positions: &[usize]) {
        for &slot in positions.iter().filter_map(|&position| self.inputs.get(position)?.as_ref()) {
            self.importer.facts[slot].roles.insert(role);
        }
    }

    fn fail(&mut self, cause: std::fmt::Arguments) {
        self.misuse.get_or_insert(error!(Format, "{cause}"));
    }

    fn take(&mut self, name: &str, kind: AttributeKind) -> Option<&'p proto::Attribute> {
        let attribute = self.unread.remove(name)?;
        if attribute.kind != kind as i32 {
            self.fail(format_args!("its attribute `{name}` must have the type {kind:?}"));
        }
        Some(attribute)
    }

    /// `value`, which the attribute `name` must have given.
    pub fn required<T: Default>(&mut self, name: &str, value: Option<T>) -> T {
        if value.is_none() {
            self.fail(format_args!("it lacks the attribute `{name}`"));
        }
        value.unwrap_or_default()
    }

    /// Takes attributes that make no difference here.
    pub fn ignore(&mut self, names: &[&str]) {
        self.unread.retain(|name, _| !names.contains(name));
    }

    /// Any integer.
    pub fn long(&mut self, name: &str) -> Option<i64> {
        self.take(name, AttributeKind::Int).map(|own| own.i)
    }

    pub fn longs(&mut self, name: &str) -> Option<Vec<i64>> {
        self.take(name, AttributeKind::Ints).map(|own| own.ints.clone())
    }

    /// An axis or an offset.
    pub fn int(&mut self, name: &str) -> Option<i64> {
        self.long(name).map(|value| value.clamp(-MAX_AMOUNT, MAX_AMOUNT))
    }

    /// A size or a count, which must be at least `least`.
    pub fn amount(&mut self, name: &str, least: i64) -> Option<i64> {
        self.long(name).map(|value| self.within(name, value, least))
    }

    pub fn amounts(&mut self, name: &str, least: i64) -> Option<Vec<i64>> {
        Some(self.longs(name)?.into_iter().map(|value| self.within(name, value, least)).collect())
    }

    fn within(&mut self, name: &str, value: i64, least: i64) -> i64 {
        if !(least..=MAX_AMOUNT).contains(&value) {
            self.fail(format_args!(
                "its `{name}` must be from {least} to {MAX_AMOUNT}, not {value}"
            ));
        }
        value.clamp(least, MAX_AMOUNT)
    }

    pub fn flag(&mut self, name: &str, default: bool) -> bool {
        self.long(name).map_or(default, |value| value != 0)
    }

    pub fn float(&mut self, name: &str) -> Option<f64> {
        self.take(name, AttributeKind::Float).map(|own| own.f.into())
    }

    pub fn floats(&mut self, name: &str) -> Option<Vec<f32>> {
        self.take(name, AttributeKind::Floats).map(|own| own.floats.clone())
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.take(name, AttributeKind::String).map(|own| String::from_utf8_lossy(&own.s).into())
    }

    /// The one of `options` that the attribute names. The first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, options: &[(&str, T)]) -> T {
        self.text(name).map_or(options[0].1, |text| self.option(name, &text, options))
    }

    pub fn choices<T: Copy>(&mut self, name: &str, options: &[(&str, T)]) -> Option<Vec<T>> {
        let texts = self.take(name, AttributeKind::Strings)?.strings.iter();
        Some(texts.map(|text| self.option(name, &String::from_utf8_lossy(text), options)).collect())
    }

    fn option<T: Copy>(&mut self, name: &str, text: &str, options: &[(&str, T)]) -> T {
        let found = options.iter().find(|option| option.0.eq_ignore_ascii_case(text));
        if found.is_none() {
            self.refuse(&format!("`{text}` for `{name}`"));
        }
        found.unwrap_or(&options[0]).1
    }

    /// The number 0 stands for none.
    pub fn dtype(&mut self, name: &str) -> Option<DType> {
        let number = self.long(name).filter(|&number| number != 0)?;
        self.importer.dtype(number)
    }

    pub fn tensor(&mut self, name: &str) -> Option<Value> {
        let stored = self.take(name, AttributeKind::Tensor)?.t.as_deref()?;
        let read = self.importer.constant(stored).map_err(|fault| self.fault = Some(fault));
        Some(read.unwrap_or_else(|()| Known::list([]).into()))
    }

    /// A graph, and for each of its outputs, its value if that is a constant.
    pub fn graph(&mut self, name: &str) -> (Graph, Vec<Option<Known>>) {
        let stored = self.take(name, AttributeKind::Graph).and_then(|own| own.g.as_deref());
        let stored = stored.filter(|_| self.fault.is_none());
        let read = stored.map(|stored| {
            let read = self.importer.graph(stored).map_err(|fault| self.fault = Some(fault));
            read.unwrap_or_default()
        });
        let (graph, own) = self.required(name, read);
        let constant = |&slot: &Slot| match slot.checked_sub(graph.first_slot) {
            Some(number) => own[number].constant.clone(),
            None => self.importer.facts[slot].constant.clone(),
        };
        let constants = graph.outputs.iter().map(constant).collect();
        (graph, constants)
    }
}

//! A graph whose names are resolved and whose attributes are read, and applying it to values.

use std::ops::RangeInclusive;

use super::known::Known;
use super::value::Value;
use crate::error::{Result, ensure, error};
use crate::{Size, Tensor, named_scope};

/// The number of a value. A graph's own follow those that were defined around it before: first its constants,
/// then its inputs, and then the outputs of each node.
pub(super) type Slot = usize;

#[derive(Default)]
pub(super) struct Graph {
    pub first_slot: Slot,
    pub constants: Vec<Value>,
    pub inputs: usize,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Slot>,
}

pub(super) struct Node {
    pub name: String,
    pub op_type: String,
    pub operation: Operation,
    pub inputs: Vec<Option<Slot>>,
    pub outputs: usize,
    /// The graph's own values that nothing reads afterwards. Outside a trace, to hold one is to store it.
    pub dying: Vec<Slot>,
}

type Function = dyn Fn(&Args) -> Result<Vec<Value>> + Send + Sync;

/// An operator with its attributes.
pub(super) struct Operation {
    /// How many inputs it must have, and may have.
    pub arity: RangeInclusive<usize>,
    function: Box<Function>,
}

/// The values of a graph that is being applied, and of those around it.
#[derive(Default)]
pub(super) struct Scope<'a> {
    outer: Option<&'a Scope<'a>>,
    first_slot: Slot,
    values: Vec<Option<Value>>,
}

/// What a node is applied to.
pub(super) struct Args<'a> {
    pub scope: &'a Scope<'a>,
    inputs: &'a [Option<Slot>],
    /// How many outputs are wanted.
    pub outputs: usize,
}

impl Operation {
    pub fn new(
        arity: RangeInclusive<usize>,
        function: impl Fn(&Args) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Operation {
        Operation { arity, function: Box::new(function) }
    }

    /// One that has a single output.
    pub fn single<V: Into<Value>>(
        arity: RangeInclusive<usize>,
        function: impl Fn(&Args) -> Result<V> + Send + Sync + 'static,
    ) -> Operation {
        Operation::new(arity, move |args| Ok(vec![function(args)?.into()]))
    }

    /// One from a tensor to a tensor.
    pub fn unary(
        function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Operation {
        Operation::single(1..=1, move |args| function(&args.tensor(0)?))
    }
}

impl Graph {
    /// The outputs of a model, with `weights` in the slots of some constants.
    pub fn run_main(
        &self,
        inputs: Vec<Value>,
        weights: impl Iterator<Item = (Slot, Tensor)>,
    ) -> Result<Vec<Value>> {
        let mut scope = self.enter(None, inputs)?;
        weights.for_each(|(slot, weight)| scope.values[slot] = Some(weight.into()));
        self.finish(scope)
    }

    /// The outputs of a graph that a node of the scope `outer` holds.
    pub fn run(&self, outer: &Scope, inputs: Vec<Value>) -> Result<Vec<Value>> {
        self.finish(self.enter(Some(outer), inputs)?)
    }

    fn enter<'a>(&self, outer: Option<&'a Scope>, inputs: Vec<Value>) -> Result<Scope<'a>> {
        let (given, expected) = (inputs.len(), self.inputs);
        ensure!(given == expected, Format, "its graph takes {expected} inputs, not {given}");
        let values = self.constants.iter().cloned().chain(inputs).map(Some).collect();
        Ok(Scope { outer, first_slot: self.first_slot, values })
    }

    fn finish(&self, mut scope: Scope) -> Result<Vec<Value>> {
        for node in &self.nodes {
            let outputs = named_scope(&node.name, || node.apply(&scope))?;
            scope.values.extend(outputs.into_iter().take(node.outputs).map(Some));
            node.dying.iter().for_each(|slot| scope.values[slot - self.first_slot] = None);
        }
        Ok(self.outputs.iter().map(|&slot| scope.get(slot).clone()).collect())
    }
}

impl Node {
    fn apply(&self, scope: &Scope) -> Result<Vec<Value>> {
        let args = Args { scope, inputs: &self.inputs, outputs: self.outputs };
        let outputs = (self.operation.function)(&args).and_then(|outputs| {
            let (given, wanted) = (outputs.len(), self.outputs);
            ensure!(given >= wanted, Format, "it has {given} outputs, not {wanted}");
            Ok(outputs)
        });
        outputs.map_err(|error| {
            let operands = args.values().map(Value::describe);
            error.in_op(&self.op_type, operands).at(Some(self.name.as_str().into()), None)
        })
    }
}

impl Scope<'_> {
    fn get(&self, slot: Slot) -> &Value {
        match slot.checked_sub(self.first_slot) {
            Some(own) => self.values[own].as_ref().expect("a value is kept until its last use"),
            None => self.outer.expect("the main graph has the first slot").get(slot),
        }
    }
}

impl Args<'_> {
    /// The input at `position`, unless it is left out.
    pub fn get(&self, position: usize) -> Option<&Value> {
        Some(self.scope.get((*self.inputs.get(position)?)?))
    }

    pub fn value(&self, position: usize) -> Result<&Value> {
        self.get(position).ok_or_else(|| error!(Format, "input {position} is missing"))
    }

    /// Those that are not left out.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.values_from(0)
    }

    pub fn values_from(&self, first: usize) -> impl Iterator<Item = &Value> {
        (first..self.inputs.len()).filter_map(|position| self.get(position))
    }

    pub fn known(&self, position: usize) -> Option<&Known> {
        self.get(position)?.known()
    }

    pub fn tensor(&self, position: usize) -> Result<Tensor> {
        self.value(position)?.tensor()
    }

    pub fn optional(&self, position: usize) -> Result<Option<Tensor>> {
        self.get(position).map(Value::tensor).transpose()
    }

    pub fn sizes(&self, position: usize) -> Result<Vec<Size>> {
        self.value(position)?.sizes()
    }

    /// The one element of an input.
    pub fn size(&self, position: usize) -> Result<Size> {
        only(self.sizes(position)?)
    }

    pub fn ints(&self, position: usize) -> Result<Option<Vec<i64>>> {
        self.get(position).map(Value::ints).transpose()
    }
}

pub(super) fn only<T>(mut elements: Vec<T>) -> Result<T> {
    ensure!(elements.len() == 1, Shape, "an input must have one element, not {}", elements.len());
    Ok(elements.remove(0))
}

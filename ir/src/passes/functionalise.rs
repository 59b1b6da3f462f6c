//! From the traced form, which has writes, to the functional form, which has none.
//!
//! Each storage has a current value. A write replaces that with an `update` of it, and a view that
//! is read afterwards is taken again from the new value.

use std::collections::HashMap;

use super::aliasing::{Aliasing, roots};
use crate::{Builder, Graph, Inst, Op, Result, TypeError, Value, ensure};

/// A graph with no writes, and what became of the writes to its parameters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Functional {
    /// After the traced graph's results, it gives the final value of each parameter in `written`.
    pub graph: Graph,
    /// The positions of the parameters that are written.
    pub written: Vec<usize>,
}

/// Removes the writes from `graph`, whose parameters share no storage that is written. It must have
/// been through [`InsertClones`](super::InsertClones).
pub fn functionalise(graph: &Graph) -> Result<Functional> {
    let Aliasing { written, clones, .. } = Aliasing::of(graph);
    if let Some((result, why)) = clones.iter().min() {
        return Err(TypeError::Alias(format!("{result} lacks a clone: {why}")));
    }
    let mut state = State { graph, roots: roots(graph), b: Builder::new(), taken: HashMap::new() };
    for &param in graph.params() {
        let value = state.b.param(graph.ty(param).clone());
        state.set(param, value);
    }
    for inst in graph.insts() {
        state.b.set_origin(inst.origin.clone());
        state.inst(inst)?;
    }
    let results = graph.results().iter().chain(written.iter().map(|&at| &graph.params()[at]));
    let results = results.map(|&result| state.read(result)).collect::<Result<Vec<_>>>()?;
    Ok(Functional { graph: state.b.finish(results), written })
}

/// The positions of the parameters that `graph` writes, itself or in its calls.
pub fn written_params(graph: &Graph) -> Vec<usize> {
    if graph.has_writes() { Aliasing::of(graph).written } else { Vec::new() }
}

struct State<'g> {
    graph: &'g Graph,
    roots: Vec<Value>,
    b: Builder,
    /// For each root, its current value, and those of the views that have been taken of that.
    taken: HashMap<Value, HashMap<Value, Value>>,
}

impl<'g> State<'g> {
    fn inst(&mut self, inst: &Inst) -> Result<()> {
        if inst.op.is_view() {
            return Ok(());
        }
        if let (Op::Write, &[target, values]) = (&inst.op, &inst.operands[..]) {
            let values = self.read(values)?;
            return self.write(target, values);
        }
        let operands = inst.operands.iter().map(|&x| self.read(x)).collect::<Result<Vec<_>>>()?;
        let (op, written) = match inst.op.as_call().zip(inst.op.body()) {
            Some((call, body)) => {
                let Functional { graph, written } = functionalise(body)?;
                (Op::Call(call.with_body(graph)), written)
            }
            None => (inst.op.clone(), Vec::new()),
        };
        let results = self.b.push_all(op.clone(), &operands)?;
        inst.results.iter().zip(&results).for_each(|(&old, &new)| self.set(old, new));
        for (&at, result) in written.iter().zip(inst.results.len()..) {
            let root = |x: &Value| self.roots[x.index()];
            let sharers = inst.operands.iter().filter(|x| root(x) == root(&inst.operands[at]));
            let (is_alone, name) = (sharers.count() == 1, inst.label());
            ensure!(is_alone, Alias, "{name} writes input {at}, which shares storage with another");
            // An operand that is also returned takes the hand-written backward of that output.
            let returned = op.body().expect("only a body writes").results();
            let first = returned.iter().position(|&other| other == returned[result]);
            self.write(inst.operands[at], results[first.unwrap_or(result)])?;
        }
        Ok(())
    }

    fn set(&mut self, root: Value, value: Value) {
        self.taken.insert(root, HashMap::from([(root, value)]));
    }

    /// The views that lead to `value` from the first value that `is_known` accepts, and that value.
    fn views(&self, mut value: Value, is_known: impl Fn(Value) -> bool) -> (Value, Vec<&'g Inst>) {
        let mut views = Vec::new();
        while !is_known(value) {
            let view = self.graph.def(value).expect("a root is known");
            views.push(view);
            value = view.operands[0];
        }
        views.reverse();
        (value, views)
    }

    fn read(&mut self, value: Value) -> Result {
        let root = self.roots[value.index()];
        let (known, views) = self.views(value, |x| self.taken[&root].contains_key(&x));
        let taken = self.taken.get_mut(&root).expect("a root is set when it is defined");
        views.into_iter().try_fold(taken[&known], |x, view| {
            let outer_origin = self.b.set_origin(view.origin.clone());
            let value = self.b.push(view.op.clone(), &[x])?;
            self.b.set_origin(outer_origin);
            taken.insert(view.result(), value);
            Ok(value)
        })
    }

    fn write(&mut self, target: Value, values: Value) -> Result<()> {
        let (root, views) = self.views(target, |x| x == self.roots[target.index()]);
        let mut updated = values;
        if !views.is_empty() {
            let op = Op::Update(views.iter().map(|view| view.op.clone()).collect());
            let base = self.read(root)?;
            updated = self.b.push(op, &[base, values])?;
        }
        self.set(root, updated);
        Ok(())
    }
}

//! Graphs: parameters, instructions in dependency order, and results.

use std::fmt;

use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::{Call, Condition, Op, Origin, Scalar, Symbol, Type, TypeError, Typing};

/// A parameter, or the result of an instruction. It prints as `%3`.
///
/// A value means something only in the graph that it came from: the accessors of another graph may
/// panic on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// A dense number below [`Graph::value_count`], for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One item for each result of an instruction.
pub type Results<T> = SmallVec<[T; 1]>;

/// One application of a primitive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Inst {
    /// The primitive.
    pub op: Op,
    /// Its operands, all defined earlier.
    pub operands: SmallVec<[Value; 3]>,
    /// The values that it defines: one, unless it is a write or a call.
    pub results: Results<Value>,
    /// Where it came from, if that is known.
    pub origin: Option<Origin>,
}

impl Inst {
    /// The value that it defines.
    ///
    /// # Panics
    /// Unless there is just one.
    pub fn result(&self) -> Value {
        assert!(self.results.len() == 1, "{} has {} results", self.op.name(), self.results.len());
        self.results[0]
    }

    /// What to call this instruction in front of a user: its origin, or else its callee or its
    /// primitive.
    pub fn label(&self) -> &str {
        let name = self.op.as_call().map_or(self.op.name(), |call| &call.callee.name);
        self.origin.as_ref().map_or(name, Origin::as_str)
    }
}

/// A program in SSA form. Build one with a [`Builder`](crate::Builder), or parse its text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub(crate) values: Vec<ValueData>,
    pub(crate) params: Vec<Value>,
    pub(crate) insts: Vec<Inst>,
    pub(crate) results: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ValueData {
    pub ty: Type,
    /// The position of the defining instruction; none for a parameter.
    pub inst: Option<u32>,
}

impl Graph {
    /// The parameters, in order.
    pub fn params(&self) -> &[Value] {
        &self.params
    }

    /// The instructions; each comes after those that define its operands.
    pub fn insts(&self) -> &[Inst] {
        &self.insts
    }

    /// The results, in order. A value may appear more than once.
    pub fn results(&self) -> &[Value] {
        &self.results
    }

    /// The same instructions, with other results.
    pub fn with_results(self, results: impl IntoIterator<Item = Value>) -> Graph {
        Graph { results: results.into_iter().collect(), ..self }
    }

    /// Whether a write occurs, here or in a call. Such a graph is in the *traced* form; one with
    /// none is *functional*.
    pub fn has_writes(&self) -> bool {
        let writes = |op: &Op| *op == Op::Write || op.body().is_some_and(Graph::has_writes);
        self.insts.iter().any(|inst| writes(&inst.op))
    }

    /// Whether an instruction [has effects](Op::has_effects).
    pub fn has_effects(&self) -> bool {
        self.insts.iter().any(|inst| inst.op.has_effects())
    }

    /// Whether an instruction [has checks](Op::has_checks).
    pub fn has_checks(&self) -> bool {
        self.insts.iter().any(|inst| inst.op.has_checks())
    }

    /// Whether a call that `wanted` accepts occurs, here or within another.
    pub fn has_call(&self, wanted: &dyn Fn(&Call) -> bool) -> bool {
        let mut calls = self.insts.iter().filter_map(|inst| inst.op.as_call());
        calls.any(|call| wanted(call) || call.region().is_some_and(|body| body.has_call(wanted)))
    }

    /// Every value, the parameters first.
    pub fn values(&self) -> impl Iterator<Item = Value> + Clone + use<> {
        (0..self.values.len() as u32).map(Value)
    }

    /// The number of values.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value.index()].ty
    }

    pub(crate) fn types(&self, values: &[Value]) -> Vec<&Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// The instruction that defines `value`; none for a parameter.
    pub fn def(&self, value: Value) -> Option<&Inst> {
        self.values[value.index()].inst.map(|inst| &self.insts[inst as usize])
    }

    /// The scalar that fills `value`, if it is a constant.
    pub fn constant(&self, value: Value) -> Option<Scalar> {
        match self.def(value)?.op {
            Op::Const(scalar, _) => Some(scalar),
            _ => None,
        }
    }

    /// For each value, how many operands and results name it.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.values.len()];
        for value in self.insts.iter().flat_map(|inst| &inst.operands).chain(&self.results) {
            counts[value.index()] += 1;
        }
        counts
    }

    /// One more than the highest symbol that the graph mentions.
    pub fn symbol_count(&self) -> usize {
        let mut count = 0;
        self.for_each_symbol(&mut |symbol| count = count.max(symbol.0 as usize + 1));
        count
    }

    /// Calls `visit` on every mention of a symbol.
    pub(crate) fn for_each_symbol(&self, visit: &mut dyn FnMut(Symbol)) {
        let shapes = self.values.iter().flat_map(|value| &value.ty.shape);
        shapes.for_each(|size| size.for_each_var(&mut *visit));
        self.insts.iter().for_each(|inst| inst.op.for_each_symbol(visit));
    }

    /// What the symbols must satisfy for every instruction to be well typed.
    pub fn conditions(&self) -> Vec<Condition> {
        let typings =
            self.insts.iter().filter_map(|inst| self.infer(&inst.op, &inst.operands).ok());
        let all = typings.flat_map(|typing| typing.conditions).map(|(condition, _)| condition);
        all.collect::<IndexSet<_>>().into_iter().collect()
    }

    /// Evaluates the graph in any domain: `apply` maps an instruction and its operands to its
    /// results. Each intermediate is dropped after its last use.
    ///
    /// # Panics
    /// If there are fewer `args` than parameters.
    pub fn replay<T: Clone, E>(
        &self,
        args: impl IntoIterator<Item = T>,
        mut apply: impl FnMut(&Inst, &[T]) -> Result<Results<T>, E>,
    ) -> Result<Vec<T>, E> {
        let mut uses_left = self.use_counts();
        let mut known: Vec<Option<T>> = vec![None; self.values.len()];
        for (param, arg) in self.params.iter().zip(args) {
            known[param.index()] = Some(arg);
        }
        let mut take = |known: &mut [Option<T>], value: &Value| {
            uses_left[value.index()] -= 1;
            let slot = &mut known[value.index()];
            let taken = if uses_left[value.index()] == 0 { slot.take() } else { slot.clone() };
            taken.expect("every value is defined before its use")
        };
        for inst in &self.insts {
            let operands: SmallVec<[T; 3]> =
                inst.operands.iter().map(|operand| take(&mut known, operand)).collect();
            for (result, value) in inst.results.iter().zip(apply(inst, &operands)?) {
                known[result.index()] = Some(value);
            }
        }
        Ok(self.results.iter().map(|result| take(&mut known, result)).collect())
    }

    pub(crate) fn infer(&self, op: &Op, operands: &[Value]) -> Result<Typing, TypeError> {
        let types = operands.iter().map(|&value| self.checked_ty(value));
        op.infer(&types.collect::<Result<SmallVec<[&Type; 4]>, _>>()?)
    }

    /// For a value that may be another graph's.
    pub(crate) fn checked_ty(&self, value: Value) -> Result<&Type, TypeError> {
        let data = self.values.get(value.index());
        data.map(|data| &data.ty)
            .ok_or_else(|| TypeError::Malformed(format!("{value} is not defined")))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

//! Building graphs that are well typed by construction.

use smallvec::SmallVec;

use crate::graph::ValueData;
use crate::limits::Tally;
use crate::{BinaryOp, CompareOp, DType, Graph, Inst, Op, Origin, Scalar, Size, Type};
use crate::{ReduceOp, Result, Results, UnaryOp, Value, ensure};

/// Appends to a [`Graph`], checking each instruction against its type rule.
///
/// ```
/// use cranegrad_ir::{BinaryOp, Builder, DType, Type};
///
/// let mut builder = Builder::new();
/// let x = builder.param(Type::new(DType::F32, [2, 3]));
/// let doubled = builder.binary(BinaryOp::Add, x, x)?;
/// let graph = builder.finish([doubled]);
/// assert_eq!(graph.ty(doubled).to_string(), "f32[2, 3]");
/// # Ok::<(), cranegrad_ir::TypeError>(())
/// ```
#[derive(Debug, Default)]
pub struct Builder {
    graph: Graph,
    origin: Option<Origin>,
    tally: Tally,
}

impl Builder {
    /// A builder of an empty graph.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// The graph so far. It has no results yet.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Roughly how much memory the graph so far takes.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.tally.bytes
    }

    /// The type of `value`.
    ///
    /// # Panics
    /// If the graph has no such value.
    pub fn ty(&self, value: Value) -> &Type {
        self.graph.ty(value)
    }

    /// Sets the origin of the instructions that follow, and gives the one that it replaces.
    pub fn set_origin(&mut self, origin: Option<Origin>) -> Option<Origin> {
        std::mem::replace(&mut self.origin, origin)
    }

    /// Adds a parameter after those added so far.
    pub fn param(&mut self, ty: Type) -> Value {
        let value = self.new_value(ty, None);
        self.graph.params.push(value);
        value
    }

    /// Adds a parameter of the type of each of `values`, which are those of `graph`.
    pub(crate) fn params_like(&mut self, graph: &Graph, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.param(graph.ty(value).clone())).collect()
    }

    /// Appends an instruction that has one result.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result {
        let types = self.graph.infer(&op, operands)?.results;
        ensure!(types.len() == 1, Malformed, "{} has {} results", op.name(), types.len());
        Ok(self.append(op, operands, types)?[0])
    }

    /// Appends an instruction, and gives its results.
    pub fn push_all(&mut self, op: Op, operands: &[Value]) -> Result<Results<Value>> {
        let types = self.graph.infer(&op, operands)?.results;
        self.append(op, operands, types)
    }

    fn append(
        &mut self,
        op: Op,
        operands: &[Value],
        types: Results<Type>,
    ) -> Result<Results<Value>> {
        self.tally = self.tally.with(&op, operands.len(), &mut types.iter(), 0)?;
        let position = Some(self.graph.insts.len() as u32);
        let results: Results<_> =
            types.into_iter().map(|ty| self.new_value(ty, position)).collect();
        let (operands, origin) = (operands.into(), self.origin.clone());
        self.graph.insts.push(Inst { op, operands, results: results.clone(), origin });
        Ok(results)
    }

    /// Appends a copy of `graph` applied to `args`, and gives its results.
    pub fn inline(&mut self, graph: &Graph, args: &[Value]) -> Result<Vec<Value>> {
        let arg_types = args.iter().map(|&arg| self.graph.checked_ty(arg).ok());
        let fits = arg_types.eq(graph.params().iter().map(|&param| Some(graph.ty(param))));
        ensure!(fits, Malformed, "the arguments do not fit the parameters");
        let outer_origin = self.origin.take();
        let results = graph.replay(args.iter().copied(), |inst, operands| {
            self.set_origin(inst.origin.clone());
            self.push_all(inst.op.clone(), operands)
        });
        self.origin = outer_origin;
        results
    }

    /// Appends another graph's `inst`. `copies` maps that graph's values to this one's, and gets the results.
    pub(crate) fn copy(&mut self, inst: &Inst, copies: &mut [Option<Value>]) -> Result<()> {
        let copy = |x: &Value| copies[x.index()].expect("an operand is copied before its user");
        let operands: SmallVec<[_; 3]> = inst.operands.iter().map(copy).collect();
        self.set_origin(inst.origin.clone());
        for (old, new) in inst.results.iter().zip(self.push_all(inst.op.clone(), &operands)?) {
            copies[old.index()] = Some(new);
        }
        Ok(())
    }

    /// The graph that `build` makes of parameters with these `types`, at the present origin.
    pub(crate) fn subgraph(
        &self,
        types: &[&Type],
        build: impl FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Graph> {
        let mut inner = Builder { origin: self.origin.clone(), ..Builder::default() };
        let params: Vec<_> = types.iter().map(|&ty| inner.param(ty.clone())).collect();
        let results = build(&mut inner, &params)?;
        Ok(inner.finish(results))
    }

    pub(crate) fn types(&self, values: &[Value]) -> Vec<&Type> {
        self.graph.types(values)
    }

    /// The finished graph. If a parameter was added after an instruction, the values are
    /// renumbered so that the parameters come first, as they do in the text form.
    pub fn finish(self, results: impl IntoIterator<Item = Value>) -> Graph {
        let mut graph = self.graph;
        graph.results = results.into_iter().collect();
        if graph.params.last().is_some_and(|last| last.index() >= graph.params.len()) {
            renumber(&mut graph);
        }
        graph
    }

    fn new_value(&mut self, ty: Type, inst: Option<u32>) -> Value {
        self.graph.values.push(ValueData { ty, inst });
        Value(self.graph.values.len() as u32 - 1)
    }
}

fn renumber(graph: &mut Graph) {
    let order = graph.params.iter().chain(graph.insts.iter().flat_map(|inst| &inst.results));
    let mut renamed = vec![Value(0); graph.values.len()];
    let mut values = Vec::with_capacity(renamed.len());
    for old in order {
        renamed[old.index()] = Value(values.len() as u32);
        values.push(graph.values[old.index()].clone());
    }
    graph.values = values;
    let in_insts = graph.insts.iter_mut().flat_map(|i| i.operands.iter_mut().chain(&mut i.results));
    for value in in_insts.chain(&mut graph.params).chain(&mut graph.results) {
        // A result from another graph is left for the verifier to find.
        *value = *renamed.get(value.index()).unwrap_or(value);
    }
}

/// Shorthands for [`Builder::push`].
impl Builder {
    /// A constant of type `ty`, with `value` rounded to its dtype.
    pub fn full(&mut self, value: f64, ty: Type) -> Result {
        self.push(Op::Const(Scalar::Float(value).convert(ty.dtype), ty), &[])
    }

    /// A constant of the type of `like`.
    pub fn full_like(&mut self, value: f64, like: Value) -> Result {
        self.full(value, self.graph.checked_ty(like)?.clone())
    }

    /// An [`Op::Unary`].
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result {
        self.push(Op::Unary(op), &[x])
    }

    /// An [`Op::Binary`].
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Result {
        self.push(Op::Binary(op), &[a, b])
    }

    /// An [`Op::Compare`].
    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Result {
        self.push(Op::Compare(op), &[a, b])
    }

    /// An [`Op::Compare`] of `x` with a constant.
    pub(crate) fn compare_with(&mut self, op: CompareOp, x: Value, constant: f64) -> Result {
        let constant = self.full_like(constant, x)?;
        self.compare(op, x, constant)
    }

    /// An [`Op::Select`].
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Result {
        self.push(Op::Select, &[condition, a, b])
    }

    /// An [`Op::Convert`], unless `x` has that dtype already.
    pub fn convert(&mut self, x: Value, dtype: DType) -> Result {
        if self.graph.checked_ty(x)?.dtype == dtype {
            Ok(x)
        } else {
            self.push(Op::Convert(dtype), &[x])
        }
    }

    /// An [`Op::Reshape`], unless `x` has that shape already.
    pub fn reshape(&mut self, x: Value, shape: &[Size]) -> Result {
        if self.graph.checked_ty(x)?.shape[..] == *shape {
            Ok(x)
        } else {
            self.push(Op::Reshape(shape.into()), &[x])
        }
    }

    /// The elements of `x` along `dim`, among `rank` dims of which the others have size 1.
    pub(crate) fn along(&mut self, x: Value, dim: usize, rank: usize) -> Result {
        let mut shape = vec![Size::from(1); rank];
        shape[dim] = self.ty(x).numel();
        self.reshape(x, &shape)
    }

    /// Each of `views` in turn.
    pub fn view(&mut self, x: Value, views: &[Op]) -> Result {
        views.iter().try_fold(x, |x, view| self.push(view.clone(), &[x]))
    }

    /// An [`Op::Slice`] with step 1.
    pub fn narrow(&mut self, x: Value, dim: usize, start: Size, len: Size) -> Result {
        self.push(Op::Slice { dim, start, len, step: 1 }, &[x])
    }

    /// An [`Op::Reduce`].
    pub fn reduce(&mut self, op: ReduceOp, x: Value, dims: &[usize]) -> Result {
        self.push(Op::Reduce(op, dims.into()), &[x])
    }

    /// An [`Op::Permute`].
    pub fn permute(&mut self, x: Value, dims: &[usize]) -> Result {
        self.push(Op::Permute(dims.into()), &[x])
    }

    /// An [`Op::Permute`] that swaps the last two dims.
    pub fn transpose(&mut self, x: Value) -> Result {
        let rank = self.graph.checked_ty(x)?.rank();
        let batch = rank.saturating_sub(2);
        self.push(Op::Permute((0..batch).chain((batch..rank).rev()).collect()), &[x])
    }
}

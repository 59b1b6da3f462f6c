//! The code for one element of a value, down to loads from buffers.
//!
//! This is where views vanish: each only changes the position that is asked of its operand.

use std::collections::HashMap;

use cranegrad_ir::{CompareOp, DType, Inst, Op, ReduceOp, Scalar, Shape, Value};
use smallvec::SmallVec;

use super::lower::{Destination, Location, Lowering};
use super::node::{Item, Kind, Node, access_to, buffer_of};
use crate::lower::loops::{
    Access, Body, Class, Expr, Index, IndexExt, Ranges, Reg, Store, Var, flatten, unflatten,
};
use crate::lower::plan::{Prologue, Provenance, Site, Strided};

pub(super) type Position = Vec<Index>;

/// Builds one [`Node`].
pub(super) struct NodeBuilder<'a, 'g> {
    lowering: &'a mut Lowering<'g>,
    extents: Vec<Index>,
    /// The value of each loop's variable.
    pub at: Position,
    pub body: Body,
    ranges: Ranges,
    known: HashMap<(Value, Position), Reg>,
    provenance: Provenance,
}

pub(super) fn extents(shape: &Shape) -> Vec<Index> {
    shape.iter().map(Index::of_size).collect()
}

/// `position`, with `coordinate` in `dim`.
pub(super) fn moved(position: &[Index], dim: usize, coordinate: Index) -> Position {
    let mut position = position.to_vec();
    position[dim] = coordinate;
    position
}

/// The position that a broadcast reads `at`, in an operand with the extents `source`.
fn unbroadcast(at: &[Index], source: &[Index]) -> Position {
    let trailing = at[at.len() - source.len()..].iter().zip(source);
    trailing.map(|(i, extent)| if *extent == 1 { 0.into() } else { i.clone() }).collect()
}

impl<'g> Lowering<'g> {
    /// Adds a node that loops over `extents`, and stores to `out` the element that `element` gives
    /// at the position that it gives.
    pub(super) fn node(
        &mut self,
        out: &Destination,
        extents: Vec<Index>,
        (kind, combine): (Kind, Option<ReduceOp>),
        element: impl FnOnce(&mut NodeBuilder<'_, 'g>, Position) -> (Reg, Position),
    ) {
        if extents.iter().any(|extent| *extent == 0) {
            return;
        }
        let mut b = NodeBuilder::new(self, extents);
        let at = b.at.clone();
        let (value, position) = element(&mut b, at);
        let access = access_to(out.buffer, flatten(&position, &out.extents));
        let store = Store { access, value, combine };
        let node = Node { extents: b.extents, body: b.body, store, kind, provenance: b.provenance };
        self.items.push(Item::Node(node));
    }

    /// The code for an element of `value`, broadcast to the matrices of `shape`.
    pub(super) fn prologue(&mut self, value: Value, shape: &[Index]) -> Prologue {
        let (batch, matrix) = shape.split_at(shape.len() - 2);
        let extents = [batch.iter().product(), matrix[0].clone(), matrix[1].clone()];
        let source = self.extents(value);
        let mut b = NodeBuilder::new(self, extents.to_vec());
        let at = [&unflatten(&b.at[0], batch, &b.ranges), &b.at[1..]].concat();
        let value = b.element(value, &unbroadcast(&at, &source));
        Prologue { extents, actions: b.body.into_actions(Vec::new()), value }
    }

    /// Where `value` is, if it is a strided view of a buffer.
    pub(super) fn strided(&mut self, value: Value) -> Option<Strided> {
        let b = NodeBuilder::new(self, extents(&self.graph.ty(value).shape));
        let (source, position) = b.through_views(value, b.at.clone());
        let access = b.access(source, &position)?;
        Strided::of(buffer_of(&access), &access.offset, &b.at)
    }
}

impl<'a, 'g> NodeBuilder<'a, 'g> {
    pub fn new(lowering: &'a mut Lowering<'g>, extents: Vec<Index>) -> Self {
        let mut ranges = Ranges::default();
        let loops = (0..).map(Var::Loop).zip(&extents);
        let at = loops.map(|(var, extent)| ranges.declare(var, extent.clone())).collect();
        let (body, known, provenance) = Default::default();
        NodeBuilder { lowering, extents, at, body, ranges, known, provenance }
    }

    /// Counts `inst` among the operations of this node.
    pub fn credit(&mut self, inst: &Inst) {
        match &inst.origin {
            Some(origin) => self.provenance.add(origin),
            None => _ = self.provenance.ops.insert(inst.label().into()),
        }
    }

    /// Calls this node a copy of `value`, if it computes nothing.
    pub fn credit_copy(&mut self, value: Value) {
        if self.provenance.ops.is_empty() {
            let origin = self.lowering.graph.def(value).and_then(|inst| inst.origin.as_ref());
            self.provenance = Provenance::named("copy", origin);
        }
    }

    /// The element of `value` at `position`.
    pub fn element(&mut self, value: Value, position: &[Index]) -> Reg {
        let (value, position) = self.through_views(value, position.to_vec());
        if let Some(access) = self.access(value, &position) {
            return self.body.load(self.lowering.graph.ty(value).dtype, access);
        }
        let key = (value, position);
        if let Some(&reg) = self.known.get(&key) {
            return reg;
        }
        let inst = self.lowering.graph.def(value).expect("inputs have locations");
        let reg = self.compute(inst, &key.1);
        self.credit(inst);
        self.known.insert(key, reg);
        reg
    }

    /// The element at `position` of a buffer that holds no value of the graph.
    pub fn load(&mut self, from: &Destination, position: &[Index]) -> Reg {
        let dtype = self.lowering.plan.buffers[from.buffer].dtype;
        self.body.load(dtype, access_to(from.buffer, flatten(position, &from.extents)))
    }

    /// The coordinate that `index` holds at `position`, checked against `bound` on behalf of `inst`.
    pub fn coordinate(
        &mut self,
        inst: &Inst,
        index: Value,
        position: &[Index],
        bound: Index,
    ) -> Index {
        let index = self.element(index, position);
        let checked = self.checked(inst, index, bound.clone());
        self.ranges.declare(Var::Data(checked), bound)
    }

    fn checked(&mut self, inst: &Inst, index: Reg, bound: Index) -> Reg {
        let fault = if let Op::Check(fault) = &inst.op { Some(fault.clone()) } else { None };
        let scope = inst.origin.as_ref().and_then(|origin| origin.scope().cloned());
        let site =
            self.lowering.plan.sites.insert_full(Site { op: inst.label().into(), scope, fault }).0;
        self.body.push(Class::I64, Expr::Checked { index, bound, site })
    }

    fn access(&self, value: Value, position: &[Index]) -> Option<Access> {
        let Location { buffer, strides } = self.lowering.locations[value.index()].as_ref()?;
        let offset = match strides {
            Some(strides) => position.iter().zip(strides).map(|(i, stride)| i * stride).sum(),
            None => flatten(position, &extents(&self.lowering.graph.ty(value).shape)),
        };
        Some(access_to(*buffer, offset))
    }

    /// The first value behind `value` that has a location or is no view, and the position in it.
    fn through_views(&self, mut value: Value, mut position: Position) -> (Value, Position) {
        let graph = self.lowering.graph;
        while self.lowering.locations[value.index()].is_none()
            && let Some(inst) = graph.def(value).filter(|inst| inst.op.is_view())
        {
            let source = extents(&graph.ty(inst.operands[0]).shape);
            position = self.view(&inst.op, position, &source);
            value = inst.operands[0];
        }
        (value, position)
    }

    /// The position in `base` that its `views` have at `position`.
    pub fn position_in(&self, base: Value, views: &[Op], position: Position) -> Position {
        let mut shape = self.lowering.graph.ty(base).shape.clone();
        let source = |view: &Op| {
            let result = view.view_shape(&shape);
            extents(&std::mem::replace(&mut shape, result))
        };
        let sources: Vec<_> = views.iter().map(source).collect();
        views.iter().zip(&sources).rfold(position, |at, (view, source)| self.view(view, at, source))
    }

    /// The position that the view `op` reads in an operand with the extents `source`.
    fn view(&self, op: &Op, at: Position, source: &[Index]) -> Position {
        match op {
            Op::Detach | Op::Barrier => at,
            Op::Broadcast(_) => unbroadcast(&at, source),
            Op::Reshape(shape) => self.unreshaped(&at, &extents(shape), source),
            Op::Permute(order) => {
                let mut position = at.clone();
                order.iter().zip(at).for_each(|(&dim, i)| position[dim] = i);
                position
            }
            &Op::Slice { dim, ref start, step, .. } => {
                moved(&at, dim, &at[dim] * step + Index::of_size(start))
            }
            &Op::Flip(dim) => moved(&at, dim, &source[dim] - 1 - &at[dim]),
            _ => unreachable!("{} is no view", op.name()),
        }
    }

    /// The position in `source` that has the row-major offset of `at` in `result`. Runs of dims with
    /// equal products are mapped one by one, which spares divisions that would only cancel.
    fn unreshaped(&self, at: &[Index], result: &[Index], source: &[Index]) -> Position {
        let count = |extents: &[Index]| extents.iter().product::<Index>();
        let (mut position, mut from) = (Position::new(), 0);
        for to in 1..=result.len() {
            let (rest, wanted) = (&source[position.len()..], count(&result[from..to]));
            let run = (0..=rest.len()).find(|&len| count(&rest[..len]) == wanted);
            if let Some(len) = if to == result.len() { Some(rest.len()) } else { run } {
                let offset = flatten(&at[from..to], &result[from..to]);
                position.extend(unflatten(&offset, &rest[..len], &self.ranges));
                from = to;
            }
        }
        position.resize(source.len(), 0.into());
        position
    }

    fn compute(&mut self, inst: &Inst, position: &[Index]) -> Reg {
        let graph = self.lowering.graph;
        match (&inst.op, &inst.operands[..]) {
            (Op::Const(value, ty), _) => self.body.constant(*value, ty.dtype),
            (Op::Size(size), _) => self.body.push(Class::I64, Expr::Index(Index::of_size(size))),
            (Op::Iota(_), _) => self.body.push(Class::I64, Expr::Index(position[0].clone())),
            (&Op::Gather(dim), &[source, index]) => {
                let bound = Index::of_size(&graph.ty(source).shape[dim]);
                let coordinate = self.coordinate(inst, index, position, bound);
                match graph.ty(source) {
                    // The check fails, and there is nothing that a load could even aim at.
                    ty if ty.numel() == 0 => self.body.constant(Scalar::Int(0), ty.dtype),
                    _ => self.element(source, &moved(position, dim, coordinate)),
                }
            }
            // As an index among one element: 0 if it holds.
            (Op::Check(_), &[holds]) => {
                let [zero, one] = [0, 1].map(|n| self.body.constant(Scalar::Int(n), DType::I64));
                let holds = self.element(holds, position);
                let index = self.body.push(Class::I64, Expr::Select([holds, zero, one]));
                let index = self.checked(inst, index, 1.into());
                self.body.push(Class::Bool, Expr::Compare(CompareOp::Eq, [index, zero]))
            }
            (&Op::Convert(to), &[x]) => self.converted(x, position, to),
            (op, operands) => {
                let regs: SmallVec<[_; 3]> =
                    operands.iter().map(|&x| self.element(x, position)).collect();
                self.body.elementwise(op, &regs, graph.ty(operands[operands.len() - 1]).dtype)
            }
        }
    }

    /// The element of `x` at `position`, converted to the dtype `to`.
    fn converted(&mut self, x: Value, position: &[Index], to: DType) -> Reg {
        let (from, native) = (self.lowering.graph.ty(x).dtype, self.lowering.target.converted);
        let (source, source_position) = self.through_views(x, position.to_vec());
        if let Some(narrowing) = self.narrowing_in_registers(source)
            && !native.contains(&from)
        {
            let wide = self.element(narrowing.operands[0], &source_position);
            self.credit(narrowing);
            let rounded = self.body.round_to(wide, from);
            return self.body.convert_by(rounded, DType::F32, to, native);
        }
        let element = self.element(x, position);
        self.body.convert_by(element, from, to, native)
    }

    /// The conversion from `f32` that gives `value`, if that is a narrow float with no buffer.
    fn narrowing_in_registers(&self, value: Value) -> Option<&'g Inst> {
        let graph = self.lowering.graph;
        let is_narrow = graph.ty(value).dtype.narrow_format().is_some();
        if !is_narrow || self.lowering.locations[value.index()].is_some() {
            return None;
        }
        graph.def(value).filter(|inst| {
            matches!(inst.op, Op::Convert(_)) && graph.ty(inst.operands[0]).dtype == DType::F32
        })
    }
}

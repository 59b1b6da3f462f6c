//! Finding the operand of a matmul or a composite in memory, so that it need not be copied.
//!
//! A matmul can read more than strides express: a reshape may have joined dims that lie apart, and a
//! narrow float is widened as it is read.

use cranegrad_ir::{DType, Graph, Inst, Op, Value};

use super::element::extents;
use super::lower::{Location, Lowering};
use crate::lower::loops::{Index, IndexExt};
use crate::lower::plan::{Axis, Batched, BufferId, MatmulOperand, Strided};

/// The most dims that a row or a column may count through.
pub(super) const MAX_DIMS: usize = 8;
/// If no axis has runs of this many consecutive elements, a copy is made once, not for each block.
pub(super) const MIN_RUN: i64 = 4;
/// The most views in a row that are seen through. The search recurses along them.
const MAX_DEPTH: usize = 48;

/// Where the elements of a value are.
#[derive(Clone)]
struct Lattice {
    buffer: BufferId,
    offset: Index,
    /// For each dim of the value. None counts through an extent of 1.
    axes: Vec<Axis>,
}

/// What a composite's kernel asks of an operand, beyond that it is in memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Nothing,
    /// It is not read from a narrower float.
    OwnDType,
    ContiguousRows,
}

/// Whether `inst` widens a narrow float that a matmul can read in its place.
pub(super) fn is_read_through(graph: &Graph, inst: &Inst) -> bool {
    inst.op == Op::Convert(DType::F32)
        && matches!(graph.ty(inst.operands[0]).dtype, DType::F16 | DType::BF16)
}

impl Lowering<'_> {
    /// Where `value` lies, reshaped to the matrices of `shape`. It is copied if a matmul could not read it.
    pub(super) fn operand(&mut self, value: Value, shape: &[Index]) -> MatmulOperand {
        let is_reshaped = self.extents(value) != shape;
        let mut lattice = self.lattice(value, 0);
        if is_reshaped {
            lattice = lattice.and_then(|lattice| lattice.reshaped(shape));
        }
        if let Some(operand) = lattice.and_then(Lattice::into_operand) {
            return operand;
        }
        if self.decoded[value.index()] && !is_reshaped {
            let view = Strided::row_major(self.output(value).buffer, shape);
            let prologue = Some(self.prologue(value, shape).into());
            return MatmulOperand { prologue, ..MatmulOperand::of(view, shape) };
        }
        let view = self.strided(value).filter(|_| !is_reshaped);
        MatmulOperand::of(view.unwrap_or_else(|| self.stored_row_major(value, shape)), shape)
    }

    /// Where `value` lies, broadcast to `extents`, of which all but the last so many `dims` are a batch.
    pub(super) fn batched(
        &mut self,
        value: Value,
        extents: &[Index],
        dims: usize,
        need: Need,
    ) -> Batched {
        let dtype = self.graph.ty(value).dtype;
        let suits = |found: &Batched, this: &Self| match need {
            Need::Nothing => true,
            Need::OwnDType => this.plan.buffers[found.buffer].dtype == dtype,
            Need::ContiguousRows => {
                found.dims.last().is_some_and(|(extent, stride)| *stride == 1 || *extent == 1)
            }
        };
        let found = self.lattice(value, 0).and_then(|lattice| lattice.into_batched(extents, dims));
        found.filter(|found| suits(found, self)).unwrap_or_else(|| {
            let buffer = self.row_major(value);
            let copy = Lattice::of(&Location { buffer, strides: None }, &self.extents(value));
            copy.into_batched(extents, dims).expect("each dim has one stride")
        })
    }

    fn lattice(&self, value: Value, depth: usize) -> Option<Lattice> {
        if depth > MAX_DEPTH || self.replaced.contains(&value) {
            return None;
        }
        let location = self.locations[value.index()].as_ref();
        let through = match self.graph.def(value) {
            Some(inst) if inst.op.is_view() && location.is_none() => {
                self.lattice(inst.operands[0], depth + 1).and_then(|source| source.viewed(&inst.op))
            }
            Some(inst) if is_read_through(self.graph, inst) => {
                self.lattice(inst.operands[0], depth + 1)
            }
            _ => None,
        };
        through.or_else(|| location.map(|location| Lattice::of(location, &self.extents(value))))
    }
}

/// The one stride of `axis`, if it has one.
fn stride_of(axis: &Axis) -> Option<Index> {
    match &axis[..] {
        [] => Some(0.into()),
        [(_, stride)] => Some(stride.clone()),
        _ => None,
    }
}

pub(super) fn axis(extent: Index, stride: Index) -> Axis {
    if extent == 1 { Vec::new() } else { vec![(extent, stride)] }
}

impl Lattice {
    fn of(Location { buffer, strides }: &Location, extents: &[Index]) -> Lattice {
        let stride = |dim: usize| match strides {
            Some(strides) => strides[dim].clone(),
            None => extents[dim + 1..].iter().product(),
        };
        let axes = (0..extents.len()).map(|dim| axis(extents[dim].clone(), stride(dim))).collect();
        Lattice { buffer: *buffer, offset: 0.into(), axes }
    }

    fn into_operand(self) -> Option<MatmulOperand> {
        let Lattice { buffer, offset, mut axes } = self;
        let matrix: [Axis; 2] = axes.split_off(axes.len() - 2).try_into().ok()?;
        let batch_strides = axes.iter().map(stride_of).collect::<Option<_>>()?;
        let has_runs = |axis: &Axis| {
            axis.last().is_some_and(|(extent, stride)| *stride == 1 && extent.nominal() >= MIN_RUN)
        };
        let most_dims = matrix[0].len().max(matrix[1].len());
        let fits = most_dims <= 1 || (most_dims <= MAX_DIMS && matrix.iter().any(has_runs));
        fits.then_some(MatmulOperand {
            buffer,
            offset,
            batch_strides,
            axes: matrix,
            prologue: None,
        })
    }

    fn into_batched(mut self, extents: &[Index], dims: usize) -> Option<Batched> {
        self.broadcast(extents);
        let first = extents.len() - dims;
        let dim = |(axis, extent): (&Axis, &Index)| Some((extent.clone(), stride_of(axis)?));
        let dims =
            self.axes[first..].iter().zip(&extents[first..]).map(dim).collect::<Option<_>>()?;
        let (buffer, offset, batch) = (self.buffer, self.offset, self.axes[..first].concat());
        (batch.len() <= MAX_DIMS).then_some(Batched { buffer, offset, batch, dims })
    }

    fn broadcast(&mut self, extents: &[Index]) {
        self.axes.splice(..0, vec![Vec::new(); extents.len() - self.axes.len()]);
        for (own, extent) in self.axes.iter_mut().zip(extents).filter(|(own, _)| own.is_empty()) {
            *own = axis(extent.clone(), 0.into());
        }
    }

    fn reshaped(self, extents: &[Index]) -> Option<Lattice> {
        Some(Lattice { axes: regrouped(self.axes.concat(), extents)?, ..self })
    }

    fn viewed(mut self, view: &Op) -> Option<Lattice> {
        match view {
            Op::Detach | Op::Barrier => {}
            Op::Permute(order) => {
                self.axes = order.iter().map(|&dim| self.axes[dim].clone()).collect()
            }
            Op::Broadcast(shape) => self.broadcast(&extents(shape)),
            &Op::Slice { dim, ref start, ref len, step } => {
                let stride = stride_of(&self.axes[dim])?;
                self.offset = self.offset + &stride * Index::of_size(start);
                self.axes[dim] = axis(Index::of_size(len), stride * step);
            }
            &Op::Flip(dim) => {
                for (extent, stride) in &mut self.axes[dim] {
                    self.offset = &self.offset + &*stride * (&*extent - 1);
                    *stride = -&*stride;
                }
            }
            Op::Reshape(shape) => return self.reshaped(&extents(shape)),
            _ => return None,
        }
        Some(self)
    }
}

/// `dims`, dealt out to axes of these `extents`, if those end where a dim can be cut.
fn regrouped(dims: Axis, extents: &[Index]) -> Option<Vec<Axis>> {
    let mut joined = Axis::new();
    for (extent, stride) in dims {
        match joined.last_mut() {
            Some(outer) if outer.1 == &extent * &stride => *outer = (&outer.0 * extent, stride),
            _ => joined.push((extent, stride)),
        }
    }
    let mut axes = vec![Axis::new(); extents.len()];
    for (own, mut wanted) in axes.iter_mut().zip(extents.iter().cloned()).rev() {
        while wanted != 1 {
            let (extent, stride) = joined.pop().filter(|dim| dim.0 != 0 && wanted != 0)?;
            if let Some(rest) = wanted.exact_div(&extent) {
                own.insert(0, (extent, stride));
                wanted = rest;
            } else {
                joined.push((extent.exact_div(&wanted)?, &stride * &wanted));
                own.insert(0, (std::mem::replace(&mut wanted, 1.into()), stride));
            }
        }
    }
    joined.is_empty().then_some(axes)
}

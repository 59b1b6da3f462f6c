//! Finding the operand of a matmul in memory, so that it need not be copied.
//!
//! A matmul can read more than strides express: a reshape may have joined dims that lie apart, a
//! stack of evenly spaced windows is one more dim, and a narrow float is widened as it is read.

use cranegrad_ir::{DType, Graph, Inst, Op, Value};

use super::element::extents;
use super::lower::{Lowering, Place};
use crate::lower::loops::{Index, IndexExt};
use crate::lower::plan::{Axis, BufferId, MatmulOperand};

/// The most dims that a row or a column may count through.
const MAX_DIMS: usize = 8;
/// If no axis has runs of this many consecutive elements, a copy is made once, not for each block.
const MIN_RUN: i64 = 4;
/// The most values that are looked at for one operand.
const MAX_VISITS: usize = 4096;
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

/// Whether a matmul reads the operand of `inst` in place of its result.
pub(super) fn is_read_through(graph: &Graph, inst: &Inst) -> bool {
    let root = |&(mut x): &Value| {
        while let Some(view) = graph.def(x).filter(|def| def.op.is_view()) {
            x = view.operands[0];
        }
        x
    };
    match (&inst.op, &inst.operands[..]) {
        (Op::Convert(DType::F32), &[x]) => matches!(graph.ty(x).dtype, DType::F16 | DType::BF16),
        (&Op::Concat(dim), pieces @ [first, _, ..]) => pieces
            .iter()
            .all(|piece| graph.ty(*piece).shape[dim] == 1 && root(piece) == root(first)),
        _ => false,
    }
}

impl Lowering<'_> {
    pub(super) fn operand(&mut self, value: Value) -> MatmulOperand {
        let lattice =
            self.lattice(value, 0, &mut 0).and_then(|Lattice { buffer, offset, mut axes }| {
                let matrix: [Axis; 2] = axes.split_off(axes.len() - 2).try_into().ok()?;
                let batch_strides = axes.iter().map(stride_of).collect::<Option<_>>()?;
                let fits = matrix.iter().all(|axis| axis.len() <= MAX_DIMS);
                let has_runs = |axis: &Axis| {
                    axis.last()
                        .is_some_and(|(extent, stride)| *stride == 1 && extent.nominal() >= MIN_RUN)
                };
                let fits = fits
                    && (matrix.iter().all(|axis| axis.len() <= 1) || matrix.iter().any(has_runs));
                fits.then_some(MatmulOperand { buffer, offset, batch_strides, axes: matrix })
            });
        lattice.unwrap_or_else(|| {
            let view = self.strided(value).unwrap_or_else(|| self.stored_row_major(value));
            MatmulOperand::of(view, &self.extents(value))
        })
    }

    fn lattice(&self, value: Value, depth: usize, visits: &mut usize) -> Option<Lattice> {
        *visits += 1;
        if *visits > MAX_VISITS || depth > MAX_DEPTH || self.replaced.contains(&value) {
            return None;
        }
        let (def, place) = (self.graph.def(value), self.places[value.index()].as_ref());
        let mut operand = |x: Value| self.lattice(x, depth + 1, visits);
        let through = match def {
            Some(inst) if inst.op.is_view() && place.is_none() => {
                operand(inst.operands[0]).and_then(|source| source.viewed(&inst.op))
            }
            Some(inst) if is_read_through(self.graph, inst) => match inst.op {
                Op::Concat(dim) => {
                    let pieces = inst.operands.iter().map(|&piece| operand(piece));
                    pieces.collect::<Option<Vec<_>>>().and_then(|pieces| stacked(&pieces, dim))
                }
                _ => operand(inst.operands[0]),
            },
            _ => None,
        };
        through.or_else(|| place.map(|place| Lattice::of(place, &self.extents(value))))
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

fn axis(extent: Index, stride: Index) -> Axis {
    if extent == 1 { Vec::new() } else { vec![(extent, stride)] }
}

/// The `pieces` side by side in `dim`, if each is the one before, moved by the same distance.
fn stacked(pieces: &[Lattice], dim: usize) -> Option<Lattice> {
    let (mut first, step) = (pieces[0].clone(), &pieces[1].offset - &pieces[0].offset);
    let follows = |(number, piece): (i64, &Lattice)| {
        (piece.buffer, &piece.axes) == (first.buffer, &first.axes)
            && piece.offset == &first.offset + &step * number
    };
    (0..).zip(pieces).all(follows).then_some(())?;
    first.axes[dim] = axis((pieces.len() as i64).into(), step);
    Some(first)
}

impl Lattice {
    fn of(Place { buffer, strides }: &Place, extents: &[Index]) -> Lattice {
        let stride = |dim: usize| match strides {
            Some(strides) => strides[dim].clone(),
            None => extents[dim + 1..].iter().product(),
        };
        let axes = (0..extents.len()).map(|dim| axis(extents[dim].clone(), stride(dim))).collect();
        Lattice { buffer: *buffer, offset: 0.into(), axes }
    }

    fn viewed(mut self, view: &Op) -> Option<Lattice> {
        match view {
            Op::Detach | Op::Barrier => {}
            Op::Permute(order) => {
                self.axes = order.iter().map(|&dim| self.axes[dim].clone()).collect()
            }
            Op::Broadcast(shape) => {
                self.axes.splice(..0, vec![Vec::new(); shape.len() - self.axes.len()]);
                for (own, extent) in self.axes.iter_mut().zip(extents(shape)) {
                    *own =
                        if own.is_empty() { axis(extent, 0.into()) } else { std::mem::take(own) };
                }
            }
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
            Op::Reshape(shape) => self.axes = regrouped(self.axes.concat(), &extents(shape))?,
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

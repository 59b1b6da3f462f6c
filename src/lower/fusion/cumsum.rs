//! Lowering a running sum. Where a few long rows would leave a GPU idle, each is cut into pieces, and
//! each piece starts from the total of those before it.

use cranegrad_ir::{BinaryOp, DType, Inst, ReduceOp, Value};

use super::element::{NodeBuilder, Position, moved};
use super::lower::{Destination, Lowering};
use super::node::Kind;
use crate::lower::loops::{Class, Expr, Index, Reg};
use crate::lower::plan::BufferId;
use crate::lower::target::Parallelism;

/// The running sum of `x` along `dim`.
#[derive(Clone, Copy)]
struct Cumsum<'g> {
    inst: &'g Inst,
    x: Value,
    dim: usize,
    dtype: DType,
    /// The dtype that it is summed in.
    wide: DType,
}

impl Cumsum<'_> {
    fn term(self, b: &mut NodeBuilder, at: &[Index]) -> Reg {
        b.credit(self.inst);
        let element = b.element(self.x, at);
        b.body.convert(element, self.dtype, self.wide)
    }

    fn running(self, b: &mut NodeBuilder, term: Reg) -> Reg {
        b.body.push(Class::of(self.wide), Expr::Running(term))
    }
}

impl<'g> Lowering<'g> {
    /// Adds the items that compute the result of `inst`, and gives its buffer.
    pub(super) fn cumsum(&mut self, inst: &'g Inst, x: Value, dim: usize) -> BufferId {
        let (out, dtype) = (self.output(inst.result()), self.graph.ty(x).dtype);
        let wide = if dtype.is_float() { DType::F64 } else { DType::I64 };
        let sum = Cumsum { inst, x, dim, dtype, wide };
        let rows = moved(&out.extents, dim, 1.into()).iter().product();
        match self.target.parallelism {
            Parallelism::Lanes(tuning) if tuning.cuts_running_sum(&rows, &out.extents[dim]) => {
                self.sum_by_pieces(sum, &out, tuning.piece)
            }
            _ => self.scan(&out, out.extents.clone(), dim, |b, at| {
                let term = sum.term(b, &at);
                let total = sum.running(b, term);
                (b.body.convert(total, wide, dtype), at)
            }),
        }
        out.buffer
    }

    fn sum_by_pieces(&mut self, sum: Cumsum, out: &Destination, piece: i64) {
        let Cumsum { dim, dtype, wide, .. } = sum;
        let whole = out.extents[dim].floor_div(piece);
        // Loops over pieces have one more dim, after `dim`, for the position within a piece.
        let loops = |count: &Index, len: Index| {
            let mut extents = moved(&out.extents, dim, count.clone());
            extents.insert(dim + 1, len);
            extents
        };
        // The position of the piece among the totals, and that of the element.
        let positions = |mut at: Position, first: &Index| {
            let within = at.remove(dim + 1);
            at[dim] = &at[dim] + first;
            let element = moved(&at, dim, &at[dim] * piece + within);
            (at, element)
        };

        let totals = self.destination(wide, moved(&out.extents, dim, whole.clone()));
        let reduction = (Kind::Reduce, Some(ReduceOp::Sum));
        self.node(&totals, loops(&whole, piece.into()), reduction, |b, at| {
            let (own, element) = positions(at, &0.into());
            (sum.term(b, &element), own)
        });

        let starts = self.destination(wide, moved(&out.extents, dim, &whole + 1));
        self.node(&starts, moved(&out.extents, dim, 1.into()), (Kind::Map, None), |b, at| {
            b.credit(sum.inst);
            (b.body.push(Class::of(wide), Expr::Const(0)), at)
        });
        self.scan(&starts, totals.extents.clone(), dim, |b, at| {
            b.credit(sum.inst);
            let total = b.load(&totals, &at);
            (sum.running(b, total), moved(&at, dim, &at[dim] + 1))
        });

        let rest = loops(&1.into(), &out.extents[dim] - &whole * piece);
        for (first, extents) in [(0.into(), loops(&whole, piece.into())), (whole.clone(), rest)] {
            self.scan(out, extents, dim + 1, |b, at| {
                let (own, element) = positions(at, &first);
                let term = sum.term(b, &element);
                let (within, start) = (sum.running(b, term), b.load(&starts, &own));
                let total = b.body.binary(BinaryOp::Add, start, within);
                (b.body.convert(total, wide, dtype), element)
            });
        }
    }

    /// Adds a node whose innermost loop is that over `dim` of the `extents`.
    fn scan(
        &mut self,
        out: &Destination,
        mut extents: Vec<Index>,
        dim: usize,
        element: impl FnOnce(&mut NodeBuilder<'_, 'g>, Position) -> (Reg, Position),
    ) {
        extents[dim..].rotate_left(1);
        self.node(out, extents, (Kind::Scan, None), |b, mut at| {
            at[dim..].rotate_right(1);
            element(b, at)
        });
    }
}

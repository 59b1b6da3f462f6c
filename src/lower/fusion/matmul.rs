//! Lowering a matmul: to the back end's own, or where that would be slow, to loops.

use cranegrad_ir::{BinaryOp, Inst, Op, ReduceOp, Value};

use super::element::{NodeBuilder, moved};
use super::lower::Lowering;
use super::node::{Item, Kind};
use crate::lower::loops::Index;
use crate::lower::plan::{BufferId, Matmul, MatmulOperand, Provenance};

/// How far before a sum its matmul is looked for.
const MAX_ITEMS_BACK: usize = 32;
/// With so many matrices, what it costs to start on each matters.
const MANY_MATRICES: i64 = 16;
/// The most terms of a sum that is written out, and the most elements of a matrix of such sums.
const MAX_WRITTEN_TERMS: i64 = 8;
const MAX_WRITTEN_RESULTS: i64 = 32;
/// The most dot products that are summed in loops: the back end's matmul would copy one operand of each.
const MAX_DOTS: i64 = 3;
/// The most multiply-adds of a matrix times a vector that is summed in loops, if there are many.
const MAX_SMALL_WORK: i64 = 1024;

impl<'g> Lowering<'g> {
    /// Adds the items that compute the result of the matmul `inst`, and gives its buffer.
    pub(super) fn matmul(&mut self, inst: &'g Inst, operands: [Value; 2]) -> BufferId {
        let [left, mut right] = operands.map(|x| self.extents(x));
        let (batch, sizes) = left.split_at(left.len() - 2);
        let [m, k, n] = [&sizes[0], &sizes[1], &right[right.len() - 1]];
        let are_many = batch.iter().product::<Index>().nominal() >= MANY_MATRICES;
        let is_at_most = |len: Index, most: i64| len.as_const().is_some_and(|len| len <= most);
        if are_many
            && is_at_most(m * n, MAX_WRITTEN_RESULTS)
            && let Some(terms @ 1..=MAX_WRITTEN_TERMS) = k.as_const()
        {
            return self.matmul_written_out(inst, operands, terms);
        }
        let is_small =
            is_at_most(m * n, MAX_DOTS) || (are_many && is_at_most(m * n * k, MAX_SMALL_WORK));
        let is_too_thin = (*m == 1 || *n == 1) && (is_small || !self.target.has_thin_matmuls);
        // A back end multiplies only floats.
        if is_too_thin || !self.graph.ty(inst.result()).dtype.is_float() {
            return self.matmul_in_loops(inst, operands);
        }
        let operands = [self.operand(operands[0], &left), self.operand(operands[1], &right)];
        self.add_matmul(inst, operands, left, right.pop().expect("a matrix has columns"))
    }

    /// A map in which each element is a sum of so many `terms`.
    fn matmul_written_out(&mut self, inst: &'g Inst, [p, q]: [Value; 2], terms: i64) -> BufferId {
        let (out, dtype) = (self.output(inst.result()), self.graph.ty(p).dtype);
        let columns = out.extents.len() - 1;
        self.node(&out, out.extents.clone(), (Kind::Map, None), |b, at| {
            b.credit(inst);
            let term = |b: &mut NodeBuilder, k: i64| {
                let factors = [(p, columns), (q, columns - 1)]
                    .map(|(x, dim)| b.element(x, &moved(&at, dim, k.into())));
                b.body.elementwise(&Op::Binary(BinaryOp::Mul), &factors, dtype)
            };
            let mut sum = term(b, 0);
            for k in 1..terms {
                let next = term(b, k);
                sum = b.body.elementwise(&Op::Binary(BinaryOp::Add), &[sum, next], dtype);
            }
            (sum, at)
        });
        out.buffer
    }

    fn matmul_in_loops(&mut self, inst: &'g Inst, [p, q]: [Value; 2]) -> BufferId {
        let (mut extents, dtype) = (self.extents(p), self.graph.ty(p).dtype);
        let k = extents.len() - 1;
        extents.push(self.extents(q)[k].clone());
        self.reduce(inst, ReduceOp::Sum, extents, |b, at| {
            let without = |dim: usize| [&at[..dim], &at[dim + 1..]].concat();
            let factors = [b.element(p, &without(k + 1)), b.element(q, &without(k - 1))];
            (b.body.elementwise(&Op::Binary(BinaryOp::Mul), &factors, dtype), without(k))
        })
    }

    /// Adds the matmul that gives the result of `inst`. Its left operand has the extents `left`.
    pub(super) fn add_matmul(
        &mut self,
        inst: &Inst,
        operands: [MatmulOperand; 2],
        mut left: Vec<Index>,
        n: Index,
    ) -> BufferId {
        let out = self.output(inst.result()).buffer;
        let [m, k] = left.split_off(left.len() - 2).try_into().expect("two dims");
        let (batch, provenance) = (left, Provenance::of(inst));
        let own =
            Matmul { batch, m, n, k, operands, out, accumulate: false, epilogue: None, provenance };
        self.items.push(Item::Matmul(own));
        out
    }

    /// If `inst` adds a matmul to an earlier buffer that nothing else reads, has
    /// it accumulate there. A weight that is used many times then has one gradient buffer.
    pub(super) fn matmul_added_in_place(&mut self, inst: &Inst) -> Option<BufferId> {
        let (Op::Binary(BinaryOp::Add), &[p, q]) = (&inst.op, &inst.operands[..]) else {
            return None;
        };
        let addends = [self.expendable(p)?, self.expendable(q)?];
        let mut recent = self.items.iter_mut().rev().take(MAX_ITEMS_BACK);
        let is_addend = |buffer: &BufferId| addends.contains(buffer);
        let touches =
            |item: &&mut Item| item.targets().iter().chain(&item.sources()).any(is_addend);
        let Some(Item::Matmul(matmul)) = recent.find(touches) else { return None };
        if matmul.sources().any(|source| is_addend(&source)) {
            return None;
        }
        let sum = addends[1 - addends.iter().position(|&addend| addend == matmul.out)?];
        // Beside a larger operand the sum costs little, and would keep the matmul out of a tiled group.
        let len = self.plan.buffers[sum].len.nominal();
        let own = |side: &Index| (side * &matmul.k * matmul.matrices()).nominal();
        if matmul.accumulate || own(&matmul.m).max(own(&matmul.n)) > len {
            return None;
        }
        (matmul.out, matmul.accumulate) = (sum, true);
        Some(sum)
    }
}

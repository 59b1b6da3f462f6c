//! Combining rows of a table by bags.

use super::Result;
use super::broadcast::{keep_or, zip};
use crate::BinaryOp::{Max, Min, Mul};
use crate::CompareOp::Ne;
use crate::typing::{Rule, ensure};
use crate::{Builder, Condition, DType, Op, Size, Type, TypeError, UnaryOp, Value};

pub(super) fn sum_type(rule: &mut Rule, operands: &[&Type]) -> Result<Type> {
    let &[table, indices, offsets, factors] = operands else {
        return pooled_type(rule, operands);
    };
    let has_factors = *factors == indices.with_dtype(table.dtype);
    ensure!(has_factors, Shape, "{factors} lacks a factor of {table} for each of {indices}");
    pooled_type(rule, &[table, indices, offsets])
}

pub(super) fn argmax_type(rule: &mut Rule, operands: &[&Type]) -> Result<Type> {
    let result = pooled_type(rule, operands)?.with_dtype(DType::I64);
    rule.legal(&result).map(|()| result)
}

fn pooled_type(rule: &mut Rule, operands: &[&Type]) -> Result<Type> {
    let &[table, indices, offsets] = operands else {
        return Err(TypeError::Malformed("bags take a table, indices and offsets".into()));
    };
    let has_dtypes = table.dtype.is_float() && [indices.dtype, offsets.dtype] == [DType::I64; 2];
    ensure!(has_dtypes, DType, "{operands:?} are not floats and two lists of `i64`");
    ensure!(table.rank() >= 2, Shape, "{table} is no table");
    let dim = table.rank() - 2;
    for list in [indices, offsets] {
        let is_list = list.rank() == dim + 1 && list.shape[..dim] == table.shape[..dim];
        ensure!(is_list, Shape, "{list} is not one list for each table of {table}");
        // The body has a row for each entry of the list, and a spare one.
        rule.legal(&table.with_size(dim, &list.shape[dim] + 1).with_dtype(DType::I64))?;
    }
    rule.require(Condition::AtMost(1.into(), table.shape[dim].clone()), "the table has no row")?;
    Ok(table.with_size(dim, &offsets.shape[dim]))
}

pub(super) fn sum(b: &mut Builder, operands: &[Value]) -> Result {
    let entries = Entries::new(b, operands)?;
    let mut rows = entries.rows;
    if let Some(&factors) = operands.get(3) {
        let factors = as_column(b, factors)?;
        rows = zip(b, Op::Binary(Mul), &[rows, factors])?;
    }
    entries.add_up(b, rows)
}

/// Sorted by falling value and then stably by bag, each column has its winners where the bags start.
pub(super) fn argmax(b: &mut Builder, operands: &[Value]) -> Result {
    let entries @ Entries { dim, rows, .. } = Entries::new(b, operands)?;
    let last = b.full_like(f64::INFINITY, rows)?;
    let first = b.full_like(f64::NEG_INFINITY, rows)?;
    let of_nan = b.select(entries.starts_bag, first, last)?;
    let (is_nan, negated) = (b.compare(Ne, rows, rows)?, b.unary(UnaryOp::Neg, rows)?);
    let keys = b.select(is_nan, of_nan, negated)?;

    let by_value = b.push(Op::Argsort(dim), &[keys])?;
    let owners = b.push(Op::Gather(dim), &[entries.owners, by_value])?;
    let by_owner = b.push(Op::Argsort(dim), &[owners])?;
    let order = b.push(Op::Gather(dim), &[by_value, by_owner])?;
    let sorted = b.push(Op::Gather(dim), &[entries.indices, order])?;
    let winners = keep_or(b, entries.starts_bag, sorted, 0.0)?;
    entries.add_up(b, winners)
}

/// What is known of each index. Each value is `[.., len, width]`.
#[derive(Clone, Copy)]
struct Entries {
    dim: usize,
    offsets: Value,
    indices: Value,
    rows: Value,
    /// Its bag, counted from 1. Before the first bag it is 0.
    owners: Value,
    starts_bag: Value,
}

impl Entries {
    fn new(b: &mut Builder, operands: &[Value]) -> Result<Entries> {
        let (table, list) = (b.ty(operands[0]).clone(), b.ty(operands[1]).clone());
        let dim = table.rank() - 2;
        let len = &list.shape[dim];
        let indices = clamped(b, operands[1], &table.shape[dim] - 1)?;
        let offsets = clamped(b, operands[2], len.clone())?;

        let (zeros, ones) =
            (b.full(0.0, list.with_size(dim, len + 1))?, b.full_like(1.0, offsets)?);
        let marks = b.push(Op::ScatterAdd(dim), &[zeros, offsets, ones])?;
        let marks = b.narrow(marks, dim, 0.into(), len.clone())?;
        let (owners, starts_bag) =
            (b.push(Op::Cumsum(dim), &[marks])?, b.compare_with(Ne, marks, 0.0)?);

        let [indices, owners, starts_bag] = [indices, owners, starts_bag].map(|x| {
            let column = as_column(b, x)?;
            b.push(Op::Broadcast(table.with_size(dim, len).shape), &[column])
        });
        let indices = indices?;
        let rows = b.push(Op::Gather(dim), &[operands[0], indices])?;
        Ok(Entries { dim, offsets, indices, rows, owners: owners?, starts_bag: starts_bag? })
    }

    /// The sum of each bag's `terms`.
    fn add_up(self, b: &mut Builder, terms: Value) -> Result {
        let bags = b.ty(self.offsets).shape[self.dim].clone();
        let zeros = b.full(0.0, b.ty(terms).with_size(self.dim, &bags + 1))?;
        let sums = b.push(Op::ScatterAdd(self.dim), &[zeros, self.owners, terms])?;
        b.narrow(sums, self.dim, 1.into(), bags)
    }
}

/// The positions `x`, brought within 0 to `last`.
fn clamped(b: &mut Builder, x: Value, last: Size) -> Result {
    let (zeros, last) = (b.full_like(0.0, x)?, b.push(Op::Size(last), &[])?);
    let last = b.push(Op::Broadcast(b.ty(x).shape.clone()), &[last])?;
    let raised = b.binary(Max, x, zeros)?;
    b.binary(Min, raised, last)
}

fn as_column(b: &mut Builder, x: Value) -> Result {
    b.reshape(x, &[&b.ty(x).shape[..], &[1.into()]].concat())
}

//! Sorting, which a plan hands to Rust's own sort.

use std::sync::{Arc, Mutex};

use cranegrad_ir::passes::{Pass, rewrite};
use cranegrad_ir::{Call, CallKind, Callee, DType, Graph, Need, Op, Scalar, Type, TypeError};

use crate::error::Result;
use crate::memory::{Array, lock};
use crate::plan::Foreign;
use crate::team::Team;
use crate::threads::Threads;

/// The fewest elements that are worth a task.
const MIN_TASK: usize = 1 << 12;

/// Replaces each `argsort` with an opaque call that sorts rows.
pub(crate) struct CallSort;

impl Pass for CallSort {
    fn name(&self) -> &'static str {
        "call-sort"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, TypeError> {
        rewrite(graph, |b, inst, operands| {
            let Op::Argsort(dim) = inst.op else { return b.push(inst.op.clone(), operands) };
            let mut order: Vec<_> = (0..b.ty(operands[0]).rank()).collect();
            let last = order.len() - 1;
            order.swap(dim, last);
            let swap = Op::Permute(order.into());
            let rows = b.push(swap.clone(), operands)?;
            let positions = b.push(sort_rows(b.ty(rows)), &[rows])?;
            b.push(swap, &[positions])
        })
    }
}

fn sort_rows(ty: &Type) -> Op {
    let body = |operands: &[Array], _: &[i64], _: &[Type]| Ok(vec![argsort(&operands[0])?]);
    let handler = Foreign::new("argsort".into(), body);
    let callee =
        Callee { name: "argsort".into(), handler: Some(Arc::new(handler)), ..Callee::default() };
    let results = vec![ty.with_dtype(DType::I64)];
    let kind = CallKind::Opaque { results, needs: vec![Need::Strided], is_pure: true };
    Op::Call(Arc::new(Call { callee, kind }))
}

fn argsort(rows: &Array) -> Result<Array> {
    let len = rows.dims()[rows.dims().len() - 1].max(1);
    let mut pairs = rows.collect(|bits| (key(Scalar::from_bits(bits, rows.dtype())), 0))?;
    // With its position in each pair, no two are equal, so the sort is stable.
    let sort = |row: &mut [(i64, u64)]| {
        row.iter_mut().zip(0..).for_each(|(pair, position)| pair.1 = position);
        row.sort_unstable();
    };
    let team = Team::gather(&Threads::for_work(pairs.len() >= MIN_TASK && pairs.len() > len));
    let shares: Vec<_> = pairs.chunks_mut(MIN_TASK.next_multiple_of(len)).map(Mutex::new).collect();
    team.run(shares.len(), &|_, task| lock(&shares[task]).chunks_mut(len).for_each(sort));
    Array::from_fn(DType::I64, rows.dims(), |n| pairs[n].1)
}

/// An integer that is ordered as `element` is, with the two zeros equal and every NaN last.
fn key(element: Scalar) -> i64 {
    match element {
        Scalar::Float(x) if x.is_nan() => i64::MAX,
        Scalar::Float(x) if x < 0.0 => -(x.abs().to_bits() as i64),
        Scalar::Float(x) => x.abs().to_bits() as i64,
        _ => element.to_i64(),
    }
}

//! Sorting, which a plan hands to Rust's own sort.

use std::sync::Mutex;

use cranegrad_ir::{DType, Scalar};

use crate::error::Result;
use crate::runtime::lock;
use crate::runtime::memory::Array;
use crate::runtime::threads::Threads;
use crate::runtime::workers::Workers;

/// The fewest elements that are worth a task.
const MIN_TASK: usize = 1 << 12;

/// The positions that sort the last dim.
pub(crate) fn argsort(rows: &Array) -> Result<Array> {
    let len = rows.dims()[rows.dims().len() - 1].max(1);
    let mut pairs = rows.collect(|bits| (key(Scalar::from_bits(bits, rows.dtype())), 0))?;
    // With its position in each pair, no two are equal, so the sort is stable.
    let sort = |row: &mut [(i64, u64)]| {
        row.iter_mut().zip(0..).for_each(|(pair, position)| pair.1 = position);
        row.sort_unstable();
    };
    let workers = Workers::gather(&Threads::for_work(pairs.len() >= MIN_TASK && pairs.len() > len));
    let shares: Vec<_> = pairs.chunks_mut(MIN_TASK.next_multiple_of(len)).map(Mutex::new).collect();
    workers.run(shares.len(), &|_, task| lock(&shares[task]).chunks_mut(len).for_each(sort));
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

//! The operations on tensors, as compositions of the IR's primitives.
//!
//! Each public operation runs inside [`op`](crate::trace::op), which names it in errors and in the
//! IR. It reads sizes as expressions, and asks [`holds`](crate::trace::holds) only where the program
//! must differ, since each answer about a dynamic size becomes a guard.

mod arithmetic;
mod broadcast;
mod create;
mod promote;
mod reduce;
mod shape;

use crate::error::{Result, ensure};

/// `dim` counted from the front. A tensor of rank 0 accepts 0 and -1, as if it had one dim.
pub(crate) fn axis(dim: i64, rank: usize) -> Result<usize> {
    let count = rank.max(1) as i64;
    ensure!((-count..count).contains(&dim), Index, "dim {dim} is out of range for rank {rank}");
    Ok(dim.rem_euclid(count) as usize)
}

//! FBGEMM's operations for sparse and pooled embeddings. `docs/sparse.md` is the guide.
//!
//! Indices, offsets and lengths are `i32` or `i64` vectors. An index outside its own table, a negative
//! one included, is an error.

mod bags;
mod permute;
mod segments;
mod select;

pub use bags::{BagOptions, Optimizer, table_batched_embedding_bag};
pub use permute::permute_pooled_embs;
pub use segments::{pack_segments, unpack_segments};
pub use select::{batch_index_select_dim0, group_index_select_dim0};

use cranegrad::{DType, Result, Size, Tensor};

use super::rules::{impl_from_str, require, scalar};

/// Refuses a `list` of indices, offsets or lengths that is no vector of integers.
fn check_integers(list: &Tensor, name: &str) -> Result<()> {
    require!(list.rank() == 1, Shape, "{name} must be a vector");
    require!(matches!(list.dtype(), DType::I32 | DType::I64), DType, "{name} must be i32 or i64");
    Ok(())
}

/// For each of `len` positions, the number of its segment. Segment `n` begins at `starts[n]`.
fn owners(starts: &Tensor, len: &Size) -> Result<Tensor> {
    let beginnings = Tensor::zeros([len + 1], DType::I64)?;
    let beginnings = beginnings.index_add(0, starts, &starts.full_like(1)?)?;
    beginnings.cumsum(0)?.narrow(0, 0, len)?.sub(1)
}

/// The `rows` of `table`. Rows with no elements would leave the indices unread, and so unchecked.
fn select_rows(table: &Tensor, rows: &Tensor) -> Result<Tensor> {
    let picked = table.index_select(0, rows)?;
    if table.sizes()[1..].iter().product::<Size>() > 0 {
        return Ok(picked);
    }
    let is_inside = rows.ge(0)?.logical_and(rows.lt(table.size(0)?.to_tensor()?)?)?;
    picked.ensure(&is_inside, "an index is out of range")
}

fn sizes(list: impl IntoIterator<Item = impl Into<Size>>) -> Vec<Size> {
    list.into_iter().map(Into::into).collect()
}

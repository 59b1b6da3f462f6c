//! The table-batched embedding bag.
//!
//! Each table is pooled by a call of its own, into a weighted sum. A mean divides that afterwards,
//! where it fuses with joining the tables' columns.

mod float;
mod fused;
mod kernels;
mod lookups;
mod options;
mod sums;

use cranegrad::custom::{is_opaque_welcome, named};
use cranegrad::{BagMode, DType, Result, Tensor};

pub use options::{BagOptions, Optimizer};

use super::{check_integers, impl_from_str, owners, require, scalar, select_rows};
use sums::Bags;

const NAME: &str = "table_batched_embedding_bag";

/// Pools each of the `T` matrices `weights` into `B` bags, and joins the results into `[B, Σwidths]`.
///
/// `offsets` has `T * B + 1` entries, which go from 0 to the number of `indices` and never decrease.
/// Bag `b` of table `t` starts at `offsets[t * B + b]`. An empty bag gives zeros.
///
/// With an [optimizer](BagOptions::optimizer), backward updates the tables in place, and gives them a
/// gradient of zeros.
///
/// ```
/// use cranegrad::sparse::{BagOptions, Optimizer, table_batched_embedding_bag};
/// use cranegrad::Tensor;
///
/// let tables = [Tensor::from_slice(&[1.0_f32, 2.0, 4.0], [3, 1])?.with_grad()?];
/// let indices = Tensor::from_slice(&[0_i64, 2, 2], [3])?;
/// let offsets = Tensor::from_slice(&[0_i64, 2, 3], [3])?;
/// let options = BagOptions::default().optimizer(Optimizer::Sgd).learning_rate(0.5);
/// let pooled = table_batched_embedding_bag(&tables, &indices, &offsets, options)?;
/// assert_eq!(pooled.to_vec::<f32>()?, [5.0, 4.0]);
/// pooled.sum_all()?.backward()?;
/// assert_eq!(tables[0].to_vec::<f32>()?, [0.5, 2.0, 3.0]);
/// # Ok::<(), cranegrad::Error>(())
/// ```
pub fn table_batched_embedding_bag(
    weights: &[Tensor],
    indices: &Tensor,
    offsets: &Tensor,
    options: BagOptions,
) -> Result<Tensor> {
    named(NAME, weights.iter().chain([indices, offsets]), || {
        let dtype = check_tables(weights)?;
        check_integers(indices, "the indices")?;
        let offsets = checked_offsets(offsets, indices, weights.len())?;
        let (indices, factors) = (indices.to(DType::I64)?, options.factors(indices, dtype)?);
        let (batch, updates) = ((offsets.size(0)? - 1) / weights.len(), options.updates(weights)?);

        let has_kernels = is_opaque_welcome(weights.iter().chain([&indices, &offsets, &factors]));
        let pool = |(number, table): (usize, &Tensor)| {
            let bounds = offsets.narrow(0, &batch * number, &batch + 1)?;
            let bags = Bags { indices: indices.clone(), bounds, has_kernels };
            let sums = match updates.get(number) {
                Some(update) => fused::pool(&bags, table, &factors, update)?,
                None => bags.pool(table, &factors)?,
            };
            match options.mode {
                BagMode::Mean => sums.div(bags.lengths()?.maximum(1)?.unsqueeze(1)?),
                _ => Ok(sums),
            }
        };
        Tensor::cat(weights.iter().enumerate().map(pool).collect::<Result<Vec<_>>>()?, 1)?.to(dtype)
    })
}

/// The dtype of the `tables`.
fn check_tables(tables: &[Tensor]) -> Result<DType> {
    require!(!tables.is_empty(), Argument, "there must be a table");
    let dtype = tables[0].dtype();
    require!(float::is_stored(dtype), DType, "the tables must be f16, bf16, f32 or f64");
    for table in tables {
        require!(table.rank() == 2, Shape, "each table must be a matrix");
        require!(table.dtype() == dtype, DType, "the tables' dtypes differ");
    }
    Ok(dtype)
}

/// `offsets` as `i64`, provided that they share out the `indices` among the bags of the `tables`.
fn checked_offsets(offsets: &Tensor, indices: &Tensor, tables: usize) -> Result<Tensor> {
    const SPAN: &str = "the offsets must go from 0 to the number of indices";
    check_integers(offsets, "the offsets")?;
    let (bags, count) = (offsets.size(0)? - 1, indices.size(0)?);
    let fits = bags >= 0 && &bags / tables * tables == bags;
    require!(fits, Shape, "there must be one offset more than a multiple of the {tables} tables");
    require!(bags > 0 || count == 0, Shape, "{SPAN}");

    let offsets = offsets.to(DType::I64)?;
    let (first, last) = (offsets.select(0, 0)?, offsets.select(0, &bags)?);
    let spans = first.eq(0)?.logical_and(last.eq(count.to_tensor()?)?)?;
    let is_sorted = offsets.narrow(0, 0, &bags)?.le(offsets.narrow(0, 1, &bags)?)?;
    offsets.ensure(&spans, SPAN)?.ensure(&is_sorted, "the offsets must not decrease")
}

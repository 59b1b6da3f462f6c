//! The CPU's 8-bit matmul: packs each matrix once, and deals blocks of rows out to the threads.
//!
//! It does not use `cranegrad-kernels`, which packs anew for each block. Here packing also widens and
//! subtracts the zero point, so a broadcast left operand or a result with few columns would take two
//! to three times as long.

use cranegrad::custom::in_parallel;
use cranegrad::{DType, Element, Result, Tensor};

use super::pack::Panels;
use super::tile::{COLUMNS, ROWS, accumulate};

/// The rows that meet a panel of columns while that is in cache.
const BLOCK_ROWS: usize = 8 * ROWS;
/// About how many multiply-adds are worth a task.
const TASK_WORK: usize = 1 << 20;

/// What [`sums`](super::sums::sums) gives, for operands that have data.
pub fn run<T: Element + Into<i16> + Sync>(
    [left, right]: [&Tensor; 2],
    zero_points: [i16; 2],
    bias: &[i32],
    pairing: &Tensor,
) -> Result<Tensor> {
    let (left_shape, right_shape) = (left.shape(), right.shape());
    let (m, k, n) = (left_shape[left.rank() - 2], left_shape[left.rank() - 1], bias.len());
    let shape = [pairing.shape(), vec![m, n]].concat();
    if k == 0 || shape.contains(&0) {
        return Tensor::from_slice(bias, [n])?.to(DType::F32)?.expand(shape);
    }
    let left = Panels::new::<T>(left, left.rank() - 1, zero_points[0])?;
    let right = Panels::new::<T>(right, right.rank() - 2, zero_points[1])?;
    let (packed, pairing) = (Packed { left, right, bias }, pairing.as_slice::<i64>()?);
    let right_count: usize = right_shape[..right_shape.len() - 2].iter().product();

    Tensor::build(shape, |out: &mut [f32]| {
        let mut blocks = Vec::new();
        for (out, &pair) in out.chunks_mut(m * n).zip(pairing.iter()) {
            let matrices = [pair as usize / right_count, pair as usize % right_count];
            let numbered = out.chunks_mut(BLOCK_ROWS * n).enumerate();
            blocks.extend(numbered.map(|(block, out)| (matrices, block * BLOCK_ROWS, out)));
        }
        let per_task = TASK_WORK.div_ceil((m.clamp(ROWS, BLOCK_ROWS) * n).saturating_mul(k));
        in_parallel(blocks.chunks_mut(per_task), |blocks| {
            for (matrices, first_row, out) in blocks {
                packed.fill(*matrices, *first_row, out);
            }
        });
        Ok(())
    })
}

struct Packed<'a> {
    left: Panels<ROWS>,
    right: Panels<COLUMNS>,
    bias: &'a [i32],
}

impl Packed<'_> {
    /// Fills `out` with whole rows of the matmul of two matrices.
    fn fill(&self, [left, right]: [usize; 2], first_row: usize, out: &mut [f32]) {
        let n = self.bias.len();
        for (across, bias) in self.bias.chunks(COLUMNS).enumerate() {
            let columns = self.right.get(right, across);
            let start = std::array::from_fn(|column| bias.get(column).map_or(0.0, |&x| x.into()));
            for (down, rows) in (first_row / ROWS..).zip(out.chunks_mut(ROWS * n)) {
                let mut tile = [start; ROWS];
                accumulate(self.left.get(left, down), columns, &mut tile);
                for (row, sums) in rows.chunks_mut(n).zip(&tile) {
                    let row = row[across * COLUMNS..].iter_mut();
                    row.zip(sums).for_each(|(out, &sum)| *out = sum as f32);
                }
            }
        }
    }
}

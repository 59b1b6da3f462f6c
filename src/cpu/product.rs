//! Matrix products. The `gemm` crate does each tile; the tiles are ours to share among threads,
//! since its own threading slows small products. They depend on the sizes alone.

use cranegrad_ir::DType;

use super::run::Addresses;
use crate::error::Result;
use crate::plan::{Product, Strided, evaluate};

/// The fewest multiply-adds that are worth a task.
const MIN_TASK_WORK: usize = 1 << 19;
/// Each tile packs its operands anew. With sides no shorter than this, that costs little.
const MIN_SIDE: usize = 256;
const MAX_TASKS: usize = 128;

/// A product with known sizes, cut into tasks.
pub(super) struct Tiling {
    dtype: DType,
    batch: Vec<usize>,
    /// `m`, `n` and `k`.
    sizes: [usize; 3],
    operands: [View; 2],
    accumulate: bool,
    /// The rows and columns of a tile.
    tile: [usize; 2],
    tiles_per_task: usize,
}

struct View {
    offset: isize,
    strides: Vec<isize>,
}

impl Tiling {
    pub fn new(product: &Product, dtype: DType, symbols: &[i64]) -> Result<Tiling> {
        let size = |index| evaluate(index, symbols).map(|value| value as usize);
        let view = |Strided { offset, strides, .. }: &'_ Strided| -> Result<View> {
            let strides = strides.iter().map(|index| evaluate(index, symbols).map(|s| s as isize));
            Ok(View {
                offset: evaluate(offset, symbols)? as isize,
                strides: strides.collect::<Result<_>>()?,
            })
        };
        let sizes @ [m, n, k] = [size(&product.m)?, size(&product.n)?, size(&product.k)?];
        let mut tiling = Tiling {
            dtype,
            batch: product.batch.iter().map(size).collect::<Result<_>>()?,
            sizes,
            operands: [view(&product.operands[0])?, view(&product.operands[1])?],
            accumulate: product.accumulate,
            tile: [m.max(1), n.max(1)],
            tiles_per_task: 1,
        };
        let work = |[rows, columns]: [usize; 2]| (rows * columns).saturating_mul(k.max(1));
        loop {
            let longer = usize::from(tiling.tile[1] > tiling.tile[0]);
            let half = tiling.tile[longer].div_ceil(2).next_multiple_of(16);
            let is_wanted = tiling.tiles() == 1 || (half >= MIN_SIDE && tiling.tiles() < MAX_TASKS);
            if !is_wanted || half >= tiling.tile[longer] || work(tiling.tile) < 2 * MIN_TASK_WORK {
                break;
            }
            tiling.tile[longer] = half;
        }
        tiling.tiles_per_task = MIN_TASK_WORK.div_ceil(work(tiling.tile));
        Ok(tiling)
    }

    pub fn tasks(&self) -> usize {
        self.tiles().div_ceil(self.tiles_per_task)
    }

    /// In the units of a kernel's work: the library's vectors are wider and better fed.
    pub fn work(&self) -> i64 {
        let sizes = self.batch.iter().chain(&self.sizes);
        sizes.fold(1_i64, |work, &size| work.saturating_mul(size as i64)) / 4
    }

    /// How many tiles one matrix has, down and across.
    fn grid(&self) -> [usize; 2] {
        [0, 1].map(|dim| self.sizes[dim].div_ceil(self.tile[dim]))
    }

    fn tiles(&self) -> usize {
        self.batch.iter().chain(&self.grid()).product()
    }

    /// # Safety
    /// `buffers` must be those of the product, at the sizes that it was planned for, and nothing
    /// but this product's other tasks may be using the result's.
    pub unsafe fn run(&self, task: usize, buffers: &Addresses) {
        let first = task * self.tiles_per_task;
        for tile in first..self.tiles().min(first + self.tiles_per_task) {
            // SAFETY: the tile exists, the type is the buffers', and the caller vouches for them.
            unsafe {
                match self.dtype {
                    DType::F32 => self.run_tile::<f32>(tile, buffers),
                    DType::F64 => self.run_tile::<f64>(tile, buffers),
                    dtype => unreachable!("products of {dtype} are widened or done in loops"),
                }
            }
        }
    }

    /// # Safety
    /// As for `run`. `tile` must be below `tiles()`, and `T` the type of the elements.
    unsafe fn run_tile<T: From<f32> + Copy + 'static>(&self, tile: usize, buffers: &Addresses) {
        let ([m, n, k], [down, across]) = (self.sizes, self.grid());
        let matrix = tile / (down * across);
        let (row, column) = (tile / across % down * self.tile[0], tile % across * self.tile[1]);
        let (rows, columns) = (self.tile[0].min(m - row), self.tile[1].min(n - column));

        let corner = |operand: usize, position: [usize; 2]| {
            let View { offset, strides } = &self.operands[operand];
            let (batch_strides, strides) = strides.split_at(self.batch.len());
            let mut offset =
                offset + position[0] as isize * strides[0] + position[1] as isize * strides[1];
            let mut rest = matrix;
            for (size, stride) in self.batch.iter().zip(batch_strides).rev() {
                offset += (rest % size) as isize * stride;
                rest /= size;
            }
            (buffers.get(operand).cast::<T>().wrapping_offset(offset), strides[0], strides[1])
        };
        let (a, a_down, a_across) = corner(0, [row, 0]);
        let (b, b_down, b_across) = corner(1, [0, column]);
        let out = buffers.get(2).cast::<T>().wrapping_add((matrix * m + row) * n + column);
        let one = T::from(1.0);
        // SAFETY: the corners and strides address `rows × k`, `k × columns` and `rows × columns`
        // elements inside the three buffers, and no other tile has any of the last.
        #[rustfmt::skip]
        unsafe {
            gemm::gemm(
                rows, columns, k,
                out, 1, n as isize, self.accumulate,
                a, a_across, a_down,
                b, b_across, b_down,
                one, one, false, false, false, gemm::Parallelism::None,
            );
        };
    }
}

//! New values for some rows of an array.

use cranegrad_ir::DType;

use super::{Array, prefetch};
use crate::error::{Result, ensure};
use crate::runtime::device::Device;
use crate::runtime::driver::{Argument, Gpu, Shape};
use crate::runtime::workers::in_parallel;

/// About how many bytes are worth a task.
const TASK_BYTES: usize = 256 << 10;
/// How many rows ahead to prefetch.
const LOOKAHEAD: usize = 16;
/// The threads of a block on a GPU, and the most blocks.
const THREADS: usize = 256;
const MAX_BLOCKS: usize = 1 << 16;

/// Rows of an array, by their strictly increasing positions along dim 0.
pub(crate) struct Patch {
    rows: Array,
    values: Array,
}

impl Patch {
    /// Checks that these row-major arrays, which are on one device, are a patch for `base`.
    pub fn new(base: &Array, rows: Array, values: Array) -> Result<Patch> {
        let (ty, given) = (base.ty(), values.ty());
        let is_list = rows.dtype() == DType::I64 && rows.dims().len() == 1;
        ensure!(is_list, Argument, "a patch's rows must be a vector of i64, not {}", rows.ty());
        let count = rows.numel();
        let fits = |(_, row)| values.dims().split_first() == Some((&count, row));
        ensure!(given.dtype == ty.dtype, DType, "{given} cannot patch {ty}");
        ensure!(
            base.dims().split_first().is_some_and(fits),
            Shape,
            "{given} is not {count} rows of {ty}"
        );
        let is_dense = [base, &rows, &values].into_iter().all(Array::is_row_major);
        ensure!(is_dense, Argument, "only a contiguous input can be patched");
        let positions = rows.to(Device::Cpu)?;
        let bounded =
            [-1].into_iter().chain(positions.span().iter().copied()).chain([base.dims()[0] as i64]);
        let is_increasing = bounded.is_sorted_by(|a, b| a < b);
        ensure!(is_increasing, Index, "a patch's rows must increase, and be within {ty}");
        Ok(Patch { rows, values })
    }

    pub fn device(&self) -> Device {
        self.values.device()
    }

    /// The positions and the values.
    pub fn into_arrays(self) -> [Array; 2] {
        [self.rows, self.values]
    }

    /// Swaps these rows with those of `base`, which must be like the array that they were checked
    /// for. So a second swap undoes the first. After an error, neither has changed.
    pub fn swap(&mut self, base: &mut Array) -> Result<()> {
        let is_alike = (base.dtype(), base.device()) == (self.values.dtype(), self.device());
        assert!(is_alike, "the patch is for another array");
        if let Some(gpu) = base.gpu() {
            return self.swap_on(gpu, base);
        }
        let (rows, values) = (self.rows.span::<i64>(), self.values.bytes_mut()?);
        if values.is_empty() {
            return Ok(());
        }
        let (width, mut rest, mut skipped) = (values.len() / rows.len(), base.bytes_mut()?, 0);
        let per_task = TASK_BYTES.div_ceil(width);
        let parts = rows.chunks(per_task).zip(values.chunks_mut(per_task * width));
        let tasks = parts.map(|(rows, values)| {
            let first = std::mem::replace(&mut skipped, rows[rows.len() - 1] as usize + 1);
            let own = rest.split_off_mut(..(skipped - first) * width);
            (rows, values, first, own.expect("the rows were checked"))
        });
        in_parallel(tasks, |(rows, values, first, own)| {
            let start = |row: &i64| (*row as usize - first) * width;
            for (number, values) in values.chunks_mut(width).enumerate() {
                rows.get(number + LOOKAHEAD).inspect(|row| prefetch(&own[start(row)..][..width]));
                values.swap_with_slice(&mut own[start(&rows[number])..][..width]);
            }
        });
        Ok(())
    }

    fn swap_on(&mut self, gpu: &Gpu, base: &mut Array) -> Result<()> {
        if self.values.numel() == 0 {
            return Ok(());
        }
        base.make_exclusive().and(self.values.make_exclusive())?;
        let unit = base.dtype().bytes().min(4);
        let ptx = include_str!("swap_rows.ptx").replace("UNIT", &format!("u{}", 8 * unit));
        let function =
            gpu.function(&ptx.replace("SHIFT", &unit.ilog2().to_string()), "swap_rows")?;
        let count = self.values.bytes() / unit;
        let sizes = [count / self.rows.numel(), count].map(|size| Argument::Wide(size as u64));
        let arrays = [&*base, &self.values, &self.rows].map(Array::as_argument);
        let blocks = count.div_ceil(THREADS).min(MAX_BLOCKS) as u32;
        let shape = Shape { grid: [blocks, 1, 1], block: [THREADS as u32, 1, 1], shared_bytes: 0 };
        // SAFETY: the rows were checked to differ and to be within `base`, and no other array is on the two that
        // are written.
        unsafe { function.launch(shape, &[&arrays[..], &sizes].concat()) }
    }
}

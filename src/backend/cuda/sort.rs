//! Sorting on a GPU.

use cranegrad_ir::DType;

use super::schedule::sizes_of;
use super::variant::shape;
use crate::backend::cuda::ptx::{self, Parameter, SortLaunch};
use crate::error::Result;
use crate::lower::thresholds::Thresholds;
use crate::runtime::driver::Argument;
use crate::runtime::memory::Array;

/// The positions that sort the last dim of `keys`, which are row-major and on a GPU.
pub(crate) fn argsort(keys: &Array) -> Result<Array> {
    let gpu = keys.gpu().filter(|_| keys.is_row_major()).expect("a plan lends it so");
    let positions = Array::zeros(Some(gpu), DType::I64, keys.dims())?;
    let count = keys.numel() as i64;
    let len = keys.dims()[keys.dims().len() - 1] as i64;
    if count == 0 {
        return Ok(positions);
    }
    let module = ptx::sort(keys.dtype(), gpu.driver.architecture());
    let function = gpu.function(&module.text, module.name)?;
    for launch in SortLaunch::all(len) {
        let argument = |(parameter, size): (&Parameter, i64)| match *parameter {
            Parameter::Buffer(number) => [keys, &positions][number].as_argument(),
            _ => Argument::Wide(size as u64),
        };
        let sizes = sizes_of(&module.parameters, &launch.symbols(count / len, len), 0)?;
        let arguments: Vec<_> = module.parameters.iter().zip(sizes).map(argument).collect();
        let blocks = (count / len * launch.pieces).min(Thresholds::REAL.gpu_tuning.max_blocks);
        // SAFETY: the kernel stays within rows of that length, and nothing else has the positions yet.
        unsafe { function.launch(shape(blocks, launch.threads as u32, 0), &arguments)? };
    }
    Ok(positions)
}

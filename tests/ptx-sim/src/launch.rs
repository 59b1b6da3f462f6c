//! The shape and arguments of a launch, and the limits that a GPU puts on them.

use crate::error::{ErrorKind, Result};
use crate::memory::Space;
use crate::module::Kernel;

const MAX_THREADS: u64 = 1024;
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_GRID: [u32; 3] = [(1 << 31) - 1, 65535, 65535];
/// What a kernel may have without opting in to more. Only dynamic memory can be more.
pub(crate) const MAX_SHARED_BYTES: usize = 48 << 10;
/// What every driver takes.
const MAX_PARAMETER_BYTES: usize = 4 << 10;

pub(crate) struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: usize,
    pub shared_limit: usize,
    pub parameters: &'a [&'a [u8]],
}

impl Launch<'_> {
    pub fn check(&self) -> Result<()> {
        let checked = self.check_shape().and_then(|()| self.check_memory());
        checked.map_err(|reason| ErrorKind::InvalidLaunch.because(reason))
    }

    fn check_shape(&self) -> std::result::Result<(), String> {
        let Launch { kernel, grid, block, .. } = *self;
        for (what, shape, limit) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
            if (0..3).any(|axis| !(1..=limit[axis]).contains(&shape[axis])) {
                return Err(format!("a {what} of {shape:?} is empty or beyond {limit:?}"));
            }
        }
        let limit = kernel.max_threads.map_or(MAX_THREADS, |limit| limit.min(MAX_THREADS));
        if volume(block) > limit {
            return Err(format!("a block of {block:?} has more than {limit} threads"));
        }
        match kernel.required_block {
            Some(required) if required != block => {
                Err(format!("the block is {block:?}, but `.reqntid` asks for {required:?}"))
            }
            _ => Ok(()),
        }
    }

    fn check_memory(&self) -> std::result::Result<(), String> {
        let fixed = self.kernel.bytes_in(Space::Shared);
        let all = fixed.saturating_add(self.dynamic_shared_bytes);
        for (shared, limit) in [(fixed, MAX_SHARED_BYTES), (all, self.shared_limit)] {
            if shared > limit {
                return Err(format!("{shared} bytes of shared memory exceed {limit}"));
            }
        }
        let bytes = self.kernel.bytes_in(Space::Param);
        if bytes > MAX_PARAMETER_BYTES {
            return Err(format!("{bytes} bytes of parameters exceed {MAX_PARAMETER_BYTES}"));
        }
        let declared = self.kernel.parameter_bytes();
        let given: Vec<_> = self.parameters.iter().map(|bytes| bytes.len()).collect();
        if given != declared {
            return Err(format!("the parameters have {declared:?} bytes, but {given:?} are given"));
        }
        Ok(())
    }
}

pub(crate) fn volume(shape: [u32; 3]) -> u64 {
    shape.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

/// Where the element numbered `index` is in `shape`, with `x` varying fastest.
pub(crate) fn position(index: u64, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

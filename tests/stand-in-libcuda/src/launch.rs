//! One launch of a kernel, alone or as a node of a graph.

use std::ffi::{c_uint, c_void};
use std::slice;

use ptx_sim::{Device, ErrorKind};

use crate::{Module, Status};

/// The first version of `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
pub struct KernelNode {
    pub function: *const Module,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub parameters: *const *const u8,
    pub extra: *const c_void,
}

#[derive(Clone)]
pub struct Launch {
    function: *const Module,
    shape: [[u32; 3]; 2],
    shared_bytes: usize,
    parameters: Vec<Vec<u8>>,
}

impl Launch {
    /// A copy of `node`, unless a driver would refuse it. The device must be locked.
    pub unsafe fn of(node: &KernelNode) -> Option<Launch> {
        let &KernelNode { function, grid, block, shared_bytes, parameters, extra } = node;
        // SAFETY: the caller gives a function, which is used only while the device is locked.
        let Module { parsed, entry, shared_bytes: allowed, .. } = unsafe { &*function };
        let sizes = parsed.parameter_bytes(entry).expect("the entry was found");
        // SAFETY: the caller gives a pointer to each parameter.
        let read =
            |(number, bytes)| unsafe { slice::from_raw_parts(*parameters.add(number), bytes) };
        let parameters = sizes.into_iter().enumerate().map(read).map(Vec::from).collect();
        let shared_bytes = shared_bytes as usize;
        let is_legal = shared_bytes <= *allowed && extra.is_null();
        is_legal.then_some(Launch { function, shape: [grid, block], shared_bytes, parameters })
    }

    /// Its module must still be loaded.
    pub unsafe fn run(&self, device: &mut Device) -> ptx_sim::Result<Status> {
        // SAFETY: by the caller's promise, and `device` is locked.
        let Module { parsed, entry, is_faulty, .. } = unsafe { &*self.function };
        let (parameters, [grid, block]) = (self.parameters.iter().map(Vec::as_slice), self.shape);
        match device.launch(
            parsed,
            entry,
            grid,
            block,
            self.shared_bytes,
            &Vec::from_iter(parameters),
        ) {
            Ok(()) => Ok(if *is_faulty { Status::IllegalAddress } else { Status::Success }),
            Err(error) if error.kind == ErrorKind::InvalidLaunch => Err(error),
            Err(error) => {
                eprintln!("stand-in libcuda: {error}");
                Ok(Status::IllegalAddress)
            }
        }
    }
}

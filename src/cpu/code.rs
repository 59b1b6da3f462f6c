//! Machine code: making it with Cranelift, calling it, and freeing it.

use std::sync::{LazyLock, Mutex};

use cranelift::codegen::isa::OwnedTargetIsa;
use cranelift::module::{Module, default_libcall_names};
use cranelift::prelude::{Configurable, FunctionBuilderContext, settings};
use cranelift_jit::{JITBuilder, JITModule};
use indexmap::IndexSet;

use super::{emit, tile};
use crate::error::{Error, Result, ensure, error};
use crate::fusion::Target;
use crate::loops::{Index, Kernel};
use crate::memory::lock;

/// Runs one task of a kernel.
pub(super) type Entry = unsafe extern "C" fn(
    buffers: *const *mut u8,
    symbols: *const i64,
    scratch: *mut u8,
    task: usize,
    fault: *mut Fault,
);

/// What a task writes before it stops at an index that is out of range.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Fault {
    pub site: i64,
    pub index: i64,
    pub bound: i64,
}

impl Fault {
    pub const NONE: Fault = Fault { site: -1, index: 0, bound: 0 };

    pub fn site(&self) -> Option<usize> {
        usize::try_from(self.site).ok()
    }
}

/// The processor that code is compiled for.
pub(crate) struct Machine(OwnedTargetIsa);

impl Machine {
    pub fn host() -> Result<&'static Machine> {
        static HOST: LazyLock<Result<Machine>> = LazyLock::new(Machine::detect);
        HOST.as_ref().map_err(Error::clone)
    }

    pub fn target(&self) -> Target {
        Target { has_mul_add: self.0.has_native_fma() }
    }

    fn detect() -> Result<Machine> {
        let is_supported = cfg!(all(target_pointer_width = "64", target_endian = "little"));
        ensure!(is_supported, Internal, "only 64-bit little-endian processors are supported");
        let mut flags = settings::builder();
        for (name, value) in [
            // The loop IR arrives hoisted, numbered and unrolled: the optimiser only costs time.
            ("opt_level", "none"),
            ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
            ("is_pic", "false"),
            ("use_colocated_libcalls", "false"),
        ] {
            flags.set(name, value).map_err(refused)?;
        }
        let isa = cranelift::native::builder().map_err(refused)?;
        isa.finish(settings::Flags::new(flags)).map(Machine).map_err(refused)
    }
}

fn refused(cause: impl std::fmt::Debug) -> Error {
    error!(Internal, "Cranelift failed: {cause:?}")
}

/// The compiled kernels of one plan.
pub(super) struct Code {
    /// Only here to be freed. The lock makes it `Sync`.
    module: Mutex<Option<JITModule>>,
    kernels: Vec<(Entry, Index)>,
}

impl Code {
    /// Compiles `kernels`, and adds the Cranelift IR of each to `listings`.
    pub fn compile(
        kernels: &IndexSet<Kernel>,
        machine: &Machine,
        mut listings: Option<&mut Vec<String>>,
    ) -> Result<Code> {
        let module =
            JITModule::new(JITBuilder::with_isa(machine.0.clone(), default_libcall_names()));
        // From here on, an early return frees what was compiled.
        let mut code = Code { module: Mutex::new(Some(module)), kernels: Vec::new() };
        let mut guard = lock(&code.module);
        let module = guard.as_mut().expect("only `drop` takes the module");

        let (mut context, mut builder_context) =
            (module.make_context(), FunctionBuilderContext::new());
        let mut functions = Vec::new();
        for kernel in kernels {
            let config = module.target_config();
            let scratch_bytes =
                emit::kernel(&tile::tiled(kernel), &mut context.func, &mut builder_context, config);
            if let Some(listings) = &mut listings {
                listings.push(context.func.display().to_string());
            }
            let id = module.declare_anonymous_function(&context.func.signature).map_err(refused)?;
            module.define_function(id, &mut context).map_err(refused)?;
            module.clear_context(&mut context);
            functions.push((id, scratch_bytes));
        }
        module.finalize_definitions().map_err(refused)?;

        for (id, scratch_bytes) in functions {
            // SAFETY: `emit` gave the function the parameters and calling convention of `Entry`.
            let entry = unsafe {
                std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id))
            };
            code.kernels.push((entry, scratch_bytes));
        }
        drop(guard);
        Ok(code)
    }

    /// The code of a kernel. It may be called only while `self` lives.
    pub fn entry(&self, kernel: usize) -> Entry {
        self.kernels[kernel].0
    }

    /// How much scratch a task of a kernel needs: a whole number of cache lines.
    pub fn scratch_bytes(&self, kernel: usize) -> &Index {
        &self.kernels[kernel].1
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        if let Some(module) = lock(&self.module).take() {
            // SAFETY: a run borrows this `Code` until all its tasks are done, so none is running.
            unsafe { module.free_memory() };
        }
    }
}

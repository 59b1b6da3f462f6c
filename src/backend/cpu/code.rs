//! Machine code: making it with Cranelift, calling it, and freeing it.

use std::collections::HashMap;
use std::sync::Mutex;

use cranelift::codegen::ir::{ExternalName, Function, UserExternalName};
use cranelift::module::{FuncId, Linkage, Module, default_libcall_names};
use cranelift::prelude::FunctionBuilderContext;
use cranelift_jit::{JITBuilder, JITModule};

use super::emit::{self, Emitted};
use super::listing::Listings;
use super::machine::{Machine, refused};
use super::{prefetch, tile};
use crate::error::Result;
use crate::lower::loops::{Index, Kernel};
use crate::lower::plan::{LoopStep, Plan};
use crate::lower::thresholds::Thresholds;
use crate::runtime::lock;

/// Runs one task of a kernel. Unless `streams` is 0, the buffers that it only stores to must start
/// on a cache line, and other threads see those stores only after a fence.
pub(super) type KernelFn = unsafe extern "C" fn(
    buffers: *const *mut u8,
    symbols: *const i64,
    scratch: *mut u8,
    task: usize,
    streams: usize,
    fault: *mut IndexFault,
);

/// What a task writes before it stops at an index that is out of range.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct IndexFault {
    pub site: i64,
    pub index: i64,
    pub bound: i64,
}

impl IndexFault {
    pub const NONE: IndexFault = IndexFault { site: -1, index: 0, bound: 0 };

    pub fn site(&self) -> Option<usize> {
        usize::try_from(self.site).ok()
    }
}

/// The compiled kernels of one plan.
pub(super) struct CompiledKernels {
    /// Owns the code, which `drop` frees. The lock makes the module `Sync`.
    module: Mutex<Option<JITModule>>,
    kernels: Vec<(KernelFn, Index)>,
    /// The code of its loops, by the identity of each one's body.
    bodies: HashMap<u64, CompiledKernels>,
}

impl CompiledKernels {
    /// Compiles `plan` and its loops. Only its own kernels are recorded in `listings`.
    pub fn of_plan(
        plan: &Plan,
        machine: &Machine,
        listings: Option<&mut Listings>,
    ) -> Result<CompiledKernels> {
        let verify = |stage: &str, old: &Kernel, new: &Kernel| plan.verify_rewrite(stage, old, new);
        let mut code = Self::compile(named(plan), &plan.thresholds, machine, verify, listings)?;
        for LoopStep { body, .. } in plan.loops() {
            code.bodies.insert(body.identity, Self::of_plan(body, machine, None)?);
        }
        Ok(code)
    }

    /// Compiles the `named` kernels, and records each in `listings`. `verify` is shown the name of each
    /// rewrite, the kernel as it came, and what it has become.
    pub fn compile<'a>(
        named: impl IntoIterator<Item = (&'a Kernel, String)>,
        thresholds: &Thresholds,
        machine: &Machine,
        verify: impl Fn(&str, &Kernel, &Kernel),
        mut listings: Option<&mut Listings>,
    ) -> Result<CompiledKernels> {
        let module =
            JITModule::new(JITBuilder::with_isa(machine.isa.clone(), default_libcall_names()));
        // From here on, an early return frees what was compiled.
        let (kernels, bodies) = Default::default();
        let mut code = CompiledKernels { module: Mutex::new(Some(module)), kernels, bodies };
        let mut guard = lock(&code.module);
        let module = guard.as_mut().expect("only `drop` takes the module");

        let mut context = module.make_context();
        let mut builder_context = FunctionBuilderContext::new();
        let (mut functions, mut defined) = (Vec::new(), HashMap::new());
        for (kernel, name) in named {
            let mut tiled = tile::tiled(kernel, machine);
            verify("tiling and formula expansion", kernel, &tiled);
            if machine.width.is_some() {
                prefetch::add(&mut tiled);
                verify("prefetching", kernel, &tiled);
            }
            let Emitted { scratch_bytes, routines } =
                emit::kernel(&tiled, machine, thresholds, &mut context.func, &mut builder_context)?;
            let mut called = Vec::new();
            for (callee, code) in routines {
                let signature =
                    &context.func.dfg.signatures[context.func.dfg.ext_funcs[callee].signature];
                let id = match defined.get(&code) {
                    Some(&id) => id,
                    None => {
                        let name = format!("{name} [loop {}]", defined.len());
                        let id = module
                            .declare_function(&name, Linkage::Local, signature)
                            .map_err(refused)?;
                        module.define_function_bytes(id, 64, &code, &[]).map_err(refused)?;
                        *defined.entry(code.clone()).or_insert(id)
                    }
                };
                called.push((id, code));
                context.func.dfg.ext_funcs[callee].name = external_name(&mut context.func, id);
            }
            if let Some(listings) = &mut listings {
                listings.add_function(&mut context);
            }
            let signature = &context.func.signature;
            let id = module.declare_function(&name, Linkage::Local, signature).map_err(refused)?;
            module.define_function(id, &mut context).map_err(refused)?;
            if let Some(listings) = &mut listings {
                listings.add_code(&context, module.declarations(), id, called);
            }
            module.clear_context(&mut context);
            functions.push((id, scratch_bytes));
        }
        module.finalize_definitions().map_err(refused)?;

        for (id, scratch_bytes) in functions {
            // SAFETY: `emit` gave the function the parameters and calling convention of `KernelFn`.
            let entry = unsafe {
                std::mem::transmute::<*const u8, KernelFn>(module.get_finalized_function(id))
            };
            code.kernels.push((entry, scratch_bytes));
        }
        drop(guard);
        Ok(code)
    }

    /// The code of a kernel, which may be called only while `self` lives.
    pub fn entry(&self, kernel: usize) -> KernelFn {
        self.kernels[kernel].0
    }

    pub fn body(&self, identity: u64) -> &CompiledKernels {
        &self.bodies[&identity]
    }

    /// How much scratch a task of a kernel needs: a whole number of cache lines.
    pub fn scratch_bytes(&self, kernel: usize) -> &Index {
        &self.kernels[kernel].1
    }
}

/// Each kernel with a name. Under `perf record`, Cranelift writes the names where `perf report` looks.
fn named(plan: &Plan) -> impl Iterator<Item = (&Kernel, String)> {
    let mut names = vec![None; plan.kernels.len()];
    for launch in plan.launches() {
        let name = || format!("kernel {}: {}", launch.kernel, launch.provenance);
        names[launch.kernel].get_or_insert_with(name);
    }
    plan.kernels.iter().zip(names.into_iter().map(|name| name.expect("each kernel is launched")))
}

fn external_name(caller: &mut Function, id: FuncId) -> ExternalName {
    ExternalName::user(caller.declare_imported_user_function(UserExternalName::new(0, id.as_u32())))
}

impl Drop for CompiledKernels {
    fn drop(&mut self) {
        if let Some(module) = lock(&self.module).take() {
            // SAFETY: a run borrows this `CompiledKernels` until all its tasks are done, so none is running.
            unsafe { module.free_memory() };
        }
    }
}

//! The Cranelift IR and the machine code of kernels, recorded for a user to read.

use std::collections::BTreeMap;

use cranelift::codegen::Context;
use cranelift::module::{FuncId, ModuleDeclarations, ModuleReloc, ModuleRelocTarget};

/// One function, before it is linked.
#[derive(Clone)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) struct MachineCode {
    pub name: String,
    pub bytes: Vec<u8>,
    /// Each offset at which the address of another function goes, and that one's name.
    pub relocations: Vec<(usize, String)>,
    /// Cranelift's own listing, where the bytes cannot be disassembled.
    pub listing: Option<String>,
}

/// Each list has an entry for each kernel.
#[derive(Default)]
pub(crate) struct Listings {
    pub clif: Vec<String>,
    pub code: Vec<Vec<MachineCode>>,
}

impl Listings {
    /// Records the Cranelift IR in `context`, which must not be compiled yet.
    pub fn add_function(&mut self, context: &mut Context) {
        self.clif.push(context.func.display().to_string());
        context.set_disasm(cfg!(all(feature = "cli", not(target_arch = "x86_64"))));
    }

    /// Records the code of the function that `context` compiled as `id`, and of the `routines` that it calls.
    pub fn add_code(
        &mut self,
        context: &Context,
        declarations: &ModuleDeclarations,
        id: FuncId,
        routines: Vec<(FuncId, Vec<u8>)>,
    ) {
        let name = |id| declarations.get_function_decl(id).linkage_name(id).into_owned();
        let compiled = context.compiled_code().expect("it has been compiled");
        let relocations = compiled.buffer.relocs().iter().map(|own| {
            let callee = match ModuleReloc::from_mach_reloc(own, &context.func, id).name {
                ModuleRelocTarget::User { index, .. } => name(FuncId::from_u32(index)),
                other => other.to_string(),
            };
            (own.offset as usize, callee)
        });
        let function = MachineCode {
            name: name(id),
            bytes: compiled.code_buffer().into(),
            relocations: relocations.collect(),
            listing: compiled.vcode.clone(),
        };
        let routines = BTreeMap::from_iter(routines).into_iter().map(|(id, bytes)| MachineCode {
            name: name(id),
            bytes,
            relocations: Vec::new(),
            listing: None,
        });
        self.code.push([function].into_iter().chain(routines).collect());
    }
}

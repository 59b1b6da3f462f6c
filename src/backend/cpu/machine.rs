//! The processor that code is compiled for.

use std::sync::LazyLock;

use cranelift::codegen::isa::OwnedTargetIsa;
use cranelift::prelude::{Configurable, settings};

use super::wide::Width;
use crate::error::{Error, Result, ensure, error};
use crate::runtime::isa::InstructionSet;

pub(crate) struct Machine {
    pub(super) isa: OwnedTargetIsa,
    pub(super) width: Option<Width>,
}

impl Machine {
    pub fn native() -> Result<&'static Machine> {
        static NATIVE: LazyLock<Result<Machine>> =
            LazyLock::new(|| Machine::new(InstructionSet::chosen()?));
        NATIVE.as_ref().map_err(Error::clone)
    }

    /// This processor, as if it had no more than `set`.
    fn new(set: InstructionSet) -> Result<Machine> {
        let is_supported = cfg!(all(target_pointer_width = "64", target_endian = "little"));
        ensure!(is_supported, Internal, "only 64-bit little-endian processors are supported");
        #[cfg(target_arch = "x86_64")]
        ensure!(is_x86_feature_detected!("sse4.2"), Internal, "the processor must have SSE4.2");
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
        let mut isa = cranelift::native::builder().map_err(refused)?;
        let is_beyond = |name: &&str| match set {
            InstructionSet::Baseline => {
                ["has_avx", "has_fma", "has_bmi"].iter().any(|own| name.starts_with(own))
            }
            InstructionSet::Avx2 => name.starts_with("has_avx512"),
            InstructionSet::Avx512 => false,
        };
        for name in isa.iter().map(|setting| setting.name).filter(is_beyond).collect::<Vec<_>>() {
            isa.set(name, "false").map_err(refused)?;
        }
        let width = match set {
            InstructionSet::Baseline => None,
            InstructionSet::Avx2 => Some(Width::Avx2),
            InstructionSet::Avx512 => Some(Width::Avx512),
        };
        Ok(Machine { isa: isa.finish(settings::Flags::new(flags)).map_err(refused)?, width })
    }
}

pub(super) fn refused(cause: impl std::fmt::Debug) -> Error {
    error!(Internal, "Cranelift failed: {cause:?}")
}

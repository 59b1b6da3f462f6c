//! Which of the processor's vector instructions are used.

use std::sync::LazyLock;

use crate::error::{Error, Result, error};

/// Names a set to use in place of a better one.
const LIMIT: &str = "CRANEGRAD_INSTRUCTION_SET";

/// The vector instructions that kernels use. Each set includes those before it.
///
/// It is the best that the processor has, unless the environment variable
/// `CRANEGRAD_INSTRUCTION_SET` is `baseline` or `avx2` when it is first needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum InstructionSet {
    /// 128-bit vectors: SSE4.2 without FMA on x86-64, and NEON on AArch64.
    Baseline,
    /// AVX2, FMA and F16C.
    Avx2,
    /// AVX-512 F, DQ, VL and BW.
    Avx512,
}

impl InstructionSet {
    /// The set in use. A kernel of your own should use no more.
    pub fn current() -> InstructionSet {
        InstructionSet::chosen().unwrap_or(InstructionSet::Baseline)
    }

    /// The set in use, or why the environment's choice makes no sense.
    pub(crate) fn chosen() -> Result<InstructionSet> {
        static CHOSEN: LazyLock<Result<InstructionSet>> = LazyLock::new(|| {
            let name = std::env::var_os(LIMIT).unwrap_or_default();
            let limit = match name.to_str() {
                Some("baseline") => InstructionSet::Baseline,
                Some("avx2") => InstructionSet::Avx2,
                Some("avx512" | "") => InstructionSet::Avx512,
                _ => {
                    return Err(error!(
                        Argument,
                        "{LIMIT} must be baseline, avx2 or avx512, not {name:?}"
                    ));
                }
            };
            Ok(InstructionSet::detected().min(limit))
        });
        CHOSEN.as_ref().copied().map_err(Error::clone)
    }

    /// The best set that the processor has.
    pub(crate) fn detected() -> InstructionSet {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
        {
            let has_avx512 = is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512bw");
            return if has_avx512 { InstructionSet::Avx512 } else { InstructionSet::Avx2 };
        }
        InstructionSet::Baseline
    }
}

/// Whether the processor has AVX512-BF16, and is AMD's, which SSE4A marks. Intel's have more units for
/// plain multiply-adds than for that extension's.
pub(crate) fn has_fast_bf16() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

//! The host's floating-point mode stays as it was, and changes no result.

use cranegrad::{ErrorKind, Result, Tensor, jit};

use crate::support::{assert_fails, vector, wave};
use crate::{Kernel, pool};
use register::{STANDARD, UNUSUAL, mode, set_mode};

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub const STANDARD: u32 = 0x1f80;
    /// Subnormals are flushed and read as zero, as audio hosts have it, and rounding is towards zero.
    pub const UNUSUAL: u32 = STANDARD | 0xe040;

    /// MXCSR, without the bits that only record exceptions.
    pub fn mode() -> u32 {
        let mut bits = 0_u32;
        // SAFETY: it stores four bytes, to `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits) };
        bits & !0x3f
    }

    pub fn set_mode(bits: u32) {
        // SAFETY: exceptions stay masked, and this test does no arithmetic of its own in that mode.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub const STANDARD: u64 = 0;
    /// Subnormals are flushed, and rounding is towards zero.
    pub const UNUSUAL: u64 = 0b111 << 22;

    pub fn mode() -> u64 {
        let bits;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits) };
        bits
    }

    pub fn set_mode(bits: u64) {
        // SAFETY: no exception traps, and this test does no arithmetic of its own in that mode.
        unsafe { asm!("msr fpcr, {}", in(reg) bits) };
    }
}

#[test]
fn on_the_callers_thread_and_on_the_pools() -> Result<()> {
    let (x, tiny, index) = (wave(&[200, 200]), vector(&[1e-39_f32]), vector(&[200_i64]));
    let run = || -> Result<Vec<u32>> {
        let step = jit(|(x, tiny): (&Tensor, &Tensor)| {
            let third = Tensor::ones([1], x.dtype())?.div(3)?.add(x.select(0, 0)?.mul(0.1)?)?;
            Tensor::cat_flat([x.matmul(x)?.tanh()?.mul(tiny)?, x.mul(tiny)?.matmul(x)?, third])
        });
        assert_fails(x.index_select(0, &index), ErrorKind::Index, "200");
        let select = jit(|(x, index): (&Tensor, &Tensor)| x.index_select(0, index));
        assert_fails(select.call((&x, &index)), ErrorKind::Index, "200");
        let panics = Kernel(|_| std::panic::resume_unwind(Box::new("on purpose")));
        assert_fails(panics.apply(&x), ErrorKind::Panic, "on purpose");
        Ok(step.call((&x, &tiny))?.to_vec()?.into_iter().map(f32::to_bits).collect())
    };
    let want = run()?;
    assert!(f32::from_bits(want[0]).is_subnormal() && mode() == STANDARD);

    let pool = pool(3);
    pool.broadcast(|_| set_mode(UNUSUAL));
    assert!(pool.install(run)? == want);
    assert_eq!(pool.broadcast(|_| mode()), [UNUSUAL; 3]);
    Ok(())
}

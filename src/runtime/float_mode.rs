//! The processor's floating-point mode, which each thread has for itself.
//!
//! A host may have set its own thread to flush subnormals, or to round another way. A task's result
//! would then depend on which thread took it, and a cached constant on which thread folded it.

use std::marker::PhantomData;

/// Keeps this thread in IEEE's default mode while it lives, and then puts the host's mode back.
pub(crate) struct StandardFloats {
    host: Option<register::Bits>,
    not_send: PhantomData<*const ()>,
}

impl StandardFloats {
    pub fn enter() -> StandardFloats {
        // A write is slow, and seldom needed.
        let host = Some(register::read()).filter(|&bits| !register::is_standard(bits));
        if host.is_some() {
            // SAFETY: it is the mode that Rust assumes.
            unsafe { register::write(register::STANDARD) };
        }
        StandardFloats { host, not_send: PhantomData }
    }
}

impl Drop for StandardFloats {
    fn drop(&mut self) {
        if let Some(host) = self.host {
            // SAFETY: the host had this thread in that mode, and answers for it.
            unsafe { register::write(host) };
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Bits = u32;
    pub const STANDARD: Bits = 0x1f80;

    /// The low six bits only record exceptions.
    pub fn is_standard(bits: Bits) -> bool {
        bits & !0x3f == STANDARD
    }

    pub fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: it stores four bytes, to `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    /// # Safety
    /// The code that follows must be fit to run in that mode.
    pub unsafe fn write(bits: Bits) {
        // SAFETY: it loads four bytes, from `bits`, and the caller vouches for them.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Bits = u64;
    pub const STANDARD: Bits = 0;

    pub fn is_standard(bits: Bits) -> bool {
        bits == STANDARD
    }

    pub fn read() -> Bits {
        let bits;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    /// # Safety
    /// The code that follows must be fit to run in that mode.
    pub unsafe fn write(bits: Bits) {
        // SAFETY: the caller vouches for the mode.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack)) };
    }
}

/// Elsewhere the mode is left alone.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Bits = ();
    pub const STANDARD: Bits = ();

    pub fn is_standard((): Bits) -> bool {
        true
    }

    pub fn read() -> Bits {}

    pub unsafe fn write((): Bits) {}
}

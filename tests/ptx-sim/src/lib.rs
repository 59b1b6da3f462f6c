//! A strict PTX simulator, so that GPU kernels can be tested without a GPU. It is for tests, and is
//! never offered as a device.
//!
//! It follows NVIDIA's PTX ISA document and shares no code with what emits the text, so that a
//! mistake in one is not repeated in the other.
//!
//! ```
//! use ptx_sim::{Device, ErrorKind, Module};
//!
//! let module = Module::parse(
//!     ".version 7.0
//!      .target sm_75
//!      .address_size 64
//!      .visible .entry iota(.param .u64 out) {
//!          .reg .b32 %i;
//!          .reg .b64 %at;
//!          ld.param.u64 %at, [out];
//!          mov.u32 %i, %tid.x;
//!          mad.wide.u32 %at, %i, 1, %at;
//!          st.global.u8 [%at], %i;
//!      }",
//! )?;
//! let mut device = Device::new(1 << 20);
//! let out = device.allocate(4)?;
//! device.launch(&module, "iota", [1, 1, 1], [4, 1, 1], 0, &[&out.to_le_bytes()])?;
//! let mut bytes = [0; 4];
//! device.copy_out(&mut bytes, out)?;
//! assert_eq!(bytes, [0, 1, 2, 3]);
//!
//! let error = device.launch(&module, "iota", [1, 1, 1], [5, 1, 1], 0, &[&out.to_le_bytes()]);
//! let error = error.unwrap_err();
//! assert_eq!(error.kind, ErrorKind::OutOfBounds);
//! assert_eq!((error.line, error.thread), (Some(10), Some([4, 0, 0])));
//! # Ok::<(), ptx_sim::Error>(())
//! ```
//!
//! # What is simulated
//!
//! Kernels for `sm_75` to `sm_90` with 64-bit addresses, and variables in the `.param`, `.global`,
//! `.shared`, `.local` and `.const` spaces.
//!
//! | family | instructions |
//! | --- | --- |
//! | integers | `add sub mul mad div rem neg abs min max` |
//! | bits | `and or xor not shl shr shf bfe bfi prmt clz popc brev` |
//! | `f32`, `f64` | `add sub mul fma mad div rcp sqrt` with `.rn`; `neg abs min max copysign` |
//! | choice | `setp selp` |
//! | conversion | `cvt` among integers and `f64 f32 f16 bf16 f16x2 bf16x2 e4m3x2 e5m2x2` |
//! | movement | `mov ld st atom red cp.async`, `cvta` for `.global` |
//! | control | `bra ret exit trap bar.sync barrier.sync bar.red.or bar.warp.sync membar fence` |
//! | warps | `shfl vote ldmatrix`; `mma` as `m16n8k8` and `m16n8k16`, `f16` or `bf16` into `f32` |
//!
//! Blocks run one after another, in an [`Order`] of the caller's choice. In a block, each warp runs
//! up to the next barrier. In a warp, the lanes that are earliest in the text go first.
//!
//! # What is checked
//!
//! [`ErrorKind`] lists the failures. These rules need more words:
//!
//! - **Operands** are typed as NVIDIA's assembler types them, and in a few corners more strictly:
//!   an address has at least 32 bits, a special register exactly 32, and a `0f` literal is
//!   no `f64`.
//! - **Bounds** are those of each allocation and each variable. A variable is aligned as declared
//!   and no better, and an allocation to 256 bytes and no better.
//! - **Undefined values** are in registers not yet written, and come from integer division by zero,
//!   from dividing the least integer by -1, and from shuffling out of a lane that takes no part.
//!   `mov`, `selp` and `shfl` pass them on. Any other use fails. Loading an unwritten byte fails at
//!   once.
//! - **Barriers** need every thread of the block, and `shfl`, `vote` and `bar.warp.sync` need every
//!   launched lane of their mask at the same instruction. The ISA excuses threads that have exited.
//!   The simulator does not, since that would hide a branch around the barrier.
//! - **A race** is two threads touching one byte of shared or global memory, at least one writing,
//!   not both atomically, with no `bar.sync` or `bar.warp.sync` between them. Shuffles and fences
//!   order nothing. `atom`, `red`, `ld.volatile` and accesses with a scope, as `ld.relaxed.gpu`,
//!   are atomic. `st.volatile` is not, so code that counts on a warp's lockstep fails. `ld.nc`
//!   races with any earlier store of its launch.
//! - **An asynchronous copy** leaves its destination unwritten until its thread waits for it, and that
//!   wait is a store.
//!
//! # What is counted
//!
//! On request, a device keeps the [`Counts`] of each launch.
//!
//! # What is not modelled
//!
//! - Functions, nested scopes, generic addresses, barriers with a thread count, `setp` with more
//!   than a comparison, `prmt`'s modes, 16-bit float arithmetic, and arithmetic that saturates or
//!   has a directed rounding. All are refused.
//! - Weak memory, time, and limits on registers. A thread that spins until another warp or block
//!   does something may spin until its budget is spent.
//! - Each reader's own time, when several lanes read one byte. If only a chain of partial
//!   `bar.warp.sync`s orders them all before a later store, a race may be reported that is none.
//! - NaN payloads. A computed NaN has every bit but the sign set.
//! - The rounding of `mma`, which the ISA leaves open. Here it sums in `f64` and rounds once, so a
//!   GPU may differ in the last bits.

mod blas;
mod counts;
mod device;
mod error;
mod inst;
mod lanes;
mod launch;
mod memory;
mod module;
mod order;
mod run;
mod text;
mod types;
mod value;

pub use blas::{Float, Matrices};
pub use counts::Counts;
pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use module::Module;
pub use order::Order;

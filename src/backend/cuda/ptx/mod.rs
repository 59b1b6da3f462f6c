//! PTX, from the loop IR, matmuls and attention. It is only text: nothing here needs a GPU.
//!
//! A *group* of lanes runs each task, and shares out the iterations of each vector loop. Sizes are
//! parameters. Every float instruction names its rounding, so that the assembler contracts none.

mod attention;
mod check;
mod group;
mod index;
mod kernel;
mod math;
mod matmul;
mod memory;
mod prologue;
mod scalar;
mod scan;
mod sort;
mod tensor_cores;
mod unrolled;
mod vector_loop;
mod writer;

use cranegrad_ir::DType;
use cranegrad_ir::poly::Atom;
use rustc_hash::FxHashMap;

pub(crate) use attention::{AttentionTiling, attention};
pub(crate) use check::FAULT_WORDS;
pub(crate) use kernel::{Grouping, kernel};
pub(crate) use matmul::{Tiling, epilogue, epilogue_launch, matmul};
pub(crate) use sort::{SortLaunch, sort};
pub(crate) use writer::table_bytes;

use crate::lower::loops::{Index, Memory, Var};
use crate::lower::plan::BufferId;
use crate::runtime::device::Architecture;
use group::LaneGroup;
use memory::Pointer;
use writer::{Value, Writer};

const WARP: u32 = 32;
/// The size of the widest load or store.
const VECTOR_BYTES: usize = 16;
/// The shared memory that every supported GPU allows a block.
const MAX_SHARED_BYTES: u32 = 64 << 10;

/// A module with one kernel.
pub(crate) struct PtxModule {
    pub name: &'static str,
    pub text: String,
    /// The kernel's parameters, each of 64 bits.
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Parameter {
    /// The address of a buffer. That of a [scalar](Usage::Scalar) may be 0.
    Buffer(BufferId),
    /// The value of a [scalar](Usage::Scalar) whose address is 0, as a register holds it.
    Bits(BufferId),
    Size(Index),
    /// How much of the K dimension each part of a split matmul has, or for its epilogue, how many parts there are.
    Split,
    /// The address of scratch in global memory, which the launches of a step share.
    Scratch,
    /// The address of [`FAULT_WORDS`] words, which are zero until a check fails.
    Fault,
}

/// One of a kernel's buffers.
#[derive(Clone, Copy)]
pub(crate) struct Binding {
    pub buffer: BufferId,
    pub dtype: DType,
    pub usage: Usage,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Usage {
    /// The buffer has one element, which may be passed by value.
    Scalar,
    /// The buffer may share its memory with another aliased one, and one of them is written.
    Aliased,
    Unaliased,
}

/// The narrow floats that `architecture` has instructions to convert. Those for `f8e5m2` would not do:
/// they cannot overflow to infinity.
pub(crate) fn converted_dtypes(architecture: Architecture) -> &'static [DType] {
    match architecture {
        Architecture::Sm75 => &[DType::F16],
        Architecture::Sm80 => &[DType::F16, DType::BF16],
        Architecture::Sm89 | Architecture::Sm90 => &[DType::F16, DType::BF16, DType::F8E4M3],
    }
}

struct Emitter {
    w: Writer,
    /// The loop variables in scope, and the other atoms that are already computed there.
    atoms: Vec<(Atom<Var>, Value)>,
    pointers: FxHashMap<Memory, Pointer>,
    group: LaneGroup,
    /// Whether a lane sums `f32` in `f64`.
    sums_wide: bool,
    /// The lane's first fault, if the kernel has checks.
    fault: Option<[Value; FAULT_WORDS]>,
}

impl Emitter {
    /// An emitter whose groups have so many `lanes`.
    fn new(architecture: Architecture, lanes: u32) -> Emitter {
        let mut w = Writer::new(architecture);
        let group = LaneGroup::new(&mut w, lanes);
        let pointers = FxHashMap::default();
        Emitter { w, atoms: Vec::new(), pointers, group, sums_wide: false, fault: None }
    }
}

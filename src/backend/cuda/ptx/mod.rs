//! PTX, from the loop IR and from matmuls. It is only text: nothing here needs a GPU.
//!
//! A *group* of lanes runs each task, and shares out the iterations of each vector loop. Sizes are
//! parameters. Every float instruction names its rounding, so that the assembler contracts none.

mod check;
mod group;
mod index;
mod kernel;
mod math;
mod matmul;
mod memory;
mod scalar;
mod scan;
mod sort;
mod turn;
mod vector_loop;
mod writer;

use cranegrad_ir::DType;
use cranegrad_ir::poly::Atom;
use rustc_hash::FxHashMap;

pub(crate) use check::FAULT_WORDS;
pub(crate) use kernel::{Grouping, kernel};
pub(crate) use matmul::{Tiling, matmul};
pub(crate) use sort::{SortLaunch, sort};

use crate::lower::loops::{Index, Memory, Var};
use crate::lower::plan::BufferId;
use crate::runtime::device::Architecture;
use group::Group;
use memory::Place;
use writer::{Value, Writer};

const WARP: u32 = 32;
/// The widest access.
const VECTOR_BYTES: usize = 16;

/// A module with one kernel.
pub(crate) struct Entry {
    pub name: &'static str,
    pub text: String,
    /// Each has 64 bits.
    pub parameters: Vec<Parameter>,
    /// If there are too many to pass, the kernel takes only the address of a table of them.
    pub has_table: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Parameter {
    /// The address of a buffer. That of a [scalar](Usage::Scalar) may be 0.
    Buffer(BufferId),
    /// The value of such a scalar, as a register holds it.
    Bits(BufferId),
    Size(Index),
    /// The address of scratch in global memory, for each group of the grid.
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
    /// It has one element, which may come as a parameter.
    Scalar,
    Read,
    Written,
    /// It may share its memory with another such buffer, which is written.
    Aliased,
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
    places: FxHashMap<Memory, Place>,
    group: Group,
    /// The memories in which tasks may meet.
    contended: Vec<Memory>,
    /// Whether a lane sums `f32` in `f64`.
    sums_wide: bool,
    /// The lane's first fault, if the kernel has checks.
    fault: Option<[Value; FAULT_WORDS]>,
}

impl Emitter {
    /// With groups of so many `lanes`.
    fn new(architecture: Architecture, lanes: u32) -> Emitter {
        let mut w = Writer::new(architecture);
        let (group, (atoms, places, contended)) = (Group::new(&mut w, lanes), Default::default());
        Emitter { w, atoms, places, group, contended, sums_wide: false, fault: None }
    }
}

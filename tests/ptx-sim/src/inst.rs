//! Instructions as they are executed: checked, and with every name resolved.
//!
//! Every operand is a register. Literals, addresses of variables and special registers are given
//! [registers](crate::module::Register) of their own, which are filled before a kernel starts.

use smallvec::SmallVec;

use crate::memory::{Access, Space};
use crate::types::{Format, Type};
use crate::value::{AtomicOp, Function};

/// An index into a kernel's registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reg(pub u32);

impl Reg {
    /// Holds 0 in every kernel, and stands in for operands that an instruction does not have.
    pub const ZERO: Reg = Reg(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The operands between braces.
pub(crate) type Vector = SmallVec<[Reg; 4]>;

pub(crate) struct Inst {
    pub op: Op,
    pub guard: Option<Condition>,
    pub line: u32,
}

/// `%p` or `!%p`.
#[derive(Clone, Copy)]
pub(crate) struct Condition {
    pub predicate: Reg,
    pub negated: bool,
}

pub(crate) enum Op {
    Lane(LaneOp),
    Memory(MemoryOp),
    Copy(CopyOp),
    /// Waits for the lanes that `members` names.
    Warp {
        op: WarpOp,
        members: Reg,
    },
    /// Waits for the whole block, at this very instruction if it is `aligned`.
    Barrier {
        number: u64,
        aligned: bool,
        /// A register that learns whether a condition holds in any thread.
        any: Option<(Reg, Condition)>,
    },
    Branch {
        target: usize,
        uniform: bool,
    },
    /// Has no effect, since every access is seen by all threads at once.
    Fence,
    Exit,
    Trap,
}

/// What each lane does to its own registers.
pub(crate) enum LaneOp {
    Compute { function: Function, dst: Reg, src: [Reg; 4] },
    Move { dst: Reg, src: Reg },
    Select { dst: Reg, if_true: Reg, if_false: Reg, condition: Reg },
    Pack { dst: Reg, parts: Vector, part: Type },
    Unpack { parts: Vector, src: Reg, part: Type },
}

pub(crate) enum MemoryOp {
    /// Each element is extended from `ty` to the type of its `register`.
    Load {
        dst: Vector,
        from: Address,
        ty: Type,
        register: Type,
        access: Access,
    },
    Store {
        to: Address,
        src: Vector,
        ty: Type,
        access: Access,
    },
    Atomic {
        op: AtomicOp,
        ty: Type,
        dst: Reg,
        at: Address,
        src: [Reg; 2],
    },
}

/// The forms of `cp.async`.
pub(crate) enum CopyOp {
    /// So many bytes as `taken` holds are read, and the rest are zeros.
    Start {
        to: Address,
        from: Address,
        bytes: usize,
        taken: Reg,
    },
    Commit,
    /// Waits for all committed groups but so many of the newest, or else for every copy.
    Wait {
        spared: Option<u64>,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub space: Space,
    pub base: Reg,
    pub offset: u64,
    /// The type of `base`, in which the sum wraps.
    pub ty: Type,
}

pub(crate) enum WarpOp {
    Sync,
    Shuffle(Shuffle),
    Vote {
        poll: Poll,
        dst: Reg,
        condition: Condition,
    },
    /// On `sm_75`, the lanes that name no row must hold valid addresses too.
    LoadMatrices {
        dst: Vector,
        rows: Address,
        transposed: bool,
        check_all_lanes: bool,
    },
    MultiplyMatrices(Box<Mma>),
}

pub(crate) struct Shuffle {
    pub mode: ShuffleMode,
    pub dst: Reg,
    pub in_range: Reg,
    pub src: Reg,
    /// A lane, a distance or a pattern of bits to flip, by the mode.
    pub selector: Reg,
    /// The last lane in bits 0 to 4, and the mask of the segment in bits 8 to 12.
    pub bounds: Reg,
}

#[derive(Clone, Copy)]
pub(crate) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Poll {
    All,
    Any,
    Uniform,
    Ballot,
}

/// `d = a b + c`, where `d` is 16 by 8, and the inner size is 8 for each register of `b`.
pub(crate) struct Mma {
    pub format: Format,
    pub d: Vector,
    pub a: Vector,
    pub b: Vector,
    pub c: Vector,
}

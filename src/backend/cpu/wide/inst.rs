//! Straight-line vector code, before it has registers.

use cranegrad_ir::DType;
use smallvec::SmallVec;

use super::encode::Opcode;

/// A virtual register, which holds one vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum VReg {
    /// Set once, and used within one unrolled iteration.
    Local(usize),
    /// The [`Persistent`] with this number.
    Persistent(usize),
}

/// A vector that lives through the whole routine, in a register or in memory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Persistent {
    Constant(SmallVec<[u8; 64]>),
    /// A word of the frame, in every lane.
    Splat {
        word: usize,
        is_wide: bool,
    },
    /// One of the vectors that a reduction is carried in.
    Accumulator {
        number: usize,
        copy: usize,
        half: usize,
    },
}

#[derive(Clone)]
pub(super) struct VectorInst {
    pub kind: InstKind,
    pub operands: SmallVec<[VReg; 4]>,
    /// The number of a [`VReg::Local`].
    pub result: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum InstKind {
    /// One instruction, of one or two operands.
    Plain(Opcode),
    /// A shift, and the number that its `reg` field must hold.
    Shift(Opcode, u8),
    /// `a * b + c`.
    MulAdd {
        is_wide: bool,
    },
    /// A comparison, which gives lanes of all ones or all zeros.
    Test(Opcode),
    /// Picks lanes. Its operands are `mask`, `if_false` and `if_true`.
    Blend,
    /// AVX-512 only: a `Test` of the first two operands, and a `Blend` of the others by it.
    TestAndBlend(Opcode),
    /// The loop's position, in every 64-bit lane.
    Position,
    /// Its operand is a mask, if only some lanes are active.
    Load(Elements),
    /// Loads `f16`s as `f32`s.
    LoadHalves(Elements),
    /// Rounds `f32`s to `f16`s, packed as in memory.
    ToHalves,
    /// Its operands are the elements, packed as in memory, and a mask if only some lanes are active.
    Store {
        elements: Elements,
        streams: bool,
    },
    Prefetch(Elements),
    /// Sets the [`Persistent`] with this number.
    Set(usize),
    /// Puts the first lane into this word of the frame.
    Return(usize),
}

/// Consecutive elements in memory, as many as a vector has lanes for.
#[derive(Clone, Copy)]
pub(super) struct Elements {
    /// The word of the frame that points at the element of position 0.
    pub pointer: usize,
    pub dtype: DType,
    /// How many elements lie between the loop's position and the first.
    pub ahead: usize,
}

impl VectorInst {
    /// Whether the operand at `position` may be read from memory. Only one at a time can be.
    pub fn takes_memory_at(&self, position: usize) -> bool {
        match self.kind {
            InstKind::Plain(_) | InstKind::Test(_) | InstKind::Blend => {
                position + 1 == self.operands.len()
            }
            InstKind::MulAdd { .. } => position > 0,
            InstKind::TestAndBlend(_) => position % 2 == 1,
            _ => false,
        }
    }

    fn locals(&self) -> impl Iterator<Item = usize> {
        self.operands.iter().filter_map(|operand| match operand {
            VReg::Local(local) => Some(*local),
            VReg::Persistent(_) => None,
        })
    }
}

/// `insts`, without those whose results nothing uses.
pub(super) fn without_dead(mut insts: Vec<VectorInst>, locals: usize) -> Vec<VectorInst> {
    let mut is_used = vec![false; locals];
    insts.reverse();
    insts.retain(|inst| {
        let is_live = inst.result.is_none_or(|local| is_used[local]);
        inst.locals().for_each(|local| is_used[local] |= is_live);
        is_live
    });
    insts.reverse();
    insts
}

/// The most locals that are live at once.
pub(super) fn pressure(insts: &[VectorInst], locals: usize) -> usize {
    let (mut is_live, mut live, mut most) = (vec![false; locals], 0, 0);
    for inst in insts.iter().rev() {
        live -= usize::from(inst.result.is_some());
        for local in inst.locals() {
            live += usize::from(!std::mem::replace(&mut is_live[local], true));
        }
        most = most.max(live);
    }
    most
}

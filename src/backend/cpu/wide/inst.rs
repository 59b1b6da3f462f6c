//! Straight-line vector code, before it has registers.

use cranegrad_ir::DType;
use smallvec::SmallVec;

use super::encode::Opcode;

/// One vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value {
    /// Set once, and used within one turn of a loop.
    Local(usize),
    /// The [`Lasting`] with this number.
    Lasting(usize),
}

/// A vector that lives through the whole routine, in a register or in memory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Lasting {
    Constant(SmallVec<[u8; 64]>),
    /// A word of the frame, in every lane.
    Splat {
        word: usize,
        is_wide: bool,
    },
    /// One of the vectors that a reduction is carried in.
    Total {
        number: usize,
        copy: usize,
        half: usize,
    },
}

#[derive(Clone)]
pub(super) struct Inst {
    pub form: Form,
    pub operands: SmallVec<[Value; 4]>,
    /// The number of a [`Value::Local`].
    pub result: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    /// Of one or two operands.
    Plain(Opcode),
    /// With the number that its `reg` field must hold.
    Shift(Opcode, u8),
    /// `a * b + c`.
    MulAdd {
        is_wide: bool,
    },
    /// A comparison, which gives lanes of all ones or all zeros.
    Test(Opcode),
    /// Of `mask`, `if_false` and `if_true`.
    Blend,
    /// AVX-512 only: a `Test` of the first two operands, and a `Blend` of the others by it.
    TestAndBlend(Opcode),
    /// The loop's position, in every 64-bit lane.
    Position,
    /// Of a mask, if only some lanes exist.
    Load(Run),
    /// Of the elements, packed as in memory, and of such a mask.
    Store {
        run: Run,
        streams: bool,
    },
    Prefetch(Run),
    /// Sets the [`Lasting`] with this number.
    Set(usize),
    /// Puts the first lane into this word of the frame.
    Return(usize),
}

/// Consecutive elements in memory, as many as a vector has lanes for.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The word of the frame that points at the element of position 0.
    pub pointer: usize,
    pub dtype: DType,
    /// How many elements lie between the loop's position and the first.
    pub ahead: usize,
}

impl Inst {
    /// Whether the operand at `position` may be read from memory. Only one at a time can be.
    pub fn takes_memory_at(&self, position: usize) -> bool {
        match self.form {
            Form::Plain(_) | Form::Test(_) | Form::Blend => position + 1 == self.operands.len(),
            Form::MulAdd { .. } => position > 0,
            Form::TestAndBlend(_) => position % 2 == 1,
            _ => false,
        }
    }
}

/// `insts`, without those whose results nothing uses.
pub(super) fn without_dead(mut insts: Vec<Inst>, locals: usize) -> Vec<Inst> {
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

impl Inst {
    pub fn locals(&self) -> impl Iterator<Item = usize> {
        self.operands.iter().filter_map(|operand| match operand {
            Value::Local(local) => Some(*local),
            Value::Lasting(_) => None,
        })
    }
}

/// The most locals that are live at once.
pub(super) fn pressure(insts: &[Inst], locals: usize) -> usize {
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

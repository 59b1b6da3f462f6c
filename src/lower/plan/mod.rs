//! A compiled program, before any back end: a list of kernels, loops and calls over buffers.

mod arena;
mod composite;
mod donate;
mod interface;
mod matmul;
mod overflow;
mod profile;
mod prologue;
mod provenance;
mod region;
mod verify;

use std::sync::Arc;

use cranegrad_ir::{Call, DType, Type};
use indexmap::IndexSet;

pub(crate) use arena::{Arena, Home};
pub(crate) use composite::{Batched, CompositeStep};
pub(crate) use interface::Interface;
pub(crate) use matmul::{Axis, Epilogue, Matmul, MatmulOperand, Role, TiledGroup};
pub(crate) use prologue::Prologue;
pub(crate) use provenance::Provenance;
pub(crate) use region::{Frame, LoopStep};

use crate::error::{Error, Result, error};
use crate::lower::loops::{Index, IndexExt, Kernel, Var};
use crate::lower::thresholds::Thresholds;
use crate::runtime::memory::Dims;

/// A position in [`Plan::buffers`]. The first are the inputs, in order.
pub(crate) type BufferId = usize;

pub(crate) struct Plan {
    /// A number that no other plan has.
    pub identity: u64,
    pub thresholds: Thresholds,
    pub interface: Interface,
    pub buffers: Vec<BufferType>,
    /// The different kernels. Steps that do the same to different buffers and sizes share one.
    pub kernels: IndexSet<Kernel>,
    pub steps: Vec<Step>,
    /// Each result is the whole of a buffer, in row-major order.
    pub results: Vec<(BufferId, Type)>,
    /// How many results the caller gets. The rest are checks, which must run even if what they guard
    /// has no elements.
    pub outputs: usize,
    /// The parts of inputs that the steps write into. Those inputs are row-major.
    pub overwritten: Vec<Window>,
    /// On a GPU, so many of the first steps save what is overwritten. As many of the last put it
    /// back, and run only after a failure.
    pub backups: usize,
    /// The outputs that can take the memory of an input which nothing else holds.
    pub recycling: Vec<Reuse>,
    /// What each `Expr::Checked` site stands for.
    pub sites: IndexSet<Site>,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Site {
    /// The operation to blame.
    pub op: String,
    pub scope: Option<Arc<str>>,
    /// What is wrong, unless it is that an index is out of range.
    pub fault: Option<Arc<str>>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct BufferType {
    pub dtype: DType,
    pub len: Index,
}

pub(crate) enum Step {
    Launch(Launch),
    Matmul(Box<Matmul>),
    TiledGroup(TiledGroup),
    Composite(CompositeStep),
    Loop(LoopStep),
    Call(OpaqueCall),
}

/// An opaque call. No kernel writes afterwards to a buffer that it is lent, or returns.
#[derive(Clone)]
pub(crate) struct OpaqueCall {
    pub call: Arc<Call>,
    pub operands: Vec<Window>,
    pub results: Vec<BufferId>,
    /// The buffers that the call may patch in place: see [`Plan::donate`].
    pub donated: Vec<BufferId>,
    pub provenance: Provenance,
}

pub(crate) struct Launch {
    pub kernel: usize,
    /// The plan's buffer for each of the kernel's.
    pub buffers: Vec<BufferId>,
    /// What each of the kernel's symbols is, in terms of the plan's.
    pub sizes: Vec<Index>,
    /// Roughly how many operations on elements the launch does.
    pub work: Index,
    /// The length of the kernel's longest vector loop, or how much of that a GPU's lanes should take at a time.
    pub span: Index,
    /// The extents of the most loops that any of its parts makes.
    pub extents: Vec<Index>,
    pub provenance: Provenance,
    pub reuses: Vec<Reuse>,
    /// On a GPU, the launch is left out unless this is positive. Others then do its work in another way.
    pub condition: Option<Index>,
}

/// A `new` buffer that a launch fills, and the `old` ones, read there for the last time, whose memory it
/// could take.
#[derive(Clone)]
pub(crate) struct Reuse {
    pub new: BufferId,
    pub old: Vec<BufferId>,
}

/// A view of a buffer.
#[derive(Clone)]
pub(crate) struct Strided {
    pub buffer: BufferId,
    pub offset: Index,
    pub strides: Vec<Index>,
}

/// A view whose strides are not negative, and its extents.
#[derive(Clone)]
pub(crate) struct Window {
    pub view: Strided,
    pub extents: Vec<Index>,
}

impl Plan {
    pub fn add_buffer(&mut self, dtype: DType, len: Index) -> BufferId {
        self.buffers.push(BufferType { dtype, len });
        self.buffers.len() - 1
    }

    pub fn calls(&self) -> impl Iterator<Item = &OpaqueCall> {
        self.steps.iter().filter_map(|step| match step {
            Step::Call(call) => Some(call),
            _ => None,
        })
    }

    pub fn loops(&self) -> impl Iterator<Item = &LoopStep> {
        self.steps.iter().filter_map(|step| match step {
            Step::Loop(own) => Some(own),
            _ => None,
        })
    }

    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.steps.iter().flat_map(Step::parts).filter_map(|step| match step {
            Step::Launch(launch) => Some(launch),
            _ => None,
        })
    }

    /// The size of `buffers` together.
    pub fn bytes_of(&self, buffers: &[BufferId], symbols: &[i64]) -> Result<usize> {
        let add = |sum: usize, &buffer: &BufferId| {
            Ok(sum.saturating_add(self.buffers[buffer].bytes(symbols)?))
        };
        buffers.iter().try_fold(0, add)
    }

    /// For each buffer, the last step that touches it, or `usize::MAX` if it is a result.
    fn last_steps(&self) -> Vec<usize> {
        let mut last_steps = vec![0; self.buffers.len()];
        for (number, step) in self.steps.iter().enumerate() {
            step.buffers().into_iter().for_each(|buffer| last_steps[buffer] = number);
        }
        self.results.iter().for_each(|&(buffer, _)| last_steps[buffer] = usize::MAX);
        last_steps
    }

    /// Whether a run can stop between its first step and its end.
    pub fn can_fail(&self) -> bool {
        !self.sites.is_empty()
            || self.calls().next().is_some()
            || self.loops().any(LoopStep::can_fail)
    }

    pub fn overwrites(&self, input: BufferId) -> bool {
        self.overwritten.iter().any(|window| window.view.buffer == input)
    }
}

impl Launch {
    pub fn is_due(&self, symbols: &[i64]) -> Result<bool> {
        self.condition.as_ref().map_or(Ok(true), |own| Ok(evaluate(own, symbols)? > 0))
    }
}

impl BufferType {
    pub fn bytes(&self, symbols: &[i64]) -> Result<usize> {
        Ok(evaluate(&(&self.len * self.dtype.bytes() as i64), symbols)? as usize)
    }
}

impl Site {
    pub fn error(&self, index: i64, bound: i64) -> Error {
        let error = match &self.fault {
            Some(fault) => Error::failed_check(&self.op, fault),
            None => Error::bad_index(&self.op, index, bound),
        };
        error.at(self.scope.clone(), None)
    }
}

impl Strided {
    /// The view that has the element `at`, made of loop variables, at `offset`, if there is one.
    pub fn of(buffer: BufferId, offset: &Index, at: &[Index]) -> Option<Strided> {
        let vars = (0..at.len() as u32).map(Var::Loop);
        let strides = vars.map(|var| offset.slope(var)).collect::<Option<Vec<_>>>()?;
        let offset = offset - strides.iter().zip(at).map(|(s, i)| s * i).sum::<Index>();
        Some(Strided { buffer, offset, strides })
    }

    pub fn row_major(buffer: BufferId, extents: &[Index]) -> Strided {
        let strides = (1..=extents.len()).map(|dim| extents[dim..].iter().product()).collect();
        Strided { buffer, offset: 0.into(), strides }
    }

    pub fn is_row_major(&self, extents: &[Index]) -> bool {
        let is_dense =
            |dim: usize| self.strides[dim] == extents[dim + 1..].iter().product::<Index>();
        (0..extents.len()).all(|dim| extents[dim] == 1 || is_dense(dim))
    }
}

impl Window {
    /// The dims, the strides and the offset.
    pub fn at(&self, symbols: &[i64]) -> Result<(Dims, Dims, usize)> {
        let value = |index: &Index| {
            let negative = |_| error!(Internal, "{index} is negative for the sizes {symbols:?}");
            usize::try_from(evaluate(index, symbols)?).map_err(negative)
        };
        let dims: Dims = self.extents.iter().map(value).collect::<Result<_>>()?;
        if dims.contains(&0) {
            return Ok((dims.clone(), dims, 0));
        }
        let strides = self.view.strides.iter().map(value).collect::<Result<_>>()?;
        Ok((dims, strides, value(&self.view.offset)?))
    }
}

impl OpaqueCall {
    /// The operands' buffers, and the results'.
    pub fn buffers(&self) -> Vec<BufferId> {
        let operands = self.operands.iter().map(|window| window.view.buffer);
        operands.chain(self.results.iter().copied()).collect()
    }
}

impl Step {
    /// Every buffer that is read or written.
    pub fn buffers(&self) -> Vec<BufferId> {
        match self {
            Step::Launch(launch) => launch.buffers.clone(),
            Step::Matmul(matmul) => matmul.buffers(),
            Step::TiledGroup(tiled_group) => tiled_group.buffers(),
            Step::Composite(own) => own.buffers(),
            Step::Loop(own) => own.buffers(),
            Step::Call(call) => call.buffers(),
        }
    }

    /// The steps of a tiled group, or else this one.
    pub fn parts(&self) -> impl Iterator<Item = &Step> {
        let (inner, own) = match self {
            Step::TiledGroup(group) => (&group.steps[..], None),
            _ => (&[][..], Some(self)),
        };
        inner.iter().map(|(step, _)| step).chain(own)
    }

    pub fn prologues(&self) -> Vec<&Prologue> {
        match self {
            Step::Matmul(own) => {
                own.operands.iter().filter_map(|own| own.prologue.as_deref()).collect()
            }
            Step::Composite(own) => own.prologues.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn reuses(&self) -> &[Reuse] {
        if let Step::Launch(launch) = self { &launch.reuses } else { &[] }
    }

    pub fn provenance(&self) -> Provenance {
        let parts = self.parts().map(|step| match step {
            Step::Launch(launch) => &launch.provenance,
            Step::Matmul(matmul) => &matmul.provenance,
            Step::Composite(own) => &own.provenance,
            Step::Loop(own) => &own.provenance,
            Step::Call(call) => &call.provenance,
            Step::TiledGroup(_) => unreachable!("tiled groups do not nest"),
        });
        parts.collect()
    }
}

/// The value of an index of a plan whose interface has been checked.
pub(crate) fn evaluate(index: &Index, symbols: &[i64]) -> Result<i64> {
    index.at(symbols).ok_or_else(|| error!(Shape, "the sizes {symbols:?} overflow {index}"))
}

#[cfg(test)]
#[path = "../../../tests/fusion/mod.rs"]
mod fusion_tests;

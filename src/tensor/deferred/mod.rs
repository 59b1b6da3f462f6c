//! Work outside any trace. It waits until data is read, so that it can be fused, and then goes the
//! way of a traced program: into a graph, through the compiler, and into a cache.
//!
//! A [`LazyValue`] never changes its value. Writes and gradients are built on top of lazy values.

mod check;
mod clock;
mod force;
mod graph_key;
mod opaque;
mod pinned;
mod placement;
mod scan;
mod stepwise;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cranegrad_ir::{BinaryOp, Composite, Graph, Inst, Op, Origin, Results, Type, Value};
use smallvec::{SmallVec, smallvec};

pub(crate) use clock::{ClockTime, MIN_WAIT_BYTES, this_thread};
pub(crate) use force::force_all;
pub(crate) use placement::moved;

use crate::error::{IrResult, Result};
use crate::program::{Backend, Options};
use crate::runtime::device::Device;
use crate::runtime::lock;
use crate::runtime::memory::{Array, static_dims};

const OPTIONS: Options = Options::new(Backend::Compiled);

/// An array, or until it is known, the recipe for it.
#[derive(Clone)]
pub(crate) struct LazyValue(Arc<LazyNode>);

struct LazyNode {
    ty: Type,
    placement: Option<Device>,
    state: Mutex<Progress>,
    /// The thread that made this value, until another has counted its bytes as its own.
    maker: AtomicUsize,
    /// Present if this value took part in a patch in place.
    undo_share: Option<Box<opaque::UndoShare>>,
}

#[derive(Clone)]
enum Progress {
    Known(Array),
    Pending(Arc<Recipe>),
    /// A program is overwriting the array. If it succeeds, nothing leads to this lazy value any more.
    Lent,
}

struct Recipe {
    op: Op,
    operands: SmallVec<[LazyValue; 2]>,
    origin: Option<Origin>,
    /// When the oldest work that it waits for was deferred. Constants and their views have no time.
    since: Option<ClockTime>,
    /// Whether the value waits to read a host's memory.
    reads_borrowed: bool,
}

impl LazyValue {
    pub fn known(array: Array) -> LazyValue {
        let ty = array.ty();
        let placement = placement::of(&ty, Some(array.device()));
        LazyValue::new(ty, placement, Progress::Known(array))
    }

    fn new(ty: Type, placement: Option<Device>, state: Progress) -> LazyValue {
        let (state, maker) = (Mutex::new(state), this_thread().into());
        LazyValue(Arc::new(LazyNode { ty, placement, state, maker, undo_share: None }))
    }

    /// Counts a lazy value from another thread, such as one that loads batches, on this one's clock.
    fn note_use(&self) {
        if ![0, this_thread()].contains(&self.0.maker.load(Ordering::Relaxed)) {
            self.0.maker.store(0, Ordering::Relaxed);
            clock::note_received(self.ty());
        }
    }

    pub fn ty(&self) -> &Type {
        &self.0.ty
    }

    /// A number that is equal for clones, and different for any other lazy value that is alive.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The data, computed first if need be.
    pub fn array(&self) -> Result<Array> {
        loop {
            if let Progress::Known(array) = &*lock(&self.0.state) {
                return Ok(array.clone());
            }
            force_all([self])?;
        }
    }

    /// Computes this value if a program has run without it since it was deferred. What is written at
    /// each step and never read, as an average of weights is, then does not pile up.
    pub fn settle(&self) -> Result<()> {
        let is_left_out = self.waiting_since().is_some_and(ClockTime::is_before_last_run);
        if is_left_out { force_all([self]) } else { Ok(()) }
    }

    /// When the oldest work that it waits for was deferred.
    pub fn waiting_since(&self) -> Option<ClockTime> {
        self.recipe()?.since
    }

    /// Makes `array` the data of this value, unless another thread was quicker and computed the same.
    pub fn publish(&self, array: Array) {
        let mut state = lock(&self.0.state);
        if !matches!(*state, Progress::Known(_)) {
            *state = Progress::Known(array);
        }
    }

    /// If nothing else holds this value, lets go of its array, so that a program may overwrite it. The
    /// value must then be replaced, or after a failure, get its array back through [`Self::publish`].
    pub fn lend(&mut self) {
        if let Some(inner) = Arc::get_mut(&mut self.0) {
            *lock(&inner.state) = Progress::Lent;
        }
    }

    pub fn is_lent(&self) -> bool {
        matches!(*lock(&self.0.state), Progress::Lent)
    }

    /// Whether this lazy value is plainly all zeros, and has not been stored yet.
    pub fn is_pending_zero(&self) -> bool {
        const MAX_PARTS: usize = 256;
        let mut parts = vec![self.clone()];
        for _ in 0..MAX_PARTS {
            let Some(part) = parts.pop() else { return true };
            let Some(recipe) = part.recipe() else { return false };
            match &recipe.op {
                Op::Const(value, ty) if value.to_bits(ty.dtype) == 0 => {}
                op if op.is_view()
                    || matches!(op, Op::Copy | Op::Convert(_) | Op::Binary(BinaryOp::Add)) =>
                {
                    parts.extend(recipe.operands.iter().cloned())
                }
                _ => return false,
            }
        }
        false
    }

    fn recipe(&self) -> Option<Arc<Recipe>> {
        match &*lock(&self.0.state) {
            Progress::Pending(recipe) => Some(recipe.clone()),
            _ => None,
        }
    }

    /// The view `op`, of the type `ty`, if this lazy value is known and strides can express it.
    fn known_view(&self, op: &Op, ty: &Type) -> Option<Array> {
        match &*lock(&self.0.state) {
            Progress::Known(array) if op.is_view() || *op == Op::Copy => {
                array.view(op, ty.dims_at(&[])?)
            }
            _ => None,
        }
    }
}

/// `op(operands)`. A primitive is checked now, its indices too, and computed later; an opaque call or a
/// scan runs at once.
pub(crate) fn apply(
    origin: &Option<Origin>,
    op: &Op,
    operands: &[LazyValue],
) -> Result<Results<LazyValue>> {
    let Op::Call(call) = op else { return Ok(smallvec![defer(origin, op, operands)?]) };
    match op.as_composite() {
        // The program joins them again.
        Some(&Composite::AttentionGradients { is_causal, ref wrt }) => {
            let part = |&at: &usize| Composite::AttentionGradients { is_causal, wrt: vec![at] };
            return wrt.iter().map(|at| defer(origin, &part(at).into_op(), operands)).collect();
        }
        Some(_) => return Ok(smallvec![defer(origin, op, operands)?]),
        None => {}
    }
    if let Some(body) = call.body() {
        let inline = |inst: &cranegrad_ir::Inst, operands: &[LazyValue]| {
            apply(&inst.origin, &inst.op, operands)
        };
        return body.replay(operands.iter().cloned(), inline).map(Into::into);
    }
    if let Some(scan) = op.as_scan() {
        let typing = op.infer(&operands.iter().map(LazyValue::ty).collect::<Vec<_>>()).lift()?;
        let device = LazyValue::common_placement(operands)?.unwrap_or_default();
        return apply(origin, &scan::as_call(scan, typing.results.into_vec(), device)?, operands);
    }
    opaque::call(call, operands)
}

/// A lazy value that equals `lazy`, and whose array will be row-major.
pub(crate) fn row_major(lazy: &LazyValue) -> Result<LazyValue> {
    match lazy.recipe() {
        Some(recipe) if !recipe.op.is_view() => Ok(lazy.clone()),
        _ => defer(&None, &Op::Copy, std::slice::from_ref(lazy)),
    }
}

/// The data of `values`, computed in one program.
pub(crate) fn arrays(values: &[LazyValue]) -> Result<Vec<Array>> {
    force_all(values)?;
    values.iter().map(LazyValue::array).collect()
}

/// The instructions of `graph` that must run, in order, to get from the known values to the `wanted` ones.
pub(super) fn missing_insts(
    graph: &Graph,
    wanted: impl IntoIterator<Item = Value>,
    is_known: impl Fn(Value) -> bool,
) -> Vec<&Inst> {
    let mut is_needed = vec![false; graph.value_count()];
    wanted.into_iter().for_each(|value| is_needed[value.index()] = true);
    let mut missing = Vec::new();
    for inst in graph.insts().iter().rev() {
        if inst.results.iter().any(|&result| is_needed[result.index()] && !is_known(result)) {
            inst.operands.iter().for_each(|operand| is_needed[operand.index()] = true);
            missing.push(inst);
        }
    }
    missing.reverse();
    missing
}

/// The lazy value `op(operands)`, for a primitive that has one result.
pub(crate) fn defer(origin: &Option<Origin>, op: &Op, operands: &[LazyValue]) -> Result<LazyValue> {
    let types: SmallVec<[_; 3]> = operands.iter().map(LazyValue::ty).collect();
    let ty = op.infer(&types).lift()?.results.remove(0);
    static_dims(&ty)?;
    let device = LazyValue::common_placement(operands)?;
    let placement = placement::of(&ty, device);
    operands.iter().for_each(LazyValue::note_use);
    check::check_data(origin, op, operands)?;
    match (op, operands) {
        _ if gives_back_operand(op, operands, &ty) => Ok(operands[0].clone()),
        (Op::Update(views), [_, values]) if views.iter().all(|view| *view == Op::Detach) => {
            row_major(values)?.kept_on(device)
        }
        (_, [base, ..]) if let Some(view) = base.known_view(op, &ty) => {
            Ok(LazyValue::new(ty, placement, Progress::Known(view)))
        }
        _ => pending(origin, op, operands, ty, placement),
    }
}

/// Whether the first operand can stand for `op(operands)`, whose type is `ty`. A second lazy value on the
/// same array would keep that from being overwritten.
fn gives_back_operand(op: &Op, operands: &[LazyValue], ty: &Type) -> bool {
    match op {
        Op::Detach | Op::Check(_) => true,
        Op::Copy | Op::Barrier | Op::Broadcast(_) => {
            ty == operands[0].ty() && operands[0].known_view(op, ty).is_some()
        }
        _ => false,
    }
}

/// Whether `op` takes work to run. Views and generators cost nothing where they are read.
fn computes(op: &Op) -> bool {
    !op.is_view() && !op.is_generator()
}

/// The lazy value `op(operands)`, which has this type and placement.
fn pending(
    origin: &Option<Origin>,
    op: &Op,
    operands: &[LazyValue],
    ty: Type,
    placement: Option<Device>,
) -> Result<LazyValue> {
    let now = ClockTime::tick();
    let mut since = computes(op).then_some(now);
    let mut reads_borrowed = false;
    for operand in operands {
        let (began, is_borrowed) = match &*lock(&operand.0.state) {
            Progress::Known(array) => (None, array.is_borrowed()),
            Progress::Pending(recipe) => (recipe.since, recipe.reads_borrowed),
            Progress::Lent => (None, false),
        };
        reads_borrowed |= is_borrowed;
        if began.is_some_and(|began| began.is_too_old(now, operand.ty())) {
            force_all([operand])?;
        } else {
            since = since.into_iter().chain(began).min();
        }
    }
    let (op, origin) = (op.clone(), origin.clone());
    let recipe = Recipe { op, operands: operands.into(), origin, since, reads_borrowed };
    Ok(LazyValue::new(ty, placement, Progress::Pending(recipe.into())))
}

/// Unlinks a chain of recipes in a loop, where the derived drop would recurse along it.
impl Drop for Recipe {
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.operands);
        while let Some(lazy) = orphans.pop() {
            if let Some(Progress::Pending(recipe)) =
                Arc::into_inner(lazy.0).and_then(|x| x.state.into_inner().ok())
                && let Some(mut recipe) = Arc::into_inner(recipe)
            {
                orphans.append(&mut recipe.operands);
            }
        }
    }
}

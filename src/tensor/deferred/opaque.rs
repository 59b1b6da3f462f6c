//! Opaque calls outside any trace, which run at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cranegrad_ir::{Call, CallKind, Callee, Need, Op, Results, Type};
use smallvec::smallvec;

use super::{LazyValue, Progress, Recipe, arrays, row_major};
use crate::error::Result;
use crate::runtime::foreign::{Foreign, Outcome};
use crate::runtime::lock;
use crate::runtime::memory::{Array, Patch};

pub(super) fn call(call: &Call, operands: &[LazyValue]) -> Result<Results<LazyValue>> {
    let needs = if let CallKind::Opaque { needs, .. } = &call.kind { &needs[..] } else { &[] };
    let laid_out = |(at, x): (usize, &LazyValue)| match needs.get(at) {
        Some(Need::Strided) => Ok(x.clone()),
        _ => row_major(x),
    };
    let laid_out = operands.iter().enumerate().map(laid_out).collect::<Result<Vec<_>>>()?;
    let device = LazyValue::common_placement(operands)?.unwrap_or_default();
    let there = arrays(&laid_out)?.into_iter().map(|array| array.for_use_on(device));
    let outcomes = Foreign::call(call, &there.collect::<Result<Vec<_>>>()?, &[], device)?;
    drop(laid_out);
    let lazy = |outcome| match outcome {
        Outcome::Whole(array) => Ok(LazyValue::known(array)),
        Outcome::Patched(operand, patch) => patched(&operands[operand], patch),
    };
    outcomes.into_iter().map(lazy).collect()
}

/// About how much memory a recipe that undoes a patch takes beside its rows.
const UNDO_BYTES: usize = 512;

/// A value's part in the bytes that the old versions of a patched array keep alive.
pub(super) struct UndoShare {
    /// The sum of the shares that are alive, for all versions of one array.
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for UndoShare {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A lazy value of `array` that adds `bytes` to `total` while it lives.
fn counted(array: Array, total: &Arc<AtomicUsize>, bytes: usize) -> LazyValue {
    total.fetch_add(bytes, Ordering::Relaxed);
    let mut lazy = LazyValue::known(array);
    let share = UndoShare { total: total.clone(), bytes };
    Arc::get_mut(&mut lazy.0).expect("it is new").undo_share = Some(Box::new(share));
    lazy
}

/// `base` with the rows of `patch`.
///
/// The tape holds `base`, and seldom reads it again. So if nothing else has its array, the result takes
/// that over, and `base` goes back to being a recipe: the result with the old rows.
/// Once an old version keeps more alive that way than a copy would take, the copy is made.
fn patched(base: &LazyValue, mut patch: Patch) -> Result<LazyValue> {
    let mut state = lock(&base.0.state);
    let total = base.0.undo_share.as_ref().map(|share| share.total.clone()).unwrap_or_default();
    if let Progress::Known(array) = &mut *state
        && base.placement() == Some(patch.device())
        && array.device() == patch.device()
        && array.is_row_major()
        && array.is_exclusive()
        && total.load(Ordering::Relaxed) <= array.bytes()
    {
        patch.swap(array)?;
        let new = counted(array.clone(), &total, 0);
        let [rows, old_values] = patch.into_arrays();
        let bytes = rows.bytes() + old_values.bytes() + UNDO_BYTES;
        let old_values = counted(old_values, &total, bytes);
        let operands = smallvec![new.clone(), LazyValue::known(rows), old_values];
        let op = unpatch(base.ty());
        let recipe = Recipe { op, operands, origin: None, since: None, reads_borrowed: false };
        *state = Progress::Pending(recipe.into());
        return Ok(new);
    }
    drop(state);
    let mut copy = row_major(base)?.array()?.to(patch.device())?;
    patch.swap(&mut copy).map(|()| LazyValue::known(copy))
}

/// The op that gives its first operand, of the type `ty`, with the patch that the other two are.
fn unpatch(ty: &Type) -> Op {
    let body = |operands: &[Array], _: &[i64], _: &[Type]| Ok(operands[1..].to_vec());
    let mut foreign = Foreign::new("unpatch".into(), body).accepting_cuda();
    foreign.patches.push((0, 0));
    let handler = Arc::new(foreign);
    let callee = Callee { name: "unpatch".into(), handler: Some(handler), ..Callee::default() };
    let needs = vec![Need::Contiguous; 3];
    let kind = CallKind::Opaque { results: vec![ty.clone()], needs, is_pure: true };
    Op::Call(Arc::new(Call { callee, kind }))
}

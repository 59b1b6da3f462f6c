//! Opaque calls outside any trace, which run at once.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use cranegrad_ir::{Call, CallKind, Callee, Need, Op, Results, Type};
use smallvec::smallvec;

use super::{LazyValue, Recipe, State, arrays, row_major};
use crate::error::Result;
use crate::runtime::device::Device;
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
    let there = arrays(&laid_out)?.into_iter().map(|array| array.to(device));
    let outcomes = Foreign::call(call, &there.collect::<Result<Vec<_>>>()?, &[], device)?;
    drop(laid_out);
    let lazy = |outcome| match outcome {
        Outcome::Whole(array) => Ok(LazyValue::known(array)),
        Outcome::Patched(operand, patch) => patched(&operands[operand], patch),
    };
    outcomes.into_iter().map(lazy).collect()
}

/// The patches that lead back from a lazy value to its earlier versions.
#[derive(Default)]
pub(super) struct History {
    /// Oldest first, each with its bytes. One that is alive keeps all the later ones alive.
    recipes: VecDeque<(Weak<Recipe>, usize)>,
    bytes: usize,
}

/// About what a step takes beside its rows.
const STEP_BYTES: usize = 512;

impl History {
    /// Takes the steps of `lazy` that are still alive.
    fn take(lazy: &LazyValue) -> History {
        let mut steps = lock(&lazy.0.history).take().map(|steps| *steps).unwrap_or_default();
        while let Some((_, bytes)) =
            steps.recipes.pop_front_if(|(recipe, _)| recipe.strong_count() == 0)
        {
            steps.bytes -= bytes;
        }
        steps
    }
}

/// `base` with the rows of `patch`.
///
/// The tape holds `base`, and seldom reads it again. So if no other lazy value has its array, the new
/// lazy value takes that over, and `base` goes back to being a recipe: the new lazy value with the old rows.
/// Once an old version keeps more alive that way than a copy would take, the copy is made.
fn patched(base: &LazyValue, mut patch: Patch) -> Result<LazyValue> {
    let mut state = lock(&base.0.state);
    let mut steps = History::take(base);
    if let State::Known(array) = &mut *state
        && base.placement() == Some(Device::Cpu)
        && array.is_row_major()
        && array.is_exclusive()
        && steps.bytes <= array.bytes()
    {
        patch.swap(array)?;
        let new = LazyValue::known(array.clone());
        let [rows, old_values] = patch.into_arrays();
        let bytes = rows.bytes() + old_values.bytes() + STEP_BYTES;
        let operands = smallvec![new.clone(), LazyValue::known(rows), LazyValue::known(old_values)];
        let recipe = Arc::new(Recipe {
            op: unpatch(base.ty()),
            operands,
            origin: None,
            since: None,
            reads_borrowed: false,
        });
        steps.recipes.push_back((Arc::downgrade(&recipe), bytes));
        steps.bytes += bytes;
        *lock(&new.0.history) = Some(Box::new(steps));
        *state = State::Pending(recipe);
        return Ok(new);
    }
    drop(state);
    let mut copy = row_major(base)?.array()?.to(Device::Cpu)?;
    patch.swap(&mut copy).map(|()| LazyValue::known(copy))
}

/// The op that gives its first operand, of the type `ty`, with the patch that the other two are.
fn unpatch(ty: &Type) -> Op {
    let body = |operands: &[Array], _: &[i64], _: &[Type]| Ok(operands[1..].to_vec());
    let mut foreign = Foreign::new("unpatch".into(), body);
    foreign.patches.push((0, 0));
    let callee = Callee {
        name: foreign.name.clone(),
        handler: Some(Arc::new(foreign)),
        ..Callee::default()
    };
    let kind = CallKind::Opaque {
        results: vec![ty.clone()],
        needs: vec![Need::Contiguous; 3],
        is_pure: true,
    };
    Op::Call(Arc::new(Call { callee, kind }))
}

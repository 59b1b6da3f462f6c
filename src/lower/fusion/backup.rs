//! Kernels that save what a run overwrites, and put it back if the run fails.

use super::kernel;
use super::node::{Kind, Node, access_to};
use crate::lower::loops::{Body, Index, Ranges, Store, Var, flatten};
use crate::lower::plan::{Plan, Provenance, Window};
use crate::lower::target::Target;

/// Adds a first step and a last one for each window that `plan` overwrites: see [`Plan::backups`].
pub(super) fn add(plan: &mut Plan, target: &Target) {
    let (steps, mut restoring) = (std::mem::take(&mut plan.steps), Vec::new());
    for Window { view, extents } in plan.overwritten.clone() {
        let (dtype, len) = (plan.buffers[view.buffer].dtype, extents.iter().product::<Index>());
        if len == 0 {
            continue;
        }
        let mut ranges = Ranges::default();
        let loops = (0..).map(Var::Loop).zip(&extents);
        let at: Vec<_> = loops.map(|(var, extent)| ranges.declare(var, extent.clone())).collect();
        let offset = at.iter().zip(&view.strides).map(|(i, stride)| i * stride).sum::<Index>();
        let live = access_to(view.buffer, offset + &view.offset);
        let saved = access_to(plan.add_buffer(dtype, len.clone()), flatten(&at, &extents));

        for (from, access) in [(live.clone(), saved.clone()), (saved, live)] {
            let mut body = Body::default();
            let store = Store { access, value: body.load(dtype, from), combine: None };
            let provenance = Provenance::named("back_up", None);
            let node =
                Node { extents: extents.clone(), body, store, kind: Kind::Overwrite, provenance };
            kernel::add(plan, &[&node], &len, &|_| true, &[], target);
        }
        restoring.extend(plan.steps.pop());
    }
    plan.backups = restoring.len();
    plan.steps.extend(steps.into_iter().chain(restoring));
}

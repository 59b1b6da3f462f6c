//! Fusion: from an optimised graph to a [`Plan`] of kernels.
//!
//! 1. `stored` picks the values that get a buffer. The rest are computed where they are used.
//! 2. `lower` and `in_place` give each stored value *nodes*, which are loops around one store, or a
//!    matmul, as `convolution` does. `composite` hands others to the back end's own kernels. From here
//!    on there are no primitives and no views, only offsets.
//! 3. `group` gathers nodes into kernels. A kernel's nodes share an outer loop over *rows*, and
//!    read each other only within a row, while it is still in cache.
//! 4. `tiled_group` joins matmuls and groups that can pass each other a tile of rows at a time. If
//!    the target prefers, `epilogue` instead gives a matmul the group that reads it.
//! 5. `nest` merges a group's nodes into few loop nests, and `kernel` puts those in the loop
//!    over rows and deals the rows out as tasks.

mod backup;
mod bits;
mod composite;
mod convolution;
mod cumsum;
mod decoded;
mod dependencies;
mod element;
mod epilogue;
mod group;
mod in_place;
mod kernel;
mod lanes;
mod lower;
mod matmul;
mod memories;
mod nest;
mod node;
mod numeric;
mod operand;
mod partition;
mod reuse;
mod scatter;
mod stored;
mod tiled_group;

use std::sync::atomic::{AtomicU64, Ordering};

use cranegrad_ir::Graph;
use indexmap::IndexSet;

use crate::lower::plan::{BufferId, Interface, Plan, Step, TiledGroup};
use crate::lower::target::{MatmulFusion, Target};
pub(crate) use composite::takes;
use group::Group;
use tiled_group::{Members, Search, Unit};

/// Plans `graph`, which has been through the pipeline, and is sound wherever `interface` holds.
pub(crate) fn fuse(graph: &Graph, interface: Interface, target: Target) -> Plan {
    static PLANS: AtomicU64 = AtomicU64::new(0);
    let mut plan = Plan {
        identity: PLANS.fetch_add(1, Ordering::Relaxed),
        thresholds: target.thresholds,
        interface,
        buffers: Vec::new(),
        kernels: IndexSet::new(),
        steps: Vec::new(),
        results: Vec::new(),
        outputs: graph.results().len(),
        overwritten: Vec::new(),
        backups: 0,
        recycling: Vec::new(),
        sites: IndexSet::new(),
    };

    let items = lower::lower(graph, &mut plan, target);
    let groups = group::group(&items, &plan.buffers, target.parallelism);
    let search = Search::new(&groups, &plan);
    let shared: Vec<_> = (0..plan.buffers.len()).map(|buffer| search.is_shared(buffer)).collect();
    let shared = |buffer: BufferId| shared[buffer];
    let units = search.units(target.matmul_fusion);
    let dying = dying_buffers(&units, &groups, &plan);
    for (unit, dying) in units.into_iter().zip(dying) {
        match unit {
            Unit::Alone(number) => match &groups[number] {
                Group::Matmul(matmul) => plan.steps.push(Step::Matmul(Box::new((*matmul).clone()))),
                Group::Composite(step) => plan.steps.push(Step::Composite((*step).clone())),
                Group::Loop(step) => plan.steps.push(Step::Loop((*step).clone())),
                Group::Call(call) => plan.steps.push(Step::Call((*call).clone())),
                Group::Fused { nodes, cuts } => {
                    let rows = cuts.last().expect("every node has a cut");
                    kernel::add(&mut plan, nodes, rows, &shared, &dying, &target);
                }
            },
            Unit::TiledGroup(members) => match target.matmul_fusion {
                MatmulFusion::TiledGroups => add_tiled_group(&mut plan, members, &groups, &shared),
                MatmulFusion::Epilogues => epilogue::add(&mut plan, members, &groups, &shared),
            },
        }
    }
    plan.verify("fusion");
    plan.donate();
    if target.stops_at_failure || plan.sites.is_empty() {
        plan.recycle();
    }
    if !target.saves_overwritten && plan.can_fail() {
        backup::add(&mut plan, &target);
        plan.verify("backups");
    }
    plan
}

fn add_tiled_group(plan: &mut Plan, members: Members, groups: &[Group], shared: &nest::IsShared) {
    let Members { matrices, height, roles, blocked } = members;
    let rows = &matrices * &height;
    let step = |(number, role): (usize, _)| match &groups[number] {
        Group::Matmul(matmul) => (Step::Matmul(Box::new((*matmul).clone())), role),
        Group::Fused { nodes, .. } => (kernel::by_rows(plan, nodes, &rows, shared), role),
        _ => unreachable!("no other has a role"),
    };
    let steps = roles.into_iter().map(step).collect();
    plan.steps.push(Step::TiledGroup(TiledGroup { matrices, height, steps, blocked }));
}

/// For each unit, the buffers that no later one touches and that are no results.
fn dying_buffers(units: &[Unit], groups: &[Group], plan: &Plan) -> Vec<Vec<BufferId>> {
    let mut is_live = vec![false; plan.buffers.len()];
    plan.results.iter().for_each(|&(buffer, _)| is_live[buffer] = true);
    let dying = |unit: &Unit| {
        let touched = unit.groups().into_iter().flat_map(|number| groups[number].buffers());
        touched.filter(|&buffer| !std::mem::replace(&mut is_live[buffer], true)).collect()
    };
    let mut dying: Vec<_> = units.iter().rev().map(dying).collect();
    dying.reverse();
    dying
}

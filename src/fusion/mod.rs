//! Fusion: from an optimised graph to a [`Plan`] of kernels.
//!
//! 1. `stored` picks the values that get a buffer. The rest are computed where they are used.
//! 2. `lower` and `in_place` give each stored value *nodes*: loops around one store. From here on
//!    there are no primitives and no views, only offsets.
//! 3. `group` gathers nodes into kernels. A kernel's nodes share an outer loop over *rows*, and
//!    read each other only within a row, while it is still in cache.
//! 4. `stage` merges a group's nodes into few inner loops, and `kernel` nests those in the loop
//!    over rows and deals the rows out as tasks.

mod bits;
mod dependencies;
mod element;
mod group;
mod in_place;
mod kernel;
mod lower;
mod node;
mod numeric;
mod partition;
mod stage;
mod stored;

use cranegrad_ir::Graph;
use indexmap::IndexSet;

use crate::memory::Layout;
use crate::plan::{Interface, Plan, Step};
use group::Group;

/// What fusion needs to know of a back end.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub has_mul_add: bool,
}

/// Plans `graph`, which has been through the pipeline, for inputs with these layouts.
pub(crate) fn fuse(graph: &Graph, layouts: &[Layout], target: Target) -> Plan {
    let symbols = graph.symbol_count();
    let lowered = lower::lower(graph, layouts, symbols, target);
    let groups = group::group(&lowered.items, &lowered.buffers);

    let types = graph.values().map(|value| graph.ty(value));
    let interface = Interface {
        inputs: types.clone().cloned().zip(layouts.iter().cloned()).collect(),
        symbols,
        conditions: graph.conditions(),
        types: types.filter(|ty| ty.dims_at(&[]).is_none()).cloned().collect(),
    };
    let mut plan = Plan {
        interface,
        buffers: lowered.buffers,
        kernels: IndexSet::new(),
        steps: Vec::new(),
        results: lowered.results,
        outputs: graph.results().len(),
        overwritten: lowered.overwritten,
        sites: lowered.sites,
    };

    let shared = shared_buffers(&groups, &plan);
    for group in groups {
        match group {
            Group::Product(product) => plan.steps.push(Step::Product(product.clone())),
            Group::Call(call) => plan.steps.push(Step::Call(call.clone())),
            Group::Fused { nodes, rows } => {
                kernel::add(&mut plan, &nodes, &rows, &|buffer| shared[buffer])
            }
        }
    }
    plan.donate();
    plan
}

/// For each buffer, whether it is an input, a result, or touched by more than one group.
fn shared_buffers(groups: &[Group], plan: &Plan) -> Vec<bool> {
    let mut shared = vec![false; plan.buffers.len()];
    shared[..plan.interface.inputs.len()].fill(true);
    plan.results.iter().for_each(|&(buffer, _)| shared[buffer] = true);
    let mut first_group = vec![None; shared.len()];
    for (number, group) in groups.iter().enumerate() {
        for buffer in group.buffers() {
            shared[buffer] |= *first_group[buffer].get_or_insert(number) != number;
        }
    }
    shared
}

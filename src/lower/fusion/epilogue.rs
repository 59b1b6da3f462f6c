//! Giving a matmul the elementwise kernel that reads it first, as its [`Epilogue`].

use super::group::Group;
use super::nest::{self, IsShared, ROW};
use super::node::{Kind, Node, buffer_of};
use super::tiled_group::{Members, Search};
use crate::lower::loops::{Access, Body, Expr, Index, Memory, Ranges, Store, flatten};
use crate::lower::plan::{Epilogue, Matmul, Plan, Role, Step};

/// The most expressions in an epilogue. It has only the threads of a matmul, which are few.
const MAX_SIZE: usize = 64;

impl Search<'_> {
    /// The matmul `first` and the group that could be its epilogue. The matmul's buffer is among
    /// the blocked ones if nothing else needs it.
    pub(super) fn epilogue_of(&self, first: usize) -> Option<Members> {
        let Group::Matmul(matmul) = self.groups[first] else { return None };
        let (touching, buffers) = (&self.touching[matmul.out], &self.plan.buffers);
        let &next = touching.range(first + 1..).next().filter(|_| !matmul.accumulate)?;
        let Group::Fused { nodes, .. } = &self.groups[next] else { return None };

        let len = &buffers[matmul.out].len;
        let is_pointwise = |node: &&Node| {
            let mut reads = node.body.loads().filter(|access| buffer_of(access) == matmul.out);
            node.kind == Kind::Map
                && node.iterations() == *len
                && reads.all(|access| node.is_local(access, len, buffers))
                && !node.body.exprs().any(|expr| matches!(expr, Expr::Checked { .. }))
        };
        let is_small = nodes.iter().map(|node| node.body.len()).sum::<usize>() <= MAX_SIZE;
        let suits = is_small
            && nodes.iter().all(is_pointwise)
            && nest::nests(nodes, len, &|_| true).len() == 1;
        let is_private = touching.len() == 2 && !self.outside.contains(&matmul.out);
        suits.then(|| Members {
            matrices: matmul.matrices(),
            height: matmul.m.clone(),
            roles: [(first, Role::Rows), (next, Role::Rows)].into(),
            blocked: is_private.then_some(matmul.out).into_iter().collect(),
        })
    }
}

/// Adds to `plan` the matmul of `members`, with the other member as its epilogue.
pub(super) fn add(plan: &mut Plan, members: Members, groups: &[Group], shared: &IsShared) {
    let pair: Vec<_> = members.roles.keys().map(|&number| &groups[number]).collect();
    let [Group::Matmul(matmul), Group::Fused { nodes, .. }] = pair[..] else {
        unreachable!("an epilogue follows its matmul")
    };
    let (out, mut ranges) = (&plan.buffers[matmul.out], Ranges::default());
    let extents = matmul.extents();
    let position =
        [0, 1, 2].map(|dim| ranges.declare(Epilogue::POSITION[dim], extents[dim].clone()));
    let offset = flatten(&position, &extents);
    let placed = |index: &Index| {
        ranges.substitute(index, |var| if var == ROW { offset.clone() } else { Index::var(var) })
    };

    let (nest, mut body) = (nest::nests(nodes, &out.len, shared).remove(0), Body::default());
    let value = body.load(out.dtype, Epilogue::element());
    let memory = Memory::Buffer(matmul.out);
    let at_hand =
        |expr: &Expr| matches!(expr, Expr::Load(own) if own.memory == memory).then_some(value);
    let mut stores = body.import(&nest.body, &nest.stores, placed, at_hand);
    if members.blocked.is_empty() {
        stores.push(Store { access: Access { memory, offset }, value, combine: None });
    }

    let epilogue = Some(Epilogue { actions: body.into_actions(stores) });
    let provenance =
        [&matmul.provenance].into_iter().chain(nodes.iter().map(|node| &node.provenance)).collect();
    plan.steps.push(Step::Matmul(Box::new(Matmul { epilogue, provenance, ..(*matmul).clone() })));
}

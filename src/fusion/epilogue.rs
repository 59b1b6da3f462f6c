//! Giving a GPU's product the elementwise kernel that reads it first, as its [`Epilogue`].

use super::band::{Members, Search};
use super::group::Group;
use super::node::{Kind, Node, buffer_of};
use super::stage::{self, IsShared, ROW};
use crate::loops::{Access, Body, Class, Expr, Index, Memory, Ranges, Store, flatten};
use crate::plan::{Epilogue, Plan, Product, Role};

/// The most expressions in an epilogue. It has only the threads of a product, which are few.
const MAX_SIZE: usize = 64;

impl Search<'_> {
    /// The product `first` and the group that could be its epilogue. The product's buffer is among
    /// the blocked ones if nothing else needs it.
    pub(super) fn epilogue_of(&self, first: usize) -> Option<Members> {
        let Group::Product(product) = self.groups[first] else { return None };
        let (touching, buffers) = (&self.touching[product.out], &self.plan.buffers);
        let &next = touching.range(first + 1..).next().filter(|_| !product.accumulate)?;
        let Group::Fused { nodes, .. } = &self.groups[next] else { return None };

        let len = &buffers[product.out].len;
        let is_pointwise = |node: &&Node| {
            let mut reads = node.loads().filter(|access| buffer_of(access) == product.out);
            node.kind == Kind::Map
                && node.iterations() == *len
                && reads.all(|access| node.local_cuts(access, buffers).contains(len))
                && !node.body.exprs().any(|expr| matches!(expr, Expr::Checked { .. }))
        };
        let is_small = nodes.iter().map(|node| node.body.len()).sum::<usize>() <= MAX_SIZE;
        let suits = is_small
            && nodes.iter().all(is_pointwise)
            && stage::stages(nodes, len, &|_| true).len() == 1;
        let is_private = touching.len() == 2 && !self.outside.contains(&product.out);
        suits.then(|| Members {
            matrices: product.matrices(),
            height: product.m.clone(),
            roles: [(first, Role::Rows), (next, Role::Rows)].into(),
            blocked: is_private.then_some(product.out).into_iter().collect(),
        })
    }
}

/// `product`, followed by `nodes`. Its own buffer is written only if it `is_kept`.
pub(super) fn finished(
    plan: &Plan,
    product: &Product,
    nodes: &[&Node],
    is_kept: bool,
    shared: &IsShared,
) -> Product {
    let (out, mut ranges) = (&plan.buffers[product.out], Ranges::default());
    let extents = [product.matrices(), product.m.clone(), product.n.clone()];
    let position =
        [0, 1, 2].map(|dim| ranges.declare(Epilogue::POSITION[dim], extents[dim].clone()));
    let offset = flatten(&position, &extents);
    let placed = |index: &Index| {
        ranges.substitute(index, |var| if var == ROW { offset.clone() } else { Index::var(var) })
    };

    let (stage, mut body) = (stage::stages(nodes, &out.len, shared).remove(0), Body::default());
    let value = body.push(Class::of(out.dtype), Expr::Load(Epilogue::element()));
    let memory = Memory::Buffer(product.out);
    let at_hand =
        |expr: &Expr| matches!(expr, Expr::Load(own) if own.memory == memory).then_some(value);
    let mut stores = body.import(&stage.body, &stage.stores, placed, at_hand);
    stores.extend(is_kept.then_some(Store {
        access: Access { memory, offset },
        value,
        combine: None,
    }));

    let epilogue = Some(Epilogue { actions: body.into_actions(stores) });
    let ops = product.ops.iter().chain(nodes.iter().flat_map(|node| &node.ops)).cloned().collect();
    Product { epilogue, ops, ..product.clone() }
}

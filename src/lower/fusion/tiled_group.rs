//! Gathering groups into [tiled groups](crate::lower::plan::TiledGroup).
//!
//! A matmul with a short K dimension, such as attention's scores, is far larger than its operands. If all
//! that follows from it goes row by row until it is small again, it need only exist a tile at a time.
//! This is how a user's own variant of attention runs, and the body of the composite where that is inlined.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::group::Group;
use super::node::{Kind, Node, buffer_of};
use crate::lower::loops::Index;
use crate::lower::plan::{BufferId, Matmul, MatmulOperand, Plan, Role};
use crate::lower::target::MatmulFusion;

/// A matmul with a longer K dimension takes far longer than its trip through memory.
const MAX_K: i64 = 512;
/// With a longer K dimension, the right operand of a single matrix is taken for the weight of a layer.
const LAYER_K: i64 = 128;
/// How far the groups of a tiled group may be spread over the order. This keeps the search linear.
const MAX_DISTANCE: usize = 256;

/// The groups of a tiled group, by their numbers.
pub(super) struct Members {
    pub matrices: Index,
    pub height: Index,
    pub roles: BTreeMap<usize, Role>,
    pub blocked: Vec<BufferId>,
}

pub(super) enum Unit {
    Alone(usize),
    TiledGroup(Members),
}

impl Unit {
    pub fn groups(&self) -> Vec<usize> {
        match self {
            Unit::Alone(number) => vec![*number],
            Unit::TiledGroup(members) => members.roles.keys().copied().collect(),
        }
    }
}

pub(super) struct Search<'a> {
    pub groups: &'a [Group<'a>],
    pub plan: &'a Plan,
    /// For each buffer, the groups that read or write it.
    pub touching: Vec<BTreeSet<usize>>,
    /// The inputs and the results.
    pub outside: HashSet<BufferId>,
}

impl<'a> Search<'a> {
    pub fn new(groups: &'a [Group<'a>], plan: &'a Plan) -> Self {
        let mut touching = vec![BTreeSet::new(); plan.buffers.len()];
        for (number, group) in groups.iter().enumerate() {
            group.buffers().into_iter().for_each(|buffer| touching[buffer].extend([number]));
        }
        let results = plan.results.iter().map(|&(buffer, _)| buffer);
        let outside = (0..plan.interface.inputs.len()).chain(results).collect();
        Search { groups, plan, touching, outside }
    }

    /// Whether `buffer` is an input, a result, or touched by more than one group.
    pub fn is_shared(&self, buffer: BufferId) -> bool {
        self.touching[buffer].len() > 1 || self.outside.contains(&buffer)
    }

    /// The groups, alone or in tiled groups, in an order in which they can run.
    pub fn units(self, fusion: MatmulFusion) -> Vec<Unit> {
        // What is still to come, the next one last.
        let mut pending: Vec<_> = (0..self.groups.len()).rev().map(Unit::Alone).collect();
        let mut units = Vec::new();
        while let Some(next) = pending.last() {
            let members = match (next, fusion) {
                (&Unit::Alone(first), MatmulFusion::TiledGroups) => self.tiled_group_from(first),
                (&Unit::Alone(first), MatmulFusion::Epilogues) => self.epilogue_of(first),
                (Unit::TiledGroup(_), _) => None,
            };
            if !members.is_some_and(|members| self.bring_together(members, &mut pending)) {
                units.extend(pending.pop());
            }
        }
        units
    }

    /// The tiled group that the group `first` would begin.
    fn tiled_group_from(&self, first: usize) -> Option<Members> {
        let Group::Matmul(seed) = self.groups[first] else { return None };
        let (len, k) = (&self.plan.buffers[seed.out].len, seed.k.nominal());
        let has_short_k = k <= MAX_K && (seed.k.as_const().is_some() || !seed.batch.is_empty());
        let expands = has_short_k && seed.n.as_const().is_none_or(|n| n > k);
        // A layer's weight is packed again for each tile, which only much memory makes up for.
        let is_layer = seed.batch.is_empty() && seed.n.as_const().is_some() && k > LAYER_K;
        let least = self.plan.thresholds.tiled_group_elements * if is_layer { 64 } else { 1 };
        let is_large = (len.as_const().is_none() && !is_layer) || len.nominal() >= least;
        if !expands || !is_large || seed.m == 1 || self.outside.contains(&seed.out) {
            return None;
        }

        let (mut blocked, mut members, mut done) = (vec![seed.out], BTreeSet::new(), 0);
        while let Some(&buffer) = blocked.get(done).filter(|_| members.len() <= MAX_DISTANCE) {
            let touching = self.touching[buffer].iter().take(MAX_DISTANCE + 1);
            for &member in touching.filter(|&&member| members.insert(member)) {
                let Group::Fused { .. } = self.groups[member] else { continue };
                for other in self.groups[member].buffers() {
                    let is_alike =
                        self.plan.buffers[other].len == *len && self.touching[other].len() > 1;
                    if is_alike && !self.outside.contains(&other) && !blocked.contains(&other) {
                        blocked.push(other);
                    }
                }
            }
            done += 1;
        }

        // What one member writes and another touches passes between them a tile at a time.
        let is_passed =
            |buffer: &BufferId| self.touching[*buffer].intersection(&members).count() > 1;
        let written = members.iter().flat_map(|&member| self.groups[member].targets());
        let stays_large =
            |own: BufferId| self.outside.contains(&own) && self.plan.buffers[own].len == *len;
        if !(2..=MAX_DISTANCE).contains(&members.len()) || written.clone().any(stays_large) {
            return None;
        }
        let passed = written.filter(is_passed).collect();
        let (matrices, height) = (seed.matrices(), seed.m.clone());
        let rows = SharedRows { plan: self.plan, matrices, height, passed };
        let role = |&member: &usize| Some((member, rows.role(&self.groups[member])?));
        let roles: BTreeMap<_, _> = members.iter().map(role).collect::<Option<_>>()?;

        // Threads that share a matrix each need a copy of every sum over its rows.
        let are_sums_cheap = rows.matrices.nominal() >= self.plan.thresholds.tiled_group_matrices
            || seed.m.as_const().map_or(!is_layer, |m| m >= 8 * k);
        let members = Members { matrices: rows.matrices, height: rows.height, roles, blocked };
        let has_sums = members.roles.values().any(|&role| role == Role::Depth);
        (are_sums_cheap || !has_sums).then_some(members)
    }

    /// Puts one unit in the place of the `members` in `pending`, and the groups between them before or
    /// after it. Fails, and changes nothing, if one of those must run in its middle.
    fn bring_together(&self, members: Members, pending: &mut Vec<Unit>) -> bool {
        let (mut of_members, mut of_later) = (Effects::default(), Effects::default());
        let (mut places, mut missing) = (Vec::new(), members.roles.len());
        for unit in pending.iter().rev().take(MAX_DISTANCE) {
            let own = Effects::of(unit.groups().into_iter().map(|number| &self.groups[number]));
            let is_member =
                matches!(unit, Unit::Alone(number) if members.roles.contains_key(number));
            if missing == 0 || (is_member && of_later.precedes(&own)) {
                break;
            }
            if is_member {
                of_members.add(own);
                missing -= 1;
                places.push(Ordering::Equal);
            } else if of_members.precedes(&own) || of_later.precedes(&own) {
                of_later.add(own);
                places.push(Ordering::Greater);
            } else {
                places.push(Ordering::Less);
            }
        }
        if missing > 0 {
            return false;
        }
        let units = pending.drain(pending.len() - places.len()..).zip(places.into_iter().rev());
        let others = units.filter(|(_, place)| place.is_ne());
        let (later, earlier): (Vec<_>, Vec<_>) = others.partition(|(_, place)| place.is_gt());
        let units = |placed: Vec<(Unit, _)>| placed.into_iter().map(|(unit, _)| unit);
        pending.extend(units(later).chain([Unit::TiledGroup(members)]).chain(units(earlier)));
        true
    }
}

/// What some groups do.
#[derive(Default)]
struct Effects {
    touched: HashSet<BufferId>,
    written: HashSet<BufferId>,
    has_call: bool,
}

impl Effects {
    fn of<'a>(groups: impl Iterator<Item = &'a Group<'a>>) -> Effects {
        let mut all = Effects::default();
        for group in groups {
            all.touched.extend(group.buffers());
            all.written.extend(group.targets());
            all.has_call |= matches!(group, Group::Loop(_) | Group::Call(_));
        }
        all
    }

    fn add(&mut self, other: Effects) {
        self.touched.extend(other.touched);
        self.written.extend(other.written);
        self.has_call |= other.has_call;
    }

    /// Whether `later`, which follows it in the order, has to.
    fn precedes(&self, later: &Effects) -> bool {
        !self.written.is_disjoint(&later.touched)
            || !self.touched.is_disjoint(&later.written)
            || (self.has_call && later.has_call)
    }
}

/// The rows of a tiled group, and the buffers in which each may touch only its own share.
struct SharedRows<'a> {
    plan: &'a Plan,
    matrices: Index,
    height: Index,
    passed: HashSet<BufferId>,
}

impl SharedRows<'_> {
    fn count(&self) -> Index {
        &self.matrices * &self.height
    }

    fn role(&self, group: &Group) -> Option<Role> {
        match group {
            Group::Fused { nodes, cuts } => {
                let is_local = cuts.contains(&self.count())
                    && nodes.iter().all(|node| self.keeps_to_row(node));
                is_local.then_some(Role::Rows)
            }
            Group::Matmul(matmul) if matmul.matrices() == self.matrices => {
                let [left, right] = &matmul.operands;
                let follows = |operand: &MatmulOperand, axis| {
                    !self.passed.contains(&operand.buffer)
                        || self.steps_by_shares(matmul, operand, axis)
                };
                let has_rows = matmul.m == self.height
                    && follows(left, 0)
                    && !self.passed.contains(&right.buffer);
                let has_k = matmul.k == self.height
                    && follows(left, 1)
                    && follows(right, 0)
                    && !self.passed.contains(&matmul.out);
                has_rows.then_some(Role::Rows).or(has_k.then_some(Role::Depth))
            }
            _ => None,
        }
    }

    fn keeps_to_row(&self, node: &Node) -> bool {
        let passed = node.reads().filter(|access| self.passed.contains(&buffer_of(access)));
        let must_be_local = node.kind == Kind::Reduce || self.passed.contains(&node.target());
        let mut accesses = passed.chain(must_be_local.then_some(&node.store.access));
        node.kind != Kind::Overwrite
            && accesses.all(|access| node.is_local(access, &self.count(), &self.plan.buffers))
    }

    /// Whether the batch and one `axis` of `operand` step through its buffer from row to row. As for
    /// a node's cuts, the rest of an offset then stays within a row's share.
    fn steps_by_shares(&self, matmul: &Matmul, operand: &MatmulOperand, axis: usize) -> bool {
        let batch = matmul.batch.iter().cloned().zip(operand.batch_strides.iter().cloned());
        let mut rows = Index::from(1);
        batch.chain(operand.axes[axis].iter().cloned()).all(|(extent, stride)| {
            rows = &rows * &extent;
            extent == 1 || stride * &rows == self.plan.buffers[operand.buffer].len
        })
    }
}

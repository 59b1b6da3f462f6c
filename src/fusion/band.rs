//! Gathering groups into [bands](crate::plan::Band).
//!
//! A product of few terms, such as attention's scores, is far larger than its operands. If all that
//! follows from it goes row by row until it is small again, it need only exist a block at a time.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::group::Group;
use super::node::{Kind, Node, buffer_of};
use crate::loops::{Index, IndexExt};
use crate::plan::{BufferId, Factor, Plan, Product, Role};

/// A product of more terms takes far longer than its trip through memory.
const MAX_TERMS: i64 = 256;
/// A product of fewer elements stays in cache as it is.
const MIN_ELEMENTS: i64 = 1 << 16;
/// The least number of matrices that keeps threads busy without partial sums.
const ENOUGH_MATRICES: i64 = 4;
/// How far the groups of a band may be spread over the order. This keeps the search linear.
const MAX_SPREAD: usize = 256;

/// The groups of a band, by their numbers.
pub(super) struct Members {
    pub matrices: Index,
    pub height: Index,
    pub roles: BTreeMap<usize, Role>,
    pub blocked: Vec<BufferId>,
}

pub(super) enum Unit {
    Alone(usize),
    Band(Members),
}

/// The groups, alone or in bands, in an order in which they can run.
pub(super) fn units(groups: &[Group], plan: &Plan) -> Vec<Unit> {
    let mut touching = vec![BTreeSet::new(); plan.buffers.len()];
    for (number, group) in groups.iter().enumerate() {
        group.buffers().into_iter().for_each(|buffer| touching[buffer].extend([number]));
    }
    let results = plan.results.iter().map(|&(buffer, _)| buffer);
    let outside = (0..plan.interface.inputs.len()).chain(results).collect();
    let search = Search { groups, plan, touching, outside };

    // What is still to come, the next one last.
    let (mut pending, mut units) = ((0..groups.len()).rev().collect::<Vec<_>>(), Vec::new());
    while let Some(&next) = pending.last() {
        let gathered = search.band_from(next).and_then(|band| {
            let ready = search.take_out(&band, &mut pending)?;
            Some(ready.into_iter().map(Unit::Alone).chain([Unit::Band(band)]))
        });
        match gathered {
            Some(gathered) => units.extend(gathered),
            None => units.extend(pending.pop().map(Unit::Alone)),
        }
    }
    units
}

struct Search<'a> {
    groups: &'a [Group<'a>],
    plan: &'a Plan,
    /// For each buffer, the groups that read or write it.
    touching: Vec<BTreeSet<usize>>,
    /// The inputs and the results.
    outside: HashSet<BufferId>,
}

impl Search<'_> {
    /// The band that the group `first` would begin.
    fn band_from(&self, first: usize) -> Option<Members> {
        let Group::Product(seed) = self.groups[first] else { return None };
        let (len, terms) = (&self.plan.buffers[seed.out].len, seed.k.as_const()?);
        let expands = terms <= MAX_TERMS && seed.n.as_const().is_none_or(|n| n > terms);
        let is_large = len.as_const().is_none_or(|len| len >= MIN_ELEMENTS);
        (expands && is_large && seed.m != 1 && !self.outside.contains(&seed.out)).then_some(())?;

        let (mut blocked, mut members, mut done) = (vec![seed.out], BTreeSet::new(), 0);
        while let Some(&buffer) = blocked.get(done).filter(|_| members.len() <= MAX_SPREAD) {
            for &member in self.touching[buffer]
                .iter()
                .take(MAX_SPREAD + 1)
                .filter(|&&member| members.insert(member))
            {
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
        (2..=MAX_SPREAD).contains(&members.len()).then_some(())?;

        // What one member writes and another touches passes between them a block at a time.
        let is_passed =
            |buffer: &BufferId| self.touching[*buffer].intersection(&members).count() > 1;
        let written = members.iter().flat_map(|&member| self.groups[member].targets());
        let passed = written.filter(is_passed).collect();
        let (matrices, height) = (seed.batch.iter().product(), seed.m.clone());
        let rows = Rows { plan: self.plan, matrices, height, passed };
        let role = |&member: &usize| Some((member, rows.role(&self.groups[member])?));
        let roles: BTreeMap<_, _> = members.iter().map(role).collect::<Option<_>>()?;

        // Threads that share a matrix each need a copy of every sum over its rows.
        let are_sums_cheap = rows.matrices.nominal() >= ENOUGH_MATRICES
            || [&seed.m, &seed.n].iter().all(|side| side.as_const().is_none())
            || seed.m.nominal() >= 8 * terms;
        (are_sums_cheap || roles.values().all(|&role| role == Role::Rows)).then_some(Members {
            matrices: rows.matrices,
            height: rows.height,
            roles,
            blocked,
        })
    }

    /// Takes the band's groups out of `pending`, along with those among them that can run first,
    /// which it gives. Nothing happens if some group must run in the middle of the band.
    fn take_out(&self, band: &Members, pending: &mut Vec<usize>) -> Option<Vec<usize>> {
        let [mut of_band, mut of_later] = [(); 2].map(|()| Footprint::default());
        let (mut ready, mut later, mut missing) = (Vec::new(), Vec::new(), band.roles.len());
        for &number in pending.iter().rev().take(MAX_SPREAD) {
            let group = &self.groups[number];
            if band.roles.contains_key(&number) {
                (!of_later.precedes(group)).then_some(())?;
                of_band.add(group);
                missing -= 1;
            } else if of_band.precedes(group) || of_later.precedes(group) {
                of_later.add(group);
                later.push(number);
            } else {
                ready.push(number);
            }
            if missing == 0 {
                pending.truncate(pending.len() - ready.len() - later.len() - band.roles.len());
                pending.extend(later.into_iter().rev());
                return Some(ready);
            }
        }
        None
    }
}

/// What some groups do.
#[derive(Default)]
struct Footprint {
    touched: HashSet<BufferId>,
    written: HashSet<BufferId>,
    has_call: bool,
}

impl Footprint {
    fn add(&mut self, group: &Group) {
        self.touched.extend(group.buffers());
        self.written.extend(group.targets());
        self.has_call |= matches!(group, Group::Call(_));
    }

    /// Whether `group`, which follows them in the order, has to.
    fn precedes(&self, group: &Group) -> bool {
        group.buffers().iter().any(|buffer| self.written.contains(buffer))
            || group.targets().iter().any(|buffer| self.touched.contains(buffer))
            || (self.has_call && matches!(group, Group::Call(_)))
    }
}

/// The rows of a band, and the buffers in which each may touch only its own share.
struct Rows<'a> {
    plan: &'a Plan,
    matrices: Index,
    height: Index,
    passed: HashSet<BufferId>,
}

impl Rows<'_> {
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
            Group::Product(product) if product.batch.iter().product::<Index>() == self.matrices => {
                let [left, right] = &product.operands;
                let follows = |factor: &Factor, axis| {
                    !self.passed.contains(&factor.buffer)
                        || self.steps_by_shares(product, factor, axis)
                };
                let has_rows = product.m == self.height
                    && follows(left, 0)
                    && !self.passed.contains(&right.buffer);
                let has_terms = product.k == self.height
                    && follows(left, 1)
                    && follows(right, 0)
                    && !self.passed.contains(&product.out);
                has_rows.then_some(Role::Rows).or(has_terms.then_some(Role::Terms))
            }
            _ => None,
        }
    }

    fn keeps_to_row(&self, node: &Node) -> bool {
        let passed = node.reads().filter(|access| self.passed.contains(&buffer_of(access)));
        let must_be_local = node.kind == Kind::Reduce || self.passed.contains(&node.target());
        let mut accesses = passed.chain(must_be_local.then_some(&node.store.access));
        node.kind != Kind::Overwrite
            && accesses
                .all(|access| node.local_cuts(access, &self.plan.buffers).contains(&self.count()))
    }

    /// Whether the batch and one `axis` of `factor` step through its buffer from row to row. As for
    /// a node's cuts, the rest of an offset then stays within a row's share.
    fn steps_by_shares(&self, product: &Product, factor: &Factor, axis: usize) -> bool {
        let batch = product.batch.iter().cloned().zip(factor.batch_strides.iter().cloned());
        let mut rows = Index::from(1);
        batch.chain(factor.axes[axis].iter().cloned()).all(|(extent, stride)| {
            rows = &rows * &extent;
            extent == 1 || stride * &rows == self.plan.buffers[factor.buffer].len
        })
    }
}

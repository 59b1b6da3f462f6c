//! Loop nests: the passes that a kernel makes over each row.
//!
//! Every node's loops are flattened into two, over [`ROW`] and over [`COLUMN`]. Nodes of any shape
//! with rows of one length can then share a loop, and hand elements on in registers. Where that
//! leaves a division in an offset, as a broadcast does, the column loop is split again. So a loop nest
//! ends up with exactly the loops that its accesses need.

use std::collections::{HashMap, HashSet};

use cranegrad_ir::poly::{Atom, Function};

use super::node::{Kind, Node, buffer_of};
use crate::lower::loops::{
    Access, Body, Expr, Index, IndexExt, Ranges, Reg, Store, Var, unflatten,
};
use crate::lower::plan::BufferId;

pub(super) const ROW: Var = Var::Loop(0);
const COLUMN: Var = Var::Loop(1);

/// A loop with fewer iterations than this does not fill a vector.
const MIN_VECTOR_LOOP: i64 = 4;

/// Whether a buffer is touched outside the kernel.
pub(super) type IsShared<'a> = dyn Fn(BufferId) -> bool + 'a;

/// A nest of loops around straight-line code.
pub(super) struct LoopNest {
    /// Each variable and its extent, outermost first.
    pub loops: Vec<(Var, Index)>,
    pub body: Body,
    pub stores: Vec<Store>,
    length: Index,
    is_scan: bool,
}

/// The loop nests that compute `nodes`, in order. A buffer that is not `shared` with other kernels is
/// only written if a later loop nest reads it.
pub(super) fn nests(nodes: &[&Node], rows: &Index, shared: &IsShared) -> Vec<LoopNest> {
    let mut nests: Vec<LoopNest> = Vec::new();
    // For each buffer, the last loop nest to write it and, if one plain store does, what goes where.
    let mut written: HashMap<BufferId, (usize, Option<(Access, Reg)>)> = HashMap::new();
    let mut read_back: HashSet<BufferId> = HashSet::new();

    for node in nodes {
        let (outer, inner) = node.cut(rows);
        let length: Index = inner.iter().product();
        let mut ranges = Ranges::default();
        let (row, column) =
            (ranges.declare(ROW, rows.clone()), ranges.declare(COLUMN, length.clone()));
        let position =
            [unflatten(&row, outer, &ranges), unflatten(&column, inner, &ranges)].concat();
        let flattened = |index: &Index| {
            ranges.substitute(index, |var| match var {
                Var::Loop(dim) => position[dim as usize].clone(),
                _ => Index::var(var),
            })
        };

        let is_handed_on = |read: &Access, store: &Option<(Access, Reg)>| {
            store.as_ref().is_some_and(|(stored, _)| stored.offset == flattened(&read.offset))
                && !node.amends()
        };
        let earliest = node.reads().filter_map(|read| {
            let (nest, store) = written.get(&buffer_of(read))?;
            Some(nest + usize::from(!is_handed_on(read, store)))
        });
        let is_scan = node.kind == Kind::Scan;
        let suits = |nest: &LoopNest| nest.length == length && !nest.is_scan && !is_scan;
        let number = (earliest.max().unwrap_or(0)..nests.len()).find(|&n| suits(&nests[n]));
        let number = number.unwrap_or_else(|| {
            let loops = if length == 1 { Vec::new() } else { vec![(COLUMN, length.clone())] };
            nests.push(LoopNest { loops, body: Body::default(), stores: vec![], length, is_scan });
            nests.len() - 1
        });

        let in_register = |expr: &Expr| match expr {
            Expr::Load(read) => match written.get(&buffer_of(read))? {
                (nest, Some((_, reg))) if *nest == number => Some(*reg),
                _ => None,
            },
            _ => None,
        };
        let nest = &mut nests[number];
        let stores = std::slice::from_ref(&node.store);
        let store = nest.body.import(&node.body, stores, flattened, in_register).remove(0);
        let from_memory = |buffer: &BufferId| written.get(buffer).is_some_and(|w| w.0 != number);
        read_back.extend(node.reads().map(buffer_of).filter(from_memory));

        let plain = store.combine.is_none().then(|| (store.access.clone(), store.value));
        let earlier = written.get(&node.target()).map(|(nest, _)| *nest);
        written.insert(node.target(), earlier.map_or((number, plain), |e| (e.max(number), None)));
        nest.stores.push(store);
    }

    for nest in &mut nests {
        let is_needed = |buffer: BufferId| shared(buffer) || read_back.contains(&buffer);
        nest.stores.retain(|store| store.combine.is_some() || is_needed(buffer_of(&store.access)));
        nest.shape_loops(rows);
    }
    nests
}

impl LoopNest {
    /// Roughly how many operations on elements one iteration does.
    pub fn cost(&self) -> i64 {
        let cost = |expr: &Expr| match expr {
            Expr::Const(_) => 0,
            Expr::Call(..) => 4,
            _ => 1,
        };
        self.body.exprs().map(cost).sum::<i64>() + self.stores.len() as i64
    }

    /// Rewrites every index.
    pub fn map_indices(&mut self, index: impl Fn(&Index) -> Index) {
        let old = std::mem::take(&mut self.body);
        self.stores = self.body.import(&old, &self.stores, index, |_| None);
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.body.loads().chain(self.stores.iter().map(|store| &store.access))
    }

    fn indices(&self) -> impl Iterator<Item = &Index> {
        let stored = self.stores.iter().map(|store| &store.access.offset);
        self.body.exprs().filter_map(Expr::index).chain(stored)
    }

    fn shape_loops(&mut self, rows: &Index) {
        if self.is_scan {
            return;
        }
        while let Some((position, factor, quotient)) = self.next_split() {
            // The variable keeps the quotient, and a new one, just inside it, takes the remainder.
            let (outer, inner) = (self.loops[position].0, Var::Loop(self.loops.len() as u32 + 1));
            self.loops[position].1 = quotient;
            self.loops.insert(position + 1, (inner, factor.clone()));
            let mut ranges = Ranges::default();
            for (var, extent) in self.loops.iter().cloned().chain([(ROW, rows.clone())]) {
                ranges.declare(var, extent);
            }
            let joined = Index::var(outer) * factor + Index::var(inner);
            let value = |var| if var == outer { joined.clone() } else { Index::var(var) };
            self.map_indices(|index| ranges.substitute(index, value));
        }
        self.move_vector_loop_inside();
    }

    /// A loop, and two factors of its extent, such that splitting it there removes a division.
    fn next_split(&self) -> Option<(usize, Index, Index)> {
        let split_for = |dividend: &Index, divisor: &Index| {
            self.loops.iter().enumerate().find_map(|(position, (var, extent))| {
                let slope = dividend.slope(*var)?;
                let factor = divisor.exact_div(&slope)?;
                let factor = if (-&slope).is_nonnegative() { -&factor } else { factor };
                let quotient = extent.exact_div(&factor)?;
                // Extents such as `s0 - 1` are not provably nonnegative, but a whole extent is.
                let is_extent =
                    slope == 1 || (factor.is_nonnegative() && quotient.is_nonnegative());
                (is_extent && factor != 1 && quotient != 1).then_some((position, factor, quotient))
            })
        };
        let mut split = None;
        for index in self.indices() {
            index.for_each_atom(&mut |atom| {
                if let (None, Atom::Apply(Function::Div, args)) = (&split, atom) {
                    split = split_for(&args[0], &args[1]);
                }
            });
        }
        split
    }

    /// Makes innermost the loop along which the most accesses are contiguous or constant.
    fn move_vector_loop_inside(&mut self) {
        let merit = |(var, extent): &(Var, Index)| {
            let is_easy = |index: &&Index| index.slope(*var).is_some_and(|s| s == 0 || s == 1);
            let moves = self.indices().any(|index| index.slope(*var).is_some_and(|s| s == 1));
            (extent.nominal() >= MIN_VECTOR_LOOP, self.indices().filter(is_easy).count(), moves)
        };
        // A scatter keeps its order, which decides the order of its sums and which fault is seen.
        let follows_data = self.indices().any(|index| !index.data().is_empty());
        let best = (0..self.loops.len()).max_by_key(|&position| merit(&self.loops[position]));
        if let Some(best) = best.filter(|_| !follows_data) {
            self.loops[best..].rotate_left(1);
        }
    }
}

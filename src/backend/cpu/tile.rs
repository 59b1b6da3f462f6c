//! Cutting vector loops into tiles, and expanding their maths functions.
//!
//! A formula wants the machine's widest vectors. Where the rest of its loop cannot have them, as with a
//! strided load, each tile is [split](super::fission) so that each call has a loop of its own.
//! A long float sum is cut into tiles too, so that no accumulator takes too many additions.

use cranegrad_ir::ReduceOp;

use super::fission::{self, TileSlots};
use super::machine::Machine;
use super::maths::needs_library;
use super::wide;
use crate::lower::loops::{Action, Index, IndexExt, Kernel, Loop, Stmt, Store, Var, VectorLoop};
use crate::lower::math;

const SUM_TILE: i64 = 4096;
const TILE: Var = Var::Loop(u32::MAX);

/// `kernel`, in which a call that varies has a vector loop to itself, unless it is beside a running sum.
pub(super) fn tiled(kernel: &Kernel, machine: &Machine) -> Kernel {
    let mut tiled = kernel.clone();
    rewrite(&mut tiled.body, kernel, machine, &mut TileSlots::new(&mut tiled.scratch));
    tiled
}

fn rewrite(stmts: &mut [Stmt], kernel: &Kernel, machine: &Machine, slots: &mut TileSlots) {
    let formula_of = |function, class| match needs_library(function, class) {
        true => None,
        false => math::formula(function, class, machine.isa.has_native_fma()),
    };
    for stmt in stmts {
        let vector_loop = match stmt {
            Stmt::VectorLoop(vector_loop) => vector_loop,
            Stmt::Loop(outer) => {
                rewrite(&mut outer.body, kernel, machine, slots);
                continue;
            }
        };
        // A running sum would start again with each tile.
        if vector_loop.has_running_sum() {
            continue;
        }
        if machine.width.is_some() && wide::takes(kernel, vector_loop) {
            if let Some(parts) = by_whole_byte_vectors(kernel, vector_loop) {
                *stmt = parts;
                continue;
            }
            vector_loop.expand_calls(formula_of);
        }
        if vector_loop.has_calls() {
            *stmt = in_tiles(vector_loop, fission::SLOT_LEN, |tile| {
                fission::around_calls(&tile, &kernel.overwriting, slots)
            });
        } else if has_long_sum(vector_loop) {
            *stmt = in_tiles(vector_loop, SUM_TILE, |tile| vec![tile]);
        }
    }
}

/// A long loop over bytes, as one over whole vectors of them and one over the rest.
fn by_whole_byte_vectors(kernel: &Kernel, vector_loop: &VectorLoop) -> Option<Stmt> {
    let is_long = vector_loop.count().is_none_or(|count| count >= 4 * wide::BYTE_LANES);
    if !is_long
        || !wide::is_of_bytes(kernel, vector_loop)
        || wide::has_byte_lanes(kernel, vector_loop)
    {
        return None;
    }
    let vectors = (&vector_loop.end - &vector_loop.start).at_least(0).floor_div(wide::BYTE_LANES);
    let middle = &vector_loop.start + vectors * wide::BYTE_LANES;
    let whole = VectorLoop { end: middle.clone(), ..vector_loop.clone() };
    let parts = [whole, VectorLoop { start: middle, ..vector_loop.clone() }].map(Stmt::VectorLoop);
    Some(Stmt::Loop(Loop { var: TILE, start: 0.into(), end: 1.into(), body: parts.into() }))
}

fn has_long_sum(vector_loop: &VectorLoop) -> bool {
    let varying = vector_loop.varying();
    let is_sum = |store: &Store| {
        store.combine == Some(ReduceOp::Sum) && !varying.index(&store.access.offset)
    };
    vector_loop.stores().any(is_sum) && vector_loop.count().is_none_or(|count| count > SUM_TILE)
}

/// A loop over the tiles of `vector_loop`. `split` makes its body from the vector loop over one tile.
fn in_tiles(
    vector_loop: &VectorLoop,
    size: i64,
    split: impl FnOnce(VectorLoop) -> Vec<VectorLoop>,
) -> Stmt {
    let total = &vector_loop.end - &vector_loop.start;
    let tiles = total.ceil_div(size);
    let done = if tiles == 1 { 0.into() } else { Index::var(TILE) * size };
    let is_even = total.exact_div(&size.into()).is_some();
    let len = if is_even { size.into() } else { (total - &done).at_most(size) };

    let position = &vector_loop.start + done + Index::var(vector_loop.var);
    let shifted = |index: &Index| index.replace(vector_loop.var, &position);
    let mut body = vector_loop.body.clone();
    for action in &mut body {
        match action {
            Action::Let(_, def) => def.expr = def.expr.map(|reg| reg, shifted),
            Action::Store(Store { access, .. }) | Action::Prefetch(access) => {
                access.offset = shifted(&access.offset)
            }
        }
    }
    let tile = VectorLoop { var: vector_loop.var, start: 0.into(), end: len, body };
    let body = split(tile).into_iter().map(Stmt::VectorLoop).collect();
    Stmt::Loop(Loop { var: TILE, start: 0.into(), end: tiles, body })
}

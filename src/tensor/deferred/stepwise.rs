//! Work whose length changes from step to step, as a `stack` of a changing count does.
//!
//! Each length would need a program of its own, which takes far longer to compile than to run. So
//! once a few lengths of the same work have been compiled, a new one runs one primitive at a time,
//! with programs that serve all lengths. A length that keeps coming back is compiled after all.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hash::BuildHasher;

use cranegrad_ir::Op;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::clock::bytes_of;
use super::{LazyValue, Recipe, computes, defer, force_all, row_major};
use crate::error::Result;
use crate::runtime::memory::Array;

/// How many lengths of the same work are compiled at first sight.
const FREE_LENGTHS: usize = 3;
/// Another length is compiled once it has come so many times in a row, or so many times in all.
const STREAK: usize = 4;
const RETURNS: usize = 64;
/// With larger results on average, fusion saves about as much as compiling costs.
const MAX_MEAN_BYTES: u64 = 1 << 20;
/// How many kinds of work a thread remembers.
const MAX_KINDS: usize = 1024;
/// A long `concat` is built from short ones, of this many pieces or of two.
const FAN_IN: usize = 8;

thread_local! {
    /// The lengths of each kind of work, by the hash of its set of operations.
    static LENGTHS: RefCell<FxHashMap<u64, Lengths>> = RefCell::default();
}

/// The lengths in which one kind of work has come, counted in operands.
#[derive(Default)]
struct Lengths {
    free: BTreeSet<usize>,
    /// How often each length has come since it was last compiled.
    returns: FxHashMap<usize, usize>,
    last: usize,
    streak: usize,
}

impl Lengths {
    /// Notes that `length` has come, and says whether to compile it.
    fn admit(&mut self, length: usize) -> bool {
        if self.free.len() < FREE_LENGTHS {
            self.free.insert(length);
        }
        self.streak = if length == self.last { self.streak + 1 } else { 1 };
        self.last = length;
        let returns = self.returns.entry(length).or_default();
        *returns += 1;
        let is_due = self.free.contains(&length) || self.streak >= STREAK || *returns >= RETURNS;
        if is_due {
            *returns = 0;
        }
        is_due
    }
}

/// Whether to compile the work of these pending lazy values, for which there is no program yet.
pub(super) fn is_worth_compiling(work: &[(&LazyValue, &Recipe)]) -> bool {
    let steps: Vec<_> = work.iter().filter(|(_, recipe)| computes(&recipe.op)).collect();
    // What `run` itself asks for must be compiled.
    if steps.len() <= 1 && !steps.iter().any(|(_, recipe)| is_joined_in_parts(recipe)) {
        return true;
    }
    let total = steps.iter().map(|(lazy, _)| bytes_of(lazy.ty())).fold(0, u64::saturating_add);
    if total / steps.len() as u64 > MAX_MEAN_BYTES {
        return true;
    }
    let operation = |(lazy, recipe): &(&LazyValue, &Recipe)| {
        FxBuildHasher.hash_one((recipe.op.name(), &recipe.origin, lazy.ty().dtype))
    };
    let kind = FxBuildHasher.hash_one(work.iter().map(operation).collect::<BTreeSet<_>>());
    let length = work.iter().map(|(_, recipe)| recipe.operands.len()).sum();
    LENGTHS.with_borrow_mut(|lengths| {
        if lengths.len() == MAX_KINDS {
            lengths.clear();
        }
        lengths.entry(kind).or_default().admit(length)
    })
}

/// Computes lazy values in turn, each of which comes after its operands. A constant or a view of one is
/// left to its readers, unless it is marked as wanted.
pub(super) fn run(values: Vec<(LazyValue, bool)>) -> Result<()> {
    for (lazy, is_wanted) in values {
        let Some(recipe) = lazy.recipe() else { continue };
        let base = recipe.operands.first().filter(|base| base.placement() == lazy.placement());
        if let Some(view) = base.and_then(|base| base.known_view(&recipe.op, lazy.ty())) {
            lazy.publish(view);
        } else if is_joined_in_parts(&recipe) {
            lazy.publish(join_in_parts(&recipe)?);
        } else if is_wanted || computes(&recipe.op) {
            force_all([&lazy])?;
        }
    }
    Ok(())
}

fn is_joined_in_parts(recipe: &Recipe) -> bool {
    matches!(recipe.op, Op::Concat(_)) && ![1, 2, FAN_IN].contains(&recipe.operands.len())
}

/// The value of a `concat`. Only pieces that have been through as many rounds meet in a group, so
/// pieces of one size need no further program for each count.
fn join_in_parts(concat: &Recipe) -> Result<Array> {
    let join = |pieces: &[LazyValue]| {
        let joined = defer(&concat.origin, &concat.op, pieces)?;
        force_all([&joined]).map(|()| joined)
    };
    // Each piece becomes an input of its own, with one layout.
    let input =
        |piece: &LazyValue| Ok(LazyValue::placed(row_major(piece)?.array()?, piece.placement()));
    let mut pieces = concat.operands.iter().map(input).collect::<Result<Vec<_>>>()?;
    let mut tail: Option<LazyValue> = None;
    while !pieces.is_empty() {
        let (groups, rest) = pieces.as_chunks::<FAN_IN>();
        for piece in rest.iter().rev().cloned() {
            tail = Some(match tail {
                Some(tail) => join(&[piece, tail])?,
                None => piece,
            });
        }
        pieces = groups.iter().map(|group| join(group)).collect::<Result<_>>()?;
    }
    tail.expect("a concat has a piece").array()
}

//! Dividing a kernel's work into rows, and its rows into tasks.
//!
//! Everything here depends on sizes alone. How many threads then run the tasks cannot change the
//! order of any sum.

use cranegrad_ir::ReduceOp;

use super::lanes::SumLoops;
use super::nest::{LoopNest, ROW};
use crate::lower::loops::{Access, Index, IndexExt, Ranges, Store, Var, unflatten};
use crate::lower::target::Parallelism;

/// The length of the pieces that a long innermost loop is cut into.
const BLOCK: i64 = 4096;
/// The length of those pieces where each element is read from another cache line. So many lines stay in
/// cache, even at a stride that is a power of two.
const TRANSPOSED_BLOCK: i64 = 32;
/// Their length on a GPU, and how much of one its lanes take at a time. A warp then has as many neighbouring
/// pieces as fill a sector of memory, whatever the dtype.
const TRANSPOSED_PIECE: i64 = 64;
const TRANSPOSED_SPAN: i64 = 16;
/// From this stride on, elements are in different cache lines.
const FAR_STRIDE: i64 = 16;
/// With this many rows, there is no need to cut the innermost loop for more.
const PLENTY_OF_ROWS: i64 = 64;
/// With this many rows, a reduction need not be split for the sake of threads.
const ENOUGH_ROWS: i64 = 8;
/// How many rows may be added to one accumulator in turn: rounding errors grow with the number.
const SHORT_CHAIN: i64 = 128;
/// The chain once there are so many rows that short chains would make too many tasks.
const LONG_CHAIN: i64 = 512;
/// The chain where partial results are so large beside a row that more of them would cost too much.
const LONGEST_CHAIN: i64 = 4096;
/// The work that makes one element of a partial result cheap.
const WORK_PER_PARTIAL_ELEMENT: i64 = 256;
/// The least work that is worth a task: a few microseconds.
const MIN_TASK_WORK: i64 = 1 << 16;
/// The work that one term of a sum is taken to be.
const NOMINAL_COST: i64 = 4;
const MAX_TASKS: i64 = 128;
/// Each task has partial results to fill and to combine; this many rows make that cheap.
const ROWS_PER_PARTIAL: i64 = 64;

/// A loop that has been given its bounds.
pub(super) type Bounds = (Var, Index, Index);

/// How a kernel's work may be dealt out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tasks {
    /// Several may add to one element, by way of partial results.
    MayOverlap,
    /// They do so wherever they can.
    Overlap,
    Apart,
    /// Task `n` is row `n`.
    Rows,
}

/// The rows of a kernel.
pub(super) struct Rows {
    pub count: Index,
    /// The loop nests, each with its loops within a row, outermost first.
    pub nests: Vec<(LoopNest, Vec<Bounds>)>,
    /// Roughly how many operations on elements a row takes.
    pub work: Index,
    /// The most iterations that a loop nest makes in a row.
    pub length: Index,
    /// The most iterations that an innermost loop makes, or that a GPU's lanes should take at a time.
    pub span: Index,
    /// If dynamic sizes decide whether a GPU's tasks should be apart, what is then positive.
    pub apart_if: Option<Index>,
}

/// So many rows, each of which runs all the loops of `nests`.
pub(super) fn rows_around(nests: Vec<LoopNest>, rows: &Index) -> Rows {
    let work = nests.iter().map(|nest| count(&nest.loops) * nest.cost()).sum();
    let length = nests.iter().fold(Index::from(1), |most, nest| most.at_least(count(&nest.loops)));
    let innermost = nests.iter().filter_map(|nest| nest.loops.last());
    let span = innermost.fold(Index::from(1), |span, (_, extent)| span.at_least(extent));
    let bounds: Vec<_> = nests.iter().map(|nest| whole(&nest.loops)).collect();
    let nests = nests.into_iter().zip(bounds).collect();
    Rows { count: rows.clone(), nests, work, length, span, apart_if: None }
}

/// Takes rows out of the loops of a kernel's only loop nest, in which any order is legal. `targets`
/// gives, for each store that is a reduction, the length of its buffer. Also gives, for each store,
/// whether it is a reduction in which different rows meet in one element.
pub(super) fn rows_from_loops(
    mut nest: LoopNest,
    targets: &[Option<Index>],
    tasks: Tasks,
    parallelism: Parallelism,
) -> (Rows, Vec<bool>) {
    let mut loops = nest.loops.clone();
    let (vector, length) = loops.pop().expect("the loop nest has a loop");
    // Whether different values of `var` send `store` to different elements.
    let separates = |store: &Store, target: &Option<Index>, var: Var| {
        let is_apart = |len| is_affine_onto(&nest, store, len) && store.access.offset.has(var);
        target.as_ref().is_none_or(is_apart)
    };
    let is_free =
        |var| nest.stores.iter().zip(targets).all(|(store, target)| separates(store, target, var));

    let (free, bound): (Vec<_>, Vec<_>) = loops.iter().cloned().partition(|(var, _)| is_free(*var));
    let (apart, chain, is_along_rows) = (count(&free), count(&bound), !is_free(vector));
    let reduction = SumLoops { apart, chain, length: length.clone(), is_along_rows };
    let (block, plenty_of_rows, apart_if) = match parallelism {
        Parallelism::Lanes(own) => {
            let piece = if is_along_rows { own.summed_piece } else { own.piece };
            (piece, own.plenty_of_rows, own.keeps_whole(&reduction))
        }
        Parallelism::Cores => {
            (BLOCK, PLENTY_OF_ROWS, i64::from(keeps_whole(&reduction, rounds(&nest))).into())
        }
    };
    let keeps_whole = match tasks {
        Tasks::MayOverlap => apart_if.as_const().is_some_and(|number| number > 0),
        Tasks::Overlap => false,
        Tasks::Apart | Tasks::Rows => true,
    };
    let apart_if = apart_if.as_const().is_none().then_some(apart_if);
    let is_for_lanes = matches!(parallelism, Parallelism::Lanes(_));
    let across =
        transposing_loop(&nest, is_for_lanes).filter(|_| targets.iter().all(Option::is_none));
    let block = match across {
        Some(_) if is_for_lanes => TRANSPOSED_PIECE,
        Some(_) => TRANSPOSED_BLOCK,
        None => block,
    };
    let blocks = length.ceil_div(block);
    let (mut outer, inner) = if keeps_whole { (free, bound) } else { (loops, Vec::new()) };

    // A dynamic size may be small, which would leave most lanes idle, and such a cut costs them nothing.
    let is_cheap = is_for_lanes && (is_free(vector) || tasks == Tasks::Overlap);
    let rows = if is_cheap { count(&outer).least() } else { count(&outer).nominal() };
    let is_short_of_rows = rows < plenty_of_rows && (!keeps_whole || is_free(vector));
    let is_cut = blocks != 1 && (is_short_of_rows || across.is_some());
    outer.extend(is_cut.then_some((vector, blocks)));
    // Consecutive rows then read the same cache lines.
    if let Some(position) = outer.iter().position(|(var, _)| Some(*var) == across) {
        outer[position..].rotate_left(1);
    }
    let overlaps = nest.stores.iter().zip(targets).map(|(store, target)| {
        let is_affine = target.as_ref().is_none_or(|len| is_affine_onto(&nest, store, len));
        !is_affine || outer.iter().any(|(var, _)| !separates(store, target, *var))
    });
    let overlaps = overlaps.collect();

    let (vars, extents): (Vec<_>, Vec<_>) = outer.iter().cloned().unzip();
    let mut ranges = Ranges::default();
    let position = unflatten(&ranges.declare(ROW, count(&outer)), &extents, &ranges);
    let mut position: Vec<_> = vars.into_iter().zip(position).collect();
    let number = position.extract_if(.., |(var, _)| *var == vector).next();
    let start = number.map_or(0.into(), |(_, number)| number * block);
    let (end, span) = match is_cut {
        true => ((&start + block).at_most(&length), length.at_most(block)),
        false => (length.clone(), length),
    };
    let value = |var| position.iter().find(|pair| pair.0 == var).map(|pair| pair.1.clone());
    nest.map_indices(|index| index.substitute(|var| value(var).unwrap_or_else(|| Index::var(var))));

    let length = count(&inner) * &span;
    let inner = whole(&inner).into_iter().chain([(vector, start, end)]).collect();
    let work = &length * nest.cost();
    let span = if across.is_some() && is_for_lanes { TRANSPOSED_SPAN.into() } else { span };
    let nests = vec![(nest, inner)];
    (Rows { count: count(&outer), nests, work, length, span, apart_if }, overlaps)
}

/// The outer loop along which `nest` reads consecutive elements, if its long innermost loop reads each from
/// another cache line. For lanes, a short loop counts too, and so does a store.
fn transposing_loop(nest: &LoopNest, is_for_lanes: bool) -> Option<Var> {
    let ((vector, length), outer) = nest.loops.split_last()?;
    let is_far = |access: &&Access| {
        access.offset.data().is_empty()
            && access.offset.slope(*vector).is_some_and(|stride| stride.nominal() >= FAR_STRIDE)
    };
    let far = match is_for_lanes {
        true => nest.accesses().find(is_far).filter(|_| length.nominal() >= TRANSPOSED_SPAN),
        false => {
            nest.body.loads().find(is_far).filter(|_| length.nominal() >= 8 * TRANSPOSED_BLOCK)
        }
    }?;
    outer
        .iter()
        .map(|(var, _)| *var)
        .find(|&var| far.offset.slope(var).is_some_and(|stride| stride == 1))
}

fn count(loops: &[(Var, Index)]) -> Index {
    loops.iter().map(|(_, extent)| extent).product()
}

/// Whether each sum is best left to one thread, since there are enough of them. If it `rounds`, it must
/// be short too, unless partial results would take far more memory than what one row reads.
fn keeps_whole(SumLoops { apart, chain, length, is_along_rows }: &SumLoops, rounds: bool) -> bool {
    let rows = if *is_along_rows { apart.clone() } else { apart * length.ceil_div(BLOCK) };
    let longest = match apart.nominal() {
        PLENTY_OF_ROWS.. if !is_along_rows => LONGEST_CHAIN,
        _ => SHORT_CHAIN,
    };
    let is_short = chain.as_const().is_some_and(|terms| terms <= longest);
    rows.nominal() >= ENOUGH_ROWS && (is_short || !rounds)
}

/// Whether `nest` sums floats.
fn rounds(nest: &LoopNest) -> bool {
    let is_float = |store: &Store| nest.body.class(store.value).dtype().is_float();
    nest.stores.iter().any(|store| store.combine == Some(ReduceOp::Sum) && is_float(store))
}

/// Each of `loops`, over its whole extent.
fn whole(loops: &[(Var, Index)]) -> Vec<Bounds> {
    loops.iter().map(|(var, extent)| (*var, 0.into(), extent.clone())).collect()
}

/// Whether the loops that `store`'s offset mentions count through the `len` elements of its buffer,
/// reaching each once.
fn is_affine_onto(nest: &LoopNest, store: &Store, len: &Index) -> bool {
    let offset = &store.access.offset;
    let kept = || nest.loops.iter().filter(|(var, _)| offset.has(*var));
    kept().all(|(var, _)| offset.slope(*var).is_some())
        && kept().map(|(_, extent)| extent).product::<Index>() == *len
}

/// Whether so many terms are few enough to add in turn, in their own precision.
pub(super) fn is_short_chain(terms: &Index) -> bool {
    terms.as_const().is_some_and(|terms| terms <= SHORT_CHAIN)
}

/// How many of `rows` a task takes, given the work of one.
pub(super) fn rows_per_task(rows: &Index, row_work: &Index) -> Index {
    rows.ceil_div(MAX_TASKS).at_least(worth_a_task(row_work)).at_least(1)
}

/// How many of `rows` a task takes if it has partial results of the length `partials`.
///
/// This groups a sum, so it goes by the length of a row, and not by the work that is fused into it.
pub(super) fn rows_per_partial(rows: &Index, row_length: &Index, partials: Index) -> Index {
    let row_work = row_length * NOMINAL_COST;
    let amortising = rows.ceil_div(ENOUGH_ROWS).at_most(ROWS_PER_PARTIAL);
    let worthwhile = amortising.at_least(worth_a_task(&row_work)).at_most(SHORT_CHAIN);
    let affordable = (partials * WORK_PER_PARTIAL_ELEMENT).ceil_div(row_work.at_least(1));
    let chain = affordable.at_least(LONG_CHAIN).at_most(LONGEST_CHAIN);
    rows.ceil_div(MAX_TASKS).at_most(chain).at_least(worthwhile).at_least(1)
}

/// The fewest rows that are worth a task.
fn worth_a_task(row_work: &Index) -> Index {
    Index::from(MIN_TASK_WORK).ceil_div(row_work.at_least(1))
}

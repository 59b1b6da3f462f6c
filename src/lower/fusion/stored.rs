//! Choosing which values get a buffer.
//!
//! A value without one is computed again at each use. That is right for views, for values with one
//! use, and for values that are cheaper to compute than to write and read back. A buffer may still
//! come to nothing: if all its uses land in one kernel, it becomes scratch or a register.

use cranegrad_ir::{BinaryOp, Graph, Inst, Op, UnaryOp, Value};

use super::{composite, numeric, operand};
use crate::lower::loops::{Index, IndexExt};
use crate::lower::target::Target;

/// What a division, a gather or a maths function costs. Any other elementwise step costs 1.
const HEAVY: u32 = 5;
/// The most that a value may cost if a broadcast has it computed once for each copy.
const TRIVIAL: u32 = 2;
/// The most that a table may cost and still have no buffer. A table is made of a row and a column, as a
/// mask of attention is, so storing it would take memory that grows with the product of their lengths.
const TABLE: u32 = 12;
/// A table of fewer elements is stored as any other value is.
const MIN_TABLE: i64 = 1 << 16;
/// A transpose of so many elements is stored if they are read repeatedly, since each strided read misses the cache.
const MIN_TRANSPOSED: i64 = 1 << 16;
/// The longest chain that is computed without a buffer. Lowering recurses along it.
const MAX_DEPTH: u32 = 32;

/// The most reshapes of rearranged elements in a chain with no buffer. Each multiplies the size of an index.
const MAX_SHUFFLES: u32 = 2;
/// That limit for a weight that a matmul decodes, whose codes may be packed and whose entries are blocks.
const MAX_DECODED_SHUFFLES: u32 = 5;

/// How a value is used, directly or through views.
#[derive(Clone, Copy, Default)]
struct Demand {
    uses: u32,
    /// Its elements are read more often than there are of them.
    repeated: bool,
    /// Something needs it in memory.
    in_memory: bool,
    /// A matmul reads it.
    multiplied: bool,
}

/// What it takes to compute one element of a value from buffers.
#[derive(Clone, Copy, Default)]
struct Effort {
    cost: u32,
    depth: u32,
    shuffles: u32,
    /// Whether a view has changed the order of the elements since the last shuffle.
    is_rearranged: bool,
    reads: Reads,
    /// Whether it reads something as a broadcast, and whether one of its steps is heavy.
    spreads: bool,
    is_heavy: bool,
}

/// The buffers that are read in full, and not as a broadcast.
#[derive(Clone, Copy, Default, PartialEq)]
enum Reads {
    #[default]
    None,
    One(Value),
    Several,
}

/// For each value, whether it has a buffer, given which are [decoded](super::decoded) by a matmul.
pub(super) fn choose(graph: &Graph, target: Target, decoded: &[bool]) -> Vec<bool> {
    let demands = demands(graph, &target);
    let mut stored = vec![true; graph.value_count()];
    let load = |value| Effort { reads: Reads::One(value), ..Effort::default() };
    let mut efforts = vec![Effort::default(); graph.value_count()];
    graph.params().iter().for_each(|&param| efforts[param.index()] = load(param));

    for inst in graph.insts() {
        if let Op::Call(_) = inst.op {
            inst.results.iter().for_each(|&result| efforts[result.index()] = load(result));
            continue;
        }
        let own =
            Effort { cost: cost(&inst.op), is_heavy: cost(&inst.op) == HEAVY, ..Effort::default() };
        let mut effort = inst.operands.iter().fold(own, |sum, x| sum.with(efforts[x.index()]));
        if repeats_operand(graph, inst) {
            (effort.reads, effort.spreads) = (Reads::None, true);
        }
        effort.follow(graph, inst);
        let demand = demands[inst.result().index()];
        let is_decoded = decoded[inst.result().index()] && !demand.in_memory;
        let max_shuffles = if is_decoded { MAX_DECODED_SHUFFLES } else { MAX_SHUFFLES };
        let is_stored = match &inst.op {
            _ if effort.depth > MAX_DEPTH || effort.shuffles > max_shuffles => true,
            _ if is_decoded => false,
            Op::Permute(dims) => {
                let is_large = nominal_len(graph, inst.result()) >= MIN_TRANSPOSED;
                let is_looped_over = !demand.multiplied && !demand.in_memory;
                demand.repeated && is_looped_over && is_large && moves_innermost(graph, inst, dims)
            }
            op if op.is_view() => false,
            Op::Reduce(..) | Op::Cumsum(_) | Op::Matmul | Op::Concat(_) | Op::ScatterAdd(_) => true,
            Op::Scatter(..) | Op::Update(_) | Op::Check(_) => true,
            _ => {
                let is_cheap =
                    effort.cost <= target.recompute_cost && effort.reads != Reads::Several;
                let is_table = effort.is_table() && nominal_len(graph, inst.result()) >= MIN_TABLE;
                demand.in_memory
                    || (demand.multiplied && !operand::is_read_through(graph, inst))
                    || (demand.uses > 1 && !is_cheap && !is_table)
                    || (demand.repeated && effort.cost > TRIVIAL && !is_table)
            }
        };
        stored[inst.result().index()] = is_stored;
        efforts[inst.result().index()] = if is_stored { load(inst.result()) } else { effort };
    }
    stored
}

fn demands(graph: &Graph, target: &Target) -> Vec<Demand> {
    let mut demands = vec![Demand::default(); graph.value_count()];
    for &result in graph.results() {
        // A result can share the buffer of what it reshapes; any other view is copied.
        let base = without_reshapes(graph, result);
        demands[base.index()].uses += 1;
        demands[base.index()].in_memory |= graph.def(base).is_some_and(|inst| !inst.op.is_view());
    }
    for inst in graph.insts().iter().rev() {
        let own =
            inst.results.first().map_or_else(Demand::default, |result| demands[result.index()]);
        let mut passed_on = match inst.op.is_view() {
            true => own,
            false => Demand {
                uses: 1,
                repeated: false,
                in_memory: inst.op.as_call().is_some() && !inst.op.is_contraction(),
                multiplied: inst.op.is_contraction()
                    || (own.multiplied && operand::is_read_through(graph, inst)),
            },
        };
        passed_on.repeated |= repeats_operand(graph, inst);
        for (position, &operand) in inst.operands.iter().enumerate() {
            let passed_on = match composite::prologues(target, inst).contains(&position) {
                true => Demand { uses: 1, repeated: true, ..Demand::default() },
                false => passed_on,
            };
            // The two operands of a square are one computation.
            if position == 0 || operand != inst.operands[0] || !inst.op.is_elementwise() {
                let demand = &mut demands[operand.index()];
                demand.uses = demand.uses.saturating_add(passed_on.uses);
                demand.repeated |= passed_on.repeated;
                demand.in_memory |= passed_on.in_memory;
                demand.multiplied |= passed_on.multiplied;
            }
        }
    }
    demands
}

/// For each value, the position of the last instruction whose items read it. What has no buffer is
/// computed, and so reads its operands, wherever it is used.
pub(super) fn last_reads(graph: &Graph, stored: &[bool]) -> Vec<usize> {
    let mut last_reads = vec![0; graph.value_count()];
    graph.results().iter().for_each(|result| last_reads[result.index()] = usize::MAX);
    for (position, inst) in graph.insts().iter().enumerate().rev() {
        let time = match inst.results[..] {
            [result] if !stored[result.index()] => last_reads[result.index()],
            _ => position,
        };
        inst.operands.iter().for_each(|x| last_reads[x.index()] = time.max(last_reads[x.index()]));
    }
    last_reads
}

pub(super) fn without_reshapes(graph: &Graph, mut value: Value) -> Value {
    while let Some(Inst { op: Op::Reshape(_), operands, .. }) = graph.def(value) {
        value = operands[0];
    }
    value
}

pub(super) fn nominal_len(graph: &Graph, value: Value) -> i64 {
    Index::of_size(&graph.ty(value).numel()).nominal()
}

fn repeats_operand(graph: &Graph, inst: &Inst) -> bool {
    matches!(inst.op, Op::Broadcast(_) | Op::Gather(_))
        && nominal_len(graph, inst.result()) > nominal_len(graph, inst.operands[0])
}

/// Whether a permutation by `dims` changes which dim is the last of more than one position.
fn moves_innermost(graph: &Graph, inst: &Inst, dims: &[usize]) -> bool {
    let shape = &graph.ty(inst.operands[0]).shape;
    let long = dims.iter().filter(|&&dim| shape[dim] != 1);
    long.clone().next_back() != long.max()
}

fn cost(op: &Op) -> u32 {
    match op {
        Op::Unary(UnaryOp::Sqrt) | Op::Gather(_) => HEAVY,
        Op::Binary(BinaryOp::Div | BinaryOp::Quot | BinaryOp::Threefry) => HEAVY,
        _ if numeric::function(op).is_some() => HEAVY,
        _ => op.is_elementwise().into(),
    }
}

impl Effort {
    fn is_table(&self) -> bool {
        self.spreads && self.reads == Reads::None && !self.is_heavy && self.cost <= TABLE
    }

    fn follow(&mut self, graph: &Graph, inst: &Inst) {
        let dims = |value| graph.ty(value).shape.iter().filter(|size| **size != 1);
        match inst.op {
            Op::Permute(_) | Op::Slice { .. } | Op::Flip(_) => self.is_rearranged = true,
            Op::Reshape(_) if dims(inst.result()).ne(dims(inst.operands[0])) => {
                self.shuffles += u32::from(std::mem::take(&mut self.is_rearranged));
            }
            _ => {}
        }
    }

    fn with(self, operand: Effort) -> Effort {
        Effort {
            cost: self.cost.saturating_add(operand.cost),
            depth: self.depth.max(operand.depth + 1),
            shuffles: self.shuffles.max(operand.shuffles),
            spreads: self.spreads || operand.spreads,
            is_heavy: self.is_heavy || operand.is_heavy,
            is_rearranged: self.is_rearranged || operand.is_rearranged,
            reads: match (self.reads, operand.reads) {
                (reads, Reads::None) | (Reads::None, reads) => reads,
                (own, other) if own == other => own,
                _ => Reads::Several,
            },
        }
    }
}

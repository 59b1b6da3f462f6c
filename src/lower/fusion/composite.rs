//! Handing composites to a back end's own kernels, with their operands where they lie.

use std::ops::Range;

use cranegrad_ir::{
    Composite, Convolution, ConvolutionResult, DType, Graph, Inst, Op, Sliding, Type, Value,
};

use super::convolution;
use super::lower::{Location, Lowering};
use super::node::Item;
use super::operand::{MAX_DIMS, Need};
use crate::lower::loops::{Index, IndexExt};
use crate::lower::plan::{Batched, CompositeStep, Provenance};
use crate::lower::target::{CompositeKernels, Target};

/// The position of attention's scale, after the query, the key and the value.
const SCALE: usize = 3;
/// A kernel copies the padding that a window reads. With more, the sizes of such copies could overflow.
const MAX_PADDING: i64 = 1 << 12;
/// The kernel of `window_argmax` counts taps in floats.
const MAX_TAPS: i64 = 1 << 24;
/// With fewer filters, a matmul would have too few rows.
const MIN_POINTWISE_FILTERS: i64 = 4;
/// The kernel of a convolution has a phase for each step of a stride, which from here on costs too much.
const LONG_STRIDE: i64 = 4;
/// The body of the input's gradient stores each pixel once for every window that holds it.
const MAX_OVERLAP: i64 = 3;
/// The kernel of `window_argmax` has a lane for each place in a row.
const MIN_PLACES: i64 = 4;
/// A mask that is made from positions is stored only if each matrix has at most so many elements.
const MAX_STORED_MASK: i64 = 1 << 18;
/// A GPU's lanes keep 16 rows of attention's result in their registers, and each may have so many bytes.
const MAX_HEAD_BYTES: i64 = 1024;
/// How many values are looked at to find what an operand is made from.
const MAX_VISITS: usize = 64;

/// Whether fusion for `target` takes `composite` of these `operands`. Any other must be inlined.
pub(crate) fn takes(
    target: &Target,
    composite: &Composite,
    operands: &[Value],
    graph: &Graph,
) -> bool {
    let types: Vec<_> = operands.iter().map(|&operand| graph.ty(operand)).collect();
    let is_for_cpu = target.composite_kernels == CompositeKernels::All;
    match composite {
        // The kernel would use one lane of its softmax, and the body's scores are only one row.
        Composite::Attention { .. }
            if types[0].shape[types[0].rank() - 2] == 1
                && !(is_for_cpu && is_repeated(graph, operands[1])) =>
        {
            false
        }
        _ if has_kernel(target, composite, &types) => {
            let mut mask = with_scores(composite, operands.len()).skip(1);
            !is_for_cpu || mask.all(|position| is_small_or_stored(graph, operands[position]))
        }
        Composite::Convolution(own) => convolution::is_matmul(target, own, &types),
        _ => false,
    }
}

pub(super) fn has_kernel(target: &Target, composite: &Composite, operands: &[&Type]) -> bool {
    let first = operands[0];
    let is_float = matches!(first.dtype, DType::F32 | DType::F64);
    let has_one_scale_a_query = || operands[SCALE].shape.last().is_some_and(|size| *size == 1);
    let suits = match composite {
        Composite::Convolution(own) => is_float && suits_kernel(own, operands),
        Composite::Attention { .. } => is_float && has_one_scale_a_query(),
        Composite::AttentionGradients { wrt, .. } => {
            is_float && has_one_scale_a_query() && wrt.iter().all(|&position| position < SCALE)
        }
        Composite::BagSum | Composite::BagArgmax | Composite::QuantizedLinear { .. } => is_float,
        Composite::TopK { .. } => is_float || matches!(first.dtype, DType::I32 | DType::I64),
        Composite::WindowArgmax(own) => {
            let fills_lanes = |places| Index::of_size(places).nominal() >= MIN_PLACES;
            is_float
                && own.sliding.len() <= 2
                && own.places.last().is_some_and(fills_lanes)
                && own.taps.iter().all(|&taps| taps <= MAX_TAPS)
        }
        _ => false,
    };
    let exists = match target.composite_kernels {
        CompositeKernels::All => true,
        CompositeKernels::Attention => is_narrow_attention(composite, operands),
    };
    exists && suits && first.rank() - own_dims(composite) <= MAX_DIMS
}

fn is_narrow_attention(composite: &Composite, operands: &[&Type]) -> bool {
    let is_narrow = |ty: &&Type| {
        let most = MAX_HEAD_BYTES / ty.dtype.bytes() as i64;
        ty.numel() != 0 && ty.shape[ty.rank() - 1].as_const().is_some_and(|width| width <= most)
    };
    matches!(composite, Composite::Attention { .. } | Composite::AttentionGradients { .. })
        && operands[..SCALE].iter().all(is_narrow)
}

/// The positions, among so many operands, of those that broadcast to attention's scores: its scale and any mask.
fn with_scores(composite: &Composite, count: usize) -> Range<usize> {
    match composite {
        Composite::Attention { .. } => SCALE..count,
        Composite::AttentionGradients { .. } => SCALE..count - 1,
        _ => 0..0,
    }
}

/// The positions of the operands of `inst` that its kernel computes, and so does not need in memory.
pub(super) fn prologues(target: &Target, inst: &Inst) -> Range<usize> {
    match (inst.op.as_composite(), target.composite_kernels) {
        (Some(own), CompositeKernels::Attention) => with_scores(own, inst.operands.len()),
        _ => 0..0,
    }
}

fn suits_kernel(convolution: &Convolution, operands: &[&Type]) -> bool {
    let windows = convolution.windows(operands);
    let [_, weight, output] = convolution.all_three([Some(operands[0]), Some(operands[1])], None);
    let with_filters = weight.or(output).expect("only one is the result");
    let filters = Index::of_size(&with_filters.shape[with_filters.rank() - windows.len() - 2]);
    // The body of such a convolution is one matmul. With a stride it copies only the pixels that it reads.
    let is_output = convolution.result == ConvolutionResult::Output;
    let is_pointwise =
        windows.iter().all(|own| own.taps == 1 && (own.sliding.stride == 1 || is_output))
            && !convolution.is_padded()
            && filters.nominal() >= MIN_POINTWISE_FILTERS;
    // As for a vision transformer's patches or a spectrogram's frames, a matmul reads those in place.
    let has_long_steps = windows.iter().all(|own| {
        let Sliding { stride, dilation, .. } = own.sliding;
        let taps = own.taps.as_const().unwrap_or(0);
        stride >= LONG_STRIDE && dilation == 1 && taps >= stride && taps / stride < MAX_OVERLAP
    });
    windows.len() <= 2
        && !is_pointwise
        && !has_long_steps
        && windows.iter().all(|own| own.sliding.padding <= MAX_PADDING)
}

/// How many dims of the first operand, and of each result, are no batch dims.
fn own_dims(composite: &Composite) -> usize {
    match composite {
        Composite::Convolution(own) => own.sliding.len() + 2,
        Composite::WindowArgmax(own) => own.sliding.len(),
        Composite::TopK { .. } => 1,
        _ => 2,
    }
}

/// Whether `value` is a view that repeats elements, as are keys that several heads share.
fn is_repeated(graph: &Graph, mut value: Value) -> bool {
    for _ in 0..MAX_VISITS {
        let Some(inst) = graph.def(value) else { break };
        match inst.op {
            Op::Broadcast(_) if graph.ty(inst.operands[0]) != graph.ty(value) => return true,
            Op::Convert(_) => {}
            _ if inst.op.is_view() => {}
            _ => break,
        }
        value = inst.operands[0];
    }
    false
}

/// The CPU's kernel needs its mask in memory. The body computes one from positions a tile at a time, so that
/// memory grows only linearly with the length.
fn is_small_or_stored(graph: &Graph, mask: Value) -> bool {
    let matrix = &graph.ty(mask).shape[graph.ty(mask).rank() - 2..];
    let is_small = (&matrix[0] * &matrix[1]).as_const().is_some_and(|len| len <= MAX_STORED_MASK);
    if is_small || matrix.iter().any(|size| *size == 1) {
        return true;
    }
    let is_line = |value: Value| {
        graph.ty(value).shape.iter().rev().take(2).filter(|size| **size != 1).count() < 2
    };
    let mut pending = vec![mask];
    for _ in 0..MAX_VISITS {
        let Some(value) = pending.pop() else { break };
        match graph.def(value) {
            _ if is_line(value) => {}
            Some(inst)
                if inst.op.is_view() || inst.op.is_elementwise() || inst.op.is_generator() =>
            {
                pending.extend(&inst.operands)
            }
            _ => return true,
        }
    }
    false
}

impl Lowering<'_> {
    /// Lowers `inst`, a composite that the target [has a kernel](has_kernel) for.
    pub(super) fn composite(&mut self, inst: &Inst, composite: &Composite) {
        let dims = own_dims(composite);
        let batch = self.graph.ty(inst.operands[0]).rank() - dims;
        let (mut operands, mut computed) = (Vec::new(), Vec::new());
        for (position, &operand) in inst.operands.iter().enumerate() {
            let extents = self.broadcast_extents(composite, &inst.operands, position);
            if prologues(&self.target, inst).contains(&position) {
                computed.push(self.prologue(operand, &extents));
                continue;
            }
            let need = match (composite, position) {
                (Composite::TopK { .. }, _) | (Composite::QuantizedLinear { .. }, 0) => {
                    Need::OwnDType
                }
                (Composite::QuantizedLinear { .. }, 1) => Need::ContiguousRows,
                _ => Need::Nothing,
            };
            operands.push(self.batched(operand, &extents, extents.len() - batch, need));
        }
        let results =
            inst.results.iter().map(|&result| self.result(composite, result, dims)).collect();
        let (composite, provenance) = (composite.clone(), Provenance::of(inst));
        self.items.push(Item::Composite(CompositeStep {
            composite,
            operands,
            prologues: computed,
            results,
            provenance,
        }));
    }

    /// The extents in which a kernel reads an operand. Attention's scale and mask have those of its scores.
    fn broadcast_extents(
        &self,
        composite: &Composite,
        operands: &[Value],
        position: usize,
    ) -> Vec<Index> {
        if !with_scores(composite, operands.len()).contains(&position) {
            return self.extents(operands[position]);
        }
        let (mut scores, keys) = (self.extents(operands[0]), self.extents(operands[1]));
        scores[keys.len() - 1] = keys[keys.len() - 2].clone();
        scores
    }

    /// Gives `value` a buffer, with its dims in the order in which its readers are likely to want them.
    fn result(&mut self, composite: &Composite, value: Value, dims: usize) -> Batched {
        let (out, rank) = (self.output(value), self.graph.ty(value).rank());
        let mut order: Vec<_> = (0..rank).collect();
        match composite {
            Composite::Convolution(own) if own.result != ConvolutionResult::Weight => {
                order[..=rank - dims + 1].rotate_right(1);
            }
            // Heads are mostly joined next, or were split.
            Composite::Attention { .. } | Composite::AttentionGradients { .. } => {
                let user =
                    self.last_users[value.index()].map(|position| &self.graph.insts()[position].op);
                if let Some(Op::Permute(wanted)) = user
                    && wanted[rank - 1] == rank - 1
                {
                    order = wanted.to_vec();
                }
            }
            _ => {}
        }
        let (mut strides, mut len) = (vec![Index::from(0); rank], Index::from(1));
        for &dim in order.iter().rev() {
            strides[dim] = len.clone();
            len = len * &out.extents[dim];
        }
        let location =
            Location { buffer: out.buffer, strides: (!order.is_sorted()).then(|| strides.clone()) };
        self.locations[value.index()] = Some(location);
        let mut batch: Vec<_> = out.extents.into_iter().zip(strides).collect();
        let dims = batch.split_off(rank - dims);
        Batched { buffer: out.buffer, offset: 0.into(), batch, dims }
    }
}

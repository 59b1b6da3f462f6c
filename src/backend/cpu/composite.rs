//! Composites with known sizes, as operations of the crate `cranegrad-kernels`.

use cranegrad_ir::{Composite, ConvolutionResult, DType};
use cranegrad_kernels::{self as kernels, Element, Layout, Memory, Operation, Setting, Vectors};
use smallvec::SmallVec;

use super::packed::Packable;
use super::run::RunContext;
use super::work::{Needs, Sizing};
use crate::error::Result;
use crate::lower::plan::{Axis, Batched, BufferId, CompositeStep, evaluate};
use crate::runtime::isa::{InstructionSet, has_fast_bf16};

pub(super) struct CompositeTasks {
    operation: Box<dyn Operation>,
    /// The buffer of each operand, and its offset there in bytes.
    operands: Vec<(BufferId, isize)>,
    results: Vec<BufferId>,
    packable: Option<Packable>,
}

impl Sizing<'_> {
    pub fn setting(&self) -> Setting {
        let thresholds = &self.plan.thresholds;
        let vectors = match InstructionSet::current() {
            InstructionSet::Baseline => Vectors::Baseline,
            InstructionSet::Avx2 => Vectors::Avx2,
            InstructionSet::Avx512 => Vectors::Avx512,
        };
        let pairs_bf16 = match vectors {
            Vectors::Avx512 => has_fast_bf16(),
            _ => thresholds.has_miniature_kernels,
        };
        Setting {
            vectors,
            pairs_bf16,
            is_miniature: thresholds.has_miniature_kernels,
            allows_winograd: thresholds.allows_winograd,
        }
    }

    pub fn element(&self, buffer: BufferId) -> Element {
        match self.plan.buffers[buffer].dtype {
            DType::Bool => Element::Bool,
            DType::U8 => Element::U8,
            DType::I8 => Element::I8,
            DType::I32 => Element::I32,
            DType::I64 => Element::I64,
            DType::F16 => Element::F16,
            DType::BF16 => Element::Bf16,
            DType::F32 => Element::F32,
            DType::F64 => Element::F64,
            dtype => unreachable!("no hand-written kernel is given {dtype}"),
        }
    }

    /// The size and the stride of each dim of `axis`.
    pub fn dims(&self, axis: &Axis) -> Result<Vec<(usize, isize)>> {
        let value = |index| evaluate(index, self.symbols);
        axis.iter()
            .map(|(extent, stride)| Ok((value(extent)? as usize, value(stride)? as isize)))
            .collect()
    }

    fn layout(&self, Batched { buffer, batch, dims, .. }: &Batched) -> Result<Layout> {
        let batch = kernels::Axis::new(self.dims(batch)?);
        Ok(Layout { element: self.element(*buffer), batch, dims: self.dims(dims)? })
    }
}

impl CompositeTasks {
    pub fn new(sizing: Sizing, step: &CompositeStep) -> Result<CompositeTasks> {
        let layouts =
            |all: &[Batched]| all.iter().map(|own| sizing.layout(own)).collect::<Result<_>>();
        let operation = operation(
            &step.composite,
            layouts(&step.operands)?,
            layouts(&step.results)?,
            sizing.setting(),
        );
        let place = |&Batched { buffer, ref offset, .. }: &Batched| {
            let offset = evaluate(offset, sizing.symbols)? as isize;
            Ok((buffer, offset.wrapping_mul(sizing.element(buffer).bytes() as isize)))
        };
        let operands: Vec<_> = step.operands.iter().map(place).collect::<Result<_>>()?;
        let packable =
            operation.packing().and_then(|own| Packable::new(sizing, operands[own.operand], own));
        Ok(CompositeTasks {
            operation,
            operands,
            results: step.results.iter().map(|own| own.buffer).collect(),
            packable,
        })
    }

    pub fn needs(&self) -> Needs {
        let kernels::Needs { scratch_bytes, shared_bytes, work } = self.operation.needs();
        Needs { scratch_bytes, shared_bytes, shared_work: Needs::of_multiply_adds(work) }
    }

    /// # Safety
    /// As for [`SizedStep::run`](super::work::SizedStep::run).
    pub unsafe fn run(&self, context: &RunContext) {
        let address = |&(buffer, offset): &(BufferId, isize)| {
            context.addresses.get(buffer).wrapping_offset(offset).cast_const()
        };
        let operands: SmallVec<[_; 6]> = self.operands.iter().map(address).collect();
        let results: SmallVec<[_; 3]> =
            self.results.iter().map(|&buffer| context.addresses.get(buffer)).collect();
        let memory = Memory {
            operands: &operands,
            results: &results,
            shared: context.shared(),
            packed: None,
        };
        // SAFETY: the vectors were detected, the layouts are the buffers', and the caller vouches for the
        // rest. A kept copy is of an operand that has not changed since.
        unsafe {
            let kept = self
                .packable
                .as_ref()
                .and_then(|own| own.kept(context, |to| self.operation.pack(&memory, to, context)));
            let packed = kept.as_ref().map(|buffer| buffer.as_ptr().cast_const());
            self.operation.run(&Memory { packed, ..memory }, context);
        }
    }
}

fn operation(
    composite: &Composite,
    operands: Vec<Layout>,
    mut results: Vec<Layout>,
    setting: Setting,
) -> Box<dyn Operation> {
    let mut operands = operands.into_iter();
    let mut next = || operands.next().expect("the composite is well typed");
    match composite {
        Composite::Convolution(own) => {
            let all = own.all_three([next(), next()], results.remove(0));
            let [input, weight, output] =
                all.map(|layout| over_two_dims(layout, own.sliding.len()));
            let result = match own.result {
                ConvolutionResult::Input => kernels::ConvolutionResult::Input,
                ConvolutionResult::Weight => kernels::ConvolutionResult::Weight,
                _ => kernels::ConvolutionResult::Output,
            };
            kernels::Convolution { result, input, weight, output, sliding: sliding(&own.sliding) }
                .operation(setting)
        }
        &Composite::Attention { is_causal } => {
            attention(operands, is_causal).output(results.remove(0), setting)
        }
        &Composite::AttentionGradients { is_causal, ref wrt } => {
            let cotangent = operands.next_back().expect("the composite is well typed");
            let gradients =
                [0, 1, 2].map(|position| wrt.contains(&position).then(|| results.remove(0)));
            attention(operands, is_causal).gradients(cotangent, gradients, setting)
        }
        Composite::BagSum | Composite::BagArgmax => {
            let (table, indices, offsets, output) = (next(), next(), next(), results.remove(0));
            let bags = kernels::Bags { table, indices, offsets, output };
            match composite {
                Composite::BagSum => bags.sum(operands.next(), setting),
                _ => bags.argmax(setting),
            }
        }
        &Composite::QuantizedLinear { is_gradient } => {
            let (input, levels, scales, output) = (next(), next(), next(), results.remove(0));
            kernels::QuantizedLinear { input, levels, scales, output, is_gradient }
                .operation(setting)
        }
        &Composite::TopK { is_descending, .. } => {
            kernels::TopK { input: next(), output: results.remove(0), is_descending }
                .operation(setting)
        }
        Composite::WindowArgmax(own) => {
            let [input, output] =
                [next(), results.remove(0)].map(|layout| over_two_dims(layout, own.taps.len()));
            let taps = last_two(own.taps.iter().map(|&taps| taps as usize), 1);
            kernels::WindowArgmax { input, output, taps, sliding: sliding(&own.sliding) }
                .operation(setting)
        }
        _ => unreachable!("the CPU takes no other composite"),
    }
}

fn attention(mut operands: impl Iterator<Item = Layout>, is_causal: bool) -> kernels::Attention {
    let [query, key, value, scale] =
        [(); 4].map(|()| operands.next().expect("the composite is well typed"));
    kernels::Attention { query, key, value, scale, mask: operands.next(), is_causal }
}

/// `layout`, which has so many `spatial` dims, as that of images. A line is an image of one row.
fn over_two_dims(mut layout: Layout, spatial: usize) -> Layout {
    if spatial == 1 {
        layout.dims.insert(layout.dims.len() - 1, (1, 0));
    }
    layout
}

fn sliding(all: &[cranegrad_ir::Sliding]) -> [kernels::Sliding; 2] {
    let each = all.iter().map(|own| kernels::Sliding {
        stride: own.stride as usize,
        padding: own.padding as usize,
        dilation: own.dilation as usize,
    });
    last_two(each, kernels::Sliding { stride: 1, padding: 0, dilation: 1 })
}

/// The last two `items`, with `filler` before them if there are fewer.
fn last_two<T: Copy>(items: impl Iterator<Item = T>, filler: T) -> [T; 2] {
    items.fold([filler; 2], |[_, last], item| [last, item])
}

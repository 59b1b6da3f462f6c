//! Taking a convolution as an im2col matmul, which reads the windows where they lie in the input.

use cranegrad_ir::{Convolution, ConvolutionResult, Inst, Type, Window};

use super::lower::Lowering;
use super::operand::{MAX_DIMS, MIN_RUN, axis};
use crate::lower::loops::{Index, IndexExt};
use crate::lower::plan::{Axis, BufferId, MatmulOperand, Strided};
use crate::lower::target::Target;

/// Whether `convolution` of operands of these types suits a matmul. The body of a padded one holds one that may.
pub(super) fn is_matmul(target: &Target, convolution: &Convolution, operands: &[&Type]) -> bool {
    let windows = convolution.windows(operands);
    let (other, filters) = (operands[1], operands[1].rank() - windows.len() - 2);
    let is_im2col = convolution.result != ConvolutionResult::Input && !convolution.is_padded();
    let is_thin = other.shape[filters] == 1 || windows.iter().all(|window| window.places == 1);
    let suits_matmul = other.dtype.is_float()
        && other.dtype == other.dtype.widened()
        && windows.len() < MAX_DIMS
        && (target.has_thin_matmuls || !is_thin);

    // Windows that only tile the input are views of it already.
    let is_view = windows.iter().all(|window| window.tiles() || window.taps == 1);
    // Without runs of consecutive elements, one copy of the windows is cheaper than packing them in place.
    let Some(Window { sliding, taps, places }) = windows.last() else { return false };
    let is_run = |len, step| step == 1 && Index::of_size(len).nominal() >= MIN_RUN;
    let has_runs = is_run(places, sliding.stride) || is_run(taps, sliding.dilation);
    is_im2col && suits_matmul && !is_view && has_runs
}

impl Lowering<'_> {
    /// Lowers `inst`, a convolution that [is a matmul](is_matmul).
    pub(super) fn convolution(&mut self, inst: &Inst, convolution: &Convolution) -> BufferId {
        let (input, other) = (inst.operands[0], inst.operands[1]);
        let windows = convolution.windows(&[self.graph.ty(input), self.graph.ty(other)]);
        let (extents, spatial) = (self.extents(input), self.graph.ty(input).rank() - windows.len());
        let (channels, examples) = (spatial - 2, spatial - 1);

        let has_runs = |view: &Strided| view.strides.last().is_some_and(|stride| *stride == 1);
        let Strided { buffer, offset, strides } = self
            .strided(input)
            .filter(has_runs)
            .unwrap_or_else(|| self.stored_row_major(input, &extents));
        let [mut seen, mut places] =
            [channels, examples].map(|dim| axis(extents[dim].clone(), strides[dim].clone()));
        for (window, stride) in windows.iter().zip(&strides[spatial..]) {
            seen.extend(axis(Index::of_size(&window.taps), stride * window.sliding.dilation));
            places.extend(axis(Index::of_size(&window.places), stride * window.sliding.stride));
        }
        let axes = match convolution.result {
            ConvolutionResult::Weight => [places, seen],
            _ => [seen, places],
        };

        let count = |axis: &Axis| axis.iter().map(|(extent, _)| extent).product::<Index>();
        let (k, n) = (count(&axes[0]), count(&axes[1]));
        let mut shape = self.extents(other)[..=channels].to_vec();
        shape.push(k);
        let left = self.operand(other, &shape);
        let batch_strides = strides[..channels].into();
        let right = MatmulOperand { buffer, offset, batch_strides, axes, prologue: None };
        self.add_matmul(inst, [left, right], shape, n)
    }
}

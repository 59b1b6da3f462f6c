//! Windows that slide over the last dims, for convolutions and pooling.

use cranegrad_ir::{Op, Size as Extent};

use super::dims::{as_size, at_most};
use crate::error::{Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::apply;

/// The most taps that are taken as a slice each. Beyond it a gather keeps the program small.
const MAX_SLICES: i64 = 16;

/// The largest setting. Products of two cannot overflow.
pub(super) const MAX_SETTING: i64 = i32::MAX as i64;

/// How a window moves. Each list has one entry for each dim, or one for all.
#[derive(Clone, Debug)]
pub(super) struct Sliding {
    pub stride: Vec<i64>,
    pub padding: Vec<i64>,
    pub dilation: Vec<i64>,
    /// Whether a last window may overhang the padding, if it starts before the input ends.
    pub ceil_mode: bool,
}

impl Default for Sliding {
    fn default() -> Self {
        Self { stride: vec![1], padding: vec![0], dilation: vec![1], ceil_mode: false }
    }
}

impl Sliding {
    /// The windows of the sizes `kernel` over the last dims of `input`.
    pub fn windows(&self, input: &Tensor, kernel: &[Extent]) -> Result<Vec<Window>> {
        let dims = kernel.len();
        let strides = per_dim(&self.stride, dims, 1, "stride")?;
        let paddings = per_dim(&self.padding, dims, 0, "padding")?;
        let dilations = per_dim(&self.dilation, dims, 1, "dilation")?;
        let window = |(dim, len): (usize, &Extent)| {
            let (stride, padding, dilation) = (strides[dim], paddings[dim], dilations[dim]);
            let taps = kernel[dim].clone();
            ensure!(at_most(1, &taps), Shape, "the kernel is empty");
            let reach = (&taps - 1) * dilation + 1;
            let room = len + 2 * padding - &reach + if self.ceil_mode { stride - 1 } else { 0 };
            let fits = at_most(0, &room);
            ensure!(fits, Shape, "a window of {reach} exceeds the size {len} padded by {padding}");
            let (mut count, mut padded) = (room.floor_div(stride) + 1, len + 2 * padding);
            if self.ceil_mode {
                count = count.at_most((len + padding).ceil_div(stride));
                padded = padded.at_least((&count - 1) * stride + reach);
            }
            Ok(Window { taps, stride, padding, dilation, count, padded })
        };
        input.extents()[input.rank() - dims..].iter().enumerate().map(window).collect()
    }
}

/// `values`, which `what` names in errors, with an entry of at least `least` for each of `dims`.
pub(super) fn per_dim(values: &[i64], dims: usize, least: i64, what: &str) -> Result<Vec<i64>> {
    let are_legal = values.iter().all(|value| (least..=MAX_SETTING).contains(value));
    ensure!(are_legal, Argument, "the {what} {values:?} must be from {least} to {MAX_SETTING}");
    match values {
        [value] => Ok(vec![*value; dims]),
        _ if values.len() == dims => Ok(values.to_vec()),
        _ => Err(error!(Argument, "the {what} {values:?} does not fit {dims} dims")),
    }
}

/// A window along one dim.
pub(super) struct Window {
    /// How many elements it holds.
    pub taps: Extent,
    pub stride: i64,
    pub padding: i64,
    pub dilation: i64,
    /// How many places it takes.
    pub count: Extent,
    /// The size of the dim with its padding, and whatever the last place overhangs.
    padded: Extent,
}

impl Tensor {
    /// What `windows` see of the last dims, with `fill` as padding. Each of those dims then counts
    /// the places of its window, and one new dim at `axis` counts the taps, in row-major order.
    pub(super) fn patches(
        &self,
        windows: &[Window],
        axis: usize,
        fill: impl Into<Tensor>,
    ) -> Result<Tensor> {
        let (first, fill) = (self.rank() - windows.len(), fill.into());
        let mut x = self.clone();
        for (dim, window) in (first..).zip(windows) {
            let after = &window.padded - &x.extents()[dim] - window.padding;
            x = x.pad_axis(dim, &[window.padding.into(), after], &fill)?;
        }
        for (number, window) in windows.iter().enumerate() {
            // Each earlier window has added a dim.
            x = x.unfolded(first + 2 * number, window, axis + number)?;
        }
        x.flatten(axis as i64, (axis + windows.len() - 1) as i64)
    }

    /// The places of `window` along the padded `dim`, with its taps in a new, earlier dim `axis`.
    fn unfolded(&self, dim: usize, window: &Window, axis: usize) -> Result<Tensor> {
        let Window { ref taps, stride, dilation, ref count, .. } = *window;
        let runs = match taps.as_const() {
            // Windows that tile the dim need no copy.
            Some(taps) if taps == stride && dilation == 1 => self.span(dim, 0, count * taps)?,
            Some(taps @ ..=MAX_SLICES) => {
                let slice = |tap: i64| {
                    let (start, len) = ((tap * dilation).into(), count.clone());
                    apply(Op::Slice { dim, start, len, step: stride }, &[self])
                };
                return Tensor::stack(
                    (0..taps).map(slice).collect::<Result<Vec<_>>>()?,
                    axis as i64,
                );
            }
            _ => {
                let starts = Tensor::arange(as_size(count))?.mul(stride)?.with_new_axis(1)?;
                let positions = starts.add(Tensor::arange(as_size(taps))?.mul(dilation)?)?;
                self.index_select(dim as i64, &positions.flatten(0, 1)?)?
            }
        };
        let mut shape = self.ty().with_size(dim, count).shape;
        shape.insert(dim + 1, taps.clone());
        let mut order: Vec<_> = (0..shape.len() as i64).collect();
        order[axis..=dim + 1].rotate_right(1);
        runs.reshape_to(&shape)?.permute(&order)
    }
}

//! Windows that slide over the last dims, for convolutions and pooling.

use cranegrad_ir::{Builder, Size as Extent, Sliding, Window};

use super::dims::within;
use crate::error::{IrResult, Result, ensure, error};
use crate::tensor::Tensor;
use crate::tensor::trace::apply;

/// How a window moves. Each list has one entry for each dim, or one for all.
#[derive(Clone, Debug)]
pub(super) struct WindowOptions {
    pub stride: Vec<i64>,
    pub padding: Vec<i64>,
    pub dilation: Vec<i64>,
    /// Whether a last window may overhang the padding, if it starts before the input ends.
    pub ceil_mode: bool,
}

impl Default for WindowOptions {
    fn default() -> Self {
        Self { stride: vec![1], padding: vec![0], dilation: vec![1], ceil_mode: false }
    }
}

impl WindowOptions {
    /// The options that `windows` move by.
    pub fn of(windows: &[Window]) -> WindowOptions {
        let list = |setting: fn(&Sliding) -> i64| {
            windows.iter().map(|own| setting(&own.sliding)).collect()
        };
        WindowOptions {
            stride: list(|own| own.stride),
            padding: list(|own| own.padding),
            dilation: list(|own| own.dilation),
            ceil_mode: false,
        }
    }

    /// How a window moves along each of `dims` dims.
    pub fn sliding(&self, dims: usize) -> Result<Vec<Sliding>> {
        let strides = per_dim(&self.stride, dims, 1, "stride")?;
        let paddings = per_dim(&self.padding, dims, 0, "padding")?;
        let dilations = per_dim(&self.dilation, dims, 1, "dilation")?;
        Ok((0..dims)
            .map(|dim| Sliding {
                stride: strides[dim],
                padding: paddings[dim],
                dilation: dilations[dim],
            })
            .collect())
    }

    /// The options for one dim, as those for an image that has a single row.
    pub fn for_one_row(&self) -> Result<WindowOptions> {
        let after = |first: i64, values: &[i64], least: i64, what: &str| match values {
            [] => Ok(Vec::new()),
            _ => Ok(vec![first, per_dim(values, 1, least, what)?[0]]),
        };
        Ok(WindowOptions {
            stride: after(1, &self.stride, 1, "stride")?,
            padding: after(0, &self.padding, 0, "padding")?,
            dilation: after(1, &self.dilation, 1, "dilation")?,
            ceil_mode: self.ceil_mode,
        })
    }

    /// The windows of the sizes `kernel` over the last dims of `input`.
    pub fn windows(&self, input: &Tensor, kernel: &[Extent]) -> Result<Vec<Window>> {
        let (dims, moves) = (kernel.len(), self.sliding(kernel.len())?);
        let window = |(dim, len): (usize, &Extent)| {
            let Sliding { stride, padding, dilation } = moves[dim];
            let taps = kernel[dim].clone();
            ensure!(within(1, &taps)?, Shape, "the kernel is empty");
            let reach = (&taps - 1) * dilation + 1;
            let room = len + 2 * padding - &reach + if self.ceil_mode { stride - 1 } else { 0 };
            let fits = within(0, &room)?;
            ensure!(fits, Shape, "a window of {reach} exceeds the size {len} padded by {padding}");
            let mut places = room.floor_div(stride) + 1;
            if self.ceil_mode {
                places = places.at_most((len + padding).ceil_div(stride));
            }
            Ok(Window { sliding: moves[dim], taps, places })
        };
        input.extents()[input.rank() - dims..].iter().enumerate().map(window).collect()
    }

    /// `x` with zeros as padding, as far as `windows` reach.
    pub fn padded(&self, x: &Tensor, windows: &[Window]) -> Result<Tensor> {
        let mut x = x.clone();
        for (dim, Window { sliding, taps, places }) in (x.rank() - windows.len()..).zip(windows) {
            let mut after = Extent::from(sliding.padding);
            if self.ceil_mode {
                let end = (places - 1) * sliding.stride + (taps - 1) * sliding.dilation + 1;
                after = after.at_least(end - &x.extents()[dim] - sliding.padding);
            }
            x = x.pad_axis(dim, &[sliding.padding.into(), after], &0.into())?;
        }
        Ok(x)
    }

    /// What `windows` see of the last dims of `x`, with zeros as padding. Each of those dims then counts
    /// the places of its window, and a new first dim counts the taps, in row-major order.
    pub fn unfold(&self, x: &Tensor, windows: &[Window]) -> Result<Tensor> {
        let (x, mut b) = (self.padded(x, windows)?, Builder::new());
        let padded = b.param(x.ty().clone());
        let unfolded = b.unfold(padded, windows, 0).lift()?;
        let results = b.finish([unfolded]).replay([x], |inst, operands| {
            Ok([apply(inst.op.clone(), &operands.iter().collect::<Vec<_>>())?].into())
        });
        results.map(|mut results| results.remove(0))
    }
}

/// `values`, which `what` names in errors, with an entry of at least `least` for each of `dims`.
pub(super) fn per_dim(values: &[i64], dims: usize, least: i64, what: &str) -> Result<Vec<i64>> {
    Sliding::check(what, values, least).lift()?;
    match values {
        [value] => Ok(vec![*value; dims]),
        _ if values.len() == dims => Ok(values.to_vec()),
        _ => Err(error!(Argument, "the {what} {values:?} does not fit {dims} dims")),
    }
}

//! The attributes that convolutions and pools share.

use super::slice::padded;
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::known::constant;
use crate::{Size, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    Stated,
    /// As many places as strides fit. The odd element of padding goes after the input.
    SameUpper,
    SameLower,
}

/// As a node states them.
pub(super) struct Windows {
    pub kernel: Option<Vec<i64>>,
    strides: Option<Vec<i64>>,
    dilations: Option<Vec<i64>>,
    pads: Option<Vec<i64>>,
    pub auto_pad: AutoPad,
}

/// How a window moves along one dim.
#[derive(Clone)]
pub(super) struct Window {
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    pub pads: [Size; 2],
}

impl Windows {
    pub fn read(node: &mut NodeReader, kernel: &str) -> Windows {
        use AutoPad::*;
        let kinds = [
            ("NOTSET", Stated),
            ("VALID", Stated),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
        ];
        Windows {
            kernel: node.amounts(kernel, 1),
            strides: node.amounts("strides", 1),
            dilations: node.amounts("dilations", 1),
            pads: node.amounts("pads", 0),
            auto_pad: node.choice("auto_pad", &kinds),
        }
    }

    /// The windows of these `taps`, with the padding that is stated.
    pub fn stated(&self, taps: &[i64]) -> Result<Vec<Window>> {
        let dims = taps.len();
        let list = |given: &Option<Vec<i64>>, len: usize, default: i64, what: &str| {
            let list = given.clone().unwrap_or(vec![default; len]);
            ensure!(list.len() == len, Shape, "the {what} {list:?} do not fit {dims} spatial dims");
            Ok(list)
        };
        ensure!(
            self.kernel.as_ref().is_none_or(|own| own == taps),
            Shape,
            "the kernel is not {taps:?}"
        );
        ensure!(taps.iter().all(|&own| own <= i32::MAX.into()), Limit, "the kernel is too large");
        let (strides, dilations) = (
            list(&self.strides, dims, 1, "strides")?,
            list(&self.dilations, dims, 1, "dilations")?,
        );
        let pads = list(&self.pads, 2 * dims, 0, "pads")?;
        let window = |dim: usize| Window {
            taps: taps[dim],
            stride: strides[dim],
            dilation: dilations[dim],
            pads: [pads[dim].into(), pads[dim + dims].into()],
        };
        Ok((0..dims).map(window).collect())
    }

    /// The windows of these `taps` over `x`, which is `[batch, channels, ..]`.
    pub fn over(&self, x: &Tensor, taps: &[i64]) -> Result<Vec<Window>> {
        ensure!(x.rank() == taps.len() + 2, Shape, "the input must have rank {}", taps.len() + 2);
        let mut windows = self.stated(taps)?;
        for (window, size) in
            windows.iter_mut().zip(&x.sizes()[2..]).filter(|_| self.auto_pad != AutoPad::Stated)
        {
            let last_start = (size - 1) / window.stride * window.stride;
            window.pads = self.shared((last_start + window.reach() - size).max(0));
        }
        Ok(windows)
    }

    /// The padding before and after, of so much in all.
    pub fn shared(&self, total: Size) -> [Size; 2] {
        let (half, rest) = (&total / 2, &total - &total / 2);
        if self.auto_pad == AutoPad::SameUpper { [half, rest] } else { [rest, half] }
    }
}

impl Window {
    /// From its first element to just past its last.
    pub fn reach(&self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }

    /// The padding, if it is a constant that is the same at both ends.
    pub fn even_pad(&self) -> Option<i64> {
        constant(&self.pads[0])
            .filter(|&before| before >= 0 && constant(&self.pads[1]) == Some(before))
    }

    /// `x` padded with `value` along `dim`, which then counts the places. A new last dim has the taps.
    pub fn unfold(&self, x: &Tensor, dim: usize, value: impl Into<Tensor>) -> Result<Tensor> {
        let whole = padded(x, dim, self.pads.clone(), value)?.unfold(
            dim as i64,
            self.reach(),
            self.stride,
        )?;
        whole.slice(-1, 0, i64::MAX, self.dilation)
    }
}

pub(super) fn each(windows: &[Window], setting: fn(&Window) -> i64) -> Vec<i64> {
    windows.iter().map(setting).collect()
}

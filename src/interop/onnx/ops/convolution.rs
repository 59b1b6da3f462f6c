//! Convolutions, and their transposes.

use super::along;
use super::slice::padded;
use super::window::{AutoPad, Window, Windows, each};
use crate::error::{Result, ensure, error};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::{ConvOptions, Size, Tensor, sizes};

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    let is_transposed = match node.op_type() {
        "Conv" => false,
        "ConvTranspose" => true,
        _ => return None,
    };
    let (windows, groups) =
        (Windows::read(node, "kernel_shape"), node.amount("group", 1).unwrap_or(1));
    if windows.kernel.as_ref().is_some_and(|kernel| kernel.len() > 3) {
        node.refuse("more than 3 spatial dims");
    }
    node.takes(Role::Learnt, &[1, 2]);
    if is_transposed {
        let (extra, shape) = (node.amounts("output_padding", 0), node.amounts("output_shape", 0));
        let transposed = Transposed { windows, groups, extra, shape };
        return Some(Operation::single(2..=3, move |args| transposed.apply(args)));
    }
    Some(Operation::single(2..=3, move |args| {
        let (x, weight) = (args.tensor(0)?, args.tensor(1)?);
        convolve(&x, &weight, args.optional(2)?, &windows.over(&x, &taps_of(&weight)?)?, groups)
    }))
}

fn taps_of(weight: &Tensor) -> Result<Vec<i64>> {
    ensure!(
        (3..=5).contains(&weight.rank()),
        Shape,
        "the weight must have from 1 to 3 spatial dims"
    );
    Ok(weight.sizes()[2..].iter().map(Size::get).collect())
}

fn options(windows: &[Window], groups: i64) -> ConvOptions {
    let options = ConvOptions::default().groups(groups).stride(&each(windows, |own| own.stride));
    options
        .dilation(&each(windows, |own| own.dilation))
        .padding(&each(windows, |own| own.even_pad().unwrap_or(0)))
}

fn convolve(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<Tensor>,
    windows: &[Window],
    groups: i64,
) -> Result<Tensor> {
    let mut x = x.clone();
    for (dim, window) in (2..).zip(windows).filter(|(_, window)| window.even_pad().is_none()) {
        x = padded(&x, dim, window.pads.clone(), 0)?;
    }
    let function =
        [Tensor::conv1d_with, Tensor::conv2d_with, Tensor::conv3d_with][windows.len() - 1];
    function(&x, weight, bias.as_ref(), options(windows, groups))
}

struct Transposed {
    windows: Windows,
    groups: i64,
    /// How much is added at the end of each spatial dim.
    extra: Option<Vec<i64>>,
    shape: Option<Vec<i64>>,
}

impl Transposed {
    fn apply(&self, args: &Args) -> Result<Tensor> {
        let (x, weight) = (args.tensor(0)?, args.tensor(1)?);
        let windows = self.windows.stated(&taps_of(&weight)?)?;
        ensure!(x.rank() == weight.rank(), Shape, "the input must have the rank of the weight");
        let last_of = |list: &Option<Vec<i64>>| {
            let misfit =
                || error!(Shape, "an output's sizes or padding do not fit {} dims", windows.len());
            list.as_ref()
                .map(|own| {
                    Ok(own[own.len().checked_sub(windows.len()).ok_or_else(misfit)?..].to_vec())
                })
                .transpose()
        };
        let (extra, shape): (Result<_>, Result<_>) = (last_of(&self.extra), last_of(&self.shape));
        let (extra, shape) = (extra?.unwrap_or(vec![0; windows.len()]), shape?);

        let unpadded =
            Vec::from_iter(windows.iter().map(|own| Window { pads: sizes![0, 0], ..own.clone() }));
        let mut result = spread(&x, &weight, &unpadded, self.groups)?;
        for (number, window) in windows.iter().enumerate() {
            let (dim, whole) = (number + 2, &result.sizes()[number + 2] + extra[number]);
            let [before, after] = match &shape {
                Some(shape) if whole < shape[number] => sizes![0, whole - shape[number]],
                Some(shape) => self.windows.shared(whole - shape[number]),
                None if self.windows.auto_pad == AutoPad::Stated => window.pads.clone(),
                None => self
                    .windows
                    .shared((window.reach() + extra[number] - window.stride).max(0).into()),
            };
            result = padded(
                &result,
                dim,
                [Size::from(0) - before, Size::from(extra[number]) - after],
                0,
            )?;
        }
        match args.optional(2)? {
            Some(bias) => result.add(along(&bias, 1, result.rank())?),
            None => Ok(result),
        }
    }
}

/// The transposed convolution with no padding.
fn spread(x: &Tensor, weight: &Tensor, windows: &[Window], groups: i64) -> Result<Tensor> {
    match windows.len() {
        1 => return x.conv_transpose1d_with(weight, None, options(windows, groups)),
        2 => return x.conv_transpose2d_with(weight, None, options(windows, groups)),
        _ => {}
    }
    // There is none of volumes, so it is the convolution of the input with zeros between its elements.
    let (mut x, mut dense) = (x.clone(), Vec::new());
    for (dim, window) in (2..).zip(windows) {
        let stuffed =
            padded(&x.unsqueeze(dim + 1)?, dim as usize + 1, sizes![0, window.stride - 1], 0)?;
        x = stuffed.flatten(dim, dim + 1)?;
        let pads = sizes![window.reach() - 1, window.reach() - window.stride];
        dense.push(Window { stride: 1, pads, ..window.clone() });
    }
    let grouped = weight
        .reshape([&sizes![groups, weight.size(0)? / groups], &weight.sizes()[1..]].concat())?;
    convolve(&x, &grouped.transpose(1, 2)?.flatten(0, 1)?.flip(&[2, 3, 4])?, None, &dense, groups)
}

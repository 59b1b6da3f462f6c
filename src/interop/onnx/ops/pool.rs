//! Pooling, and its inverses.

use super::slice::padded;
use super::window::{AutoPad, Window, Windows, each};
use super::{along, dims_from, widely};
use crate::error::{Result, ensure};
use crate::interop::onnx::attributes::NodeReader;
use crate::interop::onnx::graph::{Args, Operation};
use crate::interop::onnx::import::Role;
use crate::interop::onnx::value::{Value, values};
use crate::ir::ReduceOp;
use crate::{AvgPoolOptions, MaxPoolOptions, Size, Tensor, sizes};

pub(super) fn define(node: &mut NodeReader) -> Option<Operation> {
    Some(match node.op_type() {
        "GlobalAveragePool" => global(|x, dims| x.mean(dims, true)),
        "GlobalMaxPool" => global(|x, dims| x.amax(dims, true)),
        "GlobalLpPool" => {
            let order = node.amount("p", 1).unwrap_or(2) as f64;
            global(move |x, dims| x.vector_norm(order, dims, true))
        }
        "MaxPool" => {
            let (pool, is_column_major) = (Pool::read(node), node.flag("storage_order", false));
            Operation::new(1..=1, move |args| pool.largest(args, is_column_major))
        }
        "AveragePool" => {
            let (pool, counts_pads) = (Pool::read(node), node.flag("count_include_pad", false));
            Operation::unary(move |x| widely(x, |x| pool.mean(x, counts_pads)))
        }
        "LpPool" => {
            let (pool, order) = (Pool::read(node), node.amount("p", 1).unwrap_or(2) as f64);
            Operation::unary(move |x| {
                widely(x, |x| sums(&x.abs()?.pow(order)?, &pool.windows(x)?)?.pow(order.recip()))
            })
        }
        "MaxUnpool" => {
            let pool = Pool::read(node);
            // ONNX's releases differ on whether the indices then count in that shape.
            if node.has_input(2) {
                node.refuse("an `output_shape`");
            }
            Operation::single(2..=2, move |args| pool.unpool(args))
        }
        "Col2Im" => {
            let windows = Windows::read(node, "");
            node.takes(Role::Setting, &[1, 2]);
            Operation::single(3..=3, move |args| fold(args, &windows))
        }
        _ => return None,
    })
}

fn global(reduce: impl Fn(&Tensor, &[i64]) -> Result<Tensor> + Send + Sync + 'static) -> Operation {
    Operation::unary(move |x| {
        ensure!(x.rank() > 2, Shape, "the input has no spatial dim");
        reduce(x, &dims_from(2, x))
    })
}

struct Pool {
    windows: Windows,
    taps: Vec<i64>,
    rounds_up: bool,
}

impl Pool {
    fn read(node: &mut NodeReader) -> Pool {
        let windows = Windows::read(node, "kernel_shape");
        let taps =
            node.required("kernel_shape", windows.kernel.clone().filter(|taps| !taps.is_empty()));
        let rounds_up = node.flag("ceil_mode", false) && windows.auto_pad == AutoPad::Stated;
        Pool { windows, taps, rounds_up }
    }

    /// Its windows, with more padding at the end for any last place that is cut short.
    fn windows(&self, x: &Tensor) -> Result<Vec<Window>> {
        let mut windows = self.windows.over(x, &self.taps)?;
        for (window, size) in windows.iter_mut().zip(&x.sizes()[2..]).filter(|_| self.rounds_up) {
            let (to_end, stride) = (size + &window.pads[0], window.stride);
            let last = (&to_end + &window.pads[1] - window.reach() + (stride - 1)) / stride;
            let last = last.min((&to_end - 1) / stride);
            window.pads[1] = (last * stride + window.reach() - to_end).max(0);
        }
        Ok(windows)
    }

    /// The padding with which PyTorch's pool of images is this one, if there is such.
    fn native_padding(&self, x: &Tensor) -> Result<Option<(Vec<Window>, Vec<i64>)>> {
        let windows = self.windows.over(x, &self.taps)?;
        let pads = windows.iter().map(|own| own.even_pad().filter(|&pad| pad <= own.taps / 2));
        Ok(pads.collect::<Option<_>>().filter(|_| windows.len() == 2).map(|pads| (windows, pads)))
    }

    fn largest(&self, args: &Args, is_column_major: bool) -> Result<Vec<Value>> {
        let x = args.tensor(0)?;
        if let Some((windows, pads)) = self.native_padding(&x)?.filter(|_| args.outputs == 1) {
            let options = MaxPoolOptions::default().padding(&pads).ceil_mode(self.rounds_up);
            let options = options
                .stride(&each(&windows, |own| own.stride))
                .dilation(&each(&windows, |own| own.dilation));
            return Ok(values([x.max_pool2d_with(&self.taps, options)?]));
        }
        let (windows, lowest) =
            (self.windows(&x)?, Tensor::number(ReduceOp::Max.identity(x.dtype()), x.dtype()));
        let (peaks, taps) = unfolded(&x, &windows, &lowest)?.max(-1, false)?;
        let mut order = dims_from(0, &x);
        if is_column_major {
            order[2..].reverse();
        }
        let numbers =
            Tensor::arange(x.numel())?.reshape(x.permute(&order)?.sizes())?.permute(&order)?;
        let positions =
            unfolded(&numbers, &windows, &(-1).into())?.gather(-1, &taps.unsqueeze(-1)?)?;
        Ok(values([peaks, positions.select(-1, 0)?]))
    }

    fn mean(&self, x: &Tensor, counts_pads: bool) -> Result<Tensor> {
        if let Some((windows, pads)) = self.native_padding(x)?
            && windows.iter().all(|own| own.dilation == 1)
        {
            let options = AvgPoolOptions::default().padding(&pads).ceil_mode(self.rounds_up);
            let options =
                options.stride(&each(&windows, |own| own.stride)).count_include_pad(counts_pads);
            return x.avg_pool2d_with(&self.taps, options);
        }
        let (windows, stated) = (self.windows(x)?, self.windows.over(x, &self.taps)?);
        let mut means = sums(x, &windows)?;
        for (dim, (window, stated)) in (2..).zip(windows.into_iter().zip(stated)) {
            let ones = Tensor::ones([&x.sizes()[dim]], x.dtype())?;
            let counted = padded(&ones, 0, stated.pads.clone(), i64::from(counts_pads))?;
            let beyond = Window { pads: sizes![0, &window.pads[1] - &stated.pads[1]], ..window };
            means = means.div(along(
                &beyond.unfold(&counted, 0, 0)?.sum(&[-1], false)?,
                dim,
                x.rank(),
            )?)?;
        }
        Ok(means)
    }

    fn unpool(&self, args: &Args) -> Result<Tensor> {
        let (x, positions) = (args.tensor(0)?, args.tensor(1)?);
        let mut shape = x.sizes();
        for (dim, window) in (2..).zip(self.windows.over(&x, &self.taps)?) {
            shape[dim] =
                (&shape[dim] - 1) * window.stride + window.taps - window.pads.iter().sum::<Size>();
        }
        let zeros = Tensor::zeros([shape.iter().product::<Size>()], x.dtype())?;
        zeros.scatter(0, &positions.flatten(0, -1)?, x.flatten(0, -1)?)?.reshape(&shape)
    }
}

fn sums(x: &Tensor, windows: &[Window]) -> Result<Tensor> {
    (2..)
        .zip(windows)
        .try_fold(x.clone(), |x, (dim, window)| window.unfold(&x, dim, 0)?.sum(&[-1], false))
}

/// `[batch, channels, places.., taps]`, where the padding is `value`.
fn unfolded(x: &Tensor, windows: &[Window], value: &Tensor) -> Result<Tensor> {
    let whole =
        (2..).zip(windows).try_fold(x.clone(), |x, (dim, window)| window.unfold(&x, dim, value))?;
    whole.flatten(x.rank() as i64, -1)
}

/// Adds each column of `[batch, channels · taps, places]` to where its window lies in the image.
fn fold(args: &Args, windows: &Windows) -> Result<Tensor> {
    let (columns, image, taps) = (args.tensor(0)?, args.sizes(1)?, args.value(2)?.ints()?);
    ensure!(
        columns.rank() == 3 && taps.iter().all(|&own| own > 0),
        Shape,
        "it needs columns and a kernel"
    );
    let pixels: Size = image.iter().product();
    let numbers = Tensor::arange(&pixels)?.reshape([&sizes![1, 1], &image[..]].concat())?;
    // The padding goes to one more pixel.
    let targets = unfolded(&numbers, &windows.over(&numbers, &taps)?, &pixels.to_tensor()?)?;
    let targets = targets.flatten(0, -2)?.transpose(0, 1)?.flatten(0, 1)?;
    let leading = sizes![columns.size(0)?, columns.size(1)? / taps.iter().product::<Size>()];
    let sums = Tensor::zeros([&leading[..], &[&pixels + 1]].concat(), columns.dtype())?;
    let sums = sums.index_add(
        2,
        &targets,
        &columns.reshape([&leading[..], &[targets.numel()]].concat())?,
    )?;
    sums.narrow(2, 0, pixels)?.reshape([&leading[..], &image].concat())
}

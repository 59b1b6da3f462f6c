//! Convolution and its two gradients.
//!
//! The input, the weight and the output's cotangent meet in one trilinear sum. Each of the three is
//! the derivative of that sum by one of them, so derivatives of any order are convolutions too.

use super::{Composite, Result, Sliding, Window};
use crate::named::named_enum;
use crate::typing::{Rule, ensure};
use crate::{BinaryOp, autodiff};
use crate::{Builder, Callee, Condition, Op, Shape, Size, Type, TypeError, Value};

named_enum! {
    /// Which of its three arrays a [`Convolution`] gives. Its operands are the other two, in this order.
    ConvolutionResult {
        /// The gradient of the input, `[.., channels, examples, lengths..]`.
        Input = "convolution_input_gradient",
        /// The gradient of the weight, `[.., filters, channels, taps..]`.
        Weight = "convolution_weight_gradient",
        /// The output, `[.., filters, examples, places..]`. As an operand, it is a cotangent.
        Output = "convolution",
    }
}

use ConvolutionResult::{Input, Output, Weight};

/// A cross-correlation over the last dims, with zeros as padding. Groups are a batch dim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// What it gives.
    pub result: ConvolutionResult,
    /// How the filter moves along each spatial dim.
    pub sliding: Vec<Sliding>,
    /// The sizes of the result's spatial dims.
    pub extents: Shape,
}

impl Convolution {
    /// The instruction that applies it.
    pub fn into_op(self) -> Op {
        Composite::Convolution(self).into_op()
    }

    /// Whether it pads its input.
    pub fn is_padded(&self) -> bool {
        self.sliding.iter().any(|sliding| sliding.padding > 0)
    }

    /// The filter's window along each spatial dim, for operands that it is well typed for.
    #[doc(hidden)]
    pub fn windows(&self, operands: &[&Type]) -> Vec<Window> {
        let [_, taps, places] = self.spatial_sizes(operands);
        let window = |(dim, &sliding): (usize, &Sliding)| Window {
            sliding,
            taps: taps[dim].clone(),
            places: places[dim].clone(),
        };
        self.sliding.iter().enumerate().map(window).collect()
    }

    /// An item for each of the input, the weight and the output.
    #[doc(hidden)]
    pub fn all_three<T>(&self, [first, second]: [T; 2], result: T) -> [T; 3] {
        match self.result {
            Input => [result, first, second],
            Weight => [first, result, second],
            Output => [first, second, result],
        }
    }

    fn spatial_sizes<'a>(&'a self, operands: &[&'a Type]) -> [&'a [Size]; 3] {
        let spatial = |ty: &'a Type| &ty.shape[ty.rank() - self.sliding.len()..];
        self.all_three([spatial(operands[0]), spatial(operands[1])], &self.extents)
    }

    pub(super) fn result_type(&self, rule: &mut Rule, operands: &[&Type]) -> Result<Type> {
        let (name, dims) = (self.result, self.sliding.len());
        let &[a, b] = operands else {
            return Err(TypeError::Malformed(format!("{name} takes 2 operands")));
        };
        Sliding::check_all(&self.sliding)?;
        let has_extents = dims > 0 && self.extents.len() == dims;
        ensure!(has_extents, Malformed, "`sizes` needs an entry for each of {dims} spatial dims");
        ensure!(a.dtype == b.dtype, DType, "the dtypes {} and {} differ", a.dtype, b.dtype);
        let is_summable = BinaryOp::Add.accepts(a.dtype) && (name == Output || a.dtype.is_float());
        ensure!(is_summable, DType, "{name} is not defined on the dtype {}", a.dtype);
        ensure!(a.rank() == b.rank() && a.rank() >= dims + 2, Shape, "{a} and {b} lack dims");

        let batch = a.rank() - dims - 2;
        let [p, q] = [a, b].map(|ty| &ty.shape[batch..]);
        let (summed, kept) = match name {
            Input => ([&p[0], &q[0]], [&p[1], &q[1]]),
            Weight => ([&p[1], &q[1]], [&q[0], &p[0]]),
            Output => ([&p[0], &q[1]], [&q[0], &p[1]]),
        };
        let fits = a.shape[..batch] == b.shape[..batch] && summed[0] == summed[1];
        ensure!(fits, Shape, "{a} and {b} differ in their batch dims, or in the dim to sum over");
        let result = Type::new(a.dtype, a.shape[..batch].iter().chain(kept).chain(&self.extents));
        rule.legal(&result)?;

        let [lengths, ..] = self.spatial_sizes(operands);
        for (Window { sliding, taps, places }, len) in self.windows(operands).iter().zip(lengths) {
            let padded = len + 2 * sliding.padding;
            let reach = (taps - 1) * sliding.dilation;
            let end = (places - 1) * sliding.stride + &reach + 1;
            let misfit = "the windows do not fit the input";
            rule.require(Condition::AtMost(1.into(), taps.clone()), "the kernel is empty")?;
            rule.require(Condition::AtMost(reach, padded.clone()), misfit)?;
            rule.require(Condition::AtMost(end.clone(), padded.clone()), misfit)?;
            rule.require(Condition::AtMost(padded, end + sliding.stride - 1), "more places fit")?;
        }
        Ok(result)
    }

    /// Appends the gradient of the operand at `position`, which has the type `ty`, from the `other`
    /// operand and the result's `cotangent`.
    pub(crate) fn gradient(
        &self,
        b: &mut Builder,
        (position, ty): (usize, &Type),
        other: Value,
        cotangent: Value,
    ) -> Result {
        let mut operands = [Some(other); 2];
        operands[position] = None;
        let all = self.all_three(operands, Some(cotangent));
        let missing = all.iter().position(Option::is_none).expect("one was left out");
        let gradient = Convolution {
            result: ConvolutionResult::ALL[missing],
            sliding: self.sliding.clone(),
            extents: ty.shape[ty.rank() - self.sliding.len()..].into(),
        };
        b.push(gradient.into_op(), &all.into_iter().flatten().collect::<Vec<_>>())
    }

    pub(super) fn body(&self, b: &mut Builder, operands: &[Value]) -> Result {
        let (first, second) = (operands[0], operands[1]);
        let windows = self.windows(&[b.ty(first), b.ty(second)]);
        if self.result == Input {
            return self.by_transposition(b, first, second);
        }
        if !self.is_padded() {
            return im2col(b, self.result, &windows, first, second);
        }
        // Apart from the rest, the padded input is made once for the output and the weight's gradient.
        let sliding = self.sliding.iter().map(|&own| Sliding { padding: 0, ..own }).collect();
        let padded = pad(b, first, &self.sliding)?;
        b.push(Convolution { sliding, ..self.clone() }.into_op(), &[padded, second])
    }

    /// The input's gradient as the transpose of im2col. A convolution of the padded cotangent would store
    /// no windows, but would make a NaN of an infinite weight at edges that this weight does not reach.
    fn by_transposition(&self, b: &mut Builder, weight: Value, cotangent: Value) -> Result {
        let windows = self.windows(&[b.ty(weight), b.ty(cotangent)]);
        let input = self.result_type(&mut Rule::default(), &[b.ty(weight), b.ty(cotangent)])?;
        let forward = b.subgraph(&[&input, b.ty(weight)], |b, operands| {
            let padded = pad(b, operands[0], &self.sliding)?;
            Ok(vec![im2col(b, Output, &windows, padded, operands[1])?])
        })?;
        let joint = autodiff::vjp(&forward, &[true, false], &[true])?.joint()?;
        let unread = b.full(0.0, input)?;
        Ok(b.inline(&joint, &[unread, weight, cotangent])?[1])
    }

    pub(super) fn callee(&self) -> Callee {
        let attributes = Sliding::attributes(&self.sliding);
        let sizes = self.extents.to_vec();
        Callee { name: self.result.name().into(), attributes, sizes, handler: None }
    }

    pub(super) fn from_callee(result: ConvolutionResult, callee: &Callee) -> Result<Convolution> {
        Ok(Convolution {
            result,
            sliding: Sliding::from_callee(callee)?,
            extents: callee.sizes[..].into(),
        })
    }
}

fn pad(b: &mut Builder, mut x: Value, sliding: &[Sliding]) -> Result {
    let dims = b.ty(x).rank() - sliding.len()..;
    for (dim, own) in dims.zip(sliding).filter(|(_, own)| own.padding > 0) {
        let zeros = b.full(0.0, b.ty(x).with_size(dim, own.padding))?;
        x = b.push(Op::Concat(dim), &[zeros, x, zeros])?;
    }
    Ok(x)
}

/// The output or the weight's gradient, as one matmul of the `other` operand with the windows of the
/// whole padded `input`.
fn im2col(
    b: &mut Builder,
    result: ConvolutionResult,
    windows: &[Window],
    input: Value,
    other: Value,
) -> Result {
    let batch = b.ty(input).rank() - windows.len() - 2;
    let unfolded = b.unfold(input, windows, batch + 1)?;
    let mut shape = Shape::from(&b.ty(other).shape[..=batch]);
    let mut columns = as_matrix(b, unfolded, batch, batch + 2)?;
    if result == Weight {
        columns = b.transpose(columns)?;
        shape.push(b.ty(input).shape[batch].clone());
        shape.extend(windows.iter().map(|window| window.taps.clone()));
    } else {
        shape.extend(b.ty(unfolded).shape[batch + 2..].iter().cloned());
    }
    let rows = as_matrix(b, other, batch, batch + 1)?;
    let matrix = b.push(Op::Matmul, &[rows, columns])?;
    b.reshape(matrix, &shape)
}

/// `x`, with the dims from `rows` on joined into one, and those from `columns` on into another.
fn as_matrix(b: &mut Builder, x: Value, rows: usize, columns: usize) -> Result {
    let dims = &b.ty(x).shape;
    let mut shape = Shape::from(&dims[..rows]);
    shape.extend([dims[rows..columns].iter().product(), dims[columns..].iter().product()]);
    b.reshape(x, &shape)
}

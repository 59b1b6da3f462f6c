//! A tensor's values, from which a check makes new tensors in any layout.

use cranegrad_ir::{Literal, Scalar, threefry};

use crate::error::{IrResult, Result};
use crate::runtime::memory::Array;
use crate::tensor::{Access, Marks};
use crate::testing::{FILLER, scatter};
use crate::{DType, Device, Tensor};

#[derive(Clone)]
pub(in crate::testing) struct Leaf {
    pub values: Literal,
    pub marks: Marks,
    device: Device,
}

/// How a tensor lies in memory.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::testing) enum Layout {
    RowMajor,
    ColumnMajor,
    /// With an offset, and a gap after each element and each row.
    Spread,
    /// With a stride of 0 in each dim that has a bit here. The leaf must be the same along those.
    Expanded(u32),
}

/// Numbers from -1 to 1, the same on every machine.
pub(in crate::testing) struct Noise {
    key: i64,
    counter: i64,
}

impl Noise {
    pub fn new(seed: u64) -> Noise {
        Noise { key: seed as i64, counter: 0 }
    }

    pub fn next(&mut self) -> f64 {
        self.counter += 1;
        threefry::of_integers(self.key, self.counter) as f64 / i64::MAX as f64
    }
}

impl Leaf {
    /// The leaves of `tensors`. If one is on a GPU, they all are.
    pub fn all_of(tensors: &[Tensor]) -> Result<Vec<Leaf>> {
        let device = tensors.iter().map(Tensor::device).find(|&device| device != Device::Cpu);
        let leaf = |x: &Tensor| {
            let values = x.variable()?.lazy.array()?.to(Device::Cpu)?.to_literal()?;
            Ok(Leaf { values, marks: x.marks().lasting(), device: device.unwrap_or_default() })
        };
        tensors.iter().map(leaf).collect()
    }

    pub fn tensors(leaves: &[Leaf]) -> Result<Vec<Tensor>> {
        leaves.iter().map(|leaf| leaf.tensor(Layout::RowMajor)).collect()
    }

    pub fn dtype(&self) -> DType {
        self.values.dtype()
    }

    pub fn dims(&self) -> &[usize] {
        self.values.dims()
    }

    pub fn is_trainable(&self) -> bool {
        self.dtype().is_float() && !self.marks.frozen
    }

    pub fn numbers(&self) -> impl Iterator<Item = f64> + Clone {
        self.values.elements().iter().map(|element| element.to_f64())
    }

    /// The largest magnitude among the finite elements.
    pub fn scale(&self) -> f64 {
        self.numbers().filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest))
    }

    /// A float in `dtype`, after `change` has had each element with its position. Any other leaf stays.
    pub fn map(&self, dtype: DType, mut change: impl FnMut(usize, f64) -> f64) -> Leaf {
        if !self.dtype().is_float() {
            return self.clone();
        }
        let elements = self.numbers().enumerate().map(|(at, x)| Scalar::Float(change(at, x)));
        let values = Literal::new(dtype, self.dims(), elements).expect("it has as many elements");
        Leaf { values, ..self.clone() }
    }

    /// This leaf with each float moved by up to `amount` of itself, towards 0 if that is negative.
    pub fn moved(&self, amount: f64, noise: &mut Noise) -> Leaf {
        let mut factor = || if amount < 0.0 { noise.next().abs() } else { noise.next() };
        self.map(self.dtype(), |_, x| x * (1.0 + amount * factor()))
    }

    /// A leaf with these `dims`. `source` maps a dim and a position in it to a position in this one's.
    pub fn picked(&self, dims: &[usize], source: impl Fn(usize, usize) -> usize) -> Result<Leaf> {
        let element = |mut number: usize| {
            let (mut offset, mut stride) = (0, 1);
            for (dim, (&size, &own)) in dims.iter().zip(self.dims()).enumerate().rev() {
                offset += source(dim, number % size) * stride;
                (number, stride) = (number / size, stride * own);
            }
            self.values.elements()[offset]
        };
        let values = Literal::new(self.dtype(), dims, (0..dims.iter().product()).map(element));
        Ok(Leaf { values: values.lift()?, ..self.clone() })
    }

    /// A new tensor of these values.
    pub fn tensor(&self, layout: Layout) -> Result<Tensor> {
        let placed = |values: &Literal| {
            Tensor::from_array(Array::from_literal(values)?, Access::Free).to_device(self.device)
        };
        let (dims, elements) = (self.dims(), self.values.elements());
        if layout == Layout::RowMajor || dims.is_empty() || elements.is_empty() {
            return Ok(placed(&self.values)?.with_marks(self.marks));
        }
        let (strides, offset) = (layout.strides(dims), usize::from(layout == Layout::Spread));
        let span: usize = dims.iter().zip(&strides).map(|(size, stride)| (size - 1) * stride).sum();
        let mut storage = vec![Scalar::Int(FILLER.into()); offset + span + 1];
        scatter(elements, dims, &strides, &mut storage[offset..]);
        let storage = placed(&Literal::new(self.dtype(), &[storage.len()], storage).lift()?)?;
        Ok(Tensor::from_strided(&storage, dims, &strides, offset)?.with_marks(self.marks))
    }
}

impl Layout {
    pub fn strides(self, dims: &[usize]) -> Vec<usize> {
        let (mut strides, mut span) =
            (vec![0; dims.len()], 1 + usize::from(self == Layout::Spread));
        for step in 0..dims.len() {
            let dim = if self == Layout::ColumnMajor { step } else { dims.len() - 1 - step };
            if !self.expands(dim) {
                strides[dim] = span;
                span = span * dims[dim] + usize::from(self == Layout::Spread);
            }
        }
        strides
    }

    pub fn expands(self, dim: usize) -> bool {
        matches!(self, Layout::Expanded(dims) if dims >> dim & 1 == 1)
    }
}

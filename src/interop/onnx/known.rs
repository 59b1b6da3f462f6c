//! Small tensors whose elements are known while tracing. A model's arithmetic on shapes is done on these, so
//! that it gives [`Size`]s, and one program serves every size.
//!
//! A method gives `None` where it cannot tell the result. The operator then uses tensors, which also find any error.

use cranegrad_ir::{Condition, Scalar};

use crate::error::Result;
use crate::tensor::trace::{holds, is_up_to_data};
use crate::{DType, Size, Tensor};

/// The most elements, and the most dims.
pub(super) const MAX_KNOWN: usize = 256;
const MAX_RANK: usize = 8;

#[derive(Clone)]
pub(super) struct Known {
    pub dtype: DType,
    pub dims: Vec<usize>,
    /// In row-major order.
    pub elements: Vec<Number>,
}

#[derive(Clone)]
pub(super) enum Number {
    Fixed(Scalar),
    Dynamic(Size),
}

impl Number {
    pub fn size(&self) -> Size {
        match self {
            Number::Fixed(number) => number.to_i64().into(),
            Number::Dynamic(size) => size.clone(),
        }
    }

    pub fn fixed(&self) -> Option<Scalar> {
        if let Number::Fixed(number) = self { Some(*number) } else { None }
    }

    fn converted(&self, dtype: DType) -> Option<Number> {
        match self {
            Number::Fixed(number) => Some(Number::Fixed(number.convert(dtype))),
            Number::Dynamic(_) if matches!(dtype, DType::I32 | DType::I64) => Some(self.clone()),
            Number::Dynamic(size) if dtype == DType::Bool => Some((!is_equal(size, 0)?).into()),
            Number::Dynamic(_) => None,
        }
    }
}

impl From<Size> for Number {
    fn from(size: Size) -> Number {
        constant(&size).map_or(Number::Dynamic(size), |value| Number::Fixed(Scalar::Int(value)))
    }
}

impl From<bool> for Number {
    fn from(value: bool) -> Number {
        Number::Fixed(Scalar::Bool(value))
    }
}

/// The value of `size`, unless it is dynamic.
pub(super) fn constant(size: &Size) -> Option<i64> {
    size.expr().ok()?.as_const()
}

/// Whether `a == b`, which becomes a guard, unless data decides it.
pub(super) fn is_equal(a: &Size, b: impl Into<Size>) -> Option<bool> {
    decide(Condition::Equal(a.expr().ok()?, b.into().expr().ok()?))
}

pub(super) fn is_at_most(a: impl Into<Size>, b: impl Into<Size>) -> Option<bool> {
    decide(Condition::AtMost(a.into().expr().ok()?, b.into().expr().ok()?))
}

fn decide(condition: Condition) -> Option<bool> {
    (!is_up_to_data(&condition)).then(|| holds(condition))
}

impl Known {
    pub fn list(sizes: impl IntoIterator<Item = Size>) -> Known {
        let elements: Vec<_> = sizes.into_iter().map(Number::from).collect();
        Known { dtype: DType::I64, dims: vec![elements.len()], elements }
    }

    pub fn scalar(number: impl Into<Number>, dtype: DType) -> Known {
        Known { dtype, dims: Vec::new(), elements: vec![number.into()] }
    }

    /// The data of `tensor`, if it is small enough. No trace may be open.
    pub fn read(tensor: &Tensor) -> Result<Option<Known>> {
        let (dtype, dims) = (tensor.dtype(), tensor.shape());
        if count(&dims).is_none() {
            return Ok(None);
        }
        let array = tensor.variable()?.lazy.array()?;
        let elements = array.collect(|bits| Number::Fixed(Scalar::from_bits(bits, dtype)))?;
        Ok(Some(Known { dtype, dims, elements }))
    }

    /// Numbers that differ for any other constant of its dtype.
    pub fn key(&self) -> (Vec<usize>, Vec<u64>) {
        let bits = self.elements.iter().filter_map(|own| Some(own.fixed()?.to_bits(self.dtype)));
        (self.dims.clone(), bits.collect())
    }

    pub fn tensor(&self) -> Result<Tensor> {
        let (dtype, (_, bits)) = (self.dtype, self.key());
        if bits.len() < self.elements.len() {
            let element = |own: &Number| own.size().to_tensor()?.to(dtype);
            let elements = self.elements.iter().map(element).collect::<Result<Vec<_>>>()?;
            return Tensor::stack(elements, 0)?.reshape(&self.dims);
        }
        // A constant of the program can be folded, where data would be one more input.
        if let [first, rest @ ..] = &bits[..]
            && rest.iter().all(|own| own == first)
        {
            let number = Tensor::number(Scalar::from_bits(*first, dtype), dtype);
            return if self.dims.is_empty() {
                Ok(number)
            } else {
                Tensor::full(&self.dims, number, dtype)
            };
        }
        let bytes = bits.iter().flat_map(|own| own.to_le_bytes().into_iter().take(dtype.bytes()));
        Tensor::from_bytes(&Vec::from_iter(bytes), dtype, &self.dims)
    }

    /// The tensor of these `dims` that has `element` at each position.
    pub fn from_fn(
        dtype: DType,
        dims: Vec<usize>,
        element: impl Fn(&[usize]) -> Option<Number>,
    ) -> Option<Known> {
        let nth = |mut number: usize| {
            let mut position = vec![0; dims.len()];
            for (at, size) in position.iter_mut().zip(&dims).rev() {
                (*at, number) = (number % size, number / size);
            }
            element(&position)?.converted(dtype)
        };
        let elements = (0..count(&dims)?).map(nth).collect::<Option<_>>()?;
        Some(Known { dtype, dims, elements })
    }

    /// The element at `position`, whose last dims these are broadcast to.
    pub fn at(&self, position: &[usize]) -> &Number {
        let own = position[position.len() - self.dims.len()..].iter().zip(&self.dims);
        &self.elements[own.fold(0, |offset, (at, size)| offset * size + at % size)]
    }

    /// `function` of the elements of `operands`, which broadcast.
    pub fn map<const N: usize>(
        operands: [&Known; N],
        dtype: DType,
        function: impl Fn([&Number; N]) -> Option<Number>,
    ) -> Option<Known> {
        let mut dims = vec![1; operands.iter().map(|own| own.dims.len()).max()?];
        for operand in operands {
            for (size, &own) in dims.iter_mut().rev().zip(operand.dims.iter().rev()) {
                (own == 1 || *size == 1 || *size == own).then_some(())?;
                *size = if own == 1 { *size } else { own };
            }
        }
        Known::from_fn(dtype, dims, |position| function(operands.map(|own| own.at(position))))
    }

    pub fn reshaped(&self, shape: &[Size]) -> Option<Known> {
        let dims = dims_of(shape).filter(|dims| count(dims) == Some(self.elements.len()))?;
        Some(Known { dims, ..self.clone() })
    }

    /// The slices at these `positions` along `axis`, which count from the end if negative.
    pub fn take(&self, axis: usize, positions: &[i64]) -> Option<Known> {
        let (mut dims, size) = (self.dims.clone(), self.dims[axis] as i64);
        dims[axis] = positions.len();
        Known::from_fn(self.dtype, dims, |position| {
            let (mut source, at) = (position.to_vec(), positions[position[axis]]);
            source[axis] = (-size..size).contains(&at).then(|| at.rem_euclid(size) as usize)?;
            Some(self.at(&source).clone())
        })
    }
}

/// `shape`, if it is static.
pub(super) fn dims_of(shape: &[Size]) -> Option<Vec<usize>> {
    shape.iter().map(|size| usize::try_from(constant(size)?).ok()).collect()
}

/// The number of elements, if they are few enough.
fn count(dims: &[usize]) -> Option<usize> {
    let is_small = dims.len() <= MAX_RANK && dims.iter().all(|&size| size <= MAX_KNOWN);
    let product = dims.iter().try_fold(1_usize, |product, &size| product.checked_mul(size));
    product.filter(|&count| is_small && count <= MAX_KNOWN)
}

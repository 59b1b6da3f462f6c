//! What flows between nodes: a tensor, or a few numbers that are known while tracing.

use std::sync::Arc;

use super::known::{Known, MAX_KNOWN, Number};
use super::pattern::Pattern;
use crate::error::{Result, ensure, error};
use crate::tensor::trace;
use crate::{DType, Size, Tensor};

#[derive(Clone)]
pub(super) enum Value {
    /// A tensor, and which part of attention it is, if it may be one.
    Tensor(Tensor, Option<Arc<Pattern>>),
    Known(Known),
    /// A short list of integers, of which some are known. It is a shape in which data decides a size.
    Joined(Vec<Value>),
}

impl Value {
    pub fn tensor(&self) -> Result<Tensor> {
        match self {
            Value::Tensor(tensor, _) => Ok(tensor.clone()),
            Value::Known(known) => known.tensor(),
            Value::Joined(parts) => Tensor::cat(tensors(parts)?, 0),
        }
    }

    pub fn known(&self) -> Option<&Known> {
        if let Value::Known(known) = self { Some(known) } else { None }
    }

    pub fn pattern(&self) -> Option<&Pattern> {
        if let Value::Tensor(_, pattern) = self { pattern.as_deref() } else { None }
    }

    /// Its one element, if that is a known constant.
    pub fn number(&self) -> Option<f64> {
        match self.known()?.elements[..] {
            [Number::Fixed(number)] => Some(number.to_f64()),
            _ => None,
        }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Value::Tensor(tensor, _) => tensor.dtype(),
            Value::Known(known) => known.dtype,
            Value::Joined(_) => DType::I64,
        }
    }

    pub fn shape(&self) -> Vec<Size> {
        match self {
            Value::Tensor(tensor, _) => tensor.sizes(),
            Value::Known(known) => known.dims.iter().map(Size::from).collect(),
            Value::Joined(parts) => vec![parts.iter().flat_map(Value::shape).sum()],
        }
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn describe(&self) -> String {
        format!("{}{:?}", self.dtype(), self.shape())
    }

    /// Its elements as sizes. In a trace, data decides those that are not known, and they cannot be negative.
    pub fn sizes(&self) -> Result<Vec<Size>> {
        match self {
            Value::Joined(parts) => {
                Ok(parts.iter().map(Value::sizes).collect::<Result<Vec<_>>>()?.concat())
            }
            Value::Tensor(tensor, _) if trace::is_open() => {
                check_short(tensor)?;
                tensor
                    .to(DType::I64)?
                    .flatten(0, -1)?
                    .unbind(0)?
                    .iter()
                    .map(Tensor::to_size)
                    .collect()
            }
            _ => Ok(self.read()?.elements.iter().map(Number::size).collect()),
        }
    }

    /// Its elements, which tie a program to the dynamic sizes among them.
    pub fn ints(&self) -> Result<Vec<i64>> {
        Ok(self.read()?.elements.iter().map(|element| element.size().get()).collect())
    }

    pub fn floats(&self) -> Result<Vec<f64>> {
        let float = |element: &Number| match element {
            Number::Fixed(number) => number.to_f64(),
            Number::Dynamic(size) => size.get() as f64,
        };
        Ok(self.read()?.elements.iter().map(float).collect())
    }

    fn read(&self) -> Result<Known> {
        if let Value::Known(known) = self {
            return Ok(known.clone());
        }
        let tensor = self.tensor()?;
        ensure!(
            !trace::is_open(),
            TracedData,
            "a trace must know the values of its {}, but data decides them; if they are an input of the \
             model, call `Model::run` outside `jit`",
            tensor.describe()
        );
        check_short(&tensor)?;
        Known::read(&tensor)?.ok_or_else(|| error!(Shape, "{} is no list", tensor.describe()))
    }
}

fn check_short(list: &Tensor) -> Result<()> {
    let is_short = list.numel() <= MAX_KNOWN;
    ensure!(is_short, Limit, "{} is too long for a list of sizes", list.describe());
    Ok(())
}

pub(super) fn tensors<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Vec<Tensor>> {
    values.into_iter().map(Value::tensor).collect()
}

pub(super) fn values(tensors: impl IntoIterator<Item = Tensor>) -> Vec<Value> {
    tensors.into_iter().map(Value::from).collect()
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Value {
        Value::Tensor(tensor, None)
    }
}

impl From<Known> for Value {
    fn from(known: Known) -> Value {
        Value::Known(known)
    }
}

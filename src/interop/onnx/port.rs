//! A model's inputs and outputs, as its file declares them.

use std::collections::BTreeMap;
use std::fmt;

use super::Tensors;
use crate::error::{Result, ensure, error};
use crate::{DType, Size, Tensor};

/// An input or an output of a [`Model`](super::Model).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its dtype.
    pub dtype: DType,
    /// Its dims, unless the file leaves even the rank open.
    pub shape: Option<Vec<Dim>>,
    /// Whether an operator takes its values as axes, scales or the like.
    pub(super) decides_shapes: bool,
}

/// A dim of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// It must have this size.
    Fixed(usize),
    /// It may have any size. The name, such as `batch`, may be empty.
    Open(String),
}

impl Port {
    pub(crate) fn check(&self, input: &Tensor) -> Result<()> {
        let misfit = || {
            format!("the input `{}` is {}, but must be {}", self.name, input.describe(), self.ty())
        };
        ensure!(input.dtype() == self.dtype, DType, "{}", misfit());
        let Some(shape) = &self.shape else { return Ok(()) };
        let fits = |(dim, size): (&Dim, Size)| !matches!(dim, Dim::Fixed(own) if size != *own);
        let has_shape = input.rank() == shape.len() && shape.iter().zip(input.sizes()).all(fits);
        ensure!(has_shape, Shape, "{}", misfit());
        Ok(())
    }

    /// `input`, with a symbol of its own for each open dim.
    pub(super) fn with_open_dims(&self, input: &Tensor) -> Result<Tensor> {
        let dims = (0..).zip(self.shape.iter().flatten());
        let mut open = dims.filter(|(_, dim)| matches!(dim, Dim::Open(_)));
        open.try_fold(input.clone(), |input, (dim, _)| input.independent(dim))
    }

    fn ty(&self) -> String {
        let dim = |dim: &Dim| match dim {
            Dim::Fixed(size) => size.to_string(),
            Dim::Open(name) if name.is_empty() => "?".into(),
            Dim::Open(name) => name.clone(),
        };
        let dims =
            self.shape.as_ref().map(|shape| Vec::from_iter(shape.iter().map(dim)).join(", "));
        format!("{}[{}]", self.dtype, dims.as_deref().unwrap_or(".."))
    }
}

/// As in `ids: i64[batch, 128]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.ty())
    }
}

/// The tensor for each of `ports`. Dims of one name get one size if they are equal, which exporters do not ensure.
pub(super) fn bound(ports: &[Port], inputs: &Tensors) -> Result<Vec<Tensor>> {
    let expected = || Vec::from_iter(ports.iter().map(|port| port.name.as_str())).join(", ");
    if let Some(name) = inputs.keys().find(|&name| ports.iter().all(|port| port.name != *name)) {
        return Err(error!(Argument, "`{name}` is not one of the inputs [{}]", expected()));
    }
    let mut named = BTreeMap::<_, Size>::new();
    let mut tensors = Vec::new();
    for port in ports {
        let missing = || error!(Argument, "the input `{port}` is missing");
        let input = inputs.get(&port.name).ok_or_else(missing)?;
        port.check(input)?;
        let mut sizes = input.sizes();
        for (size, dim) in sizes.iter_mut().zip(port.shape.iter().flatten()) {
            match dim {
                Dim::Fixed(fixed) => *size = fixed.into(),
                Dim::Open(name) if name.is_empty() => {}
                Dim::Open(name) => {
                    let first = named.entry(name).or_insert_with(|| size.clone());
                    if first == size {
                        size.clone_from(first);
                    }
                }
            }
        }
        tensors.push(input.expand(sizes)?);
    }
    Ok(tensors)
}

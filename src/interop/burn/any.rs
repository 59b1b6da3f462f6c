//! burn's tensors, with rank and kind out of their type.

use std::fmt;

use burn_autodiff::Autodiff;
use burn_backend::TensorMetadata;
use burn_backend::tensor::FloatTensor;
use burn_dispatch::DispatchTensorKind as Dispatch;
use burn_dispatch::{BackendTensor, DispatchAutodiffContext as Context, DispatchTensor};
use burn_flex::{Flex, FlexTensor};
use burn_tensor::Tensor;
use burn_tensor::kind::{Basic, Kind};

use crate::{Error, ErrorKind, Result};

/// A float tensor with its node in burn's graph.
pub(super) type Recorded = FloatTensor<Autodiff<Flex>>;

/// A tensor of burn's, of any rank and kind, so that a list can mix them.
///
/// `into` makes one of a [`Tensor`] or a reference to one, and `try_into` turns it back. Neither copies
/// elements, nor leaves the graph.
#[derive(Clone)]
pub struct AnyTensor(pub(super) DispatchTensor);

impl AnyTensor {
    /// A tensor that needs no gradient.
    pub(super) fn untracked(tensor: FlexTensor, context: Context) -> AnyTensor {
        let tensor = match tensor.dtype() {
            dtype if dtype.is_bool() => BackendTensor::Bool(tensor),
            dtype if !dtype.is_float() => BackendTensor::Int(tensor),
            _ if context == Context::Disabled => BackendTensor::Float(tensor),
            _ => return AnyTensor::recorded(Recorded::new(tensor), context),
        };
        AnyTensor(DispatchTensor { kind: Dispatch::Flex(tensor), autodiff: context })
    }

    pub(super) fn recorded(tensor: Recorded, context: Context) -> AnyTensor {
        let kind = Dispatch::Autodiff(Box::new(Dispatch::Flex(BackendTensor::Autodiff(tensor))));
        AnyTensor(DispatchTensor { kind, autodiff: context })
    }

    pub(super) fn context(&self) -> Context {
        self.0.autodiff
    }

    /// The tensor as the back end beneath autodiff has it.
    pub(super) fn backend(&self) -> &Dispatch {
        match &self.0.kind {
            Dispatch::Autodiff(inner) => inner,
            backend => backend,
        }
    }

    pub(super) fn on_flex(&self) -> Option<&BackendTensor<Flex>> {
        if let Dispatch::Flex(tensor) = self.backend() { Some(tensor) } else { None }
    }

    /// The same elements, through which no gradient flows.
    pub(super) fn detached(&self) -> AnyTensor {
        match self.tracked() {
            Some(tensor) => AnyTensor::untracked(tensor.primitive().clone(), self.context()),
            None => self.clone(),
        }
    }

    /// The tensor, if it needs a gradient.
    pub(super) fn tracked(&self) -> Option<&Recorded> {
        match self.on_flex()? {
            BackendTensor::Autodiff(tensor) if tensor.is_tracked() => Some(tensor),
            _ => None,
        }
    }
}

impl<const D: usize, K: Basic> From<Tensor<D, K>> for AnyTensor {
    fn from(tensor: Tensor<D, K>) -> AnyTensor {
        AnyTensor(tensor.into_dispatch())
    }
}

impl<const D: usize, K: Basic> From<&Tensor<D, K>> for AnyTensor {
    fn from(tensor: &Tensor<D, K>) -> AnyTensor {
        tensor.clone().into()
    }
}

/// Fails unless the tensor has the rank `D` and the kind `K`.
impl<const D: usize, K: Basic> TryFrom<AnyTensor> for Tensor<D, K> {
    type Error = Error;

    fn try_from(tensor: AnyTensor) -> Result<Tensor<D, K>> {
        let dtype = tensor.0.dtype();
        let is_of_kind = match K::KIND {
            Kind::Bool => dtype.is_bool(),
            Kind::Int => dtype.is_int() || dtype.is_uint(),
            Kind::Float => !(dtype.is_bool() || dtype.is_int() || dtype.is_uint()),
        };
        if is_of_kind && tensor.0.rank() == D {
            return Ok(Tensor::from_dispatch(tensor.0));
        }
        let kind = if is_of_kind { ErrorKind::Shape } else { ErrorKind::DType };
        Err(Error::new(kind, format!("try_into: {tensor:?} is no Tensor<{D}, {:?}>", K::KIND)))
    }
}

/// Shows the type.
impl fmt::Debug for AnyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.0.dtype().name(), &self.0.shape()[..])
    }
}

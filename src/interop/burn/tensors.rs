//! The arguments and results of a compiled forward.

use burn_tensor::Tensor;
use burn_tensor::kind::Basic;

use super::AnyTensor;
use crate::Result;

/// A value that holds burn's tensors, and so can be the input or the output of a [compiled](super::compile)
/// forward: a tensor, or a tuple, `Vec` or `Option` of such values. A number or a `bool` holds none.
///
/// ```
/// use burn_tensor::{Int, Tensor};
/// use cranegrad::burn::{AnyTensor, Tensors};
///
/// #[derive(Clone)]
/// struct Batch {
///     images: Tensor<4>,
///     labels: Tensor<1, Int>,
/// }
///
/// impl Tensors for Batch {
///     fn replace(self, with: &mut dyn FnMut(AnyTensor) -> AnyTensor) -> cranegrad::Result<Batch> {
///         Ok(Batch { images: self.images.replace(with)?, labels: self.labels.replace(with)? })
///     }
/// }
/// ```
pub trait Tensors: Sized {
    /// Replaces each tensor, always in the same order. It fails if a replacement has another rank or kind.
    fn replace(self, with: &mut dyn FnMut(AnyTensor) -> AnyTensor) -> Result<Self>;
}

/// `value` as it was, and its tensors.
pub(super) fn listed<T: Tensors>(value: T) -> Result<(T, Vec<AnyTensor>)> {
    let mut tensors = Vec::new();
    let value = value.replace(&mut |tensor| {
        tensors.push(tensor.clone());
        tensor
    })?;
    Ok((value, tensors))
}

/// `value` with `tensors` in the place of its own.
pub(super) fn refilled<T: Tensors>(value: T, tensors: &[AnyTensor]) -> Result<T> {
    let mut tensors = tensors.iter().cloned();
    value.replace(&mut |own| tensors.next().unwrap_or(own))
}

impl<const D: usize, K: Basic> Tensors for Tensor<D, K> {
    fn replace(self, with: &mut dyn FnMut(AnyTensor) -> AnyTensor) -> Result<Self> {
        with(self.into()).try_into()
    }
}

impl<T: Tensors> Tensors for Vec<T> {
    fn replace(self, with: &mut dyn FnMut(AnyTensor) -> AnyTensor) -> Result<Self> {
        self.into_iter().map(|item| item.replace(with)).collect()
    }
}

impl<T: Tensors> Tensors for Option<T> {
    fn replace(self, with: &mut dyn FnMut(AnyTensor) -> AnyTensor) -> Result<Self> {
        self.map(|item| item.replace(with)).transpose()
    }
}

macro_rules! tuples {
    ($(($($item:ident $position:tt),*))*) => {$(
        impl<$($item: Tensors),*> Tensors for ($($item,)*) {
            fn replace(self, with: &mut dyn FnMut(AnyTensor) -> AnyTensor) -> Result<Self> {
                Ok(($(self.$position.replace(with)?,)*))
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

macro_rules! without_tensors {
    ($($plain:ty),*) => {$(
        impl Tensors for $plain {
            fn replace(self, _: &mut dyn FnMut(AnyTensor) -> AnyTensor) -> Result<Self> {
                Ok(self)
            }
        }
    )*};
}

without_tensors!((), bool, usize, i64, f32, f64);

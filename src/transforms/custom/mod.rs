//! Operations of your own, with a hand-written backward.
//!
//! An op is *traceable* unless it says that it is [`Opaque`]. A traceable op's forward and backward
//! are captured, and fuse with what is around them. An opaque op's are called while the program
//! runs, and may read data. Either way its outputs behave as fresh tensors and it takes inputs and
//! gradients of any strides, so it needs no clone and no `contiguous`.
//!
//! ```
//! use cranegrad::custom::{Context, CustomOp};
//! use cranegrad::{Result, Tensor, grad};
//!
//! /// Rounds, and lets the gradient through as if it had not.
//! struct StraightThrough;
//!
//! impl CustomOp for StraightThrough {
//!     fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
//!         Ok(vec![inputs[0].round()?])
//!     }
//!
//!     fn backward(&self, _: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
//!         Ok(vec![Some(grads[0].clone())])
//!     }
//! }
//!
//! let x = Tensor::from_slice(&[0.4_f32, 2.6], [2])?;
//! let gradient = grad(&x, |x| StraightThrough.call([x])?[0].square()?.sum_all())?;
//! assert_eq!(gradient.to_vec::<f32>()?, [0.0, 6.0]);
//! # Ok::<(), cranegrad::Error>(())
//! ```
//!
//! `docs/custom-ops.md` is the guide.

mod backward;
mod call;
pub(crate) mod checkpoint;
mod context;
mod opaque;
mod registry;
mod tangent;

use std::any::Any;
use std::sync::Arc;

pub(crate) use call::call as call_shared;
pub use context::Context;
pub use cranegrad_ir::{Attribute, Attributes};
pub(crate) use opaque::{BACKWARD, by_vmap_rule};
pub use opaque::{Opaque, is_opaque_welcome};
pub(crate) use registry::bind_symbols;
pub use registry::{Registry, attribute};

pub use crate::runtime::isa::InstructionSet;
pub use crate::runtime::memory::prefetch;
pub use crate::runtime::workers::in_parallel;
pub use crate::tensor::trace::named;
use crate::{Result, Tensor};

/// An operation with any number of inputs and outputs. Pass a list as consecutive inputs.
///
/// The op's own fields are settings: a [`jit`](crate::jit) function reads them when it is traced.
/// What changes from call to call should be an input, as a number or a
/// [size](crate::Size::to_tensor) can be.
pub trait CustomOp: Any + Send + Sync {
    /// Computes the outputs. Unless the op is opaque, it may write to its inputs.
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// Gives a gradient for each input, of its shape and dtype, from one for each output. `None`
    /// stands for zeros. It runs only if some gradient is needed.
    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>>;

    /// Saves what backward reads; by default, the inputs. It is traced even if the op is opaque, and
    /// what backward does not use costs nothing in a traceable op.
    fn save(&self, context: &mut Context, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        let _ = outputs;
        inputs.iter().for_each(|input| context.save(input));
        Ok(())
    }

    /// Declares the op opaque, for inputs of these types. By default it is traceable.
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        let _ = inputs;
        Ok(None)
    }

    /// Picks another op to do one direction's work, from the types of `inputs`. That op's `opaque`
    /// counts, and for backward, its `save`. Comparing a dynamic [`Size`](crate::Size) adds a guard.
    fn route(&self, direction: Direction, inputs: &[Tensor]) -> Result<Option<Box<dyn CustomOp>>> {
        let _ = (direction, inputs);
        Ok(None)
    }

    /// Gives a tangent for each output from one for each input, for [`jvp`](crate::jvp). It is traced.
    /// Without it, backward is transposed, which is an error unless that is traceable and linear.
    fn jvp(&self, context: &Context, tangents: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let _ = (context, tangents);
        Ok(None)
    }

    /// Gives an opaque op's outputs for a whole batch, for [`vmap`](crate::vmap()): each input and
    /// output has one more, leading, dim. It is traced. Without it, a pure op runs once for each
    /// example, and any other is an error. A traceable op needs no rule.
    fn vmap(&self, inputs: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let _ = inputs;
        Ok(None)
    }

    /// The name in errors and in the IR; by default, that of the type.
    fn name(&self) -> &str {
        let path = std::any::type_name::<Self>().split('<').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or_default()
    }

    /// The settings to print in the IR, from which a [`Registry`] makes the op again.
    fn attributes(&self) -> Attributes {
        Attributes::default()
    }

    /// Applies the op.
    fn call(self, inputs: impl IntoIterator<Item = impl Into<Tensor>>) -> Result<Vec<Tensor>>
    where
        Self: Sized,
    {
        call::call(Arc::new(self), &inputs.into_iter().map(Into::into).collect::<Vec<_>>())
    }
}

/// The half of an op that is being [routed](CustomOp::route).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Direction {
    /// From inputs to outputs.
    Forward,
    /// From the outputs' gradients to the inputs'.
    Backward,
}

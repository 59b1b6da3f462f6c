//! Nested tensors: lists of tensors whose sizes differ, in one buffer with no padding.
//!
//! `docs/nested.md` is the guide.
//!
//! ```
//! use cranegrad::nested::Nested;
//! use cranegrad::{DType, Tensor};
//!
//! let sentences = Nested::new([Tensor::ones([1, 4], DType::F32)?, Tensor::ones([2, 4], DType::F32)?])?;
//! let scores = sentences.linear(&Tensor::ones([1, 4], DType::F32)?, None)?;
//! assert_eq!(scores.to_padded(-1)?.to_vec::<f32>()?, [4.0, -1.0, 4.0, 4.0]);
//! # Ok::<(), cranegrad::Error>(())
//! ```

mod elementwise;
mod layers;
mod pad;

use std::fmt;

use cranegrad::custom::named;
use cranegrad::tree::{Leaves, Visitor};
use cranegrad::{DType, Result, Size, Tensor, Tree};

pub use elementwise::Operand;

use super::rules::{require, scalar};

/// One or more float *components* of one dtype and rank, whose sizes may differ in any dim.
///
/// Dim 0 counts the components, and dim `d` is a component's dim `d - 1`. Like a [`Tensor`], it is
/// a cheap handle. As a [`Tree`], its one leaf is [`values`](Nested::values), and all its sizes are
/// dynamic: a [`jit`](cranegrad::jit) function compiles once for each number of components.
#[derive(Clone)]
pub struct Nested {
    /// In row-major order, the components' elements end to end. A layer leaves it as rows, since
    /// what follows fuses best in that shape.
    values: Tensor,
    shapes: Vec<Vec<Size>>,
}

impl Nested {
    /// Copies the `components` into one buffer.
    pub fn new(components: impl IntoIterator<Item = impl Into<Tensor>>) -> Result<Nested> {
        let components: Vec<Tensor> = components.into_iter().map(Into::into).collect();
        named("nested", &components, || {
            require!(!components.is_empty(), Argument, "there must be a component");
            let (dtype, rank) = (components[0].dtype(), components[0].rank());
            require!(components.iter().all(|x| x.dtype() == dtype), DType, "the dtypes differ");
            require!(components.iter().all(|x| x.rank() == rank), Shape, "the ranks differ");
            require!(dtype.is_float(), DType, "the components must be floats");
            require!(rank > 0, Shape, "a component must have a dim");
            Nested::pack(&components)
        })
    }

    fn pack(components: &[Tensor]) -> Result<Nested> {
        let shapes = components.iter().map(Tensor::sizes).collect();
        Ok(Nested { values: Tensor::cat_flat(components)?, shapes })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.values.dtype()
    }

    /// The number of dims: one more than a component has.
    pub fn rank(&self) -> usize {
        self.shapes[0].len() + 1
    }

    /// The sizes of each component. A dynamic size stays dynamic.
    pub fn sizes(&self) -> &[Vec<Size>] {
        &self.shapes
    }

    /// A vector that views all the elements: each component's in row-major order, end to end.
    pub fn values(&self) -> Result<Tensor> {
        self.values.flatten(0, -1)
    }

    /// The components, as views. `dim` must be 0.
    pub fn unbind(&self, dim: i64) -> Result<Vec<Tensor>> {
        named("nested_unbind", [&self.values], || {
            require!(self.axis(dim)? == 0, Argument, "only dim 0 can be unbound, not dim {dim}");
            self.components()
        })
    }

    fn components(&self) -> Result<Vec<Tensor>> {
        let lengths = self.shapes.iter().map(|shape| shape.iter().product::<Size>());
        let pieces = self.values()?.split(lengths, 0)?;
        pieces.iter().zip(&self.shapes).map(|(piece, shape)| piece.reshape(shape)).collect()
    }

    /// A view that swaps two dims of each component. Neither may be dim 0.
    pub fn transpose(&self, dim0: i64, dim1: i64) -> Result<Nested> {
        named("nested_transpose", [&self.values], || {
            let (a, b) = (self.component_axis(dim0)?, self.component_axis(dim1)?);
            if a == b {
                return Ok(self.clone());
            }
            let mut order: Vec<_> = (0..self.rank() as i64 - 1).collect();
            order.swap(a, b);
            let mut shapes = self.shapes.clone();
            shapes.iter_mut().for_each(|shape| shape.swap(a, b));
            Ok(Nested { values: self.values()?.permute_blocks(&self.shapes, &order)?, shapes })
        })
    }

    /// Whether the components are known to lie row-major and end to end, as all but transposed
    /// ones are.
    pub fn is_contiguous(&self) -> bool {
        self.values.is_contiguous()
    }

    /// This very tensor if it [is contiguous](Nested::is_contiguous), and otherwise a copy that is.
    /// No operation needs that: the compiler repacks where it must.
    pub fn contiguous(&self) -> Result<Nested> {
        named("nested_contiguous", [&self.values], || Ok(self.with(self.values.contiguous()?)))
    }

    /// Other `values` in the same shapes.
    fn with(&self, values: Tensor) -> Nested {
        Nested { values, shapes: self.shapes.clone() }
    }

    /// `dim` counted from the front.
    fn axis(&self, dim: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        require!((-rank..rank).contains(&dim), Index, "dim {dim} is out of range for rank {rank}");
        Ok(dim.rem_euclid(rank) as usize)
    }

    /// The dim of a component that `dim` names.
    fn component_axis(&self, dim: i64) -> Result<usize> {
        let axis = self.axis(dim)?;
        require!(axis > 0, Argument, "dim {dim} counts the components; it must lie within them");
        Ok(axis - 1)
    }
}

/// The numbers in `shape`, for an error. In a trace, this ties the program to them.
fn shown(shape: &[Size]) -> Vec<i64> {
    shape.iter().map(Size::get).collect()
}

impl Tree for Nested {
    fn visit(&self, visitor: &mut Visitor) {
        // Only a tensor whose trace has ended fails here, and whatever uses the leaf reports that.
        let values = self.values().and_then(|values| values.independent(0));
        let values = values.as_ref().unwrap_or(&self.values);
        visitor.field(&".values()", |visitor| values.visit(visitor));
        visitor.field(&".sizes()", |visitor| self.shapes.visit(visitor));
    }

    fn rebuild(&self, leaves: &mut Leaves) -> Nested {
        Nested { values: self.values.rebuild(leaves), shapes: self.shapes.rebuild(leaves) }
    }
}

/// Shows the dtype and the components' sizes, and computes nothing.
impl fmt::Debug for Nested {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Nested({}{:?})", self.dtype(), self.shapes)
    }
}

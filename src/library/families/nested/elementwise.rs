//! Operations on each element. They work on the whole buffer at once.

use cranegrad::custom::named;
use cranegrad::{GeluApproximation, Result, Size, Tensor};

use super::{Nested, require, shown};

/// What can be added to a [`Nested`], or multiplied with it: a number, a tensor of rank 0, or a
/// `&Nested` whose components have the same shapes.
pub struct Operand(ScalarOrNested);

enum ScalarOrNested {
    Scalar(Tensor),
    Nested(Nested),
}

impl<T: Into<Tensor>> From<T> for Operand {
    fn from(scalar: T) -> Operand {
        Operand(ScalarOrNested::Scalar(scalar.into()))
    }
}

impl From<&Nested> for Operand {
    fn from(nested: &Nested) -> Operand {
        Operand(ScalarOrNested::Nested(nested.clone()))
    }
}

impl Nested {
    /// [`Tensor::relu`] of each component.
    pub fn relu(&self) -> Result<Nested> {
        self.unary("nested_relu", Tensor::relu)
    }

    /// [`Tensor::silu`] of each component.
    pub fn silu(&self) -> Result<Nested> {
        self.unary("nested_silu", Tensor::silu)
    }

    /// [`Tensor::gelu`] of each component.
    pub fn gelu(&self) -> Result<Nested> {
        self.unary("nested_gelu", Tensor::gelu)
    }

    /// [`Tensor::gelu_with`] of each component.
    pub fn gelu_with(&self, approximation: GeluApproximation) -> Result<Nested> {
        self.unary("nested_gelu", |x| x.gelu_with(approximation))
    }

    /// The sum, element by element.
    pub fn add(&self, other: impl Into<Operand>) -> Result<Nested> {
        self.binary("nested_add", other.into(), |a, b| a.add(b))
    }

    /// The product, element by element.
    pub fn mul(&self, other: impl Into<Operand>) -> Result<Nested> {
        self.binary("nested_mul", other.into(), |a, b| a.mul(b))
    }

    fn unary(&self, name: &str, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Nested> {
        named(name, [&self.values], || Ok(self.with(function(&self.values)?)))
    }

    fn binary(
        &self,
        name: &str,
        other: Operand,
        function: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Nested> {
        match other.0 {
            ScalarOrNested::Scalar(scalar) => named(name, [&self.values, &scalar], || {
                require!(scalar.rank() == 0, Shape, "a dense operand must have rank 0");
                Ok(self.with(function(&self.values, &scalar)?))
            }),
            ScalarOrNested::Nested(other) => named(name, [&self.values, &other.values], || {
                self.check_pairs(&other, "must have one shape", |a, b| a == b)?;
                let (a, b) = (&self.values, &other.values);
                let shape = if a.rank() >= b.rank() { a.sizes() } else { b.sizes() };
                Ok(self.with(function(&a.reshape(&shape)?, &b.reshape(&shape)?)?))
            }),
        }
    }

    /// Checks that the shapes of the two tensors' components pair up, and that each pair `fits`.
    pub(super) fn check_pairs(
        &self,
        other: &Nested,
        rule: &str,
        fits: impl Fn(&[Size], &[Size]) -> bool,
    ) -> Result<()> {
        let (count, others) = (self.shapes.len(), other.shapes.len());
        require!(count == others, Shape, "one has {count} components, and the other {others}");
        for (number, (a, b)) in self.shapes.iter().zip(&other.shapes).enumerate() {
            require!(
                fits(a, b),
                Shape,
                "components {number} {rule}, but are {:?} and {:?}",
                shown(a),
                shown(b)
            );
        }
        Ok(())
    }
}

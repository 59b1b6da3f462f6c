//! Matmuls and normalisations. What works row by row takes all the components' rows as one dense
//! tensor; the rest goes component by component.

use cranegrad::custom::named;
use cranegrad::{Result, Size, Tensor};

use super::{Nested, require, shown};

impl Nested {
    /// [`Tensor::linear`] of each component, whose last dim must be `in`, with a `weight` of
    /// `[out, in]` and a `bias` of `[out]`. It is one matmul over all rows, as each gradient is.
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Nested> {
        named("nested_linear", [&self.values, weight].into_iter().chain(bias), || {
            require!(weight.rank() == 2, Shape, "the weight must be a matrix");
            let (outputs, inputs) = (weight.size(0)?, weight.size(1)?);
            let fits = bias.is_none_or(|bias| bias.sizes() == [&outputs]);
            require!(fits, Shape, "the bias must have the shape [{}]", outputs.get());
            let mut result = self.with(self.rows(&[inputs])?.linear(weight, bias)?);
            result.shapes.iter_mut().for_each(|shape| shape[self.rank() - 2] = outputs.clone());
            Ok(result)
        })
    }

    /// [`Tensor::layer_norm`] of each component, whose last dims must be `normalized_shape`.
    pub fn layer_norm(
        &self,
        normalized_shape: impl IntoIterator<Item = impl Into<Size>>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Nested> {
        let shape: Vec<Size> = normalized_shape.into_iter().map(Into::into).collect();
        named("nested_layer_norm", [&self.values].into_iter().chain(weight).chain(bias), || {
            let is_within = (1..self.rank()).contains(&shape.len());
            require!(
                is_within,
                Argument,
                "{:?} must be the sizes of some last dims, without dim 0",
                shown(&shape)
            );
            Ok(self.with(self.rows(&shape)?.layer_norm(&shape, weight, bias, eps)?))
        })
    }

    /// The matrix product of each pair of components, `[.., m, k]` and `[.., k, n]`. Any of these
    /// sizes may be ragged. The leading dims must be equal.
    pub fn matmul(&self, other: &Nested) -> Result<Nested> {
        named("nested_matmul", [&self.values, &other.values], || {
            self.check_pairs(other, "must be [.., m, k] and [.., k, n]", |a, b| match (a, b) {
                ([batch @ .., _, k], [other_batch @ .., other_k, _]) => {
                    batch == other_batch && k == other_k
                }
                _ => false,
            })?;
            let pairs = self.components()?.into_iter().zip(other.components()?);
            Nested::pack(&pairs.map(|(a, b)| a.matmul(&b)).collect::<Result<Vec<_>>>()?)
        })
    }

    /// [`Tensor::softmax`] within each component. `dim` may be ragged, but may not be 0.
    pub fn softmax(&self, dim: i64) -> Result<Nested> {
        named("nested_softmax", [&self.values], || {
            let axis = self.component_axis(dim)?;
            let results = self.components()?.into_iter().map(|x| softmax(&x, axis));
            Nested::pack(&results.collect::<Result<Vec<_>>>()?)
        })
    }

    /// The values as `[rows, ..row]`, if each component's shape ends in `row`.
    fn rows(&self, row: &[Size]) -> Result<Tensor> {
        let leading = self.rank() - 1 - row.len();
        for (number, shape) in self.shapes.iter().enumerate() {
            let fits = shape[leading..] == *row;
            require!(
                fits,
                Shape,
                "component {number} must end in {:?}, but is {:?}",
                shown(row),
                shown(shape)
            );
        }
        // A quotient keeps the count one short expression, however many components there are.
        let width: Size = row.iter().product();
        let count = match width > 0 {
            true => self.values.numel() / width,
            false => {
                self.shapes.iter().map(|shape| shape[..leading].iter().product::<Size>()).sum()
            }
        };
        self.values.reshape([&count].into_iter().chain(row))
    }
}

/// [`Tensor::softmax`], with two more positions that get no weight. A dim of size 1 would need no
/// broadcast, so by tape, each pattern of components with that size would need its own program.
fn softmax(x: &Tensor, axis: usize) -> Result<Tensor> {
    let (dim, wide, mut shape) = (axis as i64, x.dtype().widened(), x.sizes());
    let len = std::mem::replace(&mut shape[axis], 2.into());
    let longer = Tensor::cat([x.to(wide)?, Tensor::full(shape, f64::NEG_INFINITY, wide)?], dim)?;
    longer.softmax(dim)?.narrow(dim, 0, len)?.to(x.dtype())
}

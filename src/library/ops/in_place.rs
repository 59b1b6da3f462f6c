//! Writes. Each computes its new values from the old ones before it changes any, and gives back the
//! tensor that it wrote.

use super::dims::at_most;
use crate::error::{Result, ensure};
use crate::tensor::trace::{named, op};
use crate::tensor::{Tensor, exclusively};

/// Declares the in-place form of operations.
macro_rules! in_place {
    ($($name:ident = $pure:ident($($tensor:ident),*);)*) => {
        impl Tensor {$(
            #[doc = concat!("[`", stringify!($pure), "`](Tensor::", stringify!($pure), "), written into this tensor.")]
            #[track_caller]
            pub fn $name(&self $(, $tensor: impl Into<Tensor>)*) -> Result<Tensor> {
                $(let $tensor = $tensor.into();)*
                self.assign(stringify!($name), &[$(&$tensor),*], || self.$pure($(&$tensor),*))
            }
        )*}
    };
}

in_place! {
    add_ = add(other);
    sub_ = sub(other);
    mul_ = mul(other);
    div_ = div(other);
    relu_ = relu();
    clamp_ = clamp(min, max);
    clamp_min_ = clamp_min(min);
    clamp_max_ = clamp_max(max);
    masked_fill_ = masked_fill(mask, value);
}

impl Tensor {
    /// Writes `source` into this tensor, broadcast to its shape and converted to its dtype. Outside a
    /// trace, it may be on another device.
    ///
    /// Every view of the same storage shows the write, in a trace too, and on a trace's arguments.
    /// What was computed earlier does not change, and neither does its gradient. It is an error to
    /// write to an expanded tensor, or outside [`no_grad`](crate::no_grad) to a leaf.
    #[track_caller]
    pub fn copy_(&self, source: impl Into<Tensor>) -> Result<Tensor> {
        let source = source.into();
        self.assign("copy_", &[&source], || {
            let near = match (self.placement(), source.placement()) {
                (Some(device), Some(_)) => source.to_device(device)?,
                _ => source.clone(),
            };
            near.to(self.dtype())?.broadcast_to(self.extents())
        })
    }

    /// Sets every element to `value`, a number or a tensor of rank 0. This tensor may be expanded.
    #[track_caller]
    pub fn fill_(&self, value: impl Into<Tensor>) -> Result<Tensor> {
        let value = value.into();
        named("fill_", [self, &value], || {
            let strides = self.strides();
            let mut repeated = (0..self.rank()).filter(|&dim| strides[dim] == 0);
            let first =
                |x: Tensor, dim: usize| x.span(dim, 0, i64::from(at_most(1, &x.extents()[dim])));
            let once = repeated.try_fold(self.clone(), first)?;
            once.assign("fill_", &[&value], || once.full_like(&value)).map(|_| self.clone())
        })
    }

    /// [`index_add`](Tensor::index_add), written into this tensor.
    #[track_caller]
    pub fn index_add_(&self, dim: i64, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        self.assign("index_add_", &[index, source], || self.index_add(dim, index, source))
    }

    #[track_caller]
    fn assign(
        &self,
        name: &str,
        others: &[&Tensor],
        values: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let operands = [self].into_iter().chain(others.iter().copied());
        let update = || {
            let values = op(name, operands.clone(), || {
                let (values, own) = (values()?, self.dtype());
                let dtype = values.dtype();
                let fits = dtype.kind() <= own.kind();
                ensure!(fits, DType, "the result is {dtype}, which {own} cannot hold");
                values.to(own)?.with_shape(self.extents(), "the result")
            })?;
            self.write(&values).map(|()| self.clone())
        };
        named(name, operands.clone(), || exclusively([self], update))
    }
}

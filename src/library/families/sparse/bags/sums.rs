//! Pooling one table, and its two gradients.
//!
//! All three are partial derivatives of one trilinear form:
//!
//! ```text
//! Σ factors[n] · dot(table[indices[n]], pooled[bag of n])
//! ```
//!
//! So the backward of each is the other two, and the kernels have derivatives of every order.

use cranegrad::custom::{Attributes, Context, CustomOp, Direction, Opaque};
use cranegrad::{DType, Result, Size, Tensor};

use super::float::for_dtype;
use super::{NAME, kernels, owners, select_rows};

/// The bags of one table.
#[derive(Clone)]
pub struct Bags {
    /// The `i64` indices of all the tables.
    pub indices: Tensor,
    /// Where each bag starts among those, and where the last ends.
    pub bounds: Tensor,
    /// Whether to take the CPU's kernels. The traceable route visits the other tables' indices too.
    pub has_kernels: bool,
}

impl Bags {
    /// The bags of a custom op whose third and fourth `inputs` are the indices and the bounds.
    pub fn among(inputs: &[Tensor], has_kernels: bool) -> Bags {
        Bags { indices: inputs[2].clone(), bounds: inputs[3].clone(), has_kernels }
    }

    pub fn lengths(&self) -> Result<Tensor> {
        let count = self.count()?;
        self.bounds.narrow(0, 1, &count)?.sub(self.bounds.narrow(0, 0, &count)?)
    }

    fn count(&self) -> Result<Size> {
        Ok(self.bounds.size(0)? - 1)
    }

    /// The weighted sum of each bag's rows, in the dtype of the `factors`.
    pub fn pool(&self, table: &Tensor, factors: &Tensor) -> Result<Tensor> {
        let shape = vec![self.count()?, table.size(1)?];
        if self.has_kernels {
            return self.kernel(Unknown::Pooled, factors.dtype(), shape, [table, factors]);
        }
        let masked = Masked::new(self, &table.size(0)?)?;
        let terms = masked.rows_of(&table.to(factors.dtype())?, &masked.rows)?;
        masked.scatter(&shape[0], &masked.bags, &terms, factors)
    }

    /// The gradient of a table of `rows` rows, as `dtype`, from that of its `pooled` bags.
    pub fn spread(
        &self,
        factors: &Tensor,
        pooled: &Tensor,
        rows: Size,
        dtype: DType,
    ) -> Result<Tensor> {
        if self.has_kernels {
            let shape = vec![rows, pooled.size(1)?];
            return self.kernel(Unknown::Table, dtype, shape, [factors, pooled]);
        }
        let masked = Masked::new(self, &rows)?;
        let terms = masked.rows_of(pooled, &masked.bags)?;
        masked.scatter(&rows, &masked.rows, &terms, factors)?.to(dtype)
    }

    /// The gradient of the factors. It is zero at the indices of other tables.
    pub fn dots(&self, table: &Tensor, pooled: &Tensor) -> Result<Tensor> {
        if self.has_kernels {
            let shape = self.indices.sizes();
            return self.kernel(Unknown::Factors, pooled.dtype(), shape, [table, pooled]);
        }
        let masked = Masked::new(self, &table.size(0)?)?;
        let rows = masked.rows_of(&table.to(pooled.dtype())?, &masked.rows)?;
        rows.mul(masked.rows_of(pooled, &masked.bags)?)?.sum(&[1], false)
    }

    fn kernel(
        &self,
        unknown: Unknown,
        dtype: DType,
        shape: Vec<Size>,
        [a, b]: [&Tensor; 2],
    ) -> Result<Tensor> {
        let inputs = [a, b, &self.indices, &self.bounds, &shape[0].to_tensor()?];
        Ok(Partial { unknown, dtype, output: Some(shape) }.call(inputs)?.remove(0))
    }
}

/// The bag and the row of every index, or 0 for an index of another table.
struct Masked {
    is_own: Tensor,
    bags: Tensor,
    rows: Tensor,
}

impl Masked {
    fn new(of: &Bags, table_rows: &Size) -> Result<Masked> {
        let bags = owners(&of.bounds, &of.indices.size(0)?)?;
        let mut is_own = bags.ge(0)?.logical_and(bags.lt(of.count()?.to_tensor()?)?)?;
        if *table_rows == 0 {
            is_own = is_own.ensure(&is_own.logical_not()?, "a table with no rows has an index")?;
        }
        Ok(Masked {
            bags: bags.r#where(&is_own, 0)?,
            rows: of.indices.r#where(&is_own, 0)?,
            is_own: is_own.unsqueeze(1)?,
        })
    }

    /// The rows of `matrix` at `positions`, with zeros for the indices of other tables.
    fn rows_of(&self, matrix: &Tensor, positions: &Tensor) -> Result<Tensor> {
        select_rows(&with_a_row(matrix)?, positions)?.r#where(&self.is_own, 0)
    }

    /// `count` rows, to which each of `terms` has been added at its position, times its factor.
    fn scatter(
        &self,
        count: &Size,
        positions: &Tensor,
        terms: &Tensor,
        factors: &Tensor,
    ) -> Result<Tensor> {
        let terms = terms.mul(factors.unsqueeze(1)?.r#where(&self.is_own, 0)?)?;
        let zeros = with_a_row(&Tensor::zeros([count, &terms.size(1)?], terms.dtype())?)?;
        zeros.index_add(0, positions, &terms)?.narrow(0, 0, count)
    }
}

/// `matrix`, with a row 0 for the masked indices to name if it has none.
fn with_a_row(matrix: &Tensor) -> Result<Tensor> {
    if matrix.size(0)? == 0 { matrix.pad([0, 0, 0, 1], 0) } else { Ok(matrix.clone()) }
}

/// The argument that the form is differentiated by.
#[derive(Clone, Copy, Debug)]
enum Unknown {
    Table,
    Factors,
    Pooled,
}

/// A kernel. It takes the form's other two arguments, the indices, the bounds and the size of its
/// output's dim 0.
struct Partial {
    unknown: Unknown,
    dtype: DType,
    /// The shape of the result, or `None` for the op that stands in during backward, which is traceable.
    output: Option<Vec<Size>>,
}

impl CustomOp for Partial {
    fn opaque(&self, _: &[Tensor]) -> Result<Option<Opaque>> {
        // SAFETY: the kernels only read their inputs.
        let declared = unsafe { Opaque::default().borrowing(self) };
        Ok(self.output.as_ref().map(|shape| declared.output(self.dtype, shape).pure()))
    }

    fn route(&self, direction: Direction, _: &[Tensor]) -> Result<Option<Box<dyn CustomOp>>> {
        let is_due = direction == Direction::Backward && self.output.is_some();
        Ok(is_due.then(|| Box::new(Partial { output: None, ..*self }) as _))
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (a, b, bags) = (&inputs[0], &inputs[1], [&inputs[2], &inputs[3]]);
        Ok(vec![match self.unknown {
            Unknown::Pooled => for_dtype!(a.dtype(), kernels::pool)(a, b, bags)?,
            Unknown::Factors => for_dtype!(a.dtype(), kernels::dots)(a, b, bags)?,
            Unknown::Table => {
                let rows = inputs[4].item::<i64>()? as usize;
                for_dtype!(self.dtype, kernels::spread)(a, b, bags, rows)?
            }
        }])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        inputs.iter().for_each(|input| context.save(input));
        context.save_shape(outputs[0].sizes());
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let (saved, g) = (context.saved(), &grads[0]);
        let (a, b, bags) = (&saved[0], &saved[1], Bags::among(saved, true));
        let of_table = |factors, pooled| bags.spread(factors, pooled, a.size(0)?, a.dtype());
        let gradient = |input| match (self.unknown, input) {
            (Unknown::Pooled, 0) => of_table(b, g),
            (Unknown::Pooled, _) => bags.dots(a, g),
            (Unknown::Factors, 0) => of_table(g, b),
            (Unknown::Factors, _) => bags.pool(a, g),
            (Unknown::Table, 0) => bags.dots(g, b),
            (Unknown::Table, _) => bags.pool(g, a),
        };
        let is_needed = |input| input < 2 && context.needs_grad(input);
        (0..saved.len())
            .map(|input| is_needed(input).then(|| gradient(input)).transpose())
            .collect()
    }

    fn jvp(&self, context: &Context, tangents: &[Tensor]) -> Result<Option<Vec<Tensor>>> {
        let (saved, shape) = (context.saved(), &context.shapes()[0]);
        let bags = Bags::among(saved, true);
        let mut sum = Tensor::zeros(shape, self.dtype)?;
        for (input, operands) in [(0, [&tangents[0], &saved[1]]), (1, [&saved[0], &tangents[1]])] {
            if context.needs_grad(input) {
                sum = sum.add(bags.kernel(self.unknown, self.dtype, shape.clone(), operands)?)?;
            }
        }
        Ok(Some(vec![sum]))
    }

    fn name(&self) -> &str {
        NAME
    }

    fn attributes(&self) -> Attributes {
        Attributes::default().with("gives", format!("{:?}", self.unknown))
    }
}

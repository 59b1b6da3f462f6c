//! Selecting rows of many tables at once.

use cranegrad::custom::{Context, CustomOp, named};
use cranegrad::{Result, Size, Tensor};

use super::{check_integers, require, select_rows, sizes};

/// Result `t` is the rows `indices[t]` of `inputs[t]`. The inputs share a dtype, but not a shape.
pub fn group_index_select_dim0(inputs: &[Tensor], indices: &[Tensor]) -> Result<Vec<Tensor>> {
    GroupSelect { name: "group_index_select_dim0" }.apply(inputs, indices)
}

/// Selects rows of tables that lie end to end in the vector `input`. Table `t` is row-major, has
/// `rows[t]` by `columns[t]` elements, and takes the next `num_indices[t]` of `indices`.
///
/// The result is a vector too. It lists the selections table by table or, with `interleave`, joined
/// along their columns; each table must then take as many indices.
pub fn batch_index_select_dim0(
    input: &Tensor,
    indices: &Tensor,
    num_indices: impl IntoIterator<Item = impl Into<Size>>,
    rows: impl IntoIterator<Item = impl Into<Size>>,
    columns: impl IntoIterator<Item = impl Into<Size>>,
    interleave: bool,
) -> Result<Tensor> {
    let name = "batch_index_select_dim0";
    let (counts, rows, columns) = (sizes(num_indices), sizes(rows), sizes(columns));
    named(name, [input, indices], || {
        require!(input.rank() == 1, Shape, "the input must be a vector");
        check_integers(indices, "the indices")?;
        let is_complete = rows.len() == counts.len() && columns.len() == counts.len();
        require!(is_complete, Argument, "each table needs an index count, rows and columns");
        let is_legal = [&counts, &rows, &columns].into_iter().flatten().all(|size| *size >= 0);
        require!(is_legal, Argument, "a size is negative");
        let is_even = || counts.iter().all(|count| *count == counts[0]);
        require!(!interleave || is_even(), Argument, "to interleave, {counts:?} must be equal");

        let shapes = || rows.iter().zip(&columns);
        let flat = input.split(shapes().map(|(rows, columns)| rows * columns), 0)?;
        let tables =
            flat.iter().zip(shapes()).map(|(x, (rows, columns))| x.reshape([rows, columns]));
        let tables = tables.collect::<Result<Vec<_>>>()?;
        let picked = GroupSelect { name }.apply(&tables, &indices.split(&counts, 0)?)?;
        match &picked[..] {
            [] => input.copied(),
            _ if interleave => Tensor::cat(picked, 1)?.flatten(0, 1),
            _ => Tensor::cat_flat(picked),
        }
    })
}

/// Its inputs are the members, and then the indices of each.
struct GroupSelect {
    name: &'static str,
}

impl GroupSelect {
    fn apply(self, members: &[Tensor], indices: &[Tensor]) -> Result<Vec<Tensor>> {
        named(self.name, members.iter().chain(indices), || {
            let (wanted, given) = (members.len(), indices.len());
            require!(given == wanted, Argument, "{given} lists of indices for {wanted} inputs");
            for (member, list) in members.iter().zip(indices) {
                require!(member.rank() >= 1, Shape, "each input must have rows");
                require!(member.dtype() == members[0].dtype(), DType, "the inputs' dtypes differ");
                check_integers(list, "the indices")?;
            }
            self.call(members.iter().chain(indices))
        })
    }
}

impl CustomOp for GroupSelect {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (members, indices) = inputs.split_at(inputs.len() / 2);
        let select = |(member, rows): (&Tensor, _)| select_rows(member, rows);
        named(self.name, inputs, || members.iter().zip(indices).map(select).collect())
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], _: &[Tensor]) -> Result<()> {
        let (members, indices) = inputs.split_at(inputs.len() / 2);
        members.iter().for_each(|member| context.save_shape(member.sizes()));
        indices.iter().for_each(|rows| context.save(rows));
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let scattered = |(member, grad): (usize, &Tensor)| {
            let zeros = Tensor::zeros(&context.shapes()[member], grad.dtype())?;
            let rows = &context.saved()[member];
            context.needs_grad(member).then(|| zeros.index_add(0, rows, grad)).transpose()
        };
        grads.iter().enumerate().map(scattered).chain(grads.iter().map(|_| Ok(None))).collect()
    }

    fn name(&self) -> &str {
        self.name
    }
}

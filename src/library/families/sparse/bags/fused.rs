//! Pooling one table, with an optimiser's step in backward.

use cranegrad::custom::{Context, CustomOp, Opaque, is_opaque_welcome, named};
use cranegrad::{Device, Error, ErrorKind, Result, Tensor};

use super::float::for_dtype;
use super::lookups::Lookups;
use super::sums::Bags;
use super::{NAME, kernels};

/// How one table is updated. With a `state` it is by row-wise Adagrad, and otherwise by SGD.
pub struct Update {
    pub rate: Tensor,
    pub eps: Tensor,
    pub state: Option<Tensor>,
}

/// [`Bags::pool`], whose backward does the `update` in place of giving the table a gradient.
pub fn pool(bags: &Bags, table: &Tensor, factors: &Tensor, update: &Update) -> Result<Tensor> {
    let inputs = [table, factors, &bags.indices, &bags.bounds, &update.rate, &update.eps];
    let fused = Fused { has_kernels: bags.has_kernels, patches: is_opaque_welcome([]) };
    Ok(fused.call(inputs.into_iter().chain(&update.state))?.remove(0))
}

/// Takes the table, the factors, the indices, the bounds, the learning rate, `eps` and any state.
struct Fused {
    has_kernels: bool,
    /// Whether the step gives only the rows that change, as it can on any device.
    patches: bool,
}

const STATE: usize = 6;

impl CustomOp for Fused {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let bags = Bags::among(inputs, self.has_kernels);
        named(NAME, inputs, || Ok(vec![bags.pool(&inputs[0], &inputs[1])?]))
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], _: &[Tensor]) -> Result<()> {
        inputs[..STATE].iter().for_each(|input| context.save(input));
        inputs[..1].iter().chain(&inputs[STATE..]).for_each(|input| context.save_mut(input));
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let (saved, live, g) = (context.saved(), context.saved_mut(), &grads[0]);
        let mut gradients = vec![None; STATE + live.len() - 1];
        let bags = Bags::among(saved, self.has_kernels);
        gradients[1] = context.needs_grad(1).then(|| bags.dots(&saved[0], g)).transpose()?;
        if context.needs_grad(0) {
            // The step starts from the present rows: another use of the table may have updated them.
            let old = live.iter().map(Tensor::detach).collect::<Result<Vec<_>>>()?;
            let operands = saved[1..].iter().chain(grads).map(Tensor::detach);
            let operands = operands.collect::<Result<Vec<_>>>()?;
            let new = match self.patches {
                true => StepKernel.call([operands, old].concat())?,
                false => dense_step(&bags, &operands, &old)?,
            };
            live.iter().zip(new).try_for_each(|(live, new)| live.copy_(new).map(drop))?;
        }
        Ok(gradients)
    }

    fn name(&self) -> &str {
        NAME
    }
}

/// The new table and any new state, from the `old` ones and the first six inputs of a [`StepKernel`].
fn dense_step(bags: &Bags, operands: &[Tensor], old: &[Tensor]) -> Result<Vec<Tensor>> {
    let (factors, rate, eps, g) = (&operands[0], &operands[3], &operands[4], &operands[5]);
    let (rows, wide) = (old[0].size(0)?, g.dtype());
    let gradient = bags.spread(factors, g, rows.clone(), wide)?;
    let ones = Tensor::ones([g.size(0)?, 1.into()], wide)?;
    let is_touched = bags.spread(&factors.full_like(1)?, &ones, rows, wide)?.gt(0)?;

    let (mut rate, mut new_state) = (rate.clone(), None);
    if let Some(state) = old.get(1) {
        let mean_square =
            gradient.square()?.sum(&[1], false)?.div(g.size(1)?.max(1).to_tensor()?)?;
        let sums = state.to(wide)?.add(mean_square)?;
        rate = rate.div(sums.sqrt()?.add(eps)?)?.unsqueeze(1)?;
        new_state = Some(sums.to(state.dtype())?.r#where(&is_touched.squeeze(1)?, state)?);
    }
    let stepped = old[0].to(wide)?.sub(gradient.mul(rate)?)?.to(old[0].dtype())?;
    Ok([stepped.r#where(&is_touched, &old[0])?].into_iter().chain(new_state).collect())
}

/// The patches of a [`StepKernel`] on a GPU: the dense step of a table that has only the rows which are used.
fn compact_step(inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let lookups = Lookups::new([&inputs[1], &inputs[2]], inputs[TABLE].shape()[0])?;
    let own = lookups.positions(0..lookups.bags());
    let (mut rows, mut indices) = (Vec::new(), vec![0; own.len()]);
    for uses in lookups.by_row().chunk_by(|a, b| a.row == b.row) {
        uses.iter().for_each(|used| indices[used.position - own.start] = rows.len() as i64);
        rows.push(uses[0].row as i64);
    }
    let uploaded =
        |list: &[i64]| Tensor::from_slice(list, [list.len()])?.to_device(inputs[TABLE].device());
    let (rows, indices) = (uploaded(&rows)?, uploaded(&indices)?);
    let bags = Bags { indices, bounds: inputs[2].sub(own.start as i64)?, has_kernels: false };
    let operands = [&[inputs[0].narrow(0, own.start, own.len())?], &inputs[1..TABLE]].concat();
    let old = inputs[TABLE..].iter().map(|whole| whole.index_select(0, &rows));
    let new = dense_step(&bags, &operands, &old.collect::<Result<Vec<_>>>()?)?;
    Ok(new.into_iter().flat_map(|values| [rows.clone(), values]).collect())
}

/// The optimiser's step as a kernel, which gives only the rows that change. It takes the factors, the
/// indices, the bounds, the learning rate, `eps`, the pooled gradient, the table and any state.
struct StepKernel;

const TABLE: usize = 6;

impl CustomOp for StepKernel {
    fn opaque(&self, inputs: &[Tensor]) -> Result<Option<Opaque>> {
        let patch = |declared: Opaque, input| declared.output_patching(inputs, input);
        (TABLE..inputs.len()).try_fold(Opaque::default().pure().accepts_cuda(), patch).map(Some)
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if inputs[TABLE].device() != Device::Cpu {
            return compact_step(inputs);
        }
        let (rate, eps) = (inputs[3].clone(), inputs[4].clone());
        let update = Update { rate, eps, state: inputs.get(TABLE + 1).cloned() };
        let step = for_dtype!(inputs[TABLE].dtype(), kernels::step);
        step(&inputs[TABLE], &inputs[0], &inputs[5], [&inputs[1], &inputs[2]], &update)
    }

    fn backward(&self, _: &Context, _: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        Err(Error::new(ErrorKind::Gradient, "an optimiser's step has no gradient"))
    }

    fn name(&self) -> &str {
        "table_batched_embedding_bag_step"
    }
}

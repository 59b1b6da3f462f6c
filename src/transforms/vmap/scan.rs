//! Loops and branches over a batch.

use cranegrad_ir::{DType, Guard, Scan, Size};

use super::replay::{Item, replay};
use crate::error::Result;
use crate::tensor::Tensor;
use crate::tensor::trace::Recording;
use crate::tensor::trace::scan::{record_step, run_steps};

/// In a sequence, the batch dim goes second, behind the positions. A carry gets it only if some step
/// makes it differ by example, which none does to a generator's counter.
///
/// A guard that differs by example gets another before it, which says whether any example goes on.
pub(super) fn batched(scan: &Scan, operands: &[Item], size: &Size) -> Result<Vec<Item>> {
    let [first, xs, shared] = scan.parts(operands);
    let mut first = first.to_vec();
    loop {
        let diverges =
            |guard: Guard, part: &[Item]| scan.guard == Some(guard) && part[0].is_batched;
        let (by_carry, by_sequence) =
            (diverges(Guard::Carry, &first), diverges(Guard::Sequence, xs));
        if by_carry || by_sequence {
            // Every carry will differ. To learn that by tracing would double the work at each level of nesting.
            for carry in first.iter_mut().filter(|carry| !carry.is_batched) {
                *carry = carry.widened(size)?;
            }
        }
        let mut starts: Vec<_> = first.iter().map(|item| item.tensor.clone()).collect();
        let mut sequences = xs.iter().map(swapped).collect::<Result<Vec<_>>>()?;
        if by_carry {
            starts.insert(0, starts[0].any(&[0], false)?);
        } else if by_sequence {
            sequences.insert(0, sequences[0].any(&[1], false)?);
        }

        let step = |carries: Vec<Tensor>, positions: Vec<Tensor>| {
            let (carries, positions) =
                (&carries[by_carry.into()..], &positions[by_sequence.into()..]);
            let own = carries.iter().chain(positions).zip(first.iter().chain(xs));
            let args = own.map(|(tensor, like)| Item { tensor: tensor.clone(), ..*like });
            let args: Vec<_> = args.chain(shared.iter().cloned()).collect();
            let mut results = match by_carry || by_sequence {
                true => masked_step(scan, &args, size)?,
                false => replay(&scan.body, args.into_iter(), size)?,
            };
            for ((next, first), carry) in results.iter_mut().zip(&first).zip(carries) {
                if first.is_batched {
                    *next = next.widened(size)?;
                } else if next.is_batched {
                    // The step will be traced again, so any value of the carry's type will do.
                    next.tensor = carry.clone();
                }
            }
            let (mut tensors, are_batched): (Vec<_>, Vec<_>) =
                results.into_iter().map(|item| (item.tensor, item.is_batched)).unzip();
            if by_carry {
                tensors.insert(0, tensors[0].any(&[0], false)?);
            }
            Ok((tensors, are_batched))
        };
        let Recording { graph, captures, output: are_batched } =
            record_step(&starts, &sequences, step)?;
        let mut is_settled = true;
        for (carry, &is_batched) in first.iter_mut().zip(&are_batched) {
            if is_batched && !carry.is_batched {
                *carry = carry.widened(size)?;
                is_settled = false;
            }
        }
        if is_settled {
            let mut results = run_steps(&graph, [&starts, &sequences, &captures], scan.course())?;
            let mut items = Item::all(results.split_off(by_carry.into()), are_batched);
            for output in &mut items[scan.carries..] {
                output.tensor = swapped(output)?;
            }
            return Ok(items);
        }
    }
}

fn swapped(x: &Item) -> Result<Tensor> {
    if x.is_batched { x.tensor.transpose(0, 1) } else { Ok(x.tensor.clone()) }
}

/// A step that only some examples take. The others compute on the data of one that does, with no gradient.
/// Their own might fail a check, or give a slope that is not finite.
fn masked_step(scan: &Scan, args: &[Item], size: &Size) -> Result<Vec<Item>> {
    let takes = &args[scan.guard_position().expect("it has a guard")].tensor;
    let donor = takes.to(DType::U8)?.argmax(0, true)?;
    let chosen = |taken: &Tensor, otherwise: Tensor| {
        let mut shape = vec![Size::from(1); taken.rank()];
        shape[0] = size.clone();
        taken.r#where(&takes.reshape_to(&shape)?, otherwise)
    };
    let safe = |arg: &Item| match arg.is_batched {
        true => Ok(Item {
            tensor: chosen(&arg.tensor, arg.tensor.detach()?.index_select(0, &donor)?)?,
            ..*arg
        }),
        false => Ok(arg.clone()),
    };
    let results =
        replay(&scan.body, args.iter().map(safe).collect::<Result<Vec<_>>>()?.into_iter(), size)?;
    let masked = |(at, result): (usize, Item)| {
        let next = result.batched(size)?;
        let otherwise =
            if at < scan.carries { args[at].batched(size)? } else { Tensor::zeros_of(next.ty())? };
        Ok(Item { tensor: chosen(&next, otherwise)?, is_batched: true })
    };
    results.into_iter().enumerate().map(masked).collect()
}

//! The CPU's kernels for one table. Each sum has a fixed order, so threads change no result.

use std::iter::zip;
use std::ops::Range;

use cranegrad::custom::{in_parallel, prefetch};
use cranegrad::{Elements, Result, Tensor};

use super::float::{Stored, Wide, for_dtype};
use super::fused::Update;
use super::lookups::{Lookups, Use};

/// About how many elements are worth a task.
const TASK_ELEMENTS: usize = 1 << 16;
/// How many rows ahead to prefetch. Rows lie anywhere, so the processor cannot guess them.
const LOOKAHEAD: usize = 16;

struct Matrix<T> {
    elements: Elements<T>,
    rows: usize,
    width: usize,
}

impl<T: cranegrad::Element> Matrix<T> {
    fn new(tensor: &Tensor) -> Result<Matrix<T>> {
        let shape = tensor.shape();
        Ok(Matrix { elements: tensor.as_slice()?, rows: shape[0], width: shape[1] })
    }

    fn view(&self) -> Rows<'_, T> {
        Rows { elements: &self.elements, width: self.width }
    }
}

/// A borrowed [`Matrix`], which spares inner loops the dereference of its [`Elements`].
#[derive(Clone, Copy)]
struct Rows<'a, T> {
    elements: &'a [T],
    width: usize,
}

impl<'a, T> Rows<'a, T> {
    fn get(&self, row: usize) -> &'a [T] {
        &self.elements[row * self.width..][..self.width]
    }

    /// Starts to load `row`, if there is one. It may be an index of another table.
    fn prefetch(&self, row: Option<usize>) {
        let start = row.and_then(|row| self.elements.get(row.wrapping_mul(self.width)..));
        prefetch(start.and_then(|start| start.get(..self.width)).unwrap_or_default());
    }
}

/// How many of `items`, which have this many `elements` in all, make a task.
fn per_task(items: usize, elements: usize) -> usize {
    items.div_ceil(elements.div_ceil(TASK_ELEMENTS).max(1)).max(1)
}

pub fn pool<T: Stored>(table: &Tensor, factors: &Tensor, bags: [&Tensor; 2]) -> Result<Tensor> {
    let (table, factors) = (Matrix::<T>::new(table)?, factors.as_slice::<T::Wide>()?);
    let (lookups, rows, factors) = (Lookups::new(bags, table.rows)?, table.view(), &*factors);
    let (count, width) = (lookups.bags(), table.width.max(1));
    let per_task = per_task(count, lookups.positions(0..count).len() * width);
    Tensor::build([count, table.width], |pooled: &mut [T::Wide]| {
        in_parallel(pooled.chunks_mut(per_task * width).enumerate(), |(task, pooled)| {
            for (bag, sums) in (task * per_task..).zip(pooled.chunks_mut(width)) {
                for Use { row, position, .. } in lookups.uses(bag) {
                    rows.prefetch(lookups.row(position + LOOKAHEAD));
                    let factor = factors[position];
                    zip(&mut *sums, rows.get(row)).for_each(|(sum, x)| *sum += factor * x.widen());
                }
            }
        });
        Ok(())
    })
}

pub fn dots<T: Stored>(table: &Tensor, pooled: &Tensor, bags: [&Tensor; 2]) -> Result<Tensor> {
    let (table, pooled) = (Matrix::<T>::new(table)?, Matrix::<T::Wide>::new(pooled)?);
    let (lookups, rows, pooled) = (Lookups::new(bags, table.rows)?, table.view(), pooled.view());
    let (count, own) = (lookups.bags(), lookups.positions(0..lookups.bags()));
    let per_task = per_task(count, own.len() * table.width);
    Tensor::build(bags[0].shape(), |dots: &mut [T::Wide]| {
        let mut rest = &mut dots[own];
        let tasks = (0..count).step_by(per_task).filter_map(|first| {
            let bags = first..count.min(first + per_task);
            Some((rest.split_off_mut(..lookups.positions(bags.clone()).len())?, bags))
        });
        in_parallel(tasks, |(dots, bags)| {
            for (dot, used) in dots.iter_mut().zip(bags.flat_map(|bag| lookups.uses(bag))) {
                rows.prefetch(lookups.row(used.position + LOOKAHEAD));
                let pairs = zip(rows.get(used.row), pooled.get(used.bag));
                *dot = pairs.map(|(x, &g)| x.widen() * g).sum();
            }
        });
        Ok(())
    })
}

/// The rows that were used, and what their gradients are summed from.
struct Gradient<W> {
    uses: Vec<Use>,
    /// Where the uses of each row start, and where the last end.
    starts: Vec<usize>,
    factors: Elements<W>,
    pooled: Matrix<W>,
}

impl<W: Wide> Gradient<W> {
    fn new(factors: &Tensor, pooled: &Tensor, bags: [&Tensor; 2], rows: usize) -> Result<Self> {
        let uses = Lookups::new(bags, rows)?.by_row();
        let is_first = |&at: &usize| at == 0 || uses[at - 1].row != uses[at].row;
        let starts = (0..uses.len()).filter(is_first).chain([uses.len()]).collect();
        Ok(Gradient { uses, starts, factors: factors.as_slice()?, pooled: Matrix::new(pooled)? })
    }

    fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The row that is `number`th among those that were used.
    fn row(&self, number: usize) -> Option<usize> {
        Some(self.uses.get(*self.starts.get(number)?)?.row)
    }

    fn per_task(&self) -> usize {
        per_task(self.len(), self.uses.len() * self.pooled.width)
    }

    /// Calls `visit(number, row, gradient)` for each of these `numbers` among the used rows.
    fn for_each(&self, numbers: Range<usize>, mut visit: impl FnMut(usize, usize, &[W])) {
        let (factors, pooled) = (&*self.factors, self.pooled.view());
        let mut sums = vec![W::default(); pooled.width];
        for number in numbers {
            let uses = &self.uses[self.starts[number]..self.starts[number + 1]];
            sums.fill(W::default());
            for used in uses {
                let factor = factors[used.position];
                sums.iter_mut().zip(pooled.get(used.bag)).for_each(|(sum, &g)| *sum += factor * g);
            }
            visit(number, uses[0].row, &sums);
        }
    }
}

pub fn spread<T: Stored>(
    factors: &Tensor,
    pooled: &Tensor,
    bags: [&Tensor; 2],
    rows: usize,
) -> Result<Tensor> {
    let gradient = Gradient::<T::Wide>::new(factors, pooled, bags, rows)?;
    let (count, width, per_task) = (gradient.len(), gradient.pooled.width, gradient.per_task());
    Tensor::build([rows, width], |mut rest: &mut [T]| {
        let mut next_row = 0;
        let tasks = (0..count).step_by(per_task).filter_map(|first| {
            let numbers = first..count.min(first + per_task);
            let first_row =
                std::mem::replace(&mut next_row, gradient.row(numbers.end).unwrap_or(rows));
            Some((rest.split_off_mut(..(next_row - first_row) * width)?, first_row, numbers))
        });
        in_parallel(tasks, |(own, first_row, numbers)| {
            gradient.for_each(numbers, |_, row, sums| {
                let target = own[(row - first_row) * width..].iter_mut();
                target.zip(sums).for_each(|(out, &sum)| *out = T::narrow(sum));
            });
        });
        Ok(())
    })
}

/// The rows that an optimiser's step changes and their new values, for the table and for any state.
pub fn step<T: Stored>(
    table: &Tensor,
    factors: &Tensor,
    pooled: &Tensor,
    bags: [&Tensor; 2],
    update: &Update,
) -> Result<Vec<Tensor>> {
    let table = Matrix::<T>::new(table)?;
    let gradient = Gradient::<T::Wide>::new(factors, pooled, bags, table.rows)?;
    let (rate, eps) = (update.rate.item::<T::Wide>()?, update.eps.item::<T::Wide>()?);
    let (count, per_task) = (gradient.len(), gradient.per_task());
    let (old, width) = (table.view(), table.width);
    let rows: Vec<_> =
        (0..count).filter_map(|number| gradient.row(number)).map(|row| row as i64).collect();
    let read_state = |state: &Tensor| for_dtype!(state.dtype(), read)(state, &rows);
    let mut state = update.state.as_ref().map(read_state).transpose()?.unwrap_or_default();

    let values = Tensor::build([count, width], |values: &mut [T]| {
        let mut states = state.chunks_mut(per_task);
        let tasks = values.chunks_mut(per_task * width.max(1)).enumerate();
        in_parallel(tasks.map(|task| (task, states.next())), |((task, values), mut state)| {
            let first = task * per_task;
            gradient.for_each(first..count.min(first + per_task), |number, row, sums| {
                old.prefetch(rows.get(number + LOOKAHEAD).map(|&row| row as usize));
                let rate = match &mut state {
                    Some(state) => rate / (adagrad(&mut state[number - first], sums) + eps),
                    None => rate,
                };
                for (new, (x, &sum)) in
                    zip(&mut values[(number - first) * width..], zip(old.get(row), sums))
                {
                    *new = T::narrow(x.widen() - sum * rate);
                }
            });
        });
        Ok(())
    })?;
    let rows = Tensor::from_vec(rows, [count])?;
    let mut patches = vec![rows.clone(), values];
    if let Some(old) = &update.state {
        patches.extend([rows, for_dtype!(old.dtype(), rounded)(&state)?]);
    }
    Ok(patches)
}

/// Adds the mean square of `gradient` to `state`, and gives the root of that.
fn adagrad<W: Wide>(state: &mut f64, gradient: &[W]) -> W {
    let squares: W = gradient.iter().map(|&x| x * x).sum();
    let sum = W::rounded(*state) + squares / W::rounded(gradient.len() as f64);
    *state = sum.into();
    // A root that is taken in `f64` rounds to the very root that `f32` gives.
    W::rounded(state.sqrt())
}

fn read<S: Stored>(state: &Tensor, rows: &[i64]) -> Result<Vec<f64>> {
    let state = &*state.as_slice::<S>()?;
    Ok(rows.iter().map(|&row| state[row as usize].widen().into()).collect())
}

fn rounded<S: Stored>(state: &[f64]) -> Result<Tensor> {
    Tensor::from_vec(state.iter().map(|&x| S::narrow(S::Wide::rounded(x))).collect(), [state.len()])
}

//! Computing lazy values: finding the work that they wait for, and running it as one program.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::graph_key::{self, KeyBuilder};
use super::{LazyValue, Progress, Recipe, computes, stepwise};
use crate::error::Result;
use crate::runtime::device::Device;
use crate::runtime::lock;

/// Computes whichever of `values` are pending, in one program for each device.
pub(crate) fn force_all<'a>(values: impl IntoIterator<Item = &'a LazyValue>) -> Result<()> {
    let is_unknown = |lazy: &&LazyValue| !matches!(*lock(&lazy.0.state), Progress::Known(_));
    let mut roots: Vec<_> = values.into_iter().filter(is_unknown).collect();
    let mut gpus = roots.iter().filter_map(|root| root.placement());
    let device = gpus.find(|&device| device != Device::Cpu).unwrap_or_default();
    let is_elsewhere = |root: &mut &LazyValue| root.placement().is_some_and(|own| own != device);
    let others: Vec<_> = roots.extract_if(.., is_elsewhere).collect();
    loop {
        let Some(work) = PendingWork::find(&roots) else {
            std::thread::yield_now();
            continue;
        };
        let on_cpu = if device == Device::Cpu { Vec::new() } else { work.scalars_from_cpu_data() };
        if on_cpu.is_empty() {
            work.run(&roots, device)?;
            return if others.is_empty() { Ok(()) } else { force_all(others) };
        }
        drop(work);
        force_all(on_cpu.iter().collect::<Vec<_>>())?;
    }
}

/// Lazy values by identity, each after its operands.
struct PendingWork(IndexMap<usize, (LazyValue, Progress), FxBuildHasher>);

impl PendingWork {
    /// All that `roots` wait for, and the known lazy values that it reads. Fails while another thread is
    /// overwriting one of those: that thread is computing what reads it.
    fn find(roots: &[&LazyValue]) -> Option<PendingWork> {
        let mut values = IndexMap::default();
        // A pending lazy value is met twice: to find its recipe, and again once its operands are listed.
        let mut stack: Vec<_> = roots.iter().rev().map(|&root| (root.clone(), None)).collect();
        while let Some((lazy, seen)) = stack.pop() {
            if values.contains_key(&lazy.identity()) {
                continue;
            }
            let is_new = seen.is_none();
            match seen.unwrap_or_else(|| lock(&lazy.0.state).clone()) {
                Progress::Lent => return None,
                Progress::Pending(recipe) if is_new => {
                    stack.push((lazy, Some(Progress::Pending(recipe.clone()))));
                    stack.extend(recipe.operands.iter().rev().map(|x| (x.clone(), None)));
                }
                state => drop(values.insert(lazy.identity(), (lazy, state))),
            }
        }
        Some(PendingWork(values))
    }

    fn position(&self, lazy: &LazyValue) -> usize {
        self.0.get_index_of(&lazy.identity()).expect("operands and roots are listed")
    }

    fn recipes(&self) -> impl DoubleEndedIterator<Item = (usize, &LazyValue, &Recipe)> {
        self.0.values().enumerate().filter_map(|(position, (lazy, state))| match state {
            Progress::Pending(recipe) => Some((position, lazy, &**recipe)),
            _ => None,
        })
    }

    /// The values that could go anywhere, but are still to be computed from data in CPU memory.
    fn scalars_from_cpu_data(&self) -> Vec<LazyValue> {
        let is_on_cpu = |operand: &LazyValue| operand.placement() == Some(Device::Cpu);
        let scalars = self.recipes().filter(|(_, lazy, recipe)| {
            lazy.placement().is_none() && recipe.operands.iter().any(is_on_cpu)
        });
        scalars.map(|(_, lazy, _)| lazy.clone()).collect()
    }

    /// For each lazy value, whether anything but this work can reach it afterwards. A view costs nothing
    /// to take again, so to hold one is to hold its base.
    ///
    /// This work has one handle on each value, and its recipes have one on each operand. Any other is
    /// someone else's. A new one can come only from another thread's walk over the same recipes, and
    /// that stops at a value which is lent. So a value that is not held is gone once the results are in.
    fn held(&self) -> Vec<bool> {
        let mut own_handles = vec![1; self.0.len()];
        let operands = self.recipes().flat_map(|(.., recipe)| &recipe.operands);
        operands.for_each(|operand| own_handles[self.position(operand)] += 1);
        let handles = self.0.values().map(|(lazy, _)| Arc::strong_count(&lazy.0));
        let mut held: Vec<_> = handles.zip(own_handles).map(|(all, own)| all > own).collect();
        let views = self.recipes().rev().filter(|(.., recipe)| recipe.op.is_view());
        for (position, _, recipe) in views {
            held[self.position(&recipe.operands[0])] |= held[position];
        }
        held
    }

    fn run(mut self, roots: &[&LazyValue], device: Device) -> Result<()> {
        let held = self.held();
        let mut is_wanted = vec![false; held.len()];
        for (at, _, recipe) in self.recipes() {
            is_wanted[at] = held[at] && computes(&recipe.op);
        }
        roots.iter().for_each(|root| is_wanted[self.position(root)] = true);
        let wanted: Vec<_> =
            self.recipes().map(|(at, ..)| at).filter(|&at| is_wanted[at]).collect();
        if wanted.is_empty() {
            return Ok(());
        }

        let mut key = KeyBuilder::default();
        for (lazy, state) in self.0.values() {
            match state {
                Progress::Pending(recipe) => {
                    let operands = recipe.operands.iter().map(|x| self.position(x));
                    key.step(&recipe.op, &recipe.origin, operands, lazy.ty())?;
                }
                Progress::Known(array) => key.input(array.clone()),
                Progress::Lent => unreachable!("`find` lists no value that is lent"),
            }
        }
        let is_worthwhile = || {
            let work: Vec<_> = self.recipes().map(|(_, lazy, recipe)| (lazy, recipe)).collect();
            stepwise::is_worth_compiling(&work)
        };
        let program = graph_key::program(key, &wanted, device, is_worthwhile)?;
        let Some((entry, sizes, mut inputs)) = program else {
            let values =
                self.recipes().map(|(at, lazy, _)| (lazy.clone(), is_wanted[at])).collect();
            drop(self);
            return stepwise::run(values);
        };

        let mut lent = Vec::new();
        for (input, &position) in entry.input_positions.iter().enumerate() {
            let (lazy, seen) = &mut self.0[position];
            let is_last_use = matches!(seen, Progress::Known(_)) && !held[position];
            if is_last_use && entry.program.overwrites(input) {
                *seen = Progress::Lent;
                let previous = std::mem::replace(&mut *lock(&lazy.0.state), Progress::Lent);
                if matches!(previous, Progress::Known(_)) {
                    lent.push((position, input));
                }
            }
        }
        let results = entry.program.run(&mut inputs, &sizes).inspect_err(|_| {
            for &(position, input) in &lent {
                self.0[position].0.publish(inputs[input].clone());
            }
        })?;
        super::clock::note_run();
        wanted.iter().zip(results).for_each(|(&at, array)| self.0[at].0.publish(array));
        for (_, lazy, recipe) in self.recipes().filter(|&(at, ..)| held[at] && !is_wanted[at]) {
            let base = recipe.operands.first();
            if let Some(view) = base.and_then(|base| base.known_view(&recipe.op, lazy.ty())) {
                lazy.publish(view);
            }
        }
        Ok(())
    }
}

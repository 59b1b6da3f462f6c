//! Computing lazy values: finding the work that they wait for, and running it as one program.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::sketch::{self, Draft};
use super::{LazyValue, Recipe, State, stepwise};
use crate::error::Result;
use crate::runtime::device::Device;
use crate::runtime::lock;
use crate::runtime::memory::Array;

/// Computes whichever of `lazies` are pending, in one program for each device.
pub(crate) fn force_all<'a>(lazies: impl IntoIterator<Item = &'a LazyValue>) -> Result<()> {
    let is_unknown = |lazy: &&LazyValue| !matches!(*lock(&lazy.0.state), State::Known(_));
    let mut roots: Vec<_> = lazies.into_iter().filter(is_unknown).collect();
    let mut gpus = roots.iter().filter_map(|root| root.placement());
    let device = gpus.find(|&device| device != Device::Cpu).unwrap_or_default();
    let is_elsewhere = |root: &mut &LazyValue| root.placement().is_some_and(|own| own != device);
    let others: Vec<_> = roots.extract_if(.., is_elsewhere).collect();
    loop {
        let Some(work) = Work::find(&roots) else {
            std::thread::yield_now();
            continue;
        };
        let from_host = if device == Device::Cpu { Vec::new() } else { work.scalars_of_the_host() };
        if from_host.is_empty() {
            work.run(&roots, device)?;
            return if others.is_empty() { Ok(()) } else { force_all(others) };
        }
        drop(work);
        force_all(from_host.iter().collect::<Vec<_>>())?;
    }
}

/// Lazy values by identity, each after its operands.
struct Work(IndexMap<usize, (LazyValue, State), FxBuildHasher>);

impl Work {
    /// All that `roots` wait for, and the known lazy values that it reads. Fails while another thread is
    /// overwriting one of those: that thread is computing what reads it.
    fn find(roots: &[&LazyValue]) -> Option<Work> {
        let mut lazies = IndexMap::default();
        // A pending lazy value is met twice: to find its recipe, and again once its operands are listed.
        let mut stack: Vec<_> = roots.iter().rev().map(|&root| (root.clone(), None)).collect();
        while let Some((lazy, seen)) = stack.pop() {
            if lazies.contains_key(&lazy.identity()) {
                continue;
            }
            let is_new = seen.is_none();
            match seen.unwrap_or_else(|| lock(&lazy.0.state).clone()) {
                State::Lent => return None,
                State::Pending(recipe) if is_new => {
                    stack.push((lazy, Some(State::Pending(recipe.clone()))));
                    stack.extend(recipe.operands.iter().rev().map(|x| (x.clone(), None)));
                }
                state => drop(lazies.insert(lazy.identity(), (lazy, state))),
            }
        }
        Some(Work(lazies))
    }

    fn position(&self, lazy: &LazyValue) -> usize {
        self.0.get_index_of(&lazy.identity()).expect("operands and roots are listed")
    }

    fn recipes(&self) -> impl DoubleEndedIterator<Item = (usize, &LazyValue, &Recipe)> {
        self.0.values().enumerate().filter_map(|(position, (lazy, state))| match state {
            State::Pending(recipe) => Some((position, lazy, &**recipe)),
            _ => None,
        })
    }

    /// The lazy values that could go anywhere, but are still to be computed from data on the host.
    fn scalars_of_the_host(&self) -> Vec<LazyValue> {
        let is_on_host = |operand: &LazyValue| operand.placement() == Some(Device::Cpu);
        let scalars = self.recipes().filter(|(_, lazy, recipe)| {
            lazy.placement().is_none() && recipe.operands.iter().any(is_on_host)
        });
        scalars.map(|(_, lazy, _)| lazy.clone()).collect()
    }

    /// For each lazy value, whether anything but this work can reach it afterwards. A view costs nothing
    /// to take again, so to hold one is to hold its base.
    ///
    /// This work has one handle on each lazy value, and its recipes have one on each operand. Any other is
    /// someone else's. A new one can come only from another thread's walk over the same recipes, and
    /// that stops at a lazy value which is lent. So a lazy value that is not held is gone once the results are in.
    fn held(&self) -> Vec<bool> {
        let mut own_handles = vec![1; self.0.len()];
        let operands = self.recipes().flat_map(|(.., recipe)| &recipe.operands);
        operands.for_each(|operand| own_handles[self.position(operand)] += 1);
        let handles = self.0.values().map(|(lazy, _)| Arc::strong_count(&lazy.0));
        let mut held: Vec<_> = handles.zip(own_handles).map(|(all, own)| all > own).collect();
        for (position, _, recipe) in self.recipes().rev().filter(|(.., recipe)| recipe.op.is_view())
        {
            held[self.position(&recipe.operands[0])] |= held[position];
        }
        held
    }

    fn run(mut self, roots: &[&LazyValue], device: Device) -> Result<()> {
        let held = self.held();
        let is_work = |recipe: &Recipe| !recipe.op.is_view() && !recipe.op.is_generator();
        let mut is_wanted = vec![false; held.len()];
        self.recipes().for_each(|(at, _, recipe)| is_wanted[at] = held[at] && is_work(recipe));
        roots.iter().for_each(|root| is_wanted[self.position(root)] = true);
        let wanted: Vec<_> =
            self.recipes().map(|(at, ..)| at).filter(|&at| is_wanted[at]).collect();
        if wanted.is_empty() {
            return Ok(());
        }

        let mut draft = Draft::default();
        for (lazy, state) in self.0.values() {
            match state {
                State::Pending(recipe) => {
                    let operands = recipe.operands.iter().map(|x| self.position(x));
                    draft.step(&recipe.op, &recipe.origin, operands, lazy.ty())?;
                }
                State::Known(array) => draft.input(array.clone()),
                State::Lent => unreachable!("`find` lists no such term"),
            }
        }
        let is_worthwhile = || {
            let work: Vec<_> = self.recipes().map(|(_, lazy, recipe)| (lazy, recipe)).collect();
            stepwise::is_worth_compiling(&work)
        };
        let program = sketch::program(draft, &wanted, device, is_worthwhile)?;
        let Some((entry, sizes, mut inputs)) = program else {
            let lazies =
                self.recipes().map(|(at, lazy, _)| (lazy.clone(), is_wanted[at])).collect();
            drop(self);
            return stepwise::run(lazies);
        };

        let mut lent = Vec::new();
        for (input, &position) in entry.input_positions.iter().enumerate() {
            let (lazy, seen) = &mut self.0[position];
            if matches!(seen, State::Known(_)) && !held[position] && entry.program.overwrites(input)
            {
                *seen = State::Lent;
                let previous = std::mem::replace(&mut *lock(&lazy.0.state), State::Lent);
                lent.extend(matches!(previous, State::Known(_)).then_some((position, input)));
            }
        }
        let results = entry.program.run(&mut inputs, &sizes).inspect_err(|_| {
            lent.iter()
                .for_each(|&(position, input)| self.publish(position, inputs[input].clone()));
        })?;
        super::clock::note_run();
        wanted.iter().zip(results).for_each(|(&position, array)| self.publish(position, array));
        for (position, lazy, recipe) in
            self.recipes().filter(|&(at, ..)| held[at] && !is_wanted[at])
        {
            if let Some(view) =
                recipe.operands.first().and_then(|x| x.known_view(&recipe.op, lazy.ty()))
            {
                self.publish(position, view);
            }
        }
        Ok(())
    }

    /// Another thread may have been quicker; it computed the same.
    fn publish(&self, position: usize, array: Array) {
        let mut state = lock(&self.0[position].0.0.state);
        if !matches!(*state, State::Known(_)) {
            *state = State::Known(array);
        }
    }
}

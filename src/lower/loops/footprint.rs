//! Verifying which elements a kernel touches, by following its loops at given sizes.
//!
//! A long loop is followed only at its two ends, but a contiguous vector loop is covered whole. That proves
//! the bounds of an offset that is monotonic in each variable, and samples the rest. Intervals would cover
//! every iteration, but they lose the tie between a task and its rows, and so would refuse valid kernels.

use std::collections::BTreeMap;
use std::ops::Range;

use cranegrad_ir::poly::Atom;

use super::verify::located;
use super::{Access, Action, Def, Expr, Index, Kernel, Memory, Stmt, Var, VectorLoop};
use crate::error::{Result, ensure, error};

/// Roughly the most iterations that are followed in one loop nest.
const BUDGET: usize = 1024;

/// What a launch gives a kernel for one of its buffers.
pub(crate) struct BufferArgument {
    pub len: i64,
    /// Whether only a tile of rows exists at a time, so that each task must keep to its equal share.
    pub is_tiled: bool,
    /// The kernel's buffers in whose memory this one may lie.
    pub overwrites: Vec<usize>,
}

impl Kernel {
    /// Checks the invariants that depend on sizes, given a valid structure. Overflow is a shape error.
    pub fn check_footprint(&self, sizes: &[i64], buffers: &[BufferArgument]) -> Result<()> {
        let (vars, checked, time, is_hint) = Default::default();
        let touches = vec![Vec::new(); buffers.len()];
        let mut walk = Walk { kernel: self, sizes, buffers, vars, checked, time, is_hint, touches };
        let tasks = 0..walk.value(&self.tasks)?;
        walk.each(Var::Task, tasks, BUDGET, &|walk, budget| walk.block(&self.body, budget))?;

        let is_stored = |buffer: &usize| walk.touches[*buffer].iter().any(|touch| touch.is_store);
        for buffer in (0..buffers.len()).filter(is_stored) {
            let overwritten = buffers[buffer].overwrites.iter().flat_map(|&old| &walk.touches[old]);
            let mut touches: Vec<_> = walk.touches[buffer].iter().chain(overwritten).collect();
            touches.sort_by_key(|touch| touch.elements.start);
            for (position, a) in touches.iter().enumerate() {
                let overlaps = |b: &&&Touch| b.elements.start < a.elements.end;
                for b in touches[position + 1..].iter().take_while(overlaps) {
                    a.spares(b).and(b.spares(a))?;
                }
            }
        }
        Ok(())
    }
}

/// Consecutive elements of a buffer that one task loads or stores.
#[derive(Clone)]
struct Touch<'a> {
    access: &'a Access,
    is_store: bool,
    elements: Range<i64>,
    task: i64,
    time: (usize, usize),
}

impl Touch<'_> {
    /// Checks that this does not destroy what `other`, which overlaps it, needs.
    fn spares(&self, other: &Touch) -> Result<()> {
        let Touch { access, task, time, .. } = *self;
        let is_early =
            time < other.time || (time.0 == other.time.0 && access.offset != other.access.offset);
        let clashes = task != other.task || (access.memory != other.access.memory && is_early);
        let Touch { access: needed, task: needer, .. } = other;
        ensure!(
            !(self.is_store && clashes),
            Internal,
            "task {task} stores {access} over {needed} of task {needer}"
        );
        Ok(())
    }
}

type Visit<'a, 'v> = dyn Fn(&mut Walk<'a>, usize) -> Result<()> + 'v;
type Loops<'l> = &'l [(Var, Range<i64>)];

struct Walk<'a> {
    kernel: &'a Kernel,
    sizes: &'a [i64],
    buffers: &'a [BufferArgument],
    /// The value of each variable in scope. The task's comes first.
    vars: Vec<(Var, i64)>,
    /// The range of the checked indices that each scratch was last given.
    checked: BTreeMap<usize, Range<i64>>,
    /// How many vector loops have begun, and the position of the action in the present one.
    time: (usize, usize),
    /// Whether that action follows the last store and check, and so can only feed a prefetch.
    is_hint: bool,
    /// What has been touched of each buffer.
    touches: Vec<Vec<Touch<'a>>>,
}

impl<'a> Walk<'a> {
    fn value(&self, index: &Index) -> Result<i64> {
        let value = index.eval(&|var| match var {
            Var::Size(symbol) => self.sizes.get(symbol.0 as usize).copied(),
            _ => self.vars.iter().find(|own| own.0 == var).map(|own| own.1),
        });
        value.ok_or_else(|| error!(Shape, "{index} has no value"))
    }

    /// Calls `visit` with `var` at the ends of `all` its values, and with a share of the `budget`.
    fn each(
        &mut self,
        var: Var,
        all: Range<i64>,
        budget: usize,
        visit: &Visit<'a, '_>,
    ) -> Result<()> {
        let (head, tail) = match budget {
            0 => (0, 1),
            1..256 => (1, 1),
            _ => (4, 4),
        };
        let head = all.start..all.end.min(all.start + head);
        let tail = head.end.max(all.end - tail)..all.end;
        let count = head.clone().count() + tail.clone().count();
        for value in head.chain(tail) {
            self.vars.push((var, value));
            visit(self, budget / count)?;
            self.vars.pop();
        }
        Ok(())
    }

    fn block(&mut self, stmts: &'a [Stmt], budget: usize) -> Result<()> {
        stmts.iter().try_for_each(|stmt| match stmt {
            Stmt::Loop(inner) => {
                let all = self.value(&inner.start)?..self.value(&inner.end)?;
                self.each(inner.var, all, budget, &|walk, budget| walk.block(&inner.body, budget))
            }
            Stmt::VectorLoop(inner) => self.vector_loop(inner, budget),
        })
    }

    fn vector_loop(&mut self, inner: &'a VectorLoop, budget: usize) -> Result<()> {
        let last_effect = inner.body.iter().rposition(|action| match action {
            Action::Let(_, def) => matches!(def.expr, Expr::Checked { .. }),
            _ => action.access().is_some(),
        });
        let mut loops = vec![(inner.var, self.value(&inner.start)?..self.value(&inner.end)?)];
        self.time.0 += 1;
        for (position, action) in inner.body.iter().enumerate() {
            if let Action::Let(reg, Def { expr: Expr::Checked { bound, .. }, .. }) = action {
                loops.push((Var::Data(*reg), 0..self.value(bound)?));
            }
            let Some(access) = action.access() else { continue };
            (self.time.1, self.is_hint) = (position, Some(position) > last_effect);
            let outcome = self.access(access, matches!(action, Action::Store(_)), &loops, budget);
            outcome.map_err(|fault| located(format_args!("`{action}`"), fault))?;

            let Memory::Scratch(scratch) = access.memory else { continue };
            if let Action::Store(store) = action {
                let checked = loops.iter().find(|(var, _)| *var == Var::Data(store.value));
                self.checked.remove(&scratch);
                self.checked.extend(checked.map(|(_, all)| (scratch, all.clone())));
            } else if let (Action::Let(reg, _), Some(all)) = (action, self.checked.get(&scratch)) {
                loops.push((Var::Data(*reg), all.clone()));
            }
        }
        Ok(())
    }

    /// Follows `access` through `loops`: its vector loop, and then the ranges of the checked indices.
    fn access(
        &mut self,
        access: &'a Access,
        stores: bool,
        loops: Loops,
        budget: usize,
    ) -> Result<()> {
        let Some((&(var, ref all), rest)) = loops.split_last() else {
            return self.touch(access, stores, 1);
        };
        let mut moving =
            access.offset.terms().iter().filter(|term| term.mentions(&|own| own == var));
        match (moving.next().map(|term| (term.coefficient(), term.factors())), moving.next()) {
            _ if all.is_empty() => Ok(()),
            (None, _) => self.access(access, stores, rest, budget),
            (Some((1, [Atom::Var(_)])), None) if rest.is_empty() => {
                let visit = |walk: &mut Self, _| walk.touch(access, stores, all.end - all.start);
                self.each(var, all.start..all.start + 1, budget, &visit)
            }
            _ => {
                let visit = |walk: &mut Self, budget| walk.access(access, stores, rest, budget);
                self.each(var, all.clone(), budget, &visit)
            }
        }
    }

    /// Checks that `count` elements exist from `access` on, and notes them.
    fn touch(&mut self, access: &'a Access, is_store: bool, count: i64) -> Result<()> {
        let (task, first) = (self.vars[0].1, self.value(&access.offset)?);
        let elements = first..first.saturating_add(count);
        let allowed = match access.memory {
            Memory::Scratch(number) => 0..self.value(&self.kernel.scratch[number].1)?,
            Memory::Buffer(number) if self.buffers[number].is_tiled => {
                let share = self.buffers[number].len / self.value(&self.kernel.tasks)?;
                task * share..(task + 1) * share
            }
            Memory::Buffer(number) => 0..self.buffers[number].len,
        };
        let is_within = allowed.start <= first && elements.end <= allowed.end;
        ensure!(is_within, Internal, "task {task} reaches {elements:?}, outside {allowed:?}");
        if let Memory::Buffer(number) = access.memory
            && !self.is_hint
            && !self.kernel.contended.contains(&number)
        {
            self.touches[number].push(Touch { access, is_store, elements, task, time: self.time });
        }
        Ok(())
    }
}

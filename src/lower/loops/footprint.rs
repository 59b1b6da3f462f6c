//! Verifying which elements a kernel touches, by following its loops at given sizes.
//!
//! A long loop is followed only at its two ends, but a contiguous vector loop is covered whole. That proves
//! the bounds of an offset that is monotonic in each variable, and samples the rest. Intervals would cover
//! every iteration, but they lose the tie between a task and its rows, and so would refuse valid kernels.

use std::collections::HashMap;
use std::ops::Range;

use super::verify::located;
use super::{Access, Action, Def, Expr, Index, IndexExt, Kernel, Memory, Stmt, Var, VectorLoop};
use crate::error::{Result, ensure, error};

/// Roughly the most iterations that are followed in one loop nest.
const BUDGET: usize = 1024;

/// What a launch gives a kernel for one of its buffers.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct BufferArgument {
    pub len: i64,
    /// Whether only a tile of rows exists at a time, so that each task must keep to its equal share.
    pub is_tiled: bool,
    /// The kernel's buffers in whose memory this one may lie.
    pub overwrites: Vec<usize>,
}

impl Kernel {
    /// Checks the invariants that depend on sizes, for a kernel whose structure is valid. An index that
    /// has no value gives a shape error.
    pub fn check_footprint(&self, sizes: &[i64], buffers: &[BufferArgument]) -> Result<()> {
        let (vars, checked, time) = Default::default();
        let touches = vec![Vec::new(); buffers.len()];
        let mut walk = Walk { kernel: self, sizes, buffers, vars, checked, time, touches };
        let tasks = 0..walk.value(&self.tasks)?;
        walk.each(Var::Task, tasks, BUDGET, &|walk, budget| walk.block(&self.body, budget))?;

        let is_stored = |buffer: &usize| walk.touches[*buffer].iter().any(|touch| touch.is_store);
        for buffer in (0..buffers.len()).filter(is_stored) {
            let overwritten = buffers[buffer].overwrites.iter().flat_map(|&old| &walk.touches[old]);
            let mut touches: Vec<_> = walk.touches[buffer].iter().chain(overwritten).collect();
            touches.sort_by_key(|touch| touch.first);
            for (position, a) in touches.iter().enumerate() {
                for b in touches[position + 1..].iter().take_while(|b| b.first <= a.last) {
                    a.check_against(b, b.first).and_then(|()| b.check_against(a, b.first))?;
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
    first: i64,
    last: i64,
    task: i64,
    time: (usize, usize),
}

impl Touch<'_> {
    /// If this is a store, checks that it leaves intact the `element` that `other` touches too.
    fn check_against(&self, other: &Touch, element: i64) -> Result<()> {
        let Touch { access, task, time, .. } = *self;
        let is_ahead = time.0 == other.time.0 && access.offset != other.access.offset;
        let is_overwritten =
            access.memory != other.access.memory && (time < other.time || is_ahead);
        ensure!(
            !self.is_store || (task == other.task && !is_overwritten),
            Internal,
            "task {task} stores {access} over element {element}, which task {} needs for {}",
            other.task,
            other.access
        );
        Ok(())
    }
}

type Visit<'a, 'v> = dyn Fn(&mut Walk<'a>, usize) -> Result<()> + 'v;

struct Walk<'a> {
    kernel: &'a Kernel,
    sizes: &'a [i64],
    buffers: &'a [BufferArgument],
    /// The value of each variable in scope. The task's comes first.
    vars: Vec<(Var, i64)>,
    /// The range of the checked indices that each scratch was given.
    checked: HashMap<Memory, Range<i64>>,
    /// How many vector loops have begun, and the position of the action in the present one.
    time: (usize, usize),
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

    /// Calls `visit` with `var` at the ends of `range`, and with a share of the `budget`.
    fn each(
        &mut self,
        var: Var,
        range: Range<i64>,
        budget: usize,
        visit: &Visit<'a, '_>,
    ) -> Result<()> {
        let (head, tail) = match budget {
            0 => (0, 1),
            1..64 => (1, 1),
            _ => (8, 8),
        };
        let head = range.start..range.end.min(range.start + head);
        let tail = head.end.max(range.end - tail)..range.end;
        let values: Vec<_> = head.chain(tail).collect();
        for &value in &values {
            self.vars.push((var, value));
            visit(self, budget / values.len())?;
            self.vars.pop();
        }
        Ok(())
    }

    fn block(&mut self, stmts: &'a [Stmt], budget: usize) -> Result<()> {
        stmts.iter().try_for_each(|stmt| match stmt {
            Stmt::Loop(inner) => {
                let range = self.value(&inner.start)?..self.value(&inner.end)?;
                self.each(inner.var, range, budget, &|walk, budget| walk.block(&inner.body, budget))
            }
            Stmt::VectorLoop(inner) => self.vector_loop(inner, budget),
            Stmt::Map { .. } => Ok(()),
        })
    }

    fn vector_loop(&mut self, vector_loop: &'a VectorLoop, budget: usize) -> Result<()> {
        let range = self.value(&vector_loop.start)?..self.value(&vector_loop.end)?;
        // What is loaded after the last store and the last check can only feed a prefetch.
        let has_effect = |action: &Action| {
            matches!(
                action,
                Action::Store(_) | Action::Let(_, Def { expr: Expr::Checked { .. }, .. })
            )
        };
        let last_effect = vector_loop.body.iter().rposition(has_effect);
        let mut loops = vec![(vector_loop.var, range)];
        self.time.0 += 1;
        for (position, action) in vector_loop.body.iter().enumerate() {
            self.time.1 = position;
            if loops.iter().any(|(_, range)| range.is_empty()) {
                break;
            }
            match action {
                Action::Let(reg, Def { expr: Expr::Checked { bound, .. }, .. }) => {
                    loops.push((Var::Data(*reg), 0..self.value(bound)?))
                }
                Action::Let(reg, Def { expr: Expr::Load(access), .. }) => loops.extend(
                    self.checked.get(&access.memory).map(|range| (Var::Data(*reg), range.clone())),
                ),
                Action::Store(store) => {
                    self.checked.remove(&store.access.memory);
                    let checked = loops.iter().filter(|(var, _)| *var == Var::Data(store.value));
                    self.checked
                        .extend(checked.map(|(_, range)| (store.access.memory, range.clone())));
                }
                _ => {}
            }
            if let Some(access) = action.access() {
                let is_store = matches!(action, Action::Store(_));
                let is_store = (Some(position) <= last_effect).then_some(is_store);
                self.access(access, is_store, &loops, budget)
                    .map_err(|fault| located(format_args!("`{action}`"), fault))?;
            }
        }
        Ok(())
    }

    /// Follows `access` through `loops`: its vector loop, and the ranges of its checked indices.
    fn access(
        &mut self,
        access: &'a Access,
        is_store: Option<bool>,
        loops: &[(Var, Range<i64>)],
        budget: usize,
    ) -> Result<()> {
        let Some(((var, range), rest)) = loops.split_last() else {
            let offset = self.value(&access.offset)?;
            return self.touch(access, offset, offset, is_store);
        };
        if !access.offset.has(*var) {
            self.access(access, is_store, rest, budget)
        } else if rest.is_empty() && access.offset.slope(*var).is_some_and(|slope| slope == 1) {
            self.vars.push((*var, range.start));
            let first = self.value(&access.offset)?;
            self.vars.pop();
            self.touch(access, first, first + (range.end - 1 - range.start), is_store)
        } else {
            self.each(*var, range.clone(), budget, &|walk, budget| {
                walk.access(access, is_store, rest, budget)
            })
        }
    }

    /// Checks that `first..=last` exists, and notes it unless `is_store` is absent, as for a prefetch's index.
    fn touch(
        &mut self,
        access: &'a Access,
        first: i64,
        last: i64,
        is_store: Option<bool>,
    ) -> Result<()> {
        let task = self.vars[0].1;
        let (start, end) = match access.memory {
            Memory::Scratch(number) => (0, self.value(&self.kernel.scratch[number].1)?),
            Memory::Buffer(number) if self.buffers[number].is_tiled => {
                let share = self.buffers[number].len / self.value(&self.kernel.tasks)?;
                (task * share, (task + 1) * share)
            }
            Memory::Buffer(number) => (0, self.buffers[number].len),
        };
        let is_within = start <= first && last < end;
        ensure!(
            is_within,
            Internal,
            "task {task} reaches {first}..={last}, outside {start}..{end}"
        );
        if let (Memory::Buffer(number), Some(is_store)) = (access.memory, is_store)
            && !self.kernel.contended.contains(&number)
        {
            self.touches[number].push(Touch {
                access,
                is_store,
                first,
                last,
                task,
                time: self.time,
            });
        }
        Ok(())
    }
}

//! The elements of an operand that a prologue computes.

use super::Emitter;
use super::unrolled::Unrolled;
use super::vector_loop::LaneLoop;
use super::writer::Value;
use crate::lower::loops::{Action, Var, VectorLoop};
use crate::lower::plan::{Epilogue, Prologue};

impl Emitter {
    /// The element at a row and a column of the matrix that is in scope. A position beyond an edge gives the
    /// element at that edge, so the matrix must have one.
    pub(super) fn computed(&mut self, prologue: &Prologue, at: [Value; 2]) -> Value {
        let [_, row_var, var] = Epilogue::POSITION;
        let [row, column] = [0, 1].map(|dim| {
            let last = self.index(&(&prologue.extents[dim + 1] - 1));
            self.w.int("min", at[dim], last)
        });
        let (end, body) = (prologue.extents[2].clone(), prologue.actions.clone());
        let vector_loop = VectorLoop { var, start: 0.into(), end, body };
        let lane_loop = LaneLoop::new(&vector_loop, &[]);
        self.with_var(row_var, row, |e| {
            e.bind(var, column);
            e.hoist_from(prologue, &|_| false);
            let mut unrolled = Unrolled::new(&lane_loop, column, 1);
            e.plain_actions(&mut unrolled, &vector_loop.body);
            unrolled.all(prologue.value)[0]
        })
    }

    /// Puts `matrix` in scope, with what the indices of `prologues` make of it alone.
    pub(super) fn enter_matrix<'p>(
        &mut self,
        matrix: Value,
        prologues: impl IntoIterator<Item = &'p Prologue>,
    ) {
        self.bind(Epilogue::POSITION[0], matrix);
        for prologue in prologues {
            self.hoist_from(prologue, &|var| Epilogue::POSITION[1..].contains(&var));
        }
    }

    fn hoist_from(&mut self, prologue: &Prologue, is_open: &impl Fn(Var) -> bool) {
        for action in &prologue.actions {
            if let Action::Let(_, def) = action
                && let Some(index) = def.expr.index()
            {
                self.hoist(index, &|var| is_open(var) || matches!(var, Var::Data(_)));
            }
        }
    }
}

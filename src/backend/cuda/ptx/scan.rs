//! Vector loops with a running sum. The lanes take one iteration each, and all take the same number of turns.

use cranegrad_ir::BinaryOp;

use super::group::Shuffle;
use super::index::Turns;
use super::memory::Run;
use super::turn::Turn;
use super::writer::{Kind, Value};
use super::{Emitter, WARP};
use crate::lower::loops::{Action, Class, Def, Expr, Varying, VectorLoop};

impl Emitter {
    pub(super) fn scan(
        &mut self,
        vector_loop: &VectorLoop,
        varying: &Varying,
        [start, end]: [Value; 2],
    ) {
        let running = vector_loop.body.iter().enumerate().find_map(|(at, action)| match *action {
            Action::Let(reg, Def { class, expr: Expr::Running(term) }) => {
                Some((at, reg, class, term))
            }
            _ => None,
        });
        let (at, sum, class, term) = running.expect("it has a running sum");
        let carry = self.w.constant(Kind::of(class), 0);
        self.repeat([start, end, self.group.lanes.into()], Turns::Apart, |e, first| {
            let (position, own) =
                (e.w.int("add", first, e.group.lane), e.w.constant(carry.kind(), 0));
            let (exists, mut turn) =
                (e.w.test("lt", position, end), Turn::new(vector_loop, varying, position, 1));
            e.when(exists, |e| {
                e.plain_actions(&mut turn, &vector_loop.body[..at]);
                e.w.assign(own, turn.all(term)[0]);
            });
            turn.set(sum, Run::from_elem(e.running_sum(class, own, carry), 1));
            e.when(exists, |e| e.plain_actions(&mut turn, &vector_loop.body[at + 1..]));
        });
    }

    fn plain_actions(&mut self, turn: &mut Turn, actions: &[Action]) {
        for action in actions {
            match action {
                Action::Let(reg, def) => self.define(turn, *reg, def),
                Action::Store(store) => {
                    self.store_all(turn, &store.access, &turn.all(store.value), None)
                }
                Action::Prefetch(_) => {}
            }
        }
    }

    /// `carry`, plus the `term` of each lane up to this one. Those of all lanes are added to `carry`.
    fn running_sum(&mut self, class: Class, term: Value, carry: Value) -> Value {
        let (lane, width) = (self.group.lane, self.group.width());
        let within = self.w.int("and", lane, width - 1);
        let own = (0..width.ilog2()).fold(term, |own, bit| {
            let earlier = self.shuffle(own, Shuffle::Up(1 << bit));
            self.add_from(class, (within, 1 << bit), own, earlier)
        });
        let warps = match self.post(class, own) {
            Some(board) => {
                self.barrier();
                (self.posted(board), self.barrier()).0
            }
            None => {
                Run::from_elem(if width > 1 { self.shuffle(own, Shuffle::Last) } else { own }, 1)
            }
        };
        let (mut before, mut all) = (carry, carry);
        for (total, number) in warps.into_iter().zip(1..) {
            before = self.add_from(class, (lane, number * WARP), before, total);
            all = self.binary(BinaryOp::Add, class, all, total);
        }
        let sum = self.binary(BinaryOp::Add, class, before, own);
        self.w.assign(carry, all);
        sum
    }

    /// `sum`, plus `term` where `lane` is at least `first`.
    fn add_from(
        &mut self,
        class: Class,
        (lane, first): (Value, u32),
        sum: Value,
        term: Value,
    ) -> Value {
        let (is_due, more) =
            (self.w.test("ge", lane, first), self.binary(BinaryOp::Add, class, sum, term));
        self.w.choose(sum.kind(), is_due, [more, sum])
    }
}

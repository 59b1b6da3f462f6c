//! Vector loops with a running sum. The lanes take one iteration each, and all go round the loop as often.

use cranegrad_ir::BinaryOp;

use super::group::Shuffle;
use super::index::Unroll;
use super::memory::Values;
use super::unrolled::Unrolled;
use super::vector_loop::LaneLoop;
use super::writer::{RegKind, Value};
use super::{Emitter, WARP};
use crate::lower::loops::{Action, Class, Def, Expr};

impl Emitter {
    pub(super) fn scan(&mut self, lane_loop: &LaneLoop, [start, end]: [Value; 2]) {
        let body = &lane_loop.vector_loop.body;
        let running = body.iter().enumerate().find_map(|(at, action)| match *action {
            Action::Let(sum, Def { class, expr: Expr::Running(x) }) => Some((at, sum, class, x)),
            _ => None,
        });
        let (at, sum, class, addend) = running.expect("it has a running sum");
        let carry = self.w.constant(RegKind::of(class), 0);
        self.repeat([start, end, self.group.lanes.into()], Unroll::Never, |e, first| {
            let position = e.w.int("add", first, e.group.lane);
            let own = e.w.constant(carry.kind(), 0);
            let exists = e.w.test("lt", position, end);
            let mut unrolled = Unrolled::new(lane_loop, position, 1);
            e.when(exists, |e| {
                e.plain_actions(&mut unrolled, &body[..at]);
                e.w.assign(own, unrolled.all(addend)[0]);
            });
            unrolled.set(sum, Values::from_elem(e.running_sum(class, own, carry), 1));
            e.when(exists, |e| e.plain_actions(&mut unrolled, &body[at + 1..]));
        });
    }

    pub(super) fn plain_actions(&mut self, unrolled: &mut Unrolled, actions: &[Action]) {
        for action in actions {
            match action {
                Action::Let(reg, def) => self.define(unrolled, *reg, def),
                Action::Store(store) => self.store_all(unrolled, store, &unrolled.all(store.value)),
                Action::Prefetch(_) => {}
            }
        }
    }

    /// `carry`, plus the `addend` of each lane up to this one. `carry` then grows by those of all lanes.
    fn running_sum(&mut self, class: Class, addend: Value, carry: Value) -> Value {
        let (lane, width) = (self.group.lane, self.group.width());
        let within = self.w.int("and", lane, width - 1);
        let own = (0..width.ilog2()).fold(addend, |own, bit| {
            let earlier = self.shuffle(own, Shuffle::Up(1 << bit));
            self.add_from(class, (within, 1 << bit), own, earlier)
        });
        let warp_totals = match self.store_partials(class, own) {
            Some(partials) => {
                self.barrier();
                let totals = self.load_partials(partials);
                self.barrier();
                totals
            }
            None if width > 1 => Values::from_elem(self.shuffle(own, Shuffle::Last), 1),
            None => Values::from_elem(own, 1),
        };
        let (mut before, mut all) = (carry, carry);
        for (total, number) in warp_totals.into_iter().zip(1..) {
            before = self.add_from(class, (lane, number * WARP), before, total);
            all = self.binary(BinaryOp::Add, class, all, total);
        }
        let sum = self.binary(BinaryOp::Add, class, before, own);
        self.w.assign(carry, all);
        sum
    }

    /// `a`, plus `b` where `lane` is at least `first`.
    fn add_from(&mut self, class: Class, (lane, first): (Value, u32), a: Value, b: Value) -> Value {
        let is_due = self.w.test("ge", lane, first);
        let sum = self.binary(BinaryOp::Add, class, a, b);
        self.w.choose(a.kind(), is_due, [sum, a])
    }
}

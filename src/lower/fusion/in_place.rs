//! Lowering what does not simply fill a new buffer: updates, which store only what they touch, loops, and
//! opaque calls, which borrow buffers and bring their own.

use std::sync::Arc;

use cranegrad_ir::{Call, CallKind, Inst, Need, Op, Scan, Value};

use super::element::NodeBuilder;
use super::lower::{Destination, Location, Lowering};
use super::node::{Item, Kind, buffer_of};
use crate::lower::loops::{Index, IndexExt, flatten};
use crate::lower::plan::{BufferId, Interface, LoopStep, OpaqueCall, Provenance, Strided, Window};
use crate::runtime::memory::Layout;

impl<'g> Lowering<'g> {
    /// Lowers the update `inst`, which is at `position` in the graph.
    pub(super) fn update(&mut self, inst: &'g Inst, position: usize, views: &[Op]) -> BufferId {
        let (base, values) = (inst.operands[0], inst.operands[1]);
        let buffer = self.reusable(inst, position, views).unwrap_or_else(|| self.copy(base));
        let out = Destination { buffer, extents: self.extents(base) };
        let overwrite = |this: &mut Self| {
            this.node(&out, this.extents(values), (Kind::Overwrite, None), |b, at| {
                b.credit(inst);
                (b.element(values, &at), b.position_in(base, views, at))
            });
        };
        let count = self.items.len();
        overwrite(self);
        // A loop may not load from what it stores to, so such values are computed beforehand.
        if let Some(Item::Node(node)) = self.items.get(count)
            && node.body.loads().any(|access| buffer_of(access) == buffer)
        {
            self.items.pop();
            let copy = self.copy(values);
            self.set_location(values, copy);
            overwrite(self);
        }
        buffer
    }

    /// The buffer of the base of the update `inst`, if nothing reads that afterwards.
    fn reusable(&mut self, inst: &Inst, position: usize, views: &[Op]) -> Option<BufferId> {
        let mut owner = inst.operands[0];
        while self.locations[owner.index()].is_none() {
            owner =
                self.graph.def(owner).filter(|def| matches!(def.op, Op::Reshape(_)))?.operands[0];
        }
        let Location { buffer, strides: None } = self.locations[owner.index()].clone()? else {
            return None;
        };
        if self.last_reads[owner.index()] != position || self.shared_with_callees.contains(&buffer)
        {
            return None;
        }
        if (self.plan.interface.writable..self.graph.params().len()).contains(&buffer) {
            return None;
        }
        if buffer < self.graph.params().len() {
            let (base, extents) = (inst.operands[0], self.extents(inst.operands[1]));
            let whole = self.extents(base);
            let b = NodeBuilder::new(self, extents.clone());
            let offset = flatten(&b.position_in(base, views, b.at.clone()), &whole);
            let view = Strided::of(buffer, &offset, &b.at).filter(is_forward)?;
            self.plan.overwritten.push(Window { view, extents });
        }
        self.replaced.insert(owner);
        Some(buffer)
    }

    pub(super) fn opaque(&mut self, inst: &Inst, call: &Arc<Call>) {
        let CallKind::Opaque { needs, .. } = &call.kind else {
            unreachable!("other calls are gone")
        };
        let operands: Vec<_> =
            inst.operands.iter().zip(needs).map(|(&x, &need)| self.window(x, need)).collect();
        let results = self.buffers_for(&inst.results);
        self.shared_with_callees.extend(operands.iter().map(|window| window.view.buffer));
        self.shared_with_callees.extend(&results);
        let provenance = Provenance::named(&call.callee.name, inst.origin.as_ref());
        let step =
            OpaqueCall { call: call.clone(), operands, results, donated: Vec::new(), provenance };
        self.items.push(Item::Call(step));
    }

    pub(super) fn looping(&mut self, inst: &Inst, call: &Arc<Call>, scan: &Scan) {
        let layouts = vec![Layout::RowMajor; scan.body.params().len()];
        let interface = Interface { writable: scan.carries, ..Interface::of(&scan.body, &layouts) };
        let step = LoopStep {
            call: call.clone(),
            body: super::fuse(&scan.body, interface, self.target).into(),
            length: Index::of_size(&scan.length),
            operands: inst.operands.iter().map(|&x| self.window(x, Need::Contiguous)).collect(),
            results: self.buffers_for(&inst.results),
            provenance: Provenance::named(&call.callee.name, inst.origin.as_ref()),
        };
        self.items.push(Item::Loop(step));
    }

    /// Gives each of `values` a new row-major buffer.
    fn buffers_for(&mut self, values: &[Value]) -> Vec<BufferId> {
        let buffer = |&value: &Value| {
            let buffer = self.output(value).buffer;
            self.set_location(value, buffer);
            buffer
        };
        values.iter().map(buffer).collect()
    }

    /// Where `value` lies. `insert-contiguous` has seen to its layout, but index arithmetic may fail
    /// to find the strides that it did.
    fn window(&mut self, value: Value, need: Need) -> Window {
        let extents = self.extents(value);
        let suits = |view: &Strided| {
            is_forward(view) && (need == Need::Strided || view.is_row_major(&extents))
        };
        let view = self
            .strided(value)
            .filter(suits)
            .unwrap_or_else(|| self.stored_row_major(value, &extents));
        Window { view, extents }
    }
}

/// Whether no stride is negative, as an array's must be. A size is never negative, even where its
/// expression does not show that.
fn is_forward(view: &Strided) -> bool {
    view.strides
        .iter()
        .all(|stride| stride.eval(&|_| Some(1 << 10)).is_some_and(|value| value >= 0))
}

//! Lowering a scatter. Its rows may meet, so threads share its columns, and each sum keeps its order.

use cranegrad_ir::{Inst, ReduceOp, Value};

use super::element::moved;
use super::lower::{Destination, Lowering};
use super::node::Kind;
use crate::lower::loops::Index;
use crate::lower::plan::BufferId;

/// Each strip reads every index again, so more are made only of this many columns.
const AMPLE_STRIP: i64 = 256;
const MAX_STRIPS: i64 = 8;

impl<'g> Lowering<'g> {
    /// Adds the items that compute the result of `inst`, and gives its buffer.
    pub(super) fn scatter(
        &mut self,
        inst: &'g Inst,
        dim: usize,
        combine: Option<ReduceOp>,
        [base, index, updates]: [Value; 3],
    ) -> BufferId {
        let buffer = self.expendable(base).unwrap_or_else(|| self.copy(base));
        let out = Destination { buffer, extents: self.extents(base) };
        let mut loops = self.extents(updates);
        let (last, strips) = (loops.len() - 1, self.strips(&loops, dim));
        if let Some((count, width)) = strips {
            loops[last] = width.into();
            loops.insert(0, count.into());
        }
        let kind = if strips.is_some() { Kind::ScatterByStrips } else { Kind::Scatter };
        self.node(&out, loops, (kind, combine), |b, mut at| {
            if let Some((_, width)) = strips {
                let strip = at.remove(0);
                at[last] = strip * width + &at[last];
            }
            b.credit(inst);
            let coordinate = b.coordinate(inst, index, &at, out.extents[dim].clone());
            (b.element(updates, &at), moved(&at, dim, coordinate))
        });
        buffer
    }

    /// The number and the width of the strips, for a scatter that has no other dim to share out.
    fn strips(&self, extents: &[Index], dim: usize) -> Option<(i64, i64)> {
        let [least, elements] = self.target.thresholds.scatter_strips;
        let columns = extents[dim + 1..].last()?.as_const()?;
        let is_large = extents.iter().product::<Index>().nominal() >= elements;
        let is_serial = extents[..dim].iter().all(|extent| *extent == 1);
        if self.target.has_atomic_adds || !is_large || !is_serial {
            return None;
        }
        let most = (columns / AMPLE_STRIP).clamp(2, MAX_STRIPS);
        let count = (2..=most).rfind(|count| columns % count == 0 && columns / count >= least)?;
        Some((count, columns / count))
    }
}

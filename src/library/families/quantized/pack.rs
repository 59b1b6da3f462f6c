//! Copying 8-bit matrices of any strides into the panels that a tile reads.

use cranegrad::custom::in_parallel;
use cranegrad::{Element, Elements, Result, Tensor};

use super::tile::Pair;

/// About how many pairs are worth a task.
const TASK_PAIRS: usize = 1 << 15;

/// A batch of matrices, less their zero point. A panel has `W` lines of a matrix: rows on the left
/// of a matmul, and columns on the right. It lists their first pairs, then their second, and so
/// on, with zeros past the matrix's edges.
pub struct Panels<const W: usize> {
    packed: Elements<i16>,
    /// The pairs along a line.
    depth: usize,
    panels_per_matrix: usize,
}

impl<const W: usize> Panels<W> {
    /// Packs `x`, whose last two dims are its lines and K, in some order. No dim may be empty.
    pub fn new<T>(x: &Tensor, summed: usize, zero_point: i16) -> Result<Panels<W>>
    where
        T: Element + Into<i16> + Sync,
    {
        let (shape, elements) = (x.shape(), x.as_strided_slice::<T>()?);
        let (batch, strides) = (&shape[..shape.len() - 2], elements.strides());
        let across = if summed == batch.len() { summed + 1 } else { summed - 1 };
        let (depth, panels_per_matrix) = (shape[summed].div_ceil(2), shape[across].div_ceil(W));
        let source = |panel: usize| {
            let (mut matrix, first) = (panel / panels_per_matrix, panel % panels_per_matrix * W);
            let mut offset = first * strides[across];
            for (size, stride) in batch.iter().zip(strides).rev() {
                offset += matrix % size * stride;
                matrix /= size;
            }
            Lines {
                elements: &elements[offset..],
                count: W.min(shape[across] - first),
                len: shape[summed],
                strides: [strides[across], strides[summed]],
                zero_point,
            }
        };
        let panels = batch.iter().product::<usize>() * panels_per_matrix;
        let per_task = TASK_PAIRS.div_ceil(depth * W);
        let packed = Tensor::build([panels, depth, W, 2], |packed: &mut [i16]| {
            let steps = packed.as_chunks_mut().0.as_chunks_mut::<W>().0;
            in_parallel(steps.chunks_mut(per_task * depth).enumerate(), |(task, steps)| {
                for (panel, steps) in (task * per_task..).zip(steps.chunks_mut(depth)) {
                    source(panel).pack(steps);
                }
            });
            Ok(())
        })?;
        Ok(Panels { packed: packed.as_slice()?, depth, panels_per_matrix })
    }

    /// The panel of `matrix` that starts at line `W * panel`.
    pub fn get(&self, matrix: usize, panel: usize) -> &[[Pair; W]] {
        let steps = self.packed.as_chunks().0.as_chunks().0;
        &steps[(matrix * self.panels_per_matrix + panel) * self.depth..][..self.depth]
    }
}

/// The lines of one panel, in the operand.
struct Lines<'a, T> {
    elements: &'a [T],
    count: usize,
    len: usize,
    /// From line to line, and along a line.
    strides: [usize; 2],
    zero_point: i16,
}

impl<T: Copy + Into<i16>> Lines<'_, T> {
    fn pack<const W: usize>(&self, panel: &mut [[Pair; W]]) {
        let centred = |x: T| x.into() - self.zero_point;
        // Whole pairs of a whole panel, in the two usual layouts, need no test for an edge.
        let whole = if self.count == W && self.strides.contains(&1) { self.len / 2 } else { 0 };
        let (inside, edge) = panel.split_at_mut(whole);
        match self.strides {
            _ if whole == 0 => {}
            [1, stride] => {
                for (step, pairs) in inside.iter_mut().enumerate() {
                    let [a, b] = [0, 1].map(|k| &self.elements[(2 * step + k) * stride..][..W]);
                    *pairs = std::array::from_fn(|line| [centred(a[line]), centred(b[line])]);
                }
            }
            [stride, _] => {
                for line in 0..W {
                    let source = self.elements[line * stride..].as_chunks().0;
                    for (pairs, pair) in inside.iter_mut().zip(source) {
                        pairs[line] = pair.map(centred);
                    }
                }
            }
        }
        let element = |line: usize, k: usize| match line < self.count && k < self.len {
            true => centred(self.elements[line * self.strides[0] + k * self.strides[1]]),
            false => 0,
        };
        for (step, pairs) in (whole..).zip(edge) {
            *pairs = std::array::from_fn(|line| [0, 1].map(|k| element(line, 2 * step + k)));
        }
    }
}

//! The two products of a warp's tile: dot products of rows, and weighted sums of rows.
//!
//! With or without tensor cores, a number for each pair of an own row and another lies in fragments. A weight of
//! -0 marks a hidden pair, which adds nothing even if its row is not finite.

use cranegrad_ir::{BinaryOp, DType, UnaryOp};

use super::slab::Slab;
use super::tiling::{AttentionTiling, WARP_ROWS};
use crate::backend::cuda::ptx::group::Shuffle;
use crate::backend::cuda::ptx::index::Unroll;
use crate::backend::cuda::ptx::memory::{Pointer, Values};
use crate::backend::cuda::ptx::writer::{Guard, RegKind, Value, emit};
use crate::backend::cuda::ptx::{Emitter, WARP};
use crate::lower::loops::Class;

/// The largest weight of a row is scaled to 2 to this power, which is near the top of `f16`.
const WEIGHT_EXPONENT: u32 = 14;

/// Which of its two own rows a lane has for the pair of this `number`, and which of its other rows.
pub(super) fn pair(number: usize) -> (usize, usize) {
    (number / 2 % 2, number / 4 * 2 + number % 2)
}

/// How far that other row is after the lane's first.
pub(super) fn other_row(number: usize) -> u32 {
    (number / 2 * 8 + number % 2) as u32
}

impl Emitter {
    /// The first of this lane's own rows within its block. The second is 8 further on.
    pub(super) fn own_row(&mut self) -> Value {
        let first = self.thread_bits((WARP.ilog2(), 2), WARP_ROWS, 0.into());
        self.thread_bits((2, 3), 1, first)
    }

    /// `value` combined over the lane's quad.
    pub(super) fn across_quad(&mut self, name: &str, value: Value) -> Value {
        [1, 2].into_iter().fold(value, |own, bits| {
            let other = self.shuffle(own, Shuffle::Xor(bits));
            self.w.op(own.kind(), format_args!("{name}.{}", own.kind()), &[own, other])
        })
    }

    pub(super) fn zeros(&mut self, dtype: DType, count: u32) -> Values {
        (0..count).map(|_| self.w.constant(RegKind::of(Class::of(dtype)), 0)).collect()
    }

    /// The dot product of each of the lane's pairs.
    pub(super) fn dots(&mut self, tiling: AttentionTiling, own: &Slab, other: &Slab) -> Values {
        let sums = self.zeros(tiling.dtype, tiling.others / 2);
        match tiling.has_tensor_cores() {
            true => self.dot_fragments(own, other, &sums),
            false => self.dot_elements(own, other, &sums),
        }
        sums
    }

    fn dot_elements(&mut self, own: &Slab, other: &Slab, sums: &[Value]) {
        let rows = [self.own_row(), self.thread_bits((0, 2), 2, 0.into())];
        let range = [0.into(), own.width.into(), 4.into()];
        self.repeat(range, Unroll::Allowed, |e, k| {
            let mut vectors = |slab: &Slab, first: Value, distances: Vec<u32>| {
                let offset = e.w.scaled(first, slab.pitch.into(), k);
                let first = e.advance(slab.start, offset);
                let load = |rows: u32| {
                    let pointer = e.advance(first, rows * slab.pitch);
                    e.load(pointer, 4, Guard::default())
                };
                Vec::from_iter(distances.into_iter().map(load))
            };
            let own = vectors(own, rows[0], vec![0, 8]);
            let other = vectors(other, rows[1], (0..sums.len() / 2).map(other_row).collect());
            for k in 0..4 {
                for (number, &sum) in sums.iter().enumerate() {
                    let (row, column) = pair(number);
                    e.add_product(Guard::default(), sum, [own[row][k], other[column][k]]);
                }
            }
        });
    }

    fn dot_fragments(&mut self, own: &Slab, other: &Slab, sums: &[Value]) {
        let top = self.thread_bits((WARP.ilog2(), 2), WARP_ROWS, 0.into());
        let (own_lines, other_lines) = (self.lines(own, top), self.lines(other, 0.into()));
        for k in (0..own.columns()).step_by(16) {
            let pointer = self.advance(own_lines, k);
            let a = self.load_blocks(pointer, false);
            for (fragments, row) in sums.chunks(8).zip((0..).step_by(16)) {
                let pointer = self.advance(other_lines, row * other.pitch + k);
                let b = self.load_blocks(pointer, false);
                for (half, sums) in fragments.chunks(4).enumerate() {
                    self.mma(own.start.dtype, &a, [b[half], b[half + 2]], sums);
                }
            }
        }
    }

    /// The line that this lane points at, to load 16 by 16 of `slab` from the row `top` on, downwards first.
    fn lines(&mut self, slab: &Slab, top: Value) -> Pointer {
        let (row, column) =
            (self.thread_bits((0, 4), 1, top), self.thread_bits((4, 1), 8, 0.into()));
        let offset = self.w.scaled(row, slab.pitch.into(), column);
        self.advance(slab.start, offset)
    }

    /// Adds to `sums` the rows of `other`, times their `weights`. Tensor cores cannot leave out a pair, so they are
    /// not used where the slab `has_strays`.
    pub(super) fn mix(
        &mut self,
        tiling: AttentionTiling,
        weights: &[Value],
        (other, has_strays): (&Slab, Option<Value>),
        sums: &[Value],
    ) {
        let plain = AttentionTiling { keeps_infinities: false, ..tiling };
        let Some(has_strays) = has_strays else {
            return self.mix_elements(plain, weights, other, sums);
        };
        let is_finite = self.w.op(RegKind::Pred, "not.pred", &[has_strays]);
        self.when(is_finite, |e| match tiling.has_tensor_cores() {
            true => e.mix_fragments(weights, other, sums),
            false => e.mix_elements(plain, weights, other, sums),
        });
        self.when(has_strays, |e| e.mix_elements(tiling, weights, other, sums));
    }

    /// The lanes of a quad take turns to give the others their weights.
    fn mix_elements(
        &mut self,
        tiling: AttentionTiling,
        weights: &[Value],
        other: &Slab,
        sums: &[Value],
    ) {
        let (run, kind) = (tiling.run(), weights[0].kind());
        let bits = if kind == RegKind::F32 { RegKind::B32 } else { RegKind::B64 };
        let hidden = self.w.constant(bits, 1 << (kind.bits() - 1));
        let left = self.thread_bits((0, 2), run, 0.into());
        self.repeat([0.into(), 4.into(), 1.into()], Unroll::Never, |e, turn| {
            let giver = Shuffle::OfQuad(e.convert(turn, RegKind::B32));
            let offset = e.w.scaled(turn, (2 * other.pitch).into(), left);
            let first = e.advance(other.start, offset);
            for column in 0..weights.len() / 2 {
                let factors = [0, 2].map(|row| {
                    let weight = e.shuffle(weights[column / 2 * 4 + row + column % 2], giver);
                    let weight_bits = e.bitcast(weight, bits);
                    (weight, Guard(Some(e.w.test("ne", weight_bits, hidden))))
                });
                for (sums, number) in sums.chunks(2 * run as usize).zip(0..) {
                    let pointer =
                        e.advance(first, other_row(column) * other.pitch + number * 4 * run);
                    let elements = e.load(pointer, run as usize, Guard::default());
                    for (at, bits) in elements.into_iter().enumerate() {
                        let element = e.decode(pointer.dtype, bits);
                        let is_finite = tiling.keeps_infinities.then(|| e.is_finite(element));
                        for (sums, (weight, is_seen)) in sums.chunks(run as usize).zip(factors) {
                            let weight = is_finite.map_or(weight, |is_finite| {
                                let one = e.w.float(kind, 1.0);
                                let raised = e.float_op(BinaryOp::Add, weight, one);
                                e.w.choose(kind, is_finite, [weight, raised])
                            });
                            e.add_product(is_seen, sums[at], [weight, element]);
                        }
                    }
                }
            }
        });
    }

    /// One narrow float would keep only 8 or 11 bits of a weight, so each is the sum of two.
    fn mix_fragments(&mut self, weights: &[Value], other: &Slab, sums: &[Value]) {
        let dtype = other.start.dtype;
        let scales = [0, 1].map(|row| {
            // `bf16` has the range of `f32`, so its weights fit, and larger ones could overflow a sum.
            if dtype == DType::BF16 {
                return [self.w.float(RegKind::F32, 1.0); 2];
            }
            let own = weights.iter().enumerate().filter(|&(number, _)| pair(number).0 == row);
            self.weight_scales(own.map(|(_, &weight)| weight))
        });
        let (mut highs, mut lows) = (Vec::new(), Vec::new());
        for (neighbours, [up, _]) in weights.chunks(2).zip(scales.into_iter().cycle()) {
            let [left, right] = [0, 1].map(|at| {
                let weight = self.binary(BinaryOp::Mul, Class::F32, neighbours[at], up);
                let high = self.encode(dtype, weight);
                let rounded = self.decode(dtype, high);
                let rest = self.binary(BinaryOp::Sub, Class::F32, weight, rounded);
                [high, self.encode(dtype, rest)]
            });
            for (words, part) in [(&mut highs, 0), (&mut lows, 1)] {
                let operands = [right[part], left[part], 16.into(), 16.into()];
                words.push(self.w.op(RegKind::B32, "bfi.b32", &operands));
            }
        }

        let lines = self.lines(other, 0.into());
        for (sums, column) in sums.chunks(8).zip((0..).step_by(16)) {
            let scaled = self.zeros(DType::F32, 8);
            for ((low, high), row) in lows.chunks(4).zip(highs.chunks(4)).zip((0..).step_by(16)) {
                let pointer = self.advance(lines, row * other.pitch + column);
                let b = self.load_blocks(pointer, true);
                for (b, fragment) in b.chunks(2).zip(scaled.chunks(4)) {
                    [low, high]
                        .into_iter()
                        .for_each(|a| self.mma(dtype, a, [b[0], b[1]], fragment));
                }
            }
            for (number, (&sum, term)) in sums.iter().zip(scaled).enumerate() {
                self.add_product(Guard::default(), sum, [term, scales[pair(number).0][1]]);
            }
        }
    }

    /// The power of two that brings the quad's `weights` within the range of `f16`, and its reciprocal.
    fn weight_scales(&mut self, weights: impl Iterator<Item = Value>) -> [Value; 2] {
        let zero = self.w.constant(RegKind::F32, 0);
        let peak = weights.fold(zero, |peak, weight| {
            let magnitude = self.unary(UnaryOp::Abs, weight);
            self.w.op(RegKind::F32, "max.f32", &[peak, magnitude])
        });
        let peak = self.across_quad("max", peak);
        let mut down = self.bitcast(peak, RegKind::B32);
        for (name, number) in [("shr.u32", 23), ("sub.s32", WEIGHT_EXPONENT), ("max.s32", 1)] {
            down = self.w.op(RegKind::B32, name, &[down, number.into()]);
        }
        let up = self.w.op(RegKind::B32, "sub.s32", &[(2 * 127).into(), down]);
        [up, down].map(|exponent| {
            let bits = self.w.op(RegKind::B32, "shl.b32", &[exponent, 23.into()]);
            self.bitcast(bits, RegKind::F32)
        })
    }

    pub(super) fn add_product(&mut self, guard: Guard, sum: Value, [a, b]: [Value; 2]) {
        emit!(self.w, "{guard}fma.rn.{} {sum}, {a}, {b}, {sum}", sum.kind());
    }
}

//! Matmuls of `bf16` by AVX512-BF16, which does two positions along K in one instruction.
//!
//! That instruction takes subnormals for 0. So a tile that could meet one is done from the widened
//! operands, as any other matmul's is. The choice is made by tiles, which do not depend on the threads.

use crate::scratch::pieces;
use crate::simd::{Simd, vectorised};
use crate::tile::{Left, Product, ROWS, Right, Steps, multiply, multiply_as};

/// The bits of 2⁻⁵⁶. Products of `bf16`s this large are multiples of the least normal `f32`.
const LEAST_SAFE: u32 = (127 - 56) << 23;
/// The most panels in a slab.
const MAX_PANELS: usize = 32;

/// A slab of the right operand, with the lines of each two positions along K in one.
pub(super) struct Paired<T> {
    right: Right<T>,
    are_safe: [bool; MAX_PANELS],
    /// Room for a tile's rows of the left operand.
    rows: *mut T,
}

/// The elements that a [`Paired`] takes, for a slab that takes `slab_len` widened.
pub(super) fn scratch_len(slab_len: usize, depth: usize) -> usize {
    slab_len + 2 * ROWS * depth.div_ceil(2)
}

/// The methods are unsafe since the instructions must exist. So must the operands, which are packed
/// `f32`s that came from `bf16`s.
impl<T> Paired<T> {
    /// Pairs so many `columns` and lines of `widened`, in scratch of [`scratch_len`].
    pub unsafe fn new<S: Simd<Float = T>>(
        widened: Right<T>,
        [columns, depth]: [usize; 2],
        scratch: *mut T,
    ) -> Self {
        let (pitch, stride) = (widened.pitch, widened.pitch * depth.div_ceil(2));
        let (start, mut are_safe) =
            (scratch.wrapping_add(2 * ROWS * depth.div_ceil(2)), [false; _]);
        for (panel, own) in pieces(&(0..columns), S::TILE_WIDTH).enumerate() {
            let from = widened.start.wrapping_add(panel * widened.stride).cast();
            let (to, len) = (start.wrapping_add(panel * stride).cast(), own.len());
            // SAFETY: see the impl. Each line of a panel is filled up to whole vectors.
            are_safe[panel] = unsafe {
                vectorised!(S, pair_lines(from, [depth, len.next_multiple_of(S::LANES), pitch], to))
            };
        }
        Paired { right: Right { start, pitch, stride }, are_safe, rows: scratch }
    }

    /// Computes `product`, whose right operand is what this was made from.
    pub unsafe fn multiply<S: Simd<Float = T>>(&self, product: &Product<T>)
    where
        T: Copy,
    {
        let &Product { left, right, out, sizes: [rows, columns, depth], .. } = product;
        let Steps::Even([down, along, stride]) = left.steps else { unreachable!("it is packed") };
        let pairs = depth.div_ceil(2);
        for (strip, own_rows) in (0..).zip(pieces(&(0..rows), ROWS)) {
            let widened = Left { start: left.start.wrapping_offset(strip * stride), ..left };
            let (from, to, height) = (widened.start.cast(), self.rows.cast(), own_rows.len());
            // SAFETY: see the impl. The scratch has room for a tile's rows, either way round.
            let (is_safe, paired) = unsafe {
                match along {
                    1 => (
                        vectorised!(S, pair_neighbours(from, [height, depth, down as usize], to)),
                        Left::even(self.rows, pairs as isize, 1),
                    ),
                    _ => (
                        vectorised!(S, pair_lines(from, [depth, height, along as usize], to)),
                        Left::even(self.rows, 1, along),
                    ),
                }
            };
            for (panel, own) in pieces(&(0..columns), S::TILE_WIDTH).enumerate() {
                let tile = |left, right: Right<T>, depth| {
                    let right =
                        Right { start: right.start.wrapping_add(panel * right.stride), ..right };
                    let sizes = [height, own.len(), depth];
                    Product::new(left, right, out.at(own_rows.start, own.start), sizes)
                };
                // SAFETY: the tile is one of the product's.
                unsafe {
                    match is_safe && self.are_safe[panel] {
                        true => multiply_as::<S, true>(&tile(paired, self.right, pairs)),
                        false => multiply::<S>(&tile(widened, right, depth)),
                    }
                }
            }
        }
    }
}

/// Joins each two of so many `lines`, which have `len` elements and are `pitch` apart on both sides.
/// Says whether all elements are safe.
#[inline(always)]
unsafe fn pair_lines(from: *const u32, [lines, len, pitch]: [usize; 3], to: *mut u32) -> bool {
    let mut are_safe = true;
    for line in (0..lines).step_by(2) {
        for at in 0..len {
            // SAFETY: the caller vouches for the lines on both sides.
            unsafe {
                let first = from.add(line * pitch + at);
                let second = if line + 1 < lines { *first.add(pitch) } else { 0 };
                *to.add(line / 2 * pitch + at) = paired(*first, second, &mut are_safe);
            }
        }
    }
    are_safe
}

/// Joins each two neighbours in so many `rows`, which have `len` elements and are `pitch` apart. The new
/// rows follow each other. Says whether all elements are safe.
#[inline(always)]
unsafe fn pair_neighbours(from: *const u32, [rows, len, pitch]: [usize; 3], to: *mut u32) -> bool {
    let mut are_safe = true;
    for row in 0..rows {
        // SAFETY: the caller vouches for the rows on both sides.
        unsafe {
            let (from, to) = (from.add(row * pitch), to.add(row * len.div_ceil(2)));
            for at in 0..len / 2 {
                *to.add(at) = paired(*from.add(2 * at), *from.add(2 * at + 1), &mut are_safe);
            }
            if len % 2 == 1 {
                *to.add(len / 2) = paired(*from.add(len - 1), 0, &mut are_safe);
            }
        }
    }
    are_safe
}

#[inline(always)]
fn paired(first: u32, second: u32, are_safe: &mut bool) -> u32 {
    let is_safe = |bits: u32| (bits << 1 == 0) | (bits << 1 >= LEAST_SAFE << 1);
    *are_safe &= is_safe(first) & is_safe(second);
    first | second >> 16
}

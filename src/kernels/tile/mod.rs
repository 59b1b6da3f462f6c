//! The product of matrices that are in cache, a tile at a time. A tile is a few rows by a few
//! vectors of sums, held in registers.

mod by_lane;

use crate::scratch::CACHE_LINE;
use crate::simd::{Simd, prefetch, prefetch_outer, vectorised};

/// The rows of a tile. With two or four vectors each, their sums take three quarters of the registers.
pub(crate) const ROWS: usize = 6;
/// The pitch of a tile's rows where they are packed side by side.
pub(crate) const ROWS_PITCH: usize = 8;
/// The positions along K in one round of an unrolled loop.
const UNROLLED: usize = 4;

#[derive(Clone, Copy)]
pub(crate) struct Product<'a, T> {
    pub left: Left<'a, T>,
    pub right: Right<T>,
    pub out: Output<T>,
    /// The offset of each row of the output, in place of its pitch.
    pub out_rows: Option<&'a [isize]>,
    /// The start of the next product's right operand, if that is laid out alike and may not be in cache.
    pub upcoming: Option<*const T>,
    /// The rows, the columns and the depth.
    pub sizes: [usize; 3],
}

/// Where the rows of the left operand are.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a, T> {
    pub start: *const T,
    pub steps: Steps<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Steps<'a> {
    /// The elements from one row to the next, along K, and from tile to tile.
    Even([isize; 3]),
    /// The offset of each row, and of each position along K.
    Listed(&'a [isize], &'a [isize]),
}

/// The right operand, in panels as wide as a tile. Each line of a panel is whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Right<T> {
    pub start: *const T,
    /// The elements from one position along K to the next.
    pub pitch: usize,
    /// The elements from one panel to the next.
    pub stride: usize,
}

/// Where a product goes.
#[derive(Clone, Copy)]
pub struct Output<T = u8> {
    /// Its first element.
    pub corner: *mut T,
    /// The elements from one row to the next.
    pub pitch: usize,
    /// Whether it is added to what is there.
    pub accumulates: bool,
}

impl<T> Left<'_, T> {
    /// Rows that are `down` apart, whose elements are `along` apart.
    pub fn even(start: *const T, down: isize, along: isize) -> Self {
        Left { start, steps: Steps::Even([down, along, ROWS as isize * down]) }
    }
}

impl<T> Right<T> {
    /// A row-major matrix.
    pub fn rows<S: Simd<Float = T>>(start: *const T, pitch: usize) -> Self {
        Right { start, pitch, stride: S::TILE_WIDTH }
    }
}

impl<T> Output<T> {
    /// The part from this row and column on.
    #[inline(always)]
    pub(crate) fn at(self, row: usize, column: usize) -> Self {
        Output { corner: self.corner.wrapping_add(row * self.pitch + column), ..self }
    }
}

impl<'a, T> Product<'a, T> {
    pub fn new(left: Left<'a, T>, right: Right<T>, out: Output<T>, sizes: [usize; 3]) -> Self {
        Product { left, right, out, out_rows: None, upcoming: None, sizes }
    }
}

/// # Safety
/// The instructions must exist, and all that `product` describes must be there.
pub(crate) unsafe fn multiply<S: Simd>(product: &Product<S::Float>) {
    // SAFETY: the caller vouches for it.
    unsafe { multiply_as::<S, false>(product) }
}

/// [`multiply`], where if it is `PAIRED`, each element is [two `bf16`s](Simd::mul_add_pairs).
pub(crate) unsafe fn multiply_as<S: Simd, const PAIRED: bool>(product: &Product<S::Float>) {
    let rows = product.sizes[0];
    let tiles = rows / ROWS;
    // SAFETY: the caller vouches for it, and the tiles cover its rows.
    unsafe {
        if tiles > 0 {
            strips::<S, PAIRED, ROWS>(product, 0, tiles);
        }
        match rows % ROWS {
            1 => strips::<S, PAIRED, 1>(product, tiles, 1),
            2 => strips::<S, PAIRED, 2>(product, tiles, 1),
            3 => strips::<S, PAIRED, 3>(product, tiles, 1),
            4 => strips::<S, PAIRED, 4>(product, tiles, 1),
            5 => strips::<S, PAIRED, 5>(product, tiles, 1),
            _ => {}
        }
    }
}

/// Computes `count` rows of tiles, from number `first` on. The left rows of each stay in the L1 cache
/// while they meet every panel.
unsafe fn strips<S: Simd, const PAIRED: bool, const R: usize>(
    product: &Product<S::Float>,
    first: usize,
    count: usize,
) {
    let vectors = product.sizes[1].div_ceil(S::LANES);
    let panels = vectors / S::TILE_VECTORS;
    // SAFETY: `multiply`'s caller vouches for the product, whose panels have as many vectors.
    unsafe {
        for strip in first..first + count {
            match S::TILE_VECTORS {
                _ if panels == 0 => {}
                4 => vectorised!(S, tiles::<S, PAIRED, R, 4>(product, strip, 0, panels)),
                _ => vectorised!(S, tiles::<S, PAIRED, R, 2>(product, strip, 0, panels)),
            }
            match vectors % S::TILE_VECTORS {
                3 if S::TILE_VECTORS == 4 => {
                    vectorised!(S, tiles::<S, PAIRED, R, 3>(product, strip, panels, 1))
                }
                2 if S::TILE_VECTORS == 4 => {
                    vectorised!(S, tiles::<S, PAIRED, R, 2>(product, strip, panels, 1))
                }
                1 => vectorised!(S, tiles::<S, PAIRED, R, 1>(product, strip, panels, 1)),
                _ => {}
            }
        }
    }
}

/// Computes `count` tiles of one strip, from panel number `first` on.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
unsafe fn tiles<S: Simd, const PAIRED: bool, const R: usize, const V: usize>(
    product: &Product<S::Float>,
    strip: usize,
    first: usize,
    count: usize,
) {
    let &Product { left, right, out, out_rows, sizes: [_, columns, depth], .. } = product;
    let (mut rows, mut outs) = ([left.start; R], [out.corner; R]);
    for own in 0..R {
        let row = strip * ROWS + own;
        rows[own] = left.start.wrapping_offset(match left.steps {
            Steps::Even([down, _, stride]) => strip as isize * stride + own as isize * down,
            Steps::Listed(rows, _) => rows[row],
        });
        outs[own] = match out_rows {
            Some(rows) => out.corner.wrapping_offset(rows[row]),
            None => out.corner.wrapping_add(row * out.pitch),
        };
    }
    for panel in first..first + count {
        let column = panel * S::TILE_WIDTH;
        // SAFETY: `multiply`'s caller vouches for the tile. A row's last vector is cut to its columns.
        unsafe {
            for row in 0..R {
                prefetch(outs[row].wrapping_add(column));
                prefetch(outs[row].wrapping_add(column + V * S::LANES - 1));
            }
            let (mut sums, lines) = ([[S::zero(); V]; R], right.start.add(panel * right.stride));
            let is_main = R > ROWS / 2 && V == S::TILE_VECTORS && right.pitch == S::TILE_WIDTH;
            let by_lane = S::MULTIPLIES_BY_LANE && !PAIRED;
            match left.steps {
                Steps::Even([_, 1, _]) if is_main => {
                    let fetch = Fetch::of::<S>(product, strip, panel);
                    add_unrolled::<S, PAIRED, R, V>(&mut sums, &rows, 1, lines, depth, fetch);
                }
                Steps::Even([down, along, _])
                    if is_main && along == ROWS_PITCH as isize && (down == 1 || !by_lane) =>
                {
                    let (along, fetch) =
                        (ROWS_PITCH as isize, Fetch::of::<S>(product, strip, panel));
                    add_unrolled::<S, PAIRED, R, V>(&mut sums, &rows, along, lines, depth, fetch);
                }
                Steps::Even([1, along, _]) if by_lane => {
                    for k in 0..depth {
                        let column = rows[0].wrapping_offset(k as isize * along);
                        by_lane::add_column(&mut sums, column, lines.add(k * right.pitch));
                    }
                }
                Steps::Even([_, along, _]) => {
                    for k in 0..depth {
                        add_step::<S, PAIRED, R, V>(
                            &mut sums,
                            &rows,
                            k as isize * along,
                            lines.add(k * right.pitch),
                        );
                    }
                }
                Steps::Listed(..) if PAIRED => unreachable!("pairs are packed"),
                Steps::Listed(_, offsets) => {
                    for (k, &offset) in offsets.iter().enumerate() {
                        add_step::<S, PAIRED, R, V>(
                            &mut sums,
                            &rows,
                            offset,
                            lines.add(k * right.pitch),
                        );
                    }
                }
            }
            if out.accumulates {
                for row in 0..R {
                    for vector in 0..V {
                        let at = column + vector * S::LANES;
                        let len =
                            if vector + 1 < V { S::LANES } else { S::LANES.min(columns - at) };
                        sums[row][vector] =
                            S::load_first(outs[row].add(at), len).add(sums[row][vector]);
                    }
                }
            }
            for row in 0..R {
                for vector in 0..V {
                    let at = column + vector * S::LANES;
                    let len = if vector + 1 < V { S::LANES } else { S::LANES.min(columns - at) };
                    sums[row][vector].store_first(outs[row].add(at), len);
                }
            }
        }
    }
}

/// A tile's share in fetching the upcoming operand. The strips divide each panel among them, so that memory
/// is read all the while, and not in a burst that the first strip would wait for.
#[derive(Clone, Copy)]
struct Fetch<T> {
    start: *const T,
    /// The elements from one round to the next.
    step: usize,
}

impl<T> Fetch<T> {
    #[inline(always)]
    fn of<S: Simd<Float = T>>(product: &Product<T>, strip: usize, panel: usize) -> Fetch<T> {
        let Some(upcoming) = product.upcoming else {
            return Fetch { start: product.right.start, step: 0 };
        };
        let [rows, _, depth] = product.sizes;
        let step = (UNROLLED * S::TILE_WIDTH).div_ceil(rows.div_ceil(ROWS).max(UNROLLED));
        let offset = panel * product.right.stride + strip * step * (depth / UNROLLED);
        Fetch { start: upcoming.wrapping_add(offset), step }
    }
}

/// Adds all positions along K, for a dense panel. With constant steps, a round has little but arithmetic.
/// For vectors that multiply by a lane, `along` is 1 or the rows are side by side.
#[inline(always)]
unsafe fn add_unrolled<S: Simd, const PAIRED: bool, const R: usize, const V: usize>(
    sums: &mut [[S; V]; R],
    rows: &[*const S::Float; R],
    along: isize,
    lines: *const S::Float,
    depth: usize,
    Fetch { mut start, step }: Fetch<S::Float>,
) {
    // SAFETY: each position is one of the tile's.
    unsafe {
        for round in 0..depth / UNROLLED {
            for line in 0..size_of::<[S; V]>().div_ceil(CACHE_LINE) {
                prefetch_outer(start.wrapping_byte_add(line * CACHE_LINE));
            }
            start = start.wrapping_add(step);
            if S::MULTIPLIES_BY_LANE && !PAIRED {
                by_lane::add_round(sums, rows, along, lines, round * UNROLLED);
                continue;
            }
            for k in 0..UNROLLED {
                let k = round * UNROLLED + k;
                add_step::<S, PAIRED, R, V>(
                    sums,
                    rows,
                    k as isize * along,
                    lines.add(k * S::TILE_WIDTH),
                );
            }
        }
        for k in depth - depth % UNROLLED..depth {
            add_step::<S, PAIRED, R, V>(
                sums,
                rows,
                k as isize * along,
                lines.add(k * S::TILE_WIDTH),
            );
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops are what unrolls")]
unsafe fn add_step<S: Simd, const PAIRED: bool, const R: usize, const V: usize>(
    sums: &mut [[S; V]; R],
    rows: &[*const S::Float; R],
    offset: isize,
    right: *const S::Float,
) {
    // SAFETY: the offset and the vectors are those of one of the tile's positions along K.
    unsafe {
        let mut columns = [S::zero(); V];
        for vector in 0..V {
            columns[vector] = S::load(right.add(vector * S::LANES));
        }
        for row in 0..R {
            let x = S::splat(rows[row].wrapping_offset(offset).read());
            for vector in 0..V {
                sums[row][vector] = match PAIRED {
                    true => x.mul_add_pairs(columns[vector], sums[row][vector]),
                    false => x.mul_add(columns[vector], sums[row][vector]),
                };
            }
        }
    }
}

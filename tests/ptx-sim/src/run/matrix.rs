//! `ldmatrix` and `mma`, whose matrices are spread over a whole warp.
//!
//! The unit is a tile of 8 by 8. Each row of it is with four consecutive lanes, which have two
//! consecutive elements each: in the halves of one register, or for `f32` in two registers.
//!
//! | matrix | its tiles, in the order of the registers |
//! | --- | --- |
//! | `a` | upper left, lower left, and if it is 16 wide, upper right and lower right |
//! | `b` | upper, and if it is 16 high, lower; each transposed |
//! | `c`, `d` | upper, lower |

use super::{Outcome, Step};
use crate::inst::{Address, Mma, Reg};
use crate::lanes::{self, Mask};
use crate::memory::Access;
use crate::types::Format;
use crate::value::Rounding;

const TILE: usize = 8;
const ROW_BYTES: usize = 2 * TILE;

type Tile = [[f64; TILE]; TILE];

/// The row and column of a lane's first element.
fn place(lane: usize) -> (usize, usize) {
    (lane / 4, lane % 4 * 2)
}

impl Step<'_, '_> {
    /// Each lane names a row: the first eight those of the first tile, and so on.
    pub fn load_matrices(
        &mut self,
        dst: &[Reg],
        at: Address,
        transposed: bool,
        check_all_lanes: bool,
    ) -> Outcome {
        let naming = lanes::those_where(|lane| lane < TILE * dst.len());
        if check_all_lanes {
            self.visit(at, !naming, ROW_BYTES, None, |_, _, _| Ok(()))?;
        }
        let rows = self.load(at, naming, ROW_BYTES, Access::Load)?;
        for (&dst, rows) in dst.iter().zip(rows.chunks(TILE)) {
            let element = |row: usize, column: usize| {
                let (row, column) = if transposed { (column, row) } else { (row, column) };
                u64::from((rows[row] >> (16 * column)) as u16)
            };
            let values = lanes::map(Mask::MAX, |lane| {
                let (row, column) = place(lane);
                element(row, column) | element(row, column + 1) << 16
            });
            self.registers.write(dst, Mask::MAX, &values);
        }
        Ok(())
    }

    pub fn multiply_matrices(&mut self, mma: &Mma) -> Outcome {
        if let Some(counter) = &mut self.spaces.counter {
            counter.counts.tensor_products += 1;
        }
        let mut products = [[[-0.0; TILE]; TILE]; 2];
        for (a, &b) in mma.a.chunks(2).zip(&mma.b) {
            let columns = self.tile(b, mma.format)?;
            for (product, &a) in products.iter_mut().zip(a) {
                accumulate(product, &self.tile(a, mma.format)?, &columns);
            }
        }
        // All of `c` is read before any of `d` is written, as they may share registers.
        let mut results = [lanes::Lanes::default(); 4];
        for (index, &c) in mma.c.iter().enumerate() {
            let c = self.registers.read(c, Mask::MAX)?;
            results[index] = lanes::map(Mask::MAX, |lane| {
                let (row, column) = place(lane);
                let sum =
                    Format::F32.decode(c[lane]) + products[index / 2][row][column + index % 2];
                Format::F32.encode(sum, Rounding::NearestEven)
            });
        }
        for (&d, values) in mma.d.iter().zip(&results) {
            self.registers.write(d, Mask::MAX, values);
        }
        Ok(())
    }

    fn tile(&self, reg: Reg, format: Format) -> Outcome<Tile> {
        let mut tile = Tile::default();
        for (lane, &pair) in self.registers.read(reg, Mask::MAX)?.iter().enumerate() {
            let (row, column) = place(lane);
            tile[row][column] = format.decode(pair);
            tile[row][column + 1] = format.decode(pair >> 16);
        }
        Ok(tile)
    }
}

fn accumulate(product: &mut Tile, rows: &Tile, columns: &Tile) {
    for (sums, row) in product.iter_mut().zip(rows) {
        for (sum, column) in sums.iter_mut().zip(columns) {
            *sum += row.iter().zip(column).map(|(a, b)| a * b).sum::<f64>();
        }
    }
}

//! What cuBLAS's strided batched `gemm` means, and what it refuses.

use crate::error::{ErrorKind, Result};
use crate::types::Format;
use crate::value::Rounding;
use crate::{Device, Error};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are the floats of these names")]
pub enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

/// A batch of column-major matrices. Distances are in elements.
#[derive(Clone, Copy, Debug)]
pub struct Matrices {
    /// The address of the first element.
    pub address: u64,
    /// The type of the elements.
    pub float: Float,
    /// Whether what is stored is the transpose.
    pub is_transposed: bool,
    /// The distance between stored columns.
    pub leading: u64,
    /// The distance between matrices.
    pub stride: u64,
}

impl Matrices {
    fn format(&self) -> Format {
        [Format::F16, Format::Bf16, Format::F32, Format::F64][self.float as usize]
    }

    /// The address of each element of one matrix, column by column.
    fn addresses(&self, matrix: u64, [rows, columns]: [u64; 2]) -> Result<Vec<u64>> {
        let (bytes, first) = (u64::from(self.format().bits() / 8), matrix * self.stride);
        let (down, across, height) =
            if self.is_transposed { (self.leading, 1, columns) } else { (1, self.leading, rows) };
        if self.leading < height.max(1) || !self.address.is_multiple_of(bytes) {
            return Err(refusal(format!("{self:?} cannot be {rows} by {columns}")));
        }
        let offsets = (0..rows * columns).map(|n| first + n % rows * down + n / rows * across);
        Ok(offsets.map(|offset| self.address + offset * bytes).collect())
    }
}

fn refusal(reason: String) -> Error {
    ErrorKind::InvalidValue.because(reason)
}

impl Device {
    /// Sets each of so many matrices `c` to `a b`. Those are `m` by `n`, and each element is a sum of `k`
    /// products, which is made in `f64` and rounded once.
    pub fn gemm(&mut self, [count, m, n, k]: [u64; 4], [a, b, c]: [Matrices; 3]) -> Result<()> {
        let sums = if a.float == Float::F64 { Float::F64 } else { Float::F32 };
        if a.float != b.float || c.float != sums {
            return Err(refusal(format!("{a:?} times {b:?} cannot give {c:?}")));
        }
        for matrix in 0..count {
            let (left, right) = (self.read(a, matrix, [m, k])?, self.read(b, matrix, [k, n])?);
            let addresses = c.addresses(matrix, [m, n])?;
            let (m, k) = (m as usize, k as usize);
            for (column, addresses) in addresses.chunks(m.max(1)).enumerate() {
                let mut sums = vec![0.0; m];
                for (terms, factor) in left.chunks(m).zip(&right[column * k..]) {
                    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term * factor);
                }
                for (&address, sum) in addresses.iter().zip(sums) {
                    let bits = c.format().encode(sum, Rounding::NearestEven).to_le_bytes();
                    self.copy_in(address, &bits[..c.format().bits() as usize / 8])?;
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, of: Matrices, matrix: u64, shape: [u64; 2]) -> Result<Vec<f64>> {
        let element = |address| {
            let mut bits = [0; 8];
            self.copy_out(&mut bits[..of.format().bits() as usize / 8], address)?;
            Ok(of.format().decode(u64::from_le_bytes(bits)))
        };
        of.addresses(matrix, shape)?.into_iter().map(element).collect()
    }
}

//! The order in which look-ups walk the codes.
//!
//! Each output's codes are cut into batches, the last of which is padded. Packed codes list the first
//! batch of every output, then the second, and so on. So a batch's tables stay in the fastest cache
//! while its codes stream past.

use cranegrad::{Element, Elements, Result, Size, Tensor, Tree};

use super::require;

/// The number of codes in a batch. Their tables take 16 KB.
pub(super) const BATCH: usize = 16;

/// The shape of some codes before they were packed into `[batches, out / go * BATCH]`.
#[derive(Clone, Copy, Debug, Tree)]
pub(super) struct Packing(#[tree(static)] pub [usize; 3]);

impl Packing {
    /// The packing of `codes`, which have rank 3.
    pub fn of(codes: &Tensor) -> Packing {
        let shape = codes.shape();
        Packing([shape[0], shape[1], shape[2]])
    }

    /// A packed copy of `codes`.
    pub fn pack(codes: &Tensor) -> Result<(Packing, Tensor)> {
        let packing = Packing::of(codes);
        let (outputs, batches) = (packing.0[0], packing.batches());
        let padded = codes.flatten(1, 2)?.pad([0, batches * BATCH - packing.width()], 0)?;
        Ok((packing, padded.reshape([outputs, batches, BATCH])?.transpose(0, 1)?.flatten(1, 2)?))
    }

    /// `codes` as they were given. With a packing, the result may be a view of them.
    pub fn undo(packing: Option<Packing>, codes: &Tensor) -> Result<Tensor> {
        let Some(packing @ Packing(shape)) = packing else { return Ok(codes.clone()) };
        let padded = codes.reshape([packing.batches(), shape[0], BATCH])?.transpose(0, 1)?;
        padded.flatten(1, 2)?.narrow(1, 0, packing.width())?.reshape(shape)
    }

    /// The shape that the `packed` codes stand for. Being a leaf, they may have been replaced.
    pub fn shape_of(self, packed: &Tensor) -> Result<Vec<Size>> {
        let shape = [self.batches(), self.0[0] * BATCH];
        require!(packed.shape() == shape, Shape, "the packed codes must have the shape {shape:?}");
        Ok(self.0.map(Size::from).into())
    }

    /// The number of codes of each output.
    pub fn width(self) -> usize {
        self.0[1] * self.0[2]
    }

    pub fn batches(self) -> usize {
        self.width().div_ceil(BATCH)
    }
}

/// The data of some codes, packed or not.
pub(super) struct Codes<T> {
    pub elements: Elements<T>,
    pub shape: Packing,
    pub is_packed: bool,
}

impl<T: Element> Codes<T> {
    pub fn new(codes: &Tensor, packing: Option<Packing>) -> Result<Codes<T>> {
        let shape = packing.unwrap_or_else(|| Packing::of(codes));
        Ok(Codes { elements: codes.as_slice()?, shape, is_packed: packing.is_some() })
    }

    /// The codes from the start of this `output`'s `batch` on.
    pub fn starting_at(&self, output: usize, batch: usize) -> &[T] {
        match self.is_packed {
            true => &self.elements[(batch * self.shape.0[0] + output) * BATCH..],
            false => &self.elements[output * self.shape.width() + batch * BATCH..],
        }
    }
}

//! Arrays of different shapes that lie end to end in one dim.

use smallvec::SmallVec;

use crate::{Op, Shape, Size};

/// The attributes of [`Op::PermuteBlocks`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// The shape of each block of the operand, in order.
    pub shapes: Vec<Shape>,
    /// Dim `i` of a block of the result is dim `order[i]` of the operand's.
    pub order: SmallVec<[usize; 4]>,
}

impl Blocks {
    /// The primitive.
    pub fn into_op(self) -> Op {
        Op::PermuteBlocks(self.into())
    }

    /// The number of elements of each block.
    #[doc(hidden)]
    pub fn lengths(&self) -> impl Iterator<Item = Size> {
        self.shapes.iter().map(|shape| shape.iter().product())
    }

    /// What puts the elements back.
    ///
    /// # Panics
    /// Unless the order lists each dim of every shape once.
    #[doc(hidden)]
    pub fn inverse(&self) -> Blocks {
        let (permute, order) = (Op::Permute(self.order.clone()), inverse_order(&self.order));
        Blocks { shapes: self.shapes.iter().map(|own| permute.view_shape(own)).collect(), order }
    }

    /// The ordinary views that do the work for block `number` alone, after the dims `leading`.
    pub(crate) fn views_of(&self, number: usize, leading: &[Size]) -> [Op; 3] {
        let (shape, kept) = (&self.shapes[number], leading.len());
        [
            Op::Reshape(leading.iter().chain(shape).cloned().collect()),
            Op::Permute((0..kept).chain(self.order.iter().map(|dim| kept + dim)).collect()),
            Op::Reshape(leading.iter().cloned().chain([shape.iter().product()]).collect()),
        ]
    }
}

/// The permutation that undoes `order`.
pub(crate) fn inverse_order(order: &[usize]) -> SmallVec<[usize; 4]> {
    let mut inverse = SmallVec::from(order);
    order.iter().enumerate().for_each(|(position, &dim)| inverse[dim] = position);
    inverse
}

/// Which of the parts with these `lengths`, laid end to end, is provably the one at `start` with
/// the length `len`.
pub(crate) fn part_at(
    mut lengths: impl Iterator<Item = Size>,
    start: &Size,
    len: &Size,
) -> Option<usize> {
    // Adding long sums is slow, so only a part of the right length is located.
    let mut before = Vec::new();
    lengths.position(|own| {
        if own == *len {
            before = vec![before.iter().sum()];
        }
        let is_found = own == *len && before[0] == *start;
        before.push(own);
        is_found
    })
}

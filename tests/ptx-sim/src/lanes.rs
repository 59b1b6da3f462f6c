//! The 32 lanes of a warp: sets of them, and a value in each.

pub(crate) const WARP_SIZE: usize = 32;

/// A set of lanes, with lane 0 in the lowest bit.
pub(crate) type Mask = u32;

/// One register across a warp. Bits above the register's width are zero.
pub(crate) type Lanes = [u64; WARP_SIZE];

/// The lanes of `mask`, in ascending order.
pub(crate) fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first(mask));
        mask &= mask.wrapping_sub(1);
        lane
    })
}

pub(crate) fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % WARP_SIZE
}

pub(crate) fn contains(mask: Mask, lane: usize) -> bool {
    mask >> lane & 1 != 0
}

pub(crate) fn those_where(test: impl Fn(usize) -> bool) -> Mask {
    (0..WARP_SIZE).fold(0, |mask, lane| mask | Mask::from(test(lane)) << lane)
}

/// `value` of each lane in `active`, and zero elsewhere.
#[inline]
pub(crate) fn map(active: Mask, value: impl Fn(usize) -> u64) -> Lanes {
    let mut values = [0; WARP_SIZE];
    if active == Mask::MAX {
        // The usual case, as a loop that can be vectorised.
        values.iter_mut().enumerate().for_each(|(lane, slot)| *slot = value(lane));
    } else {
        each(active).for_each(|lane| values[lane] = value(lane));
    }
    values
}

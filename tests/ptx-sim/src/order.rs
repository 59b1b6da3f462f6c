//! The order in which blocks and warps run, which a GPU is free to choose.

use std::collections::HashMap;

/// The order of the blocks of a grid, and of the warps of a block between barriers. A kernel whose
/// result changes with it depends on the order of its atomics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// Ascending, with `x` varying fastest.
    #[default]
    Forward,
    /// Descending.
    Reverse,
    /// Shuffled, the same way for the same seed.
    Seeded(u64),
}

impl Order {
    /// Every number below `count`, once.
    pub(crate) fn arrange(self, count: u64) -> impl Iterator<Item = u64> {
        // A Fisher-Yates shuffle that stores only what it has moved, as a grid can be vast.
        let mut moved = HashMap::new();
        (0..count).map(move |turn| match self {
            Order::Forward => turn,
            Order::Reverse => count - 1 - turn,
            Order::Seeded(seed) => {
                let pick = turn + scramble(scramble(seed) ^ turn) % (count - turn);
                let displaced = moved.get(&turn).copied().unwrap_or(turn);
                moved.insert(pick, displaced).unwrap_or(pick)
            }
        })
    }
}

/// A step of SplitMix64.
fn scramble(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

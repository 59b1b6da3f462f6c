//! Checking that a loop keeps no memory.

#[path = "../../tests/support/counting.rs"]
mod counting;

use cranegrad::{Result, Tensor};

const TURNS: usize = 12;
/// What a kept scalar may cost. A node of a tape takes about as much.
const MOST_BYTES: usize = 1000;

/// Each turn of `step`, once its programs are compiled, may add no more than its result does.
pub fn stays_level(step: impl Fn() -> Result<Tensor>) -> Result<(), String> {
    let mut kept = Vec::with_capacity(8 * TURNS);
    let mut growth = || {
        let before = counting::live_bytes();
        (0..TURNS).for_each(|_| kept.extend(step().ok()));
        counting::live_bytes().saturating_sub(before) / TURNS
    };
    // The first turns compile, and a list that the engine prunes when it is full grows for a while.
    let mut least = usize::MAX;
    for _ in 0..8 {
        least = least.min(growth());
        if least <= MOST_BYTES {
            return Ok(());
        }
    }
    Err(format!("by tape, each turn keeps {least} bytes"))
}

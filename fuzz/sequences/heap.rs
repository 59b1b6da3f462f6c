//! Checking that a loop keeps no memory.

#[path = "../../tests/support/counting.rs"]
mod counting;

use std::thread;

use counting::live_bytes;

/// What a kept scalar may hold, with the stump of its tape.
const MOST_BYTES: usize = 700;
/// The first turns compile programs, which are cached.
const MOST_TURNS: usize = 6;

/// The result of `step` must hold no more than a scalar needs, and nothing may be left once it is dropped.
pub fn stays_level<T>(step: impl Fn() -> T + Sync) -> Result<(), String> {
    let turn = || {
        let kept = step();
        let holding = live_bytes();
        drop(kept);
        holding.saturating_sub(live_bytes())
    };
    let mut left = 0;
    for _ in 0..MOST_TURNS {
        let before = live_bytes();
        // A thread's lists of its tensors are pruned only when they are full, or when it ends.
        let held = thread::scope(|scope| scope.spawn(turn).join()).map_err(|_| "a panic")?;
        left = live_bytes().saturating_sub(before);
        if held > MOST_BYTES {
            return Err(format!("a kept result holds {held} bytes"));
        } else if left == 0 {
            return Ok(());
        }
    }
    Err(format!("each turn leaves {left} bytes"))
}

//! Executing a launch, a warp at a time.
//!
//! `block` takes the warps of a block from barrier to barrier, and `warp` takes the lanes of a warp
//! along their `paths`. A [`Step`] executes one instruction, in `compute`, `access`, `copy`,
//! `exchange` or `matrix`.

mod access;
mod block;
mod compute;
mod copy;
mod exchange;
mod matrix;
mod paths;
mod registers;
mod spaces;
mod warp;

use block::Block;
use registers::Registers;
use spaces::Spaces;

use crate::counts::Counts;
use crate::error::{Error, ErrorKind, Result};
use crate::lanes::{self, Mask};
use crate::launch::{Launch, position, volume};
use crate::memory::{Clock, Memory};
use crate::order::Order;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub order: Order,
    pub step_budget: u64,
    pub global_races: bool,
    pub is_counting: bool,
}

/// Runs every block, and returns how many instructions the threads reached, and any counts.
pub(crate) fn grid(
    launch: &Launch,
    settings: Settings,
    globals: &[u64],
    memory: &mut Memory,
    clock: &mut Clock,
) -> Result<(u64, Option<Counts>)> {
    clock.start_launch();
    let spaces = Spaces::new(launch, memory, clock, settings)?;
    let mut block = Block::new(launch, settings, globals, spaces);
    let blocks = settings.order.arrange(volume(launch.grid));
    let instructions = blocks
        .map(|index| position(index, launch.grid))
        .map(|at| block.run(at).map_err(|error| Error { block: Some(at), ..error }))
        .sum::<Result<_>>()?;
    Ok((instructions, block.counts()))
}

/// One instruction's view of the machine.
struct Step<'s, 'a> {
    registers: &'s mut Registers<'a>,
    spaces: &'s mut Spaces<'a>,
    warp: usize,
    /// The lanes that are at the instruction and pass its guard. There is at least one.
    active: Mask,
}

/// An error in some lane, which the block will place.
struct Fault {
    lane: usize,
    error: Box<Error>,
}

type Outcome<T = ()> = std::result::Result<T, Fault>;

impl Fault {
    #[cold]
    fn new(lane: usize, error: Error) -> Fault {
        Fault { lane, error: Box::new(error) }
    }

    /// Blames the first of `lanes`.
    fn among(lanes: Mask, kind: ErrorKind, reason: impl std::fmt::Display) -> Fault {
        Fault::new(lanes::first(lanes), kind.because(reason))
    }
}

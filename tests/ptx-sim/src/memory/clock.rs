//! Which earlier accesses a thread is synchronised with.
//!
//! Time moves on at every launch, block and barrier, and never goes back. So old accesses need not
//! be erased: they are told from recent ones by their time.

use super::Space;
use crate::lanes::{self, Mask, WARP_SIZE};

/// A thread of the block that is running.
#[derive(Clone, Copy)]
pub(crate) struct Thread {
    pub warp: usize,
    pub lane: usize,
}

impl Thread {
    pub fn index(self) -> usize {
        self.warp * WARP_SIZE + self.lane
    }
}

/// Accesses of one kind to one place, of which none is known to follow another.
#[derive(Clone, Copy, Default)]
pub(super) struct Touch {
    /// Of the latest.
    time: u64,
    /// `None` if the threads are in several warps.
    warp: Option<u8>,
    lanes: Mask,
}

#[derive(Default)]
pub(crate) struct Clock {
    now: u64,
    launch_start: u64,
    block_start: u64,
    last_barrier: u64,
    /// For each warp, when which lanes have met at `bar.warp.sync` since the last barrier.
    meetings: [Vec<(u64, Mask)>; 32],
}

impl Clock {
    pub fn start_launch(&mut self) {
        self.launch_start = self.now + 1;
    }

    pub fn start_block(&mut self) {
        self.pass_barrier();
        self.block_start = self.now;
    }

    pub fn pass_barrier(&mut self) {
        self.now += 1;
        self.last_barrier = self.now;
        self.meetings.iter_mut().for_each(Vec::clear);
    }

    pub fn meet(&mut self, warp: usize, lanes: Mask) {
        self.now += 1;
        self.meetings[warp].push((self.now, lanes));
    }

    pub(super) fn is_of_this_launch(&self, touch: Touch) -> bool {
        touch.time >= self.launch_start
    }

    /// Whether all of `touch` is certain to happen before what `thread` does now.
    #[inline]
    pub(super) fn precedes(&self, touch: Touch, thread: Thread, space: Space) -> bool {
        if touch.time < self.block_start {
            // Each block has shared memory of its own.
            space == Space::Shared || !self.is_of_this_launch(touch)
        } else if touch.time < self.last_barrier {
            true
        } else {
            let others = touch.lanes & !(1 << thread.lane);
            touch.warp == Some(thread.warp as u8)
                && (others == 0
                    || touch.time < self.now && self.has_met(thread, others, touch.time))
        }
    }

    /// Whether a chain of meetings after `time` leads from each of `others` to `thread`.
    fn has_met(&self, thread: Thread, others: Mask, time: u64) -> bool {
        let mut heard_from: Mask = 1 << thread.lane;
        let meetings = self.meetings[thread.warp].iter().rev();
        meetings.take_while(|meeting| meeting.0 > time).any(|&(_, lanes)| {
            if lanes & heard_from != 0 {
                heard_from |= lanes;
            }
            others & !heard_from == 0
        })
    }

    /// Adds what `thread` does now to `touch`.
    #[inline]
    pub(super) fn add(&self, touch: &mut Touch, thread: Thread, space: Space) {
        let (time, warp, lane) = (self.now, Some(thread.warp as u8), 1 << thread.lane);
        if self.precedes(*touch, thread, space) {
            *touch = Touch { time, warp, lanes: lane };
        } else if touch.time >= self.block_start {
            let warp = if touch.warp == warp { warp } else { None };
            *touch = Touch { time, warp, lanes: touch.lanes | lane };
        }
        // Otherwise it is another block's, and stays: nothing in this launch can follow it.
    }

    /// Names a thread of `touch`, other than `thread` if there is one.
    pub(super) fn culprit(&self, touch: Touch, thread: Thread) -> String {
        match touch.warp.map(usize::from) {
            _ if touch.time < self.block_start => "another block".to_owned(),
            None => "another warp".to_owned(),
            Some(warp) => {
                let other = lanes::each(touch.lanes).find(|&lane| lane != thread.lane);
                let lane = other.unwrap_or(thread.lane);
                format!("thread number {}", Thread { warp, lane }.index())
            }
        }
    }
}

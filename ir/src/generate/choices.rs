//! The source of every decision that the generator makes.

/// An endless stream of choices, from a seed or from a fuzzer's bytes.
#[derive(Clone, Debug)]
pub struct Choices {
    stream: Stream,
    /// What has been chosen so far, if that is being kept.
    pub(super) record: Option<Vec<usize>>,
}

#[derive(Clone, Debug)]
enum Stream {
    Random {
        bytes: std::vec::IntoIter<u8>,
        state: u64,
    },
    /// A record of choices. After its end come zeros, which make the simplest choices.
    Replay(std::vec::IntoIter<usize>),
}

impl Choices {
    /// Pseudo-random choices, the same on every machine.
    pub fn from_seed(seed: u64) -> Choices {
        let stream = Stream::Random { bytes: Vec::new().into_iter(), state: seed };
        Choices { stream, record: None }
    }

    /// Choices read from `bytes`, most from one byte each. After the last, those of seed 0 follow.
    pub fn from_bytes(bytes: &[u8]) -> Choices {
        let stream = Stream::Random { bytes: Vec::from(bytes).into_iter(), state: 0 };
        Choices { stream, record: None }
    }

    /// The choices of a record, which may have been edited.
    pub(super) fn replay(record: Vec<usize>) -> Choices {
        Choices { stream: Stream::Replay(record.into_iter()), record: None }
    }

    /// A number below `count`.
    ///
    /// # Panics
    /// If `count` is 0.
    pub fn below(&mut self, count: usize) -> usize {
        let width = (usize::BITS - (count - 1).leading_zeros()).div_ceil(8) as usize;
        let word = match &mut self.stream {
            Stream::Replay(record) => record.next().unwrap_or(0) as u64,
            Stream::Random { bytes, state } if bytes.len() < width.max(1) => split_mix(state),
            Stream::Random { bytes, .. } => {
                bytes.take(width).fold(0, |word, byte| word << 8 | u64::from(byte))
            }
        };
        let choice = (word % count as u64) as usize;
        if let Some(record) = &mut self.record {
            record.push(choice);
        }
        choice
    }

    /// One of `items`.
    ///
    /// # Panics
    /// If there are none.
    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// A number from -1 to 1.
    pub fn signed_unit(&mut self) -> f64 {
        self.below(1 << 30) as f64 / f64::from(1 << 29) - 1.0
    }

    /// A number from `low` to `high`, both included; `low` if there is none.
    pub(super) fn between(&mut self, low: i64, high: i64) -> i64 {
        low + self.below((high - low).max(0) as usize + 1) as i64
    }

    pub(super) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub(super) fn pick_if_any<T: Clone>(&mut self, items: impl Iterator<Item = T>) -> Option<T> {
        let items: Vec<_> = items.collect();
        (!items.is_empty()).then(|| self.pick(&items))
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, self.below(last + 1));
        }
    }
}

/// The next word of Steele, Lea and Flood's SplitMix64.
fn split_mix(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

//! Sorting rows, and selecting their first few.
//!
//! Each element becomes an integer *key* that is ordered as it is, with its position in the low bits. No two
//! are then equal, so any sort of them is stable.

use std::ops::{BitOr, Not, Shl};

use crate::operation::Zeros;
use crate::scratch::{Scratch, Slot, piece, pieces, product};
use crate::simd::{Simd, vectorised, with_simd};
use crate::{Element, Layout, Memory, Needs, Operation, Setting, Vectors, Workers};

/// About how many elements are worth a task.
const TASK: usize = 1 << 13;
/// How many elements are compared with the threshold before any is looked at.
const STRETCH: usize = 32;
/// A shorter row is sorted sooner by comparisons than by counting digits.
const MIN_RADIX_LEN: usize = 1 << 11;
const DIGIT_BITS: u32 = 11;
const MAX_DIGITS: u32 = 4;

/// The positions of the first elements of each row in a stable order, in which NaN is the largest.
#[derive(Clone, Debug)]
pub struct TopK {
    /// `[len]`, of `I32`, `I64`, `F32` or `F64`.
    pub input: Layout,
    /// `[k]`, of `I64` and row-major.
    pub output: Layout,
    /// Whether the largest comes first.
    pub is_descending: bool,
}

impl TopK {
    /// The operation that computes it.
    pub fn operation(self, setting: Setting) -> Box<dyn Operation> {
        match self.input.element {
            _ if self.output.len() == 0 => Zeros::like([&self.output]),
            Element::I32 => Box::new(Sorter::<i32>::new(self, setting)),
            Element::I64 => Box::new(Sorter::<i64>::new(self, setting)),
            Element::F32 => Box::new(Sorter::<f32>::new(self, setting)),
            Element::F64 => Box::new(Sorter::<f64>::new(self, setting)),
            other => unreachable!("{other:?} is widened before it is sorted"),
        }
    }
}

trait Ordered: Copy + 'static {
    type Key: Copy + Ord + Into<u64> + Not<Output = Self::Key>;

    /// The two zeros have one key, and so have all NaNs.
    fn key(self) -> Self::Key;
}

macro_rules! ordered {
    ($int:ty, $float:ty, $key:ty) => {
        impl Ordered for $int {
            type Key = $key;

            #[inline(always)]
            fn key(self) -> $key {
                (self ^ <$int>::MIN) as $key
            }
        }

        impl Ordered for $float {
            type Key = $key;

            #[inline(always)]
            fn key(self) -> $key {
                let magnitude = self.abs().to_bits() as $int;
                let signed = if self < 0.0 { -magnitude } else { magnitude };
                if self.is_nan() { <$key>::MAX } else { signed.key() }
            }
        }
    };
}

ordered!(i32, f32, u32);
ordered!(i64, f64, u64);

/// An integer that holds a key above a position.
trait Pair: Copy + Ord + From<u64> + Shl<u32, Output = Self> + BitOr<Output = Self> {
    fn low_bits(self) -> u64;
}

impl Pair for u64 {
    fn low_bits(self) -> u64 {
        self
    }
}

impl Pair for u128 {
    fn low_bits(self) -> u64 {
        self as u64
    }
}

struct Sorter<T> {
    top: TopK,
    vectors: Vectors,
    /// Whether few enough are wanted that most elements need only be compared with a threshold.
    selects: bool,
    min_radix_len: usize,
    rows_per_task: usize,
    /// The pairs of a row. With one task they are in the shared scratch, of which there is only one.
    pairs: Slot<u128>,
    needs: Needs,
    element: std::marker::PhantomData<fn() -> T>,
}

/// One row of the input, and its results.
struct Row<'a, T> {
    start: *const T,
    stride: isize,
    len: usize,
    is_descending: bool,
    positions: &'a mut [i64],
}

impl<T: Ordered> Sorter<T> {
    fn new(top: TopK, setting: Setting) -> Self {
        let (rows, len, k) = (top.input.batch.len(), top.input.size(0), top.output.size(0));
        let (selects, mut scratch) = (k <= len / setting.size(16, 3), Scratch::default());
        let pairs = scratch.slot(&[if selects { 2 * k } else { len }]);
        let (rows_per_task, work) = (
            setting.size(TASK, 1).div_ceil(len),
            product(&[rows, len, if selects { 16 } else { 256 }]),
        );
        let needs = match rows > rows_per_task {
            true => Needs { scratch_bytes: scratch.bytes, shared_bytes: 0, work },
            false => Needs { scratch_bytes: 0, shared_bytes: scratch.bytes, work: 0 },
        };
        let (vectors, min_radix_len) = (setting.vectors, setting.size(MIN_RADIX_LEN, 5));
        Sorter {
            top,
            vectors,
            selects,
            min_radix_len,
            rows_per_task,
            pairs,
            needs,
            element: Default::default(),
        }
    }
}

/// The methods are unsafe since the row must exist, and the pairs have room as [`Sorter::new`] gives it.
impl<T: Ordered> Row<'_, T> {
    #[inline(always)]
    unsafe fn key(&self, position: usize) -> T::Key {
        // SAFETY: see the impl.
        let key = unsafe { self.start.offset(position as isize * self.stride).read() }.key();
        if self.is_descending { !key } else { key }
    }

    /// Keeps up to twice as many pairs as are wanted. When those fill up, the better half sets a threshold.
    #[inline(always)]
    unsafe fn select(&mut self, pairs: *mut u128) {
        let k = self.positions.len();
        // SAFETY: see the impl. The first pairs are written before they are read.
        unsafe {
            let pair =
                |key: T::Key, position: usize| u128::from(key.into()) << 64 | position as u128;
            (0..2 * k)
                .for_each(|position| pairs.add(position).write(pair(self.key(position), position)));
            let pairs = std::slice::from_raw_parts_mut(pairs, 2 * k);
            let halve =
                |pairs: &mut [u128]| self.key(*pairs.select_nth_unstable(k - 1).1 as u64 as usize);
            let (mut threshold, mut count) = (halve(pairs), k);
            for stretch in pieces(&(2 * k..self.len), STRETCH) {
                if self.stride == 1 && stretch.len() == STRETCH {
                    let own = Row {
                        start: self.start.add(stretch.start),
                        stride: 1,
                        positions: &mut [],
                        ..*self
                    };
                    if (0..STRETCH).fold(true, |all, at| all & (own.key(at) >= threshold)) {
                        continue;
                    }
                }
                for position in stretch {
                    let key = self.key(position);
                    if key < threshold {
                        pairs[count] = pair(key, position);
                        count += 1;
                        if count == 2 * k {
                            (threshold, count) = (halve(pairs), k);
                        }
                    }
                }
            }
            pairs[..count].sort_unstable();
            self.positions.iter_mut().zip(pairs).for_each(|(out, pair)| *out = *pair as u64 as i64);
        }
    }

    unsafe fn sort(&mut self, pairs: *mut u128, min_radix_len: usize) {
        // SAFETY: see the impl.
        unsafe {
            let keys = (0..self.len).map(|position| self.key(position).into());
            let (least, most) =
                keys.fold((u64::MAX, 0), |(least, most), key: u64| (least.min(key), most.max(key)));
            let (key_bits, position_bits) =
                (64 - (most - least).leading_zeros(), self.len.ilog2() + 1);
            if key_bits + position_bits > 64 {
                let pairs = self.pairs(pairs, least, position_bits);
                pairs.sort_unstable();
                return self.give(pairs, position_bits);
            }
            let mut own = self.pairs(pairs.cast::<u64>(), least, position_bits);
            let digits = key_bits.div_ceil(DIGIT_BITS);
            if self.len < min_radix_len || digits > MAX_DIGITS {
                own.sort_unstable();
            } else {
                let spare = pairs.cast::<u64>().add(self.len);
                spare.write_bytes(0, self.len);
                let mut spare = std::slice::from_raw_parts_mut(spare, self.len);
                for digit in 0..digits {
                    sort_by_digit(own, spare, position_bits + digit * DIGIT_BITS);
                    std::mem::swap(&mut own, &mut spare);
                }
            }
            self.give(own, position_bits);
        }
    }

    /// Each key less the `least`, above its position.
    unsafe fn pairs<'a, P: Pair>(&self, to: *mut P, least: u64, position_bits: u32) -> &'a mut [P] {
        // SAFETY: see the impl.
        unsafe {
            for position in 0..self.len {
                let key = P::from(self.key(position).into() - least);
                to.add(position).write(key << position_bits | P::from(position as u64));
            }
            std::slice::from_raw_parts_mut(to, self.len)
        }
    }

    fn give<P: Pair>(&mut self, sorted: &[P], position_bits: u32) {
        for (out, pair) in self.positions.iter_mut().zip(sorted) {
            *out = (pair.low_bits() & ((1 << position_bits) - 1)) as i64;
        }
    }
}

/// A stable counting sort by the digit that starts at this `bit`.
fn sort_by_digit(from: &[u64], to: &mut [u64], bit: u32) {
    let digit = |pair: u64| (pair >> bit) as usize % (1 << DIGIT_BITS);
    let (mut starts, mut total) = ([0; 1 << DIGIT_BITS], 0);
    from.iter().for_each(|&pair| starts[digit(pair)] += 1);
    for start in &mut starts {
        (*start, total) = (total, total + *start);
    }
    for &pair in from {
        to[starts[digit(pair)]] = pair;
        starts[digit(pair)] += 1;
    }
}

impl<T: Ordered> Operation for Sorter<T> {
    fn needs(&self) -> Needs {
        self.needs
    }

    unsafe fn run(&self, memory: &Memory, workers: &dyn Workers) {
        let TopK { ref input, ref output, is_descending } = self.top;
        let (rows, (len, stride), k) = (input.batch.len(), input.dims[0], output.size(0));
        let tasks = rows.div_ceil(self.rows_per_task);
        // SAFETY: the caller vouches for the memory, and each task has rows of its own.
        unsafe {
            workers.run(tasks, &|task, scratch| {
                let pairs = self.pairs.of(if tasks == 1 { memory.shared } else { scratch });
                for number in piece(rows, self.rows_per_task, task) {
                    let start = input.at(memory.operands[0], number, 0).cast::<T>();
                    let out = memory.results[0].cast::<i64>().add(number * k);
                    out.write_bytes(0, k);
                    let positions = std::slice::from_raw_parts_mut(out, k);
                    let mut row = Row { start, stride, len, is_descending, positions };
                    match self.selects {
                        true => with_simd!(self.vectors, Element::F32, |S| vectorised!(
                            S,
                            row.select(pairs)
                        )),
                        false => row.sort(pairs, self.min_radix_len),
                    }
                }
            });
        }
    }
}

//! Threefry-2x32 with 20 rounds: the counter-based generator of Salmon, Moraes, Dror and Shaw,
//! "Parallel random numbers: as easy as 1, 2, 3". It needs only 32-bit additions, rotations and
//! exclusive ors, which every vector unit has.

/// Arithmetic on 32-bit words. A back end runs [`threefry`] on symbolic ones to emit it.
pub trait Words {
    /// One word.
    type Word: Copy;

    /// A constant.
    fn word(&mut self, value: u32) -> Self::Word;
    /// The wrapping sum.
    fn add(&mut self, a: Self::Word, b: Self::Word) -> Self::Word;
    /// The exclusive or.
    fn xor(&mut self, a: Self::Word, b: Self::Word) -> Self::Word;
    /// A rotation to the left by 1 to 31 bits.
    fn rotate(&mut self, x: Self::Word, bits: u32) -> Self::Word;
}

const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
const PARITY: u32 = 0x1bd1_1bda;

/// The two random words for a key and a counter.
pub fn threefry<W: Words>(w: &mut W, key: [W::Word; 2], counter: [W::Word; 2]) -> [W::Word; 2] {
    let (both, parity) = (w.xor(key[0], key[1]), w.word(PARITY));
    let keys = [key[0], key[1], w.xor(both, parity)];
    let [mut a, mut b] = [w.add(counter[0], key[0]), w.add(counter[1], key[1])];
    for group in 1..=5 {
        for bits in ROTATIONS[(group - 1) % 2] {
            a = w.add(a, b);
            b = w.rotate(b, bits);
            b = w.xor(a, b);
        }
        let number = w.word(group as u32);
        let tweaked = w.add(keys[(group + 1) % 3], number);
        [a, b] = [w.add(a, keys[group % 3]), w.add(b, tweaked)];
    }
    [a, b]
}

/// [`threefry`] on integers whose low half is the first word.
pub fn of_integers(key: i64, counter: i64) -> i64 {
    struct Plain;
    impl Words for Plain {
        type Word = u32;

        fn word(&mut self, value: u32) -> u32 {
            value
        }

        fn add(&mut self, a: u32, b: u32) -> u32 {
            a.wrapping_add(b)
        }

        fn xor(&mut self, a: u32, b: u32) -> u32 {
            a ^ b
        }

        fn rotate(&mut self, x: u32, bits: u32) -> u32 {
            x.rotate_left(bits)
        }
    }
    let halves = |x: i64| [x as u32, (x >> 32) as u32];
    let [low, high] = threefry(&mut Plain, halves(key), halves(counter));
    i64::from(high) << 32 | i64::from(low)
}

//! The inner loops of the tabulated matmul. They give the same bits on every processor.

#[cfg(target_arch = "x86_64")]
use cranegrad::custom::InstructionSet;

use super::packing::BATCH;

pub(super) const ENTRIES: usize = 256;

/// A number for each entry of a codebook.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Table(pub [f32; ENTRIES]);

impl Table {
    pub const ZEROS: Table = Table([0.0; ENTRIES]);
}

/// One output's codes, one for each table of a batch.
pub(super) type Batch = [i8; BATCH];

/// Sets `table` to the sum of `group[n] * columns[n]`.
pub(super) fn tabulate(table: &mut Table, group: &[f32], columns: &[Table]) {
    #[cfg(target_arch = "x86_64")]
    if InstructionSet::current() >= InstructionSet::Avx2 {
        #[target_feature(enable = "avx")]
        fn with_avx(table: &mut Table, group: &[f32], columns: &[Table]) {
            combine(table, group, columns);
        }
        // SAFETY: the processor has AVX.
        return unsafe { with_avx(table, group, columns) };
    }
    combine(table, group, columns);
}

#[inline(always)]
fn combine(table: &mut Table, group: &[f32], columns: &[Table]) {
    /// As many sums as stay in registers.
    const RUN: usize = 64;
    for (number, run) in table.0.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        let mut sums = [0.0; RUN];
        for (x, column) in group.iter().zip(columns) {
            let elements = &column.0.as_chunks::<RUN>().0[number];
            sums.iter_mut().zip(elements).for_each(|(sum, element)| *sum += x * element);
        }
        *run = sums;
    }
}

/// Adds to each of `sums` the numbers that its batch of `codes` picks from `tables`.
pub(super) fn add_look_ups(sums: &mut [f32], tables: &[Table; BATCH], codes: &[Batch]) {
    #[cfg(target_arch = "x86_64")]
    if InstructionSet::current() >= InstructionSet::Avx512 && is_x86_feature_detected!("avx512vbmi")
    {
        let ((blocks, rest), (block_codes, rest_codes)) = (sums.as_chunks_mut(), codes.as_chunks());
        // SAFETY: the processor has both extensions.
        unsafe { super::shuffles::add_look_ups(blocks, tables, block_codes) };
        return add_one_by_one(rest, tables, rest_codes);
    }
    add_one_by_one(sums, tables, codes);
}

#[inline(never)]
fn add_one_by_one(sums: &mut [f32], tables: &[Table; BATCH], codes: &[Batch]) {
    for (sum, codes) in sums.iter_mut().zip(codes) {
        // Two chains of additions, since one would wait on itself.
        let chains = [*sum, 0.0];
        let chains = add_four::<0>(chains, tables, codes);
        let chains = add_four::<4>(chains, tables, codes);
        let chains = add_four::<8>(chains, tables, codes);
        let [even, odd] = add_four::<12>(chains, tables, codes);
        *sum = even + odd;
    }
}

/// Adds the look-ups from `FIRST` on to the two chains in turn.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn add_four_portably<const FIRST: usize>(
    [even, odd]: [f32; 2],
    tables: &[Table; BATCH],
    codes: &Batch,
) -> [f32; 2] {
    let term = |n: usize| tables[FIRST + n].0[usize::from(codes[FIRST + n] as u8)];
    [even + term(0) + term(2), odd + term(1) + term(3)]
}

#[cfg(not(target_arch = "x86_64"))]
use add_four_portably as add_four;

/// Adds the look-ups from `FIRST` on to the two chains, taking four codes from one load. Loads limit
/// the speed, and the compiler would spend one on each code, and then shuffle the chains into a vector.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn add_four<const FIRST: usize>(
    [mut even, mut odd]: [f32; 2],
    tables: &[Table; BATCH],
    codes: &Batch,
) -> [f32; 2] {
    const { assert!(FIRST + 4 <= BATCH) };
    let word = u32::from_le_bytes(std::array::from_fn(|n| codes[FIRST + n] as u8));
    // SAFETY: it reads only the four tables from `FIRST` on, which exist, and each at an index that is
    // one byte, and so below `ENTRIES`.
    unsafe {
        std::arch::asm!(
            "movzx {index:e}, {word:l}",
            "addss {even}, [{tables} + 4 * {index} + {first}]",
            "movzx {index:e}, {word:h}",
            "addss {odd}, [{tables} + 4 * {index} + {first} + {table}]",
            "shr {word:e}, 16",
            "movzx {index:e}, {word:l}",
            "addss {even}, [{tables} + 4 * {index} + {first} + 2 * {table}]",
            "movzx {index:e}, {word:h}",
            "addss {odd}, [{tables} + 4 * {index} + {first} + 3 * {table}]",
            even = inout(xmm_reg) even,
            odd = inout(xmm_reg) odd,
            word = inout(reg_abcd) word => _,
            index = out(reg_abcd) _,
            tables = in(reg) tables,
            first = const FIRST * size_of::<Table>(),
            table = const size_of::<Table>(),
            options(pure, readonly, nostack),
        );
    }
    [even, odd]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_picks_what_it_does_in_portable_code() {
        let table = |n: usize| Table(std::array::from_fn(|at| ((n * ENTRIES + at) as f32).sin()));
        let tables = std::array::from_fn(table);
        for start in 0..ENTRIES {
            let codes = std::array::from_fn(|n| (start + 37 * n) as i8);
            let want = add_four_portably::<12>([0.1, 0.7], &tables, &codes);
            assert_eq!(add_four::<12>([0.1, 0.7], &tables, &codes), want);
        }
        let codes: Vec<Batch> = (0..300)
            .map(|output| std::array::from_fn(|n| (output * (2 * n + 1) + n) as i8))
            .collect();
        let mut sums = [(); 2].map(|()| (0..300).map(|n| n as f32).collect::<Vec<_>>());
        add_look_ups(&mut sums[0], &tables, &codes);
        add_one_by_one(&mut sums[1], &tables, &codes);
        assert_eq!(sums[0], sums[1]);
    }
}

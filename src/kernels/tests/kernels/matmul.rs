//! Every route of a matmul.

use cranegrad_kernels::{Axis, Block, Element, Matmul, Operand, Output, Setting};
use proptest::prelude::*;

use crate::support::{Line, OneThread, available, encoded, has_pairs};

/// What lies around the operands, the result and the scratch. It must be neither used nor changed.
const GUARD: f64 = f64::NAN;

/// An operand whose axes have two dims each, which lie in memory in this `order` with this `gap`.
/// Gives its memory, the offset of its first element, and its elements by rows of `kept`.
fn operand(
    element: Element,
    sizes: [usize; 4],
    (order, gap, flips): Layout,
) -> (Operand, Vec<u64>, isize, Vec<f64>) {
    let (mut strides, mut len) = ([0; 4], if gap == 2 { 2 } else { 1 });
    for dim in order {
        (strides[dim], len) = (len as isize, len * sizes[dim] + usize::from(gap == 1));
    }
    let first = if flips { strides[0] * (sizes[0] as isize - 1).max(0) } else { 0 };
    strides[0] *= if flips { -1 } else { 1 };
    let (mut memory, mut elements) = (vec![GUARD; len], Vec::new());
    for position in 0..sizes.iter().product() {
        let coordinate =
            |dim: usize| position / sizes[dim + 1..].iter().product::<usize>() % sizes[dim];
        let offset: isize = (0..4).map(|dim| coordinate(dim) as isize * strides[dim]).sum();
        elements.push((position * position % 13) as f64 - 6.0);
        memory[(first + offset) as usize] = elements[position];
    }
    let [kept, summed] =
        [0, 2].map(|dim| Axis::new((dim..dim + 2).map(|dim| (sizes[dim], strides[dim]))));
    (Operand { element, kept, summed }, encoded(&memory, element), first, elements)
}

type Layout = ([usize; 4], u8, bool);

fn layout() -> impl Strategy<Value = Layout> {
    let order =
        prop_oneof![Just([3, 2, 1, 0]), Just([1, 0, 3, 2]), Just([0, 1, 2, 3]).prop_shuffle()];
    (order, prop_oneof![4 => Just(0), 1 => 1..3_u8], prop::bool::weighted(0.1))
}

/// The dims of three axes, of which at most one is long.
fn sizes() -> impl Strategy<Value = [[usize; 2]; 3]> {
    let short = || {
        prop_oneof![(1..2_usize, 0..4_usize), (1..4_usize, 1..24_usize)].prop_map(<[_; 2]>::from)
    };
    let long = prop_oneof![4 => short(), 4 => (1..3_usize, 100..500_usize).prop_map(<[_; 2]>::from), 1 => Just([1, 6500])];
    [short().boxed(), short().boxed(), long.boxed()].prop_shuffle()
}

fn elements() -> impl Strategy<Value = [Element; 2]> {
    let single =
        || prop_oneof![2 => Just(Element::F32), 1 => Just(Element::Bf16), 1 => Just(Element::F16)];
    prop_oneof![3 => [single(), single()], 1 => Just([Element::Bf16; 2]), 1 => Just([Element::F64; 2])]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, failure_persistence: None, ..Default::default() })]

    /// The elements are small integers, so every sum is exact.
    #[test]
    fn a_block_is_right_and_touches_nothing_else(
        [m, n, k] in sizes(),
        layouts in [layout(), layout()],
        elements in elements(),
        skipped in prop_oneof![[0..3_usize, 0..3_usize, 0..3_usize], [0..1_usize, 0..1_usize, 0..3_usize]],
        accumulates: bool,
        pairs_bf16: bool,
    ) {
        let (left, a, a_first, a_values) = operand(elements[0], [m[0], m[1], k[0], k[1]], layouts[0]);
        let (right, b, b_first, b_values) = operand(elements[1], [n[0], n[1], k[0], k[1]], layouts[1]);
        let [m, n, k] = [m, n, k].map(|dims| dims[0] * dims[1]);
        let [rows, columns, depth] = [(m, 0), (n, 1), (k, 2)].map(|(len, axis)| len.min(skipped[axis])..len);
        let (result, pitch) = (if elements[0] == Element::F64 { Element::F64 } else { Element::F32 }, columns.len() + 1);

        let (mut before, mut after) = (vec![GUARD; rows.len() * pitch], vec![GUARD; rows.len() * pitch]);
        for (i, row) in rows.clone().enumerate() {
            for (j, column) in columns.clone().enumerate() {
                let products = depth.clone().map(|at| a_values[row * k + at] * b_values[column * k + at]);
                let start = if accumulates { 0.5 } else { 0.0 };
                before[i * pitch + j] = if accumulates { start } else { GUARD };
                after[i * pitch + j] = products.fold(start, |sum, product| sum + product);
            }
        }
        let at = |memory: &[u64], first: isize, element: Element| {
            memory.as_ptr().cast::<u8>().wrapping_offset(first * element.bytes() as isize)
        };
        for vectors in available() {
            let pairs_bf16 = pairs_bf16 && has_pairs(vectors);
            let setting = Setting { vectors, pairs_bf16, is_miniature: true, allows_winograd: true };
            let matmul = Matmul::new(left.clone(), right.clone(), setting);
            let (mut out, lines) = (encoded(&before, result), matmul.scratch_bytes() / 64);
            let mut scratch = vec![Line([0xff; 64]); lines + 4];
            let block = Block { kept: [rows.clone(), columns.clone()], depth: depth.clone() };
            let operands = [at(&a, a_first, elements[0]), at(&b, b_first, elements[1])];
            let output = Output { corner: out.as_mut_ptr().cast(), pitch, accumulates };
            let mut packed = vec![Line([0xff; 64]); matmul.packing().map_or(0, |own| own.bytes.div_ceil(64))];
            let packed = matmul.packing().filter(|_| skipped[..2] == [0, 0]).map(|packing| {
                // SAFETY: the vectors exist, and the copy has the packing's bytes.
                unsafe { matmul.pack(operands[packing.operand], packed.as_mut_ptr().cast(), &OneThread::new(0)) };
                packed.as_ptr().cast()
            });
            // SAFETY: the vectors exist, and the memories were made for these axes.
            unsafe { matmul.run(block, operands, packed, output, scratch.as_mut_ptr().cast()) };
            prop_assert!(out == encoded(&after, result), "{matmul:?}");
            prop_assert!(scratch[lines..] == [Line([0xff; 64]); 4], "{matmul:?}");
        }
    }
}

#[test]
fn pairs_of_bf16_keep_subnormal_operands_and_products() {
    let (size, [subnormal, tiny, huge]) =
        (70, [-130, -70, 126].map(|exponent| 2_f64.powi(exponent)));
    for (left, right) in [(subnormal, huge), (huge, subnormal), (tiny, tiny), (3.0, 5.0)] {
        let diagonal = |first: f64| {
            let mut values = vec![0.0; size * size];
            (0..size).for_each(|at| values[at * size + at] = if at == 0 { first } else { 1.0 });
            values
        };
        let [a, b] = [left, right].map(|first| encoded(&diagonal(first), Element::Bf16));
        let [kept, summed] = [size as isize, 1].map(|stride| Axis::new([(size, stride)]));
        let operand = Operand { element: Element::Bf16, kept, summed };
        for vectors in available().into_iter().filter(|&vectors| has_pairs(vectors)) {
            let setting =
                Setting { vectors, pairs_bf16: true, is_miniature: false, allows_winograd: true };
            let matmul = Matmul::new(operand.clone(), operand.clone(), setting);
            let mut out = encoded(&vec![GUARD; size * size], Element::F32);
            let mut scratch = vec![Line([0xff; 64]); matmul.scratch_bytes() / 64];
            let block = Block { kept: [0..size, 0..size], depth: 0..size };
            let output =
                Output { corner: out.as_mut_ptr().cast(), pitch: size, accumulates: false };
            let operands = [a.as_ptr().cast(), b.as_ptr().cast()];
            // SAFETY: the vectors exist, and the memories were made for these axes.
            unsafe { matmul.run(block, operands, None, output, scratch.as_mut_ptr().cast()) };
            assert!(
                out == encoded(&diagonal(left * right), Element::F32),
                "{left} {right} {setting:?}"
            );
        }
    }
}

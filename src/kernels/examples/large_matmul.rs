//! One large `f32` matmul on one thread, packing included, for `tests/aarch64/count.py` to count.
//!
//! Its argument has a letter for each operand: `n` if it is row-major, and `t` if it is transposed.

use cranegrad_kernels::{Axis, Block, Element, Matmul, Operand, Output, Setting, Vectors};

const SIZE: usize = 512;

#[repr(align(64))]
#[derive(Clone, Copy)]
struct Line(#[allow(dead_code, reason = "only the matmul reads it")] [u8; 64]);

fn operand(is_dense_along_k: bool) -> Operand {
    let [dense, sparse] = [1, SIZE as isize].map(|stride| Axis::new([(SIZE, stride)]));
    let (kept, summed) = if is_dense_along_k { (sparse, dense) } else { (dense, sparse) };
    Operand { element: Element::F32, kept, summed }
}

fn main() {
    let layout = std::env::args().nth(1).expect("an argument: nn, nt, tn or tt");
    let setting = Setting {
        vectors: Vectors::Baseline,
        pairs_bf16: false,
        is_miniature: false,
        allows_winograd: false,
    };
    let matmul =
        Matmul::new(operand(layout.starts_with('n')), operand(layout.ends_with('t')), setting);
    let [left, right, mut out] = [2.0_f32, 3.0, 0.0].map(|value| vec![value; SIZE * SIZE]);
    let mut scratch = vec![Line([0; 64]); matmul.scratch_bytes() / size_of::<Line>()];
    let block = Block { kept: [0..SIZE, 0..SIZE], depth: 0..SIZE };
    let operands = [left.as_ptr().cast(), right.as_ptr().cast()];
    let output = Output { corner: out.as_mut_ptr().cast(), pitch: SIZE, accumulates: false };
    // SAFETY: every processor has these vectors, and the memories were made for these axes.
    unsafe { matmul.run(block, operands, None, output, scratch.as_mut_ptr().cast()) };
    // Reading every result would add to the count.
    assert!(out.iter().step_by(SIZE + 1).all(|&sum| sum == 6.0 * SIZE as f32));
}

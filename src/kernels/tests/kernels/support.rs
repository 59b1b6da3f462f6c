//! Arrays in any layout, and running an operation on poisoned memory.

use std::cell::RefCell;

use cranegrad_kernels::{Axis, Element, Layout, Memory, Operation, Setting, Vectors, Workers};
use half::{bf16, f16};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

/// In every float dtype, this makes NaNs.
const POISON: Line = Line([0xff; 64]);
/// The lines after each memory that must stay as they are.
const MARGIN: usize = 4;

#[repr(align(64))]
#[derive(Clone, Copy, PartialEq)]
pub struct Line(pub [u8; 64]);

pub fn available() -> Vec<Vectors> {
    #[cfg(target_arch = "x86_64")]
    let wide = [
        (Vectors::Avx2, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
        (
            Vectors::Avx512,
            is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512bw"),
        ),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let wide = [];
    let all = [(Vectors::Baseline, true)].into_iter().chain(wide);
    all.filter(|own| own.1).map(|own| own.0).collect()
}

/// Whether `vectors` can multiply pairs of `bf16`.
pub fn has_pairs(vectors: Vectors) -> bool {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512bf16") {
        return true;
    }
    vectors != Vectors::Avx512
}

pub fn encoded(values: &[f64], element: Element) -> Vec<u64> {
    let bytes = values.iter().flat_map(|&x| match element {
        Element::F16 => f16::from_f64(x).to_ne_bytes().to_vec(),
        Element::Bf16 => bf16::from_f64(x).to_ne_bytes().to_vec(),
        Element::F32 => (x as f32).to_ne_bytes().to_vec(),
        Element::F64 => x.to_ne_bytes().to_vec(),
        Element::I64 => (x as i64).to_ne_bytes().to_vec(),
        Element::I32 => (x as i32).to_ne_bytes().to_vec(),
        Element::Bool | Element::U8 | Element::I8 => vec![x as i32 as u8],
    });
    let bytes: Vec<_> = bytes.chain([0xff; 8]).collect();
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
}

/// Calls `check` with so many seeded generators, or more if `CRANEGRAD_SEEDS` says so.
pub fn for_seeds(count: u64, check: impl Fn(&mut Random)) {
    let scale: u64 = std::env::var("CRANEGRAD_SEEDS").map_or(1, |scale| scale.parse().unwrap());
    for seed in 0..count * scale {
        let bytes = [seed.to_le_bytes(); 4].concat();
        check(&mut Random(TestRng::from_seed(RngAlgorithm::ChaCha, &bytes)));
    }
}

pub struct Random(TestRng);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.next_u64() as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn float(&mut self) -> Element {
        self.pick(&[Element::F32, Element::F32, Element::F64])
    }

    /// `wide`, or now and then a float that widens to it.
    pub fn narrowed(&mut self, wide: Element) -> Element {
        match wide {
            Element::F32 if self.one_in(5) => self.pick(&[Element::F16, Element::Bf16]),
            _ => wide,
        }
    }

    /// Integers from -3 to 3, so that sums of their products are exact.
    pub fn integers(&mut self, sizes: &[usize]) -> Array {
        let values = (0..sizes.iter().product()).map(|_| self.below(7) as f64 - 3.0).collect();
        Array { sizes: sizes.to_vec(), values }
    }

    /// Makes an element or two infinite or NaN.
    pub fn spoil(&mut self, array: &mut Array) {
        for _ in 0..array.values.len().min(1 + self.below(2)) {
            let at = self.below(array.values.len());
            array.values[at] = self.pick(&[f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
        }
    }

    /// `array` in memory: row-major, or with its dims in any order, gaps between them, and some reversed.
    pub fn stored(&mut self, array: &Array, element: Element) -> Stored {
        let mut order: Vec<_> = (0..array.sizes.len()).collect();
        let is_plain = self.one_in(2);
        for dim in (1..order.len()).filter(|_| !is_plain) {
            order.swap(dim, self.below(dim + 1));
        }
        let (mut strides, mut len, mut first) = (vec![0; order.len()], 1, 0);
        for &dim in order.iter().rev() {
            len += usize::from(!is_plain && self.one_in(4));
            strides[dim] = len as isize;
            len *= array.sizes[dim];
            if !is_plain && self.one_in(8) {
                first += strides[dim] * (array.sizes[dim] as isize - 1).max(0);
                strides[dim] *= -1;
            }
        }
        Stored::new(array, element, &strides, first, len)
    }
}

/// Elements in row-major order. The first dim is the batch.
#[derive(Clone, Debug)]
pub struct Array {
    pub sizes: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn zeros(sizes: &[usize]) -> Array {
        Array { sizes: sizes.to_vec(), values: vec![0.0; sizes.iter().product()] }
    }

    fn offset(&self, position: &[usize]) -> usize {
        position.iter().zip(&self.sizes).fold(0, |offset, (at, size)| offset * size + at)
    }

    pub fn row_major(&self, element: Element) -> Stored {
        let strides: Vec<_> = (1..=self.sizes.len())
            .map(|dim| self.sizes[dim..].iter().product::<usize>() as isize)
            .collect();
        Stored::new(self, element, &strides, 0, self.values.len())
    }

    /// Whether each element is within `tolerance` of that of `other`, or is not finite in the same way.
    pub fn is_near(&self, other: &[f64], tolerance: f64) -> bool {
        let is_near = |(&a, &b): (&f64, &f64)| {
            a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance
        };
        self.values.len() == other.len() && self.values.iter().zip(other).all(is_near)
    }
}

impl<const N: usize> std::ops::Index<[usize; N]> for Array {
    type Output = f64;

    fn index(&self, position: [usize; N]) -> &f64 {
        &self.values[self.offset(&position)]
    }
}

impl<const N: usize> std::ops::IndexMut<[usize; N]> for Array {
    fn index_mut(&mut self, position: [usize; N]) -> &mut f64 {
        let offset = self.offset(&position);
        &mut self.values[offset]
    }
}

/// Each position of an array with these sizes, in row-major order.
pub fn positions<const N: usize>(sizes: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..sizes.iter().product()).map(move |mut number: usize| {
        let mut position = [0; N];
        for dim in (0..N).rev() {
            (position[dim], number) = (number % sizes[dim], number / sizes[dim]);
        }
        position
    })
}

pub struct Stored {
    pub layout: Layout,
    pub batch_stride: isize,
    memory: Vec<u64>,
    first: isize,
}

impl Stored {
    fn new(array: &Array, element: Element, strides: &[isize], first: isize, len: usize) -> Stored {
        let mut memory = vec![f64::NAN; len];
        for (mut number, &value) in array.values.iter().enumerate() {
            let mut offset = first;
            for (&size, stride) in array.sizes.iter().zip(strides).rev() {
                offset += (number % size) as isize * stride;
                number /= size;
            }
            memory[offset as usize] = value;
        }
        let mut dims: Vec<_> = array.sizes.iter().copied().zip(strides.iter().copied()).collect();
        let batch = Axis::new([dims.remove(0)]);
        Stored {
            layout: Layout { element, batch, dims },
            batch_stride: strides[0],
            memory: encoded(&memory, element),
            first,
        }
    }

    fn address(&self) -> *const u8 {
        self.memory
            .as_ptr()
            .cast::<u8>()
            .wrapping_offset(self.first * self.layout.element.bytes() as isize)
    }
}

/// Runs tasks from the last to the first, each on freshly poisoned scratch.
pub struct OneThread(RefCell<Vec<Line>>);

impl OneThread {
    pub fn new(scratch_bytes: usize) -> OneThread {
        OneThread(poisoned(scratch_bytes).into())
    }
}

impl Workers for OneThread {
    /// So that tasks are dealt out as they are for several.
    fn count(&self) -> usize {
        3
    }

    unsafe fn run(&self, tasks: usize, task: &dyn Fn(usize, *mut u8)) {
        let mut scratch = self.0.borrow_mut();
        for number in (0..tasks).rev() {
            scratch.fill(POISON);
            task(number, scratch.as_mut_ptr().cast());
            assert!(is_intact(&scratch), "a task wrote past its scratch");
        }
    }
}

fn poisoned(bytes: usize) -> Vec<Line> {
    vec![POISON; bytes.div_ceil(64) + MARGIN]
}

fn is_intact(memory: &[Line]) -> bool {
    memory.ends_with(&[POISON; MARGIN])
}

/// The settings to try: tiny blocks too, if the operands are `small`.
pub fn settings(is_small: bool) -> impl Iterator<Item = Setting> {
    let sizes = [false, true].into_iter().take(1 + usize::from(is_small));
    sizes.flat_map(|is_miniature| {
        available().into_iter().map(move |vectors| Setting {
            vectors,
            pairs_bf16: false,
            is_miniature,
            allows_winograd: true,
        })
    })
}

/// The row-major results of `operation`, which have these elements and lengths. A kept packing must not change them.
pub fn run(
    operation: &dyn Operation,
    operands: &[&Stored],
    results: &[(Element, usize)],
) -> Vec<Vec<f64>> {
    let (needs, operands) =
        (operation.needs(), Vec::from_iter(operands.iter().map(|own| own.address())));
    let attempt = |packed_bytes: Option<usize>| {
        let (workers, mut shared) =
            (OneThread::new(needs.scratch_bytes), poisoned(needs.shared_bytes));
        let mut packed = poisoned(packed_bytes.unwrap_or(0));
        let mut outs: Vec<_> =
            results.iter().map(|(element, len)| poisoned(len * element.bytes())).collect();
        let addresses: Vec<_> = outs.iter_mut().map(|out| out.as_mut_ptr().cast()).collect();
        let mut memory = Memory {
            operands: &operands,
            results: &addresses,
            shared: shared.as_mut_ptr().cast(),
            packed: None,
        };
        // SAFETY: the vectors exist, and the memories were made for these layouts and needs.
        unsafe {
            if packed_bytes.is_some() {
                operation.pack(&memory, packed.as_mut_ptr().cast(), &workers);
                memory.packed = Some(packed.as_ptr().cast());
            }
            operation.run(&memory, &workers);
        }
        assert!(is_intact(&shared) && is_intact(&packed), "it wrote past its scratch");
        Vec::from_iter(
            outs.iter().zip(results).map(|(out, &(element, len))| decoded(out, element, len)),
        )
    };
    let found = attempt(None);
    if let Some(packing) = operation.packing() {
        let bits = |all: &[Vec<f64>]| {
            Vec::from_iter(all.concat().iter().map(|x| if x.is_nan() { 1 } else { x.to_bits() }))
        };
        assert!(
            bits(&attempt(Some(packing.bytes))) == bits(&found),
            "a kept packing changed the results"
        );
    }
    found
}

fn decoded(memory: &[Line], element: Element, len: usize) -> Vec<f64> {
    let bytes: Vec<_> = memory.iter().flat_map(|line| line.0).collect();
    let (own, rest) = bytes.split_at(len * element.bytes());
    assert!(rest.iter().all(|&byte| byte == 0xff), "it wrote past a result");
    match element {
        Element::F32 => {
            own.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes).into()).collect()
        }
        Element::F64 => own.as_chunks().0.iter().map(|&bytes| f64::from_ne_bytes(bytes)).collect(),
        _ => own.as_chunks().0.iter().map(|&bytes| i64::from_ne_bytes(bytes) as f64).collect(),
    }
}

//! Strategies for proptest. Each shrinks towards a low rank, small sizes, row-major order and zeros.
//!
//! ```
//! use cranegrad::DType;
//! use cranegrad::testing::strategies::{broadcastable, strided};
//! use proptest::prelude::*;
//!
//! let pairs = broadcastable(0..=3, 0..=4)
//!     .prop_flat_map(|shapes| shapes.map(|shape| strided(DType::F32, shape, -2.0..2.0)));
//! proptest!(ProptestConfig::with_cases(8), |([a, b] in pairs)| {
//!     let (a, b) = (a.tensor()?, b.tensor()?);
//!     prop_assert_eq!(a.add(&b)?.to_vec::<f32>()?, b.add(&a)?.to_vec::<f32>()?);
//! });
//! ```

use std::fmt;
use std::ops::RangeInclusive;

#[cfg(feature = "generate")]
use cranegrad_ir::generate;
use cranegrad_ir::{DTypeKind, Scalar};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{FILLER, scatter};
use crate::runtime::memory::{Array, offset_in};
use crate::tensor::Access;
use crate::{DType, Result, Tensor};

/// A shape with one of these `ranks`, and each size among `sizes`.
pub fn shape(
    ranks: RangeInclusive<usize>,
    sizes: RangeInclusive<usize>,
) -> impl Strategy<Value = Vec<usize>> + Clone {
    vec(sizes, ranks)
}

/// Two shapes that broadcast to a [`shape`]. Either may lack leading dims, or have 1 for a size.
pub fn broadcastable(
    ranks: RangeInclusive<usize>,
    sizes: RangeInclusive<usize>,
) -> impl Strategy<Value = [Vec<usize>; 2]> + Clone {
    // For each dim, the side that has size 1 there, if any; and then the side that is shorter.
    let dims = vec((sizes, 0..4_usize), ranks.clone());
    (dims, 0..2_usize, 0..=*ranks.end()).prop_map(|(dims, shorter, dropped)| {
        [0, 1].map(|side| {
            let own = dims.iter().skip(if side == shorter { dropped } else { 0 });
            own.map(|&(size, thin)| if thin == side + 2 { 1 } else { size }).collect()
        })
    })
}

/// Any dtype.
pub fn dtype() -> impl Strategy<Value = DType> + Clone {
    select(DType::ALL)
}

/// `f64`, `f32`, `bf16` or `f16`.
pub fn float_dtype() -> impl Strategy<Value = DType> + Clone {
    select(&[DType::F64, DType::F32, DType::BF16, DType::F16])
}

/// The awkward values of `dtype`: the ends of its range, and for a float both zeros, NaN, and its
/// smallest subnormal and normal. A format with no infinity has its largest number in that place.
pub fn special(dtype: DType) -> impl Strategy<Value = f64> + Clone {
    let of_bits = |bits| Scalar::from_bits(bits, dtype).to_f64();
    let top_bit = 1_u64 << (8 * dtype.bytes() - 1);
    let magnitudes = match dtype.kind() {
        DTypeKind::Bool => vec![0.0, 1.0],
        DTypeKind::Int if dtype == DType::U8 => vec![0.0, 1.0, 127.0, 128.0, 255.0],
        DTypeKind::Int => vec![0.0, 1.0, -1.0, of_bits(top_bit - 1), of_bits(top_bit)],
        _ => {
            let bits = |value: f64| Scalar::Float(value).convert(dtype).to_bits(dtype);
            // One step of the exponent is also the pattern of the smallest normal.
            let (smallest_normal, infinity) = (bits(2.0) - bits(1.0), bits(f64::INFINITY));
            let patterns =
                [0, bits(1.0), 1, smallest_normal, infinity - 1, infinity, bits(f64::NAN)];
            patterns.into_iter().flat_map(|bits| [of_bits(bits), -of_bits(bits)]).collect()
        }
    };
    select(magnitudes)
}

/// Mostly numbers from -4 to 4, and now and then a [`special`] one.
pub fn values(dtype: DType) -> impl Strategy<Value = f64> + Clone {
    prop_oneof![5 => -4.0..4.0, 1 => special(dtype)]
}

/// A generated program. It shrinks through the generator's choices, which it takes as bytes.
#[cfg(feature = "generate")]
pub fn program(options: generate::Options) -> impl Strategy<Value = generate::Program> + Clone {
    vec(any::<u8>(), 0..512).prop_map(move |bytes| {
        generate::Program::generate(&mut generate::Choices::from_bytes(&bytes), &options)
    })
}

/// The description of a tensor. A failing case prints its type, its layout, and every element as the
/// tensor has it, in row-major order.
#[derive(Clone)]
#[non_exhaustive]
pub struct Sample {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each dim.
    pub shape: Vec<usize>,
    /// How far apart in the storage the neighbours along each dim are.
    pub strides: Vec<usize>,
    /// Where the first element is.
    pub offset: usize,
    /// The storage, before it is converted to the dtype.
    pub storage: Vec<f64>,
}

impl Sample {
    /// A new tensor with this layout and these elements.
    pub fn tensor(&self) -> Result<Tensor> {
        let bits =
            |n: usize| Scalar::Float(self.storage[n]).convert(self.dtype).to_bits(self.dtype);
        let storage = Array::from_fn(self.dtype, &[self.storage.len()], bits)?;
        let storage = Tensor::from_array(storage, Access::Free);
        Tensor::from_strided(&storage, &self.shape, &self.strides, self.offset)
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sample { dtype, shape, strides, offset, storage } = self;
        let element = |number| {
            let stored = storage.get(offset + offset_in(shape, strides, number));
            match stored.map(|&value| Scalar::Float(value).convert(*dtype)) {
                // As an `f64`, it would show digits that it does not have.
                Some(Scalar::Float(value)) if *dtype != DType::F64 => format!("{:?}", value as f32),
                Some(value) => value.to_string(),
                None => "?".into(),
            }
        };
        let values = Vec::from_iter((0..shape.iter().product()).map(element)).join(", ");
        write!(
            f,
            "{dtype}{shape:?} = [{values}] with the strides {strides:?} and the offset {offset}"
        )
    }
}

/// A row-major tensor of these `elements`.
pub fn contiguous<S: Strategy<Value = f64> + Clone>(
    dtype: DType,
    shape: Vec<usize>,
    elements: S,
) -> impl Strategy<Value = Sample> + Clone + use<S> {
    let dims = vec![Spacing { depth: 0, step: 1 }; shape.len()];
    laid_out(dtype, shape, Just((dims, 0)), elements)
}

/// A tensor of these `elements` with its dims in any order in memory, with gaps and an offset, and
/// now and then expanded.
pub fn strided<S: Strategy<Value = f64> + Clone>(
    dtype: DType,
    shape: Vec<usize>,
    elements: S,
) -> impl Strategy<Value = Sample> + Clone + use<S> {
    let dim = (0..4_u8, select(&[1, 1, 1, 1, 2, 2, 3, 0]))
        .prop_map(|(depth, step)| Spacing { depth, step });
    let layouts = (vec(dim, shape.len()), 0..3_usize);
    laid_out(dtype, shape, layouts, elements)
}

/// How one dim lies in memory.
#[derive(Clone, Copy, Debug)]
struct Spacing {
    /// Dims of a greater depth lie further in.
    depth: u8,
    /// The dim's stride, in lengths of what lies further in.
    step: usize,
}

/// The elements are drawn apart from the layout, so that each can shrink while the other stays.
fn laid_out<L, S>(
    dtype: DType,
    shape: Vec<usize>,
    layouts: L,
    elements: S,
) -> impl Strategy<Value = Sample> + Clone + use<L, S>
where
    L: Strategy<Value = (Vec<Spacing>, usize)> + Clone,
    S: Strategy<Value = f64> + Clone,
{
    let elements = vec(elements, shape.iter().product::<usize>());
    (layouts, elements).prop_map(move |((dims, offset), elements)| {
        let mut order: Vec<_> = (0..shape.len()).collect();
        order.sort_by_key(|&dim| dims[dim].depth);
        let (mut strides, mut span) = (vec![0; shape.len()], 1);
        for &dim in order.iter().rev() {
            strides[dim] = span * dims[dim].step;
            span = span.max(strides[dim] * shape[dim]);
        }
        let mut storage = vec![FILLER.into(); offset + span];
        scatter(&elements, &shape, &strides, &mut storage[offset..]);
        Sample { dtype, shape: shape.clone(), strides, offset, storage }
    })
}

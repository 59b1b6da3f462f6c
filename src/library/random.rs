//! Random numbers, as a function of an explicit state.

use std::f64::consts::TAU;

use cranegrad_ir::{BinaryOp, DType, Op};

use crate::error::{Result, ensure};
use crate::tensor::exclusively;
use crate::tensor::trace::{Size, apply, named, op};
use crate::transforms::vmap::{StartOrder, examples_sharing};
use crate::{Tensor, Tree};

/// A seeded source of random tensors.
///
/// An element is a hash of the key, the number of draws so far, and its own position. So draws fuse
/// as elementwise work does, and have the same bits on any number of threads and when backward
/// computes them again. Each draw writes to the state, so a [`jit`](crate::jit) function that takes
/// or captures a generator draws anew at each call. Its state is that of a [`Tree`]: two integers.
///
/// Under [`vmap`](crate::vmap), a generator that the examples share gives each of them its own draws.
///
/// ```
/// use cranegrad::{DType, Generator, jit};
///
/// let noise = jit(|random: &Generator| random.uniform([3], DType::F32));
/// let random = Generator::new(7)?;
/// let first = noise.call(&random)?.to_vec::<f32>()?;
/// assert_ne!(noise.call(&random)?.to_vec::<f32>()?, first);
/// assert_eq!(Generator::new(7)?.uniform([3], DType::F32)?.to_vec::<f32>()?, first);
/// # Ok::<(), cranegrad::Error>(())
/// ```
#[derive(Tree, Debug)]
pub struct Generator {
    key: Tensor,
    draws: Tensor,
    /// A generator that is made inside a `vmap` belongs to its example, as it would in a loop.
    made: StartOrder,
}

impl Generator {
    /// The generator with this seed. One that is made inside a `jit` function starts over at each call.
    pub fn new(seed: u64) -> Result<Generator> {
        let scalar = |value: i64| Tensor::from_slice(&[value], []);
        Ok(Generator { key: scalar(seed as i64)?, draws: scalar(0)?, made: StartOrder::now() })
    }

    /// A new generator, independent of this one: for another thread, say.
    pub fn split(&self) -> Result<Generator> {
        named("split", [], || {
            let (key, draws) = (self.next_key()?, self.draws.full_like(0)?);
            Ok(Generator { key, draws, made: StartOrder::now() })
        })
    }

    /// Floats that are spread evenly from 0 up to, but never reaching, 1.
    pub fn uniform(
        &self,
        shape: impl IntoIterator<Item = impl Into<Size>>,
        dtype: DType,
    ) -> Result<Tensor> {
        self.draw("uniform", shape, dtype, |key, positions| fraction(&hash(key, positions)?, dtype))
    }

    /// Floats from the normal distribution with mean 0 and variance 1.
    pub fn normal(
        &self,
        shape: impl IntoIterator<Item = impl Into<Size>>,
        dtype: DType,
    ) -> Result<Tensor> {
        self.draw("normal", shape, dtype, |key, positions| {
            let (first, wide) = (hash(key, positions)?, dtype.widened());
            let second = match wide {
                DType::F64 => hash(key, &positions.bitwise_xor(-1)?)?,
                _ => first.bitwise_right_shift(32)?,
            };
            // Box and Muller's transform. One minus a fraction is never 0.
            let radius = Tensor::from(1).sub(fraction(&first, wide)?)?.log()?.mul(-2)?.sqrt()?;
            radius.mul(fraction(&second, wide)?.mul(TAU)?.cos()?)?.to(dtype)
        })
    }

    /// `values` gets the key of this draw and the position of each element, to hash into 64 bits.
    fn draw(
        &self,
        name: &str,
        shape: impl IntoIterator<Item = impl Into<Size>>,
        dtype: DType,
        values: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let shape: Vec<Size> = shape.into_iter().map(Into::into).collect();
        named(name, [], || {
            ensure!(dtype.is_float(), DType, "the dtype must be a float, not {dtype}");
            let like = Tensor::zeros(&shape, dtype)?;
            let key = self.next_key()?;
            op(name, [], || {
                let positions = Tensor::arange(like.numel())?.reshape_to(&like.ty().shape)?;
                values(&key, &positions)
            })
        })
    }

    fn next_key(&self) -> Result<Tensor> {
        let examples = examples_sharing(&self.draws, self.made);
        examples.iter().try_fold(self.advance()?, |key, example| hash(&key, example))
    }

    /// Counts a draw, and gives its key.
    fn advance(&self) -> Result<Tensor> {
        exclusively([&self.draws], || {
            let key = hash(&self.key, &self.draws)?;
            self.draws.add_(1).map(|_| key)
        })
    }
}

impl Tensor {
    /// Zeroes each element with the probability `p`, a number or a tensor of rank 0, and scales the
    /// rest so that the mean stays as it was.
    pub fn dropout(&self, p: impl Into<Tensor>, random: &Generator) -> Result<Tensor> {
        let p = p.into();
        named("dropout", [self, &p], || {
            let dtype = self.dtype();
            ensure!(dtype.is_float(), DType, "the dtype must be a float, not {dtype}");
            ensure!(p.rank() == 0, Argument, "the probability must be one number from 0 to 1");
            p.ensure_within(0.0..=1.0, "the probability must be one number from 0 to 1, not {}")?;
            let fractions = random.uniform(self.sizes(), DType::F32)?;
            op("dropout", [self], || {
                let (p, wide) = (p.detach()?.to(DType::F64)?, dtype.widened());
                let scale = Tensor::from(1).sub(&p)?.reciprocal()?.masked_fill(&p.ge(1)?, 0)?;
                let kept = scale.to(wide)?.r#where(&fractions.ge(&p)?, 0)?;
                self.mul(kept)?.to(dtype)
            })
        })
    }
}

fn hash(key: &Tensor, counter: &Tensor) -> Result<Tensor> {
    apply(Op::Binary(BinaryOp::Threefry), &[&key.broadcast_to(&counter.ty().shape)?, counter])
}

/// The low `bits` as a fraction below 1, with as many digits as `dtype` holds.
fn fraction(bits: &Tensor, dtype: DType) -> Result<Tensor> {
    let (digits, integer) = match dtype.narrow_format() {
        Some(format) => (format.fraction_bits + 1, DType::I32),
        None if dtype == DType::F32 => (f32::MANTISSA_DIGITS, DType::I32),
        None => (f64::MANTISSA_DIGITS, DType::I64),
    };
    let count = 1_i64 << digits;
    let numerator = bits.to(integer)?.bitwise_and(count - 1)?;
    numerator.to(dtype.widened())?.mul(1.0 / count as f64)?.to(dtype)
}

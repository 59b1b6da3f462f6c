//! Random numbers, as a function of an explicit state.

use std::f64::consts::TAU;

use cranegrad_ir::{BinaryOp, DType, MAX_ELEMENTS, Op};

use crate::error::{Result, ensure, error};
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
    #[track_caller]
    pub fn new(seed: u64) -> Result<Generator> {
        let scalar = |value: i64| Tensor::from_slice(&[value], []);
        Ok(Generator { key: scalar(seed as i64)?, draws: scalar(0)?, made: StartOrder::now() })
    }

    /// A new generator, independent of this one: for another thread, say.
    #[track_caller]
    pub fn split(&self) -> Result<Generator> {
        named("split", [], || {
            let (key, draws) = (self.next_key()?, self.draws.full_like(0)?);
            Ok(Generator { key, draws, made: StartOrder::now() })
        })
    }

    /// Floats that are spread evenly from 0 up to, but never reaching, 1.
    #[track_caller]
    pub fn uniform(
        &self,
        shape: impl IntoIterator<Item = impl Into<Size>>,
        dtype: DType,
    ) -> Result<Tensor> {
        self.draw("uniform", shape, dtype, |key, positions| fraction(&hash(key, positions)?, dtype))
    }

    /// Floats from the normal distribution with mean 0 and variance 1.
    #[track_caller]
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

    /// `i64`s that are spread evenly from `low` up to, but never reaching, `high`.
    #[track_caller]
    pub fn randint(
        &self,
        low: i64,
        high: i64,
        shape: impl IntoIterator<Item = impl Into<Size>>,
    ) -> Result<Tensor> {
        named("randint", [], || {
            let count = high.checked_sub(low).filter(|count| (1..=MAX_ELEMENTS).contains(count));
            let count = count
                .ok_or_else(|| error!(Argument, "{high} must be from 1 to 2^48 above {low}"))?;
            // Of so many more bits, each remainder is as likely as another, to 1 part in 2^15.
            self.draw("randint", shape, DType::F64, |key, positions| {
                hash(key, positions)?.bitwise_and(i64::MAX)?.fmod(count)?.add(low)
            })
        })
    }

    /// The `i64`s from 0 to `len - 1`, in a random order.
    #[track_caller]
    pub fn randperm(&self, len: impl Into<Size>) -> Result<Tensor> {
        self.draw("randperm", [len], DType::F64, |key, positions| {
            hash(key, positions)?.argsort(0, false)
        })
    }

    /// 1 with each of the probabilities `p`, and otherwise 0, in their dtype. It has no gradient.
    #[track_caller]
    pub fn bernoulli(&self, p: &Tensor) -> Result<Tensor> {
        named("bernoulli", [p], || {
            ensure!(p.dtype().is_float(), DType, "the probabilities must be floats");
            let p = p.detach()?;
            let p =
                p.ensure(&p.ge(0)?.logical_and(p.le(1)?)?, "a probability is not from 0 to 1")?;
            // The fractions of `f32` would make every rare event as likely as 2⁻²⁴.
            self.uniform(p.sizes(), DType::F64)?.lt(p.to(DType::F64)?)?.to(p.dtype())
        })
    }

    /// `count` positions along the last dim of `weights`, each as likely as its weight is large. Without
    /// `replacement`, none comes twice, and that many weights must be above 0.
    ///
    /// ```
    /// use cranegrad::{Generator, Tensor};
    ///
    /// let weights = Tensor::from_slice(&[0.0_f32, 3.0, 0.0], [3])?;
    /// assert_eq!(Generator::new(1)?.multinomial(&weights, 2, true)?.to_vec::<i64>()?, [1, 1]);
    /// # Ok::<(), cranegrad::Error>(())
    /// ```
    #[track_caller]
    pub fn multinomial(
        &self,
        weights: &Tensor,
        count: impl Into<Size>,
        replacement: bool,
    ) -> Result<Tensor> {
        let count = count.into();
        named("multinomial", [weights], || {
            ensure!(weights.dtype().is_float(), DType, "the weights must be floats");
            ensure!(weights.rank() > 0, Shape, "the weights have rank 0");
            let wide = weights.detach()?.to(DType::F64)?;
            let wide = wide.ensure(
                &wide.ge(0)?.logical_and(wide.isfinite()?)?,
                "a weight is negative or not finite",
            )?;
            let needed = if replacement { 1.into() } else { count.to_tensor()? };
            let wide = wide.ensure(
                &wide.gt(0)?.sum(&[-1], false)?.ge(needed)?,
                "too few weights are above 0",
            )?;
            let mut shape = weights.sizes();
            if !replacement {
                // Each position waits for an exponential time, at the rate of its weight.
                let waits = self
                    .uniform(shape, DType::F64)?
                    .neg()?
                    .log1p()?
                    .neg()?
                    .log()?
                    .sub(wide.log()?)?;
                return Ok(waits.topk(count, -1, false)?.1);
            }
            let sums = wide.div(wide.amax(&[-1], true)?)?.cumsum(-1)?;
            shape[weights.rank() - 1] = count;
            sums.div(sums.narrow(-1, -1, 1)?)?.searchsorted(self.uniform(shape, DType::F64)?, true)
        })
    }

    /// Another handle on this very generator.
    pub(crate) fn shared(&self) -> Generator {
        Generator { key: self.key.clone(), draws: self.draws.clone(), made: self.made }
    }

    /// `values` gets the key of this draw and the position of each element, to hash into 64 bits.
    #[track_caller]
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
    #[track_caller]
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

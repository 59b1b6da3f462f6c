//! Continuing a sequence of tokens, with a cache of its keys and values.

use cranegrad::nn::KvCache;
use cranegrad::{DType, Generator, Result, Size, Tensor, jit};

use crate::config::Config;
use crate::model::Llama;

/// How many tokens of a prompt are read at once. It bounds the memory.
const CHUNK: usize = 256;

type Forward<'a> = Box<dyn Fn(&Tensor, usize) -> Result<Tensor> + 'a>;

/// A model, and the tokens that it has read.
pub struct Reader<'a> {
    pub capacity: usize,
    tokens: Vec<i64>,
    /// One token has a program of its own, whose matmuls are made for one row.
    one: Forward<'a>,
    many: Forward<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(llama: &'a Llama, config: &Config, capacity: usize) -> Result<Reader<'a>> {
        let shape = [1, config.kv_heads(), capacity, config.head_width()];
        let caches = (0..config.num_hidden_layers)
            .map(|_| KvCache::new(shape, DType::F32))
            .collect::<Result<Vec<_>>>()?;
        let compile = || -> Forward<'a> {
            let caches = caches.clone();
            let forward = jit(move |(tokens, start): (&Tensor, Size)| {
                llama.next_logits(tokens, &caches, &start)
            });
            Box::new(move |tokens, start| forward.call((tokens, start)))
        };
        Ok(Reader { capacity, tokens: Vec::new(), one: compile(), many: compile() })
    }

    /// The logits of what follows `tokens`, which must not be empty. What they share with those read before is
    /// not read again.
    pub fn logits_after(&mut self, tokens: &[i64]) -> Result<Tensor> {
        let shared = self.tokens.iter().zip(tokens).take_while(|(old, new)| old == new).count();
        self.tokens.truncate(shared.min(tokens.len() - 1));
        loop {
            let (start, rest) = (self.tokens.len(), &tokens[self.tokens.len()..]);
            let chunk = &rest[..rest.len().min(CHUNK)];
            let row = Tensor::from_slice(chunk, [1, chunk.len()])?;
            let logits = if chunk.len() == 1 {
                (self.one)(&row, start)?
            } else {
                (self.many)(&row.dynamic(1)?, start)?
            };
            self.tokens.extend(chunk);
            if self.tokens.len() == tokens.len() {
                return Ok(logits);
            }
        }
    }
}

/// Draws a token from logits. Only the likeliest that have `top_p` of the probability between them can come.
pub fn sampler(temperature: f64, top_p: f64, seed: u64) -> Result<impl Fn(&Tensor) -> Result<i64>> {
    let random = Generator::new(seed)?;
    let draw = jit(move |logits: &Tensor| {
        if temperature == 0.0 {
            return logits.argmax(0, true);
        }
        let (shares, tokens) = logits
            .sub(logits.amax(&[0], true)?)?
            .to(DType::F64)?
            .div(temperature)?
            .softmax(0)?
            .to(DType::F32)?
            .sort(0, true)?;
        let is_late = shares.cumsum(0)?.sub(&shares)?.gt(top_p)?;
        tokens.gather(0, &random.multinomial(&shares.masked_fill(&is_late, 0)?, 1, true)?)
    });
    Ok(move |logits: &Tensor| draw.call(logits)?.item())
}

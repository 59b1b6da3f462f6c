//! Perplexity, speed and memory. `peer.py` times the same training step in PyTorch.

use std::io::Write;
use std::path::Path;
use std::time::Instant;

use cranegrad::{Generator, Tensor, jit, profile};
use pretrained::corpus::Corpus;
use pretrained::measure::{median, peak_memory};
use pretrained::source::TOKENIZER;
use pretrained::{Result, files};

use crate::cli::{Options, Task};
use crate::generate::{Reader, sampler};
use crate::load::{self, Loaded};
use crate::ranks::Ranks;
use crate::{adapter, tune};

/// A run of decoding makes this many tokens from an empty cache, as `llama-bench -n 64` does.
const DECODED: usize = 64;
const TIMED_RUNS: usize = 5;

pub fn perplexity(text: &Path, options: &Options, out: &mut impl Write) -> Result<()> {
    let content = files::read_text(text)?;
    let Loaded { source, config, llama } = load::chosen(options)?;
    config.check_length(options.length)?;
    let corpus = Corpus::new(&content, &source.get(TOKENIZER)?, options.length)?;
    let (loss, rows) =
        (jit(|row: &Tensor| llama.loss(row)), corpus.tokens.chunks_exact(options.length + 1));
    let (count, mut total) = (rows.len(), 0.0);
    for row in rows {
        total += f64::from(loss.call(&Tensor::from_slice(row, [1, row.len()])?)?.item::<f32>()?);
    }
    Ok(writeln!(
        out,
        "perplexity {:.4} over {} tokens",
        (total / count as f64).exp(),
        count * options.length
    )?)
}

pub fn bench(task: Task, options: &Options, out: &mut impl Write) -> Result<()> {
    let (Loaded { config, llama, .. }, random) =
        (load::chosen(options)?, Generator::new(options.seed)?);
    match task {
        Task::Decode => {
            let (mut reader, likeliest) = (
                Reader::new(&llama, &config, options.context.min(config.max_length()))?,
                sampler(0.0, 1.0, 0)?,
            );
            let run = || {
                let mut tokens = vec![0];
                (0..DECODED).try_for_each(|_| {
                    likeliest(&reader.logits_after(&tokens)?).map(|token| tokens.push(token))
                })
            };
            timed(run, DECODED, out)
        }
        Task::Tune => {
            let llama = adapter::fresh(&llama, tune::shape(options), &random)?;
            let rows =
                random.randint(0, config.vocab_size as i64, [options.batch, options.length + 1])?;
            let step = tune::compile(&llama, Ranks::ALONE)?;
            timed(|| step(&rows, options.rate).map(drop), options.batch * options.length, out)
        }
    }
}

/// The first `run` compiles, and the last is profiled. Each deals with so many `tokens`.
fn timed(
    mut run: impl FnMut() -> cranegrad::Result<()>,
    tokens: usize,
    out: &mut impl Write,
) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..=TIMED_RUNS {
        let start = Instant::now();
        run()?;
        times.push(start.elapsed().as_secs_f64());
    }
    let (seconds, (outcome, profile)) = (median(&mut times[1..]), profile(run));
    outcome?;
    writeln!(out, "{profile}\nfirst run: {:.0} ms", 1e3 * times[0])?;
    writeln!(out, "median run: {:.0} ms, {:.1} tokens/s", 1e3 * seconds, tokens as f64 / seconds)?;
    Ok(writeln!(out, "{}", peak_memory())?)
}

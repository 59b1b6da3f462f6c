//! Training a LoRA adapter on a text.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use cranegrad::optim::schedule::{cosine, warmup};
use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::{Generator, Tensor, jit, tree, value_and_grad};
use pretrained::corpus::Corpus;
use pretrained::source::TOKENIZER;
use pretrained::{Result, files};

use crate::adapter::{self, Shape};
use crate::cli::Options;
use crate::load::{self, Loaded};
use crate::model::Llama;
use crate::ranks::{self, Ranks};

pub fn shape(options: &Options) -> Shape {
    Shape { rank: options.rank, alpha: 2.0 * options.rank as f64 }
}

/// A function of this rank's rows and a learning rate. It updates the adapter of `llama` in place, and gives the
/// loss of all ranks from before that. Forward, backward, the all-reduce and the update are one program.
pub fn compile(
    llama: &Llama,
    ranks: Ranks,
) -> Result<impl Fn(&Tensor, f64) -> cranegrad::Result<f32>> {
    let trained: Vec<_> =
        tree::leaves(llama).into_iter().filter(|leaf| !leaf.is_frozen()).collect();
    let optimiser = AdamW::new(&trained, AdamWOptions::default())?;
    let step = jit(move |(rows, rate): (&Tensor, &Tensor)| {
        let (loss, grads) = value_and_grad(llama, |llama| llama.loss(rows))?;
        let own = tree::leaves(&grads).into_iter().filter(|grad| !grad.is_frozen());
        let mut means = ranks.mean([loss].into_iter().chain(own).collect())?;
        optimiser.step_(&trained, &means.split_off(1), rate).map(|()| means.remove(0))
    });
    Ok(move |rows: &Tensor, rate| step.call((rows, rate))?.item())
}

pub fn run(text: &Path, options: &Options, out: &mut impl Write) -> Result<()> {
    let (content, folder) = (files::read_text(text)?, &options.output);
    if folder.join(adapter::WEIGHTS).exists() {
        return Err(
            format!("{} has an adapter already: pass another --output", folder.display()).into()
        );
    }
    ranks::on_each(|ranks| {
        if !options.batch.is_multiple_of(ranks.count) {
            return Err(
                format!("{} ranks do not divide --batch {}", ranks.count, options.batch).into()
            );
        }
        let Loaded { source, config, llama } = load::chosen(options)?;
        config.check_length(options.length)?;
        let corpus = Corpus::new(&content, &source.get(TOKENIZER)?, options.length)?;
        // Before training, so that an output that cannot be written wastes no time.
        fs::create_dir_all(folder)
            .map_err(|error| format!("cannot create {}: {error}", folder.display()))?;

        // Each rank draws the same adapter and the same batches, and takes its own rows of those.
        let random = Generator::new(options.seed)?;
        let llama = adapter::fresh(&llama, shape(options), &random)?;
        let (train_step, steps, share) =
            (compile(&llama, ranks)?, options.steps, options.batch / ranks.count);
        let start = Instant::now();
        for step in 1..=steps {
            let rows = corpus.draw(options.batch, &random)?.narrow(0, ranks.own * share, share)?;
            let loss = train_step(
                &rows,
                options.rate
                    * warmup(step - 1, steps / 10)
                    * cosine(step - 1, steps / 10..steps, 0.1),
            )?;
            if !loss.is_finite() {
                return Err(format!("the loss at step {step} is {loss}; try a lower --rate").into());
            }
            let speed =
                (step * options.batch * options.length) as f64 / start.elapsed().as_secs_f64();
            if ranks.own == 0 {
                writeln!(out, "step {step:>4}/{steps}  loss {loss:<10}  {speed:.0} tokens/s")?;
            }
        }
        if ranks.own == 0 {
            adapter::save(folder, &llama, shape(options), &options.model_or_default())?;
            writeln!(out, "the adapter is in {}", folder.display())?;
        }
        Ok(())
    })
}

//! The training loop, from a pretrained model or a checkpoint to a tuned model.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use cranegrad::Generator;
use pretrained::corpus::Corpus;
use pretrained::source::{CONFIG, Source, TOKENIZER, WEIGHTS};
use pretrained::{Result, files};
use serde_json::json;

use crate::checkpoint::{self, Checkpoint, Run};
use crate::cli::{Options, TRAINING_STEPS};
use crate::config::Config;
use crate::step::{self, State};
use crate::{export, weights};

pub fn run(text: &Path, options: &Options, out: &mut impl Write) -> Result<()> {
    let content = files::read_text(text)?;
    check_output(options)?;
    let model = options.model_or_default();
    let source = Source::new(&model)?;
    let config = Config::read(&source.get(CONFIG)?)?;
    config.check_length(options.length)?;
    let corpus = Corpus::new(&content, &source.get(TOKENIZER)?, options.length)?;
    config.check_tokens(&corpus.tokens)?;
    writeln!(out, "{}: {} tokens", text.display(), corpus.tokens.len())?;

    let mut progress = start(&source, &config, &corpus, options)?;
    let parameters: i64 =
        progress.run.state.weights.values().map(|weight| weight.numel().get()).sum();
    writeln!(out, "{}: {parameters} parameters, trained without dropout", model.display())?;

    // Before training, so that an output that cannot be written wastes no time.
    let folder = &options.output;
    fs::create_dir_all(folder)
        .map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
    export::write_companions(&source, folder)?;

    train(&mut progress, config, &corpus, options, out)?;
    export::write_weights(&progress.run.state.weights, folder)?;
    Ok(writeln!(out, "the tuned model is in {}", folder.display())?)
}

/// Keeps a new run from overwriting an earlier one, or its own source.
fn check_output(options: &Options) -> Result<()> {
    let (folder, has) = (options.output.display(), |file| options.output.join(file).exists());
    let complaint = match (options.resume, has(checkpoint::FILE)) {
        (true, false) => "has no checkpoint to resume",
        (false, true) => "has a checkpoint: pass --resume, or another --output",
        (false, false) if has(WEIGHTS) => "has a model already: pass another --output",
        _ => return Ok(()),
    };
    Err(format!("{folder} {complaint}").into())
}

fn start(
    source: &Source,
    config: &Config,
    corpus: &Corpus,
    options: &Options,
) -> Result<Checkpoint> {
    let settings = json!({
        "config": config,
        "text fingerprint": corpus.fingerprint(),
        "--batch": options.batch,
        "--length": options.length,
        "--rate": options.rate,
        "--seed": options.seed,
    });
    if options.resume {
        return Checkpoint::load(&options.output.join(checkpoint::FILE), config, settings);
    }
    let state = State::new(weights::load(&source.get(WEIGHTS)?, config)?)?;
    Ok(Checkpoint {
        steps_done: 0,
        settings,
        run: Run { state, random: Generator::new(options.seed)? },
    })
}

fn train(
    progress: &mut Checkpoint,
    config: Config,
    corpus: &Corpus,
    options: &Options,
    out: &mut impl Write,
) -> Result<()> {
    let (earlier, steps) = (progress.steps_done, options.steps.unwrap_or(TRAINING_STEPS));
    if earlier > steps {
        return Err(format!("the checkpoint is at step {earlier}, past --steps {steps}").into());
    }
    let (train_step, start) = (step::compile(config), Instant::now());
    for step in earlier + 1..=steps {
        let loss = train_step(
            &progress.run.state,
            &corpus.draw(options.batch, &progress.run.random)?,
            options.rate,
        )?;
        if !loss.is_finite() {
            return Err(format!("the loss at step {step} is {loss}; try a lower --rate").into());
        }
        progress.steps_done = step;

        let seconds_a_step = start.elapsed().as_secs_f64() / (step - earlier) as f64;
        let speed = (options.batch * options.length) as f64 / seconds_a_step;
        let left = seconds_a_step * (steps - step) as f64;
        writeln!(
            out,
            "step {step:>4}/{steps}  loss {loss:<10}  {speed:.0} tokens/s  {left:.0} s left"
        )?;
        if step % options.save_every == 0 || step == steps {
            let path = options.output.join(checkpoint::FILE);
            progress.save(&path)?;
            writeln!(out, "saved {}", path.display())?;
        }
    }
    Ok(())
}

//! Comparing tokens, losses and gradients with those that another implementation recorded.

use std::io::Write;
use std::path::Path;

use cranegrad::optim::{AdamW, AdamWOptions};
use cranegrad::{Tensor, grad, jit, value_and_grad};
use pretrained::reference::{RATE, Reference, norms};
use pretrained::{Result, files};

use crate::cli::{Options, Weights};
use crate::config::Config;
use crate::generate::{Reader, sampler};
use crate::load::{Loaded, load};
use crate::model::Llama;

pub fn run(path: &Path, options: &Options, out: &mut impl Write) -> Result<()> {
    let reference: Reference = files::read_json(path)?;
    let Loaded { config, llama, .. } =
        load(options.model.as_ref().unwrap_or(&reference.model), Weights::F32)?;
    let rows = reference.rows(&llama).map_err(|cause| format!("{}: {cause}", path.display()))?;
    check_greedy(&llama, &config, &reference.tokens[0], &reference.greedy)?;
    writeln!(out, "the {} greedy tokens are equal", reference.greedy.len())?;

    let norms =
        jit(|(llama, rows): (&Llama, &Tensor)| norms(&grad(llama, |llama| llama.loss(rows))?))
            .call((&llama, &rows))?;
    let optimiser = AdamW::new(&llama, AdamWOptions::default())?;
    let step = jit(|(llama, optimiser, rows): (&Llama, &AdamW, &Tensor)| {
        let (loss, grads) = value_and_grad(llama, |llama| llama.loss(rows))?;
        optimiser.step_(llama, &grads, RATE).map(|()| loss)
    });
    reference.compare(&norms, || step.call((&llama, &optimiser, &rows))?.item(), out)
}

fn check_greedy(llama: &Llama, config: &Config, prompt: &[i64], wanted: &[i64]) -> Result<()> {
    if wanted.is_empty() {
        return Err("the reference has no `greedy` tokens".into());
    }
    config.check_length(prompt.len() + wanted.len() - 1)?;
    let (mut reader, likeliest) =
        (Reader::new(llama, config, prompt.len() + wanted.len())?, sampler(0.0, 1.0, 0)?);
    let mut tokens = prompt.to_vec();
    for (number, &want) in (1..).zip(wanted) {
        let got = likeliest(&reader.logits_after(&tokens)?)?;
        if got != want {
            return Err(format!("greedy token {number} is {got}, not {want}").into());
        }
        tokens.push(got);
    }
    Ok(())
}

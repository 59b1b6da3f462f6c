//! A conversation, with each answer printed as it is made.

use std::io::{self, IsTerminal, Write};

use pretrained::Result;
use pretrained::source::TOKENIZER;
use pretrained::tokenizer::Tokenizer;

use crate::cli::Options;
use crate::generate::{Reader, sampler};
use crate::load::{self, Loaded};
use crate::template::{Message, Template};

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let Loaded { source, config, llama } = load::chosen(options)?;
    let (tokenizer, template) = (Tokenizer::read(&source.get(TOKENIZER)?)?, Template::of(&source)?);
    let mut reader = Reader::new(&llama, &config, options.context.min(config.max_length()))?;
    let sample = sampler(options.temperature, options.top_p, options.seed)?;

    let mut messages = Vec::new();
    while let Some(question) = next_question(options, messages.is_empty())? {
        messages.push(Message::User(question));
        let mut tokens = tokenizer.encode(&template.render(&messages)?)?;
        if !(1..=reader.capacity).contains(&tokens.len()) {
            let (len, most) = (tokens.len(), reader.capacity);
            return Err(format!(
                "the conversation has {len} tokens, and must have from 1 to {most}: see --context"
            )
            .into());
        }
        let (mut answer, mut decode) = (String::new(), tokenizer.decoder());
        for _ in 0..options.max_tokens.min(reader.capacity + 1 - tokens.len()) {
            let token = sample(&reader.logits_after(&tokens)?)?;
            if template.stops.contains(&token) {
                break;
            }
            let text = decode(token)?;
            write!(out, "{text}").and_then(|()| out.flush())?;
            answer += &text;
            tokens.push(token);
        }
        writeln!(out)?;
        messages.push(Message::Assistant(answer));
    }
    Ok(())
}

fn next_question(options: &Options, is_first: bool) -> Result<Option<String>> {
    if options.prompt.is_some() {
        return Ok(options.prompt.clone().filter(|_| is_first));
    }
    if io::stdin().is_terminal() {
        write!(io::stderr(), "> ")?;
    }
    Ok(io::stdin().lines().next().transpose()?)
}

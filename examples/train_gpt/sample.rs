//! Writing new text, one token at a time.

use cranegrad::{DType, Generator, Result, Tensor, jit};

use crate::corpus::UNKNOWN;
use crate::model::{CONTEXT, Gpt};

/// Below 1, the likelier tokens gain on the others.
const TEMPERATURE: f64 = 0.7;

/// `count` tokens that could follow the token `first`.
pub fn generate(model: &Gpt, first: i64, count: usize, random: &Generator) -> Result<Vec<i64>> {
    // The largest logit, after adding Gumbel noise, is a draw from the softmax.
    let next_token = jit(|(model, window, noise): (&Gpt, &Tensor, &Tensor)| {
        let logits = model.forward(window)?.select(1, -1)?;
        logits.div(TEMPERATURE)?.add(noise)?.argmax(-1, false)
    });

    let mut tokens = vec![first];
    for _ in 0..count {
        let window = &tokens[tokens.len().saturating_sub(CONTEXT)..];
        // The window grows. With its length declared dynamic, one program serves every length.
        let window =
            Tensor::from_slice(window, [1, window.len()])?.to_device(model.device())?.dynamic(1)?;
        let noise = noise(model.vocabulary(), random)?;
        tokens.push(next_token.call((model, &window, &noise))?.item()?);
    }
    debug_assert_eq!(next_token.compiles(), 1);
    Ok(tokens.split_off(1))
}

/// Gumbel noise for each token but the unknown one, which is ruled out.
fn noise(vocabulary: usize, random: &Generator) -> Result<Tensor> {
    let noise = random.uniform([vocabulary], DType::F64)?.log()?.neg()?.log()?.neg()?;
    noise.i(UNKNOWN)?.fill_(f64::NEG_INFINITY)?;
    Ok(noise)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_program_samples_past_the_context_and_never_the_unknown() -> Result<()> {
        let random = Generator::new(0)?;
        let tokens = generate(&Gpt::new(3, &random)?, 1, CONTEXT + 2, &random)?;
        assert_eq!(tokens.len(), CONTEXT + 2);
        assert!(tokens.contains(&1) && tokens.contains(&2) && !tokens.contains(&UNKNOWN));
        Ok(())
    }
}

//! GPT-2 as `transformers` defines it, without dropout.

use cranegrad::{AttentionOptions, GeluApproximation, Result, Tensor, sizes};

use crate::config::{Activation, Config};
use crate::weights::Weights;

/// The weights must be those that `weights::select` gives for the config.
pub struct Gpt2<'a> {
    pub config: &'a Config,
    pub weights: &'a Weights,
}

impl Gpt2<'_> {
    /// The mean cross entropy of each token of `rows`, `[batch, time + 1]`, given those before it.
    pub fn loss(&self, rows: &Tensor) -> Result<Tensor> {
        let time = rows.size(1)? - 1;
        let (inputs, targets) = (rows.narrow(1, 0, &time)?, rows.narrow(1, 1, &time)?);
        self.logits(&inputs)?.flatten(0, 1)?.cross_entropy(&targets.flatten(0, 1)?)
    }

    fn logits(&self, tokens: &Tensor) -> Result<Tensor> {
        let embedding = self.weight("wte");
        let positions = self.weight("wpe").narrow(0, 0, tokens.size(1)?)?;
        let mut x = tokens.embedding(embedding, None)?.add(positions)?;
        for number in 0..self.config.n_layer {
            let name = |part: &str| format!("h.{number}.{part}");
            x = x.add(self.attention(&name("attn"), &self.norm(&name("ln_1"), &x)?)?)?;
            x = x.add(self.mlp(&name("mlp"), &self.norm(&name("ln_2"), &x)?)?)?;
        }
        self.norm("ln_f", &x)?.linear(embedding, None)
    }

    fn attention(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let Config { n_embd, n_head, .. } = *self.config;
        let by_head = sizes![x.size(0)?, x.size(1)?, 3, n_head, n_embd / n_head];
        let packed = self.dense(&format!("{name}.c_attn"), x)?.reshape(&by_head)?;
        let heads = |part: usize| packed.select(2, part)?.transpose(1, 2);
        let causal = AttentionOptions::default().is_causal(true);
        let y = heads(0)?.scaled_dot_product_attention_with(&heads(1)?, &heads(2)?, causal)?;
        self.dense(&format!("{name}.c_proj"), &y.transpose(1, 2)?.flatten(2, 3)?)
    }

    fn mlp(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let approximation = match self.config.activation_function {
            Activation::Gelu => GeluApproximation::None,
            Activation::TanhGelu => GeluApproximation::Tanh,
        };
        let hidden = self.dense(&format!("{name}.c_fc"), x)?.gelu_with(approximation)?;
        self.dense(&format!("{name}.c_proj"), &hidden)
    }

    /// GPT-2 stores these weights as `[inputs, outputs]`, unlike `Linear`.
    fn dense(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        x.matmul(self.weight(name))?.add(self.bias(name))
    }

    fn norm(&self, name: &str, x: &Tensor) -> Result<Tensor> {
        let Config { n_embd, layer_norm_epsilon, .. } = *self.config;
        x.layer_norm([n_embd], Some(self.weight(name)), Some(self.bias(name)), layer_norm_epsilon)
    }

    fn weight(&self, layer: &str) -> &Tensor {
        &self.weights[&format!("{layer}.weight")]
    }

    fn bias(&self, layer: &str) -> &Tensor {
        &self.weights[&format!("{layer}.bias")]
    }
}

//! Recurrent layers, each one layer in one direction. Time is dim 0, and each is one [`scan`].

use super::layers::within_root;
use crate::{DType, Generator, Result, Tensor, Tree, scan};

/// Declares a layer whose weights hold so many `gates`, one after another.
macro_rules! recurrent {
    ($(#[$doc:meta])* $name:ident, $gates:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            #[doc = concat!("Of the shape `[", $gates, " · hidden, inputs]`.")]
            pub weight_ih: Tensor,
            #[doc = concat!("Of the shape `[", $gates, " · hidden, hidden]`.")]
            pub weight_hh: Tensor,
            /// Is added to the product with the input.
            pub bias_ih: Option<Tensor>,
            /// Is added to the product with the state.
            pub bias_hh: Option<Tensor>,
        }

        impl $name {
            /// With parameters that are uniform between `±1 / sqrt(hidden)`, as in PyTorch.
            pub fn new(inputs: usize, hidden: usize, dtype: DType, random: &Generator) -> Result<$name> {
                let (rows, draw) = (hidden.saturating_mul($gates), |shape: &[usize]| within_root(shape, hidden, dtype, random));
                let (weight_ih, weight_hh) = (draw(&[rows, inputs])?, draw(&[rows, hidden])?);
                Ok($name { weight_ih, weight_hh, bias_ih: Some(draw(&[rows])?), bias_hh: Some(draw(&[rows])?) })
            }
        }
    };
}

recurrent!(
    /// Long short-term memory. The gates are input, forget, cell and output.
    Lstm, 4
);

recurrent!(
    /// A gated recurrent unit. The gates are reset, update and new.
    Gru, 3
);

impl Lstm {
    /// Maps `[time, batch, inputs]` to `[time, batch, hidden]`, and gives the last hidden state and cell, each
    /// `[batch, hidden]`. The first are `state`, or zeros.
    pub fn forward(
        &self,
        x: &Tensor,
        state: Option<&(Tensor, Tensor)>,
    ) -> Result<(Tensor, (Tensor, Tensor))> {
        let first = match state {
            Some(state) => state.clone(),
            None => (zeros(x, &self.weight_hh)?, zeros(x, &self.weight_hh)?),
        };
        let (last, outputs) = scan(
            &first,
            &x.linear(&self.weight_ih, self.bias_ih.as_ref())?,
            |(hidden, cell), given| {
                let sum = given.add(hidden.linear(&self.weight_hh, self.bias_hh.as_ref())?)?;
                let [input, forget, new, output] = gates(&sum.to(cell.dtype())?, hidden)?;
                let cell = forget.sigmoid()?.mul(cell)?.add(input.sigmoid()?.mul(new.tanh()?)?)?;
                let hidden = output.sigmoid()?.mul(cell.tanh()?)?;
                Ok(((hidden.clone(), cell), hidden))
            },
        )?;
        Ok((outputs, last))
    }
}

impl Gru {
    /// Maps `[time, batch, inputs]` to `[time, batch, hidden]`, and gives the last hidden state, `[batch, hidden]`.
    /// The first is `state`, or zeros.
    pub fn forward(&self, x: &Tensor, state: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let first = state.map_or_else(|| zeros(x, &self.weight_hh), |state| Ok(state.clone()))?;
        let (last, outputs) =
            scan(&first, &x.linear(&self.weight_ih, self.bias_ih.as_ref())?, |hidden, given| {
                let own =
                    hidden.linear(&self.weight_hh, self.bias_hh.as_ref())?.to(hidden.dtype())?;
                let ([reset, update, new], [own_reset, own_update, own_new]) =
                    (gates(given, hidden)?, gates(&own, hidden)?);
                let new = reset.add(own_reset)?.sigmoid()?.mul(own_new)?.add(new)?.tanh()?;
                let hidden = hidden.sub(&new)?.mul(update.add(own_update)?.sigmoid()?)?.add(new)?;
                Ok((hidden.clone(), hidden))
            })?;
        Ok((outputs, last))
    }
}

/// The state before the first step of `x`.
fn zeros(x: &Tensor, weight_hh: &Tensor) -> Result<Tensor> {
    let batch = x.sizes().into_iter().take(x.rank().saturating_sub(1)).skip(1);
    Tensor::zeros(batch.chain([weight_hh.size(-1)?]), weight_hh.dtype())
}

fn gates<const N: usize>(all: &Tensor, hidden: &Tensor) -> Result<[Tensor; N]> {
    Ok(all
        .split(vec![hidden.size(-1)?; N], -1)?
        .try_into()
        .expect("there is a piece for each size"))
}

//! The linear layer with delayed scaling: each cast takes its scale from earlier steps.

use cranegrad::custom::{Context, CustomOp, named};
use cranegrad::{DType, Result, Tensor, Tree};

use super::Format::{self, E4M3, E5M2};
use super::layer::{Gemm, Scaled, gradients, on_rows};
use super::require;
use super::scale::{amax, scale_for};

/// The largest magnitudes that [`linear_delayed`] has seen. Each is an `f32` vector that is not
/// empty, with the newest first.
#[derive(Clone, Debug, Tree)]
pub struct Histories {
    /// The input's history, which forward writes.
    #[tree(frozen)]
    pub input: Tensor,
    /// The weight's history, which forward writes.
    #[tree(frozen)]
    pub weight: Tensor,
    /// The history of the output's gradient, which backward writes.
    #[tree(frozen)]
    pub grad: Tensor,
}

impl Histories {
    /// Histories that remember `steps` steps, and have seen none.
    pub fn new(steps: usize) -> Result<Histories> {
        let zeros = || Tensor::zeros([steps], DType::F32);
        Ok(Histories { input: zeros()?, weight: zeros()?, grad: zeros()? })
    }
}

/// [`linear`](super::linear()), with each scale taken from the largest finite entry of a history,
/// so that larger values saturate. Where that is 0, the tensor's own maximum is used.
///
/// Each history then shifts by one, in place, and the tensor's own maximum enters at the front.
/// Backward reuses forward's two scales.
pub fn linear_delayed(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    histories: &Histories,
) -> Result<Tensor> {
    let all = [&histories.input, &histories.weight, &histories.grad];
    named("float8_linear_delayed", [input, weight].into_iter().chain(bias).chain(all), || {
        on_rows([input, weight], bias, |[input, weight, bias]| {
            all.into_iter().try_for_each(check_history)?;
            let input_scale = advance(&histories.input, &input.detach()?, E4M3)?;
            let weight_scale = advance(&histories.weight, &weight.detach()?, E4M3)?;
            Delayed.call([input, weight, bias, input_scale, weight_scale, histories.grad.clone()])
        })
    })
}

fn check_history(history: &Tensor) -> Result<()> {
    require!(history.dtype() == DType::F32, DType, "a history must be f32");
    let is_filled = history.rank() == 1 && history.numel() > 0;
    require!(is_filled, Shape, "a history must be a vector that is not empty");
    // This changes nothing, but finds a read-only history before any other is written.
    history.copy_(history).map(drop)
}

/// The scale for `x`, whose largest magnitude then enters `history`.
fn advance(history: &Tensor, x: &Tensor, format: Format) -> Result<Tensor> {
    let (own, past) = (amax(x, None)?, history.detach()?);
    // A step that overflowed would otherwise give every later one a scale of 0.
    let known = past.r#where(&past.lt(f64::INFINITY)?, 0)?.amax(&[0], false)?;
    let scale = scale_for(&own.r#where(&known.eq(0)?, &known)?, format, false)?;
    let older = history.narrow(0, 0, history.numel() - 1)?;
    history.copy_(Tensor::cat([own.unsqueeze(0)?, older], 0)?)?;
    Ok(scale)
}

/// Takes the input, the weight, the bias, the scales of the first two, and the gradient's history.
struct Delayed;

/// The input (0) or the weight (1) among the op's inputs.
fn scaled(inputs: &[Tensor], which: usize) -> Result<Scaled> {
    Scaled::new(&inputs[which], inputs[3 + which].clone(), E4M3)
}

impl CustomOp for Delayed {
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (input, weight) = (scaled(inputs, 0)?, scaled(inputs, 1)?);
        Ok(vec![Gemm::Output.multiply(&input, &weight, inputs[0].dtype())?.add(&inputs[2])?])
    }

    fn save(&self, context: &mut Context, inputs: &[Tensor], _: &[Tensor]) -> Result<()> {
        inputs[..5].iter().for_each(|input| context.save(input));
        context.save_mut(&inputs[5]);
        Ok(())
    }

    fn backward(&self, context: &Context, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let g = &grads[0];
        let cast = Scaled::new(g, advance(&context.saved_mut()[0], g, E5M2)?, E5M2)?;
        let mut gradients = gradients(context, g, |gemm, other| {
            gemm.multiply(&cast, &scaled(context.saved(), other)?, g.dtype())
        })?;
        gradients.resize(6, None);
        Ok(gradients)
    }

    fn name(&self) -> &str {
        "float8_linear_delayed"
    }
}

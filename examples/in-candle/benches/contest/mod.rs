//! One function, forward and backward, through cranegrad and by candle's own ops.

#[allow(dead_code, reason = "it is shared with other benchmarks")]
#[path = "../../../../benches/families/race.rs"]
mod race;

use candle_core::{Device, Result, Tensor, Var};
use cranegrad::{Error, ErrorKind};
pub use race::Fallible;
use race::{race, timed};

pub fn random(shape: &[usize]) -> Result<Var> {
    Var::randn(0.0_f32, 1.0, shape, &Device::Cpu)
}

/// Checks that the results and the gradients of `variables` agree, and then prints both times.
pub fn contest(
    name: &str,
    variables: &[&Var],
    ours: impl Fn() -> Result<Tensor>,
    theirs: impl Fn() -> Result<Tensor>,
) -> Fallible<()> {
    let with_gradients = |loss: &Tensor| -> Result<Vec<Tensor>> {
        let mut store = loss.backward()?;
        Ok(variables.iter().map(|input| store.remove(input).expect("a gradient")).collect())
    };

    // The cotangent is random here, since ones would give a softmax a gradient of zero.
    let cotangent = ours()?.randn_like(0.0, 1.0)?;
    let checked =
        |y: Tensor| with_gradients(&y.mul(&cotangent)?).map(|all| [all, vec![y]].concat());
    let largest = |tensor: &Tensor| tensor.abs()?.max_all()?.to_scalar::<f32>();
    for (ours, theirs) in checked(ours()?)?.iter().zip(&checked(theirs()?)?) {
        let error = ours.sub(theirs)?;
        assert!(error.sum_all()?.to_scalar::<f32>()?.is_finite(), "{name}");
        assert!(largest(&error)? <= 1e-5 * largest(theirs)?, "{name}");
    }

    // With no loss after it, the cotangent is ones, and nothing else is timed.
    let step = |y: Result<Tensor>| {
        y.and_then(|y| with_gradients(&y)).map_err(|error| Error::new(ErrorKind::Internal, error))
    };
    let [ours, theirs] = race(timed(|| step(ours())), timed(|| step(theirs())))?;
    let ratio = theirs / ours;
    println!("{name}: cranegrad {ours:.2} ms, candle {theirs:.2} ms: {ratio:.1} times as fast");
    Ok(())
}

//! The one definition of each maths function, as a formula in the loop IR that every back end compiles.
//!
//! A formula is straight-line arithmetic: it neither branches on its argument nor indexes a table
//! with it. So it vectorises, and its result depends on nothing but its argument.
//!
//! The polynomials are minimax fits, found by Remez exchange in 50-digit arithmetic. Their
//! coefficients were rounded from the lowest up, refitting the rest after each of the first few.
//! `docs/accuracy.md` gives the error bounds.

mod double_double;
mod erf;
mod exp;
mod log;
mod pow;
mod real;
mod remainder;
mod trig;

pub(crate) use remainder::QUOTIENT_LIMIT;
pub(crate) use trig::trig_limit;

use super::loops::{Body, Class, Expr};
use real::{Formula, Real};

/// A function that is too heavy to be a machine instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum MathFunction {
    Exp,
    Exp2,
    Expm1,
    Log,
    Log1p,
    Log2,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Erf,
    /// C's `pow`.
    Pow,
    /// C's `fmod`, which is exact. It must stay the last variant, by which tables are sized.
    Rem,
}

/// Code that leaves `function` of its first two registers in its last. A sine or a cosine holds only up
/// to [`trig_limit`], and `Rem` up to [`QUOTIENT_LIMIT`]. `Rem`, and `Pow` of `F64`, need a fused multiply-add.
pub(crate) fn formula(function: MathFunction, class: Class, has_fma: bool) -> Option<Body> {
    let formula = Formula { body: Default::default(), has_fma };
    let [x, y] = [0, 1].map(|n| Real(&formula, formula.push(class, Expr::Index(n.into()))));
    let Real(_, result) = match function {
        MathFunction::Exp => exp::exp(x),
        MathFunction::Exp2 => exp::exp2(x),
        MathFunction::Expm1 => exp::expm1(x),
        MathFunction::Log => log::log(x),
        MathFunction::Log1p => log::log1p(x),
        MathFunction::Log2 => log::log2(x),
        MathFunction::Sin => trig::sin(x),
        MathFunction::Cos => trig::cos(x),
        MathFunction::Tanh => exp::tanh(x),
        MathFunction::Sigmoid => exp::sigmoid(x),
        MathFunction::Erf => erf::erf(x),
        MathFunction::Pow if class == Class::F32 => pow::pow_single(x, y),
        MathFunction::Pow => pow::pow_double(x, y),
        MathFunction::Rem if has_fma => remainder::remainder(x, y),
        MathFunction::Rem => return None,
    };
    let body = formula.body.into_inner();
    assert_eq!(result.index() + 1, body.len(), "the result comes last");
    Some(body)
}

//! The one definition of each maths function, shared by the back ends.
//!
//! A definition is straight-line arithmetic on a [`Real`]: it neither branches on its argument nor
//! indexes a table with it. So it vectorises, its result depends on nothing but its argument, and
//! a back end can emit it by running it on a symbolic value. Each is `#[inline(always)]` so that
//! it is compiled for the instruction set of its caller.
//!
//! The polynomials are minimax fits, found by Remez exchange in 50-digit arithmetic. Their
//! coefficients were rounded from the lowest up, refitting the rest after each of the first few.
//! `docs/accuracy.md` gives the error bounds.

mod erf;
mod exp;
mod log;
mod pair;
mod pow;
mod real;
mod trig;

pub(crate) use erf::erf;
pub(crate) use exp::{exp, expm1, sigmoid, tanh};
pub(crate) use log::{log, log1p};
pub(crate) use pow::{pow_double, pow_single};
pub(crate) use real::Real;
pub(crate) use trig::{beyond_trig_range, cos, sin, trig_limit};

/// A function that is too heavy to be a machine instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Erf,
    /// C's `pow`.
    Pow,
    /// C's `fmod`, which is exact.
    Rem,
}

/// An IEEE binary format: `f32` or `f64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Precision {
    Single,
    Double,
}

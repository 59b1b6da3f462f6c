//! AQLM: linear layers whose weights are sums of codebook entries. `docs/aqlm.md` is the guide.
//!
//! A weight of `[out, in]` is cut into blocks of `[go, gi]`. Each block is the sum of one entry from
//! each of `K` codebooks, times the scale of its row of blocks.
//!
//! | operand | shape | dtype |
//! | --- | --- | --- |
//! | `codes` | `[out / go, in / gi, K]` | `i8` if `b ≤ 8`, otherwise `i16`; read modulo `2^b` |
//! | `codebooks` | `[K, 2^b, go, gi]`, with `1 ≤ b ≤ 16` | any float |
//! | `scales` | `[out / go, 1, 1, 1]` | that of `codebooks` |
//! | `bias` | `[out]` | that of `codebooks` |

mod blocks;
mod fetched;
mod kernel;
mod layer;
mod look_up;
mod matmul;
mod packing;
#[cfg(target_arch = "x86_64")]
mod shuffles;
mod tabulated;
mod weight;

use std::str::FromStr;

pub use layer::Linear;

use cranegrad::custom::named;
use cranegrad::{Error, ErrorKind, Result, Tensor, Tree};

use super::rules::require;
use weight::Weight;

/// How [`linear`] multiplies. Each route takes every scheme and any number of rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Tree)]
#[non_exhaustive]
pub enum Route {
    /// `Gemv` for at most 6 rows, and otherwise `Gemm`.
    #[default]
    Auto,
    /// Works from the codes for each row, and never stores the weight.
    Gemv,
    /// Decodes the weight for a dense matmul, and keeps none of it for backward.
    Gemm,
}

/// Reads `auto`, `gemv` or `gemm`, as a model's configuration has it.
impl FromStr for Route {
    type Err = Error;

    fn from_str(name: &str) -> Result<Route> {
        named(matmul::NAME, [], || match name {
            "auto" => Ok(Route::Auto),
            "gemv" => Ok(Route::Gemv),
            "gemm" => Ok(Route::Gemm),
            _ => {
                let cause = format!("the route must be auto, gemv or gemm, not `{name}`");
                Err(Error::new(ErrorKind::Argument, cause))
            }
        })
    }
}

/// `input · Wᵀ + bias`, from `[..., in]` to `[..., out]`, where `W` is what [`dequantize`] gives.
///
/// Every float operand has a gradient. To apply the same codes many times, a [`Linear`] is faster.
pub fn linear(
    input: &Tensor,
    codes: &Tensor,
    codebooks: &Tensor,
    scales: &Tensor,
    bias: Option<&Tensor>,
    route: Route,
) -> Result<Tensor> {
    named(matmul::NAME, [input, codes, codebooks, scales].into_iter().chain(bias), || {
        Weight::new(codes, None, codebooks, scales)?.apply(input, bias, route)
    })
}

/// The dense weight, of the shape `[out, in]`.
pub fn dequantize(codes: &Tensor, codebooks: &Tensor, scales: &Tensor) -> Result<Tensor> {
    named("aqlm_dequantize", [codes, codebooks, scales], || {
        Weight::new(codes, None, codebooks, scales)?.dense()
    })
}
